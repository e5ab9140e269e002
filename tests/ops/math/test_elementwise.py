import numpy as np
import pytest
import tensorflow as tf
from support.oracle import (
    COMPLEX,
    FLOATS,
    SHAPES,
    SIGNED,
    UNSIGNED,
    Case,
    assert_same,
    check,
    check_rejects,
    sample,
)
from support.unusual import check_unusual

raw = tf.raw_ops
DYNAMIC = ("dynamic",)

ANALYTIC = "Neg Sign Sqrt Rsqrt Square Reciprocal Inv Exp Expm1 Log Log1p Sigmoid Sin Cos Tan Sinh Cosh Tanh"
INVERSES = "Asin Acos Atan Asinh Acosh Atanh"
REAL = "Abs Floor Ceil Round IsNan IsInf IsFinite"
ORDER = "Maximum Minimum Less LessEqual Greater GreaterEqual Equal NotEqual"
RING = "AddV2 Sub Mul"


def each(names):
    return lambda *inputs: [
        getattr(raw, name)(**dict(zip("xy", inputs, strict=False))) for name in names.split()
    ]


def pairs(dtype):
    """Every value meets every other, by broadcasting."""
    return sample(dtype, 12, 1, extremes=True), sample(dtype, 11, extremes=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_unary_ops_on_floats(dtype):
    x = sample(dtype, 5, 8, extremes=True)
    x[0, :3] = 0.5, 1.5, -2.5
    names = f"{ANALYTIC} {INVERSES} {REAL}" + (" Rint" if dtype in ("float32", "float64") else "")
    check(each(names), x, shapes=DYNAMIC, export=dtype != "bfloat16")
    if dtype == "float64":  # TensorFlow's own erf overflows into NaN
        x = np.clip(x, -30, 30)
    check(each("Erf Erfc"), x, shapes=DYNAMIC, export=dtype != "bfloat16")


@pytest.mark.parametrize("dtype", COMPLEX)
def test_ops_on_complex_numbers(dtype):
    x, y = sample(dtype, 3, 4), sample(dtype, 4)
    check(each(f"{ANALYTIC} {INVERSES}"), x, shapes=DYNAMIC)
    check(each(f"{RING} Add Div RealDiv Pow SquaredDifference Equal NotEqual"), x, y, shapes=DYNAMIC)
    x[0, 0] = y[1] = 0
    check(each("DivNoNan MulNoNan"), x, y, shapes=DYNAMIC)
    check(each("Xdivy Xlogy Xlog1py"), x, y + 1, shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_results_keep_their_digits(dtype):
    def logarithms(x):
        results = each("Sigmoid Erf Erfc Expm1 Log1p Sinh Tanh Asinh Atan Asin Atanh")(x)
        return [tf.math.log(abs(result)) for result in (*results, tf.nn.softplus(x))]

    check(logarithms, np.array([-8, -0.4, -1e-12, 1e-30, 1e-5, 0.01, 0.6, 3, 8], dtype), export=True)
    check(lambda x: tf.math.log(tf.sigmoid(x) * tf.sigmoid(x + 1)), np.array([-20, -40], dtype), export=True)


def test_float64_formulas_reach_the_ends_of_the_range():
    x = np.array([-1e300, -710.3, -25, 1 - 1e-15, 1 + 1e-15, 19.9, 20.1, 1e160])
    check(each("Sinh Cosh Asinh Acosh Atan Asin Acos Expm1 Log1p"), x, tolerance=1e-13, export=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_binary_ops_on_floats(dtype):
    names = f"{RING} {ORDER} Add Div RealDiv FloorDiv TruncateDiv FloorMod Pow SquaredDifference Atan2"
    names += " DivNoNan MulNoNan Xdivy Xlogy Xlog1py"
    names += " Mod TruncateMod" if dtype in ("float32", "float64") else ""

    def build(x, y):
        return [raw.Atan2(x=x, y=y) if name == "Atan2" else each(name)(x, y) for name in names.split()]

    check(build, *pairs(dtype), shapes=DYNAMIC, export=dtype != "bfloat16")


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED)
def test_integers_wrap_around(dtype):
    x, y = pairs(dtype)
    check(each(f"{RING} {ORDER}"), x, y, shapes=DYNAMIC, export=True)
    bitwise = "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"
    check(lambda x, y: [each(bitwise)(x, y), each("Invert PopulationCount Square")(x)], x, y, export=True)
    if dtype in SIGNED:
        check(each("Abs Neg Sign"), x, shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", SIGNED + UNSIGNED)
def test_integer_division(dtype):
    x, y = pairs(dtype)
    y[y == 0] = 3
    names = "Div TruncateDiv FloorDiv FloorMod" + (" Mod TruncateMod" if dtype in ("int32", "int64") else "")
    check(lambda x, y: [each(names)(x, y), x // 3], x, y, shapes=DYNAMIC, export=True)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_least_integer_survives_minus_one(dtype):
    least = np.array([np.iinfo(dtype).min, 7], dtype)
    divide = each("Div FloorDiv Mod FloorMod")
    check(lambda x: [divide(x, np.array(-1, dtype)), divide(least, np.array(-1, dtype))], least)


@pytest.mark.parametrize("name", ["Div", "FloorDiv", "Mod", "FloorMod"])
def test_integer_division_by_zero_is_an_error(name):
    check_rejects(each(name), np.int32([1, 2]), np.int32([1, 0]), match="by zero")
    check_rejects(lambda x: x + each(name)(np.int64(1), np.int64(0))[0], np.int64([1]), match="by zero")


def test_a_division_by_zero_may_lie_in_a_branch_that_is_not_taken():
    check(lambda x: tf.cond(x[0] > 0, lambda: x, lambda: x // 0 + x % 0), np.int32([1]))


def test_integer_reciprocals_are_not_merged_into_products():
    check(lambda x, y: raw.Div(x=1, y=x) * y, np.int32([2, 1, -1]), np.int32([8, 8, 8]), export=True)


@pytest.mark.parametrize("dtype", SIGNED)
def test_integer_powers_are_exact(dtype):
    x, y = sample(dtype, 9, 1, extremes=True), np.array([0, 1, 2, 5, 39, 127], dtype)
    check(lambda x, y: [x**y, x**0, x**1, x**2, x**39], x, y, export=True)
    check_rejects(each("Pow"), x, -y, match="negative integer powers")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_half_as_exponent_takes_a_root_as_in_an_optimised_graph(dtype):
    def build(x):
        return [x**0.5, x**-0.5]

    x = np.array([-np.inf, -1, -0.0, 0, 0.3, 7, np.inf, np.nan], dtype)
    for got, want in zip(Case(build, [x], "dynamic").tfthaw(), tf.function(build)(x), strict=True):
        assert_same(got, want.numpy(), 4 * np.finfo(dtype).eps)


def test_strings_are_joined_and_compared():
    check(each("Add Equal NotEqual"), sample("string", 7, 1), sample("string", 5))
    check(each("Add Equal NotEqual"), np.array([b"a", b"b"], object), np.array(b"b", object), export=True)


def test_logic():
    x, y = np.array([[True], [False]]), np.array([True, False])
    check(lambda x, y: [each("LogicalAnd LogicalOr Equal")(x, y), raw.LogicalNot(x=x)], x, y, export=True)


@pytest.mark.parametrize("other", [(3,), (2,), (), (4, 3)])
def test_equality_of_shapes_that_may_not_fit(other):
    def build(x, y):
        return [compare(x=x, y=y, incompatible_shape_error=False) for compare in (raw.Equal, raw.NotEqual)]

    check(build, sample("int32", 2, 3), sample("int32", *other), shapes=SHAPES)


@pytest.mark.parametrize("dtype", [*FLOATS, *SIGNED, *UNSIGNED, "bool", "string", "complex64"])
def test_select(dtype):
    def build(mask, x, y):
        chosen = [raw.Select(condition=condition, x=x, y=y) for condition in (mask, mask[:, 0], mask[0, 0])]
        return [chosen, raw.SelectV2(condition=mask[0], t=x, e=y[0, 0])]

    extremes = dtype != "complex64"
    inputs = sample("bool", 4, 3), sample(dtype, 4, 3, extremes=extremes), sample(dtype, 4, 3, seed=1)
    check(build, *inputs, shapes=DYNAMIC)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: raw.Select(condition=x > 0, x=x, y=y),
        lambda x, y: raw.Select(condition=y[:, 0] > 0, x=x, y=x),
        lambda x, y: raw.AddN(inputs=[x, y]),
        lambda x, y: raw.ApproximateEqual(x=x, y=y),
        lambda x, y: raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=1.0),
        lambda x, y: raw.Cross(a=x, b=y),
        lambda x, y: raw.TanhGrad(y=x, dy=y),
    ],
)
def test_ops_that_do_not_broadcast(build):
    check_rejects(build, sample("float32", 2, 3), sample("float32", 1, 3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ops_on_tensors_of_one_shape(dtype):
    def build(x, y):
        gradients = ["TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad"]
        return [
            [getattr(raw, name)(y=x, dy=y) for name in gradients],
            raw.AddN(inputs=[x, y, x]),
            raw.AccumulateNV2(inputs=[x, y], shape=[None, 3]),
            raw.Cross(a=x, b=y),
            raw.ApproximateEqual(x=x, y=y, tolerance=1.5),
            raw.ClipByValue(t=x, clip_value_min=y, clip_value_max=np.array(1, dtype)),
            raw.ClipByValue(t=x, clip_value_min=np.array(-1, dtype), clip_value_max=y),
        ]

    check(build, sample(dtype, 5, 3, extremes=True), sample(dtype, 5, 3, seed=1), shapes=SHAPES, export=True)
    check(build, sample(dtype, 0, 3), sample(dtype, 0, 3))


def test_next_after():
    check(
        lambda x, y: raw.NextAfter(x1=x, x2=y) - x, sample("float32", 4, 1), sample("float32", 3), tolerance=0
    )


@pytest.mark.parametrize("shapes", [([2, 1, 3], [4, 1]), ([1, 2], [1, 2]), ([1, 2, 1], [2, 1]), ([], [3, 0])])
def test_broadcast_gradient_args(shapes):
    check(lambda a, b: raw.BroadcastGradientArgs(s0=a, s1=b), *map(np.int32, shapes), shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_bucketize(dtype):
    lists = [[], [0.0], [-1.5, 0, 0, 0.1, 2], np.linspace(-5, 5, 101).tolist()]
    x = sample(dtype, 6, 5, extremes=True)
    check(lambda x: [raw.Bucketize(input=x, boundaries=edges) for edges in lists], x, export=True)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_range(dtype):
    for bounds in [(0, 5, 1), (7, -4, -3), (2, 2, 1)]:
        check(tf.range, *np.array(bounds, dtype), shapes=DYNAMIC, export=True)
    check_rejects(tf.range, *np.array([0, 5, -1], dtype), match="cannot count")
    check_rejects(tf.range, *np.array([0, 5, 0], dtype), match="cannot count")


def test_a_long_range_does_not_drift():
    check(tf.range, *np.float32([0, 1000, 0.1]), tolerance=1e-7, export=True)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_lin_space(count):
    def build(start, stop, count):
        return raw.LinSpace(start=start, stop=stop, num=count)

    check(build, np.float32(3), np.float32(-0.1), np.int32(count), export=True)
    check_rejects(build, np.float32(3), np.float32(1), np.int32(1 - count))


def test_a_bound_that_is_nan_clips_nothing():
    def clip(x, low, high):
        return tf.raw_ops.ClipByValue(t=x, clip_value_min=low, clip_value_max=high)

    x = sample("float32", 6)
    check_unusual(clip, x, x[::-1] - 5, x[::-1] + 5)
