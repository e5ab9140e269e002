"""One look at storage, so that the steps of a search agree and no folder is listed twice."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tfthaw.errors import DeniedError
from tfthaw.formats import storage
from tfthaw.formats.paths.kinds import GRAPH, SAVED_MODEL_FILES, kind_of

_SOUGHT = re.compile(r"checkpoint|.*\.(pb|pbtxt|meta|index)")  # unlike a folder, never refused for being one


class Stored(NamedTuple):
    """A model, or a set of weights."""

    kind: str  # the name of a Kind, or "v2"
    path: Path  # the model's file, or the checkpoint's prefix
    files: Sequence[Path] = ()  # those that a reader of weights starts from


class Listing:
    """Storage that may not be listed refuses access to what it lacks, so a refused guess is passed over.

    But a refusal never leads to an older version, and it is the error if nothing else is found.
    """

    def __init__(self) -> None:
        self.refusals: dict[Path, str] = {}
        self._files: dict[Path, bool] = {}
        self._names: dict[Path, list[str]] = {}
        self.kind = cache(kind_of)

    def is_file(self, path: Path) -> bool:
        if path not in self._files:
            try:
                self._files[path] = storage.is_file(path)
            except DeniedError as error:
                if _SOUGHT.fullmatch(path.name) and path.name in self.names(path.parent):
                    raise
                self._files[path], self.refusals[path] = False, str(error)
        return self._files[path]

    def names(self, folder: Path) -> list[str]:
        """Without hidden names, which unfinished writes and macOS's `._` files have."""
        if folder not in self._names:
            try:
                self._names[folder] = [name for name in storage.list_names(folder) if name[:1] != "."]
            except DeniedError as error:
                self._names[folder], self.refusals[folder] = [], str(error)
        return self._names[folder]

    def report_refusal(self, within: Path) -> None:
        """Raise if anything at or under a path was refused."""
        for path, message in self.refusals.items():
            if str(path).startswith(str(within).rstrip("/")):
                raise DeniedError(message)

    def saved_model(self, folder: Path) -> Stored | None:
        files = filter(self.is_file, (folder / name for name in SAVED_MODEL_FILES))
        return next((Stored(GRAPH.name, file) for file in files), None)

    def versions(self, folder: Path) -> Iterator[Path]:
        """As in TensorFlow Serving, the highest number is the current version, so it comes first."""
        for number in sorted(filter(str.isdecimal, self.names(folder)), key=int, reverse=True):
            yield folder / number
            self.report_refusal(folder / number)
