"""What the readers of CSV and JSON Lines share: a text file in blocks of whole rows."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from tfthaw.errors import LimitError
from tfthaw.media.files import with_mark, wrong_encoding
from tfthaw.tables.chunks import CHUNK_BYTES, MAX_ROW_BYTES
from tfthaw.tables.sources import Source, open_stream


@contextmanager
def open_text(source: Source) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """The text, with its line ends as they are, and the file whose position shows the progress."""
    with open_stream(source.path) as (stream, file):
        try:
            yield io.TextIOWrapper(stream, with_mark(source.encoding), newline=""), file
        except UnicodeError:
            raise wrong_encoding(source.path, source.encoding) from None


def blocks(
    source: Source, whole_rows: Callable[[bytes, bool], int], skip_lines: int = 0
) -> Iterator[tuple[bytes, int]]:
    """Blocks of UTF-8, each with the number of the file's bytes that were read for it.

    `whole_rows` gives the length of the whole rows that some text starts with. It is told if no more follows.
    """
    with open_text(source) as (text, file):
        for _ in range(skip_lines):
            text.readline()
        rest, done = b"", 0
        while more := text.read(max(CHUNK_BYTES, len(rest))):
            rest += more.encode()
            if size := whole_rows(rest, False):
                position = file.tell()
                yield rest[:size], position - done
                rest, done = rest[size:], position
            elif len(rest) > MAX_ROW_BYTES:
                raise LimitError(
                    f"{source.path} has a row of more than {MAX_ROW_BYTES:,} bytes. Check its quotes and "
                    "line ends."
                )
        if rest:
            rest += b"\n"
            yield rest[: whole_rows(rest, True)], source.size - done
