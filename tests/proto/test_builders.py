import copy
import io
import pickle
import random

import pytest
from google.protobuf.message import DecodeError
from support.messages import MESSAGE_CLASSES, field_value, filled, sample, sample_key

from tfthaw import InputError, MissingKeyError, TfthawError, proto
from tfthaw.proto import (
    AssetFileDef,
    AttrValue,
    CheckpointableObjectGraph,
    IteratorStateMetadata,
    MetaGraphDef,
    NameAttrList,
    NodeDef,
    SaveSliceInfoDef,
    TensorInfo,
    TensorProto,
    TensorShapeProto,
    VariableDef,
)
from tfthaw.proto.accessors import is_map
from tfthaw.proto.builder import Builder, field_methods

UNKNOWN = b"\xa0\x06\x01"  # field 100 = 1
OTHER_UNKNOWN = b"\xaa\x06\x02hi"  # field 101 = "hi"
every_message = pytest.mark.parametrize("cls", MESSAGE_CLASSES, ids=lambda cls: cls.__qualname__)


@every_message
def test_every_field_can_be_set_read_and_cleared(cls):
    for field in cls.DESCRIPTOR.fields:
        builder, name, value = cls.new_builder(), field.name, sample(field)
        if is_map(field):
            key = sample_key(field)
            assert getattr(builder, f"put_{name}")(key, value) is builder
            assert getattr(builder, f"get_{name}_or_throw")(key) == value
        elif field.is_repeated:
            assert getattr(builder, f"add_{name}")(value) is builder
            assert getattr(builder, f"get_{name}")(0) == value
        else:
            assert getattr(builder, f"set_{name}")(value) is builder
            assert getattr(builder, f"get_{name}")() == value
        assert builder.build() == cls(**{name: field_value(field)})
        assert builder.has_field(field)
        assert builder.get_all_fields() == {field: field_value(field)}
        assert cls.new_builder().set_field(name, builder.get_field(field)).build() == builder.build()
        assert getattr(builder, f"clear_{name}")() is builder
        assert not builder.has_field(name)
        assert builder.build() == cls()


@every_message
def test_no_two_methods_share_a_name(cls):
    names = [method.name for method in field_methods(cls.DESCRIPTOR)] + dir(Builder)
    assert len(names) == len(set(names))


@every_message
def test_whole_message_methods(cls):
    message = filled(cls)
    data = message.SerializeToString()
    builder = cls.new_builder(message)
    assert type(builder) is cls.Builder
    assert builder.is_initialized()
    assert builder.get_descriptor() is builder.get_descriptor_for_type() is cls.get_descriptor()
    assert builder.get_default_instance_for_type() == cls.get_default_instance() == cls()
    for source in (message, builder, data, bytearray(data), memoryview(data), io.BytesIO(data)):
        assert cls.new_builder().merge_from(source).build_partial() == message
    twins = [builder.clone(), copy.copy(builder), pickle.loads(pickle.dumps(builder)), message.to_builder()]
    assert builder.clear().build() == cls()
    assert [twin.build() for twin in twins] == [filled(cls)] * 4
    assert twins[-1].clear().build() == cls()
    assert message == filled(cls)


def test_variable_with_a_slice():
    builder = VariableDef.new_builder().set_variable_name_bytes("wé:0".encode()).set_trainable(True)
    assert not builder.has_save_slice_info_def()
    assert builder.get_save_slice_info_def() == SaveSliceInfoDef()
    assert not builder.has_save_slice_info_def()

    part = builder.get_save_slice_info_def_builder()
    assert builder.has_save_slice_info_def()
    part.set_full_name("w").add_all_full_shape([4, 3])
    first = builder.build()
    builder.merge_save_slice_info_def(SaveSliceInfoDef.new_builder().add_var_offset(2).add_full_shape(1))
    part.set_full_shape(0, 8)

    assert first.save_slice_info_def == SaveSliceInfoDef(full_name="w", full_shape=[4, 3])
    assert builder.build() == VariableDef(
        variable_name="wé:0",
        trainable=True,
        save_slice_info_def={"full_name": "w", "full_shape": [8, 3, 1], "var_offset": [2]},
    )
    assert builder.get_variable_name_bytes() == "wé:0".encode()
    assert repr(part).startswith('SaveSliceInfoDef.Builder(full_name: "w"')


