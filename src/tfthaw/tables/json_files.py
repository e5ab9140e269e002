"""Reads JSON Lines."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfthaw.errors import FormatError
from tfthaw.tables.chunks import AS_KEPT, Chunk, RowError
from tfthaw.tables.names import Wanted
from tfthaw.tables.python_values import as_kept, to_cells
from tfthaw.tables.sources import Source
from tfthaw.tables.text_files import blocks, open_text

_SAMPLE_LINES = 256
_EXACT_INTEGERS = 2.0**53  # a float holds every integer below this


def read_json(source: Source, wanted: Wanted) -> Iterator[Chunk]:
    """Arrow reads the blocks that fit the types seen so far. Left to itself it would turn text into dates."""
    schema = pa.schema([])
    firsts: dict[str, Any] = {}  # a value of each kept column
    row = line = 0
    for block, size in blocks(source, lambda text, _: text.rfind(b"\n") + 1):
        if not schema.names:
            sample = _objects(source, block.split(b"\n", _SAMPLE_LINES)[:-1], line)
            schema = _table(source, sample, schema).schema
        count = block.count(b"\n")
        table, copies = _at_once(block, schema), {}
        if table is None or table.num_rows != count or not _is_faithful(table, block, wanted):
            rows = _objects(source, block.split(b"\n"), line)
            table = _table(source, rows, schema)
            schema = table.schema
            try:
                copies = _kept_copies(rows, filter(wanted.keeps, schema.names), firsts, wanted)
            except RowError as error:
                raise RowError(row + error.row, error.reason, error.column, source) from None
        if table.num_rows:
            table = table.select([name for name in schema.names if name in wanted])
            for name in filter(wanted.keeps, set(table.column_names) - firsts.keys()):
                if len(values := table[name].drop_null()):
                    firsts[name] = values[0].as_py()
            for name, cells in copies.items():
                table = table.append_column(name, cells)
            yield Chunk(source, row, table, schema.names, size)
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


def _is_faithful(table: pa.Table, block: bytes, wanted: Wanted) -> bool:
    """Arrow reads an integer among floats as a float, and gives an object the keys of the others."""
    for name in filter(wanted.__contains__, table.column_names):
        cells: Any = table[name]
        while pa.types.is_list(cells.type):
            cells = pc.list_flatten(cells)
        if pa.types.is_struct(cells.type):
            return False
        if pa.types.is_floating(cells.type):
            is_doubtful = pc.greater_equal(pc.abs(cells), _EXACT_INTEGERS)
            if wanted.keeps(name) and wanted.kept_as == "json":
                is_doubtful = pc.equal(pc.floor(cells), cells)
            if not pc.any(is_doubtful).as_py():
                continue
            if cells.type != table[name].type:  # in lists
                return False
            lines = block.split(b"\n")
            if any(
                type(json.loads(lines[row])[name]) is int
                for row in np.flatnonzero(is_doubtful.fill_null(False))
            ):
                return False
    return True


def _kept_copies(
    rows: list[dict[str, Any]], names: Iterable[str], firsts: dict[str, Any], wanted: Wanted
) -> dict[str, Any]:
    """A column of one type must suit the earlier blocks too, so one of their values goes first."""
    copies = {}
    for name in names:
        try:
            cells = as_kept(name, [firsts.get(name), *(row.get(name) for row in rows)], wanted.kept_as)
        except RowError as error:
            raise error.at(max(error.row - 1, 0)) from None
        if cells is not None:
            copies[AS_KEPT + name] = cells[1:]
    return copies


def _objects(source: Source, lines: list[bytes], skipped: int) -> list[dict[str, Any]]:
    return [_object(source, line, number) for number, line in enumerate(lines, skipped + 1) if line.strip()]


def _table(source: Source, rows: list[dict[str, Any]], known: pa.Schema) -> pa.Table:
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
