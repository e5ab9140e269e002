"""What the rules for ONNX's Reduce ops need to know of a node."""

import math

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value


def again(node: Node, first: Value | None = None, op_type: str = "") -> Value:
    """The node once more, with another first input or as another op."""
    inputs = node.inputs if first is None else [first, *node.inputs[1:]]
    return ox.emit(op_type or node.op_type, *inputs, **node.attrs)


class Reduction:
    def __init__(self, node: Node) -> None:
        self.x, *given = node.operands()
        self.keeps_dims = bool(node.attrs.get("keepdims", 1))
        self._given = given[0] if given and given[0].shape != (0,) else None
        self._takes_all = self._given is None and not node.attrs.get("noop_with_empty_axes")

    @property
    def axes(self) -> list[int]:
        if self._given is None:
            return [*range(self.x.rank)] if self._takes_all else []
        return [axis % self.x.rank for axis in ox.static_ints(self._given)]

    @property
    def has_known_axes(self) -> bool:
        return self.x.shape is not None and (self._given is None or self._given.is_constant)

    @property
    def takes_last_axis(self) -> bool:
        return self.x.rank - 1 in self.axes if self.has_known_axes else self._takes_all

    @property
    def static_count(self) -> int | None:
        """How many elements go into each result."""
        sizes = integers(tuple(self.x.dims[axis] for axis in self.axes)) if self.has_known_axes else None
        return None if sizes is None else math.prod(sizes)

    def count(self) -> Value:
        if self.static_count is not None:
            return ox.constant(self.static_count)
        if self._given is None:
            return ox.emit("Size", self.x)
        return ox.emit("ReduceProd", ox.emit("Gather", ox.shape_of(self.x), self._given), keepdims=0)

    def by_scattering(self, operation: str, identity: int) -> Value:
        """A scatter computes in the tensor's own dtype, so integers stay exact and wrap around."""
        is_flattened = self._takes_all and not self.keeps_dims
        x, axes = (ox.reshape(self.x, [-1]), [0]) if is_flattened else (self.x, self.axes)
        for axis in axes:
            sizes = ox.vector(ox.shape_of(x, 0, axis), 1, ox.shape_of(x, axis + 1))
            start, places = ox.full(sizes, identity, x.dtype), ox.full(ox.shape_of(x), 0, dtypes.int64)
            x = ox.emit("ScatterElements", start, places, x, axis=axis, reduction=operation)
        return x if self.keeps_dims else ox.squeeze(x, *axes)
