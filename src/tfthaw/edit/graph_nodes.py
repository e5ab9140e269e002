"""Making nodes, and removing them from a meta graph with all that refers to them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping

from google.protobuf.message import DecodeError

from tfthaw.dtypes import Array, DType
from tfthaw.edit.saved_objects import keep_only
from tfthaw.formats.attrs import from_python
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.tensors import from_array
from tfthaw.graph.restore_op import ASSIGN_OPS
from tfthaw.graph.variables import Variable
from tfthaw.proto import CondContextDef, GraphDef, MetaGraphDef, NodeDef, VariableDef, WhileContextDef

_CONTEXTS: dict[str, type[VariableDef | CondContextDef | WhileContextDef]] = {
    "cond_context": CondContextDef,
    "while_context": WhileContextDef,
}


def make_node(name: str, op: str, inputs: Iterable[str] = (), **attrs: object) -> NodeDef:
    return NodeDef(name=name, op=op, input=inputs, attr={key: from_python(v) for key, v in attrs.items()})


def make_constant(name: str, value: Array, dtype: DType) -> NodeDef:
    node = make_node(name, "Const", dtype=dtype)
    node.attr["value"].tensor.CopyFrom(from_array(value, dtype))
    return node


def declare_variable(
    meta_graph: MetaGraphDef, name: str, variable: Variable, taken: Container[str]
) -> list[NodeDef]:
    """Put a variable's node in the collections. TensorFlow takes it only with the nodes that are returned."""
    first, assign, read = (
        free_name(f"{name}/{n}", taken) for n in ("initial_value", "Assign", "Read/ReadVariableOp")
    )
    definition = VariableDef(
        variable_name=f"{name}:0",
        initializer_name=assign,
        snapshot_name=f"{read}:0",
        is_resource=variable.is_resource,
        trainable=variable.trainable,
    )
    for collection in ("variables", "trainable_variables")[: 1 + variable.trainable]:
        meta_graph.collection_def[collection].bytes_list.value.append(definition.SerializeToString())
    ops = ("AssignVariableOp", "ReadVariableOp") if variable.is_resource else ("Assign", "Identity")
    typed = {"dtype" if variable.is_resource else "T": variable.dtype}
    return [
        make_node(first, "Placeholder", dtype=variable.dtype, shape=variable.shape),
        make_node(assign, ops[0], [name, first], **typed),
        make_node(read, ops[1], [name], **typed),
    ]


def free_name(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def rename_nodes(nodes: dict[str, NodeDef], new_names: Mapping[str, str]) -> None:
    for old, new in new_names.items():
        nodes[new] = nodes.pop(old)
        nodes[new].name = new
    for node in nodes.values() if new_names else ():
        for position, edge in enumerate(node.input):
            if (old := node_name(edge)) in new_names:
                node.input[position] = edge.replace(old, new_names[old], 1)


def dependents(graph: GraphDef, names: Collection[str]) -> set[str]:
    """The nodes, and all that cannot run without them. A group of initializers can do without one."""
    consumers: defaultdict[str, list[NodeDef]] = defaultdict(list)
    initializers = set()
    for node in graph.node:
        for tensor in node.input:
            consumers[node_name(tensor)].append(node)
        if node.op in ASSIGN_OPS and node.input and node_name(node.input[0]) in names:
            initializers.add(node.name)
    found, pending = set(names), list(names)
    for name in pending:
        for node in consumers[name]:
            if node.name not in found and not (node.op == "NoOp" and name in initializers):
                found.add(node.name)
                pending.append(node.name)
    return found


def with_leftovers(graph: GraphDef, names: set[str], is_helper: Callable[[NodeDef], bool]) -> set[str]:
    """The nodes, and the helpers that serve no others."""
    nodes = {node.name: node for node in graph.node}
    uses = Counter(node_name(tensor) for node in graph.node for tensor in node.input)
    found, pending = set(names), [name for name in names if name in nodes]
    for name in pending:
        for source in map(node_name, nodes[name].input):
            uses[source] -= 1
            if not uses[source] and source not in found and source in nodes and is_helper(nodes[source]):
                found.add(source)
                pending.append(source)
    return found


def remove_nodes(meta_graph: MetaGraphDef, names: set[str]) -> None:
    """Nothing that stays may take data from these nodes."""
    graph = meta_graph.graph_def
    keep_only(graph.node, lambda node: node.name not in names)
    places = {f"loc:@{name}".encode() for name in names}
    for node in graph.node:
        keep_only(node.input, lambda tensor: node_name(tensor) not in names)
        if "_class" in node.attr:
            keep_only(node.attr["_class"].list.s, lambda place: place not in places)
    for key, collection in list(meta_graph.collection_def.items()):
        size = len(collection.node_list.value) + len(collection.bytes_list.value)
        keep_only(collection.node_list.value, lambda tensor: node_name(tensor) not in names)
        mentions = _CONTEXTS.get(key, VariableDef)
        keep_only(collection.bytes_list.value, lambda data: names.isdisjoint(_mentioned(mentions, data)))  # noqa: B023
        if size and not (collection.node_list.value or collection.bytes_list.value):
            del meta_graph.collection_def[key]


def _mentioned(kind: type[VariableDef | CondContextDef | WhileContextDef], data: bytes) -> list[str]:
    """The nodes that TensorFlow looks up when it imports an item of a collection."""
    try:
        item = kind.FromString(data)
    except DecodeError:  # a collection can hold any bytes
        return []
    if isinstance(item, VariableDef):
        tensors = [item.variable_name, item.initializer_name, item.snapshot_name, item.initial_value_name]
    else:
        tensors = [*item.values_def.values]
    return [node_name(tensor) for tensor in tensors]
