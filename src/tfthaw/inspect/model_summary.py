"""The summary of one meta graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NotRequired, TypedDict

from tfthaw.formats import storage
from tfthaw.formats.shapes import Shape
from tfthaw.formats.tensors import to_array
from tfthaw.graph.assets import Asset
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.naming.likely_ends import Endpoint, likely_endpoints
from tfthaw.graph.saved_functions import SavedFunction, saved_functions
from tfthaw.graph.signatures import Signature, TensorSpec
from tfthaw.graph.walks import bodies, constants, count_nodes, count_ops, full_name
from tfthaw.inspect.forests import ForestSummary, find_forests
from tfthaw.inspect.hazards import Hazard, find_hazards
from tfthaw.inspect.object_tree import ObjectRow, matching_objects, model_tree
from tfthaw.inspect.tensors import TensorRow, constant_row, variable_row
from tfthaw.inspect.trial import FeatureSummary, Trial, try_requests

if TYPE_CHECKING:
    from tfthaw.formats.keras.origin import LayerRow
    from tfthaw.inspect.summary import Request

MAX_TRIED_ALONE = 16  # likely outputs, if they cannot run together


class SpecSummary(TypedDict):
    dtype: str | None
    shape: Shape
    kind: str
    tensors: tuple[str, ...]
    features: NotRequired[dict[str, FeatureSummary]]  # of an input that takes tf.Example records


class SignatureSummary(TypedDict):
    method: str
    inputs: dict[str, SpecSummary]
    outputs: dict[str, SpecSummary]
    runs: bool
    obstacles: list[str]


class AssetSummary(TypedDict):
    filename: str
    tensor: str
    bytes: int | None  # None if the file is missing, or its name leads out of the folder


class NodeSummary(TypedDict):
    name: str
    op: str
    inputs: list[str]


class MetaGraphSummary(TypedDict):
    tags: list[str]
    tensorflow_version: str
    producer: int
    node_count: int
    function_count: int
    signatures: NotRequired[dict[str, SignatureSummary]]
    functions: NotRequired[dict[str, SignatureSummary]]  # of a TF2 export without signatures
    likely_inputs: NotRequired[list[Endpoint]]
    likely_outputs: NotRequired[list[Endpoint]]
    runs: NotRequired[bool]  # these three are about all the likely outputs together
    obstacles: NotRequired[list[str]]
    features: NotRequired[dict[str, dict[str, FeatureSummary]]]  # by likely input
    hazards: NotRequired[list[Hazard]]
    variables: NotRequired[list[TensorRow]]
    why_no_values: NotRequired[str]
    constants: NotRequired[list[TensorRow]]
    forests: NotRequired[list[ForestSummary]]
    assets: NotRequired[list[AssetSummary]]
    objects: NotRequired[list[ObjectRow]]
    ops: NotRequired[dict[str, int]]
    nodes: NotRequired[list[NodeSummary]]


def summarize_meta_graph(model: BoundModel, request: Request) -> MetaGraphSummary:
    info, graph = model.meta_graph.meta_info_def, model.meta_graph.graph_def
    summary = MetaGraphSummary(
        tags=list(info.tags),
        tensorflow_version=info.tensorflow_version,
        producer=graph.versions.producer,
        node_count=count_nodes(graph),
        function_count=len(graph.library.function),
    )
    for section, add in _SECTIONS.items():
        if section in request.sections:
            with request.noting_problems():
                add(summary, model, request)
    return summary


def _add_signatures(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    summary["signatures"] = _callables(model.signatures, model, request)
    if model.signatures:
        return
    if model.meta_graph.object_graph_def.nodes:
        # The root's own functions: with those of every layer there would be hundreds to compile.
        own = {edge.local_name for edge in model.meta_graph.object_graph_def.nodes[0].children}
        own.add("__call__")  # the root may itself be a function
        found = saved_functions(model.meta_graph)
        functions = {name: found[name] for name in found if name.partition("[")[0] in own}
        summary["functions"] = _callables(functions, model, request)
    else:
        _add_likely_endpoints(summary, model, request)


def _callables(
    callables: Mapping[str, Signature | SavedFunction], model: BoundModel, request: Request
) -> dict[str, SignatureSummary]:
    names = list(filter(request.matches, callables))
    if not names:
        return {}
    summaries = {}
    trials = try_requests(model, [{"signature": name} for name in names], request.start, request.is_loaded)
    for name, trial in zip(names, trials, strict=True):
        item = callables[name]
        summaries[name] = SignatureSummary(
            method=item.method_name if isinstance(item, Signature) else "",
            inputs={key: _spec(spec, trial.features.get(key)) for key, spec in item.inputs.items()},
            outputs={key: _spec(spec) for key, spec in item.outputs.items()},
            runs=not trial.obstacles,
            obstacles=trial.obstacles,
        )
    return summaries


def _add_likely_endpoints(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    inputs, outputs = likely_endpoints(model)
    summary["likely_inputs"] = [item for item in inputs if request.matches(item["tensor"])]
    summary["likely_outputs"] = outputs = [item for item in outputs if request.matches(item["tensor"])]
    if not outputs:
        return

    def try_groups(groups: list[list[Endpoint]]) -> list[Trial]:
        feeds = [item["tensor"] for item in inputs]
        requests = [{"inputs": feeds, "outputs": [item["tensor"] for item in group]} for group in groups]
        trials = try_requests(model, requests, request.start, request.is_loaded)
        for group, trial in zip(groups, trials, strict=True):
            for item in (*inputs, *group):
                dtype, shape = trial.types.get(item["tensor"], (item["dtype"], None))
                item["dtype"], item["shape"] = (
                    item["dtype"] or dtype,
                    item["shape"] if shape is None else shape,
                )
            for item in group if len(group) == 1 or not trial.obstacles else ():
                item["runs"] = not trial.obstacles
        return trials

    (whole,) = try_groups([outputs])
    summary["runs"], summary["obstacles"] = not whole.obstacles, whole.obstacles
    if whole.features:
        summary["features"] = whole.features
    if whole.obstacles and len(outputs) > 1:
        try_groups([[item] for item in outputs[:MAX_TRIED_ALONE]])


def _spec(spec: TensorSpec, features: dict[str, FeatureSummary] | None = None) -> SpecSummary:
    dtype = spec.dtype.name if spec.dtype else None
    summary = SpecSummary(dtype=dtype, shape=spec.shape, kind=spec.kind, tensors=spec.names)
    if features:
        summary["features"] = features
    return summary


def find_layers(models: list[BoundModel], request: Request) -> list[LayerRow] | None:
    """Those of a model that Keras made. Any other's name scopes are listed only if they are asked for."""
    from tfthaw.graph.naming.keras_scopes import is_made_by_keras
    from tfthaw.graph.naming.layers import Layers

    model = next((model for model in models if model.signatures), models[0])
    origin = model.file.origin
    if origin and (origin.layers or origin.refusal):
        rows = list(origin.layers)
    elif request.names_sections or is_made_by_keras(model.meta_graph):
        rows = Layers(model).rows
    else:
        return None
    return [row for row in rows if request.matches(row.name)]


