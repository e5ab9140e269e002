import gzip
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.serving import client
from support.tiny_models import node, placeholder, write_graph

from tfthaw import dtypes
from tfthaw.serve import json_requests, json_text
from tfthaw.serve.status import StatusError

X = {"examples": [{"x": 80.0}]}


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        (":predict", {"instances": [[1.0], [2.0]]}, {"predictions": [[2.5], [3.0]]}),
        (":predict", {"instances": [[1.0, 2.0], [3.0, 4.0]]}, {"predictions": [[2.5, 3.0], [3.5, 4.0]]}),
        ("/versions/123:predict", {"instances": [2.0, 3.0]}, {"predictions": [3.0, 3.5]}),
        (":predict", {"instances": [{"x": 2}, {"x": 3}]}, {"predictions": [3.0, 3.5]}),
        (":predict", {"signature_name": "", "inputs": [3.0, 4.0]}, {"outputs": [3.5, 4.0]}),
        (":predict", {"inputs": {"x": 3.0, "unknown": 1}}, {"outputs": 3.5}),
        (":predict", {"inputs": []}, {"outputs": []}),
        (":regress", {"signature_name": "regress_x_to_y", **X}, {"results": [42]}),
        (":classify", {"signature_name": "classify_x_to_y", **X}, {"results": [[["", 42]]]}),
        (":classify", {"signature_name": "classify_named", **X}, {"results": [[["low", 80], ["high", 42]]]}),
        (
            ":regress",
            {
                "signature_name": "regress_with_c",
                "context": {"c": 5.0},
                "examples": [{"x": 2.0}, {"x": [2.0], "c": 1.0}],
            },
            {"results": [6, 2]},
        ),
    ],
)
def test_replies(halves, path, body, reply):
    assert halves(path, body) == (200, reply)
    assert halves.headers[b"content-type"] == b"application/json"


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/foo", None, 400, "Malformed request: GET /v1/foo"),
        ("/v1/models", None, 400, "Missing model name"),
        ("/v1/models/debug/model_name", None, 400, "Malformed request"),
        (":predict", None, 400, "Malformed request"),
        ("/metadata", "{}", 400, "Malformed request"),
        ("/version/50:regress", "{}", 400, "Malformed request"),
        ("/versions/HELLO:regress", "{}", 400, "Malformed request"),
        ("/versions/50/labels/a:regress", "{}", 400, "Malformed request"),
        (f"/versions/{2**64 - 1}:regress", "{}", 400, "Failed to convert version"),
        ("/elsewhere", None, 404, "Malformed request"),
        ("/v1/models/foo:predict", {"instances": [1]}, 404, "Servable not found for request: Latest(foo)"),
        (
            "/versions/5:predict",
            {"instances": [1]},
            404,
            "Servable not found for request: Specific(default, 5)",
        ),
        ("/v1/models/foo", None, 404, "Could not find any versions of model foo"),
        ("/versions/5", None, 404, "Could not find version 5 of model default"),
        ("/labels/no:predict", {"instances": [1]}, 400, "Unrecognized servable version label: no"),
        (":predict", "", 400, "JSON Parse error: The document is empty"),
        (":predict", "instances = [1, 2]", 400, "JSON Parse error: Invalid value"),
        (":predict", "[1]", 400, "not object"),
        (":predict", "[NaN]", 400, "not object"),
        (":predict", '{"inputs": %s}' % ("[" * 100 + "1" + "]" * 100), 400, "nested more than 64 deep"),
        (":predict", '{"inputs": %s}' % ("[" * 10**5 + "]" * 10**5), 400, "nested too deeply"),
        (":predict", '{"inputs": %s}' % ("9" * 5000), 400, "Number too big"),
        (":predict", {"instances": ["x", "y"]}, 400, "not of expected type: float"),
        (":predict", {"instances": [1.0, True]}, 400, "Type: True is not of expected type: float"),
        (":predict", {"instances": [1.0, None]}, 400, "null Type: Null is not"),
        (":predict", {"signature_name": 100}, 400, "'signature_name' key must be a string value."),
        (":predict", {"signature_name": "no", "inputs": 1}, 400, 'Serving signature name: "no" not found'),
        (":predict", {}, 400, "Missing 'inputs' or 'instances' key"),
        (":predict", {"inputs": 1, "instances": [1]}, 400, "only one of"),
        (":predict", {"instances": []}, 400, "No values in 'instances'"),
        (":predict", {"instances": 1}, 400, "to be an list/array"),
        (":predict", {"instances": [[1, 2], [3], [4, 5, 6]]}, 400, "unexpected size: 1"),
        (":predict", {"instances": [1, [2]]}, 400, "incorrect level"),
        (":predict", {"instances": [{"x": 1}, 2]}, 400, "Expecting object but got list at item 1"),
        (":predict", {"instances": [{"z": 1}]}, 400, "does not have named input: z"),
        (":predict", {"inputs": {"z": 1}}, 400, "Missing named input: x"),
        (":regress", {"signature_name": "no", **X}, 400, "No signature was found with the name: no"),
        (":regress", X, 400, "No regression inputs found"),
        (":regress", {"signature_name": "regress_floats", **X}, 400, "to be float but string is provided"),
        (
            ":regress",
            {"signature_name": "regress_wide", **X},
            400,
            "[batch_size] or [batch_size, 1] but got [1, 2]",
        ),
        (":classify", {"signature_name": "regress_x_to_y", **X}, 400, "No classification outputs found"),
        (":regress", {"signature_name": "regress_x_to_y"}, 400, "'examples' is expected"),
        (":regress", {"examples": []}, 400, "empty array"),
        (":regress", {"examples": [1]}, 400, "Example must be JSON object"),
        (":regress", {"examples": [{"x": [[1.0]]}]}, 400, "unexpected JSON type: Array"),
        (":regress", {"examples": [{"x": [1.0, "a"]}]}, 400, "Unexpected element type in feature: x"),
        (":regress", {"examples": [{"x": 2**63}]}, 400, "beyond int64"),
        (":regress", {"signature_name": "regress_x_to_y", "examples": [{"x": 1}]}, 400, "x"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors(halves, half_plus_two, path, body, status, message):
    answered, reply = halves(path, body)
    assert (answered, list(reply)) == (status, ["error"])
    assert message in reply["error"]
    assert half_plus_two.parent.name not in reply["error"]


def test_status_and_metadata(halves):
    version = {"version": "123", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert halves("") == halves("/versions/123") == (200, {"model_version_status": [version]})
    metadata = halves("/metadata")[1]
    assert metadata["model_spec"] == {"name": "default", "signature_name": "", "version": "123"}
    shape = {"dim": [{"size": "-1", "name": ""}, {"size": "1", "name": ""}], "unknown_rank": False}
    assert metadata["metadata"]["signature_def"]["signature_def"]["serving_default"] == {
        "inputs": {"x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "x:0"}},
        "outputs": {"y": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "y:0"}},
        "method_name": "tensorflow/serving/predict",
        "defaults": {},
    }


def predict(call, signature, **body):
    return call(":predict", {"signature_name": signature, **body})


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("float32", [0.1, -0.0, 1e-30, 3.0, math.inf, -math.inf]),
        ("float64", [1 / 3, 1e300, 5e-324]),
        ("float16", [0.5, 2048.0]),
        ("bfloat16", [0.5, -3.0]),
        ("int8", [-128, 127]),
        ("int64", [-(2**63), 2**63 - 1, 2**53 + 1]),
        ("uint64", [0, 2**64 - 1]),
        ("bool", [True, False]),
        ("string", ["null", 'a,"b"[', "é\0😀", {"b64": "/w=="}]),
    ],
)
def test_values_come_back_as_they_were_sent(mixed, dtype, values):
    for value in (values, values[-1], [values] * 40):
        assert repr(predict(mixed, dtype, inputs=value)) == repr((200, {"outputs": value}))


