"""The fuzz target for TFRecord files. An input is a list of records, and then bytes that follow unframed."""

import gzip
import struct
from unittest import mock

from tfthaw.formats import wire
from tfthaw.proto import Example
from tfthaw.tables import record_files
from tfthaw.tables.chunks import RECORDS
from tfthaw.tables.names import Wanted
from tfthaw.tables.sources import Source

NAMES = frozenset({"f", "i", "s"})


def framed(record):
    parts = struct.pack("<Q", len(record)), record
    return b"".join(part + struct.pack("<I", wire.masked(wire.crc32c(part))) for part in parts)


def _read(path, wanted):
    with mock.patch.object(record_files, "CHUNK_BYTES", 2**11):  # so that small files have several chunks
        chunks = list(record_files.read_records(Source(path, "tfrecord", path.stat().st_size), wanted))
    return [row for chunk in chunks for row in chunk.table.to_pylist()]


def _as_text(cell):
    """NaN equals itself here, a list of one value equals the value, and text equals its bytes."""
    values = [] if cell is None else cell if isinstance(cell, list) else [cell]
    return repr([value.encode() if isinstance(value, str) else value for value in values])


def fuzz_records(fields, folder):
    *records, rest = fields
    path = folder / "rows.tfrecord"
    path.write_bytes(b"".join(map(framed, records)) + rest)
    found = [row[RECORDS] for row in _read(path, Wanted(NAMES, beside_records=frozenset()))]
    assert found[: len(records)] == records
    for row, record in zip(_read(path, Wanted(NAMES)), found, strict=True):
        features = wire.parse(Example, record).features.feature
        for name in NAMES:
            kind = features[name].WhichOneof("kind")
            assert _as_text(row.get(name)) == _as_text(getattr(features[name], kind).value[:] if kind else [])


def record_seeds(folder):
    def example(count):
        lists = {
            "f": {"float_list": {"value": [0.5] * count}},
            "i": {"int64_list": {"value": [-1, 300][:count]}},
            "s": {"bytes_list": {"value": [b"ab", b"\xff"][:count]}},
        }
        return Example(features={"feature": lists}).SerializeToString(deterministic=True)

    return [
        [example(1), b""],
        [example(2), example(0), b"", b""],
        [*[example(1)] * 70, b""],
        [example(1), framed(example(2))],
        [gzip.compress(framed(example(1)), mtime=0)],
    ]
