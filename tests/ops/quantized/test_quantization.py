import numpy as np
import pytest
import tensorflow as tf
from support.layouts import check_edited
from support.oracle import check, check_refuses, check_rejects, sample

raw = tf.raw_ops
RANGES = [(-6.0, 6.0), (-0.1, 63.65), (0.5, 3.0), (-3.0, -1.0), (-63.75, 0.0), (-0.125, 63.625)]
LOWS, HIGHS = np.float32(RANGES).T.copy()


def with_ties(dtype="float32"):
    return np.concatenate([sample(dtype, 50, 6), np.arange(-60, 60, dtype=dtype).reshape(-1, 6) / 8])


@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (8, True), (2, False), (16, True)])
def test_fake_quantization(bits, narrow):
    def build(x, lows, highs):
        attrs = {"inputs": x, "num_bits": bits, "narrow_range": narrow}
        ops = raw.FakeQuantWithMinMaxArgs, raw.FakeQuantWithMinMaxVars
        return [
            *(op(min=low, max=high, **attrs) for low, high in RANGES for op in ops),
            raw.FakeQuantWithMinMaxVars(min=0.0, max=0.0, **attrs),
            raw.FakeQuantWithMinMaxVarsPerChannel(min=lows, max=highs, **attrs),
        ]

    check(build, with_ties(), LOWS, HIGHS, tolerance=1e-6, export=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("given", [False, True])
def test_quantize_and_dequantize(dtype, signed, given):
    def build(x, lows, highs):
        attrs = {"input": x, "signed_input": signed, "range_given": given}
        whole = {"input_min": lows[0], "input_max": highs[0], **attrs}
        return [
            raw.QuantizeAndDequantizeV4(**whole, round_mode="HALF_UP", num_bits=3),
            raw.QuantizeAndDequantizeV2(**whole, num_bits=5, narrow_range=True),
            raw.QuantizeAndDequantizeV3(num_bits=8, input_min=lows, input_max=highs, axis=1, **attrs),
        ]

    check(build, with_ties(dtype), LOWS.astype(dtype), HIGHS.astype(dtype))


def test_the_first_quantize_and_dequantize():
    def to_first_version(node):
        if node.op == "QuantizeAndDequantizeV2":
            node.op, node.input[:] = "QuantizeAndDequantize", node.input[:1]
            del node.attr["round_mode"], node.attr["narrow_range"], node.attr["axis"]
            node.attr["input_min"].f, node.attr["input_max"].f = -1, 2

    def build(x):
        return raw.QuantizeAndDequantizeV2(input=x, input_min=-1, input_max=2, range_given=True)

    check_edited(build, with_ties(), edit=to_first_version)


def test_half_precision_levels_are_refused():
    def build(x):
        return raw.QuantizeAndDequantizeV2(input=x, input_min=-1, input_max=2)

    check_refuses(build, sample("float16", 3), match="float16")


@pytest.mark.parametrize("dtype", [tf.quint8, tf.qint8, tf.quint16, tf.qint16, tf.qint32])
@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
def test_real_quantization(dtype, mode):
    def round_trip(x, low, high, rounding="HALF_AWAY_FROM_ZERO", **attrs):
        levels, low, high = raw.QuantizeV2(
            input=x, min_range=low, max_range=high, T=dtype, mode=mode, round_mode=rounding, **attrs
        )
        return (
            levels,
            low,
            high,
            raw.Dequantize(input=levels, min_range=low, max_range=high, mode=mode, **attrs),
        )

    def build(x, lows, highs):
        results = [round_trip(x, low, high) for low, high in [*RANGES, (0.0, 0.0)]]
        if mode != "MIN_FIRST":
            results.append(round_trip(x, lows, highs, axis=1))
        if mode == "SCALED":
            results.append(round_trip(x, -63.5, 63.5, "HALF_TO_EVEN", narrow_range=True))
        return results

    if dtype is tf.qint32 and mode != "MIN_FIRST":  # the top of the range overflows in TensorFlow's kernel
        check(lambda x: round_trip(x, -20.0, 20.0), with_ties())
        return
    check(build, with_ties(), LOWS, HIGHS, export=dtype is tf.quint8)


def test_a_range_that_is_upside_down():
    check_rejects(
        lambda x, low: raw.QuantizeV2(input=x, min_range=low, max_range=1.0, T=tf.quint8)[0],
        with_ties(),
        np.float32(2),
    )
