"""Each fuzz target on a few hundred seeded mutations, without atheris."""

import random

import numpy as np
import pytest

import tfthaw
from fuzz.graph_seeds import FLOAT, INT, TEXT, const, ints, meta_graph, node, seed_graphs
from fuzz.graphs import write_model
from fuzz.targets import SEPARATOR, TARGETS
from tfthaw.formats.attrs import AttrPlaceholder
from tfthaw.proto import Example


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_gives_a_result_or_a_tfthaw_error(tmp_path, name):
    target, dice = TARGETS[name], random.Random(0)
    seeds = target.seeds(tmp_path)
    assert all(target.accepts(seed, tmp_path) for seed in seeds)
    count = target.quick_count
    accepted = [target.accepts(target.mutate(dice.choice(seeds), dice), tmp_path) for _ in range(count)]
    assert not all(accepted)


def feeding(tensor):
    meta = meta_graph(node("n", "Neg", "x", T=FLOAT), node("y", "Neg", "n", T=FLOAT))
    meta.signature_def["serving_default"].inputs["x"].name = tensor
    return meta


def restoring_into(name):
    (meta,) = [meta for meta in seed_graphs() if meta.saver_def.restore_op_name]
    next(item for item in meta.graph_def.node if item.name == "import").input[0] = name
    return meta


def without_components():
    meta = meta_graph()
    meta.signature_def["serving_default"].outputs["y"].composite_tensor.SetInParent()
    return meta


@pytest.mark.parametrize(
    ("meta", "reason"),
    [
        (meta_graph(node("y", "Placeholder", dtype=FLOAT, shape=np.zeros(0))), "must be of the kind shape"),
        (meta_graph(node("y", "HashTableV2", key_dtype=[], value_dtype=FLOAT)), "must be of the kind type"),
        (meta_graph(node("y", "Squeeze", "x", squeeze_dims=[b"0"], T=FLOAT)), r"kind list\(int\)"),
        (meta_graph(ints("axis", 0), node("y", "ConcatV2", "axis", N=0, T=FLOAT)), "ConcatV2 node 'y'"),
        (meta_graph(const("z", np.complex64(1)), node("y", "Imag", "z", Tout=TEXT)), "cannot be string"),
        (meta_graph(node("y", "Cast", "x", SrcT=FLOAT, DstT=AttrPlaceholder("T"))), "DstT"),
        (restoring_into("names"), "as a table, which it is not"),
        (restoring_into("w"), "as a table, which it is not"),
        (without_components(), "extension type"),
    ],
    ids=lambda value: "",
)
def test_malformed_graphs_that_fuzzing_found(tmp_path, meta, reason):
    with pytest.raises(tfthaw.TfthawError, match=reason):
        tfthaw.load(write_model(tmp_path / "model", meta)).compile()(x=[[1, 2]])


def test_freezing_refuses_a_feed_that_is_spelled_as_in_a_function(tmp_path):
    with pytest.raises(tfthaw.NotFoundError, match="no tensor"):
        tfthaw.convert(write_model(tmp_path / "model", feeding("n:y:0")), tmp_path / "frozen.pb")


@pytest.mark.parametrize(
    "nodes",
    [
        [node("y", "AudioSpectrogram", "x", window_size=2**28, stride=3)],
        [
            const("splits", np.int64([0, 1])),
            ints("at", [[0, 0]]),
            node(
                "y",
                "RaggedGather",
                "splits",
                "x",
                "at",
                PARAMS_RAGGED_RANK=1,
                OUTPUT_RAGGED_RANK=1,
                Tvalues=FLOAT,
                Tindices=INT,
            ),
        ],
        [
            node("shape", "Cast", "x", SrcT=FLOAT, DstT=INT),
            const("rows", np.float32([1, 2])),
            const("lengths", np.int64([2])),
            node("y", "TensorListSplit", "rows", "shape", "lengths", element_dtype=FLOAT, shape_type=INT),
        ],
    ],
    ids=lambda nodes: nodes[-1].op,
)
def test_malformed_ops_that_fuzzing_found_are_not_exported(tmp_path, nodes):
    with pytest.raises(tfthaw.TfthawError):
        tfthaw.convert(write_model(tmp_path / "model", meta_graph(*nodes)), tmp_path / "out.onnx")


def test_records_without_any_wanted_feature_are_rows_too(tmp_path):
    assert TARGETS["tfrecord"].accepts(SEPARATOR.join([b"", b"", b""]), tmp_path)


def test_a_feature_is_found_after_one_that_is_spelled_alike(tmp_path):
    def record(*names):
        features = {name: {"int64_list": {"value": [1]}} for name in names}
        return Example(features={"feature": features}).SerializeToString()

    assert TARGETS["tfrecord"].accepts(SEPARATOR.join([record(*"Fis"), record("f"), b""]), tmp_path)