def test_nan_is_spelled_out_in_every_form(mixed):
    predict(
        mixed, "pair", instances=[{"a": [math.nan, 1], "b": [1, 2]}, {"a": [-math.inf, 1e39], "b": [3, 4]}]
    )
    assert (
        mixed.text == '{"predictions":[{"b":[1,2],"sum":[NaN,3.0]},{"b":[3,4],"sum":[-Infinity,Infinity]}]}'
    )
    predict(mixed, "total", inputs=[math.nan])
    assert mixed.text == '{"outputs":NaN}'


@pytest.mark.parametrize(
    ("signature", "body", "reply"),
    [
        ("pair", {"inputs": {"a": [[1.5]], "b": [[1]]}}, {"outputs": {"b": [[1]], "sum": [[2.5]]}}),
        (
            "text",
            {"instances": ["ab", {"b64": "-_8"}]},
            {
                "predictions": [
                    {"length": 2, "s_bytes": {"b64": "YWI="}},
                    {"length": 2, "s_bytes": {"b64": "+/8="}},
                ]
            },
        ),
        ("with_default", {"instances": [{"x": 2}]}, {"predictions": [6]}),
        ("with_default", {"inputs": {"x": [2], "scale": 5}}, {"outputs": [10]}),
        (
            "ragged",
            {"inputs": ["a b", "c"]},
            {"outputs": {"words.values": ["a", "b", "c"], "words.row_splits_0": [0, 2, 3]}},
        ),
    ],
)
def test_several_inputs_and_outputs(mixed, signature, body, reply):
    assert predict(mixed, signature, **body) == (200, reply)


