"""Many models at a glance: a summary of each, headed by what decides whether it can leave TensorFlow."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from tfthaw.contained import CAN_CONTAIN
from tfthaw.cores import usable_cores
from tfthaw.errors import TfthawError
from tfthaw.formats import storage
from tfthaw.graph.naming.default_choice import signatures_by_preference
from tfthaw.inspect.finding import models_at
from tfthaw.inspect.model_summary import MetaGraphSummary, SpecSummary
from tfthaw.inspect.opening import Loaded, Opened, open_path
from tfthaw.inspect.summary import Summary, new_request, summarize_opened
from tfthaw.inspect.trial import try_export

if TYPE_CHECKING:
    from tfthaw.formats.ckpt.reader import Progress
    from tfthaw.formats.model_files import Tags
    from tfthaw.graph.bound_model import BoundModel
    from tfthaw.graph.naming.likely_ends import Endpoint

_WORTH_PROCESSES = 4  # models
_MAX_PROCESSES = 8  # each holds a model's weights


class Overview(Summary):
    release: str  # of what wrote it, if the file says
    bytes: int
    signature: str | None  # the one that the following are about; None for a graph's likely outputs
    inputs: dict[str, SpecSummary]
    outputs: dict[str, SpecSummary]
    runs: bool
    obstacles: list[str]
    exports: bool  # to ONNX
    export_options: list[str]  # those that `convert` needs for it
    export_obstacle: str
    hazards: list[str]  # ops


def survey(
    models: storage.PathLike | Loaded | Iterable[storage.PathLike | Loaded],
    tags: Tags = None,
    *,
    only: Collection[str] | None = None,
    match: str = "",
    values: bool = False,
    custom_layers: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> list[Overview]:
    """What `tfthaw show A B --json` prints: an entry for each model, and for each model in a folder.

    An entry is the model's summary, with whether it runs and exports. An unreadable one has `problems`.
    """
    new_request(only, match, values)  # a wrong argument is no model's problem
    given = [models] if isinstance(models, str | os.PathLike | Loaded) else list(models)
    found = [one for item in given for one in ([item] if isinstance(item, Loaded) else models_at(item))]
    jobs = [partial(_overview, item, tags, only, match, values, custom_layers) for item in found]
    is_forked = (
        CAN_CONTAIN
        and len(jobs) >= _WORTH_PROCESSES
        and all(not isinstance(item, Loaded) and storage.is_local(item) for item in found)
    )
    entries = []
    for entry in _in_processes(jobs) if is_forked else (job() for job in jobs):
        entries.append(entry)
        if progress:
            progress(len(entries), len(jobs))
    return entries


_inherited: list[
    Callable[[], Overview]
] = []  # in a worker: jobs, which may hold functions that do not pickle


def _do_inherited(position: int) -> Overview:
    return _inherited[position]()


def _in_processes(jobs: list[partial[Overview]]) -> Iterator[Overview]:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    import tfthaw.compile.export  # noqa: F401  # else the trial of each model would load these again
    from tfthaw.ops.registry import all_ops

    all_ops()
    count = min(usable_cores(), len(jobs), _MAX_PROCESSES)
    pool = ProcessPoolExecutor(count, get_context("fork"), lambda: _inherited.extend(jobs))
    try:
        with warnings.catch_warnings(action="ignore"):  # of other threads, which the workers do not need
            entries = pool.map(_do_inherited, range(len(jobs)))
        yield from entries
    finally:
        pool.shutdown(cancel_futures=True)


def _overview(
    item: storage.PathLike | Loaded,
    tags: Tags,
    only: Collection[str] | None,
    match: str,
    values: bool,
    custom_layers: Mapping[str, Any] | None,
) -> Overview:
    request = new_request(only, match, values)
    try:
        opened = open_path(item, tags, custom_layers=custom_layers)
        summary = summarize_opened(opened, request)
    except TfthawError as error:
        opened = Opened([], None, None)
        summary = Summary(
            path=str(item),
            kind="unreadable",
            graph_file=None,
            meta_graphs=[],
            checkpoint=None,
            problems=[str(error)],
        )
    entry = Overview(
        **summary,
        release=summary.get("written_by", ""),
        bytes=opened.size,
        signature=None,
        inputs={},
        outputs={},
        runs=False,
        obstacles=["it has no graph"] * (summary["kind"] == "checkpoint"),
        exports=False,
        export_options=[],
        export_obstacle="",
        hazards=[],
    )
    graphs = summary["meta_graphs"]
    if match or not {"signatures", "hazards"} <= set(request.sections):
        graphs = graphs and summarize_opened(opened, new_request(["signatures", "hazards"]))["meta_graphs"]
    if graphs:
        hazards = (hazard for graph in graphs for hazard in graph.get("hazards", ()))
        entry["hazards"] = list(dict.fromkeys(hazard["op"] for hazard in hazards if not hazard["is_saver"]))
        position = next((n for n, graph in enumerate(graphs) if graph["tags"] == ["serve"]), 0)
        _add_verdicts(entry, graphs[position], opened.models[position], opened.is_loaded)
    return entry


def _add_verdicts(entry: Overview, graph: MetaGraphSummary, model: BoundModel, is_loaded: bool) -> None:
    if version := graph["tensorflow_version"]:
        entry["release"] = entry["release"] or f"TensorFlow {version}"
    arguments: dict[str, Any]
    if callables := graph.get("signatures") or graph.get("functions"):
        entry["signature"] = name = (signatures_by_preference(model) or list(callables))[0]
        chosen, arguments = callables[name], {"signature": name}
        entry["inputs"], entry["outputs"], entry["obstacles"] = (
            chosen["inputs"],
            chosen["outputs"],
            chosen["obstacles"],
        )
    else:
        entry["inputs"], entry["outputs"] = (
            _specs(graph.get("likely_inputs")),
            _specs(graph.get("likely_outputs")),
        )
        entry["obstacles"] = graph.get("obstacles", ["it has no signature and no likely output"])
        arguments = {"inputs": list(entry["inputs"]), "outputs": list(entry["outputs"])}
    entry["runs"] = not entry["obstacles"]
    if entry["runs"]:
        entry["export_options"], entry["export_obstacle"] = try_export(model, arguments, is_loaded)
        entry["exports"] = not entry["export_obstacle"]


def _specs(endpoints: list[Endpoint] | None) -> dict[str, SpecSummary]:
    return {
        item["tensor"]: SpecSummary(
            dtype=item["dtype"], shape=item["shape"], kind="dense", tensors=(item["tensor"],)
        )
        for item in endpoints or ()
    }
