"""The pieces in which rows travel from a reader to a writer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pyarrow as pa

from tfthaw.errors import InputError

if TYPE_CHECKING:
    from tfthaw.tables.sources import Source

Cells: TypeAlias = "pa.Array[Any]"
Format: TypeAlias = Literal["parquet", "csv", "json", "tfrecord", "lines", "image", "sound", "stray"]
EmptyRows: TypeAlias = Literal["skip", "score"]

CHUNK_ROWS = 2**15
CHUNK_BYTES = 2**22
MAX_ROW_BYTES = 2**28
MEDIA = ("image", "sound")
CONTENT = "content"  # the column that holds the bytes of images or sounds
RECORDS = "<record>"  # the column that holds a TFRecord file's records as they are
IS_EMPTY = "<empty row>"  # the column that marks a CSV file's rows of empty cells, if a chunk has any
AS_KEPT = "<kept>"  # before a column's name: its values for the output, where they differ from the model's


def rows_per_chunk(rows: int, size: int) -> int:
    """For a table of so many rows and bytes."""
    return max(1, min(CHUNK_ROWS, 2 * CHUNK_BYTES * rows // max(size, 1)))


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one table."""

    source: Source | None  # None for a table in memory
    first_row: int  # counted from 0
    table: pa.Table  # the wanted columns
    names: Sequence[str]  # of all columns, for messages
    size: int  # its share of the job, for the progress bar

    @property
    def origin(self) -> str:
        return str(self.source.path) if self.source else "The table"

    def split(self, rows: int) -> Iterator[Chunk]:
        count = self.table.num_rows
        for start in range(0, count or 1, rows):
            table = self.table.slice(start, rows)
            size = self.size * table.num_rows // (count or 1)
            yield replace(self, first_row=self.first_row + start, table=table, size=size)


@dataclass(frozen=True)
class Scored:
    """What became of a chunk."""

    origin: str
    content: Any  # as the writer wants it
    rows: int
    size: int
    defaulted: frozenset[str]  # the features that had no column
    skipped: int = 0  # empty rows
    question: RowError | None = None  # about an empty row; it matters only if a scored row follows
    last_row: int = -1  # that was scored
    escaped: int = 0  # cells that looked like formulas
    unreadable: Sequence[str] = ()  # why files were left out
    cut: Sequence[str] = ()  # the sounds that were longer than the input


class RowError(InputError):
    """A row cannot be scored. Each caller adds what it knows of the row's place."""

    def __init__(
        self, row: int, reason: str, column: str | None = None, source: Source | None = None
    ) -> None:
        super().__init__(row, reason, column, source)
        self.row, self.reason, self.column, self.source = int(row), reason, column, source

    def at(self, row: int) -> RowError:
        return RowError(row, self.reason, self.column, self.source)
