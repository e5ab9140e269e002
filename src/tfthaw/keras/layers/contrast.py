"""The layers that change the contrast of images outside training, too."""

from collections.abc import Sequence

from tfthaw.builder.tensors import Tensor
from tfthaw.keras.layers.activations import clip
from tfthaw.keras.layers.images import on_images
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import Size, reduced, reshape, sizes, transpose, where

_BYTES, _LEVELS = (0, 255), 256


def _in_range(x: Tensor, old: Sequence[float], new: Sequence[float]) -> Tensor:
    return x if tuple(old) == tuple(new) else (x - old[0]) / (old[1] - old[0]) * (new[1] - new[0]) + new[0]


@layer("AutoContrast", ignore=["bounding_box_format", "data_format"], casts_integers=True)
def auto_contrast(x: Tensor, *, value_range: Sequence[float]) -> Tensor:
    """Keras takes the two axes before the last for the image's, whatever its data_format."""
    levels = _in_range(x, value_range, _BYTES)
    low, high = (reduced(op, levels, [-3, -2], keepdims=True) for op in ("Min", "Max"))
    scale = 255 / (high - low)
    stretched = levels * scale + -low * scale
    return where(stretched.op("IsNan"), x, _in_range(clip(stretched, *_BYTES), _BYTES, value_range))


def _tile_curves(tiles: Tensor, clip_limit: float) -> Tensor:
    """From the levels in each row, the new value for each level."""
    area = tiles.graph.tensor(tiles.size(1)).cast("float32")
    counts = tiles.op("DenseBincount", _LEVELS, tiles.graph.constant([], "float32"))
    if clip_limit > 0:
        kept = counts.op("Minimum", clip_limit * area / _LEVELS)
        counts = kept + reduced("Sum", counts - kept, 1, keepdims=True) / _LEVELS
    below = counts.op("Cumsum", 1)
    spread = area - below[:, :1]
    return clip((below - below[:, :1]) * 255 / where(spread == 0, 1, spread), *_BYTES)


def _nearest_tiles(length: Tensor, tile: Size, count: int) -> list[tuple[Tensor, Tensor]]:
    """For each place on an axis, the tiles whose centres lie on either side, and their weights."""
    extent = length.graph.tensor(tile).cast("float32")
    places = (length.graph.op("Range", 0, length, 1).cast("float32") - extent / 2) / extent
    before = places.op("Floor")
    sides = ((before, 1 - (places - before)), (before + 1, places - before))
    return [(clip(index, 0, count - 1).cast("int32"), weight) for index, weight in sides]


def _equalized(x: Tensor, grid: Sequence[int], clip_limit: float) -> Tensor:
    if x.rank == 3:
        return _equalized(x[None], grid, clip_limit)[0]
    (batch, height, width, channels), (rows, columns), graph = sizes(x), grid, x.graph
    high, wide = (height + rows - 1) // rows, (width + columns - 1) // columns
    levels = clip(x, *_BYTES).cast("int32")
    margins = [[0, 0], [0, high * rows - height], [0, wide * columns - width], [0, 0]]
    tiles = reshape(
        levels.op("MirrorPad", margins, mode="SYMMETRIC"), [batch, rows, high, columns, wide, channels]
    )
    tiles = reshape(transpose(tiles, 0, 5, 1, 3, 2, 4), [batch * channels * rows * columns, high * wide])
    curves = reshape(_tile_curves(tiles, clip_limit), [-1])
    planes = reshape(graph.op("Range", 0, batch * channels, 1), [batch, 1, 1, channels])
    y = graph.constant(0.0)
    for row, row_weight in _nearest_tiles(graph.tensor(height), high, rows):
        for column, column_weight in _nearest_tiles(graph.tensor(width), wide, columns):
            tile = (planes * rows + row[:, None, None]) * columns + column[:, None]
            weight = row_weight[:, None, None] * column_weight[:, None]
            y = y + weight * curves.op("GatherV2", tile * _LEVELS + levels, 0)
    return y.with_shape(x.dims)


@layer("ContrastLimitedAdaptiveHistogramEqualization", ignore=["bounding_box_format"], casts_integers=True)
def adaptive_equalization(
    x: Tensor,
    *,
    value_range: Sequence[float],
    clip_limit: float,
    tile_grid_size: Sequence[int],
    data_format: str | None = None,
) -> Tensor:
    levels = _in_range(x.cast("float32"), value_range, _BYTES)
    y = on_images(levels, data_format, lambda images: _equalized(images, tile_grid_size, clip_limit))
    return _in_range(y, _BYTES, value_range).cast(x.dtype)
