"""The one loop that calls each node's op function and wires up the results."""

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.custom_ops import CustomOp, find_op
from tfthaw.compile.deferred import defer
from tfthaw.compile.ranks import with_required_rank
from tfthaw.compile.refusals import refuse, why_missing
from tfthaw.compile.rewrites import WHILE_LOWERING
from tfthaw.compile.routines import lower_routine
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError, FormatError, InputError, LimitError, TfthawError, UnsupportedError
from tfthaw.formats.attrs import AttrPlaceholder
from tfthaw.graph.calls import MAX_INLINED_NODES
from tfthaw.graph.importer import Importer
from tfthaw.graph.nodes import CALLS, FORWARD, LOOP, Graph, Node, Port
from tfthaw.graph.op_signatures import Argument
from tfthaw.graph.variables import Variable
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.ir import UNSUPPORTED, NotStaticError, Source, Value
from tfthaw.onnx.matching import NoMatchError
from tfthaw.onnx.pipeline import switches
from tfthaw.ops.context import Context, stored_as
from tfthaw.ops.registry import Op, flatten, regroup
from tfthaw.ops.state.local_variables import LocalVariable, LocalVariables, local_variable
from tfthaw.ops.state.variables import read_during_run
from tfthaw.runtime.plan import BAD_ARGUMENTS
from tfthaw.runtime.resources import Resources
from tfthaw.runtime.sessions import Settings

# A loop's body is lowered again until its shapes settle, so nested loops multiply the work.
MAX_LOWERED_NODES = 4 * MAX_INLINED_NODES
MAX_BODY_ROUNDS = 300  # for any one body
# As declared and as lowered: a TensorArray's flow is its list, and its handle may be declared as a string.
_TENSOR_ARRAY_TYPES = {(dtypes.float32, dtypes.variant), (dtypes.string, dtypes.resource)}

Observer = Callable[[Node, list[Any]], None]  # gets each node, with the inputs of its op's function


class Reference(Value):
    """A TF1 ref tensor: a handle that turns into the variable's value where an op wants a tensor."""

    __slots__ = ()


@dataclass(eq=False, repr=False)
class Lowering:
    """What all scopes of one attempt at lowering a graph share."""

    importer: Importer
    resources: Resources
    settings: Settings
    volatile: set[Variable]
    custom_ops: Mapping[str, CustomOp]
    observer: Observer | None = None
    ops: dict[str, Op | None] = field(default_factory=dict)  # those that it has met
    frozen: dict[Variable, tuple[int, Value]] = field(default_factory=dict)  # read as constants, by version
    used: set[object] = field(default_factory=set)
    written: set[object] = field(default_factory=set)
    inner_feeds: dict[str, Value] = field(default_factory=dict)  # for tensors inside functions, by name
    inner_fetches: dict[str, Value | None] = field(default_factory=dict)
    locals: LocalVariables = field(default_factory=LocalVariables)
    node_count: int = 0


@dataclass(slots=True, eq=False, repr=False)
class _Place:
    """Where a graph is used, by the calls, loops and branches that lead to it."""

    rounds: int = 0
    inner: dict[tuple[Node | None, Graph], "_Place"] = field(default_factory=dict)


