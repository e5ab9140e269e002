"""What tfthaw's messages can do beyond protobuf's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, TypeVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.proto.errors import FieldTypeError, WireFormatError
from tfthaw.proto.pool import POOL

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor

    from tfthaw.proto.builder import Builder

M = TypeVar("M", bound=Message)


def parse(cls: type[M], data: bytes) -> M:
    try:
        return cls.FromString(data)
    except DecodeError as error:
        raise WireFormatError(f"These bytes are not a whole {cls.__qualname__} ({error}).") from error


def convert(message: object, cls: type[M]) -> M:
    """`message` as a `cls`: the same message type, which may come from another descriptor pool."""
    if isinstance(message, cls):
        return message
    if not isinstance(message, Message) or message.DESCRIPTOR.full_name != cls.DESCRIPTOR.full_name:
        raise FieldTypeError(f"Expected a {cls.__qualname__}, not {type(message).__qualname__}.")
    return parse(cls, message.SerializeToString())


def copy(message: M) -> M:
    twin = type(message)()
    twin.CopyFrom(message)
    return twin


class _BuilderClass:
    """Makes `Message.Builder` on first use, so that reading a file does not pay for it."""

    def __get__(self, instance: object, owner: Any) -> type[Builder[Any]]:
        from tfthaw.proto.builder import builder_class

        return builder_class(owner)


class MessageMethods(Message):
    """Its members are copied onto every message class. The stubs name it as their base."""

    Builder: Any = _BuilderClass()

    @classmethod
    def new_builder(cls, prototype: Any = None) -> Any:
        """An empty builder, or one that starts as a copy of `prototype`."""
        builder = cls.Builder()
        return builder if prototype is None else builder.merge_from(prototype)

    def to_builder(self) -> Any:
        """A builder that starts as a copy of this message."""
        return self.Builder(copy(self))

    @classmethod
    def get_descriptor(cls) -> Descriptor:
        return POOL.FindMessageTypeByName(cls.DESCRIPTOR.full_name)

    @classmethod
    def get_default_instance(cls) -> Self:
        return cls()

    @classmethod
    def from_text(cls, text: str | bytes) -> Self:
        """Parse protobuf's text format, as found in .pbtxt files."""
        try:
            return text_format.Parse(text, cls(), descriptor_pool=POOL)
        except (text_format.Error, ValueError, RecursionError) as error:
            raise FormatError(f"This text is not a {cls.__qualname__}: {error}") from error

    def to_text(self) -> str:
        """Protobuf's text format. It has no place for unknown fields."""
        return text_format.MessageToString(self, descriptor_pool=POOL)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        from google.protobuf import json_format

        try:
            return json_format.Parse(text, cls(), descriptor_pool=POOL)
        except (json_format.Error, ValueError) as error:
            raise FormatError(f"This JSON is not a {cls.__qualname__}: {error}") from error

    def to_json(self) -> str:
        """Protobuf's JSON mapping. It has no place for unknown fields."""
        from google.protobuf import json_format

        try:
            return json_format.MessageToJson(self, descriptor_pool=POOL)
        except (json_format.Error, DecodeError, TypeError, ValueError) as error:
            raise UnsupportedError(f"JSON cannot hold this message ({error}). Use to_text().") from error

    @classmethod
    def from_tensorflow(cls, message: Message) -> Self:
        """A copy of one of TensorFlow's own messages."""
        return convert(message, cls)

    def to_tensorflow(self, cls: type[M]) -> M:
        """A copy in TensorFlow's own class, such as `tf.compat.v1.GraphDef`."""
        return convert(self, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        # protobuf's own would look for a nested class in the default pool.
        return type(self), (), self.__getstate__()
