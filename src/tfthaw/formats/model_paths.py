"""From a path as people give it to the file that holds a model's graph."""

from __future__ import annotations

import re
from pathlib import Path

from tfthaw.errors import InputError, NotFoundError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.ckpt.locate import locate
from tfthaw.formats.foreign import is_flat, refuse_foreign
from tfthaw.wording import listed

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
HUB_MARKER = "tfhub_module.pb"
FINGERPRINT = "fingerprint.pb"
GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")

COMPANIONS = (HUB_MARKER, FINGERPRINT, "keras_metadata.pb")
_CHECKPOINT_FILE = re.compile(r"checkpoint|.*\.(index|data-\d{5}-of-\d{5})|.*-[\d?]{5}-of-\d{5}", re.DOTALL)


def locate_model(path: Path) -> Path:
    """The saved_model.pb, graph or .meta file that a path stands for."""
    if found := find_model(path):
        return found
    if is_flat(path) and storage.is_file(path):
        refuse_foreign(path)
    if prefix := _checkpoint_prefix(path):
        raise InputError(
            f"{path} is a checkpoint: it holds values, but no graph, and there is no {prefix.name}.meta "
            "beside it. Open it with tfthaw.load_checkpoint or `tfthaw show`."
        )
    if storage.list_names(path):
        raise NotFoundError(
            f"{path} holds no saved_model.pb, graph or .meta file. Give the folder that does."
        )
    raise NotFoundError(f"There is no model at {path}. Check the path.")


def find_model(path: Path) -> Path | None:
    """As `locate_model`, but None if the path is a checkpoint without a graph, or nothing."""
    if not storage.is_file(path):
        return _in_folder(path) or _of_checkpoint(path)
    if is_flat(path):
        return None
    if path.name in COMPANIONS and (found := saved_model_file(path.parent)):
        return found
    if path.suffix not in GRAPH_SUFFIXES and (
        _CHECKPOINT_FILE.fullmatch(path.name) or _checkpoint_prefix(path)
    ):
        return _of_checkpoint(path)
    refuse_foreign(path)
    return path


def names_model(path: Path) -> bool:
    """Whether a path means a whole model, and not just a checkpoint, which may be a model's."""
    if path.suffix in GRAPH_SUFFIXES and storage.is_file(path):
        return True
    if (prefix := _checkpoint_prefix(path)) is None:
        return find_model(path) is not None
    return (
        path not in (prefix, prefix.parent)
        and not storage.is_file(path)
        and prefix.parent.name == "variables"
    )


def saved_model_file(folder: Path) -> Path | None:
    return next((folder / name for name in SAVED_MODEL_FILES if storage.is_file(folder / name)), None)


def _in_folder(folder: Path) -> Path | None:
    if found := saved_model_file(folder):
        return found
    names = [name for name in storage.list_names(folder) if not name.startswith(".")]
    # As in TensorFlow Serving, the highest number is the current version.
    for version in sorted(filter(str.isdecimal, names), key=int, reverse=True):
        if found := saved_model_file(folder / version) or _of_checkpoint(folder / version):
            return found
    if found := _of_checkpoint(folder):
        return found
    candidates = [folder / name for name in names if name.endswith(GRAPH_SUFFIXES)]
    candidates = [file for file in candidates if storage.is_file(file)]
    if not candidates and storage.is_local(folder):
        candidates = [file for name in names if (file := saved_model_file(folder / name))]
    if len(candidates) > 1:
        raise InputError(f"{folder} holds {len(candidates)} models. Give one of them: {listed(candidates)}.")
    if candidates:
        return find_model(candidates[0])
    for name in names:
        if name.endswith((".h5", ".keras", ".tflite", ".cpb")) and not _checkpoint_prefix(folder):
            refuse_foreign(folder / name)
    return None


def _of_checkpoint(path: Path) -> Path | None:
    prefix = _checkpoint_prefix(path) or path
    for folder in (prefix.parent, prefix):
        if folder.name == "variables" and (found := saved_model_file(folder.parent)):
            return found
    meta = storage.with_ending(prefix, ".meta")
    return meta if storage.is_file(meta) else None


def _checkpoint_prefix(path: Path) -> Path | None:
    try:
        return locate(path).prefix
    except TfthawError:  # whoever opens the checkpoint is told why
        return None
