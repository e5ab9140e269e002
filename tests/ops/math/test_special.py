import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, sample

raw = tf.raw_ops
DYNAMIC = ("dynamic",)
SPECIAL = [0, 1, 2, -1, -2, np.inf, -np.inf, np.nan]
POSITIVE = np.geomspace(1e-4, 300, 31)
BESSEL = ["I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_gamma_functions(dtype):
    x = np.array([*SPECIAL, *POSITIVE, -0.3, -1.6, -7.25, -30.7, 6e4], dtype)
    check(lambda x: [raw.Lgamma(x=x), raw.Digamma(x=x)], x, shapes=DYNAMIC, export=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zeta_and_polygamma(dtype):
    q = np.array([0, -1, -1.25, -6.7, 0.01, 0.5, 1, 3.3, 50, 1e6, np.nan], dtype)
    check(
        tf.math.zeta,
        np.array([[0.5], [1], [1.01], [2], [2.5], [3], [12]], dtype),
        q,
        shapes=DYNAMIC,
        export=True,
    )
    check(
        tf.math.polygamma, np.array([[-1], [0], [1], [1.5], [2], [7]], dtype), q, shapes=DYNAMIC, export=True
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", None)])
def test_incomplete_gamma(dtype, tolerance):
    x = np.array([0, -1, np.nan, *POSITIVE], dtype)
    check(
        lambda a, x: [raw.Igamma(a=a, x=x), raw.Igammac(a=a, x=x)],
        x[:, None],
        x,
        tolerance=tolerance,
        export=True,
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("float64", None)])
def test_incomplete_beta(dtype, tolerance):
    sizes = [-1, 0, 1e-20, 0.01, 0.5, 1, 2.5, 30, 100]
    a, b, x = np.array(np.meshgrid(sizes, sizes, [-1, 0, 1e-6, 0.2, 0.5, 0.9, 1, 2, np.nan]), dtype)
    check(tf.math.betainc, a, b, x, shapes=DYNAMIC, tolerance=tolerance, export=True)
    check(tf.math.betainc, np.array(2, dtype), b, x, shapes=DYNAMIC, tolerance=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", None), ("float64", 1e-13)])
def test_inverse_error_functions(dtype, tolerance):
    x = np.array([*SPECIAL, *np.linspace(-0.99, 0.99, 40), 0.5, 0.503, 0.005, 0.011, 1e-10, 1e-35], dtype)
    check(lambda x: [raw.Erfinv(x=x), raw.Ndtri(x=x)], x, shapes=DYNAMIC, tolerance=tolerance, export=True)


def test_far_tails_keep_their_digits():
    check(lambda x: tf.math.log(tf.math.erfc(x)), np.linspace(0, 26, 200), tolerance=1e-13)
    check(tf.math.ndtri, np.geomspace(1e-300, 0.1, 50), tolerance=1e-13)
    check(lambda a, x: tf.math.log(tf.math.igammac(a, x)), np.float64([0.5, 3]), np.float64([400, 90]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_bessel_functions(dtype):
    x = np.array([1e-30, np.nan, 1.999, 2, 19.9, 20, *POSITIVE[:-3], *-POSITIVE[:-3:4]], dtype)
    check(lambda x: [getattr(raw, f"Bessel{name}")(x=x) for name in BESSEL], x)


def test_special_functions_of_nothing_and_of_scalars():
    def build(x):
        return [tf.math.igamma(x, x), tf.math.betainc(x, x, x), tf.math.zeta(x + 1, x), raw.BesselK0(x=x)]

    check(build, sample("float32", 0, 2))
    check(build, np.float32(0.4), shapes=DYNAMIC)