@pytest.mark.parametrize(
    ("signature", "body", "status", "message"),
    [
        ("int32", {"inputs": [1, 1.5] * 50}, 400, "1.5 Type: Number is not of expected type: int32"),
        ("int32", {"inputs": 1.0}, 400, "not of expected type: int32"),
        ("int32", {"inputs": [2**31]}, 400, "out of range"),
        ("uint8", {"inputs": -1}, 400, "out of range"),
        ("uint64", {"inputs": [-1]}, 400, "out of range"),
        ("bool", {"inputs": [1]}, 400, "not of expected type: bool"),
        ("string", {"inputs": [1]}, 400, "not of expected type: string"),
        ("string", {"inputs": [{"b64": "a!"}]}, 400, "Unable to base64 decode"),
        ("string", {"inputs": [{"b64": 1}]}, 400, "not formatted correctly for base64"),
        ("complex64", {"inputs": [1]}, 501, "Use gRPC"),
        ("pair", {"instances": [[1]]}, 400, "instances is a plain list"),
        ("pair", {"instances": [{"a": [1]}]}, 400, "keys must be equal to: a,b"),
        (
            "pair",
            {"inputs": {"a": [[1, 2]] * 30, "b": [[1, 2]] * 28 + [[3], [4, 5, 6]]}},
            400,
            "unexpected size",
        ),
        ("total", {"instances": [1]}, 400, "total has no shape information"),
        (
            "serving_default",
            {"instances": [[1, 2, 3]]},
            400,
            "shape [1, 3], and the signature says float32[?, 2]",
        ),
        ("lookup", {"instances": [7]}, 400, "7"),
        ("python", {"instances": [1]}, 501, "PyFunc"),
    ],
)
def test_values_that_do_not_fit(mixed, assorted, signature, body, status, message):
    answered, reply = predict(mixed, signature, **body)
    assert answered == status
    assert message in reply["error"]
    assert assorted.parent.name not in reply["error"]


