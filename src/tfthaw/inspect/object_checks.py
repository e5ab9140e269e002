"""What `tf.saved_model.load` demands of a SavedModel's object graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tfthaw import dtypes
from tfthaw.formats.meta_graphs import functions_by_name
from tfthaw.formats.shapes import to_shape
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.saved_functions import trace_names
from tfthaw.inspect.node_checks import agree
from tfthaw.proto import FunctionDef, SavedConcreteFunction, SavedObject, StructuredValue
from tfthaw.wording import describe_type


def object_problems(model: BoundModel) -> Iterator[str]:
    graph = model.meta_graph.object_graph_def
    library = functions_by_name(model.meta_graph.graph_def)
    constants = {node.name for node in model.meta_graph.graph_def.node if "value" in node.attr}
    references = []
    for name, function in sorted(graph.concrete_functions.items()):
        references += [(f"an input of the function {name!r}", id) for id in function.bound_inputs]
        yield from (f"the function {name!r} {fault}" for fault in _trace_faults(function, library.get(name)))
    for id, node in enumerate(graph.nodes):
        references += [(f"{role} of object {id}", target) for role, target in _references(node)]
        faults = [*_function_faults(node, library, graph.concrete_functions)]
        if node.WhichOneof("kind") is None and not node.registered_name:
            faults.append("is of no kind")
        if node.HasField("asset") and not 0 <= node.asset.asset_file_def_index < len(model.assets):
            faults.append(f"refers to asset {node.asset.asset_file_def_index}, which does not exist")
        if node.HasField("constant") and node.constant.operation not in constants:
            faults.append(f"refers to {node.constant.operation!r}, which is no constant of the graph")
        helpers = [n for s in node.saveable_objects.values() for n in (s.save_function, s.restore_function)]
        if node.HasField("resource"):
            children = {edge.local_name: edge.node_id for edge in node.children}
            helpers += [children.get(name, -1) for name in ("_create_resource", "_initialize")]
        if not all(0 <= n < len(graph.nodes) and trace_names(graph.nodes[n]) for n in helpers):
            faults.append("lacks a function that makes, saves or restores it")
        if node.HasField("variable") and (variable := model.variable_by_object.get(id)):
            declared = dtypes.from_number(node.variable.dtype), to_shape(node.variable.shape)
            if declared[0] is not variable.dtype or not agree(declared[1], variable.shape):
                actual = describe_type(variable.dtype, variable.shape)
                faults.append(f"is {describe_type(*declared)}, but its variable in the graph is {actual}")
        yield from (f"object {id} {fault}" for fault in faults)
    for role, target in references:
        if not 0 <= target < len(graph.nodes):
            yield f"{role} refers to object {target}, which does not exist"


def _references(node: SavedObject) -> Iterator[tuple[str, int]]:
    for edge in (*node.children, *node.dependencies):
        yield f"the child {edge.local_name!r}", edge.node_id
    for slot in node.slot_variables:
        for id in (slot.original_variable_node_id, slot.slot_variable_node_id):
            yield f"the slot {slot.slot_name!r}", id


def _function_faults(
    node: SavedObject, library: Mapping[str, FunctionDef], traces: Mapping[str, SavedConcreteFunction]
) -> Iterator[str]:
    for name in trace_names(node):
        if name not in library:
            yield f"refers to the function {name!r}, which is not in the graph's library"
        elif name not in traces:
            yield f"refers to the function {name!r}, which the object graph does not describe"
    spec = node.function.function_spec.fullargspec.named_tuple_value
    if node.HasField("function") and not {"args", "varargs", "defaults"} <= {
        pair.key for pair in spec.values
    }:
        yield "does not describe its function's arguments"


def _trace_faults(trace: SavedConcreteFunction, function: FunctionDef | None) -> Iterator[str]:
    if function is None:
        yield "is described in the object graph, but is not in the graph's library"
    elif len(trace.bound_inputs) > len(function.signature.input_arg):
        yield "captures more objects than it has arguments"
    if not (_is_whole(trace.canonicalized_input_signature) and _is_whole(trace.output_signature)):
        yield "has a gap in the description of its arguments or results"


def _is_whole(value: StructuredValue) -> bool:
    parts = [*value.list_value.values, *value.tuple_value.values, *value.dict_value.fields.values()]
    parts += [pair.value for pair in value.named_tuple_value.values]
    is_untyped = value.HasField("tensor_spec_value") and not value.tensor_spec_value.dtype
    return value.WhichOneof("kind") is not None and not is_untyped and all(map(_is_whole, parts))
