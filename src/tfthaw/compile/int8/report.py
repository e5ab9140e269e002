"""What int8 costs and gains, as measured on the samples that were held out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.wording import counted, listed


@dataclass(frozen=True)
class Int8Report:
    """`print` it, or read its fields."""

    tolerance: float
    errors: dict[str, float]  # the relative L2 error of each float output
    agreement: dict[str, float]  # the share of rows with the same top class, or of equal labels
    int8_layers: list[str]
    float_layers: dict[str, str]  # with the reason: "accuracy", "speed" or "range"
    bytes_before: int
    bytes_after: int
    seconds_before: float  # for a call of `timed_rows` rows, on one thread
    seconds_after: float
    timed_rows: int
    calibration_samples: int
    held_out_samples: int

    def __str__(self) -> str:
        count, before, after = len(self.int8_layers), self.seconds_before * 1e3, self.seconds_after * 1e3
        lines = [
            f"int8: {count} of {counted(count + len(self.float_layers), 'layer')}, calibrated on "
            f"{counted(self.calibration_samples, 'sample')} and measured on {self.held_out_samples:,} others"
        ]
        for name in self.errors | self.agreement:
            facts = []
            if name in self.errors:
                facts.append(f"error {self.errors[name]:.2g} (tolerance {self.tolerance:g})")
            if name in self.agreement:
                subject = "top class" if name in self.errors else "value"
                facts.append(f"same {subject} in {self.agreement[name]:.1%}")
            lines.append(f"{name}: {', '.join(facts)}")
        for reason in dict.fromkeys(self.float_layers.values()):
            names = [name for name, why in self.float_layers.items() if why == reason]
            lines.append(f"left in float32 for {reason}: {listed(names, 3)}")
        lines.append(
            f"weights: {self.bytes_before / 1e6:.3g} MB before, {self.bytes_after / 1e6:.3g} MB after"
        )
        lines.append(
            f"time for {counted(self.timed_rows, 'row')} on one thread: {before:.3g} ms before, "
            f"{after:.3g} ms after ({before / after:.1f}x)"
        )
        return "\n".join(lines)


class Deviation:
    """Of one output from its exact values, over some calls."""

    def __init__(self, got: Sequence[Array], exact: Sequence[Array]) -> None:
        self.is_float = exact[0].dtype.kind in "fcV"
        pairs = list(zip(got, exact, strict=True))
        with np.errstate(all="ignore"):
            self._lost, self._whole = np.array([self._squares(*pair) for pair in pairs]).T
            self._ratio = self._lost.sum() / self._whole.sum() if self._lost.any() else 0.0
        self.error = math.sqrt(self._ratio) if self.is_float else float(self._ratio)
        self.agreement = _same_top_class(pairs) if self.is_float else max(1 - self.error, 0)

    def _squares(self, got: Array, exact: Array) -> tuple[float, float]:
        if got.shape != exact.shape:
            return math.inf, 1
        if not self.is_float:
            return int(np.count_nonzero(got != exact)), exact.size
        got, exact = (a.astype(np.complex128 if a.dtype.kind == "c" else np.float64) for a in (got, exact))
        is_same = (got == exact) | (np.isnan(got) & np.isnan(exact))
        lost = np.square(np.abs(got - exact)[~is_same]).sum()
        return math.inf if np.isnan(lost) else lost, np.square(np.abs(exact[np.isfinite(exact)])).sum()

    @property
    def likely_at_most(self) -> float:
        """The error plus two standard errors. A search for the limit would else favour lucky samples."""
        if not 0 < self._ratio < math.inf:
            return self.error
        spread = np.std(self._lost - self._ratio * self._whole, ddof=1) * math.sqrt(len(self._lost))
        bound = float(self._ratio + 2 * spread / self._whole.sum())
        return math.sqrt(bound) if self.is_float else bound


def _same_top_class(pairs: Sequence[tuple[Array, Array]]) -> float | None:
    if any(got.shape != exact.shape or not got.ndim or got.shape[-1] < 2 for got, exact in pairs):
        return None
    same = np.concatenate([np.ravel(got.argmax(-1) == exact.argmax(-1)) for got, exact in pairs])
    return float(same.mean()) if same.size else None
