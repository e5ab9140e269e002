"""Files as they were at one moment. Each is read as it was then, or not at all."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from tfthaw.errors import DeniedError, FormatError, NotFoundError, TfthawError
from tfthaw.formats import storage

MAX_NEIGHBOURS = 500  # in each folder; a lone graph may lie among any number of files


class Snapshot:
    """The version of each known file. One that is met later counts if the `anchor` has not changed."""

    def __init__(self, anchor: Path | None = None) -> None:
        self._anchor = anchor
        self._versions: dict[Path, Hashable] = {} if anchor is None else {anchor: storage.version(anchor)}
        self._kept: dict[Path, bytes] = {}

    def add(self, files: Iterable[Path]) -> None:
        """Take in those that exist."""
        found = {}
        for file in files:
            with suppress(NotFoundError, DeniedError):  # whoever reads it is told why
                if file not in self._versions and storage.is_file(file):
                    found[file] = storage.version(file)
        if found and self._anchor is not None:
            self.check([self._anchor])
        self._versions = found | self._versions

    def add_folders(self, folders: Iterable[Path]) -> None:
        """Take in what local folders hold. A remote file costs a request, so it has to be named."""
        for folder in filter(storage.is_local, folders):
            with suppress(OSError), os.scandir(folder) as entries:
                files = [entry.name for entry in islice(entries, MAX_NEIGHBOURS) if os.path.isfile(entry)]
                self.add(folder / name for name in files)

    def renew(self, other: Snapshot) -> None:
        """Go on with files that were written anew with the same content."""
        self._anchor, self._versions = other._anchor, other._versions

    def has(self, file: Path) -> bool:
        return file in self._versions or file in self._kept

    def check(self, files: Iterable[Path] | None = None) -> None:
        """Raise if any of these files, or by default any at all, is no longer as it was."""
        for file in self._versions if files is None else filter(self._versions.__contains__, files):
            with suppress(NotFoundError):
                if storage.version(file) == self._versions[file]:
                    continue
            raise changed(file)

    @contextmanager
    def reading(self, file: Path | None = None) -> Iterator[None]:
        """The check comes last, so that it also finds a change that is made during the read."""
        files = None if file is None else [file]
        self.add(files or ())
        try:
            yield
        except TfthawError:
            self.check(files)
            raise
        self.check(files)

    def read(self, file: Path, *, keep: bool = False) -> bytes:
        """A whole file. What is kept stays readable, whatever happens to the file."""
        if (data := self._kept.get(file)) is None:
            with self.reading(file):
                data = storage.read_file(file)
            if keep:
                self._kept[file] = data
        return data


def changed(file: Path) -> FormatError:
    return FormatError(f"{file} was changed, removed or replaced after it was opened. Load it again.")
