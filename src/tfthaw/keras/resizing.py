"""Resizing images as `tf.image.resize` does, which layers of several families use."""

from collections.abc import Sequence

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.keras.shaping import Size

_OPS = {"bilinear": "ResizeBilinear", "bicubic": "ResizeBicubic", "nearest": "ResizeNearestNeighbor"}
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}
_KERNELS |= {name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")}


def resize(images: Tensor, size: Sequence[Size] | Tensor, method: str, antialias: bool = False) -> Tensor:
    if images.rank == 3:
        return resize(images[None], size, method, antialias)[0]
    lengths = images.graph.tensor(size)
    if method == "area":
        return images.op("ResizeArea", lengths)
    if method == "nearest" or (method in _OPS and not antialias):
        return images.op(_OPS[method], lengths, half_pixel_centers=True)
    if method not in _KERNELS:
        raise UnsupportedError(f"the interpolation {method!r} is not supported")
    scale = lengths.cast("float32") / images.op("Shape")[1:3].cast("float32")
    return images.op(
        "ScaleAndTranslate", lengths, scale, [0.0, 0.0], kernel_type=_KERNELS[method], antialias=antialias
    )


def _at_aspect(images: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The images' height and width, and what each would be beside the other in the target's proportions."""
    lengths = images.graph.tensor([images.size(-3), images.size(-2)])
    return lengths, ((lengths[::-1] * [height, width]).cast("float32") / [width, height]).cast("int32")


def crop_to_aspect(images: Tensor, height: int, width: int) -> Tensor:
    lengths, wanted = _at_aspect(images, height, width)
    kept = lengths.op("Minimum", wanted).op("Maximum", 1)
    start = (lengths - kept) // 2
    end = start + kept
    return images[..., start[0] : end[0], start[1] : end[1], :]


def pad_to_aspect(images: Tensor, height: int, width: int, value: float) -> Tensor:
    lengths, wanted = _at_aspect(images, height, width)
    margins = (lengths.op("Maximum", wanted) - lengths) // 2
    return images.op(
        "PadV2", [*[[0, 0]] * (images.rank - 3), [margins[0]] * 2, [margins[1]] * 2, [0, 0]], value
    )
