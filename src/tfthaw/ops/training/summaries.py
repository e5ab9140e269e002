"""TensorBoard's summaries. Those of TF1 are tensors that hold a message; the writers of TF2 do nothing."""

import struct
import sys
from functools import cache
from typing import Any

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats import tensors, wire
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.operands import scalar
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op, op

# The fields of Summary.Value
_TAG, _NUMBER, _IMAGE, _HISTOGRAM, _AUDIO, _NODE_NAME, _TENSOR, _METADATA = 1, 2, 4, 5, 6, 7, 8, 9
_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5  # protobuf's wire types


@op("SummaryWriter", ignore=["shared_name", "container"])
def writer() -> Value:
    return ox.opaque(None)


@op(
    *("CreateSummaryFileWriter", "CreateSummaryDbWriter", "FlushSummaryWriter", "CloseSummaryWriter"),
    *("WriteSummary", "WriteScalarSummary", "WriteHistogramSummary", "WriteImageSummary"),
    *("WriteAudioSummary", "WriteGraphSummary", "WriteRawProtoSummary", "ImportEvent"),
    ignore=["max_images", "max_outputs"],
)
def write_nothing(*inputs: Value) -> None:
    return None


def _field(number: int, content: bytes, kind: int = _BYTES) -> bytes:
    length = wire.pack_varint(len(content)) if kind == _BYTES else b""
    return wire.pack_varint(number << 3 | kind) + length + content


def _integers(first: int, *numbers: int) -> bytes:
    return b"".join(_field(i, wire.pack_varint(n), _VARINT) for i, n in enumerate(numbers, first) if n)


def _entry(tag: bytes, *fields: bytes) -> bytes:
    """A summary of one value. Summaries that are joined make one summary."""
    return _field(1, b"".join([_field(_TAG, tag) if tag else b"", *fields]))


def _one_string(*inputs: Any) -> list[PartialShape]:
    return [()]


@host_op("ScalarSummary", shapes=_one_string)
def scalars(tags: Array, values: Array) -> bytes:
    if tags.shape != values.shape:
        raise ExecutionError(f"it has tags of shape {list(tags.shape)} for values of {list(values.shape)}")
    pairs = zip(tags.flat, values.astype("<f4").flat, strict=True)
    return b"".join(_entry(tag, _field(_NUMBER, value.tobytes(), _FLOAT)) for tag, value in pairs)


@cache
def _bucket_limits() -> Array:
    limits = [1e-12]
    while limits[-1] * 1.1 < 1e20:
        limits.append(limits[-1] * 1.1)
    positive = np.array([*limits, sys.float_info.max])
    return np.concatenate([-positive[::-1], [0], positive])


@host_op("HistogramSummary", shapes=_one_string)
def histogram(tag: Array, values: Array) -> bytes:
    numbers, limits = values.astype(np.float64).reshape(-1), _bucket_limits()
    if not np.isfinite(numbers).all():
        raise ExecutionError("its values hold NaN or an infinity")
    counts = np.bincount(np.searchsorted(limits[:-1], numbers, "right"), minlength=len(limits))
    kept = (counts > 0) | np.append(counts[1:] > 0, True)  # a run of empty buckets becomes its last one
    sums = [np.append(0.0, terms).cumsum()[-1] for terms in (numbers, numbers * numbers)]  # in order
    facts = numbers.min(initial=limits[-1]), numbers.max(initial=limits[0]), len(numbers), *sums
    packed = [struct.pack("<d", fact) for fact in facts]
    fields = [_field(number, fact, _DOUBLE) for number, fact in enumerate(packed, 1) if any(fact)]
    fields += [_field(number, x[kept].astype("<f8").tobytes()) for number, x in ((6, limits), (7, counts))]
    return _entry(scalar(tag, "tag"), _field(_HISTOGRAM, b"".join(fields)))


def _tensor(array: Array) -> bytes:
    return _field(_TENSOR, tensors.from_array(array, dtypes.from_numpy(array.dtype)).SerializeToString())


@host_op("TensorSummary", ignore=["description", "labels", "display_name"], shapes=_one_string)
def tensor_by_node(tensor: Array, *, context: Context) -> bytes:
    return _entry(b"", _field(_NODE_NAME, context.node.name.encode()), _tensor(tensor))


