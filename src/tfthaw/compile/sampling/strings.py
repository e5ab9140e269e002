"""Made-up strings, in the form that the ops which read them decode."""

import base64
import io
import re
import wave
import zlib

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.sampling.hints import Hint, Use
from tfthaw.compile.sampling.shapes import IMAGE_SIDE, LENGTH
from tfthaw.formats.strings import object_array

_WORDS = object_array(b"the quick brown fox jumps over a lazy dog and then it runs back home".split())
_WORDS_IN_A_SENTENCE = 6
_SPLITTERS = re.compile(r"Split|Token|Sentence|UnicodeDecode")
_MARKER = re.compile(rb"|[\[<].*[\]>]|##.*", re.DOTALL)  # such as [UNK], or a piece of a word
_IMAGE_FORMATS = {
    **dict.fromkeys(("DecodeImage", "DecodeJpeg", "DecodeAndCropJpeg", "ExtractJpegShape"), "JPEG"),
    "DecodePng": "PNG",
    "DecodeGif": "GIF",
    "DecodeBmp": "BMP",
    "DecodeWebP": "WEBP",
}
_SAMPLE_RATE = 16_000


def make_string(hint: Hint, random: np.random.RandomState, size: int, style: str) -> bytes:
    readers, is_brief = hint.readers, style == "brief"
    if images := [op for op in _IMAGE_FORMATS if op in readers]:
        is_grey = readers[images[0]].node.attrs.get("channels") == 1
        data = _image(_IMAGE_FORMATS[images[0]], LENGTH if is_brief else IMAGE_SIDE, is_grey, random)
    elif use := readers.get("DecodeWav"):
        data = _sound(use.node.attrs["desired_samples"], is_brief, random)
    elif use := readers.get("DecodeCSV"):
        data = _csv_record(use)
    elif use := readers.get("DecodeRaw"):
        data = np.ones(_raw_count(readers.get("Reshape"), size), use.node.attrs["out_type"].numpy).tobytes()
    elif "StringToNumber" in readers or style == "ones":
        data = b"1"
    elif style == "zeros":
        data = b""
    else:
        count = _WORDS_IN_A_SENTENCE if any(map(_SPLITTERS.search, readers)) else 1
        data = b" ".join(_word(hint, random) for _ in range(count))
    if (use := readers.get("DecodeCompressed")) and (kind := use.node.attrs["compression_type"]):
        data = zlib.compress(data, wbits=31 if kind == b"GZIP" else 15)
    return base64.urlsafe_b64encode(data) if "DecodeBase64" in readers else data


def _word(hint: Hint, random: np.random.RandomState) -> bytes:
    words = hint.vocabulary if hint.vocabulary is not None and hint.vocabulary.dtype == object else _WORDS
    drawn: list[bytes] = random.choice(words, 20).tolist()
    plain = (word for word in drawn if word.decode(errors="ignore").encode() == word)
    return next((word for word in plain if not _MARKER.fullmatch(word)), drawn[0])


def _image(kind: str, side: int, is_grey: bool, random: np.random.RandomState) -> bytes:
    """Smooth patches of colour, which keep the file small."""
    from PIL import Image

    patches = Image.fromarray(random.randint(256, size=(3, 3, 3)).astype(np.uint8))
    image = patches.resize(
        (side, side), Image.Resampling.BILINEAR if kind == "JPEG" else Image.Resampling.NEAREST
    )
    image.convert("L" if is_grey else "RGB").save(file := io.BytesIO(), kind)
    return file.getvalue()


def _sound(length: int, is_brief: bool, random: np.random.RandomState) -> bytes:
    """At most a second of noise. A pure tone would leave most of its spectrum to rounding errors."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, _SAMPLE_RATE, 0, "NONE", ""))
        count = min(length, LENGTH if is_brief else _SAMPLE_RATE) if length > 0 else _SAMPLE_RATE  # it pads
        writer.writeframes(random.randint(-8000, 8000, count).astype(np.int16).tobytes())
    return file.getvalue()


def _csv_record(use: Use) -> bytes:
    kinds = [default.dtype for default in use.inputs[1]]
    by_column = dict(zip(use.node.attrs["select_cols"] or range(len(kinds)), kinds, strict=False))
    delimiter: bytes = use.node.attrs["field_delim"]
    columns = range(min(max(by_column, default=0), 2**16) + 1)
    return delimiter.join(b"a" if by_column.get(column) is dtypes.string else b"1" for column in columns)


def _raw_count(reshape: Use | None, size: int) -> int:
    target = reshape.inputs[1].array if reshape and size == LENGTH else None
    return size if target is None else min(int(np.prod(np.abs(target), dtype=float)), 2**24)
