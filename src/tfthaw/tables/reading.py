"""Cuts a job's files into parts that can be read apart from each other, and reads them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq

from tfthaw.errors import InputError
from tfthaw.tables import csv_files, json_files
from tfthaw.tables.chunks import MEDIA, Chunk, RowError, rows_per_chunk
from tfthaw.tables.media_files import read_files, read_text
from tfthaw.tables.names import Wanted, loose
from tfthaw.tables.record_files import read_records
from tfthaw.tables.sources import Source, open_file

PART_ROWS = 2**20
_BUFFER_BYTES = 2**18  # for each column of a Parquet file; without a buffer, Arrow loads a whole row group
_CODE_BYTES = 4  # text that is stored plainly takes as many for its length alone

_READERS = {
    "csv": csv_files.read_csv,
    "json": json_files.read_json,
    "tfrecord": read_records,
    "lines": read_text,
    "image": read_files,
    "sound": read_files,
}
_LINE_FINDERS = {"csv": csv_files.line_of_row, "json": json_files.line_of_row}


@dataclass(frozen=True)
class Part:
    """A file, or some row groups of a Parquet file."""

    source: Source
    groups: range | None = None
    first_row: int = 0


def parts_of(source: Source) -> Iterator[Part]:
    if source.format != "parquet":
        yield Part(source)
        return
    with open_file(source.path) as file:
        footer = pq.read_metadata(file)
    first_group = first_row = row = 0
    for group in range(footer.num_row_groups):
        if row - first_row >= PART_ROWS:
            yield Part(source, range(first_group, group), first_row)
            first_group, first_row = group, row
        row += footer.row_group(group).num_rows
    yield Part(source, range(first_group, footer.num_row_groups), first_row)


def read_part(part: Part, wanted: Wanted) -> Iterator[Chunk]:
    source = part.source
    for chunk in (
        _read_parquet(part, wanted) if part.groups is not None else _READERS[source.format](source, wanted)
    ):
        table, names = chunk.table, list(chunk.names)
        for name, value in source.partition.items():
            if loose(name) not in map(loose, chunk.names):
                names.append(name)
                table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
        yield replace(chunk, table=table, names=names)


def _read_parquet(part: Part, wanted: Wanted) -> Iterator[Chunk]:
    source, groups, row = part.source, list(part.groups or ()), part.first_row
    with open_file(source.path) as file:
        footer = pq.read_metadata(file)
        schema = footer.schema.to_arrow_schema()
        reader = pq.ParquetFile(
            file,
            metadata=footer,
            read_dictionary=_categories(footer, groups, Wanted(wanted.kept)),
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES,
            page_checksum_verification=True,
        )
        wanted.find(schema.names, str(source.path))  # refuses a name that is there twice
        columns = [name for name in schema.names if name in wanted]
        yield Chunk(source, row, pa.Table.from_batches([], schema).select(columns), schema.names, 0)
        sizes = [
            (footer.row_group(group).num_rows, footer.row_group(group).total_byte_size) for group in groups
        ]
        step = min((rows_per_chunk(rows, size) for rows, size in sizes if rows), default=1)
        for batch in reader.iter_batches(step, groups, columns, use_threads=False) if groups else ():
            size = source.size * batch.num_rows // footer.num_rows
            yield Chunk(source, row, pa.Table.from_batches([batch]), schema.names, size)
            row += batch.num_rows


def _categories(footer: pq.FileMetaData, groups: list[int], kept: Wanted) -> list[str]:
    """The text columns that are stored as short codes. They are not spelled out again."""
    columns = [map(footer.row_group(group).column, range(footer.num_columns)) for group in groups[:1]]
    return [
        column.path_in_schema
        for column in chain(*columns)
        if column.physical_type == "BYTE_ARRAY"
        and column.total_uncompressed_size < _CODE_BYTES * column.num_values
        and "." not in column.path_in_schema
        and column.path_in_schema not in kept
    ]


def placed(error: RowError, wanted: Wanted) -> InputError:
    """The error as users see it. Rows are counted from 1, below the header."""
    source = error.source
    if source and source.format in MEDIA:
        return InputError(f"{source.files[error.row][0]}: {error.reason}")
    if source and source.format == "lines":
        return InputError(f"{source.path}, line {error.row + 1}: {error.reason}")
    place = f"{source.path if source else 'The table'}, row {error.row + 1}"
    if source and source.format in _LINE_FINDERS:
        place += f" (line {_LINE_FINDERS[source.format](source, wanted, error.row)})"
    if error.column is not None:
        place += f", column {error.column!r}"
    return InputError(f"{place}: {error.reason}")
