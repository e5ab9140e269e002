"""Tells a SavedModel's files from whatever else lies in its folder, such as keys, history and data."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfthaw.errors import TfthawError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.confinement import ASSETS_FOLDER, inside
from tfthaw.formats.model_files import ModelFile
from tfthaw.formats.paths.kinds import COMPANIONS, SAVED_MODEL_FILES
from tfthaw.graph.assets import read_assets, resolve_file
from tfthaw.graph.saved_values import SavedValues
from tfthaw.graph.walks import constants

_LINKED_FOLDERS = ("variables", ASSETS_FOLDER)  # by download caches
_OWN_FOLDERS = (*_LINKED_FOLDERS, "assets.extra", "debug")
_OWN_FILE = re.compile(
    "|".join(map(re.escape, (*SAVED_MODEL_FILES, *COMPANIONS, "debug/saved_model_debug_info.pb")))
    + r"|variables/checkpoint|variables/variables(\.index|(\.data)?-\d{5}-of-\d{5})?"
    + r"|assets(\.extra)?(/[^./][^/]*)+"
)


class Files(NamedTuple):
    own: list[Path]
    others: list[Path]  # files, and folders that were not entered


def sort_files(file: ModelFile) -> Files:
    files, named = Files([], []), set(_named_files(file))
    folders = [file.folder]
    for folder in folders:
        for name in storage.list_names(folder):
            path = folder / name
            relative = "/".join(path.relative_to(file.folder).parts)
            is_own = path in named or _OWN_FILE.fullmatch(relative)
            if relative in _OWN_FOLDERS and not storage.is_file(path) and _may_enter(path, file):
                folders.append(path)
            elif not is_own:
                files.others.append(path)
            elif storage.is_file(path):
                files.own.append(path)
            elif _may_enter(path, file):
                folders.append(path)
            else:
                raise UnsupportedError(f"{path} is a link to a folder or to nothing. Remove or replace it.")
    # Most web servers list no folders, and a file that the graph names may lie in one that was not entered.
    named.update(_read_by_graph(file, files.others))
    found = [p for p in sorted(named - {*files.own}) if storage.is_file(p, is_guess=p.name in COMPANIONS)]
    return Files([*files.own, *found], [path for path in files.others if path not in found])


def _may_enter(folder: Path, file: ModelFile) -> bool:
    """Each file behind a link is still checked with `belongs_to`."""
    is_link = storage.is_local(folder) and folder.is_symlink()
    return not is_link or folder in [file.folder / name for name in _LINKED_FOLDERS]


def _named_files(file: ModelFile) -> Iterator[Path]:
    yield file.path
    for graph in file.saved_model.meta_graphs:
        paths = (inside(file.folder / ASSETS_FOLDER, a.filename) for a in read_assets(graph, file.path))
        yield from filter(None, paths)
    if not storage.is_local(file.path):
        yield from (file.folder / name for name in COMPANIONS)
        checkpoint = SavedValues(file.weights).checkpoint
        yield from checkpoint.files if checkpoint else ()


def _read_by_graph(file: ModelFile, others: list[Path]) -> Iterator[Path]:
    """A graph may hold a vocabulary's path as a constant, without declaring an asset."""
    names = {path.name for path in others}
    for graph in file.saved_model.meta_graphs if names else ():
        for _, _, tensor in constants(graph.graph_def):
            for text in map(os.fsdecode, tensor.string_val if len(tensor.string_val) == 1 else ()):
                if not names.isdisjoint(storage.path_names(text)):
                    with suppress(TfthawError):
                        yield resolve_file(file.path, text, file.snapshot)


def carry_over(source: Path, target: Path) -> None:
    """Give a local file, link or folder a second name, with its permissions. Links are not followed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif source.is_dir():
        shutil.copytree(source, target, symlinks=True, copy_function=_link, dirs_exist_ok=True)
    else:
        _link(source, target)


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:  # a file of the model, in a folder that is not
        pass
    except OSError:  # the file system has no hard links
        shutil.copy2(source, target)
