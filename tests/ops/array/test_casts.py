import numpy as np
import pytest
import tensorflow as tf
from support.oracle import COMPLEX, FLOATS, SIGNED, UNSIGNED, Case, check, check_rejects, sample

NUMBERS = FLOATS + SIGNED + UNSIGNED


@pytest.mark.parametrize("dtype", [*NUMBERS, *COMPLEX, "bool"])
def test_cast(dtype):
    # What a float outside an integer's range becomes is up to the processor.
    x = sample(dtype, 4, 5, extremes=dtype in SIGNED + UNSIGNED)

    def build(x):
        positive = x + 9 if dtype in FLOATS + COMPLEX else x
        targets = [*NUMBERS, *COMPLEX, "bool"]
        return [tf.raw_ops.Cast(x=positive if name in UNSIGNED else x, DstT=name) for name in targets]

    check(build, x, shapes=["dynamic"], tolerance=0 if dtype not in COMPLEX else None)


@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_narrowing_casts_round_as_in_tensorflow(dtype, truncate):
    def build(x):
        return [tf.cast(tf.raw_ops.Cast(x=x, DstT=name, Truncate=truncate), dtype) for name in FLOATS]

    x = np.append(sample(dtype, 200, extremes=True), np.array([1 + 2**-8, 1 + 3 * 2**-8, 65519, 1e6], dtype))
    check(build, x, tolerance=0, export=True)


@pytest.mark.parametrize("narrow", ["float8_e5m2", "float8_e4m3fn"])
def test_casts_through_float8(narrow):
    def build(x):
        return tf.cast(tf.reshape(tf.cast(x, getattr(tf.dtypes.experimental, narrow)), [-1]), tf.float32)

    check(build, sample("float32", 4, 9), tolerance=0)


@pytest.mark.parametrize("dtype", [name for name in NUMBERS if name != "bfloat16"])
def test_bitcast(dtype):
    def build(x):
        results = []
        for target in map(tf.as_dtype, NUMBERS):
            parts = target.size // x.dtype.size
            result = tf.bitcast(x[:, :parts] if parts > 1 else x, target)
            results += [] if target == tf.bfloat16 else [result]
        return results

    x = sample(dtype, 6, 8, extremes=True)
    if dtype in FLOATS:
        x[0, :4] = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.finfo(dtype).tiny, -2
    check(build, x, shapes=["static"], tolerance=0, export=True)


def test_bitcast_keeps_every_bit_in_a_run():
    bits = np.random.default_rng(0).integers(0, 2**32, (500, 2), np.uint32)

    def build(x):
        return [
            tf.bitcast(tf.bitcast(x, dtype), tf.uint32) for dtype in (tf.float32, tf.float64, tf.complex64)
        ]

    for result in Case(build, [bits], "static").tfthaw():
        np.testing.assert_array_equal(result, bits)


def test_bitcast_needs_whole_elements():
    check_rejects(lambda x: tf.bitcast(x, tf.int32), sample("int8", 2, 8), match="size 4")
