"""Python values as an op's attributes and constant inputs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.formats.shapes import Shape
from tfthaw.formats.tensors import as_tensor
from tfthaw.proto import OpDef

DTypeLike: TypeAlias = "DType | str | type | np.dtype[Any]"


def to_dtype(given: DTypeLike) -> DType:
    if isinstance(given, DType):
        return given
    if isinstance(given, str):
        return dtypes.from_name(given)
    return dtypes.from_numpy(np.dtype(given))


def to_shape(given: Sequence[int | None] | None) -> Shape:
    if given is None:
        return None
    shape = tuple(None if size in (None, -1) else operator.index(size) for size in given)
    if any(size < 0 for size in shape if size):
        raise InputError(f"{given} is not a shape. Give None for an unknown size.")
    return shape


def to_literal(value: Any, dtype: DType | None) -> tuple[Array, DType]:
    """Python's floats become float32, and its integers int32 where they fit, as in TensorFlow."""
    array, found = as_tensor(value, dtype)
    if dtype is None and not hasattr(value, "dtype"):
        if found is dtypes.float64:
            return as_tensor(array, dtypes.float32)
        if found is dtypes.int64 and np.array_equal(narrow := array.astype(np.int32), array):
            return narrow, dtypes.int32
    return array, found


def suggestion(name: str, choices: Sequence[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, choices, n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _only(*kinds: type) -> Callable[[Any], Any]:
    def unchanged(value: Any) -> Any:
        if not isinstance(value, kinds):
            raise TypeError
        return value

    return unchanged


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "string": lambda value: value.encode() if isinstance(value, str) else _only(bytes)(value),
    "int": operator.index,
    "float": lambda value: float(np.float32(_only(int, float, np.number)(value))),
    "bool": lambda value: bool(_only(bool, np.bool_)(value)),
    "type": to_dtype,
    "shape": to_shape,
    "tensor": lambda value: to_literal(value, None)[0],
    "func": _only(FunctionRef),
}


def to_attribute(definition: OpDef.AttrDef, value: Any) -> Any:
    """The value as `formats.attrs` has it, if the op's definition allows it."""
    name, kind = definition.name, definition.type
    is_list = kind.startswith("list(")
    convert = _CONVERTERS[kind[5:-1] if is_list else kind]
    try:
        items = [*map(convert, _only(list, tuple, range, np.ndarray)(value) if is_list else [value])]
    except TypeError:
        raise InputError(f"its attribute {name!r} takes a value of the kind {kind}, not {value!r}") from None
    if definition.HasField("allowed_values"):
        listed = definition.allowed_values.list
        if wrong := [
            x for x in items if not (x.number in listed.type if type(x) is DType else x in listed.s)
        ]:
            allowed: list[Any] = [*listed.s, *map(dtypes.from_number, listed.type)]
            given, *choices = (x.decode() if isinstance(x, bytes) else str(x) for x in (wrong[0], *allowed))
            raise InputError(f"its attribute {name!r} cannot be {given}. It takes: {', '.join(choices)}")
    if definition.has_minimum and (len(items) if is_list else items[0]) < definition.minimum:
        what = "have a length of at least" if is_list else "be at least"
        raise InputError(f"its attribute {name!r} must {what} {definition.minimum}")
    return items if is_list else items[0]
