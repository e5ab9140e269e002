"""Reads CSV as people save it. Every cell is text, until a model asks for a number."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import re2

from tfthaw.errors import FormatError
from tfthaw.tables.chunks import IS_EMPTY, MAX_ROW_BYTES, Chunk
from tfthaw.tables.names import Wanted, loose
from tfthaw.tables.sources import Source
from tfthaw.tables.text_files import blocks, open_text

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 100
_SAMPLE_CHARACTERS = 2**22
_NUMERIC = re.compile(r"[-+.\[ ]*(\d[-+.,\de\[\] ]*|inf|nan|true *|false *)", re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    names: list[str]
    delimiter: str
    header_end: int  # the number of lines before the data
    is_padded: bool  # a space follows the delimiters, in the header too


def read_csv(source: Source, wanted: Wanted) -> Iterator[Chunk]:
    layout = _layout(source, wanted)
    parser = _Parser(source, layout)
    chosen = [position for position, name in enumerate(layout.names) if name in wanted]
    names = [layout.names[position] for position in chosen]
    yield Chunk(
        source, 0, pa.Table.from_arrays([pa.nulls(0, pa.string())] * len(names), names), layout.names, 0
    )
    row = 0
    for block, size in blocks(source, parser.whole_rows, layout.header_end):
        cells = parser.parse(block)
        table = cells.select(chosen).rename_columns(names)
        if (is_empty := _empty_rows(cells)) is not None:
            table = table.append_column(IS_EMPTY, is_empty)
        yield Chunk(source, row, table, layout.names, size)
        row += table.num_rows


def column_names(source: Source, wanted: Wanted) -> list[str]:
    return [name for name in _layout(source, wanted).names if name]


def line_of_row(source: Source, wanted: Wanted, row: int) -> int | None:
    return next((line for line, _ in islice(_rows(source, _layout(source, wanted)), row, None)), None)


class _Parser:
    def __init__(self, source: Source, layout: _Layout) -> None:
        self._source, self._layout = source, layout
        self._columns = [str(position) for position in range(len(layout.names))]

    @cached_property
    def _patterns(self) -> tuple[Any, Any]:
        """For whole rows, and for the start of one more. Arrow would let an open quote swallow rows."""
        options = re2.Options()
        options.encoding, options.longest_match = re2.Options.Encoding.LATIN1, True
        mark, space = f"\\x{ord(self._layout.delimiter):02x}", " " * self._layout.is_padded
        padding = space and " *"
        cell = rf'{padding}(?:(?:"[^"]*")+ *|[^"{space}{mark}\r\n][^{mark}\r\n]*)?'
        rows = rf"(?:{cell}[{mark}\r\n])*{cell}[\r\n]"
        start = rf'(?:{cell}{mark})*(?:{cell}|{padding}(?:"[^"]*")*"[^"]*)'
        return re2.compile(rows.encode(), options), re2.compile(start.encode(), options)

    def whole_rows(self, text: bytes, is_last: bool) -> int:
        text = text if is_last else text.removesuffix(b"\r")  # the rest of its line end may follow
        if b'"' not in text:
            return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        rows, start = self._patterns
        size: int = match.end() if (match := rows.match(text)) else 0
        if size < len(text) and (is_last or not start.fullmatch(text[size:])):
            raise self._fault()
        return size

    def parse(self, block: bytes) -> pa.Table:
        delimiter = self._layout.delimiter
        if self._layout.is_padded:
            block = re.sub(rb'("[^"]*")|([%b\r\n]|^) +' % delimiter.encode(), rb"\1\2", block)
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=self._columns, block_size=len(block) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=len(self._columns) > 1,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{delimiter}') else "skip",
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(self._columns, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            raise self._fault() from None

    def _fault(self) -> FormatError:
        """Go through the file again, slowly, to say where it breaks."""
        width = len(self._columns)
        for row, (line, cells) in enumerate(_rows(self._source, self._layout), 1):
            if len(cells) != width:
                return FormatError(
                    f"{self._source.path}, row {row} (line {line}): it has {len(cells)} cells, but the "
                    f"header has {width}. Mend it; a cell that holds {self._layout.delimiter!r} needs quotes."
                )
        return FormatError(f"{self._source.path} is not valid CSV. Check its quotes.")


def _empty_rows(table: pa.Table) -> Any:
    """A mask of the rows that may be a spreadsheet's empty lines, or None if there are none."""
    if table.num_columns == 1:  # here only a line with nothing on it is in doubt
        return table[0].is_null() if table[0].null_count else None
    is_blank: Any = None
    for column in table.columns:
        is_empty = pc.equal(pc.binary_length(pc.ascii_trim_whitespace(column)), 0).fill_null(True)
        is_blank = is_empty if is_blank is None else pc.and_(is_blank, is_empty)
        if not pc.any(is_blank).as_py():
            return None
    return is_blank


