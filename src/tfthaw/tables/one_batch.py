"""A whole table as the inputs of one call, for `tfthaw run`."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tfthaw.compile.calling.function import Function
from tfthaw.errors import InputError
from tfthaw.tables import csv_files
from tfthaw.tables.cells import Converter
from tfthaw.tables.chunks import Chunk, RowError, Scored
from tfthaw.tables.empty_rows import sift
from tfthaw.tables.feeds import Feeder, NoBatchAxis, Uneven, Wiring
from tfthaw.tables.names import listed
from tfthaw.tables.notes import Notes
from tfthaw.tables.reading import parts_of, placed, read_part
from tfthaw.tables.scoring import Options
from tfthaw.tables.sources import Source, TableWarning


def read_batch(function: Function, keys: Collection[str], source: Source, options: Options) -> dict[str, Any]:
    """A CSV file for one input of numbers need not name it. All its columns are then packed."""
    wiring = Wiring(function, options.columns, (), only=keys)
    if source.format == "csv" and len(keys) == 1 and not wiring.mapped:
        ((key, spec),) = wiring.inputs.items()
        is_numeric = spec.dtype is not None and spec.dtype.kind != "string"
        if is_numeric and not any(
            name in wiring.wanted for name in csv_files.column_names(source, wiring.wanted)
        ):
            source = replace(source, is_matrix=True)
            names = csv_files.column_names(source, wiring.wanted)
            wiring = Wiring(function, {key: names}, (), only=keys)
            if len(names) > 1 and not all(map(str.isdecimal, names)):
                note = f"{key!r} got the columns {listed(names)}, in that order. --column chooses another."
                warnings.warn(note, TableWarning, stacklevel=1)
    try:
        chunk = _joined(source, [c for part in parts_of(source) for c in read_part(part, wiring.wanted)])
        feeder = Feeder(wiring, chunk, Converter(options.decimal_comma))
        table, places, question = sift(chunk, feeder, options.empty_rows)
        if not table.num_rows:
            raise InputError(f"{chunk.origin} has no rows.")
        try:
            feeds = _feeds(chunk, feeder, table)
        except RowError as error:
            raise RowError(places[error.row], error.reason, error.column, source) from None
        notes, defaulted, skipped = (
            Notes(),
            frozenset(feeder.defaulted),
            chunk.table.num_rows - table.num_rows,
        )
        notes.add(Scored(chunk.origin, None, table.num_rows, 0, defaulted, skipped, question, places[-1]))
    except RowError as error:
        raise placed(error, wiring.wanted) from None
    notes.warn()
    return feeds


def _joined(source: Source, chunks: list[Chunk]) -> Chunk:
    try:
        tables = [chunk.table for chunk in chunks] or [pa.table({})]
        table = pa.concat_tables(tables, promote_options="permissive") if tables[1:] else tables[0]
    except pa.ArrowException as error:
        raise InputError(f"{source.path} makes no single batch: {error}. Use `tfthaw predict`.") from None
    return Chunk(source, 0, table, chunks[-1].names if chunks else [], 0)


def _feeds(chunk: Chunk, feeder: Feeder, table: pa.Table) -> dict[str, Any]:
    try:
        return feeder.feeds(table)
    except (NoBatchAxis, Uneven):
        if table.num_rows == 1:
            return feeder.feeds(table, has_batch_axis=False)
    raise InputError(f"The rows of {chunk.origin} need several calls of this model. Use `tfthaw predict`.")
