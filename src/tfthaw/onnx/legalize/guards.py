"""Guards around ONNX Runtime's fused kernels, for the rare inputs that those get wrong.

They come last and once: each keeps the node that it guards, and emits only nodes that need no mending.
"""

from dataclasses import replace
from functools import partial

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import CHECK, Node, Value
from tfthaw.onnx.legalize.empty_images import SLIDING, guard_empty_images
from tfthaw.onnx.legalize.pooled_nan import guard_max_pools
from tfthaw.onnx.legalize.recurrent import STATE_COUNTS, guarded_cell
from tfthaw.onnx.legalize.reduction import again
from tfthaw.onnx.matching import made_by
from tfthaw.onnx.passes import each_node
from tfthaw.onnx.pipeline import Pass


def _guarded_norm(node: Node) -> Value | None:
    """The kernel rejects rows of no elements."""
    if node.op_type != "LayerNormalization" or integers(node.outputs[0].dims[node.attrs["axis"] :]):
        return None
    x = next(node.operands())
    return ox.branch(ox.emit("Size", x) > 0, lambda: [again(node)], lambda: [x])[0]


def _guarded_unique(node: Node) -> list[Value] | None:
    """The kernel aborts on the slices of an empty tensor. Those are all alike, as zeros are."""
    if node.op_type != "Unique" or node.kernel or "axis" not in node.attrs:
        return None
    (x,), axis = node.operands(), node.attrs["axis"]
    sizes = [ox.size_of(x, axis) if other == axis else 1 for other in range(x.rank)]
    (slices,) = ox.branch(ox.emit("Size", x) > 0, lambda: [x], lambda: [ox.expand(ox.zero(x.dtype), sizes)])
    return ox.emit_many("Unique", len(node.outputs), slices, **node.attrs)


def _since_transpose(value: Value) -> list[Node]:
    """A Transpose, and the casts and checks that lead from it to the value. Empty if there is none."""
    nodes: list[Node] = []
    while (node := value.producer) and (node.op_type == CHECK or made_by(value, "Cast")):
        nodes.insert(0, node)
        value = [*node.operands()][node.op_type == CHECK]
    return [transpose, *nodes] if (transpose := made_by(value, "Transpose")) else []


def _with_casts_first(node: Node) -> None:
    """Before a MatMul, ONNX Runtime itself swaps a Transpose and a Cast, and may then crash as it loads."""
    if node.op_type == "MatMul" and not node.kernel:
        node.inputs = [*map(_transposed_last, node.operands())]


def _transposed_last(value: Value) -> Value:
    if not any(node.op_type == "Cast" for node in _since_transpose(value)):
        return value
    transpose, *steps = _since_transpose(value)
    (x,) = transpose.operands()
    for node in steps:
        inputs = [*node.inputs]
        inputs[node.op_type == CHECK] = x
        (x,) = add_node(replace(node, inputs=inputs, outputs=[Value(node.outputs[0].dtype, x.shape)])).outputs
    return ox.transpose(x, transpose.attrs["perm"])


def passes(is_for_run: bool) -> tuple[Pass, ...]:
    return (
        Pass("casts_first", each_node(_with_casts_first), ["Cast"]),
        Pass("guard_norms", each_node(_guarded_norm), ["LayerNormalization"]),
        Pass("guard_uniques", each_node(_guarded_unique), ["Unique"]),
        Pass("guard_cells", each_node(guarded_cell), [*STATE_COUNTS]),
        Pass("guard_max_pools", guard_max_pools, ["MaxPool"]),
        Pass("guard_empty_images", partial(guard_empty_images, is_for_run), SLIDING),
    )
