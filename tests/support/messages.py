"""Every message class of the schema, and sample values for any field."""

from google.protobuf.message_factory import GetMessageClass

from tfthaw import proto
from tfthaw.proto.accessors import is_map, value_field
from tfthaw.proto.pool import FILES


def _with_nested(descriptors):
    for descriptor in descriptors:
        if not descriptor.GetOptions().map_entry:
            yield GetMessageClass(descriptor)
            yield from _with_nested(descriptor.nested_types)


MESSAGE_CLASSES = [cls for file in FILES for cls in _with_nested(file.message_types_by_name.values())]


def sample(field, depth=2):
    """A value that is not the default, for one item of the field."""
    field = value_field(field)
    if field.message_type:
        return filled(GetMessageClass(field.message_type), depth - 1)
    if field.enum_type:
        return field.enum_type.values[-1].number
    samples = {
        field.TYPE_STRING: f"é {field.name}",
        field.TYPE_BYTES: b"\xff\x00",
        field.TYPE_BOOL: True,
        field.TYPE_FLOAT: 1.5,
        field.TYPE_DOUBLE: 0.1,
    }
    return samples.get(field.type, field.number)


def sample_key(field):
    return sample(field.message_type.fields_by_name["key"])


def field_value(field, depth=2):
    value = sample(field, depth)
    return {sample_key(field): value} if is_map(field) else [value] if field.is_repeated else value


def filled(cls, depth=2):
    """A message with every field set, `depth` messages down."""
    if cls is proto.Any:
        return cls(type_url="type.googleapis.com/tensorflow.VersionDef", value=b"\x08\x01")
    fields = [field for field in cls.DESCRIPTOR.fields if depth > 0 or not field.message_type]
    return cls(**{field.name: field_value(field, depth) for field in fields})
