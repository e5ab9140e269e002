"""ONNX Runtime computes a convolution's output channels in blocks, so a single channel costs as much as many.

A longer filter fills the block with neighbouring pixels instead. Its added taps are zeros, which would spread
a NaN or an infinity to those neighbours, so the plain convolution takes over if one shows.
"""

import math

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.functions import is_moderate
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.reduction import again
from tfthaw.onnx.matching import expect

LEAST_GAIN = 1.75  # in multiplications
LEAST_WORK = 2**19  # multiplications for one channel of one image
USUAL_SIDE = 128  # of an image whose size is unknown


def with_pixels_as_channels(block_size: int, node: Node) -> Value:
    (x, weights, *bias), (plain,), attrs = node.operands(), node.outputs, node.attrs
    filters, pads, strides = ox.static(weights), [*attrs["pads"]], [*attrs["strides"]]
    channels, count = len(filters), block_size // len(filters)
    side = max(range(2), key=lambda side: filters.shape[2 + side] / strides[side])
    axis, taps, stride = 2 + side, filters.shape[2 + side], strides[side]
    extra = (count - 1) * stride
    pixels = math.prod(size if isinstance(size, int) else USUAL_SIDE for size in plain.dims[2:])
    expect(count * taps >= LEAST_GAIN * (taps + extra) and pixels * filters[0].size >= LEAST_WORK)
    expect(not isinstance(plain.dims[axis], int) or int(plain.dims[axis]) >= 2 * count)

    def shifted(steps: int) -> np.ndarray:
        margins = [(0, 0)] * 4
        margins[axis] = steps, extra - steps
        return np.pad(filters, margins)

    longer = np.stack([shifted(place * stride) for place in range(count)], 1)
    longer = longer.reshape(-1, *longer.shape[2:])
    length = (ox.size_of(x, axis) + (pads[side] + pads[axis] - taps + stride)) / stride
    pads[axis], strides[side] = pads[axis] + extra, stride * count
    changed = {"pads": pads, "strides": strides, "kernel_shape": longer.shape[2:]}
    result = ox.emit("Conv", x, longer, *(ox.static(b).repeat(count) for b in bias), **attrs | changed)
    batch, _, *image = sizes = [ox.size_of(result, each) for each in range(4)]
    result = ox.reshape(result, [batch, channels, count, *image])
    result = ox.transpose(result, [0, 1, 3, 4, 2] if side else [0, 1, 3, 2, 4])
    sizes[1], sizes[axis] = ox.constant(channels), sizes[axis] * count
    result = ox.slice_axis(ox.reshape(result, sizes), axis, 0, length)
    (result,) = ox.branch(is_moderate(result) & (length > 0), lambda: [result], lambda: [again(node)])
    return ox.with_shape(result, plain.shape)
