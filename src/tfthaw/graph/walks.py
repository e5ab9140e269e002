"""Walks over a GraphDef as it is stored, with no need to know its ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from tfthaw.graph.control_ops import CALL_OPS
from tfthaw.proto import GraphDef, NameAttrList, NodeDef, TensorProto

T = TypeVar("T")

TOP_LEVEL = ""


def bodies(graph: GraphDef) -> Iterator[tuple[str, Sequence[NodeDef]]]:
    """The top-level nodes, and then each function's name and nodes."""
    yield TOP_LEVEL, graph.node
    for function in graph.library.function:
        old_form = [NodeDef(name="".join(n.ret[:1]), op=n.op, attr=n.attr) for n in function.node]
        yield function.signature.name, function.node_def or old_form


def full_name(function: str, node: str) -> str:
    return f"{node}@{function}" if function else node


def count_nodes(graph: GraphDef) -> int:
    return sum(len(nodes) for _, nodes in bodies(graph))


def count_ops(graph: GraphDef) -> Counter[str]:
    return Counter([node.op for _, nodes in bodies(graph) for node in nodes])


def constants(graph: GraphDef) -> Iterator[tuple[str, str, TensorProto]]:
    """The function, name and value of each Const."""
    for function, nodes in bodies(graph):
        for node in nodes:
            if node.op == "Const" and "value" in node.attr:
                yield function, node.name, node.attr["value"].tensor


def function_references(node: NodeDef) -> Iterator[NameAttrList]:
    """The functions that a node's attributes name, also in the attributes of those."""
    pending = list(node.attr.values())
    for attr in pending:  # it grows as it is read
        kind = attr.WhichOneof("value")
        for function in [attr.func] if kind == "func" else attr.list.func if kind == "list" else ():
            pending += function.attr.values()
            yield function


def function_names(node: NodeDef) -> list[str]:
    """The names of all functions that a node may run. Old graphs name a function as the op."""
    return [node.op, *(function.name for function in function_references(node))]


def called_function(node: NodeDef) -> str:
    """The name of the function, if the node is a plain call."""
    return node.attr["f"].func.name if node.op in CALL_OPS and "f" in node.attr else node.op


def reachable(starts: Iterable[T], edges: Callable[[T], Iterable[T] | None]) -> set[T]:
    found = set(starts)
    pending = list(found)
    while pending:
        for item in edges(pending.pop()) or ():
            if item not in found:
                found.add(item)
                pending.append(item)
    return found