@pytest.mark.parametrize(
    "replace",
    [
        lambda builder: builder.set_save_slice_info_def(SaveSliceInfoDef()),
        lambda builder: builder.clear_save_slice_info_def(),
        lambda builder: builder.clear(),
    ],
)
def test_replacing_a_message_detaches_its_builder(replace):
    builder = VariableDef.new_builder()
    part = builder.get_save_slice_info_def_builder()
    replace(builder)
    part.set_full_name("lost")
    assert builder.build().save_slice_info_def.full_name == ""


def test_an_empty_message_is_still_present():
    assert AttrValue.new_builder().set_list(AttrValue.ListValue()).build().SerializeToString() == b"\n\x00"
    assert AttrValue.new_builder().merge_list(AttrValue.ListValue()).has_list()
    assert "a" in NodeDef.new_builder().put_attr("a", AttrValue()).build().attr


def test_values_are_copied_in_and_out():
    info, asset = TensorInfo(name="a"), AssetFileDef.new_builder().set_filename("a")
    builder = MetaGraphDef.new_builder().add_asset_file_def(asset.set_tensor_info(info))
    before = builder.build()
    info.name = "b"
    asset.set_filename("b")
    builder.get_asset_file_def(0).filename = "b"
    builder.get_asset_file_def_list()[0].tensor_info.name = "b"
    builder.build().asset_file_def[0].filename = "b"
    assert builder.build() == before


def test_a_builder_can_be_put_inside_itself():
    builder = proto.FullTypeDef.new_builder().set_s("x")
    builder.add_args(builder).merge_from(builder)
    assert builder.build() == proto.FullTypeDef(s="x", args=[{"s": "x"}] * 2)
    asset = AssetFileDef.new_builder()
    asset.set_tensor_info(asset.get_tensor_info_builder().set_name("n"))
    assert asset.get_tensor_info().name == "n"


@pytest.mark.parametrize("seed", range(20))
def test_nested_builders_stay_live_while_siblings_come_and_go(seed):
    rng = random.Random(seed)
    parent, live, removed, built = MetaGraphDef.new_builder(), [], [], []
    names = []
    for step in range(80):
        action = rng.choice(
            ["insert", "add", "merge", "remove", "set", "write", "write"] if live else ["add"]
        )
        index = rng.randrange(len(live) or 1)
        if action in ("remove", "set"):
            removed.append(live.pop(index))
            del names[index]
        match action:
            case "insert":
                child = parent.add_asset_file_def_builder(index)
            case "add":
                child = parent.add_asset_file_def(index, AssetFileDef()).get_asset_file_def_builder(index)
            case "merge":
                index = len(live)
                child = parent.merge_from(b"\x32\x00").get_asset_file_def_builder_list()[-1]
            case "set":
                child = parent.set_asset_file_def(index, AssetFileDef()).get_asset_file_def_builder(index)
            case "remove":
                parent.remove_asset_file_def(index)
            case "write":
                names[index] = str(step)
                live[index].set_name(str(step))
        if action not in ("remove", "write"):
            live.insert(index, child.get_tensor_info_builder())
            names.insert(index, "")
        for orphan in removed:
            orphan.set_name("removed")
        built.append((parent.build(), list(names)))
    for message, expected in built:
        assert [asset.tensor_info.name for asset in message.asset_file_def] == expected


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("s", b"\xff", b""),
        ("i", -(2**63), 2**63 - 1),
        ("f", 0.5, float("inf")),
        ("b", True, False),
        ("type", proto.DT_FLOAT, proto.DT_STRING),
        ("shape", TensorShapeProto(unknown_rank=True), TensorShapeProto()),
        ("tensor", TensorProto(float_val=[1]), TensorProto(int_val=[2])),
        ("func", NameAttrList(name="f"), NameAttrList(attr={"T": AttrValue(type=1)})),
    ],
)
def test_list_value(name, a, b):
    builder = AttrValue.new_builder()
    values = builder.get_list_builder()
    getattr(values, f"add_all_{name}")(iter([a, a]))
    getattr(values, f"add_{name}")(1, b)
    getattr(values, f"set_{name}")(2, b)
    values.add_repeated_field(name, b).set_repeated_field(name, 3, a)
    assert getattr(values, f"get_{name}_list")() == [a, b, b, a]
    assert getattr(values, f"get_{name}_count")() == values.get_repeated_field_count(name) == 4
    assert values.get_repeated_field(name, 1) == b
    assert builder.build() == AttrValue(list={name: [a, b, b, a]})
    assert values.set_field(name, [b]).get_field(name) == [b]


