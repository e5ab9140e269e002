"""Between floats and the levels of TF1's quantized tensors, with the rounding of TensorFlow's kernels."""

from typing import Any, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType


def _rounded(x: Any) -> Array:
    """Halves go away from zero."""
    wide = np.asarray(x, np.float64)
    return np.asarray(np.copysign(np.floor(np.abs(wide) + 0.5), wide), np.asarray(x).dtype)


class Scale(NamedTuple):
    low: np.float32
    high: np.float32
    dtype: DType = dtypes.uint8

    @property
    def width(self) -> np.float32:
        return self.high - self.low

    @property
    def _limits(self) -> tuple[int, int]:
        limits = np.iinfo(self.dtype.numpy)
        return int(limits.min), int(limits.max)

    @property
    def _count(self) -> int:
        return int(2 ** (8 * self.dtype.itemsize))

    @property
    def _span(self) -> np.float64:
        """The width and one step more."""
        return np.float64(self.width) * (self._count / (self._count - 1))

    def level(self, x: Any) -> Array:
        """It may lie outside the dtype."""
        first, _ = self._limits
        if not self.width:
            return np.full(np.shape(x), first, np.int64)
        factor = self._count / self._span
        return np.asarray(_rounded(np.float64(x) * factor) - _rounded(self.low * factor) + first, np.int64)

    def clamped_level(self, x: Any) -> Array:
        return np.asarray(np.clip(self.level(x), *self._limits))

    def value(self, levels: Array) -> Any:
        if not self.width:
            return np.full(levels.shape, self.low)
        step = self._span / self._count
        return np.float32(
            self._start(np.float32(step)) + (levels.astype(np.float64) - self._limits[0]) * step
        )

    def _start(self, step: np.float32) -> Any:
        return _rounded(self.low / step) * step if self.width else self.low

    def values_in_float32(self) -> Array:
        """Of all 256 levels."""
        step = np.float32(self._span / self._count)
        return np.asarray(self._start(step) + np.arange(256, dtype=np.float32) * step)

    def levels_in_float32(self, x: Array) -> Array:
        first, last = self._limits
        factor = np.float32(self._count / self._span if self.width else 0)
        levels = _rounded(x * factor) - (_rounded(self.low * factor) - np.float32(first))
        return np.asarray(np.clip(levels.astype(np.int64), first, last))
