"""Writing a model: its messages, its checkpoint and its assets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from tfthaw.dtypes import Array
from tfthaw.edit.own_files import carry_over, sort_files
from tfthaw.edit.tensors import read_through, write_checkpoint
from tfthaw.errors import InputError, TfthawError, UnsupportedError, WriteError
from tfthaw.formats import atomic, storage
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.formats.ckpt.in_memory import MemoryReader
from tfthaw.formats.ckpt.reader import Progress
from tfthaw.formats.ckpt.writer import save_checkpoint
from tfthaw.formats.confinement import ASSETS_FOLDER, belongs_to, refuse_foreign_link
from tfthaw.formats.model_files import ModelFile, read_model_file, serialize
from tfthaw.formats.paths.kinds import FINGERPRINT, SAVED_MODEL_FILES
from tfthaw.formats.paths.weights import WeightSearch
from tfthaw.formats.tensors import as_tensor
from tfthaw.graph.assets import asset_path, read_assets
from tfthaw.graph.bound_model import BoundModel
from tfthaw.proto.methods import copy
from tfthaw.wording import quoted

VARIABLES = "variables"
COPY_BYTES = 2**24
LEFT_FILES_NAMED = 20


class SaveWarning(UserWarning):
    """Something that a saved model lacks."""


def save_bound_model(
    model: BoundModel, target: Path, tables: Mapping[str, Array], *, overwrite: bool, text: bool | None
) -> Path:
    tensors = changed_tensors(model, tables)
    written, notes = write_model(
        model.file, target, tensors, model.new_assets, overwrite=overwrite, text=text
    )
    for note in notes:
        warnings.warn(note, SaveWarning, stacklevel=3)
    if storage.is_same(written, model.path):  # the files that it had seen are gone
        again = read_model_file(written, mmap=model.checkpoint is not None and model.checkpoint.is_mapped)
        model.file.snapshot.renew(again.snapshot)
        if tensors is not None:
            model.saved.reopen(again.weights)
    return written


@runtime_checkable
class Loaded(Protocol):
    """A `tfthaw.Model`."""

    _bound: BoundModel

    def _tables(self) -> dict[str, Array]: ...


def detached(loaded: Loaded) -> BoundModel:
    """The model as it is now, in a copy that a job may change."""
    model, tables = loaded._bound, loaded._tables()
    file, tensors = (
        replace(model.file, saved_model=copy(model.file.saved_model)),
        changed_tensors(model, tables),
    )
    if tensors is not None and not isinstance(tensors, Checkpoint):
        tensors = Checkpoint(model.path, MemoryReader({k: as_tensor(v)[0] for k, v in tensors.items()}, []))
    twin = BoundModel(
        file if tensors is None else replace(file, weights=tensors), model.meta_graph.meta_info_def.tags
    )
    twin.new_assets = dict(model.new_assets)
    return twin


def changed_tensors(model: BoundModel, tables: Mapping[str, Array]) -> Mapping[str, object] | None:
    """The model's checkpoint, with the current value in every stored copy of each variable."""
    checkpoint = model.checkpoint
    values: dict[str, object] = dict(tables)
    for variable in model.variables.values():
        if variable.is_edited and not variable.keys:
            raise InputError(
                f"The new value of {variable.name!r} would be lost: the model does not save that variable. "
                "Change its initializer in the meta graph instead."
            )
        for key in variable.keys if variable.is_assigned else ():
            value = variable.view()
            reshaped = variable.reshapes and checkpoint is not None and key in checkpoint
            values[key] = value.reshape(checkpoint.info(key).shape) if checkpoint and reshaped else value
    absent = [v for v in model.variables.values() if v.keys and not v.has_value]
    if absent and (model.file.is_folder or values):
        absent[0].view()  # raises, and says what is missing
    if checkpoint is None:
        return values or None
    return checkpoint.updated(values) if values else checkpoint


def write_model(
    file: ModelFile,
    target: Path,
    tensors: Mapping[str, object] | None,
    assets: Mapping[str, bytes | None],
    *,
    overwrite: bool = False,
    text: bool | None = None,
    progress: Progress | None = None,
) -> tuple[Path, list[str]]:
    """Write a model of the same kind as `file`. Returns its folder or file, and notes for the user."""
    if file.is_folder:
        left = _write_changed_folder(
            file, target, tensors, assets, overwrite, file.is_text if text is None else text, progress
        )
        note = f"Not copied from {file.folder}, as no part of the model: {quoted(left, LEFT_FILES_NAMED)}."
        return target, [note] if left else []
    if assets:
        raise UnsupportedError(f"{file.path} has no folder to keep assets in. Use tfthaw.save_model.")
    if text is None:
        text = target.suffix == ".pbtxt" or (file.is_text and target.suffix != ".pb")
    if file.kind == "graph" and tensors is not None:
        raise UnsupportedError(
            "A graph file cannot hold the values of variables. `tfthaw convert` freezes it."
        )
    if file.kind == "meta_graph" and target.suffix not in (".meta", ".pb", ".pbtxt"):
        target = storage.with_ending(target, ".meta")
    data = serialize(file.message, text=text)
    prefix = target.parent / target.stem
    if tensors is not None and overwrite and WeightSearch().at_prefix(prefix) and storage.is_file(target):
        _refuse_other_graph(file, target)
    with atomic.new_file(target, overwrite=overwrite) as staged:
        staged.write_bytes(data)
        if tensors is not None:
            write_checkpoint(prefix, tensors, overwrite=overwrite, progress=progress)
    return target, []


