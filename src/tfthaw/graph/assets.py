"""The files that a graph reads, and the rule that keeps it inside its own folder."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tfthaw.errors import NotFoundError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.meta_graphs import collection_messages
from tfthaw.proto import AssetFileDef, MetaGraphDef

ASSETS_FOLDER = "assets"
# The second is a SessionBundle's. Its AssetFile has the wire format of an AssetFileDef.
ASSET_COLLECTIONS = ("saved_model_assets", "serving_assets")


@dataclass(frozen=True)
class Asset:
    """A file in the model's assets folder, and the tensor that is fed its path."""

    filename: str
    tensor: str
    path: Path | None  # None if the name leads out of the folder

    def __repr__(self) -> str:
        return f"<Asset {self.filename!r} feeds {self.tensor!r}>"


def asset_file_defs(meta_graph: MetaGraphDef) -> list[AssetFileDef]:
    return list(meta_graph.asset_file_def) or [
        item for key in ASSET_COLLECTIONS for item in collection_messages(meta_graph, key, AssetFileDef)
    ]


def read_assets(meta_graph: MetaGraphDef, folder: Path) -> list[Asset]:
    return [
        Asset(item.filename, item.tensor_info.name, inside(folder / ASSETS_FOLDER, item.filename))
        for item in asset_file_defs(meta_graph)
    ]


def inside(folder: Path, name: str) -> Path | None:
    """The path of a relative name within a folder, or None if the name could lead elsewhere."""
    parts = _parts(name)
    if not parts or ".." in parts or "\0" in name or re.match(r"[/\\]", name):
        return None
    # On Windows, joining a part such as `C:` would start again from that drive.
    return None if any(part[1:2] == ":" for part in parts) else folder.joinpath(*parts)


def resolve_file(folder: Path, name: str, *, owns_folder: bool) -> Path:
    """The file in the model's folder that a name in its graph stands for.

    A name from before the export, or from another machine, finds the file of the same base name there.
    """
    relative = name.removeprefix(folder_prefix(folder))
    base_name = "".join(_parts(name)[-1:])
    direct = inside(folder, relative)
    if not owns_folder and any(part.startswith(".") for part in _parts(relative)):
        direct = None  # a lone graph may lie in a home folder, beside keys and settings
    nearby = [
        inside(folder / ASSETS_FOLDER, base_name),
        None if base_name[:1] == "." else inside(folder, base_name),
    ]
    for candidate in (direct, *nearby):
        if candidate is not None and storage.is_file(candidate):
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


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
