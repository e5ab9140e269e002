import struct

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import COMPLEX, SHAPES, Case, assert_same, check, check_rejects, sample

import tfthaw

ops = tf.raw_ops


@pytest.mark.parametrize("dtype", COMPLEX)
def test_parts(dtype):
    def build(z):
        real, imag = tf.math.real(z), tf.math.imag(z)
        return [real, imag, tf.abs(z), tf.math.angle(z), tf.math.conj(z), tf.complex(real, imag[0])]

    check(build, sample(dtype, 3, 4, extremes=True), shapes=SHAPES)
    check(lambda z: [tf.abs(z), tf.math.real(z), tf.math.angle(z), tf.math.conj(z)], sample(dtype))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_transforms(dtype):
    def build(z, lengths):
        signal, x = tf.signal, tf.math.real(z)
        results = [
            f(z) for f in (signal.fft, signal.ifft, signal.fft2d, signal.ifft2d, signal.fft3d, signal.ifft3d)
        ]
        for rank, suffix in enumerate(("", "2D", "3D"), 1):
            results.append(getattr(ops, f"RFFT{suffix}")(input=x, fft_length=lengths[-rank:], Tcomplex=dtype))
            results.append(getattr(ops, f"IRFFT{suffix}")(input=z, fft_length=lengths[-rank:], Treal=x.dtype))
        return results

    z = sample(dtype, 2, 3, 5, 8) / 4
    check(build, z, np.int32([2, 5, 7]), shapes=SHAPES)
    check(lambda z: build(z, [3, 4, 8]), z)
    check(lambda z: build(z, [3, 4, 8]), z[:0])


def test_any_number_of_axes():
    """TensorFlow has these on a GPU alone, so its transforms of two axes are the measure."""
    z, lengths = sample("complex64", 2, 4, 6), [4, 6]

    def build(z):
        given = {"fft_length": lengths, "axes": [-2, -1]}
        results = [f(input=z, **given) for f in (ops.FFTND, ops.IFFTND, ops.IRFFTND)]
        return [*results, ops.RFFTND(input=tf.math.real(z), **given)]

    signal = tf.signal
    wanted = signal.fft2d(z), signal.ifft2d(z), signal.irfft2d(z, lengths), signal.rfft2d(z.real, lengths)
    for got, want in zip(Case(build, [z], "dynamic").tfthaw(), wanted, strict=True):
        assert_same(got, want)


def test_old_names():
    def build(z):
        return [f(input=z) for f in (ops.FFT, ops.FFT2D, ops.FFT3D, ops.IFFT, ops.IFFT2D, ops.IFFT3D)]

    def rename(node):
        if "FFT" in node.op:
            del node.attr["Tcomplex"]
            node.op = f"Batch{node.op}"

    case = Case(build, [sample("complex64", 2, 3, 4)], "static")
    for want, got in zip(case.tensorflow(), case.as_written_by(14, rename).tfthaw(), strict=True):
        assert_same(got, want)


def test_a_signal_that_is_too_short():
    check_rejects(lambda x, n: ops.RFFT(input=x, fft_length=n), sample("float32", 5), np.int32([8]))


@pytest.mark.parametrize("size", [7, 16, 1100, 2048])
def test_spectra_export(size):
    def build(x):
        spectrum = tf.signal.rfft(x, [size])
        phase = tf.exp(1j * tf.cast(tf.math.angle(spectrum), tf.complex64))
        masked = tf.cast(tf.abs(spectrum) / 2, tf.complex64) * phase
        z = tf.signal.fft(tf.complex(x, x[:1]))
        mixed = tf.concat([tf.math.conj(z)[:, ::-1] / (z + 90), tf.reduce_sum(z, 0, keepdims=True)], 0)
        back = tf.signal.ifft2d(tf.transpose(mixed))
        plane = tf.signal.irfft2d(tf.signal.rfft2d(x, [2, size]), [2, size])
        return [
            tf.math.real(spectrum),
            tf.math.angle(spectrum)[:, -1],
            tf.math.imag(back),
            tf.signal.irfft(masked, [size]),
            plane,
        ]

    check(build, sample("float32", 3, size) / size**0.5, export=True)


def test_stft_exports():
    def build(x):
        spectrum = tf.signal.stft(x, 30, 10)
        return [tf.abs(spectrum), tf.signal.inverse_stft(spectrum, 30, 10), tf.signal.dct(x, norm="ortho")]

    check(build, sample("float32", 2, 100), export=True)


def test_a_complex_output_is_not_exported():
    with pytest.raises(tfthaw.UnsupportedError):
        Case(tf.signal.rfft, [sample("float32", 8)], "static").exported()


def wav(audio):
    return tf.audio.encode_wav(audio, 8000).numpy()


def test_wav():
    audio = sample("float32", 50, 2) / 3
    audio[:2] = np.float32([[0.5, -0.5], [2.5, -1.5]]) / 2**15
    check(tf.audio.encode_wav, audio, np.int32(44100))
    plain = wav(audio)
    padded = plain[:12] + b"JUNK" + struct.pack("<I", 2) + b"ab" + plain[12:] + b"LIST\0\0\0\0"
    for data in (plain, padded, wav(audio[:0])):
        wishes = [(-1, -1), (1, 20), (3, 70)]
        check(lambda x, w=wishes: [tf.audio.decode_wav(x, *wish) for wish in w], np.array(data, object))


def test_bad_wav():
    plain = wav(sample("float32", 9, 1))
    for data in (b"", plain[:30], plain[:-3], plain[:34] + b"\x08" + plain[35:], plain + plain[36:]):
        check_rejects(tf.audio.decode_wav, np.array(data, object), match="WAV")


@pytest.mark.parametrize("count", [10, 700])
def test_features(count):
    def build(audio):
        power = ops.AudioSpectrogram(input=audio, window_size=200, stride=90, magnitude_squared=True)
        return [
            ops.AudioSpectrogram(input=audio, window_size=16, stride=20),
            power,
            ops.Mfcc(spectrogram=power, sample_rate=16000),
            ops.Mfcc(
                spectrogram=power * 0, sample_rate=8000, filterbank_channel_count=9, dct_coefficient_count=9
            ),
        ]

    check(build, sample("float32", count, 2) / 8, export=True, tolerance=1e-4)
