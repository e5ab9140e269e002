"""Sums, products and extremes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.deviations import is_long_sum
from tfthaw.onnx.legalize.reduction import Reduction
from tfthaw.onnx.matching import expect, made_by
from tfthaw.runtime.large.numpy_kernels.steps import host_step, is_short
from tfthaw.runtime.parallel import by_rows, in_parallel, parts_of

_SHORT_ROW, _LONG_ROW = 128, 4096
EXTREMES = ("ReduceMax", "ReduceMin")


def _reduced(reduce: Callable[..., Array], axes: tuple[int, ...], keeps_dims: bool, x: Array) -> Array:
    kernel = partial(reduce, axis=axes, keepdims=keeps_dims)
    return kernel(x) if 0 in axes else by_rows(kernel, x)


def _down_columns(reduce: Callable[..., Array], axes: tuple[int, ...], keeps_dims: bool, x: Array) -> Array:
    """Over the first axes. Short rows are laid side by side, so that each loop is a long one."""
    kept = x.shape[len(axes) :]
    rows, count = x.reshape(-1, *kept), _LONG_ROW // math.prod(kept)
    end = len(rows) - len(rows) % count
    wide = rows[:end].reshape(-1, count, *kept)
    lanes = in_parallel(lambda part: reduce(wide[part], axis=0), parts_of(len(wide), _LONG_ROW / 8))
    return reduce(np.concatenate([*lanes, rows[end:]]), axis=0).reshape((1,) * len(axes) * keeps_dims + kept)


def _reducer(op_type: str, dtype: DType) -> Callable[..., Array]:
    if op_type not in EXTREMES:
        return partial((np.multiply if op_type == "ReduceProd" else np.add).reduce, dtype=dtype.numpy)
    ends = (-np.inf, np.inf) if dtype.is_float else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
    is_min = op_type == "ReduceMin"
    return partial((np.minimum if is_min else np.maximum).reduce, initial=ends[is_min])


def reduce_on_host(node: Node) -> Value:
    """Where ONNX Runtime would round integers or a long sum, or would take one element at a time."""
    reduction, op_type = Reduction(node), node.op_type
    x = given = reduction.x
    expect(reduction.has_known_axes and reduction.axes)
    expect(x.dtype in (dtypes.float32, dtypes.float64) or (x.dtype.is_integer and op_type != "ReduceMean"))
    axes, way = sorted(reduction.axes), _reduced
    kept = integers(x.dims[len(axes) :]) if axes == [*range(len(axes))] else None
    if op_type != "ReduceProd" and kept and 1 < math.prod(kept) <= _SHORT_ROW:
        way = _down_columns
    elif op_type in EXTREMES:  # those of checks and sizes would cut a segment for a few indices
        expect(x.dtype is dtypes.int64 and node.source.op in ("Max", "Min") and reduction.takes_last_axis)
        expect(len(axes) == x.rank or not is_short(x.dims[-1]))
    elif x.dtype.is_integer:
        source = next(cast.operands()) if (cast := made_by(x, "Cast")) else x
        given = source if source.dtype.numpy.kind in "ib" else x  # NumPy casts as it goes
    elif op_type == "ReduceProd":
        expect(not reduction.takes_last_axis)
    else:  # NumPy adds pairwise, as TensorFlow does, if the elements lie together
        expect(is_long_sum(reduction) and axes == [*range(axes[0], x.rank)])
    result = host_step(
        node, partial(way, _reducer(op_type, x.dtype), tuple(axes), reduction.keeps_dims), given
    )
    return result / ox.cast(reduction.count(), x.dtype) if op_type == "ReduceMean" else result
