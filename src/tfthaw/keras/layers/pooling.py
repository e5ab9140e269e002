"""Pooling over windows, and over whole images or sequences."""

import numpy as np

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.keras.context import Context
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import Ints, expand, for_each_axis, reduced, squeeze, where


@layer("MaxPooling{N}D", "AveragePooling{N}D", channels_last=True)
def pooling(
    x: Tensor, *, pool_size: Ints, strides: Ints | None = None, padding: str = "valid", context: Context
) -> Tensor:
    if padding == "same" and context.writer.backend == "theano":
        raise UnsupportedError("Theano's 'same' padding for pooling changed between releases")
    rank = x.rank - 2
    window, steps = (
        [1, *[1] * (rank == 1), *for_each_axis(item, rank), 1] for item in (pool_size, strides or pool_size)
    )
    op = ("MaxPool" if context.layer.kind.startswith("Max") else "AvgPool") + "3D" * (rank == 3)
    y = (expand(x, 1) if rank == 1 else x).op(op, ksize=window, strides=steps, padding=padding.upper())
    return squeeze(y, 1) if rank == 1 else y


@layer("GlobalMaxPooling{N}D", "GlobalAveragePooling{N}D")
def global_pooling(
    x: Tensor,
    *,
    data_format: str | None = None,
    keepdims: bool = False,
    mask: Tensor | None,
    context: Context,
) -> Tensor:
    is_first, kind = data_format == "channels_first", context.layer.kind
    space = range(1 + is_first, x.rank - 1 + is_first)
    if mask is None or kind != "GlobalAveragePooling1D":
        return reduced("Max" if "Max" in kind else "Mean", x, space, keepdims)
    mask = expand(mask, 1 if is_first else 2)
    weights = mask.cast(x.dtype)
    kept = where(mask.cast("bool"), x, 0) if context.generation == 3 else x * weights
    return reduced("Sum", kept, space, keepdims) / reduced("Sum", weights, space, keepdims)


@layer("AdaptiveMaxPooling{N}D", "AdaptiveAveragePooling{N}D", channels_last=True)
def adaptive_pooling(x: Tensor, *, output_size: Ints, context: Context) -> Tensor:
    """One axis at a time. A window that is shorter than the longest repeats its last element."""
    for axis, count in enumerate(for_each_axis(output_size, x.rank - 2), 1):
        if (length := x.dims[axis]) is None:
            raise InputError("it needs an input of known size")
        edges = np.arange(count + 1)[:, None] * length
        starts, ends = edges[:-1] // count, -(-edges[1:] // count)
        places = starts + np.arange((ends - starts).max())
        windows = x.op("GatherV2", np.minimum(places, ends - 1), axis)
        if "Max" in context.layer.kind:
            x = reduced("Max", windows, axis + 1)
        else:
            behind = (..., *[None] * (x.rank - axis - 1))
            is_own = x.graph.constant((places < ends)[behind])
            total = reduced("Sum", where(is_own, windows, 0), axis + 1)
            x = total / (ends - starts)[:, 0][behind].tolist()
    return x
