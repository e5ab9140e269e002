"""Moves along a short last axis, which ONNX Runtime makes element by element."""

from functools import partial
from operator import add

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import constant_ints, expect, made_by
from tfthaw.runtime.large.numpy_kernels.pools import lone_pool
from tfthaw.runtime.large.numpy_kernels.steps import Forms, host_step, is_short
from tfthaw.runtime.moves import gathered, sliced
from tfthaw.runtime.parallel import by_rows, contiguous, copy_into


def _short_rows(table: Array, indices: Array) -> Array:
    found = by_rows(partial(gathered, table), indices.ravel())
    return found.reshape(indices.shape + table.shape[1:])


def _gather(node: Node) -> Value:
    """Of rows that are short, or of one column. ONNX Runtime calls memcpy for each."""
    x, index = node.operands()
    if index.rank and (x.rank == 1 or (x.rank == 2 and not node.attrs.get("axis") and is_short(x.dims[1]))):
        return host_step(node, _short_rows, x, index)
    expect(node.attrs.get("axis", 0) in (-1, x.rank - 1) and not index.rank and index.is_constant)
    width, place = x.dims[-1], ox.static_int(index)
    expect(isinstance(width, int) and -width <= place < width)
    return host_step(node, lambda x: contiguous(x[..., place]), x)


def _slice(node: Node) -> Value:
    (result,), (axes, steps) = node.outputs, map(constant_ints, [*node.inputs, None, None][3:5])
    strides = {axis % result.rank - result.rank: 1 for axis in expect(axes)}
    strides.update(zip(strides, steps or (), strict=False))
    is_stepping = strides.get(-2, 1) != 1 or -1 in strides
    expect(strides.get(-1, 1) < 0 or (is_short(result.dims[-1]) and is_stepping))
    return host_step(node, lambda *arrays: contiguous(sliced(*arrays)), *node.inputs)


def _expand(node: Node) -> Value:
    def kernel(x: Array, sizes: Array) -> Array:
        return contiguous(np.broadcast_to(x, np.broadcast_shapes(x.shape, sizes.tolist())))

    x, last = next(node.operands()), node.outputs[0].dims[-1]
    expect(x.dims[-1:] == (1,) and not x.is_constant and is_short(last) and last != 1)
    return host_step(node, kernel, *node.inputs)


def _pad(node: Node) -> Value:
    """ONNX Runtime's fills and copies each pixel by itself."""
    (result,), (x, amounts, *item) = node.outputs, node.operands()
    pads = expect(constant_ints(amounts))
    expect(node.attrs.get("mode", "constant") == "constant" and len(node.inputs) <= 3 and min(pads) >= 0)
    expect(is_short(result.dims[-1]) and result.dims[-1] != x.dims[-1])
    before, after = pads[: x.rank], pads[x.rank :]

    def kernel(x: Array, item: Array | int = 0) -> Array:
        ends = [*map(add, before, x.shape)]
        padded = np.full([*map(add, ends, after)], item, x.dtype)
        copy_into(padded[*map(slice, before, ends)], x)
        return padded

    return host_step(node, kernel, x, *item)


def _transpose(node: Node) -> Value:
    (x,), perm = node.operands(), node.attrs["perm"]
    if (pool := made_by(x, "MaxPool", "AveragePool")) is not None:
        return host_step(node, *lone_pool(node, pool))
    if perm[-1] == x.rank - 1:
        expect(perm[-2] != x.rank - 2 and is_short(x.dims[-1]))
    else:  # ONNX Runtime has no vector code for 8 bytes, nor for so few channels
        expect(x.dtype.numpy.itemsize == 8 or (x.dims[perm[-1]] in (2, 3) and x.producer is None))
    return host_step(node, lambda x: contiguous(x.transpose(perm)), x)


MOVES: Forms = {
    "Gather": _gather,
    "Slice": _slice,
    "Expand": _expand,
    "Pad": _pad,
    "Transpose": _transpose,
}
