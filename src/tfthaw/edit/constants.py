"""Turning a graph's variables into constants: whatever passed on a variable's handle passes on its value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.edit.graph_nodes import free_name, make_constant, make_node
from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.formats.attrs import to_python
from tfthaw.formats.meta_graphs import node_name
from tfthaw.graph.control_ops import BRANCH_OPS, CALL_OPS, FRAME_OPS, LOOP_OPS
from tfthaw.graph.library import Library
from tfthaw.graph.variables import Variable
from tfthaw.graph.walks import function_names
from tfthaw.proto import FunctionDef, NodeDef


class _Body:
    """The top-level graph or a function, with the users of each tensor."""

    def __init__(self, nodes: dict[str, NodeDef], function: FunctionDef | None, library: Library) -> None:
        self.nodes, self.function, self._library = nodes, function, library
        self.users: defaultdict[tuple[str, int], list[tuple[NodeDef, int]]] = defaultdict(list)
        for node in nodes.values():
            for position, tensor in enumerate(node.input):
                if tensor[:1] != "^":
                    self.users[self.source(tensor)].append((node, position))
        self.results: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for position, output in enumerate(function.signature.output_arg if function else ()):
            if function and output.name in function.ret:
                self.results[self.source(function.ret[output.name])].append(position)

    def source(self, tensor: str) -> tuple[str, int]:
        """The node and its output. A function's argument counts as its output -1."""
        name = node_name(tensor)
        if self.function is not None and name == tensor:
            return name, -1
        return name, (self._library.output_index(self.nodes[name], tensor) or 0) if name in self.nodes else 0

    def add(self, node: NodeDef) -> str:
        """Add a constant, and return the name of its tensor."""
        node.name = free_name(node.name, self.nodes)
        self.nodes[node.name] = node
        if self.function is None:
            return node.name
        self.function.node_def.append(node)
        return f"{node.name}:output:0"


class _Handle(NamedTuple):
    """A tensor that stands for a variable."""

    body: _Body
    node: str
    output: int
    variable: Variable


def replace_variables(
    nodes: dict[str, NodeDef],
    functions: Mapping[str, FunctionDef],
    library: Library,
    variables: Mapping[str, Variable],
) -> None:
    """Change the nodes and the functions in place. `variables` are by node."""
    top = _Body(nodes, None, library)
    flow = _Flow(
        top,
        {name: _Body({n.name: n for n in f.node_def}, f, library) for name, f in functions.items()},
        library,
    )
    flow.follow([_Handle(top, name, 0, variable) for name, variable in variables.items()])
    for name, variable in variables.items():
        nodes[name] = make_constant(name, variable.view(), variable.dtype)


