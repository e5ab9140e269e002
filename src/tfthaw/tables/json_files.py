"""Reads JSON Lines."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from tfthaw.errors import FormatError
from tfthaw.tables.chunks import Chunk
from tfthaw.tables.memory import to_cells
from tfthaw.tables.names import Wanted
from tfthaw.tables.sources import Source
from tfthaw.tables.text_files import blocks, open_text

_SAMPLE_LINES = 256


def read_json(source: Source, wanted: Wanted) -> Iterator[Chunk]:
    """Arrow reads the blocks that fit the types seen so far. Left to itself it would turn text into dates."""
    schema = pa.schema([])
    row = line = 0
    for block, size in blocks(source, lambda text, _: text.rfind(b"\n") + 1):
        if not schema.names:
            schema = _by_line(source, block.split(b"\n", _SAMPLE_LINES)[:-1], line, schema).schema
        count = block.count(b"\n")
        table = _at_once(block, schema)
        if table is None or table.num_rows != count:
            table = _by_line(source, block.split(b"\n"), line, schema)
            schema = table.schema
        if table.num_rows:
            yield Chunk(
                source, row, table.select([n for n in schema.names if n in wanted]), schema.names, size
            )
        row, line = row + table.num_rows, line + count


def line_of_row(source: Source, wanted: Wanted, row: int) -> int | None:
    with open_text(source) as (text, _):
        return next(islice((number for number, line in enumerate(text, 1) if line.strip()), row, None), None)


def _at_once(block: bytes, schema: pa.Schema) -> pa.Table | None:
    with suppress(pa.ArrowException):
        return pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    return None


def _by_line(source: Source, lines: list[bytes], skipped: int, known: pa.Schema) -> pa.Table:
    rows = [_object(source, line, number) for number, line in enumerate(lines, skipped + 1) if line.strip()]
    names = dict.fromkeys(chain(known.names, *rows))
    try:
        return pa.table({name: to_cells([row.get(name) for row in rows]) for name in names})
    except UnicodeEncodeError as error:
        raise FormatError(
            f"{source.path} holds {error.object[:40]!r}, which is not Unicode. Mend it."
        ) from None


def _object(source: Source, line: bytes, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line, object_pairs_hook=_with_unique_keys)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
    else:
        if isinstance(row, dict):
            return row
        reason = f"it is a {type(row).__name__}"
    raise FormatError(
        f"{source.path}, line {number}: this is not one JSON object ({reason}). JSON Lines has a whole "
        "object on each line, with no brackets around them and no commas between."
    )


def _with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return row
