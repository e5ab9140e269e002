"""Printing, with text from a file made safe for a terminal."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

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


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Indented lines with their cells in columns. A row of one cell spans them all."""
    columns = zip_longest(*(row for row in rows if len(row) > 1), fillvalue="")
    widths = [min(max(map(len, column)), _MAX_COLUMN) for column in columns]
    for row in rows:
        cells = row if len(row) == 1 else [cell.ljust(n) for cell, n in zip(row, widths, strict=False) if n]
        yield f"  {'  '.join(cells)}".rstrip(" ")


def byte_size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    power = min((count.bit_length() - 1) // 10, 4)
    return f"{count / 1024**power:,.1f} {' KMGT'[power]}iB"
