"""NumPy in place of those kernels of ONNX Runtime's that it beats by more than a host step costs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Dim, Node, Value
from tfthaw.onnx.legalize.deviations import is_long_sum
from tfthaw.onnx.legalize.large_tensors import Sizes, thresholded
from tfthaw.onnx.legalize.reduction import Reduction
from tfthaw.onnx.matching import constant_ints, expect, made_by
from tfthaw.onnx.passes import rewrite
from tfthaw.onnx.shortcuts import SHORTCUT
from tfthaw.runtime.large.ufuncs import WORTH_A_HOST_STEP, choose
from tfthaw.runtime.moves import sliced
from tfthaw.runtime.parallel import SHORT_AXIS, by_rows, by_tiles, contiguous, in_parallel, parts_of

_FEW_TAPS = 49
_FEW_RANKED = 64
_LONG_SEARCH = 128


def _step(node: Node, kernel: Callable[..., Any], *inputs: Value | None) -> Value:
    (result,) = node.outputs
    return ox.host(kernel, inputs, [(result.dtype, result.shape)], name=node.op_type)[0]


def _reduced(combine: np.ufunc, axes: tuple[int, ...], keeps_dims: bool, dtype: DType, x: Array) -> Array:
    kernel = partial(combine.reduce, axis=axes, dtype=dtype.numpy, keepdims=keeps_dims)
    return kernel(x) if 0 in axes else by_rows(kernel, x)


def _reduction(node: Node) -> Value:
    """Where ONNX Runtime would round integers or a long sum, or would walk down the columns."""
    reduction = Reduction(node)
    x = given = reduction.x
    expect(reduction.has_known_axes and reduction.axes)
    axes, is_product = sorted(reduction.axes), node.op_type == "ReduceProd"
    if x.dtype.is_integer:
        expect(node.op_type != "ReduceMean")
        source = next(cast.operands()) if (cast := made_by(x, "Cast")) else x
        given = source if source.dtype.numpy.kind in "ib" else x  # NumPy casts as it goes
    elif is_product:
        expect(x.dtype in (dtypes.float32, dtypes.float64) and not reduction.takes_last_axis)
    else:  # NumPy adds pairwise, as TensorFlow does, if the elements lie together
        expect(is_long_sum(reduction) and axes == [*range(axes[0], x.rank)])
    kernel = partial(
        _reduced, np.multiply if is_product else np.add, tuple(axes), reduction.keeps_dims, x.dtype
    )
    result = _step(node, kernel, given)
    return result / ox.cast(reduction.count(), x.dtype) if node.op_type == "ReduceMean" else result


def _arg_extreme(node: Node) -> Value:
    """TensorFlow starts from the farthest finite number, so it passes over NaN, where NumPy stops."""
    (x,), is_max = node.operands(), node.op_type == "ArgMax"
    expect(x.dtype in (dtypes.float32, dtypes.float64) and not node.attrs.get("keepdims", 1))
    expect(node.attrs.get("axis", 0) in (-1, x.rank - 1) and not node.attrs.get("select_last_index"))
    expect(not isinstance(x.dims[-1], int) or x.dims[-1] >= _LONG_SEARCH)
    find, bound = (np.argmax, np.fmax) if is_max else (np.argmin, np.fmin)
    farthest = np.finfo(x.dtype.numpy).max * (-1 if is_max else 1)

    def kernel(x: Array) -> Array:
        places = find(x, -1, keepdims=True)
        is_plain = (abs(np.take_along_axis(x, places, -1)) < abs(farthest)).all()
        return np.asarray(places[..., 0] if is_plain else find(bound(x, farthest), -1))

    return _step(node, kernel, x)


def _is_short(size: Dim) -> bool:
    return isinstance(size, int) and size <= SHORT_AXIS


def _column(node: Node) -> Value:
    x, index = node.operands()
    expect(node.attrs.get("axis", 0) in (-1, x.rank - 1) and not index.rank and index.is_constant)
    width, place = x.dims[-1], ox.static_int(index)
    expect(isinstance(width, int) and -width <= place < width)
    return _step(node, lambda x: contiguous(x[..., place]), x)


def _slice(node: Node) -> Value:
    (result,), (axes, steps) = node.outputs, map(constant_ints, [*node.inputs, None, None][3:5])
    strides = {axis % result.rank - result.rank: 1 for axis in expect(axes)}
    strides.update(zip(strides, steps or (), strict=False))
    is_stepping = strides.get(-2, 1) != 1 or -1 in strides
    expect(strides.get(-1, 1) < 0 or (_is_short(result.dims[-1]) and is_stepping))
    return _step(node, lambda *arrays: contiguous(sliced(*arrays)), *node.inputs)


def _expand(node: Node) -> Value:
    def kernel(x: Array, sizes: Array) -> Array:
        return contiguous(np.broadcast_to(x, np.broadcast_shapes(x.shape, sizes.tolist())))

    x, last = next(node.operands()), node.outputs[0].dims[-1]
    expect(x.dims[-1:] == (1,) and not x.is_constant and _is_short(last) and last != 1)
    return _step(node, kernel, *node.inputs)


def _transpose(node: Node) -> Value:
    (x,), perm = node.operands(), node.attrs["perm"]
    if (pool := made_by(x, "MaxPool")) is not None:
        return _lone_max_pool(node, pool)
    if perm[-1] == x.rank - 1:
        expect(perm[-2] != x.rank - 2 and _is_short(x.dims[-1]))
    else:  # ONNX Runtime has no vector code for 8 bytes, nor for so few channels
        expect(x.dtype.numpy.itemsize == 8 or (x.dims[perm[-1]] in (2, 3) and x.producer is None))
    return _step(node, lambda x: contiguous(x.transpose(perm)), x)


def _lone_max_pool(node: Node, pool: Node) -> Value:
    """With no convolution beside it, to move the channels there and back takes longer than to pool."""
    to_first = expect(made_by(pool.inputs[0], "Transpose"))
    expect(pool.attrs.keys() == {"kernel_shape", "strides", "pads"})
    (x,), pads = to_first.operands(), pool.attrs["pads"]
    expect(to_first.attrs["perm"] == (0, x.rank - 1, *range(1, x.rank - 1)))
    expect(node.attrs["perm"] == (0, *range(2, x.rank), 1) and x.dtype is dtypes.float32)
    taps, (*sizes, channels) = pool.attrs["kernel_shape"], expect(integers(node.outputs[0].dims[1:]))
    expect(math.prod(taps) <= _FEW_TAPS and not _is_short(channels) and integers(x.dims[1:]))
    slides = [*zip(sizes, taps, pool.attrs["strides"], pads, strict=False)]
    expect(all((size - 1) * step < int(x.dims[axis]) for axis, (size, _, step, _) in enumerate(slides, 1)))

    def kernel(x: Array) -> Array:
        result = np.empty((len(x), *sizes, channels), x.dtype)
        parts = parts_of(len(x), x[:1].size / 8)  # its calls are so quick that only large parts share well
        in_parallel(lambda part: np.copyto(result[part], _window_maxima(slides, x[part])), parts)
        return result

    return _step(node, kernel, x)


def _window_maxima(slides: list[tuple[int, int, int, int]], x: Array) -> Array:
    """Axis by axis. Like TensorFlow, it passes over NaN, and gives at least the lowest finite number."""
    for axis, (size, taps, stride, before) in enumerate(slides, 1):
        rows = x.swapaxes(0, axis)
        found = whole = rows[::stride][:size]
        for offset in {*range(-before, taps - before)} - {0}:
            first = max(-(offset // stride), 0)  # of the windows in which this tap is no padding
            source = rows[first * stride + offset :: stride][: max(size - first, 0)]
            if found is whole and len(source) == size:
                found = np.fmax(found, source)
                continue
            found = whole.copy("K") if found is whole else found
            target = found[first : first + len(source)]
            np.fmax(target, source, out=target)
        x = found.swapaxes(0, axis)
    lowest = np.finfo(x.dtype).min
    return x if x.min(initial=0) >= lowest else np.fmax(x, lowest)


def _sorted(is_descending: bool, x: Array, k: Array) -> tuple[Array, Array]:
    """NumPy's quick sort is not stable, so each key is joined to its position."""
    keys = x
    if x.dtype.kind == "f":
        bits = x.view(np.int32)
        keys = (bits & 0x7FFFFFFF) * (bits >> 31 | 1)
    places = (~keys if is_descending else keys).astype(np.int64)
    places <<= 32
    places |= np.arange(x.shape[-1])
    places.sort()
    places = places[..., : k.item()] & 0xFFFFFFFF
    return np.take_along_axis(x, places, -1), places