def _write_changed_folder(
    file: ModelFile,
    target: Path,
    tensors: Mapping[str, object] | None,
    assets: Mapping[str, bytes | None],
    overwrite: bool,
    text: bool,
    progress: Progress | None,
) -> list[str]:
    """Returns the names of what was left behind. Saving in place leaves nothing."""
    refuse_other_folder(target, overwrite)
    (own, others), in_place = sort_files(file), storage.is_same(target, file.folder)
    own_prefix = file.folder / VARIABLES / VARIABLES
    # Behind any other link may be more than tensors, so only what passes its checksum is written.
    same_values = tensors is None or (
        isinstance(tensors, Checkpoint)
        and tensors.prefix == own_prefix
        and all(belongs_to(file.path, stored) for stored in tensors.files)
    )
    same_graph = text == file.is_text and _holds(file.path, file)
    left_out = set() if same_graph else {file.path, *(file.folder / name for name in SAVED_MODEL_FILES)}
    left_out |= {asset_path(file.folder, name) for name in assets}
    if not (same_graph and same_values and not assets):
        left_out.add(file.folder / FINGERPRINT)
    sources = [
        source
        for source in own
        if source not in left_out
        and (same_values or source.parent != own_prefix.parent or not source.name.startswith(VARIABLES))
    ]
    named = (asset.path for graph in file.saved_model.meta_graphs for asset in read_assets(graph, file.path))
    file.snapshot.check(path for path in named if path and path not in left_out)  # one may have been removed
    file.snapshot.add(sources)
    for source in sources:
        refuse_foreign_link(file.path, source)
    others = [path for path in others if path not in left_out]
    with atomic.new_folder(target, overwrite=overwrite) as folder:
        for name in (VARIABLES, ASSETS_FOLDER):  # TensorFlow writes them even if they stay empty
            if storage.is_local(file.folder) and (file.folder / name).is_dir():
                (folder / name).mkdir()
        if isinstance(tensors, Checkpoint) and same_values:
            read_through(tensors, progress)
        elif tensors is not None:
            save_checkpoint(folder / VARIABLES / VARIABLES, tensors, state_file=False, progress=progress)
        for source in sources:
            with file.snapshot.reading(source):
                _copy(source, folder.joinpath(*source.relative_to(file.folder).parts))
        if not same_graph:
            (folder / SAVED_MODEL_FILES[text]).write_bytes(serialize(file.saved_model, text=text))
        write_assets(folder, assets)
        for source in others if in_place else ():  # last, so that nothing is written through a link
            carry_over(source, folder / source.relative_to(file.folder))
    return [] if in_place else ["/".join(path.relative_to(file.folder).parts) for path in others]


def _holds(path: Path, file: ModelFile) -> bool:
    """Whether the file at `path` has the very messages that `file` has now."""
    try:
        return serialize(read_model_file(path).message, text=False) == serialize(file.message, text=False)
    except TfthawError:
        return False


def _refuse_other_graph(file: ModelFile, target: Path) -> None:
    if not _holds(target, file):
        raise WriteError(
            f"{target} and its checkpoint cannot both be replaced in one step, so a crash would leave "
            "the graph of one version with the values of another. Name a new target, or remove these first."
        )


def refuse_other_folder(target: Path, overwrite: bool) -> None:
    if overwrite and storage.list_names(target) and not WeightSearch().saved_model(target):
        raise WriteError(
            f"{target} is not a SavedModel, and replacing it would delete all it holds. Name a new folder."
        )


def _copy(source: Path, target: Path) -> None:
    storage.refuse_lfs_pointer(source)
    target.parent.mkdir(parents=True, exist_ok=True)
    size = storage.file_size(source)
    with target.open("wb") as stream:
        for offset in range(0, size, COPY_BYTES):
            stream.write(storage.read_range(source, offset, min(COPY_BYTES, size - offset)))


def write_assets(folder: Path, assets: Mapping[str, bytes | None]) -> None:
    for name, data in assets.items():
        if data is not None:
            path = asset_path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
