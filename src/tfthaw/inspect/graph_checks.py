"""References inside a meta graph that lead nowhere, and constants that cannot be decoded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from tfthaw.errors import TfthawError
from tfthaw.formats.meta_graphs import functions_by_name, node_name
from tfthaw.formats.tensors import to_array
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.walks import TOP_LEVEL, constants, full_name, function_references
from tfthaw.proto import NodeDef, SavedObject

# Ops whose function must be in the library. SymbolicGradient, for one, may name a primitive op.
_CALLERS = ("PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "While", "StatelessWhile")
_BACK_EDGE_OPS = ("NextIteration", "RefNextIteration")


def entry_problems(model: BoundModel) -> Iterator[str]:
    """Signatures, assets, the saver and the init op must name nodes of the graph."""
    nodes, saver = {node.name for node in model.meta_graph.graph_def.node}, model.meta_graph.saver_def
    uses = [
        (f"{role} {key!r} of the signature {name!r}", tensor)
        for name, signature in model.signatures.items()
        for role, specs in (("the input", signature.inputs), ("the output", signature.outputs))
        for key, spec in specs.items()
        for tensor in spec.names
    ]
    uses += [(f"the asset {asset.filename!r}", asset.tensor) for asset in model.assets]
    uses += [("the init op", name) for name in model.init_ops]
    uses += [("the saver", name) for name in (saver.restore_op_name, saver.filename_tensor_name) if name]
    for user, tensor in uses:
        if node_name(tensor) not in nodes:
            yield f"{user} refers to {tensor!r}, which is not in the graph"


def edge_problems(model: BoundModel) -> Iterator[str]:
    graph = model.meta_graph.graph_def
    library = functions_by_name(graph)
    yield from _body_problems(TOP_LEVEL, graph.node, (), library)
    for function in graph.library.function:
        name, arguments = function.signature.name, [arg.name for arg in function.signature.input_arg]
        yield from _body_problems(name, function.node_def, arguments, library)
        known = {*arguments, *(node.name for node in function.node_def)}
        for tensor in sorted(function.ret.values()):
            if node_name(tensor) not in known:
                yield f"the function {name!r} returns {tensor!r}, which is not in it"


def _body_problems(
    function: str, nodes: Sequence[NodeDef], arguments: Collection[str], library: Collection[str]
) -> Iterator[str]:
    names = Counter([*arguments, *(node.name for node in nodes)])
    for name, count in names.items():
        if count > 1:
            yield f"{count} nodes are called {full_name(function, name)!r}"
    needs: dict[str, list[str]] = {}
    for node in nodes:
        name, sources = full_name(function, node.name), list(map(node_name, node.input))
        needs[node.name] = [] if node.op in _BACK_EDGE_OPS else sources
        for source in sources:
            if source not in names:
                yield f"the node {name!r} reads {source!r}, which is not in the graph"
        for callee in function_references(node) if node.op in _CALLERS else ():
            if callee.name not in library:
                yield f"the node {name!r} calls {callee.name!r}, which is not in the graph's library"
    if member := _member_of_cycle(needs):
        yield f"the graph has a cycle through {full_name(function, member)!r}"


def _member_of_cycle(edges: Mapping[str, list[str]]) -> str | None:
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return str(error.args[1][0])
    return None


def constant_problems(model: BoundModel) -> Iterator[str]:
    for function, name, tensor in constants(model.meta_graph.graph_def):
        try:
            to_array(tensor)
        except TfthawError as error:
            yield f"the constant {full_name(function, name)!r} cannot be read: {str(error).removesuffix('.')}"


def object_problems(model: BoundModel) -> Iterator[str]:
    graph = model.meta_graph.object_graph_def
    library = functions_by_name(model.meta_graph.graph_def)
    references = [
        (f"an input of the function {name!r}", id)
        for name, function in sorted(graph.concrete_functions.items())
        for id in function.bound_inputs
    ]
    for id, node in enumerate(graph.nodes):
        references += [(f"{role} of object {id}", target) for role, target in _references(node)]
        if node.HasField("asset") and not 0 <= node.asset.asset_file_def_index < len(model.assets):
            yield f"object {id} refers to asset {node.asset.asset_file_def_index}, which does not exist"
        for name in (*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name):
            if name and name not in library:
                yield f"object {id} refers to the function {name!r}, which is not in the graph's library"
    for role, target in references:
        if not 0 <= target < len(graph.nodes):
            yield f"{role} refers to object {target}, which does not exist"


def _references(node: SavedObject) -> Iterator[tuple[str, int]]:
    for edge in (*node.children, *node.dependencies):
        yield f"the child {edge.local_name!r}", edge.node_id
    for slot in node.slot_variables:
        for id in (slot.original_variable_node_id, slot.slot_variable_node_id):
            yield f"the slot {slot.slot_name!r}", id
