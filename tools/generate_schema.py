"""Compile the .proto files into the descriptors and type stubs that ship in tfthaw.proto.

Run it after any change to a .proto file or to the builders: python tools/generate_schema.py
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet

PACKAGE = Path(__file__).resolve().parent.parent / "src" / "tfthaw" / "proto"
SCHEMA = PACKAGE / "schema"
DESCRIPTORS = SCHEMA / "descriptors.bin"
STUBS = PACKAGE / "messages.pyi"

HEADER = """\
# Written by tools/generate_schema.py from schema/*.proto. Do not edit.
# mypy: disable-error-code="override"

import builtins as _b
import typing as _t
from collections import abc as _abc

from google.protobuf.internal import containers as _c
from google.protobuf.internal import well_known_types as _w
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper as _Enum

from tfthaw.proto.methods import MessageMethods as _Message
"""

FORMER_NAMES = """
CheckpointableObjectGraph = TrackableObjectGraph
CheckpointableObject = TrackableObjectGraph.TrackableObject
TrackableObject = TrackableObjectGraph.TrackableObject
"""


def compile_descriptors() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "set")
        sources = sorted(path.name for path in SCHEMA.glob("*.proto"))
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", f"-o{target}"]
        subprocess.run([*protoc, *sources], cwd=SCHEMA, check=True)
        schema = FileDescriptorSet.FromString(target.read_bytes())
    for file in schema.file:
        file.ClearField("options")  # they concern other languages, and vary with protoc's release
    return schema.SerializeToString()


def class_name(message: Descriptor) -> str:
    return message.full_name.removeprefix(message.file.package + ".")


def element_type(field: FieldDescriptor) -> str:
    if field.message_type:
        return f"_m.{class_name(field.message_type)}"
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
    if field.message_type and field.message_type.GetOptions().map_entry:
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


def message_stub(message: Descriptor) -> Iterator[str]:
    yield f"class {message.name}(_Message{', _w.Any' * (message.name == 'Any')}):"
    yield from indented(message_body(message))


def write_stubs() -> str:
    # Imported only now, since it loads the descriptors that were just written.
    from tfthaw.proto.pool import FILES

    # Types are spelled through the module, because a nested ListValue hides the top-level one.
    lines = [HEADER + "from tfthaw.proto import messages as _m"]
    for file in FILES:
        for enum in file.enum_types_by_name.values():
            lines += ["", *enum_stub(enum)]
        for message in file.message_types_by_name.values():
            lines += ["", *message_stub(message)]
    return "\n".join([*lines, FORMER_NAMES])


if __name__ == "__main__":
    DESCRIPTORS.write_bytes(compile_descriptors())
    STUBS.write_text(write_stubs())
