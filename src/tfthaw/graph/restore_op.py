"""Which checkpoint key a saver's restore op puts into which variable or table."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import field
from typing import NamedTuple

from tfthaw.errors import LimitError
from tfthaw.formats.meta_graphs import ancestors, functions_by_name, node_name
from tfthaw.formats.tensors import to_array
from tfthaw.graph.control_ops import CALL_OPS
from tfthaw.graph.op_signatures import output_index, standard_signature
from tfthaw.graph.walks import called_function
from tfthaw.proto import DT_STRING, FunctionDef, GraphDef, NodeDef
from tfthaw.structs import struct

ASSIGN_OPS = ("Assign", "AssignVariableOp")
IMPORT_OPS = ("LookupTableImportV2", "LookupTableImport")
RESTORE_OPS = ("RestoreV2", "RestoreSlice", "Restore")
_PASSIVE_OPS = frozenset({"Const", "Identity", "Reshape", "NoOp", "VarHandleOp", "VariableV2", *RESTORE_OPS})
# Nodes that may be visited a second time, because a function is called from several places.
MAX_REPEATED_NODES = 200_000
MAX_IDENTITIES = 32  # in a row; a saver has one or two


class Restored(NamedTuple):
    """A tensor that a restore op reads."""

    key: str
    slice_spec: str = ""  # the full shape, then `start,length` or `-` for each axis
    reshaped: bool = False


@struct
class RestoreTargets:
    """Top-level nodes by name, with what they are filled from."""

    variables: dict[str, Restored] = field(default_factory=dict)
    tables: dict[str, tuple[str, str]] = field(default_factory=dict)
    #: Keys that go elsewhere: to an iterator, say, or through a conversion.
    others: set[str] = field(default_factory=set)
    #: Among those, the keys that fill each resource. See `runtime.resources.Restorable`.
    resources: dict[str, tuple[str, ...]] = field(default_factory=dict)


@struct
class _Body:
    """The top-level graph, or one call of a function."""

    nodes: Mapping[str, NodeDef]
    arguments: dict[str, str | Restored | None] | None = None  # None at the top level
    strings: dict[str, list[str]] = field(default_factory=dict)

    def origin(self, tensor: str) -> str | Restored | None:
        """The top-level node or the restored tensor that `tensor` passes on, if it is either."""
        reshaped = False
        for _ in range(MAX_IDENTITIES):
            name = node_name(tensor)
            if self.arguments and tensor in self.arguments:
                return self.arguments[tensor]
            if (node := self.nodes.get(name)) is None:
                return None
            op = node.op
            if op in RESTORE_OPS:
                return self._restored(node, tensor, reshaped)
            if op not in ("Identity", "Reshape") or not node.input:
                return name if self.arguments is None else None
            reshaped |= op == "Reshape"
            tensor = node.input[0]
        raise LimitError(
            f"The restore op passes {tensor!r} through a cycle, or through over {MAX_IDENTITIES} identities. "
            "TensorFlow writes no such model."
        )

    def _restored(self, node: NodeDef, tensor: str, reshaped: bool) -> Restored | None:
        keys, index = self._strings(node, 1), output_index(re.sub(":tensors?:", ":", tensor))
        if index is None or index >= len(keys):
            return None
        if node.op == "Restore":
            return Restored(keys[index], "", reshaped)
        specs = self._strings(node, 2)
        return Restored(keys[index], specs[index], reshaped) if index < len(specs) else None

    def _strings(self, node: NodeDef, position: int) -> list[str]:
        name = node_name(node.input[position]) if position < len(node.input) else ""
        if name not in self.strings:
            source = self.nodes.get(name)
            self.strings[name] = [] if source is None else constant_strings(source)
        return self.strings[name]


def constant_strings(node: NodeDef) -> list[str]:
    """The elements of a string constant. Any other node has none."""
    if node.op != "Const" or "value" not in node.attr or node.attr["value"].tensor.dtype != DT_STRING:
        return []
    value = to_array(node.attr["value"].tensor)
    return [item.decode(errors="surrogateescape") for item in value.flat]


def trace_restore_op(graph: GraphDef, nodes: Mapping[str, NodeDef], restore_op: str) -> RestoreTargets:
    """Follow the restore op's inputs, and the functions that it calls, to each assignment."""
    functions = functions_by_name(graph)
    targets, seen, repeated = RestoreTargets(), set[str](), 0
    pending = [(_Body(nodes), list(ancestors(nodes, [restore_op]).values()))]
    while pending:
        body, members = pending.pop()
        for node in members:
            op = node.op
            if op in CALL_OPS and (name := called_function(node)) in functions:
                if name in seen:
                    repeated += len(functions[name].node_def) + len(node.input)
                if repeated > MAX_REPEATED_NODES:
                    raise LimitError(
                        f"The restore op calls {name!r} recursively or too often: over "
                        f"{MAX_REPEATED_NODES:,} repeated nodes. TensorFlow writes no such model"
                    )
                seen.add(name)
                pending.append(_call(body, node, functions[name]))
            elif op not in _PASSIVE_OPS:
                match [body.origin(tensor) for tensor in node.input if tensor[:1] != "^"]:
                    case [str(variable), Restored() as value] if op in ASSIGN_OPS:
                        targets.variables[variable] = value
                    case [str(table), Restored() as keys, Restored() as values] if op in IMPORT_OPS:
                        targets.tables[table] = keys.key, values.key
                    case origins:
                        found = [item.key for item in origins if isinstance(item, Restored)]
                        targets.others.update(found)
                        signature = standard_signature(op) if found else None
                        takes = [first.dtype for first in signature.inputs[:1]] if signature else []
                        if "resource" in takes and isinstance(origins[0], str):
                            targets.resources[origins[0]] = tuple(found)
    return targets


def _call(caller: _Body, node: NodeDef, function: FunctionDef) -> tuple[_Body, list[NodeDef]]:
    pairs = zip(function.signature.input_arg, node.input, strict=False)
    arguments = {argument.name: caller.origin(tensor) for argument, tensor in pairs}
    members = list(function.node_def)
    return _Body({member.name: member for member in members}, arguments), members