def test_enums_take_names_and_only_the_value_forms_take_unknown_numbers():
    values = (
        AttrValue.ListValue.new_builder().add_type("DT_INT32").add_type_value(0, 77).add_all_type_value([78])
    )
    assert values.set_type_value(2, 79).get_type_value_list() == [77, proto.DT_INT32, 79]
    assert values.get_type_value(0) == 77
    variable = (
        VariableDef.new_builder().set_aggregation("VARIABLE_AGGREGATION_MEAN").set_synchronization_value(9)
    )
    assert (variable.get_aggregation(), variable.get_synchronization_value()) == (2, 9)
    with pytest.raises(ValueError, match="VariableSynchronization has no value 9"):
        variable.set_synchronization(9)


def test_oneofs():
    builder = AttrValue.new_builder().set_i(0)
    assert (builder.has_i(), builder.get_value_case(), builder.has_oneof("value")) == (True, "i", True)
    shape = builder.get_shape_builder()
    assert (builder.has_i(), builder.get_value_case()) == (False, "shape")
    builder.set_b(False)
    shape.set_unknown_rank(True)
    assert builder.build() == AttrValue(b=False)
    assert builder.clone().clear_value().get_value_case() is None
    assert builder.clear_oneof(AttrValue.DESCRIPTOR.oneofs[0]).build() == AttrValue()


def test_maps():
    node = NodeDef.new_builder().put_all_attr({"a": AttrValue(list={"i": [1]}), "b": AttrValue(i=2)})
    live = node.put_attr_builder_if_absent("b")
    node.put_attr("a", AttrValue.new_builder().set_list(AttrValue.ListValue(i=[3]))).remove_attr("absent")
    live.set_i(4)
    assert node.get_attr_map() == {"a": AttrValue(list={"i": [3]}), "b": AttrValue(i=4)}
    assert node.get_attr_or_default("c") is None
    with pytest.raises(MissingKeyError):
        node.get_attr_or_throw("c")
    assert (node.remove_attr("a").get_attr_count(), node.contains_attr("a")) == (1, False)
    node.put_attr("b", AttrValue(i=5))
    live.set_i(6)
    assert node.get_attr_or_throw("b").i == 5


def test_iterator_state_metadata():
    builder = IteratorStateMetadata.new_builder().set_version_bytes(b"1").add_keys("b").add_keys_bytes(b"c")
    builder.add_keys_bytes(0, b"?").set_keys_bytes(0, "é".encode())
    assert builder.get_keys_bytes(0) == "é".encode()
    assert builder.build().SerializeToString() == b"\n\x011\x12\x02\xc3\xa9\x12\x01b\x12\x01c"


