"""Open whatever a path stands for: a model of any kind, or a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from tfthaw.errors import DeniedError, NotFoundError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint, load_checkpoint
from tfthaw.formats.keras.origin import NoArchitectureError
from tfthaw.formats.paths.contents import Contents, identify
from tfthaw.formats.paths.kinds import GRAPH_SUFFIXES, SAVED_MODEL_FILES

if TYPE_CHECKING:
    from tfthaw.formats.model_files import Tags
    from tfthaw.graph.bound_model import BoundModel


@runtime_checkable
class Loaded(Protocol):
    """A `tfthaw.Model`."""

    _bound: BoundModel


class Opened(NamedTuple):
    models: list[BoundModel]  # one for each meta graph; none for a checkpoint
    checkpoint: Checkpoint | None
    graph_file: Path | None  # for a checkpoint too, if a graph lies beside it
    is_loaded: bool = False  # whether the caller has the model, and so trusts it

    @property
    def size(self) -> int:
        """The bytes in its files."""
        files = set(self.checkpoint.files if self.checkpoint is not None else ())
        for model in self.models:
            files |= {model.file.path, *(model.file.origin.files if model.file.origin else ())}
            with suppress(TfthawError):
                files |= {asset.path for asset in model.assets if asset.path}
        return sum(map(storage.file_size, filter(storage.is_file, files)))


def open_path(path: storage.PathLike | Loaded, tags: Tags = None, **loading: Any) -> Opened:
    """A checkpoint that is named by its prefix or one of its files is opened without its graph."""
    if isinstance(path, Loaded):
        return Opened([path._bound], path._bound.checkpoint, path._bound.file.path, is_loaded=True)
    given = identify(path)
    file = given.model.path if given.model else None
    if file is None or not (file == given.path or given.path.suffix in GRAPH_SUFFIXES or given.is_folder):
        return Opened([], open_checkpoint(given), file)
    try:
        models = open_models(given, tags, **loading)
    except NoArchitectureError:
        return Opened([], open_checkpoint(given), None)
    is_graph = models[0].file.kind == "graph" and not loading.get("checkpoint")
    return Opened(models, checkpoint_with(file, given) if is_graph else models[0].checkpoint, file)


def checkpoint_with(file: Path, given: Contents) -> Checkpoint | None:
    """The checkpoint that goes with a graph's file. A plain graph has one only if its folder was given."""
    try:
        if file.suffix == ".meta" or file.name in SAVED_MODEL_FILES:
            return load_checkpoint(file)
        return load_checkpoint(given) if given.is_folder else None
    except (NotFoundError, DeniedError):  # whether one is needed is for the variables to say
        return None


def open_models(
    given: Contents,
    tags: Tags = None,
    checkpoint: storage.PathLike | None = None,
    custom_layers: Mapping[str, Any] | None = None,
) -> list[BoundModel]:
    """The meta graph with these tags, or without any, every one."""
    # Imported here because they need NumPy, and listing a checkpoint does not.
    from tfthaw.graph.bound_model import BoundModel
    from tfthaw.loading import open_model_file

    model_file = open_model_file(given, checkpoint, custom_layers)
    checkpoint = None if model_file.kind == "built" else checkpoint
    tag_sets = dict.fromkeys(map(frozenset, model_file.tag_sets)) if tags is None else [tags]
    models = [BoundModel(model_file, tag_set, checkpoint) for tag_set in tag_sets]
    for model in models:
        model.saved = models[0].saved  # they have one checkpoint, so its index is read once
    return models


def open_checkpoint(given: Contents) -> Checkpoint:
    try:
        return load_checkpoint(given)
    except NotFoundError as error:
        raise NotFoundError(f"Found no model at {given.path}. {error}") from None
