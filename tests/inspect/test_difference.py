import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, integer_dtypes, unsigned_integer_dtypes
from support.tiny_models import (
    const,
    export_with_tensorflow,
    meta_graph,
    node,
    placeholder,
    write_checkpoint,
    write_graph,
    write_saved_model,
)

import tfthaw
from tfthaw.inspect.tensor_difference import measure

NAN, INF = math.nan, math.inf


def brief(changes):
    return [(change.section, change.name, change.kind) for change in changes]


def test_tensors(tmp_path):
    ones = np.ones(4, "f")
    a = dict.fromkeys(["same", "gone", "value", "shape", "dtype"], ones)
    b = {"same": ones, "new": ones, "value": np.float32([1, 1.5, -1, 1]), "shape": ones.reshape(2, 2)}
    paths = (
        write_checkpoint(tmp_path / "a", a),
        write_checkpoint(tmp_path / "b", {**b, "dtype": ones.astype("e")}),
    )
    assert [(c.name, c.kind, c.after, c.differing, c.largest_difference) for c in tfthaw.diff(*paths)] == [
        ("dtype", "retyped", "float16[4]", 0, 0),
        ("gone", "removed", None, None, None),
        ("new", "added", "float32[4]", None, None),
        ("shape", "reshaped", "float32[2, 2]", None, None),
        ("value", "changed", "float32[4]", 2, 2),
    ]
    assert tfthaw.diff(*paths, tolerance=0.5)[-1].differing == 1
    assert tfthaw.diff(*paths, tolerance=2)[-1].name == "shape"
    assert tfthaw.diff(paths[0], paths[0]) == []
    with pytest.raises(tfthaw.InputError, match="tolerance"):
        tfthaw.diff(*paths, tolerance=NAN)


@pytest.mark.parametrize(
    ("a", "b", "dtype", "expected"),
    [
        ([NAN, INF, 0.0], [-NAN, INF, -0.0], "f", (0, 0)),
        ([NAN, 1], [1, 5], "f", (2, NAN)),
        ([INF], [-INF], "d", (1, INF)),
        ([65504], [-65504], "e", (1, 131008)),
        ([1, 2], [1, 4], ml_dtypes.bfloat16, (1, 2)),
        ([-8], [7], ml_dtypes.int4, (1, 15)),
        ([3j, NAN], [4, NAN], "F", (1, 5)),
        ([True, True], [True, False], "?", (1, 1)),
        ([b"a", b"b\0"], [b"a", b"b"], object, (1, None)),
        ([], [], "f", (0, 0)),
    ],
)
def test_measure(a, b, dtype, expected):
    np.testing.assert_equal(measure(np.array(a, dtype), np.array(b, dtype), 0), expected)


@given(st.data(), integer_dtypes(endianness="=") | unsigned_integer_dtypes(endianness="="))
def test_integers_are_compared_exactly(data, dtype):
    a, b = data.draw(arrays(dtype, 5)), data.draw(arrays(dtype, 5))
    distances = [abs(x - y) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert measure(a, b, 0) == (np.count_nonzero(a != b), max(distances))


def test_a_difference_in_any_chunk_counts():
    a, b = np.zeros((2, 600_000), "f")
    b[[0, -1]] = 1, 3
    assert measure(a, b, 0) == (2, 3)


def test_signatures_ops_and_assets(tmp_path):
    changed = meta_graph()
    changed.graph_def.node[1].op = "Neg"
    changed.signature_def["extra"].CopyFrom(changed.signature_def["serving_default"])
    changed.signature_def["serving_default"].inputs["in"].tensor_shape.dim[0].size = 8
    a, b = write_saved_model(tmp_path / "a"), write_saved_model(tmp_path / "b", changed)
    (b / "assets" / "words.txt").write_text("a\nc\n")
    changes = tfthaw.diff(a, b)
    assert brief(changes) == [
        ("signatures", "serving_default", "changed"),
        ("signatures", "extra", "added"),
        ("assets", "words.txt", "changed"),
        ("ops", "Identity", "removed"),
        ("ops", "Neg", "added"),
        ("nodes", "y", "changed"),
    ]
    assert changes[0].after == "input in float32[8, 2] at x:0"


def test_frozen_graphs_differ_by_weight_attribute_or_wiring(tmp_path):
    def graph(name, weight=1.0, inputs=("x", "w"), **attrs):
        nodes = placeholder("x"), const("w", [weight]), node("y", "MatMul", *inputs, **attrs)
        return write_graph(tmp_path / f"{name}.pb", *nodes)

    base = graph("base")
    assert tfthaw.diff(base, graph("spelled", inputs=("x:0", "w"), _output_shapes=[(1,)])) == []
    (change,) = tfthaw.diff(base, graph("weight", 1.25))
    assert (change.section, change.name, change.largest_difference) == ("constants", "w", 0.25)
    assert tfthaw.diff(base, graph("attr", transpose_a=True))[0].after == "attribute transpose_a b: true"
    assert tfthaw.diff(base, graph("wired", inputs=("w", "x")))[0].after == "inputs w, x"


def test_meta_graphs_pair_by_tags(tmp_path):
    serve = meta_graph()
    serve.graph_def.node[1].input.append("^w")
    a = write_saved_model(tmp_path / "a", meta_graph(["train"]), meta_graph())
    b = write_saved_model(tmp_path / "b", serve)
    assert brief(tfthaw.diff(a, b)) == [
        ("meta graphs", "train", "removed"),
        ("nodes", "[serve] y", "changed"),
    ]
    assert brief(tfthaw.diff(a, b, "serve")) == [("nodes", "y", "changed")]


def test_two_exports_differ_only_where_the_models_do(tmp_path):
    a, b = export_with_tensorflow(tmp_path / "a"), export_with_tensorflow(tmp_path / "b")
    assert tfthaw.diff(a, b) == []
    changes = tfthaw.diff(a, export_with_tensorflow(tmp_path / "c", scale=3.0))
    assert brief(changes) == [("tensors", "layer/v/.ATTRIBUTES/VARIABLE_VALUE", "changed")]