@host_op("TensorSummaryV2", shapes=_one_string)
def tensor_by_tag(tag: Array, tensor: Array, metadata: Array) -> bytes:
    return _entry(scalar(tag, "tag"), _tensor(tensor), _field(_METADATA, scalar(metadata, "metadata")))


def _numbered(tag: Array, kind: bytes, batch: Array, limit: int) -> list[tuple[bytes, Array]]:
    name = b"%s/%s" % (scalar(tag, "tag"), kind)
    return [(b"%s/%d" % (name, i) if limit > 1 else name, item) for i, item in enumerate(batch[:limit])]


def _pixels(image: Array, bad_color: Array) -> Array:
    """Floats are scaled to fill the bytes, around 128 if some are negative."""
    if image.dtype == np.uint8:
        return image
    if bad_color.ndim != 1 or len(bad_color) < image.shape[2]:
        raise ExecutionError(f"its bad_color must have at least {image.shape[2]} channels")
    is_finite: Any = np.isfinite(image).all(axis=2, keepdims=True)
    good = image[is_finite[..., 0]].astype(np.float32)
    top, offset = (127, 128) if (good < 0).any() else (255, 0)
    largest = np.abs(good).max(initial=0)
    scale = image.dtype.type(0 if largest < 1e-6 else np.float32(top) / largest)
    return np.where(is_finite, image * scale + offset, bad_color[: image.shape[2]]).astype(np.uint8)


@host_op("ImageSummary", shapes=_one_string)
def images(tag: Array, batch: Array, *, max_images: int, bad_color: Array) -> bytes:
    from tfthaw.ops.images.codecs import encode_png

    if batch.ndim != 4 or batch.shape[3] not in (1, 3, 4):
        raise ExecutionError(f"its images must have rank 4 and 1, 3 or 4 channels, not {list(batch.shape)}")
    entries = []
    for name, image in _numbered(tag, b"image", batch, max_images):
        file = np.asarray(encode_png(_pixels(image, bad_color), compression=-1), object).item()
        entries.append(_entry(name, _field(_IMAGE, _integers(1, *image.shape) + _field(4, file))))
    return b"".join(entries)


@host_op("AudioSummary", "AudioSummaryV2", shapes=_one_string)
def sounds(
    tag: Array, batch: Array, rate: Array | None = None, *, max_outputs: int, sample_rate: float = 0
) -> bytes:
    from tfthaw.ops.signal.audio import encode_wav

    sample_rate = sample_rate if rate is None else scalar(rate, "sample_rate")
    if batch.ndim not in (2, 3) or not sample_rate > 0:
        raise ExecutionError("it needs sounds of rank 2 or 3, and a positive sample rate")
    entries = []
    for name, sound in _numbered(tag, b"audio", np.atleast_3d(batch), max_outputs):
        file = np.asarray(encode_wav(sound, np.array(max(round(sample_rate), 1))), object).item()
        facts = _field(1, struct.pack("<f", sample_rate), _FLOAT) + _integers(2, *sound.shape[::-1])
        entries.append(_entry(name, _field(_AUDIO, facts + _field(4, file) + _field(5, b"audio/wav"))))
    return b"".join(entries)


def _parts(message: bytes, number: int) -> list[bytes]:
    try:
        fields: Any = UnknownFieldSet(Empty.FromString(message))
    except DecodeError as error:
        raise ExecutionError("one of its inputs is no summary") from error
    return [field.data for field in fields if (field.field_number, field.wire_type) == (number, _BYTES)]


@host_op("MergeSummary", shapes=_one_string)
def merge(summaries: list[Array]) -> bytes:
    entries = [entry for array in summaries for summary in array.flat for entry in _parts(summary, 1)]
    seen = set()
    for tag in (tag for entry in entries for tag in _parts(entry, _TAG) if tag):
        if tag in seen:
            raise ExecutionError(f"two of its summaries have the tag {tag.decode(errors='replace')!r}")
        seen.add(tag)
    return b"".join(_field(1, entry) for entry in entries)
