"""Shortens the ways in which TensorFlow's Python code spells indexing, assertions and blocks."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node
from tfthaw.onnx.infer.shape_values import contents
from tfthaw.onnx.ir import CHECK, Node, Value
from tfthaw.onnx.matching import constant_ints, expect, made_by, scalar, with_constant

MAX_STEPS = 8  # that an element is followed back


def skip_detour(node: Node) -> Value | list[Value] | None:
    if node.op_type == "Gather" and not node.kernel:
        return _picked(*node.operands())
    if node.op_type == "Transpose":
        return _blocks_with_channels_last(node)
    if node.op_type == "ReduceSum" and not node.kernel:
        return _sum_of_lookups(node)
    if node.op_type == "Min" and not node.kernel:
        return _pinned(node)
    if node.op_type == "Where" and not node.kernel:
        return _decided(node)
    if node.op_type == "If" and (check := _guarded_check(node)):
        add_node(check)
        return []
    if node.op_type == CHECK:
        node.inputs[0] = _before_reducing(next(node.operands()))
    return None


def _picked(vector: Value, index: Value) -> Value:
    expect(index.array is not None and index.shape == () and len(vector.shape or ()) == 1)
    return _element(vector, ox.static_int(index), MAX_STEPS)


def _element(vector: Value, position: int, steps: int) -> Value:
    """The scalar that went into a vector of integers at this position."""
    node = expect(made_by(vector, "Unsqueeze", "Reshape", "Cast", "Concat"))
    expect(steps and 0 <= position < len(contents(vector) or ()))
    first = next(node.operands())
    if node.op_type == "Cast":
        return ox.cast(_element(first, position, steps - 1), vector.dtype)
    for part in node.operands() if node.op_type == "Concat" else ():
        if position < (length := len(expect(contents(part)))):
            return _element(part, position, steps - 1)
        position -= length
    expect(first.shape == ())
    return first


def _decided(node: Node) -> Value:
    """TensorFlow Transform tests a constant variance for 0 after spreading it over the batch."""
    condition, if_true, if_false = node.operands()
    expect(if_true.shape == if_false.shape == condition.shape is not None)
    (variance,) = expect(made_by(condition, "Cast")).operands()
    filled, number = expect(with_constant(made_by(variance, "Add")))
    zero = next(expect(made_by(filled, "Expand")).operands())
    expect(scalar(zero) == 0 and scalar(number) is not None)
    return if_true if scalar(number) else if_false


def _pinned(node: Node) -> Value:
    """`min(n, max(n, x))` is `n`. So `bincount` spells a size that its caller fixes, as Keras's layers do."""
    expect(len(node.inputs) == 2 and node.outputs[0].dtype.is_integer and node.outputs[0].shape == ())
    bound, raised = node.operands()
    expect(any(_is_same(bound, least) for least in expect(made_by(raised, "Max")).operands()))
    return bound


def _is_same(first: Value, second: Value) -> bool:
    """Of two scalars of one dtype."""
    if first.is_constant and second.is_constant:
        return constant_ints(first) == constant_ints(second)
    casts = [made_by(value, "Cast") for value in (first, second)]
    return first is second or (None not in casts and len({cast.inputs[0] for cast in casts if cast}) == 1)


def _sum_of_lookups(node: Node) -> Value:
    """As in an indicator column. ONNX Runtime sums along the first axis many times faster."""
    lookup = expect(made_by(node.inputs[0], "Gather"))
    table, ids = lookup.operands()
    expect(table.is_constant and len(ids.shape or ()) == len(table.shape or ()) == 2)
    expect(not lookup.attrs.get("axis") and constant_ints([*node.inputs, None][1]) == [1])
    total = ox.emit("ReduceSum", ox.emit("Gather", table, ox.transpose(ids, [1, 0])), [0], keepdims=0)
    return ox.unsqueeze(total, 1) if node.attrs.get("keepdims", 1) else total


def _blocks_with_channels_last(back: Node) -> Value:
    """Where no convolution cancels the transposes around DepthToSpace, one does the work of all three."""
    node = expect(made_by(back.inputs[0], "DepthToSpace", "SpaceToDepth"))
    forth = expect(made_by(node.inputs[0], "Transpose"))
    expect(forth.attrs["perm"] == (0, 3, 1, 2) and back.attrs["perm"] == (0, 2, 3, 1))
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
