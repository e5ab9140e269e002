"""A node's attributes as Python values, and back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.errors import InputError
from tfthaw.formats.tensors import from_array, from_shape, to_array, to_shape
from tfthaw.proto import AttrValue, NameAttrList


@dataclass(frozen=True)
class FunctionRef:
    """A function of the graph's library, with the attributes that it is called with."""

    name: str
    attrs: dict[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class AttrPlaceholder:
    """In a function's body, the value of the function's own attribute `name`."""

    name: str


def to_python(attr: AttrValue) -> Any:
    """Bytes, a number, a DType, a shape, an array, a FunctionRef, an AttrPlaceholder, or a list.

    A shape is a tuple with None for each unknown size, or None if the rank is unknown.
    """
    return _READERS[attr.WhichOneof("value")](attr)


def from_python(value: Any) -> AttrValue:
    """The reverse of `to_python`. Text is stored as UTF-8."""
    if not isinstance(value, list):
        kind, stored = _stored_form(value)
        return AttrValue(**{kind: stored})
    items = [_stored_form(item) for item in value]
    kinds = {kind for kind, _ in items}
    if kinds == {"i", "f"}:
        kinds = {"f"}
    if len(kinds) > 1 or "placeholder" in kinds:
        raise InputError(f"An attribute's list must hold values of one kind, and no placeholder: {value!r}")
    fields: dict[str, Any] = {kind: [stored for _, stored in items] for kind in kinds}
    return AttrValue(list=AttrValue.ListValue(**fields))


def _function(proto: NameAttrList) -> FunctionRef:
    return FunctionRef(proto.name, {name: to_python(attr) for name, attr in proto.attr.items()})


def _list(attr: AttrValue) -> list[Any]:
    for descriptor, items in attr.list.ListFields():
        read = _ITEM_READERS.get(descriptor.name)
        return [read(item) for item in items] if read else items[:]
    return []


_ITEM_READERS: dict[str, Callable[[Any], Any]] = {
    "type": dtypes.from_number,
    "shape": to_shape,
    "tensor": to_array,
    "func": _function,
}
_READERS: dict[str | None, Callable[[AttrValue], Any]] = {
    **{kind: attrgetter(kind) for kind in ("s", "i", "f", "b")},
    "type": lambda attr: dtypes.from_number(attr.type),
    "shape": lambda attr: to_shape(attr.shape),
    "tensor": lambda attr: to_array(attr.tensor),
    "func": lambda attr: _function(attr.func),
    "placeholder": lambda attr: AttrPlaceholder(attr.placeholder),
    "list": _list,
    None: lambda attr: [],  # the earliest releases left an empty list unset
}


def _stored_form(value: Any) -> tuple[str, Any]:
    match value:
        case dtypes.DType():
            return "type", value.number
        case bytes():
            return "s", value
        case str():
            return "s", value.encode()
        case bool() | np.bool_():
            return "b", bool(value)
        case int() | np.integer() if -(2**63) <= value < 2**63:
            return "i", int(value)
        case float() | np.floating():
            return "f", float(value)
        case np.dtype():
            return "type", dtypes.from_numpy(value).number
        case tuple() | None:
            return "shape", from_shape(value)
        case np.ndarray():
            return "tensor", from_array(value)
        case FunctionRef(name, attrs):
            return "func", NameAttrList(name=name, attr={k: from_python(v) for k, v in attrs.items()})
        case AttrPlaceholder(name):
            return "placeholder", name
    raise InputError(
        f"An attribute cannot hold {value!r}. Pass an array for a tensor, or a tuple for a shape"
    )
