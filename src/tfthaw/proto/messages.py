"""One class for each message of the schema. messages.pyi declares them for editors and mypy."""

from __future__ import annotations

from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FileDescriptor
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from tfthaw.proto.methods import MessageMethods
from tfthaw.proto.pool import FILES

_METHODS = {name: value for name, value in vars(MessageMethods).items() if not name.startswith("__")}
_METHODS["__reduce__"] = MessageMethods.__reduce__


def _message_class(descriptor: Descriptor, module: str, qualified_name: str) -> type[Message]:
    # A subclass would not do: upb makes the messages in a field from the class that it registered.
    cls = GetMessageClass(descriptor)
    cls.__module__, cls.__qualname__ = module, qualified_name
    for name, method in _METHODS.items():
        setattr(cls, name, method)
    for nested in descriptor.nested_types:
        setattr(cls, nested.name, _message_class(nested, module, f"{qualified_name}.{nested.name}"))
    return cls


def _enum_names(enum: EnumDescriptor) -> dict[str, object]:
    return {enum.name: EnumTypeWrapper(enum)} | {value.name: value.number for value in enum.values}


def public_names(files: list[FileDescriptor], module: str) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for file in files:
        for name, descriptor in file.message_types_by_name.items():
            names[name] = _message_class(descriptor, module, name)
        for enum in file.enum_types_by_name.values():
            names |= _enum_names(enum)
    return names


_NAMES = public_names(FILES, "tfthaw.proto")
_graph = _NAMES["CheckpointableObjectGraph"] = _NAMES["TrackableObjectGraph"]
_NAMES["CheckpointableObject"] = _NAMES["TrackableObject"] = _graph.TrackableObject
_graph.CheckpointableObject = _graph.TrackableObject
globals().update(_NAMES)
__all__ = list(_NAMES)
