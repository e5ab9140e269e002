"""Renaming a signature's keys: in its SignatureDef for sessions, and in its function for TF2's loader."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from tfthaw.edit.graph_nodes import free_name
from tfthaw.edit.model_changes import check_signature, signature_holders
from tfthaw.errors import FormatError, InputError, MissingKeyError
from tfthaw.formats.meta_graphs import functions_by_name
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.signatures import Signature, read_signatures
from tfthaw.proto import FunctionDef, MetaGraphDef, SavedObject, StructuredValue
from tfthaw.proto.methods import copy
from tfthaw.wording import quoted

Renames = Mapping[str, str]


def rename_keys(
    models: Sequence[BoundModel], inputs: Renames, outputs: Renames, signature: str | None
) -> list[str]:
    """In one signature, or in all that have the key. Returns a line for each change."""
    if signature is not None:
        models = [model for model in models if signature in model.signatures] or models
        check_signature(models[0].meta_graph, signature)
    chosen = [
        (model, name, found)
        for model in models
        for name, found in read_signatures(model.meta_graph).items()
        if signature in (None, name) and name in model.meta_graph.signature_def
    ]
    _check("input", inputs, [found.inputs for _, _, found in chosen])
    _check("output", outputs, [found.outputs for _, _, found in chosen])
    changes = []
    for model, name, found in chosen:
        lines = [
            f"renamed the {side} {key} of {name} to {renames[key]}"
            for side, renames, keys in (("input", inputs, found.inputs), ("output", outputs, found.outputs))
            for key in keys
            if key in renames
        ]
        for node in _function_objects(model.meta_graph, name) if lines else ():
            _rename_in_function(model.meta_graph, node, found, inputs, outputs)
        for table, renames in (
            (found.proto.inputs, inputs),
            (found.proto.defaults, inputs),
            (found.proto.outputs, outputs),
        ):
            _rename_entries(table, renames)
        vars(model).pop("signatures", None)
        changes += lines
    return changes


def _check(side: str, renames: Renames, key_sets: Sequence[Mapping[str, object]]) -> None:
    known = sorted({key for keys in key_sets for key in keys})
    for old, new in renames.items():
        if old not in known:
            raise MissingKeyError(
                f"No signature has the {side} {old!r}. The {side}s: {quoted(known, 12) or 'none'}."
            )
        clashes = (
            new == renames.get(key, key) for keys in key_sets if old in keys for key in keys if key != old
        )
        if not new or any(clashes):
            raise InputError(
                f"{new!r} cannot be the new key of {old!r}: it is empty or taken. Choose another."
            )


def _rename_entries(table: MutableMapping[str, Any], renames: Renames) -> None:
    moved = {renames[key]: copy(table.pop(key)) for key in list(table) if key in renames}
    for key, value in moved.items():
        table[key].CopyFrom(value)


def _function_objects(meta_graph: MetaGraphDef, name: str) -> list[SavedObject]:
    nodes = meta_graph.object_graph_def.nodes
    edges = (edge for holder in signature_holders(meta_graph) for edge in holder.children)
    return [
        nodes[edge.node_id] for edge in edges if edge.local_name == name and 0 <= edge.node_id < len(nodes)
    ]


def _rename_in_function(
    meta_graph: MetaGraphDef, node: SavedObject, signature: Signature, inputs: Renames, outputs: Renames
) -> None:
    """A function takes and gives its tensors in the order of their keys, so it is copied with a new order."""
    bare, traces = node.bare_concrete_function, meta_graph.object_graph_def.concrete_functions
    functions, old_name = functions_by_name(meta_graph.graph_def), bare.concrete_function_name
    keys = list(bare.argument_keywords)
    if old_name not in functions or old_name not in traces or sorted(keys) != list(signature.inputs):
        raise FormatError("A signature does not match its saved function. Export the model again.")
    function, trace = copy(functions[old_name]), copy(traces[old_name])
    function.signature.name = bare.concrete_function_name = free_name(f"{old_name}_renamed", functions)

    new_keys = [inputs.get(key, key) for key in keys]
    _reorder_arguments(function, new_keys)
    bare.argument_keywords[:] = sorted(new_keys)
    infos = signature.proto.inputs
    specs = {
        new: {"tensor_spec_value": {"name": new, "dtype": infos[old].dtype, "shape": infos[old].tensor_shape}}
        for old, new in zip(keys, new_keys, strict=True)
    }
    arguments = [StructuredValue(tuple_value={}), StructuredValue(dict_value={"fields": specs})]
    trace.canonicalized_input_signature.CopyFrom(StructuredValue(tuple_value={"values": arguments}))
    bare.ClearField("function_spec")  # it only repeats the keys

    owners = [outputs.get(key, key) for key, spec in signature.outputs.items() for _ in spec.names]
    _reorder(function.signature.output_arg, sorted(range(len(owners)), key=owners.__getitem__))
    _rename_entries(trace.output_signature.dict_value.fields, outputs)
    meta_graph.graph_def.library.function.append(function)
    traces[function.signature.name].CopyFrom(trace)


def _reorder_arguments(function: FunctionDef, keys: list[str]) -> None:
    order = sorted(range(len(keys)), key=keys.__getitem__)
    _reorder(function.signature.input_arg, order)
    if "_input_shapes" in function.attr:
        _reorder(function.attr["_input_shapes"].list.shape, order)
    attrs = [copy(function.arg_attr[position]) for position in order]
    for position, old in enumerate(order):
        function.arg_attr[position].CopyFrom(attrs[position])
        function.arg_attr[position].attr["_user_specified_name"].s = keys[old].encode()


def _reorder(items: Sequence[Any], order: list[int]) -> None:
    """Of the first items. What a function captures comes after its own arguments, and stays there."""
    if len(items) < len(order):
        raise FormatError("A signature does not match its saved function. Export the model again.")
    for item, moved in zip(items, [copy(items[position]) for position in order], strict=False):
        item.CopyFrom(moved)