class Scope:
    def __init__(
        self,
        lowering: Lowering,
        function_name: str = "",
        values: MutableMapping[Node, list[Value]] | None = None,
        prefix: str | None = "",
        place: _Place | None = None,
        path: str = "",
    ) -> None:
        self.lowering = lowering
        self.resources = lowering.resources
        self.locals = lowering.locals
        self.function_name = function_name
        self._values = {} if values is None else values
        self._current: Node | None = None
        self._place = place or _Place()
        self._prefix = prefix  # of its tensors' names; None inside a loop or branch, where they have none
        self._path = path  # the calls, loops and branches that lead here

    def function(self, name: str) -> Graph:
        return self.lowering.importer.function(name)

    def call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        caller = self._current
        is_inlined = self._prefix is not None and caller is not None and caller.op in CALLS
        prefix = f"{self._prefix}{caller.name}/" if caller and is_inlined else None
        function = self.function(name)
        path = f"{self._path}{caller.name}/" if caller else ""
        return Scope(self.lowering, name, None, prefix, self._enter(function), path).run(function, arguments)

    def routine(self, name: str, captured: Sequence[Value]) -> Value:
        """A function that a host step calls during the run."""
        self.function(name)  # raises if there is none
        definition, before = self.lowering.importer.function_defs[name], dict(self.locals.assigned)
        result = lower_routine(definition, captured, partial(self.call, name), self.lowering.settings)
        after, self.locals.assigned = self.locals.assigned, before
        if any(
            variable.first.array is not None and after[variable] is not before.get(variable)
            for variable in after
        ):
            raise UnsupportedError("its function assigns a frozen variable")
        return result

    def run_body(self, body: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Lower the body of a TF1 loop or branch, which sees the nodes around it."""
        values, place = ChainMap({}, self._values), self._enter(body)
        return Scope(self.lowering, self.function_name, values, None, place, self._path).run(body, arguments)

    def _enter(self, graph: Graph) -> _Place:
        place = self._place.inner.setdefault((self._current, graph), _Place())
        place.rounds += 1
        if place.rounds > MAX_BODY_ROUNDS:
            raise LimitError(
                f"its loops are nested so that {current().source} would be compiled more than "
                f"{MAX_BODY_ROUNDS} times. Check where the model came from."
            )
        return place

    def note_use(self, resource: object, *, writes: bool = False) -> None:
        if isinstance(resource, LocalVariable):
            return
        self.lowering.used.add(resource)
        if writes:
            self.lowering.written.add(resource)

    def read(self, variable: Variable) -> Value:
        lowering = self.lowering
        if isinstance(variable, LocalVariable):
            return self.locals[variable]
        if variable in lowering.volatile or variable in lowering.written or not variable.has_value:
            return read_during_run(variable)
        if variable not in lowering.frozen:
            lowering.frozen[variable] = (
                variable.version,
                ox.constant(variable.view(), stored_as(variable.dtype)),
            )
        return lowering.frozen[variable][1]

    def is_frozen_as(self, variable: Variable, value: Value) -> bool:
        return variable in self.lowering.frozen and self.lowering.frozen[variable][1] is value

    def run(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        if len(arguments) != len(graph.inputs):
            raise FormatError(
                f"'{self.function_name}' takes {len(graph.inputs)} arguments, not {len(arguments)}"
            )
        self.lowering.node_count += len(graph.nodes)
        if self.lowering.node_count > MAX_LOWERED_NODES:
            raise LimitError(f"its nested loops take more than {MAX_LOWERED_NODES:,} steps to compile")
        builder = current()
        caller = builder.source
        try:
            for node, argument in zip(graph.inputs, arguments, strict=True):
                self._values[node] = [argument]
            for node in graph.nodes:
                builder.source = Source(node.op.removeprefix("tfthaw."), node.name, self._path)
                self._current = node
                outputs = self._lower(node)
                self._values[node] = outputs if self._prefix is None else self._named(node, outputs)
            return [self._tensor(self._value(port)) for port in graph.outputs]
        finally:
            builder.source = caller

    def _named(self, node: Node, outputs: list[Value]) -> list[Value]:
        """Label a node's outputs, and feed or fetch those that were asked for."""
        feeds, fetches = self.lowering.inner_feeds, self.lowering.inner_fetches
        for position, value in enumerate(outputs):
            name = f"{self._prefix}{node.name}:{position}"
            value.tensor = value.tensor or name
            if name in feeds:
                outputs = [*outputs[:position], feeds[name], *outputs[position + 1 :]]
            if name in fetches:
                fetches[name] = self._tensor(outputs[position])
        return outputs

    def _value(self, port: Port) -> Value:
        if port.node not in self._values:
            raise UnsupportedError(f"node '{port.node.name}' is used outside its branch")
        outputs = self._values[port.node]
        if port.output < len(outputs):
            return outputs[port.output]
        if outputs and outputs[0].producer and outputs[0].producer.op_type == UNSUPPORTED:
            return outputs[0]  # the outputs of a custom op cannot be counted
        raise FormatError(f"{port.node.op} node '{port.node.name}' has no output {port.output}")

    def _tensor(self, value: Value) -> Value:
        if isinstance(value, Reference):
            assert value.array is not None
            return self.read(value.array.item())
        return value

    def _lower(self, node: Node) -> list[Value]:
        context = Context(node, self)
        inputs = self._inputs(node)
        if self.lowering.observer:
            self.lowering.observer(node, inputs)
        op = self.lowering.ops[node.op] = find_op(self.lowering.custom_ops, node.op)
        if op is None:
            return refuse(context, inputs, UnsupportedError(why_missing(node.op)))
        if name := _unhandled_attr(node, op):
            return refuse(
                context,
                inputs,
                UnsupportedError(f"its attribute {name}={node.attrs[name]!r} is not supported"),
            )
        if name := _missing_attr(node, op):
            raise FormatError(f"{current().source} lacks the attribute '{name}'")
        return self._emit(op, context, inputs)

    def _emit(self, op: Op, context: Context, inputs: list[Any]) -> list[Value]:
        node, emitted = context.node, current().nodes
        mark = len(emitted)
        try:
            outputs = self._fused(node, inputs) or op.lower(context, inputs)
        except (UnsupportedError, InputError) as error:
            del emitted[mark:]
            return refuse(context, inputs, error)
        except (NotStaticError, ExecutionError, *BAD_ARGUMENTS) as error:
            # TensorFlow rejects bad arguments only if the node runs, so that is when they are reported.
            del emitted[mark:]
            if node.signature is None or node.bodies or node.op in CALLS:
                raise FormatError(f"{current().source} is invalid: {error}") from error
            if isinstance(error, NotStaticError) and (
                ranked := with_required_rank(op, context, inputs, error.value)
            ):
                return self._emit(op, context, ranked)
            return self._defer(op, context, inputs, error)
        if node.signature is not None and node.signature.gives_refs:
            return [_as_reference(value) for value in outputs]
        return outputs

    def _defer(self, op: Op, context: Context, inputs: list[Any], cause: Exception) -> list[Value]:
        """No local variable exists during the run, so a deferred node can only read one that is constant."""
        flat, signature = flatten(inputs), context.node.signature
        assert signature is not None
        for position, variable in enumerate(map(local_variable, flat)):
            if variable is not None:
                value = self.locals[variable]
                if value.array is None or not signature.outputs or signature.outputs[0].is_ref:
                    reason = f"it uses a frozen or temporary variable, and {cause}"
                    return refuse(context, inputs, UnsupportedError(reason))
                flat[position] = ox.opaque(LocalVariable(variable.name, value))
        return defer(op, context, regroup(inputs, flat), cause, self.lowering.settings)

    def _fused(self, node: Node, inputs: list[Any]) -> list[Value] | None:
        for name, fuse, ops in WHILE_LOWERING:  # a fed tensor could lie inside a pattern
            if node.op in ops and not self.lowering.inner_feeds and f"-{name}" not in switches():
                with suppress(NoMatchError):
                    return [fuse(*inputs, node=node, value_of=lambda port: self._tensor(self._value(port)))]
        return None

    def _inputs(self, node: Node) -> list[Any]:
        """The node's inputs as its op's function takes them."""
        values = [self._value(port) for port in node.inputs]
        if node.signature is None or node.signature.takes_any_inputs or node.op.startswith("tfthaw."):
            return values if node.op in (FORWARD, LOOP) else [self._tensor(value) for value in values]
        if self._are_as_declared(node, node.signature.inputs, values):
            return values
        try:
            counts = [argument.count(node.attrs) for argument in node.signature.inputs]
            if any(_is_untyped(value) for value in values):
                for value, dtype in zip(values, node.signature.input_dtypes(node.attrs), strict=False):
                    value.dtype = stored_as(dtype) if _is_untyped(value) else value.dtype
        except TfthawError as error:
            raise type(error)(f"{current().source}: {error}") from error
        if sum(counts) != len(values):
            raise FormatError(f"{current().source} has {len(values)} inputs, where it needs {sum(counts)}")
        grouped: list[Any] = []
        start = 0
        for argument, count in zip(node.signature.inputs, counts, strict=True):
            group = values[start : start + count]
            if not argument.is_ref:
                group = self._as_declared(node, argument, group, node.inputs[start : start + count])
            elif argument.type_attr:
                group = [_as_reference(self._thawed(value)) for value in group]
            grouped.append(group if argument.is_list else group[0])
            start += count
        return grouped

    def _are_as_declared(self, node: Node, arguments: Sequence[Argument], values: list[Value]) -> bool:
        """Whether each argument is one plain tensor of its dtype, as it is for most nodes."""
        if len(values) != len(arguments) or self.locals.assigned:
            return False
        for argument, value in zip(arguments, values, strict=True):
            declared = argument.dtype or node.attrs.get(argument.type_attr)
            if value.dtype is not declared or argument.is_list or argument.is_ref or type(value) is Reference:
                return False
        return True

    def _thawed(self, value: Value) -> Value:
        """A handle in place of a constant, which freezing leaves where an op wants the variable itself."""
        is_frozen = value.is_constant and value.dtype.kind != "opaque"
        return ox.opaque(self.locals.thaw(value)) if is_frozen else value

    def _as_declared(
        self, node: Node, argument: Argument, values: list[Value], ports: list[Port]
    ) -> list[Value]:
        """Checks dtypes as TensorFlow does on import, so that no op meets numbers in place of strings."""
        declared = argument.dtype or node.attrs.get(argument.type_attr or argument.type_list_attr)
        results = [self._tensor(value) for value in values]
        for position, dtype in zip(
            range(len(values)), declared if isinstance(declared, list) else repeat(declared), strict=False
        ):
            value = results[position]
            if dtype is dtypes.resource:
                value = self._thawed(value)
            elif self.locals.assigned and ports[position].node.op == "Const":
                value = self.locals.latest(value)
            elif value.dtype is dtypes.resource and (variable := local_variable(value)):
                value = self.locals[variable]  # freezing changed this node's dtype, but not its input's
            if (
                value.dtype is not dtype
                and isinstance(dtype, DType)
                and (dtype, value.dtype) not in _TENSOR_ARRAY_TYPES
                and value.dtype is not stored_as(dtype)
            ):
                raise FormatError(
                    f"{current().source} takes '{argument.name}' as {dtype}, but gets {value.dtype}"
                )
            results[position] = value
        return results


def _missing_attr(node: Node, op: Op) -> str | None:
    """An attribute that the op's function cannot do without."""
    if node.signature is None or node.op.startswith("tfthaw.") or isinstance(op, CustomOp):
        return None
    if node.attrs.keys() >= node.signature.attr_names:
        return None
    missing = node.signature.attr_names.difference(node.attrs, op.function.__kwdefaults__ or ())
    return min(missing - node.signature.structural_attrs.difference(op.keywords), default=None)


def _is_untyped(value: Value) -> bool:
    """Whether it comes from a custom op, and takes its dtype from the op that uses it."""
    return (
        value.dtype is dtypes.variant and value.producer is not None and value.producer.op_type == UNSUPPORTED
    )


def _as_reference(value: Value) -> Value:
    is_variable = (
        value.dtype is dtypes.resource
        and value.array is not None
        and isinstance(value.array.item(), Variable)
    )
    return (
        Reference(value.dtype, (), value.array) if is_variable and not isinstance(value, Reference) else value
    )


def _unhandled_attr(node: Node, op: Op) -> str | None:
    """An attribute that may change the result, and that the op's function would not see."""
    signature = node.signature
    if signature is None or node.op.startswith("tfthaw.") or isinstance(op, CustomOp):
        return None
    for name in op.keywords:
        if isinstance(node.attrs.get(name), AttrPlaceholder):  # of a function's own attribute
            return name
    for name in node.attrs.keys() - signature.structural_attrs - op.attrs:
        if name not in signature.defaults or not _are_equal(node.attrs[name], signature.defaults[name]):
            return name
    return None


def _are_equal(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second)
