"""What is in a model or checkpoint, as plain data. `tfthaw show` prints it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from tfthaw.dtypes import Array
from tfthaw.errors import InputError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.inspect.object_tree import ObjectRow, checkpoint_tree, matching_objects
from tfthaw.inspect.opening import Loaded, Opened, open_path
from tfthaw.inspect.tensors import TensorRow, preview, stored_row, total

if TYPE_CHECKING:
    from tfthaw.formats.model_files import Tags
    from tfthaw.inspect.model_summary import MetaGraphSummary

SECTIONS = (
    *("signatures", "hazards", "layers", "variables", "constants", "forests", "assets"),
    *("objects", "ops", "nodes", "tensors", "iterators"),
)


class IteratorSummary(TypedDict):
    key: str
    layout: str
    values: dict[str, str]


class CheckpointSummary(TypedDict):
    prefix: str
    version: int
    files: list[str]
    tensor_count: int
    parameters: int
    bytes: int
    tensors: NotRequired[list[TensorRow]]
    objects: NotRequired[list[ObjectRow]]
    iterators: NotRequired[list[IteratorSummary]]


class Summary(TypedDict):
    path: str
    kind: str
    container: NotRequired[str]  # these two are for a Keras or TensorFlow.js file
    written_by: NotRequired[str]
    layers: NotRequired[list[dict[str, Any]]]  # the fields of each LayerRow
    graph_file: str | None
    meta_graphs: list[MetaGraphSummary]
    checkpoint: CheckpointSummary | None
    problems: list[str]  # those met on the way; `verify` looks for all


@dataclass
class Request:
    """What to put in a summary, and the faults met while making it."""

    sections: Collection[str]
    matches: Callable[[str], object]
    values: bool
    names_sections: bool
    is_loaded: bool = False
    problems: list[str] = field(default_factory=list)
    start: os.times_result = field(default_factory=os.times)

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except TfthawError as error:
            self.problems.append(str(error))

    def selected(self, rows: list[TensorRow], read: Callable[[str], Array]) -> list[TensorRow]:
        rows = [row for row in rows if any(map(self.matches, (row["name"], *row.get("keys", ()))))]
        for row in rows if self.values else ():
            if row.get("has_value", True):
                with self.noting_problems():
                    row["value"] = preview(read(row["name"]))
        return rows


def summarize(
    path: storage.PathLike | Loaded,
    tags: Tags = None,
    *,
    only: Collection[str] | None = None,
    match: str = "",
    values: bool = False,
    checkpoint: storage.PathLike | None = None,
    custom_layers: Mapping[str, Any] | None = None,
) -> Summary:
    """What `tfthaw show --json` prints, for a path or a loaded model.

    `only` names sections; the default is all but "nodes". `match` is a regular expression that names
    must contain. With `values`, each tensor comes with a preview of its values.
    """
    request = new_request(only, match, values)
    return summarize_opened(
        open_path(path, tags, checkpoint=checkpoint, custom_layers=custom_layers), request
    )


def new_request(only: Collection[str] | None, match: str = "", values: bool = False) -> Request:
    return Request(_sections(only), _search(match), values, names_sections=only is not None)


def summarize_opened(opened: Opened, request: Request) -> Summary:
    models, stored, graph_file, request.is_loaded = opened
    origin = models[0].file.origin if models else None
    summary = Summary(
        path=str(models[0].path if models else stored.prefix if stored is not None else graph_file),
        kind="keras" if origin else models[0].file.kind if models else "checkpoint",
        graph_file=None if graph_file is None else str(graph_file),
        meta_graphs=[],
        checkpoint=None if stored is None else _summarize_checkpoint(stored, request),
        problems=[],
    )
    if origin:
        summary["container"], summary["written_by"] = origin.container, origin.writer
    if models:
        from tfthaw.inspect.model_summary import find_layers, summarize_meta_graph

        summary["meta_graphs"] = [summarize_meta_graph(model, request) for model in models]
        with request.noting_problems():
            if "layers" in request.sections and (layers := find_layers(models, request)) is not None:
                summary["layers"] = [row._asdict() for row in layers]
    summary["problems"] = list(dict.fromkeys(request.problems))
    return summary


def _sections(only: Collection[str] | None) -> Collection[str]:
    if only is None:
        return set(SECTIONS) - {"nodes"}
    only = [only] if isinstance(only, str) else only
    for name in only:
        if name not in SECTIONS:
            raise InputError(f"There is no section {name!r}. Choose from: {', '.join(SECTIONS)}.")
    return only


def _search(pattern: str) -> Callable[[str], object]:
    try:
        return re.compile(pattern).search
    except re.error as error:
        raise InputError(
            f"{pattern!r} is not a regular expression: {error}. Put a backslash before a literal bracket."
        ) from None


def _summarize_checkpoint(checkpoint: Checkpoint, request: Request) -> CheckpointSummary:
    rows = {key: stored_row(checkpoint, key) for key in checkpoint}
    parameters, size = total(rows.values())
    summary = CheckpointSummary(
        prefix=str(checkpoint.prefix),
        version=checkpoint.version,
        files=[file.name for file in checkpoint.files],
        tensor_count=len(rows),
        parameters=parameters,
        bytes=size,
    )
    with request.noting_problems():
        for file in checkpoint.files if size else ():
            storage.refuse_lfs_pointer(file)
    if "tensors" in request.sections:
        summary["tensors"] = request.selected(list(rows.values()), checkpoint.view)
    if "objects" in request.sections:
        with request.noting_problems():
            tree = checkpoint_tree(checkpoint.objects, rows) if checkpoint.objects else []
            summary["objects"] = matching_objects(tree, request.matches)
    if "iterators" in request.sections:
        summary["iterators"] = []
        # Asking for the iterators loads NumPy, so first see whether there can be any.
        if any(row["dtype"] == "variant" or key.startswith("Iterator:") for key, row in rows.items()):
            with request.noting_problems():
                summary["iterators"] = list(_iterators(checkpoint, request))
    return summary


def _iterators(checkpoint: Checkpoint, request: Request) -> Iterator[IteratorSummary]:
    for key, state in checkpoint.iterators.items():
        names = list(state) if request.matches(key) else list(filter(request.matches, state))
        if names:
            values = {name: preview(state[name]) for name in names}
            yield IteratorSummary(key=key, layout=state.layout, values=values)
