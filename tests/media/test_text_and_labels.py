"""Text with a row on each line, labels for scores, and TensorFlow Serving's request bodies."""

import json

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from support.cli import tfthaw as command
from support.saved import floats, save

import tfthaw

LINES = ["good, very", ' "bad"\x0c\u2028film', "süß"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_each_line_is_a_row(echo, tmp_path, end, encoding):
    model, path = echo([None, 1], "string"), tmp_path / "a.txt"
    path.write_bytes((end.join(LINES) + end * 2).encode(encoding))
    named = {"encoding": encoding.removesuffix("-sig")}
    assert tfthaw.run(model, path, **named)["y"].tolist() == [[line.encode()] for line in LINES]
    with pytest.warns(UserWarning, match="Skipped 1 empty row"):
        rows = tfthaw.predict(model, path, **named).to_pylist()
    assert rows == [{"file": "a.txt", "line": n, "text": t, "y": [t]} for n, t in enumerate(LINES, 1)]


@pytest.mark.parametrize("job", [tfthaw.run, tfthaw.predict])
def test_text_that_is_in_doubt(echo, tmp_path, job):
    model, path = echo([None], "string"), tmp_path / "a.txt"
    path.write_text("a\n\nb")
    with pytest.raises(tfthaw.InputError, match=r"line 2.*--empty-rows"):
        job(model, path)
    assert len(job(model, path, empty_rows="score")["y"]) == 3
    path.write_bytes("süß".encode("cp1252"))
    with pytest.raises(tfthaw.FormatError, match="--encoding"):
        job(model, path)


def test_lines_of_numbers_and_a_whole_document(echo, tmp_path):
    np.savetxt(path := tmp_path / "a.txt", [[1, 2.5], [3, 4]])
    assert tfthaw.run(echo([None, 2]), path)["y"].tolist() == [[1, 2.5], [3, 4]]
    assert tfthaw.predict(echo([None, 2]), path)["y"].to_pylist() == [[1, 2.5], [3, 4]]
    assert tfthaw.run(echo([], "string"), path)["y"].item() == path.read_bytes()
    path.write_text("\n")
    with pytest.raises(tfthaw.InputError, match=r"a\.txt is empty"):
        tfthaw.run(echo([None, 2]), path)


@pytest.mark.parametrize(
    "stored",
    [["a", "b", "c"], {"2": ["n3", "c"], "0": ["n1", "a"], "1": ["n2", "b"]}, {"c": 2, "a": 0, "b": 1}],
)
def test_the_best_classes_by_name(echo, tmp_path, stored):
    (path := tmp_path / "labels.json").write_text(json.dumps(stored))
    scores = pa.table({"x": [[0.25, float("nan"), 0.5], [1, 1, 0]]})
    assert tfthaw.predict(echo([None, 1, 3]), scores, top=2, labels=path).to_pylist() == [
        {"label_1": "c", "score_1": 0.5, "label_2": "a", "score_2": 0.25},
        {"label_1": "a", "score_1": 1, "label_2": "b", "score_2": 1},
    ]


def test_ranking_without_labels_and_of_one_probability(echo):
    got = tfthaw.run(echo([None, 2]), "[[1, 3]]", top=5)
    assert {key: value.item() for key, value in got.items()} == {
        "label_1": 1,
        "score_1": 3,
        "label_2": 0,
        "score_2": 1,
    }
    got = tfthaw.run(echo([None, 1]), "[[0.25], [1]]", labels=["cat", "dog"])
    assert (got["label_1"].tolist(), got["score_1"].tolist()) == ([b"cat", b"dog"], [0.75, 1])
    with pytest.raises(tfthaw.InputError, match="no probability"):
        tfthaw.run(echo([None, 1]), "[[-2]]", labels=["cat", "dog"])


@pytest.mark.parametrize("shape", [[None, 3], [None, None]])
def test_labels_that_are_off_by_one_are_refused(echo, shape):
    with pytest.raises(tfthaw.InputError, match="2 labels"):
        tfthaw.run(echo(shape), "[[1, 2, 3]]", labels=["a", "b"])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    def regress(inputs):
        specs = dict.fromkeys("ab", tf.io.FixedLenFeature([], tf.float32))
        return {"y": tf.add_n(list(tf.io.parse_example(inputs, specs).values()))}

    strings = tf.TensorSpec([None], tf.string, "inputs")
    return save(
        tmp_path_factory.mktemp("served"),
        serving_default=(lambda a, b: {"y": a + b}, floats(None, name="a"), floats(None, name="b")),
        length=(lambda inputs: {"y": tf.strings.length(inputs)}, strings),
        regress=(regress, strings),
    )


@pytest.mark.parametrize(
    "body",
    [
        {"instances": [{"a": 1, "b": 2}, {"a": 0, "b": 1}]},
        {"signature_name": "", "inputs": {"a": [1, 0], "b": [2, 1]}},
        {"signature_name": "length", "instances": [{"b64": "AP/+"}, "x"]},
        {"signature_name": "length", "instances": [{"inputs": {"b64": "AP_-"}}, {"inputs": "x"}]},
        {"signature_name": "length", "inputs": ["abc", {"b64": "AA"}]},
        {"signature_name": "regress", "context": {"a": 1}, "examples": [{"b": 2}, {"b": [0]}]},
    ],
)
def test_request_bodies(served, tmp_path, body):
    (path := tmp_path / "request.json").write_text(json.dumps(body), "utf-8-sig")
    assert json.loads(command("run", served, path, "--json").stdout) == {"y": [3, 1]}
    assert tfthaw.run(tfthaw.load(served), body)["y"].tolist() == [3, 1]


@pytest.mark.parametrize("inputs", [["abc", {"b64": "AA"}], {"inputs": ["abc", "x"]}, ["abc", "x"]])
def test_a_body_for_an_input_that_is_called_inputs(served, inputs):
    assert tfthaw.run(served, {"inputs": inputs}, signature="length")["y"].tolist() == [3, 1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"instances": [1, 2]}, "must name its values"),
        ({"instances": [{"a": 1, "b": 2}, {"a": 1}]}, "Instance 1"),
        ({"instances": [], "inputs": []}, "has one of"),
        ({"examples": [{"a": 1}]}, "parses tf.Example"),
        ({"instances": [{"b64": "A"}]}, "not Base64"),
    ],
)
def test_a_body_that_does_not_fit(served, body, message):
    with pytest.raises(tfthaw.InputError, match=message):
        tfthaw.run(served, body)
