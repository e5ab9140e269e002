"""Replacing a GraphDef's top-level calls by the bodies of their functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from tfthaw import dtypes
from tfthaw.edit.graph_nodes import free_name, make_node
from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.formats.meta_graphs import node_name
from tfthaw.graph.calls import check_growth
from tfthaw.graph.control_ops import FRAME_OPS
from tfthaw.graph.library import Library
from tfthaw.proto import FunctionDef, NodeDef


def inline_calls(nodes: dict[str, NodeDef], library: Library) -> None:
    """Each call's node becomes an identity of the results, so every tensor keeps its name.

    A call stays if its function cannot be spelled as top-level nodes, as with an op that is not known.
    """
    if any(node.op in FRAME_OPS for node in nodes.values()):  # there a node's place follows from its inputs
        return
    _check_size(nodes, library)
    pending = list(nodes.values())
    for call in pending:
        if (function := library.callee(call)) and (body := _body(call, function, library, nodes)):
            nodes.update((node.name, node) for node in body)
            pending += body


def _check_size(nodes: Mapping[str, NodeDef], library: Library) -> None:
    def callees(members: list[NodeDef]) -> Counter[str]:
        return Counter(function.signature.name for function in map(library.callee, members) if function)

    calls = {"": callees(list(nodes.values()))}
    pending = list(calls[""])
    for name in pending:
        if name not in calls:
            calls[name] = callees(list(library.functions[name].node_def))
            pending += calls[name]
    own = {name: len(library.functions[name].node_def if name else nodes) for name in calls}
    sizes: dict[str, int] = {}
    written = sum(own.values())
    try:
        for name in TopologicalSorter(calls).static_order():
            sizes[name] = own[name] + sum(count * sizes[callee] for callee, count in calls[name].items())
            check_growth(written, sizes[name])
    except CycleError as error:
        raise UnsupportedError(
            f"The function {error.args[1][0]!r} calls itself, so it cannot be frozen. Keep the SavedModel."
        ) from None


def _body(
    call: NodeDef, function: FunctionDef, library: Library, taken: Mapping[str, NodeDef]
) -> list[NodeDef]:
    signature = function.signature
    members = {node.name: node for node in function.node_def}
    if signature.attr or any(node.op in FRAME_OPS for node in members.values()):
        return []
    data = [tensor for tensor in call.input if tensor[:1] != "^"]
    controls = [tensor for tensor in call.input if tensor[:1] == "^"]
    if len(data) != len(signature.input_arg):
        raise FormatError(
            f"{call.name!r} does not pass {signature.name!r} its arguments. Export the model again."
        )
    arguments = {argument.name: tensor for argument, tensor in zip(signature.input_arg, data, strict=True)}
    names = {name: free_name(f"{call.name}/{name}", taken) for name in members}

    def outer(tensor: str) -> str:
        name = node_name(tensor)
        if tensor[:1] == "^":
            return "^" + (names[name] if name in names else node_name(arguments[name]))
        if tensor in arguments:
            return arguments[tensor]
        if (index := library.output_index(members[name], tensor)) is None:
            raise KeyError(tensor)
        return f"{names[name]}:{index}" if index else names[name]

    try:
        inputs = {name: list(map(outer, node.input)) for name, node in members.items()}
        results = [
            outer(function.ret[output.name]) for output in signature.output_arg if output.name in function.ret
        ]
        effects = [outer(f"^{name}") for name in sorted(function.control_ret.values())]
    except KeyError:
        return []
    body = []
    for name, member in members.items():
        node = NodeDef(name=names[name], op=member.op, input=inputs[name], attr=member.attr)
        if not any(node_name(tensor) in members for tensor in member.input):
            node.input.extend(controls)
        body.append(node)
    types, after = [dtypes.from_number(output.type) for output in signature.output_arg], effects + controls
    if len(types) > 1:
        return [*body, make_node(call.name, "IdentityN", results + after, T=types)]
    if types:
        return [*body, make_node(call.name, "Identity", results + after, T=types[0])]
    return [*body, make_node(call.name, "NoOp", after)]
