"""From a path as people give it to the files of one checkpoint."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfthaw.errors import FormatError, InputError, NotFoundError
from tfthaw.formats import storage
from tfthaw.formats.ckpt.bundle import index_path
from tfthaw.formats.ckpt.table import MAGIC
from tfthaw.formats.foreign import refuse_foreign
from tfthaw.wording import listed

_V2_FILE = re.compile(r"(.*)\.(index|data-\d{5}-of-\d{5})", re.DOTALL)
_V1_SHARD = re.compile(r"(.*)(?<!\.data)-(?:\d{5}|\?{5})-of-(\d{5}|\?{5})", re.DOTALL)
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt", "tfhub_module.pb")
_MAX_SNIFFED_FILES = 100  # a V1 checkpoint can have any name, so only its last bytes tell


@dataclass(frozen=True)
class Location:
    prefix: Path
    index: Path | None = None  # of a V2 checkpoint
    v1_files: Sequence[Path] = ()


def locate(path: Path) -> Location:
    """The checkpoint that a prefix, one of its files, a folder, a SavedModel or a .meta file stands for."""
    if not path.name and storage.is_local(path):
        path = path.absolute()
    if found := _v2_at(path):
        return found
    if match := _V2_FILE.fullmatch(path.name):
        prefix = path.parent / match[1]
        if found := _v2_at(prefix) if match[1] else _unnamed_in(prefix):
            return found
        if storage.is_file(path):
            raise _no_index(prefix)
    if path.name.endswith(".meta") and (found := at_prefix(path.parent / path.name.removesuffix(".meta"))):
        return found
    if found := _v1_at(path):
        return found
    if storage.is_file(path):
        return _from_other_file(path)
    if found := _in_folder(path):
        return found
    raise _nothing_at(path)


def at_prefix(prefix: Path) -> Location | None:
    """The checkpoint with exactly this prefix, if there is one."""
    return _v2_at(prefix) or _v1_at(prefix)


def _v2_at(prefix: Path) -> Location | None:
    return Location(prefix, index_path(prefix)) if storage.is_file(index_path(prefix)) else None


def _unnamed_in(folder: Path) -> Location | None:
    """Given `folder/` as a prefix, TensorFlow writes `folder/.index`."""
    return Location(folder, folder / ".index") if storage.is_file(folder / ".index") else None


def _v1_at(path: Path) -> Location | None:
    match = _V1_SHARD.fullmatch(path.name)
    if not match and storage.is_file(path):
        return Location(path, v1_files=[path]) if _is_table(path) else None
    stem = match[1] if match else path.name
    if match and match[2].isdigit():
        counts = {match[2]}
    else:
        shards = map(
            _V1_SHARD.fullmatch, storage.list_names(path.parent) if storage.is_local(path) or match else ()
        )
        counts = {shard[2] for shard in shards if shard and shard[1] == stem and shard[2].isdigit()}
    patterns = [path.parent / f"{stem}-?????-of-{count}" for count in sorted(counts)]
    if len(counts) != 1:
        return _only(path, patterns) if counts else None
    (count,) = counts
    files = [path.parent / f"{stem}-{number:05}-of-{count}" for number in range(int(count))]
    missing = next((file for file in files if not storage.is_file(file)), None)
    if files and not missing:
        return Location(path.parent / stem, v1_files=files)
    if not {file.name for file in files}.isdisjoint(storage.list_names(path.parent)):
        raise NotFoundError(f"The shard {missing} is missing. Copy all {len(files)} files of the checkpoint.")
    return None


def _is_table(file: Path) -> bool:
    size = storage.file_size(file)
    return size >= len(MAGIC) and storage.read_range(file, size - len(MAGIC), len(MAGIC)) == MAGIC


def _from_other_file(file: Path) -> Location:
    from tfthaw.formats.ckpt.state import STATE_FILE

    storage.refuse_lfs_pointer(file)
    if file.name in _SAVED_MODEL_FILES:
        return _of_saved_model(file.parent)
    if file.name == STATE_FILE or storage.read_range(file, 0, 64).startswith(b"model_checkpoint_path:"):
        return _from_state(file)
    if file.name.endswith(".meta"):
        raise NotFoundError(
            f"{file} has no checkpoint beside it. It holds only the graph; the values are in "
            f"{index_path(file.parent / file.stem).name} and its .data files."
        )
    refuse_foreign(file)
    if file.suffix in (".pb", ".pbtxt"):
        raise FormatError(
            f"{file} is not a TensorFlow checkpoint. A graph holds no variables' values: give the "
            "checkpoint that goes with it. `tfthaw show --only constants` lists a frozen graph's weights."
        )
    raise FormatError(
        f"{file} is not a TensorFlow checkpoint, or is cut short. "
        "Give a checkpoint's prefix or one of its files, a folder, a SavedModel or a .meta file."
    )


def _of_saved_model(folder: Path) -> Location:
    prefix = folder / "variables" / "variables"
    if found := at_prefix(prefix):
        return found
    raise NotFoundError(
        f"The SavedModel {folder} has no checkpoint: {index_path(prefix)} is missing. "
        "If the model has variables, copy its variables folder too."
    )


def _from_state(file: Path) -> Location:
    from tfthaw.formats.ckpt.state import base_name, places, read_state

    named = read_state(file).model_checkpoint_path
    find = _unnamed_in if base_name(named) in ("", ".") else at_prefix
    for names in places(named, str(file.parent)):
        if (names or find is _unnamed_in) and (found := find(file.parent.joinpath(*names))):
            return found
    others = _prefixes(file.parent, storage.list_names(file.parent))
    advice = f"Give one that is: {listed(others)}." if others else "Copy it there, or give its own path."
    raise NotFoundError(f"{file} names the checkpoint {named!r}, which is not in that folder. {advice}")


def _in_folder(folder: Path) -> Location | None:
    from tfthaw.formats.ckpt.state import STATE_FILE

    if any(storage.is_file(folder / name) for name in _SAVED_MODEL_FILES):
        return _of_saved_model(folder)
    if storage.is_file(folder / STATE_FILE) and not _is_table(folder / STATE_FILE):
        return _from_state(folder / STATE_FILE)
    if found := _unnamed_in(folder):
        return found
    names = storage.list_names(folder)
    if prefixes := _prefixes(folder, names):
        return _only(folder, prefixes)
    if "variables" in names and (found := at_prefix(folder / "variables" / "variables")):
        return found
    # As in TensorFlow Serving, the highest number is the current version.
    for version in sorted(filter(str.isdecimal, names), key=int, reverse=True):
        if any(storage.is_file(folder / version / name) for name in _SAVED_MODEL_FILES):
            return _of_saved_model(folder / version)
        if prefixes := _prefixes(folder / version, storage.list_names(folder / version)):
            return _in_folder(folder / version)
    return None


def _prefixes(folder: Path, names: list[str]) -> list[Path]:
    names = [name for name in names if not name.startswith(".")]  # unfinished writes, and macOS's `._` files
    stems = {match[1] for name in names if (match := _V2_FILE.fullmatch(name) or _V1_SHARD.fullmatch(name))}
    if not stems and len(names) <= _MAX_SNIFFED_FILES:
        stems = {name for name in names if storage.is_file(folder / name) and _is_table(folder / name)}
    return [folder / stem for stem in sorted(stems)]


def _only(path: Path, prefixes: list[Path]) -> Location:
    if len(prefixes) > 1:
        raise InputError(
            f"{path} stands for {len(prefixes)} checkpoints. Give one of them: {listed(prefixes)}."
        )
    if found := at_prefix(prefixes[0]):
        return found
    raise _no_index(prefixes[0])


def _no_index(prefix: Path) -> NotFoundError:
    return NotFoundError(
        f"{index_path(prefix)} is missing. A checkpoint's .data files cannot be read without it."
    )


def _nothing_at(path: Path) -> NotFoundError:
    if storage.is_local(path):
        if path.is_dir():
            return NotFoundError(
                f"The folder {path} holds no checkpoint. Give the folder that has the .index file."
            )
        nearby = _prefixes(path.parent, storage.list_names(path.parent))
        if path in nearby:
            return _no_index(path)
        if nearby:
            return NotFoundError(f"There is no checkpoint at {path}. That folder has: {listed(nearby)}.")
    return NotFoundError(f"There is no checkpoint at {path}. Check the path, and your access to it.")