class _Flow:
    def __init__(self, top: _Body, bodies: Mapping[str, _Body], library: Library) -> None:
        self._bodies, self._library = bodies, library
        self._pending: list[_Handle] = []
        self._callers: defaultdict[str, list[tuple[_Body, NodeDef]]] = defaultdict(list)
        for body in (top, *bodies.values()):
            for node in body.nodes.values():
                for name in set(function_names(node)) & bodies.keys():
                    self._callers[name].append((body, node))

    def follow(self, handles: list[_Handle]) -> None:
        self._pending, seen = handles, set()
        for handle in self._pending:
            if handle[:3] in seen:
                continue
            seen.add(handle[:3])
            try:
                for node, position in handle.body.users[handle.node, handle.output]:
                    self._use(handle, node, position)
                for position in handle.body.results[handle.node, handle.output]:
                    self._return(handle, position)
            except IndexError:
                raise FormatError(
                    f"A user of {handle.node!r} has the wrong arguments. Export the model again."
                ) from None

    def _use(self, handle: _Handle, node: NodeDef, position: int) -> None:
        variable, op = handle.variable, node.op.removeprefix("Ref")
        if not variable.is_resource:
            signature = self._library.signature(node.op)
            if not (
                signature and any(argument.is_ref for argument in signature.inputs[position : position + 1])
            ):
                return  # it takes the value already
        _forget_handles(node)
        if op == "Identity" or (op in FRAME_OPS and op != "_SwitchN"):
            node.op, node.attr["T"].type = op, variable.dtype.number
            self._pending += [handle._replace(node=node.name, output=i) for i in range(1 + (op == "Switch"))]
        elif op == "IdentityN":
            node.attr["T"].list.type[position] = variable.dtype.number
            self._pending.append(handle._replace(node=node.name, output=position))
        elif op in LOOP_OPS:
            node.attr["T"].list.type[position] = variable.dtype.number
            self._enter(node, position, variable)
        elif op in CALL_OPS or op in BRANCH_OPS:
            position -= op in BRANCH_OPS  # the first input chooses the branch
            node.attr["Tin"].list.type[position] = variable.dtype.number
            self._enter(node, position, variable)
        elif node.op in self._bodies:
            self._enter(node, position, variable)
        else:
            _read(handle, node)

    def _enter(self, call: NodeDef, position: int, variable: Variable) -> None:
        for name in set(function_names(call)) & self._bodies.keys():
            body = self._bodies[name]
            assert body.function is not None
            argument = body.function.signature.input_arg[position]
            argument.type = variable.dtype.number
            argument.ClearField("handle_data")
            argument.ClearField("experimental_full_type")
            body.function.arg_attr.pop(position, None)
            body.function.resource_arg_unique_id.pop(position, None)
            body.function.attr.pop("_input_shapes", None)
            self._pending.append(_Handle(body, argument.name, -1, variable))

    def _return(self, handle: _Handle, position: int) -> None:
        assert handle.body.function is not None
        signature, number = handle.body.function.signature, handle.variable.dtype.number
        signature.output_arg[position].type = number
        signature.output_arg[position].ClearField("handle_data")
        signature.output_arg[position].ClearField("experimental_full_type")
        for body, call in self._callers[signature.name]:
            _forget_handles(call)
            if "Tout" in call.attr:
                call.attr["Tout"].list.type[position] = number
            for shape in (
                call.attr["output_shapes"].list.shape[position : position + 1]
                if "output_shapes" in call.attr
                else ()
            ):
                shape.Clear()
                shape.unknown_rank = True
            self._pending.append(_Handle(body, call.name, position, handle.variable))


def _forget_handles(node: NodeDef) -> None:
    """Remove the hints that describe handles. A handle is a scalar, whatever its variable's shape."""
    for name in ("_output_shapes", "_read_only_resource_inputs", "_handle_shapes", "_handle_dtypes"):
        node.attr.pop(name, None)
    node.ClearField("experimental_type")


def _read(handle: _Handle, node: NodeDef) -> None:
    """Replace an op that reads a variable by the one that does the same with a tensor."""
    body, dtype, inputs = handle.body, handle.variable.dtype, list(node.input)
    attrs = {name: to_python(attr) for name, attr in node.attr.items()}
    anchor = [f"^{handle.node}"] if body.function is None else []  # keeps a constant in its TF1 loop
    match node.op:
        case "ReadVariableOp":
            new = make_node(node.name, "Identity", inputs, T=dtype)
        case "ResourceGather" if (batch_dims := attrs.get("batch_dims", 0)) >= 0:
            axis = make_constant(f"{node.name}/axis", np.array(batch_dims), dtypes.int32)
            axis.input.extend(anchor)
            inputs.insert(2, body.add(axis))
            types = {"Tparams": dtype, "Tindices": attrs.get("Tindices"), "Taxis": dtypes.int32}
            new = make_node(node.name, "GatherV2", inputs, batch_dims=batch_dims, **types)
        case "ResourceGatherNd":
            new = make_node(node.name, "GatherNd", inputs, Tparams=dtype, Tindices=attrs.get("Tindices"))
        case "VariableShape":
            new = make_node(node.name, "Shape", inputs, T=dtype, out_type=attrs.get("out_type", dtypes.int32))
        case "VarIsInitializedOp" | "IsVariableInitialized":
            new = make_constant(node.name, np.array(True), dtypes.bool_)
            new.input.extend(anchor)
        case "DisableCopyOnRead":
            new = make_node(node.name, "NoOp", inputs[1:])
        case _:
            raise UnsupportedError(
                f"A frozen graph cannot hold the variable {handle.variable.name!r}: the node {node.name!r} "
                f"({node.op}) changes it or needs its handle. Choose other outputs, or keep the SavedModel."
            )
    node.CopyFrom(new)
    if body.function is not None:  # there, a tensor's name has that of the op's output in it
        for user, position in body.users[node.name, 0]:
            user.input[position] = f"{node.name}:output:0"
        for position in body.results[node.name, 0]:
            body.function.ret[body.function.signature.output_arg[position].name] = f"{node.name}:output:0"
