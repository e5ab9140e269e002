"""Finding one's way in a MetaGraphDef: tensor names, dependencies and collections."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from tfthaw.errors import FormatError
from tfthaw.proto import FunctionDef, GraphDef, MetaGraphDef, NodeDef, VariableDef

M = TypeVar("M", bound=Message)

# Up to this producer version, a Placeholder's empty shape means that the shape is unknown.
LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


def node_name(tensor: str) -> str:
    """The node in `node`, `node:1`, `node:output:1` or `^node`."""
    return tensor.removeprefix("^").partition(":")[0]


def tensor_name(name: str) -> str:
    """`node` is short for `node:0`."""
    return name if ":" in name else f"{name}:0"


def spelled_as_node(name: str) -> str:
    """In the characters that TensorFlow allows for a node."""
    spelled = re.sub(r"[^A-Za-z0-9_./>-]", "_", name)
    return spelled if spelled[:1].isalnum() else f"n{spelled}"


def functions_by_name(graph: GraphDef) -> dict[str, FunctionDef]:
    return {function.signature.name: function for function in graph.library.function}


def ancestors(
    nodes: Mapping[str, NodeDef], tensors: Iterable[str], *, control: bool = True
) -> dict[str, NodeDef]:
    """The nodes that the tensors depend on, their own included. Names that no node has are passed over."""
    found: dict[str, NodeDef] = {}
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        name = node_name(tensor)
        if name not in found and name in nodes and (control or tensor[:1] != "^"):
            found[name] = nodes[name]
            pending += nodes[name].input
    return found


def collection_names(meta_graph: MetaGraphDef, key: str) -> list[str]:
    """The node or tensor names in a collection."""
    # Looking up an absent key would add it to the message.
    return list(meta_graph.collection_def[key].node_list.value) if key in meta_graph.collection_def else []


def collection_messages(meta_graph: MetaGraphDef, key: str, message_type: type[M]) -> list[M]:
    """The messages in a collection, whether it holds them as bytes or as Any."""
    if key not in meta_graph.collection_def:
        return []
    collection = meta_graph.collection_def[key]
    stored = [*collection.bytes_list.value, *(item.value for item in collection.any_list.value)]
    try:
        return [message_type.FromString(data) for data in stored]
    except DecodeError as error:
        raise FormatError(
            f"The collection {key!r} holds a damaged {message_type.__name__}. Export the model again"
        ) from error


def variable_defs(meta_graph: MetaGraphDef, key: str) -> list[VariableDef]:
    """A collection of variables. Early releases listed local variables by name alone."""
    by_name = [
        VariableDef(variable_name=name, initializer_name=f"{node_name(name)}/Assign")
        for name in collection_names(meta_graph, key)
    ]
    return collection_messages(meta_graph, key, VariableDef) + by_name
