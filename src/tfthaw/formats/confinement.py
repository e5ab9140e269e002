"""The rule that keeps what a model reads inside its own folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from tfthaw.errors import UnsupportedError
from tfthaw.formats import storage

ASSETS_FOLDER = "assets"
_DIGEST = re.compile(r"[0-9a-f]{30}")  # how Hugging Face, DVC and git-annex name what they store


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
        return inner == file.relative_to(graph_file.parent).parts or not is_hidden(inner)
    store = next((parent for parent in graph.parents if target.is_relative_to(parent)), folder)
    return not folder.is_relative_to(store) and not is_hidden(target.relative_to(store).parts)


def refuse_foreign_link(graph_file: Path, file: Path) -> None:
    if not belongs_to(graph_file, file):
        raise UnsupportedError(
            f"{file} is a link to {os.path.realpath(file)}, which is outside the model's own files. "
            "If you trust it, put a copy in place of the link."
        )


def is_hidden(parts: Sequence[str]) -> bool:
    """A model may lie beside keys and settings, such as `.git/config`. Kubernetes keeps data in `..data`."""
    return any(re.match(r"\.[^.]", part) for part in parts) and parts[0] != ASSETS_FOLDER


def inside(folder: Path, name: str) -> Path | None:
    """The path of a relative name within a folder, or None if the name could lead elsewhere, in a URL too."""
    parts = storage.path_names(name)
    if not parts or ".." in storage.path_names(unquote(name)) or "\0" in name or re.match(r"[/\\]", name):
        return None
    # On Windows, joining a part such as `C:` would start again from that drive.
    return None if any(part[1:2] == ":" for part in parts) else folder.joinpath(*parts)
