"""NumPy's kernels within tiles, tables of special functions, and formulas that run in parts."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import FLOATS, SIGNED, UNSIGNED, Case, check, check_rejects, sample

from tfthaw.runtime import parallel
from tfthaw.runtime.large import LARGE_INPUT, tiles, ufuncs

raw = tf.raw_ops
DYNAMIC = ["dynamic"]


@pytest.fixture
def tiled(monkeypatch):
    """Every elementwise node is in a chain, and small tensors have several tiles."""
    monkeypatch.setenv("TFTHAW_PASSES", "check,large")
    monkeypatch.setattr(parallel, "PART_ELEMENTS", 24)
    monkeypatch.setattr(tiles, "LEAST_COST", 1)
    monkeypatch.setattr(ufuncs, "_is_vectorised", lambda *_: True)


def apply(names, *inputs):
    return [getattr(raw, name)(**dict(zip("xy", inputs, strict=False))) for name in names.split()]


def assert_same_bits(build, *inputs):
    """As without the forms for large tensors."""
    case = Case(build, inputs, "dynamic")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFTHAW_PASSES", "-large_tensors")
        wanted = case.tfthaw()
    for position, (got, want) in enumerate(zip(case.tfthaw(), wanted, strict=True)):
        got, want = (np.where(y == y, y, np.zeros_like(y) + 7) for y in (got, want))
        assert got.tobytes() == want.tobytes(), position


@pytest.mark.parametrize("dtype", FLOATS)
def test_arithmetic_keeps_every_bit(tiled, dtype):
    def build(x, y):
        binary = "AddV2 Sub Mul RealDiv Maximum Minimum Less GreaterEqual Equal DivNoNan FloorMod"
        pairs = [(x, y), (x, tf.zeros([], dtype)), (-tf.zeros([], dtype), x), (x, y[0, 0])]
        unary = apply("Neg Abs Sign Sqrt Reciprocal Floor Ceil Round IsNan IsInf Log", x)
        unary += [] if dtype == "float64" else apply("Exp Sigmoid", x)
        casts = [tf.cast(x, other) for other in ("float64", "float16", "bfloat16", "bool")]
        return [apply(binary, *pair) for pair in pairs], unary, casts, tf.nn.relu6(x)

    x = sample(dtype, 16, 1, extremes=True) * np.ones(16, sample(dtype).dtype)
    check(build, x, x.T, shapes=DYNAMIC)
    assert_same_bits(build, x, x.T)


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED)
def test_integers(tiled, dtype):
    def build(x, y):
        binary = "AddV2 Mul Maximum BitwiseXor LeftShift RightShift Less"
        divided = [apply("Div FloorDiv FloorMod", x, np.array(n, dtype)) for n in (1, 7, 127)]
        return apply(binary, x, y), divided, tf.where(x > y, x, y), tf.cast(x, "float32"), tf.cast(x, "int16")

    check(build, sample(dtype, 12, 1, extremes=True), sample(dtype, 1, 11, extremes=True), shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", FLOATS)
def test_numpy_functions(tiled, dtype):
    def build(x):
        names = "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Log1p Expm1 Sign Exp Tanh Sigmoid"
        return apply(names, x), tf.atan2(x[:, None], tf.where(x == x, x, x + 1))

    x = np.append(sample(dtype, 40, extremes=True), np.array([-1, 1e-4, -6e4, 88.9], sample(dtype).dtype))
    for given in (x, x[:0]):
        check(build, given, shapes=DYNAMIC)


def test_the_tangent_as_a_quotient(tiled, monkeypatch):
    monkeypatch.setattr(ufuncs, "_is_vectorised", lambda ufunc, _: ufunc is np.sin)
    x = np.append(sample("float32", 40, extremes=True), np.float32(np.pi / 2 * np.geomspace(1, 2**40, 41)))
    check(tf.tan, x, shapes=DYNAMIC, tolerance=1e-6)


def test_rows_that_repeat_differ_between_tiles(tiled):
    def build(x, each, row):
        return (x + each) * row - each

    arrays = sample("float32", 3, 30, 3), sample("float32", 3, 1, 3), sample("float32", 3)
    check(build, *arrays, shapes=DYNAMIC, tolerance=0)


def test_the_sign_of_the_least_number(tiled):
    for dtype in ("float32", "float64"):
        assert_same_bits(tf.sign, np.finfo(dtype).smallest_subnormal * np.array([1, -1], dtype))


def test_tables_are_within_two_units_of_their_formulas():
    def build(x):
        return apply("Lgamma Digamma Erfinv Ndtri BesselI0e BesselI1 BesselJ0 BesselK1 BesselY0", x)

    rng = np.random.default_rng(0)
    parts = [
        rng.uniform(-1, 1, 2**15),
        rng.normal(0, 30, 2**14),
        np.arange(-50, 50),
        [0, -0.0, np.inf, np.nan],
    ]
    x = np.concatenate([*map(np.float32, parts), np.frombuffer(rng.bytes(4 * 2**14), "float32")])
    assert x.size >= LARGE_INPUT
    with np.errstate(all="ignore"):
        exact = Case(build, [x.astype("float64")], "dynamic").tfthaw()
        for got, want in zip(Case(build, [x], "dynamic").tfthaw(), exact, strict=True):
            np.testing.assert_allclose(got, want.astype("float32"), rtol=2**-22, atol=0)
    check(build, rng.uniform(0.01, 0.99, LARGE_INPUT).astype("float32"), shapes=DYNAMIC)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", None)])
def test_formulas_in_parts(tiled, dtype, tolerance):
    def build(a, x):
        shares = tf.math.betainc(x + a, a[3, 0], x / (x + a))
        return tf.math.igamma(a, x), tf.math.igammac(a, x), tf.math.zeta(a + 1.5, x + 1), shares

    x = np.geomspace(0.01, 20, 9, dtype=dtype)
    for given in (x, x[:0]):
        check(build, x[:, None], given, shapes=DYNAMIC, tolerance=tolerance)
    check_rejects(tf.math.betainc, x, x, x[:1])
