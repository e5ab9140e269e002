"""Scaling and resizing inputs, and the augmentation that acts only in training."""

from collections.abc import Callable
from typing import Any

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.keras.context import Context
from tfthaw.keras.registry import layer
from tfthaw.keras.resizing import crop_to_aspect, pad_to_aspect, resize
from tfthaw.keras.shaping import Ints, along, axes_of, channels_first, channels_last, reshape, sizes

_AUGMENTATIONS = (
    "Brightness Contrast Flip Rotation Translation Zoom Height Width ColorDegeneration ColorJitter "
    "ElasticTransform Erasing GaussianBlur Grayscale Hue Invert Perspective Posterization"
    " Saturation Sharpness Shear"
)


@layer(
    *(f"Random{name}" for name in _AUGMENTATIONS.split()),
    *("AugMix", "CutMix", "MixUp", "Mosaic", "RandAugment", "Solarization", "Equalization"),
    ignore=None,
    casts_integers=True,
)
def augmentation(images: Tensor) -> Tensor:
    return images.op("Identity")


@layer("Pipeline", casts=False)
def pipeline(x: Any, *, context: Context) -> Any:
    for part in context.layer.parts.values():
        x = context.apply(part, x)
    return x


@layer("Rescaling", passes_mask=[3], casts_integers=True)
def rescaling(x: Tensor, *, scale: Any, offset: Any = 0) -> Tensor:
    return x * x.graph.tensor(scale, x.dtype) + x.graph.tensor(offset, x.dtype)


@layer("Normalization", ignore=["count"], passes_mask=[3], casts_integers=True)
def normalization(
    x: Tensor, *, axis: Ints | None = -1, invert: bool = False, mean: Any, variance: Any
) -> Tensor:
    """`mean` and `variance` are weights if the layer was adapted, and settings if it was given them."""
    axes = axes_of(x, [] if axis is None else axis)
    kept = [x.size(axis) for axis in axes]

    def spread(given: Any) -> Tensor:
        values = x.graph.tensor(given, x.dtype)
        is_one = all(size == 1 for size in values.dims)
        return reshape(values, []) if is_one else along(reshape(values, kept), x, axes)

    deviation = spread(variance).op("Sqrt").op("Maximum", 1e-7)
    return spread(mean) + x * deviation if invert else (x - spread(mean)) / deviation


def on_images(x: Tensor, data_format: str | None, change: Callable[[Tensor], Tensor]) -> Tensor:
    """These layers also take one image without a batch."""
    first = x.rank - 3
    return (
        channels_first(change(channels_last(x, first)), first)
        if data_format == "channels_first"
        else change(x)
    )


@layer("Resizing", casts_integers=True)
def resizing(
    x: Tensor,
    height: int,
    width: int,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    def change(images: Tensor) -> Tensor:
        if crop_to_aspect_ratio:
            images = crop_to_aspect(images, height, width)
        elif pad_to_aspect_ratio:
            if fill_mode != "constant":
                raise UnsupportedError(f"its fill_mode={fill_mode!r} is not supported")
            images = pad_to_aspect(images, height, width, fill_value)
        return resize(images, [height, width], interpolation, antialias).cast(x.dtype)

    return on_images(x, data_format, change)


@layer("CenterCrop", "RandomCrop", ignore=["bounding_box_format"], casts_integers=True)
def crop(x: Tensor, *, height: int, width: int, data_format: str | None = None, context: Context) -> Tensor:
    """Outside training, Keras 2's RandomCrop resizes, and that of Keras 3.8 and later does nothing."""

    def change(images: Tensor) -> Tensor:
        spare_rows, spare_columns = sizes(images)[-3] - height, sizes(images)[-2] - width

        def middle() -> Tensor:
            top, left = spare_rows // 2, spare_columns // 2
            return images[..., top : top + height, left : left + width, :].with_shape(
                [*images.dims[:-3], height, width, images.dims[-1]]
            )

        def fitted() -> Tensor:
            return resize(crop_to_aspect(images, height, width), [height, width], "bilinear").cast(x.dtype)

        fits = False if context.layer.kind == "RandomCrop" else (spare_rows >= 0) & (spare_columns >= 0)
        if isinstance(fits, Tensor):
            return context.graph.cond(fits, middle, fitted)  # type: ignore[no-any-return]
        return middle() if fits else fitted()

    is_idle = context.layer.kind == "RandomCrop" and context.generation == 3
    if is_idle and context.writer.is_before(3, 8):
        raise UnsupportedError("before Keras 3.8, it crops in predictions too, which is not implemented")
    return x.op("Identity") if is_idle else on_images(x, data_format, change)
