"""A CSV row of empty cells is a spreadsheet's empty line, or else a row whose features are all missing."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfthaw.dtypes import Array
from tfthaw.tables.chunks import IS_EMPTY, Chunk, EmptyRows, RowError
from tfthaw.tables.feeds import Feeder, NoBatchAxis

_QUESTION = (
    "all its cells are empty, and the model could score it that way. If it is only a gap, add "
    "--empty-rows skip. If it is a row, add --empty-rows score."
)


class Sifted(NamedTuple):
    table: pa.Table  # the rows to score
    places: Array | range  # of those rows, in their file
    question: RowError | None = None  # about the first row in doubt; see `Notes`


def sift(chunk: Chunk, feeder: Feeder, choice: EmptyRows | None) -> Sifted:
    table, first = chunk.table, chunk.first_row
    if choice == "score" or IS_EMPTY not in table.column_names:
        return Sifted(table, range(first, first + table.num_rows))
    is_empty = np.asarray(table[IS_EMPTY].fill_null(False))
    filled, question = np.flatnonzero(~is_empty), None
    if choice is None and (row := _first_to_score(table, np.flatnonzero(is_empty), feeder)) is not None:
        question = RowError(first + row, _QUESTION, source=chunk.source)
    return Sifted(table.take(filled), first + filled, question)


def _first_to_score(table: pa.Table, rows: Array, feeder: Feeder) -> int | None:
    """Empty rows can differ, since `""` is text. Each spelling is tried once."""
    spellings = [tuple(cells.values()) for cells in table.take(rows).to_pylist()]
    firsts = dict(zip(spellings[::-1], rows[::-1].tolist(), strict=True))
    return next((row for row in sorted(firsts.values()) if _can_feed(feeder, table.slice(row, 1))), None)


def _can_feed(feeder: Feeder, row: pa.Table, has_batch_axis: bool = True) -> bool:
    try:
        feeder.feeds(row, has_batch_axis=has_batch_axis)
    except NoBatchAxis:
        return _can_feed(feeder, row, False)
    except RowError:
        return False
    return True
