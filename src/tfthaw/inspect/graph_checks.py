"""What TensorFlow's loaders look up in a meta graph: its version, entry points, collections and constants."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tfthaw.errors import TfthawError
from tfthaw.formats.meta_graphs import collection_messages, collection_names
from tfthaw.formats.tensors import to_array
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.library import Library
from tfthaw.graph.walks import constants, full_name
from tfthaw.inspect.node_checks import Body
from tfthaw.proto import CondContextDef, MetaGraphDef, VariableDef, WhileContextDef

_CONTEXTS: dict[str, Any] = {"cond_context": CondContextDef, "while_context": WhileContextDef}
_VARIABLE_COLLECTIONS = (
    "variables",
    "trainable_variables",
    "local_variables",
    "model_variables",
    "global_step",
)


def version_problems(model: BoundModel) -> Iterator[str]:
    """No TensorFlow is older than the one that wrote the graph, so that one at least must take it."""
    versions = model.meta_graph.graph_def.versions
    if versions.producer < 0 or versions.min_consumer > versions.producer:
        yield f"its graph has the version {versions.producer}, but needs {versions.min_consumer} or later"


def entry_problems(model: BoundModel) -> Iterator[str]:
    """Signatures, assets, the saver, the init op and collections must name parts of the graph."""
    meta_graph, saver = model.meta_graph, model.meta_graph.saver_def
    body = Body(Library(meta_graph), meta_graph.graph_def.node)
    uses = [
        (f"{role} {key!r} of the signature {name!r}", tensor)
        for name, signature in model.signatures.items()
        for role, specs in (("the input", signature.inputs), ("the output", signature.outputs))
        for key, spec in specs.items()
        for tensor in spec.names
    ]
    uses += [(f"the asset {asset.filename!r}", asset.tensor) for asset in model.assets]
    uses += [("the init op", name) for name in model.init_ops]
    if meta_graph.HasField("saver_def"):
        names = (saver.restore_op_name, saver.filename_tensor_name, saver.save_tensor_name)
        uses += [("the saver", name) for name in names if name]
        if not all(names):
            yield "the saver does not name its restore op, its file name and its save op"
    uses += [(f"the collection {key!r}", name) for key, name in _collected(meta_graph)]
    for user, name in uses:
        if fault := body.tensor_fault(name if ":" in name else f"^{name}"):
            yield f"{user} refers to {fault}"
    for key in ("saved_model_main_op", "legacy_init_op") if model.file.is_folder else ():
        if key in meta_graph.collection_def and (count := len(collection_names(meta_graph, key))) != 1:
            yield f"the collection {key!r} must name one init op, not {count}"


def _collected(meta_graph: MetaGraphDef) -> Iterator[tuple[str, str]]:
    for key in sorted(meta_graph.collection_def):
        names = collection_names(meta_graph, key)
        for item in collection_messages(meta_graph, key, VariableDef) if key in _VARIABLE_COLLECTIONS else ():
            optional = (item.initializer_name, item.snapshot_name, item.initial_value_name)
            names += [item.variable_name, *filter(None, optional)]
        for context in collection_messages(meta_graph, key, _CONTEXTS[key]) if key in _CONTEXTS else ():
            names += [context.pivot_name, *context.values_def.external_values.values()]
        yield from ((key, name) for name in names)


def constant_problems(model: BoundModel) -> Iterator[str]:
    for function, name, tensor in constants(model.meta_graph.graph_def):
        try:
            to_array(tensor)
        except TfthawError as error:
            yield f"the constant {full_name(function, name)!r} cannot be read: {str(error).removesuffix('.')}"
