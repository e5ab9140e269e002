"""The models in a folder that holds many."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tfthaw.errors import TfthawError
from tfthaw.formats import storage
from tfthaw.formats.paths.contents import identify
from tfthaw.formats.paths.kinds import GRAPH_SUFFIXES
from tfthaw.formats.paths.listing import Listing

MAX_FOLDER_DEPTH = 8  # of folders below the one that is given
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")


def models_at(path: storage.PathLike) -> list[Path]:
    """The path itself, unless it is a folder with several models, or with one further down."""
    path, listing = storage.as_path(path), Listing()
    with suppress(TfthawError):  # whoever opens the path is told why
        if not listing.is_file(path) and "checkpoint" not in listing.names(path):
            found = list(_within(path, listing, set(), MAX_FOLDER_DEPTH))
            if len(found) > 1 or (
                found and path not in (found[0], found[0].parent) and not identify(path).model
            ):
                return found
    return [path]


def _within(folder: Path, listing: Listing, seen: set[str], depth: int) -> Iterator[Path]:
    place = os.path.realpath(folder) if storage.is_local(folder) else str(folder)
    if place in seen:  # links may lead in a circle
        return
    seen.add(place)
    names = sorted(listing.names(folder))
    if (
        listing.saved_model(folder)
        or {"config.json", "model.weights.h5"} <= set(names)
        or _has_versions(folder, names)
    ):
        yield folder
        return
    files = {name for name in names if listing.is_file(folder / name)}
    models = [name for name in files if name.lower().endswith((*GRAPH_SUFFIXES, *_KERAS_SUFFIXES))]
    if "checkpoint" in files:  # the latest stands for the run
        yield folder
        models = [name for name in models if not name.endswith(".meta") and name != "graph.pbtxt"]
    elif not models:
        models = [name for name in files if name == "model.json" or name.endswith(".index")]
    for name in names:
        if name in models:
            yield folder / name
        elif name not in files and depth:
            yield from _within(folder / name, listing, seen, depth - 1)


def _has_versions(folder: Path, names: list[str]) -> bool:
    """As for TensorFlow Serving. Beside the numbers there may be files, but no other folders."""
    others = [name for name in names if not name.isdecimal()]
    if len(others) < len(names) and all(storage.is_file(folder / name) for name in others):
        with suppress(TfthawError):
            model = identify(folder).model
            return model is not None and model.path.parent != folder
    return False
