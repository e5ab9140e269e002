"""A fix that a refused export suggests works when it is added to the command."""

import re
import shlex

import pytest
import tensorflow as tf
from support import corpus_models
from support.cli import tfthaw as command
from support.saved import floats, module, save

RECORDS = tf.TensorSpec([None], tf.string, "records")


def fixes_of(*arguments):
    """Each is tried. None if the export needs no fix."""
    refusal = command("convert", *arguments, "--force")
    fixes = re.findall(r"To .*, add (--.*)", refusal.stderr)
    assert len(re.findall(r" --(?:inputs|outputs|features|state|shape)\b", refusal.stderr)) == sum(
        word.startswith("--") for fix in fixes for word in shlex.split(fix)
    )
    for fix in fixes:
        result = command("convert", *arguments, "--force", *shlex.split(fix))
        assert result.exit_code == 0, (fix, result.stderr)
    return fixes if refusal.exit_code else None


def test_a_fix_names_all_that_is_needed_in_few_words(tmp_path):
    root = module(calls=tf.Variable(0.0))

    def score(records):
        specs = {"age": tf.io.FixedLenFeature([], tf.float32), "code": tf.io.FixedLenFeature([], tf.string)}
        found = tf.io.parse_example(records, specs)
        with tf.name_scope("code"):
            size = tf.strings.length(tf.io.decode_base64(found["code"]), name="size")
        return {"y": found["age"] * tf.cast(size, tf.float32) + root.calls.assign_add(1.0)}

    model, target = save(tmp_path / "m", root, serving_default=(score, RECORDS)), tmp_path / "m.onnx"
    (fix,) = fixes_of(model, target)
    assert re.fullmatch(r"--features --state --inputs (code/\w+,records|records,code/\w+)", fix)
    assert fixes_of(model, target, "--features", "--state") == [fix.removeprefix("--features --state ")]


def test_variables_that_share_a_name_are_told_apart_as_state(tmp_path):
    root = module(a=tf.Variable(1.0, name="v"), b=tf.Variable(2.0, name="v"))
    model = save(tmp_path / "m", root, step=(lambda x: root.a.assign_add(x) + root.b.assign_add(x), floats()))
    assert fixes_of(model, tmp_path / "m.onnx") == ["--state"]


def test_a_host_step_at_the_end_is_cut_off(tmp_path):
    def encode(x):
        with tf.name_scope("body"):
            pixels = tf.cast(x * 255, tf.uint8, name="pixels")
        return tf.io.encode_png(pixels)

    model = save(tmp_path / "m", encode=(encode, floats(2, 2, 3)))
    assert fixes_of(model, tmp_path / "m.onnx") == ["--outputs body/pixels"]


def test_nothing_is_suggested_where_nothing_helps(tmp_path):
    model = save(tmp_path / "m", decode=(tf.io.decode_base64, RECORDS))
    assert fixes_of(model, tmp_path / "m.onnx") == []


@pytest.mark.parametrize(("path", "case"), corpus_models.cases("[rh]*", "saved_model", "graph", "meta_graph"))
def test_every_fix_for_the_corpus_works(path, case, tmp_path):
    requests = set()
    for run in case.get("runs", []):
        tensors = ("--inputs", ",".join(run["inputs"]), "--outputs", ",".join(run["outputs"]))
        tags = ("--tags", ",".join(run["tags"])) if run.get("tags") else ()
        requests.add((*tags, *(("--signature", run["signature"]) if run["signature"] else tensors)))
    for request in sorted(requests):
        if any("--features" in fix for fix in fixes_of(path, tmp_path / "m.onnx", *request) or ()):
            fixes_of(path, tmp_path / "m.onnx", *request, "--features")
