"""The files that a graph reads, and the rule that keeps it inside its own folder."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from tfthaw.errors import NotFoundError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.meta_graphs import collection_messages
from tfthaw.formats.snapshot import Snapshot
from tfthaw.proto import AssetFileDef, MetaGraphDef

ASSETS_FOLDER = "assets"
# The second is a SessionBundle's. Its AssetFile has the wire format of an AssetFileDef.
ASSET_COLLECTIONS = ("saved_model_assets", "serving_assets")
_DIGEST = re.compile(r"[0-9a-f]{30}")  # how Hugging Face, DVC and git-annex name what they store


@dataclass(frozen=True)
class Asset:
    """A file in the model's assets folder, and the tensor that is fed its path."""

    filename: str
    tensor: str
    path: Path | None  # None if the name, or a link, leads out of the folder

    def __repr__(self) -> str:
        return f"<Asset {self.filename!r} feeds {self.tensor!r}>"


def asset_file_defs(meta_graph: MetaGraphDef) -> list[AssetFileDef]:
    return list(meta_graph.asset_file_def) or [
        item for key in ASSET_COLLECTIONS for item in collection_messages(meta_graph, key, AssetFileDef)
    ]


def read_assets(meta_graph: MetaGraphDef, graph_file: Path) -> list[Asset]:
    def path(name: str) -> Path | None:
        file = inside(graph_file.parent / ASSETS_FOLDER, name)
        return file if file is not None and belongs_to(graph_file, file) else None

    return [Asset(a.filename, a.tensor_info.name, path(a.filename)) for a in asset_file_defs(meta_graph)]


def belongs_to(graph_file: Path, file: Path) -> bool:
    """Whether a file in a model's folder is the model's own, once symbolic links are followed.

    An archive can bring along a link to any path that its author can guess. A store's links are told from
    those by a digest for a name, or by leading to the same separate tree as the link for the graph.
    """
    if not storage.is_local(file):
        return True
    folder, graph, target = (Path(os.path.realpath(path)) for path in (graph_file.parent, graph_file, file))
    if _DIGEST.search(target.name):
        return True
    if target.is_relative_to(folder):
        inner = target.relative_to(folder).parts
        return inner == file.relative_to(graph_file.parent).parts or not _is_hidden(inner)
    store = next((parent for parent in graph.parents if target.is_relative_to(parent)), folder)
    return not folder.is_relative_to(store) and not _is_hidden(target.relative_to(store).parts)


def refuse_foreign_link(graph_file: Path, file: Path) -> None:
    if not belongs_to(graph_file, file):
        raise UnsupportedError(
            f"{file} is a link to {os.path.realpath(file)}, which is outside the model's own files. "
            "If you trust it, put a copy in place of the link."
        )


def _is_hidden(parts: Sequence[str]) -> bool:
    """A model may lie beside keys and settings, such as `.git/config`. Kubernetes keeps data in `..data`."""
    return any(re.match(r"\.[^.]", part) for part in parts) and parts[0] != ASSETS_FOLDER


def inside(folder: Path, name: str) -> Path | None:
    """The path of a relative name within a folder, or None if the name could lead elsewhere, in a URL too."""
    parts = storage.path_names(name)
    if not parts or ".." in storage.path_names(unquote(name)) or "\0" in name or re.match(r"[/\\]", name):
        return None
    # On Windows, joining a part such as `C:` would start again from that drive.
    return None if any(part[1:2] == ":" for part in parts) else folder.joinpath(*parts)


def resolve_file(graph_file: Path, name: str, snapshot: Snapshot) -> Path:
    """The file in the model's folder that a name in its graph stands for.

    A name from before the export, or from another machine, finds the file of the same base name there.
    """
    folder = graph_file.parent
    relative = name.removeprefix(folder_prefix(folder))
    base_name = "".join(storage.path_names(name)[-1:])
    direct = None if _is_hidden(storage.path_names(relative)) else inside(folder, relative)
    nearby = [
        inside(folder / ASSETS_FOLDER, base_name),
        None if base_name[:1] == "." else inside(folder, base_name),
    ]
    for candidate in (direct, *nearby):
        if candidate is not None and (
            snapshot.has(candidate) or storage.is_file(candidate, is_guess=candidate.parent == folder)
        ):
            refuse_foreign_link(graph_file, candidate)
            return candidate
    if direct is not None:
        raise NotFoundError(f"The model reads {direct}, which is missing. Copy the model's assets too.")
    raise UnsupportedError(
        f"The model asks for {name!r}, which is outside its own files. If you trust it, copy that file to "
        f"{folder / ASSETS_FOLDER}."
    )


def folder_prefix(folder: Path) -> str:
    """How the paths that are fed to a graph begin."""
    return str(folder).rstrip("/") + "/"
