"""What TensorFlow demands of each node when it imports a graph: its name, attributes, inputs and callees."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import TfthawError
from tfthaw.formats.attrs import AttrPlaceholder, to_python
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.shapes import Shape, to_shape
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.control_ops import BRANCH_OPS, CALL_OPS, LOOP_OPS, NEXT_ITERATIONS
from tfthaw.graph.library import Library, structure
from tfthaw.graph.op_signatures import OpSignature, standard_op_defs, standard_signature
from tfthaw.graph.walks import full_name, function_references
from tfthaw.proto import FunctionDef, NodeDef, OpDef
from tfthaw.wording import counted, listed

_NAME = re.compile(r"[A-Za-z0-9._][\w./>-]*", re.ASCII)


def node_problems(model: BoundModel) -> Iterator[str]:
    graph, library = model.meta_graph.graph_def, Library(model.meta_graph)
    yield from Body(library, graph.node).problems()
    for function in graph.library.function:
        name = function.signature.name
        if function != library.functions[name]:
            yield f"two different functions are called {name!r}"
        if not function.node:  # the form of 2016
            yield from Body(library, function.node_def, function).problems()
    calls = {name: _callees(function) for name, function in library.functions.items()}
    if model.meta_graph.object_graph_def.nodes and (member := _member_of_cycle(calls)):
        yield f"the function {member!r} calls itself"


def _callees(function: FunctionDef) -> list[str]:
    return [callee.name for node in function.node_def for callee in function_references(node)]


def _member_of_cycle(edges: Mapping[str, list[str]]) -> str | None:
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return str(error.args[1][0])
    return None


class Body:
    """The top-level graph, or a function."""

    def __init__(
        self, library: Library, nodes: Sequence[NodeDef], function: FunctionDef | None = None
    ) -> None:
        self._library, self._listed, self._function = library, nodes, function
        self._scope = function.signature.name if function else ""
        self._arguments = {arg.name: arg for arg in function.signature.input_arg} if function else {}
        self.nodes = {node.name: node for node in nodes}
        self._outputs: dict[str, Sequence[DType] | None] = {}

    def problems(self) -> Iterator[str]:
        for name, count in Counter([*self._arguments, *(node.name for node in self._listed)]).items():
            if count > 1:
                yield f"{count} nodes are called {full_name(self._scope, name)!r}"
        needs: dict[str, list[str]] = {}
        for node in self._listed:
            needs[node.name] = [] if node.op in NEXT_ITERATIONS else list(map(node_name, node.input))
            try:
                faults = list(self._faults(node))
            except TfthawError as error:
                faults = [f"is invalid: {str(error).removesuffix('.')}"]
            yield from (f"the node {full_name(self._scope, node.name)!r} {fault}" for fault in faults)
        if member := _member_of_cycle(needs):
            yield f"the graph has a cycle through {full_name(self._scope, member)!r}"
        if self._function:
            yield from (
                f"the function {self._scope!r} {fault}" for fault in self._result_faults(self._function)
            )

    def tensor_fault(self, tensor: str, wanted: DType | None = None) -> str | None:
        """What is wrong with a reference to a tensor, as the end of a sentence."""
        name = node_name(tensor)
        if name not in self.nodes and name not in self._arguments:
            return f"{tensor.removeprefix('^')!r}, which is not in {'it' if self._function else 'the graph'}"
        if tensor[:1] == "^":
            return f"{tensor!r}, which is no node's name" if ":" in tensor else None
        found = None
        if name in self._arguments:
            with suppress(TfthawError):  # an attribute may give the type
                found = dtypes.from_number(self._arguments[name].type)
        elif (outputs := self._output_dtypes(name)) is not None:
            index = self._library.output_index(self.nodes[name], tensor)
            if index is None or index >= len(outputs) or (tensor.count(":") == 2) != bool(self._function):
                return f"{tensor!r}, but that node has no such output"
            found = outputs[index]
        return (
            f"{tensor!r} as {wanted}, but it is {found}" if wanted and found and found is not wanted else None
        )

    def _output_dtypes(self, name: str) -> Sequence[DType] | None:
        """None for a custom op, and for a node that has a problem of its own."""
        if name not in self._outputs:
            self._outputs[name] = None
            with suppress(TfthawError):
                if self._library.signature(self.nodes[name].op):
                    self._outputs[name] = self._library.output_dtypes(self.nodes[name])
        return self._outputs[name]

    def _faults(self, node: NodeDef) -> Iterator[str]:
        if not _NAME.fullmatch(node.name):
            yield "has a name that TensorFlow does not allow"
        data = [tensor for tensor in node.input if tensor[:1] != "^"]
        if data != node.input[: len(data)]:
            yield "lists a control input before its data"
        for place in node.attr["_class"].list.s if "_class" in node.attr and not self._function else ():
            beside = place.removeprefix(b"loc:@").decode(errors="replace")
            if place.startswith(b"loc:@") and beside not in self.nodes:
                yield f"is to be placed beside {beside!r}, which is not in the graph"
        wanted: Sequence[DType | None] = [None] * len(data)
        signature = self._library.signature(node.op)
        if signature is None:
            if self._library.lists_ops or not node.op:
                yield f"has the op {node.op!r}, which neither TensorFlow nor the model describes"
        elif faults := list(_attr_faults(node, signature, self._definition(node.op))):
            yield from faults
        elif not any(isinstance(value, AttrPlaceholder) for value in structure(node, signature).values()):
            attrs = structure(node, signature)
            if len(inputs := signature.input_dtypes(attrs)) == len(data):
                wanted = inputs
                outputs = signature.output_dtypes(attrs)
                yield from (
                    *self._call_faults(node, inputs, outputs),
                    *self._shape_faults(node, len(outputs)),
                )
            else:
                yield f"has {counted(len(data), 'input')}, where {node.op} takes {len(inputs):,}"
        controls = [(tensor, None) for tensor in node.input if tensor[:1] == "^"]
        for tensor, dtype in (*zip(data, wanted, strict=True), *controls):
            if fault := self.tensor_fault(tensor, dtype):
                yield f"reads {fault}"
        # SymbolicGradient may name a primitive op, and an optional function has no name.
        for callee in function_references(node):
            is_optional = not callee.name and node.op not in (*CALL_OPS, *BRANCH_OPS, *LOOP_OPS)
            if not (callee.name in self._library.functions or standard_signature(callee.name) or is_optional):
                yield f"calls {callee.name!r}, which is not in the graph's library"

    def _shape_faults(self, node: NodeDef, count: int) -> Iterator[str]:
        attrs, own = node.attr, []
        if "shape" in attrs and any(dim.size < -1 for dim in attrs["shape"].shape.dim):
            yield "has a size below -1 in its shape"
        if "_output_shapes" not in attrs:
            return
        if node.op == "Const":
            own = [to_shape(attrs["value"].tensor.tensor_shape)]
        elif node.op in ("Placeholder", "VariableV2") and "shape" in attrs:
            shape = to_shape(attrs["shape"].shape)
            own = [None if shape == () and self._library.predates_scalar_placeholders else shape]
        elif node.op in (*BRANCH_OPS, *LOOP_OPS) and "output_shapes" in attrs:
            own = [*map(to_shape, attrs["output_shapes"].list.shape)]
        noted = [*map(to_shape, attrs["_output_shapes"].list.shape)]
        if len(noted) < count:
            yield f"has {counted(count, 'output')}, but notes the shapes of {len(noted)}"
        for declared, note in zip(own, noted, strict=False):
            if not agree(declared, note):
                yield f"has the shape {list(declared or ())}, but notes {list(note or ())}"

    def _definition(self, op: str) -> OpDef:
        return standard_op_defs().get(op) or self._library.op_defs[op]

    def _call_faults(self, node: NodeDef, inputs: list[DType], outputs: list[DType]) -> Iterator[str]:
        if node.op not in (*CALL_OPS, *BRANCH_OPS, *LOOP_OPS):
            return
        passed = [dtype.number for dtype in inputs[node.op in BRANCH_OPS :]]
        for reference in function_references(node):
            function = self._library.functions.get(reference.name)
            if function is None or function.signature.attr:
                continue
            is_condition = "cond" in node.attr and reference == node.attr["cond"].func
            if [argument.type for argument in function.signature.input_arg] != passed:
                yield f"does not pass {reference.name!r} the arguments that it takes"
            elif not is_condition and [a.type for a in function.signature.output_arg] != [
                d.number for d in outputs
            ]:
                yield f"expects other results than {reference.name!r} gives"

    def _result_faults(self, function: FunctionDef) -> Iterator[str]:
        for output in function.signature.output_arg:
            if output.name not in function.ret:
                yield f"does not return {output.name!r}"
        types = {a.name: dtypes.from_number(a.type) for a in function.signature.output_arg if a.type}
        for name, tensor in sorted(function.ret.items()):
            if fault := self.tensor_fault(tensor, types.get(name)):
                yield f"returns {fault}"
        for name in function.signature.control_output:
            if name not in function.control_ret:
                yield f"names no node for its effect {name!r}"
        for name in sorted(function.control_ret.values()):
            if fault := self.tensor_fault(f"^{name}"):
                yield f"waits for {fault}"
        shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
        if shapes and len(shapes) != len(self._arguments):
            yield f"has {counted(len(self._arguments), 'argument')}, but notes the shapes of {len(shapes)}"
        if untyped := [
            a.name for a in function.signature.input_arg if not (a.type or function.signature.attr)
        ]:
            yield f"gives no type for {listed(untyped)}"


def _attr_faults(node: NodeDef, signature: OpSignature, definition: OpDef) -> Iterator[str]:
    for rule in definition.attr:
        name = rule.name
        if name not in node.attr:
            if not rule.HasField("default_value"):
                yield f"lacks the attribute {name!r}, which {node.op} needs"
            continue
        stored = node.attr[name]
        if rule.type == "tensor" and stored.HasField("tensor"):  # decoded with the other constants
            if node.op == "Const" and "dtype" in node.attr and stored.tensor.dtype != node.attr["dtype"].type:
                yield "holds a value of another dtype than it declares"
            continue
        signature.check_attr(name, to_python(stored))


def agree(first: Shape, second: Shape) -> bool:
    """Whether some tensor could have both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a == b or None in (a, b) for a, b in zip(first, second, strict=True)
    )
