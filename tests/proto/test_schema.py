import copy
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pool
from support.messages import MESSAGE_CLASSES, filled

from tfthaw import FormatError, InputError, UnsupportedError, proto

TOOLS = Path(__file__).parents[2] / "tools"
# What TensorFlow 2 no longer has, or never had.
NOT_IN_TENSORFLOW = ("tensorflow.serving.", "tensorflow_hub.", "tensorflow.FunctionDef.Node")
DROPPED = {
    "tensorflow.IteratorStateMetadata",
    "tensorflow.FunctionDef.node",
    "tensorflow.TrackableObjectGraph.TrackableObject.SerializedTensor.optional_restore",
}


def test_descriptors_and_stubs_are_in_step_with_the_proto_files():
    tool = runpy.run_path(TOOLS / "generate_schema.py")
    for path, descriptors in tool["descriptor_files"]().items():
        assert path.read_bytes() == descriptors
    for name, text in runpy.run_path(TOOLS / "schema_stubs.py")["stub_files"]().items():
        assert (tool["PACKAGE"] / name).read_text() == text


def field_facts(message):
    return {
        field.name: (
            field.number,
            field.type,
            field.is_repeated,
            field.is_packed,
            field.has_presence,
            getattr(field.containing_oneof, "name", None),
            field.message_type and field.message_type.full_name,
            field.message_type
            and field.message_type.GetOptions().map_entry
            and field_facts(field.message_type),
            field.enum_type and {value.name: value.number for value in field.enum_type.values},
        )
        for field in message.fields
        if field.full_name not in DROPPED
    }


def test_every_field_is_as_in_tensorflow():
    import tensorflow.core.framework.dataset_pb2
    import tensorflow.core.protobuf.tensor_bundle_pb2
    import tensorflow.core.util.saved_tensor_slice_pb2  # noqa: F401

    for cls in MESSAGE_CLASSES:
        name = cls.DESCRIPTOR.full_name
        if name not in DROPPED and not name.startswith(NOT_IN_TENSORFLOW):
            theirs = descriptor_pool.Default().FindMessageTypeByName(name)
            assert field_facts(cls.DESCRIPTOR) == field_facts(theirs), name


def test_messages_convert_to_and_from_tensorflow():
    import tensorflow as tf

    ours = filled(proto.GraphDef)
    theirs = ours.to_tensorflow(tf.compat.v1.GraphDef)
    assert type(theirs) is tf.compat.v1.GraphDef
    assert theirs.node[0].name == ours.node[0].name
    assert proto.GraphDef.from_tensorflow(theirs) == ours
    assert proto.GraphDef.new_builder().add_node(theirs.node[0]).get_node(0) == ours.node[0]
    name = theirs.node[0].DESCRIPTOR.fields_by_name["name"]
    assert proto.NodeDef.new_builder().set_field(name, "n").get_name() == "n"
    with pytest.raises(InputError, match="Expected a NodeDef, not GraphDef"):
        proto.NodeDef.from_tensorflow(theirs)


def test_import_is_light_and_leaves_the_default_pool_free_for_tensorflow():
    script = """
import sys, tfthaw.proto
from google.protobuf import descriptor_pool
assert not {"numpy", "tfthaw.proto.builder", "tfthaw.proto.serving"} & set(sys.modules)
try:
    descriptor_pool.Default().FindMessageTypeByName("tensorflow.GraphDef")
except KeyError:
    print("free")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "free\n"


@pytest.mark.parametrize("cls", MESSAGE_CLASSES, ids=lambda cls: cls.__qualname__)
def test_round_trips(cls):
    message = filled(cls)
    assert pickle.loads(pickle.dumps(message)) == message
    assert copy.deepcopy(message) == message
    assert cls.from_text(message.to_text()) == message
    assert cls.from_json(message.to_json()) == message
    future = message.SerializeToString() + b"\xf8\xff\x07\x2a"
    assert cls.FromString(future).to_builder().build().SerializeToString().endswith(b"\xf8\xff\x07\x2a")


def test_text_expands_any_from_the_private_pool():
    collection = proto.CollectionDef()
    collection.any_list.value.add().Pack(proto.AssetFileDef(filename="vocabulary.txt"))
    assert '[type.googleapis.com/tensorflow.AssetFileDef] {\n      filename: "voc' in collection.to_text()
    assert proto.CollectionDef.from_text(collection.to_text()) == collection


def test_bad_text_and_json_get_our_errors():
    with pytest.raises(FormatError, match="not a NodeDef"):
        proto.NodeDef.from_text("nmae: 'x'")
    with pytest.raises(FormatError, match="not a NodeDef"):
        proto.NodeDef.from_json("{")
    with pytest.raises(UnsupportedError, match="to_text"):
        proto.Any(type_url="type.googleapis.com/other.Message", value=b"\x08\x01").to_json()


def test_former_names():
    assert proto.CheckpointableObjectGraph is proto.TrackableObjectGraph
    assert proto.CheckpointableObjectGraph.CheckpointableObject is proto.TrackableObjectGraph.TrackableObject
    assert proto.IteratorStateMetadata(version="1", keys=["a"]).SerializeToString() == b"\n\x011\x12\x01a"
