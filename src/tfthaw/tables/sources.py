"""From the paths that a user gives to table files, and from a file to its bytes."""

from __future__ import annotations

import glob
import lzma
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from tfthaw.errors import FormatError, InputError, NotFoundError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.wire import crc32c, masked
from tfthaw.media.files import file_kind, files_under, is_hidden, named_kind, with_mark
from tfthaw.tables.chunks import Format

FORMATS: dict[str, Format] = {
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("csv", "tsv"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "json"),
    **dict.fromkeys(("tfrecord", "tfrecords", "tfrec", "tfr"), "tfrecord"),
}
# TensorFlow gives its compressed files no suffix. Arrow's gzip codec reads zlib too.
_CODECS = {
    "gzip": rb"\x1f\x8b|\x78[\x01\x9c\xda]",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
}
_HEAD_SIZE = 64
_SHARD_ENDING = re.compile(r"-\d+(-of-\d+)?$")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class TableWarning(UserWarning):
    """Something about a table that does not stop the job."""


@dataclass(frozen=True)
class Source:
    """One file of a table."""

    path: Path
    format: Format
    size: int
    encoding: str = "utf-8"
    partition: dict[str, str | None] = field(default_factory=dict)  # from folders named `column=value`
    is_matrix: bool = False  # a CSV file of numbers alone, which need not have a header
    folder: Path | None = None  # that it was found in, unless it was named itself
    files: tuple[tuple[Path, str], ...] = ()  # for all but tables: those it stands for, with their names

    def __repr__(self) -> str:
        return f"<Source {str(self.path)!r}: {self.format}>"


def named_format(path: Path) -> Format | None:
    suffixes = [_SHARD_ENDING.sub("", suffix) for suffix in path.name.lower().split(".")[1:]]
    if suffixes and suffixes[-1] in ("gz", "gzip", "bz2", "zst", "zstd", "lz4", "xz", "zz", "zlib"):
        suffixes.pop()
    return FORMATS.get(suffixes[-1]) if suffixes else None


def find_sources(given: Iterable[storage.PathLike], encoding: str) -> list[Source]:
    """The files that paths, folders and patterns stand for. Those of one path are sorted by name."""
    with_mark(encoding)  # refuses an unknown one
    sources = [source for path in given for source in _sources_at(storage.as_path(path), encoding)]
    if not sources:
        raise InputError("No table was given. Name a file, a folder or a pattern.")
    return sources


def _sources_at(path: Path, encoding: str) -> Iterator[Source]:
    path = path.absolute() if storage.is_local(path) else path
    is_pattern = bool(re.search(r"[*?[]", str(path))) and not storage.is_file(path)
    found = False
    for match in _matches(path) if is_pattern and not storage.list_names(path) else [path]:
        is_file = storage.is_file(match)
        folder = (match.parent if match != path else None) if is_file else match
        for file in [match] if is_file else files_under(match):
            format = _format_of(file)
            if format == "stray" and folder is None:
                raise FormatError(
                    f"{file} is not a Parquet, CSV, JSON Lines or TFRecord file, an image or a sound. If it "
                    "is CSV, give it a name that ends in .csv; if it has a row on each line, in .txt."
                )
            found |= format != "stray"
            partition = {} if is_file else _partition(file.parts[len(match.parts) - 1 : -1])
            yield Source(file, format, storage.file_size(file), encoding, partition, folder=folder)
    if not found:
        if storage.is_local(path) and path.exists() and not path.is_dir():
            raise InputError(f"{path} is not a regular file. Save the table to a file first.")
        raise NotFoundError(f"There is no table, text, image or sound at {path}. Check the path.")


def _matches(pattern: Any) -> list[Path]:
    if storage.is_local(pattern):
        paths = [Path(name) for name in sorted(glob.glob(str(pattern), recursive=True))]
    else:
        try:
            names = sorted(pattern.fs.glob(pattern.path))
        except Exception as error:  # remote drivers have no common base class for theirs
            raise storage.read_error(pattern, error) from error
        paths = [type(pattern)(name, protocol=pattern.protocol, **pattern.storage_options) for name in names]
    matched = set(paths)  # `**` matches a folder and what is in it
    return [path for path in paths if not is_hidden(path.name) and matched.isdisjoint(path.parents)]


def _partition(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (name.partition("=") for name in folders if "=" in name)
    return {
        unquote(column): None if value == _NULL_PARTITION else unquote(value) for column, _, value in pairs
    }


def _format_of(file: Path) -> Format:
    if kind := named_kind(file.name):
        return kind
    if storage.is_local(file):
        storage.refuse_lfs_pointer(file)
    if format := named_format(file):
        return format
    with open_stream(file) as (stream, _):
        head = stream.read(_HEAD_SIZE)
    if head.startswith(b"PAR1"):
        return "parquet"
    if starts_with_record(head):
        return "tfrecord"
    return (
        "lines"
        if re.search(r"\.te?xt(\.(gz|bz2|zst|lz4|xz))?$", file.name.lower())
        else file_kind(file) or "stray"
    )


def starts_with_record(head: bytes) -> bool:
    return len(head) >= 12 and masked(crc32c(head[:8])) == struct.unpack_from("<I", head, 8)[0]


@contextmanager
def open_file(path: Any) -> Iterator[IO[bytes]]:
    """A file as it is stored. What goes wrong while it is read becomes an error that names it."""
    try:
        with pa.OSFile(str(path)) if storage.is_local(path) else path.fs.open(path.path, "rb") as file:
            yield file
    except (TfthawError, MemoryError):
        raise
    except (pa.ArrowException, EOFError, lzma.LZMAError, OSError) as error:
        if isinstance(error, FileNotFoundError | PermissionError) or getattr(error, "errno", None):
            raise storage.read_error(path, error) from error
        raise FormatError(f"{path} is damaged or cut short: {error}. Copy it again.") from error
    except Exception as error:
        if storage.is_local(path):
            raise
        raise storage.read_error(path, error) from error


@contextmanager
def open_stream(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """A file's content without its compression, and the file itself, whose position shows the progress."""
    head = storage.read_range(path, 0, _HEAD_SIZE) if storage.file_size(path) else b""
    codecs = (
        [] if starts_with_record(head) else [name for name, sign in _CODECS.items() if re.match(sign, head)]
    )
    with open_file(path) as file, ExitStack() as cleanup:
        stream: Any = file
        if codecs == ["xz"]:
            stream = cleanup.enter_context(lzma.open(file))
        elif codecs:
            stream = cleanup.enter_context(pa.CompressedInputStream(file, codecs[0]))
        yield stream, file