def test_checkpointable_object():
    graph = CheckpointableObjectGraph.new_builder()
    root = graph.add_nodes_builder()
    assert type(root) is CheckpointableObjectGraph.CheckpointableObject.Builder
    root.add_children_builder().set_node_id(1).set_local_name("v")
    root.add_slot_variables_builder().set_original_variable_node_id(1).set_slot_name("m")
    graph.add_nodes_builder().add_attributes_builder().set_checkpoint_key("k")
    assert graph.build() == CheckpointableObjectGraph.from_text("""
        nodes { children { node_id: 1 local_name: "v" }
                slot_variables { original_variable_node_id: 1 slot_name: "m" } }
        nodes { attributes { checkpoint_key: "k" } }""")


def test_unknown_fields_belong_to_one_message():
    builder = MetaGraphDef.new_builder().merge_from(UNKNOWN)
    children = [
        builder.get_graph_def_builder().add_node_builder(),
        builder.put_signature_def_builder_if_absent("s"),
    ]
    for child in children:
        child.merge_unknown_fields(UNKNOWN)
    assert builder.merge_unknown_fields(OTHER_UNKNOWN).get_unknown_fields() == UNKNOWN + OTHER_UNKNOWN
    assert builder.set_unknown_fields(OTHER_UNKNOWN).get_unknown_fields() == OTHER_UNKNOWN
    assert [child.get_unknown_fields() for child in children] == [UNKNOWN, UNKNOWN]
    children[0].set_name("live")
    assert builder.set_unknown_fields(b"").get_unknown_fields() == b""
    assert builder.build().graph_def.node[0].SerializeToString() == b"\n\x04live" + UNKNOWN


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda node: node.set_name(None)),
        (TypeError, lambda node: node.set_name_bytes("text")),
        (TypeError, lambda node: node.add_input(1)),
        (TypeError, lambda node: node.add_input()),
        (TypeError, lambda node: node.add_all_input("abc")),
        (TypeError, lambda node: node.add_all_input(["a", 1])),
        (TypeError, lambda node: node.set_field("input", ["a", 1])),
        (TypeError, lambda node: node.set_experimental_type(AttrValue())),
        (TypeError, lambda node: node.merge_experimental_type(AttrValue.new_builder())),
        (TypeError, lambda node: node.put_all_attr({"a": AttrValue(), 1: AttrValue()})),
        (TypeError, lambda node: node.put_attr("a", None)),
        (TypeError, lambda node: node.merge_from(AttrValue())),
        (TypeError, lambda node: node.merge_from(io.StringIO("name: 'x'"))),
        (TypeError, lambda node: node.set_unknown_fields("text")),
        (ValueError, lambda node: node.set_name_bytes(b"\xff")),
        (ValueError, lambda node: node.set_name("\ud800")),
        (ValueError, lambda node: node.get_field("nmae")),
        (ValueError, lambda node: node.get_field(TensorInfo.DESCRIPTOR.fields_by_name["name"])),
        (ValueError, lambda node: node.add_repeated_field("name", "a")),
        (ValueError, lambda node: node.get_repeated_field_count("name")),
        (ValueError, lambda node: node.clear_oneof("name")),
        (ValueError, lambda node: node.set_unknown_fields(b"\n\x01n")),
        (ValueError, lambda node: AttrValue.new_builder().set_i(2**63)),
        (IndexError, lambda node: node.get_input(1)),
        (IndexError, lambda node: node.set_input(-1, "a")),
        (IndexError, lambda node: node.add_input(2, "a")),
        (DecodeError, lambda node: node.merge_from(b"\n\x01x\x12\x05ab")),
    ],
)
def test_a_bad_call_raises_and_changes_nothing(error, call):
    node = NodeDef.new_builder().set_name("n").add_input("i").merge_unknown_fields(UNKNOWN)
    before = node.build()
    with pytest.raises(error) as caught:
        call(node)
    assert isinstance(caught.value, TfthawError)
    assert node.build() == before


def test_errors_name_the_method():
    with pytest.raises(InputError, match=r"VariableDef\.Builder\.set_trainable"):
        VariableDef.new_builder().set_trainable("yes")
