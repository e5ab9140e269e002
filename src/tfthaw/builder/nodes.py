"""Adds a node for any op: infers its attributes, checks it, and orders it among the effects."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from tfthaw import dtypes
from tfthaw.builder.arguments import suggestion, to_attribute
from tfthaw.builder.tensors import Tensor, Variable
from tfthaw.dtypes import DType
from tfthaw.errors import InputError
from tfthaw.graph.op_signatures import Argument, OpSignature, standard_op_defs, standard_signature
from tfthaw.proto import NodeDef, OpDef
from tfthaw.wording import counted

if TYPE_CHECKING:
    from tfthaw.builder.graph import Builder


@dataclass(eq=False)
class Body:
    """The nodes of the graph itself, or of a function, loop or branch that is being built."""

    outer: Body | None = None
    nodes: list[NodeDef] = field(default_factory=list)
    captures: dict[str, Tensor] = field(default_factory=dict)  # the outer tensors that it uses
    last_effect: str | None = None
    reads: list[str] = field(default_factory=list)  # of variables and tables, since the last effect

    def use(self, tensor: Tensor) -> None:
        body: Body | None = self
        while body is not tensor.body:
            if body is None:
                raise InputError(
                    f"{tensor!r} belongs to another graph, or to a function, loop or branch that has ended"
                )
            body = body.outer
        if tensor.body is not self:
            self.captures[tensor.name] = tensor

    def waits(self, name: str, *, is_effect: bool) -> list[str]:
        """The control inputs that keep a node which touches state in the order in which it was added."""
        earlier = [self.last_effect] if self.last_effect else []
        if is_effect:
            earlier, self.reads, self.last_effect = earlier + self.reads, [], name
        else:
            self.reads.append(name)
        return [f"^{node}" for node in earlier]


def signature_of(op: str) -> OpSignature:
    signature = standard_signature(op)
    if signature is None:
        raise InputError(f"TensorFlow has no op {op!r}.{suggestion(op, list(standard_op_defs()))}")
    return signature


@cache
def _attr_defs(op: str) -> dict[str, OpDef.AttrDef]:
    return {attr.name: attr for attr in standard_op_defs()[op].attr}


def bind(
    graph: Builder, op: str, given: tuple[Any, ...], options: dict[str, Any]
) -> tuple[list[list[Tensor]], dict[str, Any]]:
    """The tensors for each of the op's inputs, and its attributes with those that the inputs imply."""
    signature, definitions = signature_of(op), _attr_defs(op)
    if len(given) != len(signature.inputs):
        names = ", ".join(f"[{a.name}]" if a.is_list else a.name for a in signature.inputs)
        raise InputError(f"it takes {counted(len(signature.inputs), 'input')} ({names}), not {len(given)}")
    attrs = {}
    for name, value in options.items():
        if name not in definitions:
            known = [name for name in definitions if name not in signature.structural_attrs]
            advice = suggestion(name, list(definitions)) or f" It has: {', '.join(known) or 'none'}."
            raise InputError(f"it has no attribute {name!r}.{advice}")
        attrs[name] = to_attribute(definitions[name], value)

    def imply(name: str, value: Any) -> None:
        if name not in attrs:
            attrs[name] = to_attribute(definitions[name], value)
        elif attrs[name] != value:
            raise InputError(f"its attribute {name!r} cannot be both {attrs[name]} and {value}")

    groups = [_items(argument, items) for argument, items in zip(signature.inputs, given, strict=True)]
    for argument, items in zip(signature.inputs, groups, strict=True):  # tensors decide before literals
        if argument.type_attr and (dtype := first_dtype(items)):
            imply(argument.type_attr, dtype)
    for argument, items in zip(signature.inputs, groups, strict=True):
        for position, item in enumerate(items):
            wanted = argument.dtype or attrs.get(argument.type_attr)
            if argument.type_list_attr in attrs and position < len(attrs[argument.type_list_attr]):
                wanted = attrs[argument.type_list_attr][position]
            items[position] = tensor = _input(graph, item, wanted, signature.defaults.get(argument.type_attr))
            if argument.type_attr:
                imply(argument.type_attr, tensor.dtype)
            elif wanted and tensor.dtype is not wanted:
                raise InputError(f"its input {argument.name!r} must be {wanted}, not {tensor.dtype}")
        if argument.number_attr:
            imply(argument.number_attr, len(items))
        if argument.type_list_attr:
            imply(argument.type_list_attr, [tensor.dtype for tensor in items])
    if missing := [name for name in definitions if name not in attrs and name not in signature.defaults]:
        raise InputError(f"it needs the attribute {missing[0]!r}, of the kind {definitions[missing[0]].type}")
    return groups, attrs


def _items(argument: Argument, given: Any) -> list[Any]:
    if argument.is_ref:
        raise InputError("it works on TF1's ref variables. Use its form for resource variables")
    if argument.is_list and not isinstance(given, list | tuple):
        raise InputError(f"its input {argument.name!r} takes a list of tensors")
    return list(given) if argument.is_list else [given]


def first_dtype(item: Any) -> DType | None:
    """The dtype of the first tensor in nested lists."""
    if isinstance(item, list | tuple):
        return next(filter(None, map(first_dtype, item)), None)
    return item.dtype if isinstance(item, Tensor) else None


def _input(graph: Builder, item: Any, wanted: DType | None, default: DType | None) -> Tensor:
    if isinstance(item, Variable) and wanted is dtypes.resource:
        return item.handle
    is_empty = isinstance(item, list | tuple) and not item  # such as a scalar's shape, or no axes
    return graph.tensor(item, wanted or (default or dtypes.int32 if is_empty else None))
