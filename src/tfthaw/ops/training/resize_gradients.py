"""Gradients of resizing: each output row hands its gradient back to the rows that it was made from."""

from itertools import product

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.scatter import scatter_rows
from tfthaw.ops.common.indices import flat, merge_axes
from tfthaw.ops.common.operands import agreeing, matched, move_axis, require_rank, size, widened
from tfthaw.ops.images import resize
from tfthaw.ops.images.geometry import clamped, columns, source_size, target_size, with_size
from tfthaw.ops.images.sampling import crop_taps
from tfthaw.ops.registry import op


def _handed_back(gradients: Value, original: tuple[Value, Value], taps: resize.Sampler) -> Value:
    x = widened(gradients)
    for axis, (old, new) in enumerate(zip(original, source_size(gradients), strict=True)):
        spots, weights = taps(axis, old, new)
        rows = move_axis(x, axis + 1, 0)
        shares = ox.unsqueeze(rows, 1) * ox.unsqueeze(ox.cast(weights, x.dtype), 2, 3, 4)
        zeros = ox.full(ox.vector(old, ox.shape_of(rows, 1)), 0, x.dtype)
        places = flat(clamped(ox.as_int64(spots), 0, old - 1))
        x = move_axis(scatter_rows(zeros, places, merge_axes(shares, 0, 2), "Add"), 0, axis + 1)
    return with_size(x, gradients, original, gradients)


def _by_image(gradients: Value, images: Value, taps: resize.Sampler) -> Value:
    original = source_size(images)
    source_size(gradients)  # checks the rank
    return ox.cast(_handed_back(matched(gradients, images, (0, 0), (3, 3)), original, taps), images.dtype)


@op("ResizeBilinearGrad")
def bilinear_grad(gradients: Value, images: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    def taps(axis: int, old: Value, new: Value) -> resize.Taps:
        centres = resize.source_centres(old, new, align_corners, half_pixel_centers)
        below = ox.emit("Floor", centres)
        spots = ox.emit("Concat", below, ox.emit("Ceil", centres), axis=1)
        return spots, ox.emit("Concat", 1 - (centres - below), centres - below, axis=1)

    return _by_image(gradients, images, taps)


@op("ResizeBicubicGrad")
def bicubic_grad(gradients: Value, images: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    return _by_image(gradients, images, resize.bicubic_sampler(align_corners, half_pixel_centers))


@op("ScaleAndTranslateGrad")
def scale_and_translate_grad(
    gradients: Value, images: Value, scale: Value, translation: Value, *, kernel_type: str, antialias: bool
) -> Value:
    return _by_image(gradients, images, resize.kernel_sampler(scale, translation, kernel_type, antialias))


@op("ResizeNearestNeighborGrad")
def nearest_grad(
    gradients: Value, original: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    def taps(axis: int, old: Value, new: Value) -> resize.Taps:
        rows = resize.nearest_rows(old, new, align_corners, half_pixel_centers)
        return rows, ox.constant([[1]], dtypes.float32)

    return ox.cast(_handed_back(gradients, target_size(original), taps), gradients.dtype)


@op("CropAndResizeGradImage")
def crop_grad(
    gradients: Value, boxes: Value, box_indices: Value, shape: Value, *, T: DType, method: str
) -> Value:
    target = source_size(gradients)
    *images, depth = (
        ox.squeeze(n, 0) for n in columns(ox.as_int64(require_rank(shape, "size", 1)), 4, "size")
    )
    first_pixels, rows, cols = crop_taps(boxes, box_indices, images, target, method)
    pairs = [(size(gradients, 0), size(boxes, 0)), (size(gradients, 3), depth)]
    gradients = agreeing(gradients, pairs, "its gradient does not fit its boxes and images")
    count = images[0] * images[1] * images[2]
    sums = ox.full([count + 1, depth], 0, dtypes.float32)  # the last pixel takes what lies outside
    corners = list(product(rows, cols))
    for (row, row_share), (column, share) in corners[:1] if method == "nearest" else corners:
        amounts = gradients if method == "nearest" else gradients * ox.unsqueeze(row_share * share, 3)
        places = flat(ox.emit("Min", first_pixels + row + column, count))
        sums = scatter_rows(sums, places, merge_axes(amounts, 0, 3), "Add")
    return ox.cast(ox.reshape(ox.slice_axis(sums, 0, 0, -1), [*images, depth]), T)
