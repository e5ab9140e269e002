"""Builders' errors. Each is a TfthawError, and also what Python or protobuf would have raised."""

from google.protobuf.message import DecodeError

from tfthaw.errors import FormatError, InputError


class FieldTypeError(InputError, TypeError):
    """A value is of the wrong type for its field."""


class FieldValueError(InputError, ValueError):
    """A value is outside its field's range, or the message has no such field."""


class FieldIndexError(InputError, IndexError):
    """An index is outside a repeated field."""


class WireFormatError(FormatError, DecodeError):
    """Bytes are not an encoding of the message."""