def test_signatures_share_one_state(mixed):
    before = predict(mixed, "read", inputs={})[1]["outputs"]
    replies = mixed.together([(":predict", {"signature_name": "add", "inputs": 1})] * 30)
    assert sorted(reply["outputs"] - before for _, reply in replies) == list(range(1, 31))
    assert predict(mixed, "read", inputs={}) == (200, {"outputs": before + 30})


def test_gzip(halves):
    packed, headers = gzip.compress(b'{"instances": [2.0]}'), {"Content-Encoding": "gzip"}
    assert halves(":predict", packed, headers) == (200, {"predictions": [3.0]})
    assert halves(":predict", packed[:-3], headers)[0] == 400
    assert halves(":predict", packed, {"Content-Encoding": "br"})[0] == 400


def test_method_names_are_checked_on_request(half_plus_two):
    with client(model_base_path=half_plus_two, enable_signature_method_name_check=True) as call:
        assert "method_name to be" in call(":classify", {"signature_name": "regress_x_to_y", **X})[1]["error"]


def test_a_graph_without_signatures_and_cors(tmp_path):
    nodes = [node(name, op, "x", T=dtypes.float32) for name, op in (("a", "Neg"), ("b", "Square"))]
    path = write_graph(tmp_path / "graph.pb", placeholder("x"), *nodes)
    with client(path) as call:
        assert call(":predict", {"instances": [[1, 2]]})[1] == {
            "predictions": [{"a:0": [-1, -2], "b:0": [1, 4]}]
        }
        assert call("/v1/models", method="OPTIONS")[0] == 400
    with client(path, outputs=["b:0"], rest_api_enable_cors_support=True, model_name="a/b c") as call:
        assert call("/v1/models/a/b c:predict", {"instances": [[1, 2]]})[1] == {"predictions": [[1, 4]]}
        assert call("/v1/models", method="OPTIONS")[0] == 200
        assert call.headers[b"access-control-allow-origin"] == b"*"


def test_an_image_is_parsed_straight_into_an_array():
    image = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    image[0, 0, 0, 0] = 0
    nested = json.loads(json.dumps(image.tolist()).replace("0.0,", "0,", 1))
    request = json_text.parse(json.dumps({"instances": [{"image": nested, "key": "a,b"}]}, indent=1).encode())
    assert isinstance(parsed := request["instances"][0]["image"], np.ndarray)
    assert np.array_equal(parsed, image)


@given(arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, max_dims=4, min_side=1)))
def test_floats_are_exact_both_ways(mixed, array):
    status, reply = predict(mixed, "float32", inputs=array.tolist())
    assert status == 200
    np.testing.assert_array_equal(np.array(reply["outputs"], np.float32), array, strict=True)


@given(
    st.lists(
        st.recursive(st.integers(0, 9), lambda inner: st.lists(inner, max_size=2), max_leaves=6), max_size=4
    )
)
def test_lists_are_taken_only_if_they_are_regular(value):
    def read():
        return json_requests.to_tensor(json_text.parse(json.dumps({"x": value}).encode())["x"], dtypes.int32)

    try:
        expected = np.array(value, np.int32)
    except ValueError:
        with pytest.raises(StatusError):
            read()
    else:
        np.testing.assert_array_equal(read(), expected, strict=True)


def test_a_sparse_input_comes_in_parts(tmp_path):
    import tensorflow as tf

    v1 = tf.compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        sparse = v1.sparse_placeholder(tf.float32)
        v1.saved_model.simple_save(
            session, str(tmp_path / "m"), {"s": sparse}, {"y": tf.sparse.to_dense(sparse)}
        )
    with client(tmp_path / "m") as call:
        for indices, values, dense in (([[0, 1]], [5], [[0, 5]]), ([], [], [[0, 0]])):
            inputs = {"s.indices": indices, "s.values": values, "s.dense_shape": [1, 2]}
            assert call(":predict", {"inputs": inputs}) == (200, {"outputs": dense})
