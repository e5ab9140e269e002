"""Better ways to move strings about."""

from collections.abc import Callable

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import CHECK, Node, Value

VIEWS: dict[str, Callable[..., Array]] = {
    "Reshape": np.ndarray.reshape,
    "Squeeze": np.ndarray.squeeze,
    "Unsqueeze": np.expand_dims,
}


def by_position(node: Node) -> Value | None:
    """For files: ONNX Runtime's Gather copies only the first string of a slice, and its Pad takes none."""
    x, *others = node.inputs
    assert x is not None
    if node.op_type == "Gather" and x.shape and node.attrs.get("axis", 0) in (-1, x.rank - 1):
        return None
    flat = ox.reshape(x, [-1])
    positions = ox.reshape(ox.emit("Range", 0, ox.size_of(flat, 0), 1), ox.shape_of(x))
    if node.op_type == "Pad":
        filler = others[1] if others[1:] and others[1] is not None else ox.zero(x.dtype)
        flat = ox.emit("Concat", flat, ox.reshape(filler, [1]), axis=0)
        others[1:2] = [ox.constant(-1)]
    return ox.emit("Gather", flat, ox.emit(node.op_type, positions, *others, **node.attrs))


def as_view(node: Node) -> list[Value] | None:
    """Reshape strings where they were made. In a segment each of them would be copied twice."""
    x, sizes = (*node.inputs, None)[:2]
    assert x is not None
    maker = x.producer
    if (
        maker is None
        or maker.kernel is None
        or maker.op_type == CHECK
        or sizes is None
        or not sizes.is_constant
    ):
        return None
    numbers = tuple(ox.static_ints(sizes))
    if node.op_type == "Reshape" and (0 in numbers or min(numbers, default=0) < -1):
        return None
    kernel = VIEWS[node.op_type]
    return ox.host(
        lambda array: kernel(array, numbers), [x], [(x.dtype, node.outputs[0].shape)], name=node.op_type
    )
