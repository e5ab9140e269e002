"""The fields that predictions need of the messages in which forests are stored."""

from functools import cache
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from tfthaw.formats import wire

# Each field is its number, type and name, and perhaps its default. A star marks a repeated field.
_MESSAGES = {
    # tf.estimator
    "Ensemble": "1 *Tree trees, 2 *float weights",
    "Tree": "1 *Node nodes",
    "Node": "1 Leaf leaf, 2 Split up_to, 3 Split equal_to",
    "Leaf": "1 Vector vector, 3 float scalar",
    "Vector": "1 *float values",
    "Split": "1 int32 feature, 2 int32 bucket, 3 int32 left, 4 int32 right, 5 int32 dimension",
    # TF-DF and YDF
    "Header": """1 bytes name, 2 int32 task, 3 int32 label, 5 *int32 features,
        8 bool gives_probabilities true, 16 *bytes postprocessors""",
    "DataSpec": "1 *Column columns",
    "Column": """1 int32 type, 2 bytes name, 5 Numbers numbers, 6 Categories categories, 8 Vector boundaries,
        9 Booleans booleans""",
    "Numbers": "1 double mean",
    "Booleans": "1 int64 true_count, 2 int64 false_count",
    "Categories": "1 int64 most_frequent, 2 int64 count, 5 bool are_integers, 7 *Category dictionary",
    "Category": "1 bytes name, 2 Position position",
    "Position": "1 int64 index",
    "RandomForest": "1 int32 shards, 2 int64 trees, 3 bool votes true, 7 bytes node_format TFE_RECORDIO",
    "BoostedTrees": """1 int32 shards, 2 int64 trees, 3 int32 loss, 4 *float initial,
        5 int32 trees_per_step 1, 7 bytes node_format TFE_RECORDIO, 9 bool gives_logits""",
}


@cache
def _described() -> Any:
    file = FileDescriptorProto(name="forests.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, kind, key, *default in map(str.split, fields.split(",")):
            label = Field.LABEL_REPEATED if kind.startswith("*") else Field.LABEL_OPTIONAL
            field = message.field.add(name=key, number=int(number), label=label)
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type_name = kind
            else:
                field.type = getattr(Field, f"TYPE_{kind.upper()}")
            if default:
                field.default_value = default[0]
    return DescriptorPool().AddSerializedFile(file.SerializeToString())


def parse(name: str, data: bytes) -> Any:
    return wire.parse(GetMessageClass(_described().message_types_by_name[name]), data)


def expect(condition: Any, fault: str) -> None:
    """`condition` may be an array, all of which must hold."""
    if not (condition.all() if hasattr(condition, "all") else condition):
        raise wire.Damage(fault)
