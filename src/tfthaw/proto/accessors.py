"""The builder methods of one field, written once for each kind of field.

A method's name has `x` where the field's name goes. One that returns None is a mutator: on the
builder it returns the builder. tools/generate_schema.py reads the annotations, and puts each
field's own types in place of Value, Given, Key and Child.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias, overload

from google.protobuf.descriptor import FieldDescriptor, OneofDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from tfthaw.errors import MissingKeyError
from tfthaw.proto.errors import FieldIndexError
from tfthaw.proto.methods import convert, copy

Value: TypeAlias = Any  # what a getter returns
Given: TypeAlias = Any  # what a setter takes: also a builder for a message, and a name for an enum
Key: TypeAlias = Any
Child: TypeAlias = Any  # the builder of a field's message


def is_map(field: FieldDescriptor) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def value_field(field: FieldDescriptor) -> FieldDescriptor:
    """The field that gives the type of `field`'s values."""
    return field.message_type.fields_by_name["value"] if field.message_type and is_map(field) else field


def as_message(value: Any, cls: type[Message]) -> Message:
    # A builder is copied first, since it may be the very place that the value is going to.
    return convert(value.build() if hasattr(value, "build_partial") else value, cls)


def _utf8(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text  # proto2 lets other bytes through


def _items(values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes):
        raise TypeError("expected several values, not one string")
    return list(values)


def _index_and_value(arguments: tuple[Any, ...], end: int) -> tuple[int, Any]:
    if len(arguments) not in (1, 2):
        raise TypeError("expected a value, or an index and a value")
    return arguments[0] if len(arguments) == 2 else end, arguments[-1]


class Accessor:
    """One field of the message that a builder owns. Nothing changes unless the whole call succeeds."""

    def __init__(self, message: Any, field: FieldDescriptor) -> None:
        self.message = message
        self.name = field.name
        self.values = value_field(field)

    @property
    def stored(self) -> Any:
        return getattr(self.message, self.name)

    def accept(self, value: Given) -> Any:
        if self.values.message_type:
            return as_message(value, GetMessageClass(self.values.message_type))
        if enum := self.values.enum_type:
            known = enum.values_by_name if isinstance(value, str) else enum.values_by_number
            key = value if isinstance(value, str) else operator.index(value)
            if key not in known:
                raise ValueError(f"{enum.name} has no value {value!r}")
            return known[key].number  # type: ignore[index]
        return value

    def snapshot(self, value: Any) -> Value:
        return copy(value) if self.values.message_type else value

    def clear_x(self) -> None:
        self.message.ClearField(self.name)


class Single(Accessor):
    def get_x(self) -> Value:
        return self.snapshot(self.stored)

    def set_x(self, value: Given) -> None:
        setattr(self.message, self.name, self.accept(value))


class Presence(Accessor):
    def has_x(self) -> bool:
        return bool(self.message.HasField(self.name))


class SingleString(Single):
    def get_x_bytes(self) -> bytes:
        return _utf8(self.stored)

    def set_x_bytes(self, value: bytes) -> None:
        self.set_x(str(value, "utf-8"))


class SingleEnum(Single):
    def get_x_value(self) -> int:
        return int(self.stored)

    def set_x_value(self, value: int) -> None:
        setattr(self.message, self.name, operator.index(value))


class SingleMessage(Single):
    def set_x(self, value: Given) -> None:
        value = self.accept(value)
        self.clear_x()  # detaches the builder of the old value, as in Java
        self._present().CopyFrom(value)

    def merge_x(self, value: Given) -> None:
        value = self.accept(value)
        self._present().MergeFrom(value)

    def get_x_builder(self) -> Child:
        return self.stored.Builder(self._present())

    def _present(self) -> Any:
        self.stored.SetInParent()
        return self.stored


class Collection(Accessor):
    def get_x_count(self) -> int:
        return len(self.stored)


class Repeated(Collection):
    def get_x(self, index: int) -> Value:
        return self.snapshot(self.stored[self._checked(index)])

    def get_x_list(self) -> list[Value]:
        return [self.snapshot(value) for value in self.stored]

    def set_x(self, index: int, value: Given) -> None:
        self.stored[self._checked(index)] = self.accept(value)

    @overload
    def add_x(self, value: Given, /) -> None: ...
    @overload
    def add_x(self, index: int, value: Given, /) -> None: ...
    def add_x(self, *arguments: Any) -> None:
        index, value = _index_and_value(arguments, len(self.stored))
        self._insert(index, self.accept(value))

    def add_all_x(self, values: Iterable[Given]) -> None:
        self._extend([self.accept(value) for value in _items(values)])

    def _insert(self, index: int, value: Any) -> None:
        self.stored.insert(self._checked(index, spare=1), value)

    def _extend(self, values: list[Any]) -> None:
        count = len(self.stored)
        try:
            self.stored.extend(values)
        except BaseException:
            del self.stored[count:]
            raise

    def _checked(self, index: int, spare: int = 0) -> int:
        if not 0 <= operator.index(index) < len(self.stored) + spare:
            raise FieldIndexError(f"{self.name} has {len(self.stored)} items, so no index {index}.")
        return index


class RepeatedString(Repeated):
    def get_x_bytes(self, index: int) -> bytes:
        return _utf8(self.get_x(index))

    def set_x_bytes(self, index: int, value: bytes) -> None:
        self.set_x(index, str(value, "utf-8"))

    @overload
    def add_x_bytes(self, value: bytes, /) -> None: ...
    @overload
    def add_x_bytes(self, index: int, value: bytes, /) -> None: ...
    def add_x_bytes(self, *arguments: Any) -> None:
        index, value = _index_and_value(arguments, len(self.stored))
        self._insert(index, str(value, "utf-8"))


class RepeatedEnum(Repeated):
    def get_x_value(self, index: int) -> int:
        return int(self.get_x(index))

    def get_x_value_list(self) -> list[int]:
        return self.get_x_list()

    def set_x_value(self, index: int, value: int) -> None:
        self.stored[self._checked(index)] = operator.index(value)

    @overload
    def add_x_value(self, value: int, /) -> None: ...
    @overload
    def add_x_value(self, index: int, value: int, /) -> None: ...
    def add_x_value(self, *arguments: Any) -> None:
        index, value = _index_and_value(arguments, len(self.stored))
        self._insert(index, operator.index(value))

    def add_all_x_value(self, values: Iterable[int]) -> None:
        self._extend([operator.index(value) for value in _items(values)])


class RepeatedMessage(Repeated):
    # protobuf moves pointers, not messages, so the builders of other items stay attached.

    def set_x(self, index: int, value: Given) -> None:
        value = self.accept(value)
        self.remove_x(index)
        self._insert(index, value)

    def remove_x(self, index: int) -> None:
        del self.stored[self._checked(index)]

    def add_x_builder(self, index: int | None = None) -> Child:
        index = len(self.stored) if index is None else index
        assert self.values.message_type
        self._insert(index, GetMessageClass(self.values.message_type)())
        return self.get_x_builder(index)

    def get_x_builder(self, index: int) -> Child:
        item = self.stored[self._checked(index)]
        return item.Builder(item)

    def get_x_builder_list(self) -> list[Child]:
        return [item.Builder(item) for item in self.stored]


class Map(Collection):
    def contains_x(self, key: Key) -> bool:
        return key in self.stored

    def get_x_map(self) -> dict[Key, Value]:
        return {key: self.snapshot(value) for key, value in self.stored.items()}

    def get_x_or_default(self, key: Key, default: Value | None = None) -> Value | None:
        return self.snapshot(self.stored[key]) if key in self.stored else default

    def get_x_or_throw(self, key: Key) -> Value:
        if key not in self.stored:
            raise MissingKeyError(f"{self.name} has no key {key!r}.")
        return self.snapshot(self.stored[key])

    def put_x(self, key: Key, value: Given) -> None:
        self.put_all_x({key: value})

    def put_all_x(self, values: Mapping[Key, Given]) -> None:
        staged = type(self.message)(**{self.name: {k: self.accept(v) for k, v in dict(values).items()}})
        self.message.MergeFrom(staged)  # a map's entries are replaced, not merged

    def remove_x(self, key: Key) -> None:
        if key in self.stored:
            del self.stored[key]


class MessageMap(Map):
    def put_x_builder_if_absent(self, key: Key) -> Child:
        item = self.stored[key]
        return item.Builder(item)


class Oneof:
    def __init__(self, message: Any, oneof: OneofDescriptor) -> None:
        self.message = message
        self.name = oneof.name

    def get_x_case(self) -> str | None:
        case: str | None = self.message.WhichOneof(self.name)
        return case

    def clear_x(self) -> None:
        self.message.ClearField(self.name)


@cache
def accessor_class(field: FieldDescriptor) -> Any:
    """The class whose methods suit `field`."""
    if is_map(field):
        return MessageMap if value_field(field).message_type else Map
    single, repeated = {
        field.TYPE_STRING: (SingleString, RepeatedString),
        field.TYPE_ENUM: (SingleEnum, RepeatedEnum),
        field.TYPE_MESSAGE: (SingleMessage, RepeatedMessage),
    }.get(field.type, (Single, Repeated))
    if field.is_repeated:
        return repeated
    return type(single.__name__, (single, Presence), {}) if field.has_presence else single
