"""Guards around ONNX Runtime's fused kernels, for the rare inputs that those get wrong.

They come last and once: each keeps the node that it guards, and emits only nodes that need no mending.
"""

from dataclasses import replace

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node
from tfthaw.onnx.ir import CHECK, Block, Node, Value, walk
from tfthaw.onnx.legalize.empty_images import guard_empty_images
from tfthaw.onnx.legalize.pooled_nan import guard_max_pools
from tfthaw.onnx.legalize.recurrent import STATE_COUNTS, guarded_cell
from tfthaw.onnx.legalize.reduction import again
from tfthaw.onnx.passes import rewrite


def guard_kernels(block: Block) -> None:
    if any(node.op_type in STATE_COUNTS or _needs_guard(node) for node in walk(block.nodes)):
        rewrite(block, _guarded)
    guard_max_pools(block)
    guard_empty_images(block)


def _needs_guard(node: Node) -> bool:
    if node.op_type == "LayerNormalization":
        return any(isinstance(size, str) for size in next(node.operands()).dims[node.attrs["axis"] :])
    return node.op_type == "MatMul" and not node.kernel and any(map(_is_cast_transpose, node.operands()))


def _guarded(node: Node) -> list[Value] | None:
    if node.op_type in STATE_COUNTS:
        results = guarded_cell(node)
    elif not _needs_guard(node):
        return None
    elif node.op_type == "MatMul":
        results = [ox.emit("MatMul", *map(_transposed_last, node.operands()))]
    else:  # the kernel rejects rows of no elements
        x = next(node.operands())
        results = ox.branch(ox.emit("Size", x) > 0, lambda: [again(node)], lambda: [x])
    for new, old in zip(results, node.outputs, strict=True):
        ox.with_shape(new, old.shape)
    return results


def _since_transpose(value: Value) -> list[Node]:
    """A Transpose, and the casts and checks that lead from it to the value. Empty if there is none."""
    nodes: list[Node] = []
    while not value.is_constant and (node := value.producer) and node.op_type in ("Transpose", "Cast", CHECK):
        if node.kernel and node.op_type != CHECK:
            break
        nodes.insert(0, node)
        if node.op_type == "Transpose":
            return nodes
        value = [*node.operands()][node.op_type == CHECK]
    return []


def _is_cast_transpose(value: Value) -> bool:
    return any(node.op_type == "Cast" for node in _since_transpose(value))


def _transposed_last(value: Value) -> Value:
    """Before a MatMul, ONNX Runtime itself swaps a Transpose and a Cast, and may then crash as it loads."""
    if not _is_cast_transpose(value):
        return value
    transpose, *steps = _since_transpose(value)
    (x,) = transpose.operands()
    for node in steps:
        inputs = [*node.inputs]
        inputs[node.op_type == CHECK] = x
        (x,) = add_node(replace(node, inputs=inputs, outputs=[Value(node.outputs[0].dtype, x.shape)])).outputs
    return ox.transpose(x, transpose.attrs["perm"])
