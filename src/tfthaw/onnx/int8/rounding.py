"""The arithmetic of 8-bit layers: unsigned inputs by signed weights, which have a scale for each output."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array

# Without VNNI, the quick kernel of x86 adds two products in 16 bits. Safe weights fit: 2 * 255 * 64 < 2**15.
LARGEST_WEIGHT, LARGEST_SAFE_WEIGHT = 127, 64
_LARGEST_BIAS = 2**30  # leaves half of an int32 for the products
_TINY = 1e-18  # the product of two such scales is still a normal float32
_SHARES = 0.5, 0.625, 0.75, 0.875  # of the inputs' unevenness that the weights may take over
_MOST_OUTLIERS = 16
_OUTLYING, _WIDE = 2, 1.2  # times the widest of the other channels: for the first outlier, and for the rest
_WORTHWHILE = 1.5  # how many times less noise pays for a multiplication of the input


class Grid(NamedTuple):
    """The numbers `(n - zero) * scale`, for n from 0 to 255."""

    scale: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        low, high = min(float(low), 0), max(float(high), 0)
        scale = max((high - low) / 255, _TINY)
        return cls(scale, round(-low / scale))


@dataclass(frozen=True)
class Statistics:
    """Of each channel of a tensor."""

    low: Array
    high: Array
    total: Array
    count: int

    @classmethod
    def of(cls, array: Array, axis: int | None) -> "Statistics":
        """Without an axis, the tensor is one channel."""
        axes = tuple(other for other in range(array.ndim) if axis is None or other != axis % array.ndim)
        total = np.float64(0) if axis is None else array.sum(axes).astype(np.float64)
        count = array.size // max(total.size, 1)
        return cls(array.min(axes, initial=0), array.max(axes, initial=0), np.asarray(total), count)

    def __add__(self, other: "Statistics") -> "Statistics":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Statistics(low, high, self.total + other.total, self.count + other.count)

    @property
    def mean(self) -> Array:
        return self.total / max(self.count, 1)

    @property
    def is_usable(self) -> bool:
        """Whether the samples showed numbers there, and only finite ones."""
        return bool(0 < (self.high - self.low).max(initial=0) < np.inf)

    def with_headroom(self) -> "Statistics":
        """The fewer rows were seen, the more likely the next one lies outside their range, and is clipped."""
        factor = min(1 + 4 / max(self.count, 1) ** 0.5, 1.5)
        return Statistics(self.low * factor, self.high * factor, self.total, self.count)

    def grid(self, divisors: Array | float = 1) -> Grid:
        return Grid.covering((self.low / divisors).min(), (self.high / divisors).max())


class Rounded(NamedTuple):
    weights: Array  # int8
    scales: Array
    bias: Array  # int32, in units of the input's scale times the weights'


def round_rows(rows: Array, largest: int, least_scales: Array | float = 0) -> tuple[Array, Array]:
    """The int8 rows, and the scale of each."""
    sizes = np.maximum(rows.max(1), -rows.min(1))
    scales = np.maximum(np.maximum(sizes / largest, least_scales), _TINY).astype(np.float32)
    return np.rint(rows / scales[:, None]).astype(np.int8), scales


def round_layer(rows: Array, bias: Array | None, grid: Grid, means: Array, largest: int) -> Rounded:
    """`rows` has the weights of each output. `means` has the mean input of each weight, for each group.

    The bias takes up the mean of the error that rounding the weights makes.
    """
    bias = np.zeros(len(rows)) if bias is None else bias.astype(np.float64)
    weights, scales = round_rows(rows, largest, np.abs(bias) / grid.scale / _LARGEST_BIAS)
    lost = (rows - weights * scales[:, None]).reshape(len(means), -1, rows.shape[1])
    bias = bias + (lost @ means[:, :, None].astype(np.float32)).ravel()
    return Rounded(weights, scales, np.rint(bias / grid.scale / scales).astype(np.int32))


def outlying_channels(rows: Array, inputs: Statistics) -> Array:
    """The few input channels of a dense layer that would set the grid for all, as in language models."""
    reach = (inputs.high - inputs.low) * np.linalg.norm(rows, axis=0)
    usual = np.sort(reach)[-1 - min(_MOST_OUTLIERS, len(reach) // _MOST_OUTLIERS)]
    return np.flatnonzero((reach > _WIDE * usual) & (reach.max() > _OUTLYING * usual > 0))


def balancing_divisors(rows: Array, inputs: Statistics, largest: int) -> Array | None:
    """What to divide a dense layer's input channels by, and multiply their weights with. None if no gain.

    The channels share one grid, so the wide ones leave the others too few steps.
    """
    widths, sizes = inputs.high - inputs.low, np.abs(rows)
    widths = np.where(widths > 0, widths, widths.max())  # a channel that was idle may yet be used
    norms = np.sqrt(squares := np.square(rows).sum(0))
    norms = np.maximum(norms, max(norms.max() / 1000, _TINY))

    def noise(divisors: Array) -> float:
        from_inputs = inputs.grid(divisors).scale ** 2 * (squares * divisors**2).sum()
        typical_inputs = widths / divisors / 8
        from_weights = np.square((sizes * divisors).max(1) / largest).sum() * np.square(typical_inputs).sum()
        return float(from_inputs + from_weights)

    balanced = min((widths**share / norms ** (1 - share) for share in _SHARES), key=noise)
    return balanced if noise(balanced) * _WORTHWHILE < noise(np.ones_like(balanced)) else None
