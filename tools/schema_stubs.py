"""The text of messages.pyi and serving.pyi: every field and builder method, for editors and mypy."""

import inspect
import re
import typing
from collections.abc import Iterable, Iterator

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor, FileDescriptor

from tfthaw.proto import serving
from tfthaw.proto.accessors import is_map, value_field
from tfthaw.proto.builder import FieldMethod, field_methods
from tfthaw.proto.pool import FILES

# Types are spelled through modules: a field may be called `list`, and two messages `ListValue`.
HEADER = """\
# Written by tools/generate_schema.py from schema/*.proto. Do not edit.
# mypy: disable-error-code="override"

import builtins as _b
import typing as _t
from collections import abc as _abc

from google.protobuf.internal import containers as _c
from google.protobuf.internal import well_known_types as _w
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper as _Enum

from tfthaw.proto import messages as _m
from tfthaw.proto.builder import Builder as _Builder
from tfthaw.proto.methods import MessageMethods as _Message
"""

FORMER_NAMES = """
CheckpointableObjectGraph = TrackableObjectGraph
CheckpointableObject = TrackableObjectGraph.TrackableObject
TrackableObject = TrackableObjectGraph.TrackableObject
"""


WORD = re.compile(r"\w+")
QUALIFIED = {name: f"_b.{name}" for name in ("bool", "bytes", "dict", "int", "list", "str")}
QUALIFIED |= {"Iterable": "_abc.Iterable", "Mapping": "_abc.Mapping", "Self": "_t.Self"}


def class_name(message: Descriptor) -> str:
    module = "_s" if message.file in serving.FILES else "_m"
    return module + message.full_name.removeprefix(message.file.package)


def element_type(field: FieldDescriptor) -> str:
    if field.message_type:
        return class_name(field.message_type)
    return {
        field.TYPE_STRING: "_b.str",
        field.TYPE_BYTES: "_b.bytes",
        field.TYPE_BOOL: "_b.bool",
        field.TYPE_FLOAT: "_b.float",
        field.TYPE_DOUBLE: "_b.float",
    }.get(field.type, "_b.int")


def constructor_element_type(field: FieldDescriptor) -> str:
    if field.message_type:
        return f"{element_type(field)} | _abc.Mapping[_b.str, _t.Any]"
    return f"{element_type(field)} | _b.str" if field.enum_type else element_type(field)


def field_types(field: FieldDescriptor) -> tuple[str, str]:
    """The type of the attribute, and the type that the constructor takes for it."""
    if field.message_type and is_map(field):
        key, value = field.message_type.fields
        container = "MessageMap" if value.message_type else "ScalarMap"
        return (
            f"_c.{container}[{element_type(key)}, {element_type(value)}]",
            f"_abc.Mapping[{element_type(key)}, {constructor_element_type(value)}]",
        )
    if field.is_repeated:
        container = (
            "RepeatedCompositeFieldContainer" if field.message_type else "RepeatedScalarFieldContainer"
        )
        return f"_c.{container}[{element_type(field)}]", f"_abc.Iterable[{constructor_element_type(field)}]"
    return element_type(field), constructor_element_type(field)


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def enum_stub(enum: EnumDescriptor) -> Iterator[str]:
    yield f"{enum.name}: _Enum"
    yield from (f"{value.name}: _t.Final = {value.number}" for value in enum.values)


def accessor_types(field: FieldDescriptor) -> dict[str, str]:
    """The field's own types, for the placeholders in tfthaw.proto.accessors."""
    values = value_field(field)
    value = element_type(values)
    other = f" | {value}.Builder" if values.message_type else " | _b.str" if values.enum_type else ""
    types = {"Value": value, "Given": value + other, "Child": f"{value}.Builder"}
    if field.message_type and is_map(field):
        types["Key"] = element_type(field.message_type.fields_by_name["key"])
    return types


def method_stub(method: FieldMethod) -> Iterator[str]:
    types = QUALIFIED | (accessor_types(method.member) if isinstance(method.member, FieldDescriptor) else {})
    overloads = typing.get_overloads(method.template)
    for function in overloads or [method.template]:
        signature = str(inspect.signature(function)).replace("'", "").replace("-> None", "-> Self")
        if overloads:
            yield "@_t.overload"
        yield f"def {method.name}{re.sub(WORD, lambda word: types.get(word[0], word[0]), signature)}: ..."


def builder_stub(message: Descriptor) -> Iterator[str]:
    name = class_name(message)
    methods = [line for method in field_methods(message) for line in method_stub(method)]
    yield f"class Builder(_Builder[{name}]):"
    yield from indented(methods or ["..."])
    yield "@_b.classmethod"
    yield f"def new_builder(cls, prototype: {name} | {name}.Builder | None = None) -> {name}.Builder: ..."
    yield f"def to_builder(self) -> {name}.Builder: ..."


def message_body(message: Descriptor) -> Iterator[str]:
    for enum in message.enum_types:
        yield from enum_stub(enum)
    for nested in message.nested_types:
        if not nested.GetOptions().map_entry:
            yield from message_stub(nested)
    if message.name == "TrackableObjectGraph":
        yield "CheckpointableObject: _t.TypeAlias = TrackableObject"
    parameters = []
    for field in message.fields:
        attribute, argument = field_types(field)
        parameters.append(f"{field.name}: {argument} | None = ...")
        if field.is_repeated or field.message_type:  # protobuf does not let these be assigned
            yield "@_b.property"
            yield f"def {field.name}(self) -> {attribute}: ..."
        else:
            yield f"{field.name}: {attribute}"
    yield f"def __init__({', '.join(['self', '*', *parameters] if parameters else ['self'])}) -> None: ..."
    yield from builder_stub(message)


def message_stub(message: Descriptor) -> Iterator[str]:
    yield f"class {message.name}(_Message{', _w.Any' * (message.name == 'Any')}):"
    yield from indented(message_body(message))


def module_stub(files: list[FileDescriptor], header: str, footer: str) -> str:
    lines = [header.rstrip()]
    for file in files:
        for enum in file.enum_types_by_name.values():
            lines += ["", *enum_stub(enum)]
        for message in file.message_types_by_name.values():
            lines += ["", *message_stub(message)]
    return "\n".join([*lines, footer])


def stub_files() -> dict[str, str]:
    serving_header = HEADER + "from tfthaw.proto import serving as _s\n"
    return {
        "messages.pyi": module_stub(FILES, HEADER, FORMER_NAMES),
        "serving.pyi": module_stub(serving.FILES, serving_header, ""),
    }
