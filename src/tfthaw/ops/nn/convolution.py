"""Convolution in one to three dimensions: plain, grouped, depthwise and transposed."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.legalize.kernels import WINDOW_DTYPES
from tfthaw.ops.common.indices import elements
from tfthaw.ops.common.operands import (
    Size,
    agreeing,
    at_least_zero,
    channel_axis,
    dim_of,
    matched,
    move_axis,
    product,
    require_rank,
    size,
    sizes,
)
from tfthaw.ops.context import Context
from tfthaw.ops.nn.windows import Slide, Window, window
from tfthaw.ops.registry import op

HINTS = ["use_cudnn_on_gpu"]
Ints = Sequence[int]


def _taps(filters: Value, rank: int) -> list[int]:
    require_rank(filters, "filter", rank + 2)
    return [ox.static_size(filters, axis) for axis in range(rank)]


def _groups(channels: int, depth: int) -> int:
    if depth == 0 or channels == 0 or channels % depth:
        raise ExecutionError(f"its input has {channels} channels, but its filter takes {depth}")
    return channels // depth


def _onnx_weights(filters: Value) -> Value:
    if not filters.is_constant:
        return ox.transpose(filters, [filters.rank - 1, filters.rank - 2, *range(filters.rank - 2)])
    # A move of whole rows and a matrix transpose take a quarter of the time of one general transpose.
    *taps, depth, outputs = ox.static_shape(filters)
    rows = ox.transpose(ox.reshape(filters, [math.prod(taps), depth, outputs]), [1, 0, 2])
    matrix = ox.transpose(ox.reshape(rows, [depth * math.prod(taps), outputs]), [1, 0])
    return ox.reshape(matrix, [outputs, depth, *taps])


def convolve(x: Value, filters: Value, shape: Window, groups: int) -> Value:
    """`filters` is [taps..., inputs of a group, outputs]."""
    if ox.static_size(filters, -1) % groups:
        raise ExecutionError(f"its {filters.dims[-1]} output channels do not make {groups} groups")
    if x.dtype not in WINDOW_DTYPES or shape.has_empty_output(x):
        return shape.from_last(_convolve_patches(shape.patches(x), filters, groups))
    attributes = shape.attributes("Conv", x)
    if attributes is None:
        unpadded = tuple(slide._replace(fixed_pads=(0, 0)) for slide in shape.slides)
        return convolve(shape.padded(x), filters, replace(shape, slides=unpadded), groups)
    dilations = [slide.dilation for slide in shape.slides]
    first = shape.to_first(x)
    result = ox.emit("Conv", first, _onnx_weights(filters), dilations=dilations, group=groups, **attributes)
    return shape.from_first(shape.with_kept_sizes(result, first))


def _convolve_patches(patches: Value, filters: Value, groups: Size) -> Value:
    *kernel, depth, outputs = ox.static_shape(filters)
    leading, taps = sizes(patches)[: 1 + len(kernel)], math.prod(kernel)
    rows = product(leading)
    width = outputs // groups if isinstance(groups, int) else outputs / groups
    columns = move_axis(ox.reshape(patches, [rows, taps, groups, depth]), 2, 0)
    weights = move_axis(ox.reshape(filters, [taps * depth, groups, width]), 1, 0)
    products = ox.reshape(columns, [size(columns, 0), rows, taps * depth]) @ weights
    return ox.reshape(move_axis(products, 0, 1), [*leading, outputs])


@op("Conv2D", "Conv3D", ignore=HINTS)
def conv(
    x: Value,
    filters: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    dilations: Ints = (),
    explicit_paddings: Ints = (),
) -> Value:
    rank = len(strides) - 2
    require_rank(x, "input", rank + 2)
    shape = window(_taps(filters, rank), strides, padding, data_format, dilations, explicit_paddings)
    axis = 1 if shape.channels_first else rank + 1
    depth = ox.static_size(filters, -2)
    channels = size(x, axis)
    if isinstance(channels, int):
        return convolve(x, filters, shape, _groups(channels, depth))
    # Only the run tells the number of groups. It is nearly always one; the other form takes any.
    message = f"its input has {{}} channels, but its filter takes {depth}"
    count = channels / max(depth, 1)

    def grouped() -> list[Value]:
        fits = ox.equal(count * depth, channels) & (count > 0)
        patches = shape.patches(ox.checked(x, fits, message, channels))
        result = _convolve_patches(patches, filters, ox.emit("Max", count, 1))
        return [shape.to_first(shape.from_last(result))]

    def plain() -> list[Value]:
        return [shape.to_first(convolve(x, filters, shape, 1))]

    # The channels leave the branch first, so that the next convolution can take them as they are.
    return shape.from_first(ox.branch(ox.equal(channels, depth), plain, grouped)[0])


@op("Conv", ignore=["groups"])  # TensorFlow's kernel, too, goes by the shapes
def conv_of_any_rank(
    x: Value,
    filters: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints,
    data_format: str,
    dilations: Ints,
    batch_dims: int,
) -> Value:
    require_rank(x, "input", filters.rank - 1 + batch_dims)
    batch, image = sizes(x)[:batch_dims], sizes(x)[batch_dims:]
    result = conv(
        x if batch_dims == 1 else ox.reshape(x, [product(batch), *image]),
        filters,
        strides=strides,
        padding=padding,
        data_format=data_format,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
    )
    return result if batch_dims == 1 else ox.reshape(result, [*batch, *sizes(result)[1:]])


def _as_grouped(filters: Value) -> tuple[Value, int]:
    """A depthwise filter as that of a convolution with a group for each channel."""
    require_rank(filters, "filter", 4)
    height, width, channels, multiplier = ox.static_shape(filters)
    return ox.reshape(filters, [height, width, 1, channels * multiplier]), channels


@op("DepthwiseConv2dNative")
def depthwise_conv(
    x: Value,
    filters: Value,
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Value:
    require_rank(x, "input", 4)
    grouped, channels = _as_grouped(filters)
    shape = window(_taps(filters, 2), strides, padding, data_format, dilations, explicit_paddings)
    return convolve(matched(x, filters, (channel_axis(x, data_format), 2)), grouped, shape, channels)


@op(
    *("Conv2DBackpropInput", "Conv2DBackpropInputV2", "Conv3DBackpropInput", "Conv3DBackpropInputV2"),
    "DepthwiseConv2dNativeBackpropInput",
    ignore=HINTS,
)
def transposed_conv(
    target: Value,
    filters: Value,
    x: Value,
    *,
    strides: Ints,
    padding: str,
    dilations: Ints,
    data_format: str = "NHWC",
    explicit_paddings: Ints = (),
    context: Context,
) -> Value:
    rank = 3 if "3D" in context.op else 2
    require_rank(x, "input", rank + 2)
    shape = window(_taps(filters, rank), strides, padding, data_format, dilations, explicit_paddings)
    if context.op in ("Conv2DBackpropInputV2", "Conv3DBackpropInput"):
        target = ox.shape_of(target)
    require_rank(target, "input_sizes", 1)
    wanted = elements(target)
    depth = ox.static_size(filters, -2)
    channels: Size
    if len(wanted) == rank == 2:
        batch, channels = size(x, 0), depth
    elif len(wanted) == rank + 2:
        batch, channels = wanted.pop(0), wanted.pop(0 if shape.channels_first else -1)
    else:
        raise ExecutionError(f"its input_sizes must have {rank + 2} items, not {len(wanted)}")
    if context.op.startswith("Depthwise"):
        filters, groups = _as_grouped(filters)
    else:
        groups = _groups(channels, depth) if isinstance(channels, int) else 1

    first = shape.to_first(x)
    steps = [slide.steps(length) for slide, length in zip(shape.slides, wanted, strict=True)]
    expected = [batch, size(filters, -1), *steps, channels]
    found = [*sizes(first), groups * ox.static_size(filters, -2)]
    message = "its input of shape {} and filter of shape {} cannot give the shape {}"
    first = agreeing(
        first, zip(expected, found, strict=True), message, ox.shape_of(x), ox.shape_of(filters), target
    )
    return shape.from_first(_transposed(first, filters, shape.slides, groups, wanted))


def _transposed(x: Value, filters: Value, slides: Sequence[Slide], groups: int, wanted: list[Size]) -> Value:
    """With the channels first. The full result is cropped to the sizes that are wanted."""
    if 0 in x.dims:
        return ox.full([size(x, 0), groups * ox.static_size(filters, -2), *wanted], 0, x.dtype)
    starts = [slide.pads(length)[0] for slide, length in zip(slides, wanted, strict=True)]
    ends = [start + length for start, length in zip(starts, wanted, strict=True)]
    attributes = {
        "strides": [slide.stride for slide in slides],
        "dilations": [slide.dilation for slide in slides],
        "group": groups,
    }
    if x.dtype not in WINDOW_DTYPES:
        full = _convolve_spread(x, filters, slides, groups)
    elif all(isinstance(end, int) for end in ends):
        reach = [(s.steps(n) - 1) * s.stride + s.span for s, n in zip(slides, wanted, strict=True)]
        excess = [far - end for far, end in zip(reach, ends, strict=True)]
        pads, extra = [*starts, *map(at_least_zero, excess)], [at_least_zero(-n) for n in excess]
        result = ox.emit(
            "ConvTranspose", x, _onnx_weights(filters), pads=pads, output_padding=extra, **attributes
        )
        return ox.with_shape(result, [x.dims[0], None, *map(dim_of, wanted)])
    else:
        extra = [slide.stride - 1 for slide in slides]
        missing = ox.as_int64(ox.equal(ox.shape_of(x, 2), 0))  # ONNX's op needs at least one pixel
        x = ox.with_shape(
            ox.emit("Pad", x, ox.vector([0] * (x.rank + 2), missing)), [*x.dims[:2], *[None] * len(slides)]
        )
        full = ox.emit("ConvTranspose", x, _onnx_weights(filters), output_padding=extra, **attributes)
    cropped = ox.emit("Slice", full, ox.vector(*starts), ox.vector(*ends), list(range(2, x.rank)))
    return ox.with_shape(cropped, [x.dims[0], None, *map(dim_of, wanted)])


def _convolve_spread(x: Value, filters: Value, slides: Sequence[Slide], groups: int) -> Value:
    """A transposed convolution as a plain one: zeros go between the inputs, and the filter is flipped."""
    *kernel, depth, outputs = ox.static_shape(filters)
    rank, lengths = len(kernel), sizes(x)
    spaced = ox.unsqueeze(x, *range(3, 2 * rank + 2, 2))
    gaps = [0, 0, *(gap for slide in slides for gap in (0, slide.stride - 1))]
    stretched = [length * slide.stride for length, slide in zip(lengths[2:], slides, strict=True)]
    spread = ox.reshape(ox.emit("Pad", spaced, [0] * len(gaps) + gaps), [*lengths[:2], *stretched])

    by_group = ox.reshape(filters, [math.prod(kernel), depth, groups, outputs // groups])
    flipped = ox.transpose(ox.emit("Slice", by_group, [-1], [-ox.END], [0], [-1]), [0, 3, 2, 1])
    plain = tuple(slide._replace(stride=1, fixed_pads=(slide.span - 1,) * 2) for slide in slides)
    weights = ox.reshape(flipped, [*kernel, outputs // groups, groups * depth])
    return convolve(spread, weights, Window(plain, channels_first=True), groups)
