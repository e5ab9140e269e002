"""Layers in which each place has a kernel of its own, for the elements in its window."""

import math

import numpy as np

from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import Array
from tfthaw.errors import UnsupportedError
from tfthaw.keras.context import Activation
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import Ints, for_each_axis, reshape, transpose


def _windows(shape: list[int], window: list[int], steps: list[int], padding: str, is_first: bool) -> Array:
    """For each place, where its window's elements are in a flat sample. Padding is one past the end."""
    size, rank = math.prod(shape), len(window)
    places, space = np.arange(size).reshape(shape), tuple(range(is_first, rank + is_first))
    if padding == "same":
        margins = [(length // 2, (length - 1) // 2) for length in window]
        places = np.pad(places, [(0, 0), *margins] if is_first else [*margins, (0, 0)], constant_values=size)
    windows = np.lib.stride_tricks.sliding_window_view(places, window, space)
    windows = np.moveaxis(windows, 0, rank) if is_first else np.moveaxis(windows, rank, -1)
    return windows[tuple(slice(None, None, step) for step in steps)]


@layer("LocallyConnected1D", "LocallyConnected2D", casts_integers=True)
def locally_connected(
    x: Tensor,
    *,
    filters: int,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    data_format: str | None = None,
    implementation: int = 1,
    activation: Activation,
    kernel: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    is_first, rank = data_format == "channels_first", x.rank - 2
    if None in x.dims[1:] or (padding != "valid" and implementation != 2):
        raise UnsupportedError("it needs an input of known size and, but for implementation 2, no padding")
    shape = [size or 0 for size in x.dims[1:]]
    windows = _windows(
        shape, for_each_axis(kernel_size, rank), for_each_axis(strides, rank), padding, is_first
    )
    size, grid = math.prod(shape), windows.shape[:rank]
    count = math.prod(grid)
    windows = windows.reshape(count, -1)
    if implementation == 2:  # a full matrix, of which only the windows count
        full = reshape(kernel, [size, filters, count] if is_first else [size, count, filters])
        full = transpose(full, 2, 0, 1) if is_first else transpose(full, 1, 0, 2)
        kernel = full.op("GatherV2", windows % size, 1, batch_dims=1)
    elif implementation == 3:  # its entries, by output and then by input
        kernel = reshape(kernel, [filters, count, -1] if is_first else [count, filters, -1])
        kernel = transpose(kernel, 1, 2, 0) if is_first else transpose(kernel, 0, 2, 1)
    patches = reshape(x, [x.size(0), size]).op("Pad", [[0, 0], [0, 1]]).op("GatherV2", windows, 1)
    y = x.graph.op("Einsum", [patches, kernel], equation="bpw,pwf->bfp" if is_first else "bpw,pwf->bpf")
    result = [filters, *grid] if is_first else [*grid, filters]
    y = reshape(y, [x.size(0), *result])
    return activation(y if bias is None else y + reshape(bias, result))  # Keras does not transpose it
