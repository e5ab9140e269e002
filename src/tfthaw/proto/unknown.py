"""A message's own unknown fields, as wire-format bytes."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfthaw.proto.accessors import is_map, value_field
from tfthaw.proto.methods import copy


def unknown_bytes(message: Message) -> bytes:
    if not len(UnknownFieldSet(message)):
        return b""
    rest = copy(message)
    for field, _ in rest.ListFields():
        rest.ClearField(field.name)
    return rest.SerializeToString()


def discard_own_unknown_fields(message: Message) -> None:
    # protobuf can only discard them at every depth, so those of nested messages are put back.
    nested = [(part, data) for part in _nested_messages(message) if (data := unknown_bytes(part))]
    message.DiscardUnknownFields()
    for part, data in nested:
        part.MergeFromString(data)


def _nested_messages(message: Message) -> Iterator[Message]:
    pending = [message]
    while pending:
        for field, value in pending.pop().ListFields():
            if value_field(field).message_type:
                parts: Any = value.values() if is_map(field) else value if field.is_repeated else [value]
                pending += parts
                yield from parts