def _add_hazards(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    summary["hazards"] = [
        hazard
        for hazard in find_hazards(model)
        if any(map(request.matches, (hazard["op"], *hazard["nodes"])))
    ]


def _add_variables(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    rows = list(map(variable_row, model.variables.values()))
    summary["variables"] = request.selected(rows, lambda name: model.variables[name].view())
    if rows and model.checkpoint is None:
        summary["why_no_values"] = model.saved.why_absent


def _add_constants(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    found = constants(model.meta_graph.graph_def)
    tensors = {full_name(function, name): tensor for function, name, tensor in found}
    rows = [constant_row(name, tensor) for name, tensor in tensors.items()]
    rows.sort(key=lambda row: -row["bytes"])
    summary["constants"] = request.selected(rows, lambda name: to_array(tensors[name]))


def _add_forests(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    summary["forests"] = list(find_forests(model))
    for forest in summary["forests"]:
        forest["features"] = {
            name: kind for name, kind in forest["features"].items() if request.matches(name)
        }


def _add_assets(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    summary["assets"] = [
        AssetSummary(filename=asset.filename, tensor=asset.tensor, bytes=_asset_size(asset))
        for asset in model.assets
        if request.matches(asset.filename)
    ]


def _asset_size(asset: Asset) -> int | None:
    return storage.file_size(asset.path) if asset.path is not None and storage.is_file(asset.path) else None


def _add_objects(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    summary["objects"] = matching_objects(model_tree(model), request.matches)


def _add_ops(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    counts = count_ops(model.meta_graph.graph_def).most_common()
    summary["ops"] = {op: count for op, count in counts if request.matches(op)}


def _add_nodes(summary: MetaGraphSummary, model: BoundModel, request: Request) -> None:
    summary["nodes"] = [
        NodeSummary(name=name, op=node.op, inputs=list(node.input))
        for function, nodes in bodies(model.meta_graph.graph_def)
        for node in nodes
        if request.matches(name := full_name(function, node.name)) or request.matches(node.op)
    ]


_SECTIONS = {
    "signatures": _add_signatures,
    "hazards": _add_hazards,
    "variables": _add_variables,
    "constants": _add_constants,
    "forests": _add_forests,
    "assets": _add_assets,
    "objects": _add_objects,
    "ops": _add_ops,
    "nodes": _add_nodes,
}
