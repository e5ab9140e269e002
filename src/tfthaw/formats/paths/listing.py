"""One look at storage, so that the steps of a search agree and no folder is listed twice."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tfthaw.formats import storage
from tfthaw.formats.paths.kinds import GRAPH, SAVED_MODEL_FILES, kind_of


class Stored(NamedTuple):
    """A model, or a set of weights."""

    kind: str  # the name of a Kind, or "v2"
    path: Path  # the model's file, or the checkpoint's prefix
    files: Sequence[Path] = ()  # those that a reader of weights starts from


class Listing:
    def __init__(self) -> None:
        self.is_file = cache(storage.is_file)
        # Hidden names are those of unfinished writes, and macOS's `._` files.
        self.names = cache(lambda folder: [name for name in storage.list_names(folder) if name[:1] != "."])
        self.kind = cache(kind_of)

    def saved_model(self, folder: Path) -> Stored | None:
        files = filter(self.is_file, (folder / name for name in SAVED_MODEL_FILES))
        return next((Stored(GRAPH.name, file) for file in files), None)

    def versions(self, folder: Path) -> Iterator[Path]:
        """As in TensorFlow Serving, the highest number is the current version, so it comes first."""
        numbers = sorted(filter(str.isdecimal, self.names(folder)), key=int, reverse=True)
        return (folder / number for number in numbers)