def _reader(lines: Any, delimiter: str, **options: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    return csv.reader(lines, delimiter=delimiter, **options)


def _rows(source: Source, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row of data, with the line that it starts on."""
    with open_text(source) as (text, _):
        lines = islice(text, layout.header_end, None)
        reader = _reader(lines, layout.delimiter, skipinitialspace=layout.is_padded, strict=True)
        line = layout.header_end + 1
        try:
            for cells in reader:
                cells = cells or [""]
                if _filled(cells) or len(cells) == len(layout.names):
                    yield line, cells
                line = layout.header_end + reader.line_num + 1
        except csv.Error:
            raise FormatError(
                f"{source.path}, line {line}: a quote is not closed, or text follows it. Mend the row; "
                'a quote inside a quoted cell is written "".'
            ) from None


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _layout(source: Source, wanted: Wanted) -> _Layout:
    """The header is the row, and the delimiter the one, that give the most wanted names."""
    with open_text(source) as (text, _):
        lines: list[str] = []
        room = _SAMPLE_CHARACTERS
        while len(lines) < 2 * MAX_TITLE_LINES and (line := text.readline(room)):
            lines.append(line)
            room -= len(line)
    if "\0" in "".join(lines[:1]):
        raise FormatError(f"{source.path} is not UTF-8 text. Save it as CSV, or try --encoding utf-16-le.")
    rated = [item for mark in DELIMITERS for item in _matrix(lines, mark)] if source.is_matrix else []
    rated = rated or [item for mark in DELIMITERS for item in _candidates(lines, mark, wanted)]
    if not rated:
        raise FormatError(f"{source.path} is empty. A CSV file needs a header with its columns' names.")
    return max(rated, key=lambda item: item[0])[1]


def _candidates(lines: list[str], delimiter: str, wanted: Wanted) -> Iterator[tuple[Any, _Layout]]:
    reader = _reader(lines, delimiter, skipinitialspace=delimiter != "\t")
    rows = [(cells, reader.line_num) for cells in reader if _filled(cells)]
    unstripped = [cells for cells in _reader(lines, delimiter) if _filled(cells)]
    widest_above = 0
    for number, (cells, end) in enumerate(rows[:MAX_TITLE_LINES]):
        matches = len(wanted.keys.intersection(map(loose, cells)))
        # Below a row that is as full, a lone match is a value, and the rows above it are data.
        if not number or matches > 1 or (matches and widest_above < max(2, _filled(cells))):
            fits = all(len(below) == len(cells) for below, _ in rows[number + 1 : number + 2])
            header, *data = ([cell for cell in row[1:] if cell] for row in unstripped[number:] or [[]])
            is_padded = delimiter != "\t" and _is_padded(header) and _is_padded([*chain(header, *data)])
            layout = _Layout([cell.strip() for cell in cells], delimiter, end, is_padded)
            yield (matches, fits and len(cells) > 1, -end, len(cells) > 1), layout
        widest_above = max(widest_above, _filled(cells))


def _matrix(lines: list[str], delimiter: str) -> Iterator[tuple[Any, _Layout]]:
    """The data start at the first row with a number. Above it may be titles, and one header."""
    reader = _reader(lines, delimiter, skipinitialspace=delimiter != "\t")
    above: list[list[str]] = []
    header_end = 0
    for cells in filter(_filled, reader):
        if numbers := sum(1 for cell in cells if _NUMERIC.fullmatch(cell)):
            numbered = [str(place) if cell.strip() else "" for place, cell in enumerate(cells, 1)]
            numbered[:-1] = map(str, range(1, len(cells)))  # only a delimiter at the end adds no column
            has_header = above and len(above[-1]) == len(cells) and _filled(above[-1]) > (len(cells) > 2)
            names = [name.strip() for name in above[-1]] if has_header else numbered
            if not any(_filled(row) >= len(cells) for row in above[:-1]):  # that would be a row of data
                layout = _Layout(names, delimiter, header_end, delimiter != "\t")
                yield (numbers == _filled(cells), -header_end, len(cells)), layout
            return
        above.append(cells)
        header_end = reader.line_num


def _is_padded(cells: list[str]) -> bool:
    return 2 * sum(cell.startswith(" ") for cell in cells) > len(cells)
