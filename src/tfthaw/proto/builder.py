"""protobuf-java's builder protocol, for any message, from its descriptor."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import IO, Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

from google.protobuf import text_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor, OneofDescriptor
from google.protobuf.message import Message

from tfthaw.errors import TfthawError
from tfthaw.proto import accessors
from tfthaw.proto.errors import FieldTypeError, FieldValueError
from tfthaw.proto.methods import copy, parse
from tfthaw.proto.pool import POOL
from tfthaw.proto.unknown import discard_own_unknown_fields, unknown_bytes

M = TypeVar("M", bound=Message)
Field: TypeAlias = FieldDescriptor | str
Bytes: TypeAlias = bytes | bytearray | memoryview

_FIELD_NAME = re.compile(r"(?<=_)x(?=_|$)")
_REPR_CHARACTERS = 200


class Builder(Generic[M]):
    """Builds one message. Get one from `Message.new_builder()` or `message.to_builder()`.

    A nested builder is a view into its parent. All else that goes in or comes out is a copy.
    """

    __slots__ = ("_message",)
    _message_class: ClassVar[Any]

    def __init__(self, message: M | None = None) -> None:
        self._message: M = self._message_class() if message is None else message

    def build(self) -> M:
        return copy(self._message)

    build_partial = build  # the schema has no required fields, so nothing can be missing

    def is_initialized(self) -> bool:
        return self._message.IsInitialized()

    def clone(self) -> Self:
        return type(self)(self.build())

    def clear(self) -> Self:
        self._message.Clear()
        return self

    def merge_from(self, source: Message | Builder[M] | Bytes | IO[bytes]) -> Self:
        """Merge in a message, a builder, wire-format bytes, or the rest of a binary stream."""
        data = source.read() if hasattr(source, "read") else source
        if isinstance(data, Bytes):
            parse(self._message_class, bytes(data))  # so that damaged bytes change nothing
            self._message.MergeFromString(bytes(data))
        else:
            self._message.MergeFrom(accessors.as_message(data, self._message_class))  # type: ignore[arg-type]
        return self

    @classmethod
    def get_descriptor(cls) -> Descriptor:
        descriptor: Descriptor = cls._message_class.DESCRIPTOR
        return descriptor

    def get_default_instance(self) -> M:
        return type(self._message)()

    get_descriptor_for_type = get_descriptor
    get_default_instance_for_type = get_default_instance

    def get_field(self, field: Field) -> Any:
        """The field's value: a list for a repeated field, and a dict for a map."""
        field = self._field(field)
        getter = "get_x_map" if accessors.is_map(field) else "get_x_list" if field.is_repeated else "get_x"
        return self._call(getter, field)

    def get_all_fields(self) -> dict[FieldDescriptor, Any]:
        return {field: self.get_field(field) for field, _ in self._message.ListFields()}

    def has_field(self, field: Field) -> bool:
        """Whether the field is set. One that has no `has_x` is set if it differs from its default."""
        field = self._field(field)
        if field.has_presence:
            return self._message.HasField(field.name)
        return any(present is field for present, _ in self._message.ListFields())

    def set_field(self, field: Field, value: Any) -> Self:
        field = self._field(field)
        if not field.is_repeated:
            self._call("set_x", field, value)
            return self
        staged = type(self)()
        staged._call("put_all_x" if accessors.is_map(field) else "add_all_x", field, value)
        return self.clear_field(field).merge_from(staged)

    def clear_field(self, field: Field) -> Self:
        self._call("clear_x", field)
        return self

    def get_repeated_field(self, field: Field, index: int) -> Any:
        return self._call("get_x", self._repeated(field), index)

    def get_repeated_field_count(self, field: Field) -> int:
        return int(self._call("get_x_count", field))

    def add_repeated_field(self, field: Field, value: Any) -> Self:
        self._call("add_x", self._repeated(field), value)
        return self

    def set_repeated_field(self, field: Field, index: int, value: Any) -> Self:
        self._call("set_x", self._repeated(field), index, value)
        return self

    def has_oneof(self, oneof: OneofDescriptor | str) -> bool:
        return self._message.HasField(self._member(oneof, self.get_descriptor().oneofs_by_name).name)

    def clear_oneof(self, oneof: OneofDescriptor | str) -> Self:
        self._message.ClearField(self._member(oneof, self.get_descriptor().oneofs_by_name).name)
        return self

    def get_unknown_fields(self) -> bytes:
        """The fields of this message that the schema does not know, in wire format."""
        return unknown_bytes(self._message)

    def set_unknown_fields(self, data: Bytes) -> Self:
        self._check_unknown(data)
        discard_own_unknown_fields(self._message)
        return self.merge_from(data)

    def merge_unknown_fields(self, data: Bytes) -> Self:
        self._check_unknown(data)
        return self.merge_from(data)

    def _check_unknown(self, data: Bytes) -> None:
        if not isinstance(data, Bytes):
            raise FieldTypeError(f"Unknown fields are wire-format bytes, not {type(data).__name__}.")
        for field, _ in parse(self._message_class, bytes(data)).ListFields():
            raise FieldValueError(f"Field {field.number} is not unknown: it is {field.name}. Use merge_from.")

    def _member(self, wanted: Any, members: Any) -> Any:
        """A field or oneof of this message, given its name or its descriptor from any pool."""
        name = getattr(wanted, "name", wanted)
        member = members.get(name) if isinstance(name, str) else None
        if member is None or getattr(wanted, "full_name", member.full_name) != member.full_name:
            raise FieldValueError(
                f"{self._message_class.__qualname__} has no {getattr(wanted, 'full_name', wanted)!r}. "
                f"It has: {', '.join(members) or 'none'}."
            )
        return member

    def _field(self, field: Field) -> FieldDescriptor:
        found: FieldDescriptor = self._member(field, self.get_descriptor().fields_by_name)
        return found

    def _repeated(self, field: Field) -> FieldDescriptor:
        field = self._field(field)
        if not field.is_repeated or accessors.is_map(field):
            raise FieldValueError(f"{field.name} is not a repeated field. Use get_field or set_field.")
        return field

    def _call(self, template: str, field: Field, *arguments: Any) -> Any:
        name = self._field(field).name
        method = getattr(self, _FIELD_NAME.sub(name, template), None)
        if method is None:
            raise FieldValueError(f"{name} is not a repeated field. Use get_field or set_field.")
        return method(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._message.to_builder, ()  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        text = text_format.MessageToString(self._message, as_one_line=True, descriptor_pool=POOL)
        return f"{type(self).__qualname__}({text[:_REPR_CHARACTERS]}{'...' * (len(text) > _REPR_CHARACTERS)})"


class FieldMethod(NamedTuple):
    name: str
    member: FieldDescriptor | OneofDescriptor
    accessor: Any
    template: Callable[..., Any]


def field_methods(descriptor: Descriptor) -> Iterator[FieldMethod]:
    """Every method that a message's builder has for its fields and oneofs."""
    members: list[tuple[Any, Any]] = [(field, accessors.accessor_class(field)) for field in descriptor.fields]
    members += [(oneof, accessors.Oneof) for oneof in descriptor.oneofs]
    for member, accessor in members:
        for name in filter(_FIELD_NAME.search, dir(accessor)):
            yield FieldMethod(_FIELD_NAME.sub(member.name, name), member, accessor, getattr(accessor, name))


def _bind(method: FieldMethod, owner: str) -> Callable[..., Any]:
    name, member, accessor, template = method
    is_mutator = inspect.get_annotations(template)["return"] == "None"

    @wraps(template)
    def call(self: Builder[Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            result = template(accessor(self._message, member), *arguments, **keywords)
        except TfthawError:
            raise
        except TypeError as error:
            raise FieldTypeError(f"{call.__qualname__}: {error}") from error
        except (ValueError, OverflowError) as error:
            raise FieldValueError(f"{call.__qualname__}: {error}") from error
        return self if is_mutator else result

    call.__name__, call.__qualname__ = name, f"{owner}.{name}"
    return call


@cache
def builder_class(message_class: Any) -> type[Builder[Any]]:
    name = f"{message_class.__qualname__}.Builder"
    methods = {method.name: _bind(method, name) for method in field_methods(message_class.DESCRIPTOR)}
    identity = {"__module__": message_class.__module__, "__qualname__": name, "__slots__": ()}
    return type("Builder", (Builder,), {"_message_class": message_class, **identity, **methods})
