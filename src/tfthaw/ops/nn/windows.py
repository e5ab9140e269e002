"""The geometry of a window that slides over an image, for convolution, pooling and patches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.legalize.kernels import pads_same
from tfthaw.ops.common.operands import Size, at_least_zero, is_channels_first, move_axis, size
from tfthaw.structs import struct


def _truncated(length: Size, divisor: int) -> Size:
    if divisor == 1:
        return length
    if isinstance(length, int):
        return length // divisor if length >= 0 else -(-length // divisor)
    return length / divisor


class Slide(NamedTuple):
    """How a window moves along one axis."""

    taps: int
    stride: int
    dilation: int
    fixed_pads: tuple[int, int] | None  # None for SAME

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def steps(self, length: Size) -> Size:
        """The size of the output."""
        reach = -1 if self.fixed_pads is None else sum(self.fixed_pads) - self.span
        steps = _truncated(length + (reach + self.stride), self.stride)
        if isinstance(steps, int) and steps < 0:
            raise ExecutionError(f"its window of size {self.span} is larger than its input of size {length}")
        return steps

    def pads(self, length: Size) -> tuple[Size, Size]:
        if self.fixed_pads is not None:
            return self.fixed_pads
        total: Size = self.span - 1
        if self.stride > 1 and self.span > 1:
            total = at_least_zero((self.steps(length) - 1) * self.stride + self.span - length)
        before = _truncated(total, 2)
        return before, total - before

    def places(self, length: Size) -> Value:
        """Where each tap of each step falls in the padded input, as a matrix."""
        steps = self.steps(length)
        if isinstance(steps, Value):
            message = f"its window of size {self.span} is larger than its input"
            steps = ox.checked(steps, steps >= 0, message)
        starts = ox.emit("Range", ox.constant(0), steps * self.stride, self.stride)
        return ox.unsqueeze(starts, 1) + ox.emit("Range", ox.constant(0), self.span, self.dilation)


@struct
class Window:
    slides: tuple[Slide, ...]
    channels_first: bool = False  # the layout of the op's own input and output

    @property
    def rank(self) -> int:
        return len(self.slides)

    def to_first(self, x: Value) -> Value:
        return x if self.channels_first else move_axis(x, -1, 1)

    def from_first(self, x: Value) -> Value:
        return x if self.channels_first else move_axis(x, 1, -1)

    def to_last(self, x: Value) -> Value:
        return move_axis(x, 1, -1) if self.channels_first else x

    def from_last(self, x: Value) -> Value:
        return move_axis(x, -1, 1) if self.channels_first else x

    def lengths(self, x: Value) -> list[tuple[Slide, Size]]:
        """Each slide, with the size of its axis in an input that has the op's layout."""
        return [(slide, size(x, axis)) for axis, slide in enumerate(self.slides, 1 + self.channels_first)]

    def has_empty_output(self, x: Value) -> bool:
        return 0 in [slide.steps(n) for slide, n in self.lengths(x) if isinstance(n, int)] or 0 in x.dims

    def pads(self, x: Value) -> list[Size]:
        """In ONNX's order: all the starts, then all the ends."""
        pairs = [slide.pads(length) for slide, length in self.lengths(x)]
        return [pair[side] for side in (0, 1) for pair in pairs]

    def attributes(self, op_type: str, x: Value) -> dict[str, Any] | None:
        """For ONNX's Conv and pooling ops. None where they cannot express the padding."""
        found: dict[str, Any] = {
            "kernel_shape": [slide.taps for slide in self.slides],
            "strides": [slide.stride for slide in self.slides],
        }
        pads = self.pads(x)
        if all(isinstance(pad, int) for pad in pads):
            return {**found, "pads": pads}
        if all(pads_same(op_type, slide.taps, slide.stride, slide.dilation) for slide in self.slides):
            return {**found, "auto_pad": "SAME_UPPER"}
        return None

    def with_kept_sizes(self, result: Value, x: Value) -> Value:
        """Record which sizes an output shares with its input, both with the channels first."""
        spatial_dims = zip(self.slides, x.dims[2:], strict=True)
        kept = [
            dim if slide.stride == 1 and slide.steps(slide.span) == slide.span else None
            for slide, dim in spatial_dims
        ]
        return ox.with_shape(result, [x.dims[0], None, *kept])

    def padded(self, x: Value, fill: Any = 0) -> Value:
        pads = self.pads(x)
        if all(isinstance(pad, int) and pad == 0 for pad in pads):
            return x
        first = 1 + self.channels_first
        outer = [0] * first, [0] * (2 - first)
        halves = pads[: self.rank], pads[self.rank :]
        amounts = ox.vector(*(pad for half in halves for pad in (*outer[0], *half, *outer[1])))
        kept = [None if first <= axis < first + self.rank else dim for axis, dim in enumerate(x.dims)]
        return ox.with_shape(ox.emit("Pad", x, amounts, ox.constant(fill, x.dtype)), kept)

    def patches(self, x: Value, fill: Any = 0) -> Value:
        """Every window of an input in the op's layout, as [batch, steps..., taps..., channels]."""
        result = self.to_last(self.padded(x, fill))
        for axis, (slide, length) in reversed(list(enumerate(self.lengths(x), 1))):
            result = ox.emit("Gather", result, slide.places(length), axis=axis)
        last = result.rank - 1
        return ox.transpose(result, [0, *range(1, last, 2), *range(2, last, 2), last])

    @property
    def tap_axes(self) -> range:
        """Where the taps are in the patches."""
        return range(1 + self.rank, 1 + 2 * self.rank)


def spatial(items: Sequence[Any], name: str, rank: int, data_format: str, neutral: Any = 1) -> list[Any]:
    """An attribute with an item for each axis, less those for the batch and the channels."""
    if rank < 1:
        raise ExecutionError("its input must have axes besides the batch and the channels")
    if len(items) != rank + 2:
        raise ExecutionError(f"its {name} must have {rank + 2} items, not {len(items)}")
    inner = list(items)
    if (inner.pop(0), inner.pop(0 if is_channels_first(data_format) else -1)) != (neutral, neutral):
        raise ExecutionError(f"its {name} must be {neutral} for the batch and the channels")
    return inner


def window(
    taps: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
    explicit_paddings: Sequence[int] = (),
) -> Window:
    """From an op's attributes. `taps` has the spatial axes alone."""
    if data_format.endswith("VECT_C"):
        raise UnsupportedError(f"the layout {data_format} exists only on GPUs")
    rank = len(taps)
    steps = spatial(strides, "strides", rank, data_format)
    rates = spatial(dilations, "dilations", rank, data_format) if len(dilations) else [1] * rank
    if min(*taps, *steps, *rates) < 1:
        raise ExecutionError("its window sizes, strides and dilations must be positive")
    pads: list[tuple[int, int] | None]
    if padding == "EXPLICIT":
        if (np.asarray(explicit_paddings) < 0).any():
            raise ExecutionError("its explicit_paddings must not be negative")
        pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2], strict=True))
        pads = spatial(pairs, "pairs of explicit_paddings", rank, data_format, (0, 0))
    else:
        pads = [{"SAME": None, "VALID": (0, 0)}[padding]] * rank
    return Window(tuple(map(Slide, taps, steps, rates, pads)), is_channels_first(data_format))
