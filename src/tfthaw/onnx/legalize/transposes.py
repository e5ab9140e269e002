"""ONNX Runtime's Transpose is quick only if it keeps the last axis, or moves one axis of large matrices.

Otherwise it works out each element's place, or wakes its threads for each matrix: ten to forty times slower.
"""

import math
from collections.abc import Sequence

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, current
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import expect

_SMALL_MATRIX = 1024  # elements
_LONG_RUN = 8  # elements that are copied together


def _moves_one_axis(perm: Sequence[int]) -> bool:
    rests = ([axis for axis in perm if axis != moved] for moved in perm)
    return any(rest == sorted(rest) for rest in rests)


def _transposed(x: Value, perm: Sequence[int]) -> Value:
    """`ox.transpose` would make one node of two again."""
    result = Value(x.dtype, tuple(x.dims[axis] for axis in perm))
    return add_node(Node("Transpose", [x], [result], current().source, {"perm": tuple(perm)})).outputs[0]


def _by_gathering(x: Value, perm: Sequence[int]) -> Value | None:
    """For small matrices, or small blocks of more axes."""
    first = next((place for place, axis in enumerate(perm) if axis != place), 0)
    if not first or not (sizes := integers(x.dims[first:])) or not 0 < math.prod(sizes) <= _SMALL_MATRIX:
        return None
    numbers = np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)
    places, outer = numbers.transpose([axis - first for axis in perm[first:]]), ox.shape_of(x, 0, first)
    flat = ox.vector(outer, places.size)
    found = ox.emit(
        "GatherElements", ox.reshape(x, flat), ox.expand(ox.constant(places.ravel()), flat), axis=-1
    )
    return ox.with_shape(ox.reshape(found, ox.vector(outer, places.shape)), [x.dims[axis] for axis in perm])


def quicker_transpose(node: Node) -> Value:
    """In two steps, of which one keeps a long last axis and the other moves a single axis."""
    (x,), perm = node.operands(), node.attrs["perm"]
    long_axes = [axis for axis in perm if x.dims[axis] != 1]
    expect(long_axes and long_axes[-1] != max(long_axes) and x.dtype.numpy.itemsize <= 4)
    if (gathered := _by_gathering(x, perm)) is not None:
        return gathered
    expect(not _moves_one_axis(perm))
    runs = {
        axis: size if isinstance(size := x.dims[axis], int) else _LONG_RUN for axis in (perm[-1], x.rank - 1)
    }
    last = max(runs, key=runs.__getitem__)
    expect(runs[last] >= _LONG_RUN and len(runs) == 2)
    between = [*(axis for axis in (range(x.rank) if last == perm[-1] else perm) if axis != last), last]
    for step in (between, [between.index(axis) for axis in perm]):
        gathered = None if step[-1] == x.rank - 1 else _by_gathering(x, step)
        x = _transposed(x, step) if gathered is None else gathered
    return x
