"""WAV files as inputs of `run` and `predict`."""

import struct

import numpy as np
import pytest
import tensorflow as tf
from support.saved import save

import tfthaw

pytestmark = pytest.mark.filterwarnings("ignore:Sound is fed")


def tone(rate, hertz=440, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(rate * seconds)) / rate)


def write(path, samples, rate=8000, bits=16, is_float=False, is_extensible=False):
    frames = np.reshape(samples, (len(samples), -1))
    if is_float:
        data = frames.astype(f"<f{bits // 8}").tobytes()
    else:
        whole = np.rint(frames.ravel() * 2 ** (bits - 1)).astype("<i8") + 128 * (bits == 8)
        data = whole.view("u1").reshape(-1, 8)[:, : bits // 8].tobytes()
    coding, step = 3 if is_float else 1, frames.shape[1] * bits // 8
    header = struct.pack(
        "<HHIIHH", 0xFFFE if is_extensible else coding, frames.shape[1], rate, rate * step, step, bits
    )
    header += struct.pack("<HHIH14x", 22, bits, 0, coding) * is_extensible
    chunks = [(b"fmt ", header), (b"LIST", b"odd"), (b"data", data)]
    body = b"WAVE" + b"".join(name + struct.pack("<I", len(c)) + c + bytes(len(c) % 2) for name, c in chunks)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


def heard(model, path, **options):
    result = tfthaw.run(model, path, **options)["y"]
    np.testing.assert_array_equal(
        np.ravel(tfthaw.predict(model, path, **options)["y"].to_pylist()), result.ravel()
    )
    return result


@pytest.mark.parametrize(
    "form",
    [
        {"bits": 8},
        {},
        {"bits": 24, "is_extensible": True},
        {"bits": 32},
        {"bits": 32, "is_float": True},
        {"bits": 64, "is_float": True},
    ],
    ids=str,
)
def test_every_coding_gives_the_same_sound(echo, tmp_path, form):
    stereo = np.stack([tone(8000) * 1.5, tone(8000) * 0.5], 1)
    got = heard(echo([None]), write(tmp_path / "a.wav", stereo, **form))
    np.testing.assert_allclose(got, tone(8000), atol=2.0 ** -min(form.get("bits", 16) - 1, 22))


@pytest.mark.parametrize("shape", [[None, 2100], [None, 2100, 1], [2100, 1], [1, 2, 2100]])
def test_a_short_sound_is_padded_as_tensorflow_does(echo, tmp_path, shape):
    data = tf.audio.encode_wav(np.float32(tone(8000))[:, None], 8000).numpy()
    (tmp_path / "a.wav").write_bytes(data)
    got = heard(echo(shape), tmp_path / "a.wav")
    assert got.shape == tuple(size or 1 for size in shape)
    np.testing.assert_array_equal(got.reshape(-1, 2100)[-1], tf.audio.decode_wav(data, 1, 2100).audio[:, 0])


def test_notes_give_the_rate_and_name_a_sound_that_is_cut(echo, tmp_path):
    for job in (tfthaw.run, tfthaw.predict):
        with pytest.warns(UserWarning) as notes:
            job(echo([None, 100]), write(tmp_path / "long.wav", tone(8000)))
        assert "its own 8,000 Hz" in str(notes[0].message)
        assert "start of 1 longer sound: 'long.wav'" in str(notes[1].message)


def test_other_rates_are_refused_or_resampled_without_aliases(echo, tmp_path):
    write(tmp_path / "a.wav", tone(8000))
    write(tmp_path / "b.wav", tone(44100) + tone(44100, 12000) / 2, 44100)
    for job in (tfthaw.run, tfthaw.predict):
        with pytest.raises(tfthaw.InputError, match=r"b.wav has 44,100 Hz.*--rate"):
            job(echo([None, None]), tmp_path)
    got = heard(echo([None, None]), tmp_path, rate=16000)
    np.testing.assert_allclose(got[:, 200:-200], [tone(16000)[200:-200]] * 2, atol=2e-3)


def test_a_model_that_decodes_gets_what_tensorflow_can_read(tmp_path):
    model = save(
        tmp_path / "m",
        hear=(lambda x: {"y": tf.audio.decode_wav(x, 1).audio}, tf.TensorSpec([], tf.string, "x")),
    )
    path = write(tmp_path / "a.wav", tone(48000), 48000, 24, is_extensible=True)
    np.testing.assert_allclose(heard(model, path, rate=16000)[200:-200, 0], tone(16000)[200:-200], atol=2e-3)


@pytest.mark.parametrize(("end", "message"), [(-9, "cut short"), (10, "no WAV file"), (0, "empty")])
def test_a_damaged_sound_is_named(echo, tmp_path, end, message):
    path = write(tmp_path / "a.wav", tone(8000))
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(tfthaw.FormatError, match=f"a.wav cannot be read: .*{message}"):
        tfthaw.run(echo([None]), path)
