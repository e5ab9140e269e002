"""The gamma function and its relatives, and the inverse of the normal distribution. All work in float64."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add, mul, or_

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import absolute, erfc, exp, log, log1p, polynomial, sqrt
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.common.elementwise import Formula, computed_in, register
from tfthaw.ops.common.operands import same_shaped
from tfthaw.runtime.large.formulas import in_parts, table_of

SHIFT = 10  # from here on, the asymptotic series are exact to the last digit
MAX_TERMS = 2000  # of a series or a continued fraction, as in TensorFlow
_PRECISION, _SINGLE_PRECISION = 1e-15, 1e-9  # the last step counts for less; for float64, and for the others
_HUGE = 1e25  # beyond this, the factors of a shift would overflow, and no longer count
# The Bernoulli numbers, by their index.
_BERNOULLI = {
    2: 1 / 6,
    4: -1 / 30,
    6: 1 / 42,
    8: -1 / 30,
    10: 5 / 66,
    12: -691 / 2730,
    14: 7 / 6,
    16: -3617 / 510,
}


def _any(conditions: Value) -> Value:
    return ox.emit("ReduceMax", conditions, keepdims=0)


def _if_any(conditions: Value, with_care: Callable[[], Value], otherwise: Value) -> Value:
    (result,) = ox.branch(_any(conditions), lambda: [with_care()], lambda: [otherwise])
    return ox.with_shape(result, otherwise.shape)


def _first_of(*cases: tuple[Value, Value | float], otherwise: Value) -> Value:
    """The result of the first case whose condition holds. It seldom does, and Where is slow."""

    def chosen() -> Value:
        result = otherwise
        for condition, value in reversed(cases):
            result = ox.where(condition, value, result)
        return result

    return _if_any(reduce(or_, (condition for condition, _ in cases)), chosen, otherwise)


def _is_whole(x: Value) -> Value:
    return ox.equal(ox.emit("Floor", x), x)


def _half_turns(x: Value) -> Value:
    """An angle with the tangent, and up to its sign the sine, of pi * x, which loses no digits."""
    return math.pi * (x - ox.emit("Round", x))


def _is_odd(x: Value) -> Value:
    return ~_is_whole(x / 2)


def _positive_lgamma(x: Value) -> Value:
    """Stirling's series for x + SHIFT, less the factors that the shift adds."""
    z = x + SHIFT
    series = polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], 1 / (z * z)) / z
    stirling = (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    low = ox.emit("Min", x, _HUGE)
    ends = low * (low + (SHIFT - 1))  # the factors pair up, from both ends
    skipped = log(reduce(mul, (ends + n * (SHIFT - 1 - n) for n in range(1, SHIFT // 2)), ends))
    return _first_of((ox.equal(x, 1) | ox.equal(x, 2), 0), otherwise=stirling - skipped)


def _if_negative(x: Value, reflected: Callable[[], Value], otherwise: Value) -> Value:
    """The reflection takes as long as the rest, and is seldom needed."""
    return _if_any(x < 0, lambda: ox.where(x < 0, reflected(), otherwise), otherwise)


def lgamma(x: Value) -> Value:
    size = absolute(x)
    result = _positive_lgamma(size)

    def reflected() -> Value:
        found = math.log(math.pi) - log(size) - log(absolute(ox.emit("Sin", _half_turns(x)))) - result
        return ox.where(x > -math.inf, found, math.inf)

    return _if_negative(x, reflected, result)


def digamma(x: Value) -> Value:
    y = ox.where(x < 0, 1 - x, x)
    z = y + SHIFT
    series = polynomial([0, *(b / n for n, b in _BERNOULLI.items())], 1 / (z * z))
    result = log(z) - 0.5 / z - series - reduce(add, (1 / (y + n) for n in range(SHIFT)))

    def reflected() -> Value:
        return ox.where(_is_whole(x), math.nan, result - math.pi / ox.emit("Tan", _half_turns(x)))

    return _if_negative(x, reflected, ox.where(ox.equal(x, 0), -math.inf, result))


def _positive_zeta(s: Value, q: Value) -> Value:
    """The first terms, and Euler and Maclaurin's formula for the rest."""
    head = reduce(add, (ox.emit("Pow", q + n, -s) for n in range(SHIFT)))
    w = q + SHIFT
    rest, rising = w / (s - 1) + 0.5, s / w
    for n, bernoulli in _BERNOULLI.items():
        rest = rest + rising * (bernoulli / math.factorial(n))
        rising = rising * (s + (n - 1)) * (s + n) / (w * w)
    scale = ox.emit("Pow", w, -s)
    return ox.where(ox.equal(scale, 0), head, head + scale * rest)


def zeta(s: Value, q: Value) -> Value:
    fraction = q - ox.emit("Floor", q)
    result = _positive_zeta(s, ox.where(q < 0, fraction, q))

    def with_negative_terms() -> Value:
        terms = _positive_zeta(s, 1 - fraction) - _positive_zeta(s, 1 - q)
        return result + ox.where(_is_odd(s), -terms, terms)

    is_pole = (q <= 0) & _is_whole(q)
    return _first_of(
        (ox.equal(s, 1) | (is_pole & (s > 1) & ~_is_odd(s)), math.inf),
        ((s < 1) | is_pole | ((q < 0) & ~_is_whole(s)), math.nan),
        otherwise=_if_negative(q, with_negative_terms, result),
    )


def polygamma(n: Value, x: Value) -> Value:
    size = exp(_positive_lgamma(n + 1)) * zeta(n + 1, x)
    signed = size * ox.where(_is_odd(n), ox.constant(1, n.dtype), -1)
    return _first_of(
        ((n < 0) | ~_is_whole(n) | (ox.equal(n, 0) & ox.equal(x, 0)), math.nan),
        otherwise=_if_any(ox.equal(n, 0), lambda: ox.where(ox.equal(n, 0), digamma(x), signed), signed),
    )


def _converged(
    step: Callable[..., Sequence[Value]], precision: float, *initial: Value, unrolled: int = 4
) -> Value:
    """Repeats `step(n, result, *others)` for n = 1, 2, ... until the result settles."""

    def advance(n: Value, is_changing: Value, *state: Value) -> list[Value]:
        for ahead in range(unrolled):
            old, state = state[0], tuple(step(n + ahead, *state))
        return [n + unrolled, _any(absolute(state[0] - old) > precision * absolute(old)), *state]

    start = [ox.constant(1, dtypes.float64), ox.constant(True, dtypes.bool_), *initial]
    return ox.loop(lambda n, is_changing, *_: is_changing & (n <= MAX_TERMS), advance, start)[2]


def _lentz(numerator: Value, denominator: Value | int, result: Value, c: Value, d: Value) -> list[Value]:
    """One more level of a continued fraction. Where the callers use it, neither sum comes near 0."""
    c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
    return [result * c * d, c, d]


def _incomplete_gamma(precision: float, a: Value, x: Value, series_up_to: int = 1) -> tuple[Value, Value]:
    """The lower and the upper share. The smaller one is computed, and the other follows."""
    is_upper = (x > series_up_to) & (x > a)
    # Where the other method applies, NaN keeps a loop from waiting.
    low, high = ox.where(is_upper, math.nan, x), ox.where(is_upper, x, math.nan)

    def add_term(n: Value, total: Value, term: Value) -> list[Value]:
        term = term * low / (a + n)
        return [total + term, term]

    first_term, base = (0 * low + 1) / a, high + 1 - a
    series = _converged(add_term, precision, first_term, first_term)
    fraction = _converged(
        lambda n, *state: _lentz(n * (a - n), base + 2 * n, *state), precision, base, base, 0 * base
    )
    scale = exp(a * log(x) - x - _positive_lgamma(a))
    is_infinite = ox.equal(x, math.inf) | ox.equal(a, math.inf)
    share = scale * ox.where(is_upper, 1 / fraction, series)
    share = _first_of((~((a > 0) & (x >= 0)), math.nan), (is_infinite, 0), otherwise=share)
    return ox.where(is_upper, 1 - share, share), ox.where(is_upper, share, 1 - share)


def igamma(precision: float, a: Value, x: Value) -> Value:
    series_up_to = 1 if precision == _PRECISION else 4  # near 1, the fraction is slow
    return ox.where(ox.equal(x, 0), 0, _incomplete_gamma(precision, a, x, series_up_to)[0])


def igammac(precision: float, a: Value, x: Value) -> Value:
    return ox.where(ox.equal(x, math.inf) & (a > 0), 0, _incomplete_gamma(precision, a, x)[1])


def betainc(precision: float, a: Value, b: Value, x: Value) -> Value:
    total = a + b
    is_mirrored = x > (a + 1) / (total + 2)
    p, q, y = (ox.where(is_mirrored, one, other) for one, other in ((b, a), (a, b), (1 - x, x)))

    def two_levels(n: Value, *state: Value) -> list[Value]:
        common = y / (p + (2 * n - 1))
        odd = _lentz((1 - n - p) * (total + (n - 1)) * common / (p + (2 * n - 2)), 1, *state)
        return _lentz(n * (q - n) * common / (p + 2 * n), 1, *odd)

    fraction = _converged(two_levels, precision, 0 * y + 1, 0 * y + 1, 0 * y, unrolled=2)
    log_beta = _positive_lgamma(a) + _positive_lgamma(b) - _positive_lgamma(total)
    share = exp(a * log(x) + b * log1p(-x) - log_beta) / (p * fraction)
    return _first_of(
        ((a < 0) | (b < 0) | ox.equal(total, 0) | (x < 0) | (x > 1), math.nan),
        (ox.equal(a, 0), 1),
        (ox.equal(b, 0), 0),
        (ox.equal(x, 0) | ox.equal(x, 1), x),
        otherwise=ox.where(is_mirrored, 1 - share, share),
    )


def _erfcinv(tail: Value) -> Value:
    """For (0, 1]: Halley's method, from Winitzki's closed form."""
    width = 0.147
    logarithm = log(tail * (2 - tail))
    middle = 2 / (math.pi * width) + logarithm / 2
    x = sqrt(absolute(sqrt(middle * middle - logarithm / width) - middle))
    for _ in range(2):
        # Applied to the logarithm of erfc, which is nearly a parabola also far out.
        found = erfc(x)
        slope = -2 / math.sqrt(math.pi) * exp(-x * x) / found
        step = log(found / tail) / slope
        x = x - step / (1 + step * (x + slope / 2))
    return ox.where(ox.equal(tail, 0), math.inf, x)


def _inverse_error(x: Value, tail: Value) -> Value:
    """erfinv, given also 1 - abs(x), which may be more exact than x."""
    series = [1, math.pi / 12, 7 * math.pi**2 / 480, 127 * math.pi**3 / 40320]
    near_zero = math.sqrt(math.pi) / 2 * x * polynomial(series, x * x)
    return ox.where(absolute(x) < 0.01, near_zero, ox.emit("Sign", x) * _erfcinv(tail))


def _tabulated(formula: Formula) -> Formula:
    return lambda x: with_shortcut(computed_in(dtypes.float64, formula)(x), table_of(formula), x)


def _in_parts(formula: Formula) -> Formula:
    def compute(*values: Value) -> Value:
        return with_shortcut(wide(*values), partial(in_parts, wide), *values)

    wide = computed_in(dtypes.float64, formula)
    return compute


def _iterated(formula: Formula) -> Formula:
    double, single = (_in_parts(partial(formula, precision)) for precision in (_PRECISION, _SINGLE_PRECISION))
    return lambda *values: (double if values[0].dtype is dtypes.float64 else single)(*values)


def _of_one_shape(formula: Formula) -> Formula:
    def compute(*values: Value) -> Value:
        tensors = [value for value in values if value.rank]
        return formula(*(same_shaped(value, tensors[0]) if value.rank else value for value in values))

    return compute


register(
    {
        "Lgamma": _tabulated(lgamma),
        "Digamma": _tabulated(digamma),
        "Erfinv": _tabulated(lambda x: _inverse_error(x, 1 - absolute(x))),
        "Ndtri": _tabulated(lambda p: math.sqrt(2) * _inverse_error(2 * p - 1, 2 * ox.emit("Min", p, 1 - p))),
        "Zeta": _in_parts(zeta),
        "Polygamma": _in_parts(polygamma),
        "Igamma": _iterated(igamma),
        "Igammac": _iterated(igammac),
        "Betainc": _of_one_shape(_iterated(betainc)),
    }
)
