"""What the image formats share."""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError

MAX_PIXELS = 2**29  # TensorFlow's own limit
# A few bytes can claim gigabytes. Beyond the first number of pixels, a file must hold a byte for each second.
UNQUESTIONED_PIXELS, MAX_PIXELS_PER_BYTE = 2**25, 1024
_UNWRITTEN = 0xA5


def require_plausible(pixels: int, data: bytes) -> None:
    limit = min(MAX_PIXELS, max(UNQUESTIONED_PIXELS, MAX_PIXELS_PER_BYTE * len(data)))
    if not 0 < pixels < limit:
        raise ExecutionError(
            f"the image of {len(data):,} bytes claims {pixels:,} pixels; the limit is {limit:,}"
        )


def unpacked(mode: str, width: int, height: int, data: bytes, decoder: str, *arguments: object) -> Array:
    """The samples in a compressed stream, as [height, width, channels]."""
    from PIL import Image

    def onto(background: int) -> Array:
        image = Image.new(mode, (width, height), (background,) * len(mode) if len(mode) > 1 else background)
        image.frombytes(data, decoder, *arguments)
        return np.asarray(image).reshape(height, width, -1)

    # Pillow says nothing when a stream ends between two rows, so look for rows that it never wrote.
    samples = onto(_UNWRITTEN)
    if (samples[-2:] == _UNWRITTEN).all((1, 2)).any() and not np.array_equal(samples, onto(0)):
        raise ExecutionError("the image has fewer rows than its header says")
    return samples


def with_alpha(colours: Array, alpha: Array | int) -> Array:
    plane = np.broadcast_to(np.asarray(alpha).astype(colours.dtype), (*colours.shape[:-1], 1))
    return np.concatenate([colours, plane], -1)
