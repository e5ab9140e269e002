"""Finds the files in a folder, and tells images and sounds from the rest."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from tfthaw.errors import FormatError, InputError
from tfthaw.formats import storage
from tfthaw.wording import counted, quoted

Kind: TypeAlias = Literal["image", "sound"]
Size: TypeAlias = Sequence[int | None]  # height and width, and maybe channels

# With formats that tfthaw cannot read, so that such a file is an error and not a stray.
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(
        [
            ".jpg",
            ".jpeg",
            ".jpe",
            ".jfif",
            ".png",
            ".gif",
            ".bmp",
            ".webp",
            ".tif",
            ".tiff",
            ".ppm",
            ".pgm",
            ".avif",
            ".heic",
            ".heif",
        ],
        "image",
    ),
    **dict.fromkeys([".wav", ".wave", ".mp3", ".flac", ".ogg", ".m4a"], "sound"),
}
_SIGNS: dict[Kind, bytes] = {
    "image": rb"(?s)\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP",
    "sound": rb"(?s)RIFF....WAVE",
}
_HEAD_SIZE = 12
TEXT_SUFFIXES = (".txt", ".text")


class Expected(NamedTuple):
    """What a model was trained on, and its file does not say."""

    pixels: str | None = None
    rate: int | None = None
    size: Size | None = None


class MediaWarning(UserWarning):
    """Something about the files that does not stop the job."""


def named_kind(name: str) -> Kind | None:
    return _KINDS.get(os.path.splitext(name)[1].lower())


def file_kind(file: Path) -> Kind | None:
    """By its name, or else by its first bytes."""
    if kind := named_kind(file.name):
        return kind
    head = storage.read_range(file, 0, _HEAD_SIZE) if storage.file_size(file) else b""
    return next((kind for kind, sign in _SIGNS.items() if re.match(sign, head)), None)


def is_hidden(name: str) -> bool:
    """Spark and Hadoop leave such files beside their data. Cameras also begin names with `_`."""
    return name.startswith((".", "_")) and "=" not in name and (name[0] == "." or not named_kind(name))


def files_under(folder: Path) -> Iterator[Path]:
    """Sorted by name. Of a folder whose name begins with `_`, only the images and sounds."""
    waiting = [(folder, False)]
    while waiting:
        path, is_aside = waiting.pop()
        kind = named_kind(path.name)
        if storage.is_file(path) or (kind and storage.is_local(path) and not path.exists()):
            if kind or not is_aside:
                yield path
        elif not (storage.is_local(path) and path.is_symlink() and _leads_back(path)):
            names = [name for name in storage.list_names(path) if name[0] != "." or "=" in name]
            waiting += [(path / name, is_aside or is_hidden(name)) for name in reversed(names)]


def _leads_back(link: Path) -> bool:
    return link.parent.resolve().is_relative_to(link.resolve())


def names_for(files: Sequence[Path], folders: Sequence[Path]) -> list[str]:
    """How the output names files: from the one folder that holds them, and the `folders` that were named."""
    levels = zip(*(folder.parts for folder in {*folders, *(file.parent for file in files)}), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    names = ("/".join(file.parts[shared:]) if shared else str(file) for file in files)
    return [name.encode(errors="surrogateescape").decode(errors="backslashreplace") for name in names]


def strays_note(names: Sequence[str], kind: str) -> str:
    return f"Left out {counted(len(names), 'file')} among the {kind}s: {quoted(names)}."


def read_lines(path: Path, encoding: str) -> list[str]:
    try:
        stream = io.TextIOWrapper(io.BytesIO(storage.read_file(path)), with_mark(encoding))
        return [line.removesuffix("\n") for line in stream]
    except UnicodeError:
        raise wrong_encoding(path, encoding) from None


def with_mark(encoding: str) -> str:
    """The codec that also takes a byte order mark."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}. Name one such as cp1252 or utf-16.") from None
    return "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding


def wrong_encoding(path: Path, encoding: str) -> FormatError:
    return FormatError(
        f"{path} is not {encoding.upper()} text. Save it as UTF-8, or name its encoding, as in "
        "--encoding cp1252 or --encoding utf-16."
    )
