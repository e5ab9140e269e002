"""Finds erfc, which JAX stores as some seventy float32 operations, so that a GELU can become one kernel."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.formats.stablehlo.program import Operation, Region, Tensor, Type

ERFC = "chlo.erfc"
_X = "x"
_BROADCASTS = ("broadcast_in_dim", "dynamic_broadcast_in_dim")
_SIZE_OPS = frozenset({*_BROADCASTS, "get_dimension_size", "reshape", "concatenate", "constant"})
_PURE_OPS = _SIZE_OPS | {
    "add",
    "subtract",
    "multiply",
    "divide",
    "negate",
    "abs",
    "exponential",
    "compare",
    "select",
}

# The coefficients of Cephes's erfcf and erff, the highest first.
_BELOW_TWO = (
    "2.32682e-2 -.138703942 .368742466 -.582473278 .621000468 -.494451523 .340488 -.274112701 .563825965"
)
_ABOVE_TWO = "-10.477664 12.9772 -7.49551868 2.92101908 -1.01526523 .42184633 -.282076746 .564189494"
_BELOW_ONE = "7.85386146e-5 -8.0101937e-4 5.18832775e-3 -2.68538129e-2 .112835854 -.37612626 1.12837911"
_UNDERFLOW = -88.7228394


def _horner(coefficients: str, x: Any) -> Any:
    terms: list[Any] = [float(number) for number in coefficients.split()]
    return reduce(lambda total, term: ("add", ("multiply", total, x), term), terms)


def _definition() -> Any:
    """Nested tuples of an op and its operands."""
    square, size = ("multiply", _X, _X), ("abs", _X)
    exponent, inverse = ("negate", square), ("divide", 1.0, square)
    series = ("select", ("LT", size, 2.0), _horner(_BELOW_TWO, inverse), _horner(_ABOVE_TWO, inverse))
    tail = ("multiply", ("multiply", ("exponential", exponent), ("divide", 1.0, size)), series)
    tail_or_zero = ("select", ("LT", exponent, _UNDERFLOW), 0.0, tail)
    far = ("select", ("LT", _X, 0.0), ("subtract", 2.0, tail_or_zero), tail_or_zero)
    near = ("subtract", 1.0, ("multiply", _X, _horner(_BELOW_ONE, square)))
    return ("select", ("LT", size, 1.0), near, far)


_DEFINITION = _definition()


class _Match:
    def __init__(self, makers: dict[int, Operation]) -> None:
        self._makers = makers
        self.x: int | None = None

    def __call__(self, value: int, pattern: Any) -> bool:
        if pattern is _X:
            self.x = value if self.x is None else self.x
            return value == self.x
        maker = self._makers.get(value)
        if isinstance(pattern, float):
            if maker and maker.name in _BROADCASTS and maker.operands:
                maker = self._makers.get(maker.operands[0])
            return maker is not None and maker.name == "constant" and _is_all(maker.attrs["value"], pattern)
        if maker is None or len(maker.operands) != len(pattern) - 1:
            return False
        is_comparison = maker.name == "compare" and maker.attrs["compare_type"] != "TOTALORDER"
        name = maker.attrs["comparison_direction"] if is_comparison else maker.name
        return name == pattern[0] and all(map(self, maker.operands, pattern[1:]))


def _is_all(array: Any, number: float) -> bool:
    is_one_number = array.size == 1 or (array.size > 1 and not any(array.strides))
    return is_one_number and bool(array.flat[0] == np.float32(number))


def with_whole_erfc(
    region: Region, types: Sequence[Type], makers: dict[int, Operation] | None = None
) -> Region:
    makers = {} if makers is None else makers
    operations, has_erfc = [], False
    for operation in region.operations:
        if operation.regions:
            inner = tuple(with_whole_erfc(body, types, makers) for body in operation.regions)
            operation = operation._replace(regions=inner)
        for value in operation.results[:1]:
            makers[value], kind = operation, types[value]
            if operation.name == "select" and isinstance(kind, Tensor) and kind.dtype is dtypes.float32:
                match = _Match(makers)
                if match(value, _DEFINITION) and match.x is not None:
                    operation, has_erfc = (
                        Operation(ERFC, (match.x,), operation.results, operation.attrs),
                        True,
                    )
        operations.append(operation)
    region = region._replace(operations=operations)
    return _without_unused(region) if has_erfc else region


def _without_unused(region: Region) -> Region:
    needed, kept = set(region.results), []
    for operation in reversed(region.operations):
        if operation.name not in _PURE_OPS or not needed.isdisjoint(operation.results):
            kept.append(operation)
            for user in Region((), [operation], ()).walk():
                needed.update(user.operands, *(body.results for body in user.regions))
    return region._replace(operations=kept[::-1])
