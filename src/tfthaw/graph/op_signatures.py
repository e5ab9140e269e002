"""The arguments, attributes and defaults of each op, which files leave out."""

from collections.abc import Container, Mapping
from dataclasses import field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import FormatError, LimitError
from tfthaw.formats.attrs import AttrPlaceholder, FunctionRef, to_python
from tfthaw.proto import OpDef, OpList
from tfthaw.structs import struct

MAX_ARGUMENT_LENGTH = 1_000_000

_KINDS: dict[str, type | tuple[type, ...]] = {
    "string": bytes,
    "int": int,
    "float": float,
    "bool": bool,
    "type": DType,
    "shape": (tuple, type(None)),
    "tensor": np.ndarray,
    "func": FunctionRef,
}


@struct
class Argument:
    """An input or output of an op: one tensor, or a list whose length an attribute gives."""

    name: str
    dtype: DType | None = None
    type_attr: str = ""
    number_attr: str = ""
    type_list_attr: str = ""
    is_ref: bool = False

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def count(self, attrs: Mapping[str, Any]) -> int:
        if self.type_list_attr:
            return len(_required(attrs, self.type_list_attr, list))
        count: int = _required(attrs, self.number_attr, int) if self.number_attr else 1
        if not 0 <= count <= MAX_ARGUMENT_LENGTH:
            raise LimitError(f"'{self.name}' lists {count} tensors; the limit is {MAX_ARGUMENT_LENGTH}")
        return count

    def dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        if not self.type_list_attr:
            return [self.dtype or _required(attrs, self.type_attr, DType)] * self.count(attrs)
        listed: list[DType] = _required(attrs, self.type_list_attr, list)
        if not all(isinstance(item, DType) for item in listed):
            raise FormatError(f"attribute '{self.type_list_attr}' is not a list of types")
        return listed


def _required(attrs: Mapping[str, Any], name: str, kind: type) -> Any:
    if not isinstance(attrs.get(name), kind):
        raise FormatError(f"attribute '{name}' is missing or of the wrong kind")
    return attrs[name]


@struct
class OpSignature:
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    attr_names: frozenset[str]
    defaults: Mapping[str, Any]
    is_stateful: bool = False
    takes_any_inputs: bool = False  # of a custom op that no file describes
    attr_kinds: Mapping[str, str] = field(default_factory=dict)  # as TensorFlow spells them: `list(int)`
    allowed_types: Mapping[str, Container[int]] = field(default_factory=dict)
    allowed_strings: Mapping[str, Container[bytes]] = field(default_factory=dict)
    minimums: Mapping[str, int] = field(default_factory=dict)  # of a number, or of a list's length

    @classmethod
    def from_op_def(cls, op_def: OpDef) -> "OpSignature":
        attrs = op_def.attr
        return cls(
            tuple(map(_argument, op_def.input_arg)),
            tuple(map(_argument, op_def.output_arg)),
            frozenset(attr.name for attr in attrs),
            {attr.name: to_python(attr.default_value) for attr in attrs if attr.HasField("default_value")},
            op_def.is_stateful,
            attr_kinds={attr.name: attr.type for attr in attrs},
            allowed_types={
                a.name: {*a.allowed_values.list.type} for a in attrs if a.allowed_values.list.type
            },
            allowed_strings={a.name: {*a.allowed_values.list.s} for a in attrs if a.allowed_values.list.s},
            minimums={attr.name: attr.minimum for attr in attrs if attr.has_minimum},
        )

    def check_attr(self, name: str, value: object) -> None:
        """As TensorFlow does on import, so that no op meets a list where it expects a number."""
        kind = self.attr_kinds.get(name)
        if kind in _KINDS:
            fits = isinstance(value, _KINDS[kind])
        elif kind and (item_types := _KINDS.get(kind.removeprefix("list(").removesuffix(")"))):
            fits = isinstance(value, list) and (not value or isinstance(value[0], item_types))
        else:
            fits = True
        if not fits and not isinstance(value, AttrPlaceholder):
            raise FormatError(f"attribute '{name}' must be of the kind {kind}")
        if name in self.allowed_strings:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, bytes) and item not in self.allowed_strings[name]:
                    raise FormatError(f"attribute '{name}' cannot be {item.decode(errors='replace')!r}")
        number = len(value) if isinstance(value, list) else value
        if name in self.minimums and isinstance(number, int) and number < self.minimums[name]:
            measure = "have a length of" if isinstance(value, list) else "be"
            raise FormatError(
                f"attribute '{name}' must {measure} at least {self.minimums[name]}, not {number}"
            )
        if name in self.allowed_types:
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, DType) and item.number not in self.allowed_types[name]:
                    raise FormatError(f"attribute '{name}' cannot be {item}")

    @cached_property
    def structural_attrs(self) -> set[str]:
        """The attributes that only state the types and counts of the arguments."""
        arguments = self.inputs + self.outputs
        return {name for a in arguments for name in (a.type_attr, a.number_attr, a.type_list_attr) if name}

    @cached_property
    def gives_refs(self) -> bool:
        return any(argument.is_ref for argument in self.outputs)

    def input_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        return [dtype for argument in self.inputs for dtype in argument.dtypes(attrs)]

    def output_dtypes(self, attrs: Mapping[str, Any]) -> list[DType]:
        return [dtype for argument in self.outputs for dtype in argument.dtypes(attrs)]


def output_index(
    tensor: str, signature: OpSignature | None = None, attrs: Mapping[str, Any] = {}
) -> int | None:
    """The position among its node's outputs of `node`, `node:1`, or a function's `node:argument:1`."""
    parts = tensor.split(":")
    index = parts[-1] if len(parts) > 1 else "0"
    if not index.isdecimal() or len(index) > 9 or len(parts) > 3:
        return None
    if len(parts) < 3:
        return int(index)
    start = 0
    for argument in signature.outputs if signature else ():
        if argument.name == parts[1]:
            return start + int(index)
        start += argument.count(attrs)
    return None


def _argument(arg: OpDef.ArgDef) -> Argument:
    dtype = dtypes.from_number(arg.type) if arg.type else None
    return Argument(arg.name, dtype, arg.type_attr, arg.number_attr, arg.type_list_attr, arg.is_ref)


@cache
def standard_op_defs() -> dict[str, OpDef]:
    table = OpList.FromString(Path(__file__).with_suffix(".binpb").read_bytes())
    return {op_def.name: op_def for op_def in table.op}


def standard_signature(op: str) -> OpSignature | None:
    """The signature of one of TensorFlow's own ops; None for a custom op."""
    return _standard_signature(op) if op in standard_op_defs() else None


@cache
def _standard_signature(op: str) -> OpSignature:
    return OpSignature.from_op_def(standard_op_defs()[op])
