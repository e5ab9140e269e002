"""Reads TFRecord files. The features of their tf.Example records are the columns."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.formats.records import record_blocks
from tfthaw.formats.strings import object_array
from tfthaw.formats.wire import pack_varint
from tfthaw.ops.parsing.columns import LIST_FIELDS, FeatureSpec
from tfthaw.ops.parsing.example_parser import ExampleParser
from tfthaw.proto import Example
from tfthaw.tables.chunks import CHUNK_BYTES, MAX_ROW_BYTES, RECORDS, Cells, Chunk, RowError
from tfthaw.tables.names import Wanted, loose
from tfthaw.tables.results import as_lists, to_vector
from tfthaw.tables.sources import Source, open_stream

_DTYPES = {field: dtype for dtype, field in LIST_FIELDS.items()}


def read_records(source: Source, wanted: Wanted) -> Iterator[Chunk]:
    as_they_are = wanted.beside_records is not None
    wanted = wanted if wanted.beside_records is None else Wanted(wanted.beside_records)
    kinds: dict[str, DType] = {}
    row = done = 0
    with open_stream(source.path) as (stream, file):
        for records in record_blocks(source.path, stream, CHUNK_BYTES, MAX_ROW_BYTES):
            try:
                _discover(records, wanted, kinds)
                columns = _columns({name: kind for name, kind in kinds.items() if name in wanted}, records)
            except RowError as error:
                raise RowError(row + error.row, error.reason, error.column, source) from None
            if as_they_are:
                columns[RECORDS] = pa.array(records, pa.binary())
            position = file.tell()
            # Records without any wanted feature are rows too.
            table = pa.table(columns) if columns else pa.table({"": pa.nulls(len(records))}).select([])
            yield Chunk(source, row, table, list(kinds), position - done)
            row, done = row + len(records), position


def _kinds(record: bytes, row: int) -> dict[str, DType]:
    try:
        features = Example.FromString(record).features.feature
    except DecodeError:
        raise RowError(row, f"{record[:40]!r} is not a tf.Example. Check the file's origin.") from None
    return {name: _DTYPES[kind] for name in sorted(features) if (kind := features[name].WhichOneof("kind"))}


def _as_key(name: str) -> bytes:
    """How a record spells the name of a feature."""
    text = name.encode(errors="replace")
    return b"\n" + pack_varint(len(text)) + text


def _discover(records: list[bytes], wanted: Wanted, kinds: dict[str, DType]) -> None:
    """Look at records until the kind of each wanted feature is known. An exact spelling may come late."""
    missing = wanted.keys.difference(map(loose, kinds))
    joined = b"" if wanted.names <= kinds.keys() else b"".join(records)
    unseen = {name for name in wanted.names - kinds.keys() if _as_key(name) in joined}
    for row, record in enumerate(records):
        if not missing and unseen <= kinds.keys():
            return
        new = {name: kind for name, kind in _kinds(record, row).items() if name not in kinds}
        kinds.update(new)
        missing = missing.difference(map(loose, new))


def _columns(kinds: dict[str, DType], records: list[bytes]) -> dict[str, Cells]:
    if not kinds:
        return {}
    specs = [FeatureSpec(name, kind, "ragged", (None,), True) for name, kind in kinds.items()]
    parts = [(position, part) for position in range(len(specs)) for part in ("values", "row_splits")]
    try:
        arrays = ExampleParser(specs, parts, [1], False)(object_array(records))
    except ExecutionError as error:
        for row, record in enumerate(records):
            for name, kind in _kinds(record, row).items():
                if kinds.get(name, kind) is not kind:
                    reason = f"it is {kind} here, but {kinds[name]} in earlier records. Mend the record."
                    raise RowError(row, reason, name) from None
        raise RowError(0, f"in a record from here on: {error}.") from None
    return dict(zip(kinds, map(_column, arrays[::2], arrays[1::2]), strict=True))


def _column(values: Array, splits: Array) -> Cells:
    """Lists, or plain values if no record has several. A feature without values is an empty cell."""
    counts = np.diff(splits)
    if counts.max() > 1:
        return as_lists(to_vector(values), splits, counts == 0)
    return to_vector(values).take(pa.array(splits[:-1], mask=counts == 0))
