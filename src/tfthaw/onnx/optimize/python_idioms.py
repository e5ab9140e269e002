"""Shortens the ways in which TensorFlow's Python code spells indexing, assertions and blocks."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node
from tfthaw.onnx.infer.shape_values import contents
from tfthaw.onnx.ir import CHECK, Block, Node, Value
from tfthaw.onnx.matching import made_by
from tfthaw.onnx.passes import rewrite

MAX_STEPS = 8  # that an element is followed back


def skip_detours(block: Block) -> None:
    rewrite(block, _rule)


def _rule(node: Node) -> Value | list[Value] | None:
    if node.op_type == "Gather" and not node.kernel:
        return _picked(*node.operands())
    if node.op_type == "Transpose":
        return _blocks_with_channels_last(node)
    if node.op_type == "If" and (check := _guarded_check(node)):
        add_node(check)
        return []
    if node.op_type == CHECK:
        node.inputs[0] = _before_reducing(next(node.operands()))
    return None


def _picked(vector: Value, index: Value) -> Value | None:
    if index.array is None or index.shape != () or vector.shape is None or vector.rank != 1:
        return None
    return _element(vector, int(index.array), MAX_STEPS)


def _element(vector: Value, position: int, steps: int) -> Value | None:
    """The scalar that went into a vector of integers at this position."""
    node, items = made_by(vector, "Unsqueeze", "Reshape", "Cast", "Concat"), contents(vector)
    if node is None or items is None or not steps or not 0 <= position < len(items):
        return None
    first = next(node.operands())
    if node.op_type == "Cast":
        found = _element(first, position, steps - 1)
        return None if found is None else ox.cast(found, vector.dtype)
    if node.op_type != "Concat":
        return first if first.shape == () else None
    for part in node.operands():
        if (items := contents(part)) is None:
            break
        if position < len(items):
            return _element(part, position, steps - 1)
        position -= len(items)
    return None


def _blocks_with_channels_last(back: Node) -> Value | None:
    """Where no convolution cancels the transposes around DepthToSpace, one does the work of all three."""
    node = made_by(back.inputs[0], "DepthToSpace", "SpaceToDepth")
    forth = made_by(node.inputs[0], "Transpose") if node else None
    if not (node and forth and forth.attrs["perm"] == (0, 3, 1, 2) and back.attrs["perm"] == (0, 2, 3, 1)):
        return None
    (x,), block = forth.operands(), node.attrs["blocksize"]
    batch, height, width, depth = (ox.size_of(x, axis) for axis in range(4))
    if node.op_type == "DepthToSpace":
        parts = [height, width, block, depth / block]
        sizes = [height * block, width * block, depth / block**2]
    else:
        parts = [height / block, block, width / block, depth * block]
        sizes = [height / block, width / block, depth * block**2]
    moved = ox.transpose(ox.reshape(x, [batch, *parts]), [0, 1, 3, 2, 4])
    return ox.with_shape(ox.reshape(moved, [batch, *sizes]), back.outputs[0].shape)


def _guarded_check(node: Node) -> Node | None:
    """`tf.debugging` puts an assertion in a branch that is taken only if it will fail."""
    if_true, if_false = (body.nodes for body in node.bodies)
    if node.outputs or if_true or len(if_false) != 1:
        return None
    (check,), (condition,) = if_false, node.inputs
    assert condition is not None
    return check if check.op_type == CHECK and check.inputs[0] is _before_reducing(condition) else None


def _before_reducing(condition: Value) -> Value:
    """A check takes any number of truths, so `all(x)` may as well be `x`."""
    least = made_by(condition, "ReduceMin")
    return next(least.operands()) if least else condition
