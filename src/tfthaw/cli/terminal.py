"""Printing, with text from a file made safe for a terminal."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, zip_longest

import typer

_MAX_COLUMN = 72  # a longer cell pushes only its own row out of line


class Heading(str):
    """A line that `print_lines` makes bold on a terminal."""


def printable(text: object) -> str:
    """`text` with every character that could steer a terminal spelled as its escape.

    That covers escape sequences, line breaks, and the marks that reverse or hide text.
    """
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def print_lines(lines: Iterable[str]) -> None:
    def styled(line: str) -> str:
        return typer.style(printable(line), bold=True) if isinstance(line, Heading) else printable(line)

    convert = styled if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else printable
    sys.stdout.write("".join([f"{convert(line)}\n" for line in lines]))


def print_json(data: object) -> None:
    import json

    print(json.dumps(data, indent=2))  # all but printable ASCII is escaped


def screen_width() -> int | None:
    """None for a pipe or a file, unless COLUMNS is set."""
    import shutil

    is_known = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdecimal()
    return shutil.get_terminal_size().columns if is_known else None


def aligned(rows: Sequence[Sequence[str]], width: int | None = None) -> Iterator[str]:
    """Indented lines with their cells in columns. A row of one cell spans them all."""
    return chain.from_iterable(lines_by_row(rows, width))


def lines_by_row(rows: Sequence[Sequence[str]], width: int | None) -> Iterator[list[str]]:
    """A row that is wider than `width` goes on in further lines."""
    columns = zip_longest(*(row for row in rows if len(row) > 1), fillvalue="")
    most = min(_MAX_COLUMN, width // 2) if width else _MAX_COLUMN
    widths = [min(max(map(len, column)), most) for column in columns]
    for row in rows:
        cells = row if len(row) == 1 else [cell.ljust(n) for cell, n in zip(row, widths, strict=False) if n]
        line = f"  {'  '.join(cells)}".rstrip(" ")
        if width is None or len(line) <= width:
            yield [line]
        elif len(tight := f"  {'  '.join(filter(None, row))}") <= width:
            yield [tight]
        else:
            yield _folded(cells, width)


def _folded(cells: Sequence[str], width: int) -> list[str]:
    """Lines end between cells, or in a long cell between words. No name is ever broken."""
    indent = " " * (len(cells[0]) - len(cells[0].lstrip(" ")) + (4 if len(cells) == 1 else 6))
    lines = [""]
    for cell in cells:
        is_long = len(indent) + len(cell.strip(" ")) > width or len(cells) == 1
        for position, part in enumerate(cell.rstrip(" ").split(" ") if is_long else [cell]):
            joined = f"{lines[-1]}{' ' if position else '  '}{part}"
            if len(joined.rstrip(" ")) <= width or not lines[-1].strip(" !"):
                lines[-1] = joined
            else:
                lines.append(indent + part)
    return [line.rstrip(" ") for line in lines]


def byte_size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    power = min((count.bit_length() - 1) // 10, 4)
    return f"{count / 1024**power:,.1f} {' KMGT'[power]}iB"
