"""The files that a graph reads."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tfthaw.errors import InputError, NotFoundError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.confinement import ASSETS_FOLDER, belongs_to, inside, is_hidden, refuse_foreign_link
from tfthaw.formats.meta_graphs import collection_messages
from tfthaw.formats.snapshot import Snapshot
from tfthaw.proto import AssetFileDef, MetaGraphDef

# The second is a SessionBundle's. Its AssetFile has the wire format of an AssetFileDef.
ASSET_COLLECTIONS = ("saved_model_assets", "serving_assets")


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


def resolve_file(graph_file: Path, name: str, snapshot: Snapshot) -> Path:
    """The file in the model's folder that a name in its graph stands for.

    A name from before the export, or from another machine, finds the file of the same base name there.
    """
    folder = graph_file.parent
    relative = name.removeprefix(folder_prefix(folder))
    base_name = "".join(storage.path_names(name)[-1:])
    direct = None if is_hidden(storage.path_names(relative)) else inside(folder, relative)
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


def asset_path(folder: Path, name: str) -> Path:
    path = inside(folder / ASSETS_FOLDER, name)
    if path is None:
        raise InputError(
            f"{name!r} cannot name an asset. Give a name inside the assets folder, without `..`."
        )
    return path


def asset_bytes(content: storage.PathLike | bytes) -> bytes:
    return content if isinstance(content, bytes) else storage.read_file(storage.as_path(content))