def _top_k(node: Node) -> list[Value]:
    """ONNX Runtime's is quick at finding a few, and ten times slower than NumPy at sorting all."""
    x, k = node.operands()
    expect(x.dtype in (dtypes.float32, dtypes.int32) and node.attrs.get("axis", -1) in (-1, x.rank - 1))
    expect(not k.is_constant or ox.static_int(k) > _FEW_RANKED)
    count, length = ox.squeeze(k, 0), ox.size_of(x, -1)
    is_sort = (count * 4 > length) & (count <= length) & (length > _FEW_RANKED) & (length < 2**32)
    if x.dtype.is_float:
        is_sort &= ~ox.emit("IsNaN", ox.emit("ReduceSumSquare", x, keepdims=0))
    kernel, outputs = (
        partial(_sorted, node.attrs.get("largest", 1)),
        [(y.dtype, y.shape) for y in node.outputs],
    )
    return ox.branch(
        is_sort,
        lambda: ox.host(kernel, [x, k], outputs, name="TopK"),
        lambda: ox.emit_many("TopK", 2, x, k, **node.attrs),
    )


def _chosen(*arrays: Array) -> Array:
    result = np.empty(np.broadcast_shapes(*(x.shape for x in arrays)), arrays[1].dtype)
    by_tiles(lambda results, tiles: choose(*tiles, *results), [result], arrays, weight=1 / 2)
    return result


def _choice(node: Node) -> Value:
    expect(thresholded(node) is None)
    return _step(node, _chosen, *node.inputs)


Forms = dict[str, Callable[[Node], Value | list[Value]]]

_MOVES: Forms = {
    "Gather": _column,
    "Slice": _slice,
    "Expand": _expand,
    "Transpose": _transpose,
}
BEFORE_LEGALIZING: Forms = {
    SHORTCUT: lambda node: _step(node, node.attrs["kernel"], *node.inputs[1:]),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceProd"), _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    "TopK": _top_k,
    **_MOVES,
}
OUTSIDE_TILES: Forms = {"Where": _choice, "ReduceSum": _reduction}


def use_numpy_kernels(forms: Forms, sizes: Sizes, block: Block) -> None:
    outermost = set(block.nodes)  # a host step in a body would take its loop out of ONNX Runtime

    def rule(node: Node) -> Value | list[Value]:
        expect(node.op_type in forms and node in outermost and not node.kernel)
        values = [*node.operands(), *node.outputs]
        expect(all(x.shape is not None and x.dtype.numpy.kind in "biuf" for x in values))
        expect(sizes.of(*node.outputs if node.op_type in _MOVES else values) >= WORTH_A_HOST_STEP)
        return forms[node.op_type](node)

    rewrite(block, rule)
