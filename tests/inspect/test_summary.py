import shutil

import numpy as np
import pytest
from support.tiny_models import (
    const,
    export_with_tensorflow,
    meta_graph,
    node,
    placeholder,
    write_checkpoint,
    write_graph,
    write_objects,
    write_saved_model,
)

import tfthaw
from tfthaw.formats.attrs import FunctionRef
from tfthaw.proto import FunctionDef

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def only_graph(path, **options):
    (graph,) = tfthaw.summarize(path, **options)["meta_graphs"]
    return graph


def test_saved_model(tmp_path):
    summary = tfthaw.summarize(write_saved_model(tmp_path / "m"))
    (graph,) = summary["meta_graphs"]
    signature = graph["signatures"]["serving_default"]
    assert (summary["kind"], summary["problems"]) == ("saved_model", [])
    assert (summary["checkpoint"]["parameters"], summary["checkpoint"]["bytes"]) == (9, 36)
    assert signature["inputs"] == {
        "in": {"dtype": "float32", "shape": (None, 2), "kind": "dense", "tensors": ("x:0",)}
    }
    assert (signature["runs"], signature["obstacles"]) == (True, [])
    assert [(v["name"], v["parameters"], v["trainable"]) for v in graph["variables"]] == [
        ("w", 6, True),
        ("b", 3, False),
    ]
    assert graph["assets"] == [{"filename": "words.txt", "tensor": "path:0", "bytes": 4}]
    assert graph["ops"] == {"VariableV2": 2, "Placeholder": 1, "Identity": 1, "Const": 1}


def test_tf2_objects_and_the_savers_own_file_ops(tmp_path):
    graph = only_graph(export_with_tensorflow(tmp_path))
    objects = {row["name"]: row for row in graph["objects"]}
    assert (objects["v"]["kind"], objects["v"]["parent"]) == ("float32[2]", objects["layer"]["id"])
    assert (objects["f"]["kind"], objects["layer"]["parameters"], objects[""]["parameters"]) == (
        "function",
        2,
        2,
    )
    assert {hazard["op"]: (hazard["used_by"], hazard["is_saver"]) for hazard in graph["hazards"]} == {
        "MergeV2Checkpoints": (["the save op"], True),
        "RestoreV2": (["the restore op"], True),
        "SaveV2": (["the save op"], True),
    }


def test_a_signature_says_why_it_cannot_run(tmp_path):
    meta = meta_graph()
    meta.graph_def.node[1].op = "MyCustomOp"
    signature = only_graph(write_saved_model(tmp_path, meta))["signatures"]["serving_default"]
    assert not signature["runs"]
    assert "MyCustomOp" in signature["obstacles"][0]


def test_a_signature_cannot_run_without_its_variables(tmp_path):
    meta = meta_graph()
    meta.graph_def.node[1].input[0] = "w"
    shutil.rmtree(write_saved_model(tmp_path, meta) / "variables")
    assert "'w' has no value" in only_graph(tmp_path)["signatures"]["serving_default"]["obstacles"][0]


def test_saved_functions_stand_in_for_signatures(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.same = tf.function(lambda x: x, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(tmp_path), signatures={})
    function = only_graph(tmp_path)["functions"]["same"]
    assert (function["runs"], function["inputs"]["x"]["shape"]) == (True, (2,))


def test_every_meta_graph_unless_tags_choose(tmp_path):
    write_saved_model(tmp_path, meta_graph(["train"]), meta_graph(["serve", "gpu"]))
    assert [graph["tags"] for graph in tfthaw.summarize(tmp_path)["meta_graphs"]] == [
        ["train"],
        ["serve", "gpu"],
    ]
    assert only_graph(tmp_path, tags="gpu,serve")["tags"] == ["serve", "gpu"]


def test_hazards_are_found_through_nested_functions(tmp_path):
    meta = meta_graph()
    meta.graph_def.node[1].input.append("^call")
    meta.graph_def.node.extend(
        [
            node("call", "Case", branches=[FunctionRef("outer")]),
            node("log", "PrintV2", output_stream=b"file:///tmp/x"),
            node("harmless", "PrintV2", output_stream=b"stderr"),
        ]
    )
    meta.graph_def.library.function.extend(
        [
            FunctionDef(signature={"name": "outer"}, node_def=[node("by_op_name", "inner")]),
            FunctionDef(
                signature={"name": "inner"}, node_def=[node("p", "EagerPyFunc"), node("s", "SaveV2")]
            ),
        ]
    )
    hazards = only_graph(write_saved_model(tmp_path, meta), only=["hazards"])["hazards"]
    assert [tuple(hazard.values()) for hazard in hazards] == [
        ("EagerPyFunc", "runs Python code", ["p@inner"], ["signature serving_default"], False),
        ("PrintV2", "writes files", ["log"], [], False),
        ("SaveV2", "writes files", ["s@inner"], ["signature serving_default"], False),
    ]


def test_likely_endpoints_leave_out_training(tmp_path):
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default():
        x, labels = tf.placeholder("float32", [None, 2], "x"), tf.placeholder("int32", [None], "labels")
        logits = tf.matmul(x, tf.Variable(tf.ones([2, 3])))
        tf.nn.softmax(logits, name="probabilities")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
        tf.summary.scalar("loss", loss)
        tf.train.AdamOptimizer().minimize(loss)
        tf.train.Saver().export_meta_graph(str(tmp_path / "m.meta"))
    graph = only_graph(tmp_path / "m.meta")
    assert graph["likely_inputs"] == [
        {"tensor": "x:0", "op": "Placeholder", "dtype": "float32", "shape": (None, 2)}
    ]
    assert [output["tensor"] for output in graph["likely_outputs"]] == ["probabilities:0"]
    assert "no checkpoint beside it" in graph["why_no_values"]


def test_an_input_pipeline_is_cut_at_the_tensors_that_it_hands_out(tmp_path):
    pipeline = (
        placeholder("handle"),
        node("next", "IteratorGetNext", "handle", _output_shapes=[(1,), (2,), (3,)]),
    )
    graph = only_graph(write_graph(tmp_path / "g.pb", *pipeline, node("y", "Mine", "next", "next:2")))
    assert [(x["tensor"], x["shape"]) for x in graph["likely_inputs"]] == [("next:0", (1,)), ("next:2", (3,))]


def test_frozen_graph(tmp_path):
    nodes = (
        placeholder("x"),
        const("small", [1]),
        const("w", np.ones((2, 3), "f")),
        node("y", "Mine", "x", "w"),
    )
    graph = only_graph(write_graph(tmp_path / "g.pb", *nodes))
    assert [(row["name"], row["bytes"]) for row in graph["constants"]] == [("w", 24), ("small", 8)]
    assert [output["tensor"] for output in graph["likely_outputs"]] == ["y:0"]
    assert "Mine" in graph["obstacles"][0]
    assert only_graph(tmp_path / "g.pb", only="nodes", match="Mine")["nodes"] == [
        {"name": "y", "op": "Mine", "inputs": ["x", "w"]}
    ]


def test_object_tree_with_a_cycle_a_shared_variable_and_a_slot(tmp_path):
    def variable(key):
        return {"attributes": [{"name": "VARIABLE_VALUE", "checkpoint_key": key + VALUE}]}

    def edges(**children):
        return [{"local_name": name, "node_id": id} for name, id in children.items()]

    slot = {"original_variable_node_id": 3, "slot_name": "m", "slot_variable_node_id": 4}
    nodes = [
        {"children": edges(net=1, opt=2)},
        {"children": edges(root=0, v=3)},
        {"children": edges(same=3), "slot_variables": [slot]},
        variable("net/v"),
        variable("slot"),
    ]
    prefix = write_objects(tmp_path / "c", nodes, {f"net/v{VALUE}": np.zeros(3), f"slot{VALUE}": np.zeros(3)})
    rows = tfthaw.summarize(prefix)["checkpoint"]["objects"]
    assert [(row["name"], row["parent"], row["parameters"]) for row in rows] == [
        ("", None, 6),
        ("net", 0, 3),
        ("opt", 0, 3),
        ("v", 1, 3),
        ("slot m of net/v", 2, 3),
    ]
    assert rows[2]["children"] == {"same": 3}
    assert [row["id"] for row in tfthaw.summarize(prefix, match="^v$")["checkpoint"]["objects"]] == [0, 1, 3]


def test_iterators(tmp_path):
    import tensorflow as tf

    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    iterator = iter(tf.data.Dataset.range(10).with_options(options))
    next(iterator)
    prefix = tf.train.Checkpoint(data=iterator).write(str(tmp_path / "c"))
    (state,) = tfthaw.summarize(prefix, match="Range:next$")["checkpoint"]["iterators"]
    assert (state["key"], list(state["values"].values())) == ("data/.ATTRIBUTES/ITERATOR_STATE", ["1"])


def test_previews(tmp_path):
    tensors = {"big": np.arange(1000).reshape(10, 100), "text": np.array([b"a\n", b"x" * 500], object)}
    rows = tfthaw.summarize(write_checkpoint(tmp_path / "c", tensors), values=True)["checkpoint"]["tensors"]
    assert [row["value"] for row in rows] == [
        "[  0,   1,   2, ..., 997, 998, 999]",
        f"[b'a\\n', b'{'x' * 100}'...]",
    ]


def test_a_checkpoint_that_is_named_opens_without_its_graph(tmp_path):
    write_saved_model(tmp_path)
    summary = tfthaw.summarize(tmp_path / "variables" / "variables.index")
    assert (summary["kind"], summary["graph_file"]) == ("checkpoint", str(tmp_path / "saved_model.pb"))
    assert tfthaw.summarize(tmp_path / "saved_model.pb")["kind"] == "saved_model"


def test_missing_files_are_named_and_the_rest_is_still_listed(tmp_path):
    write_saved_model(tmp_path)
    (tmp_path / "variables" / "variables.data-00000-of-00001").unlink()
    summary = tfthaw.summarize(tmp_path)
    assert len(summary["meta_graphs"][0]["variables"]) == 2
    assert "variables.data-00000-of-00001" in summary["problems"][0]
    shutil.rmtree(tmp_path / "variables")
    assert "variables.index is missing" in only_graph(tmp_path)["why_no_values"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"only": ["weights"]}, "no section 'weights'"), ({"match": "a["}, "regular expression")],
)
def test_bad_filters(tmp_path, options, message):
    with pytest.raises(tfthaw.InputError, match=message):
        tfthaw.summarize(tmp_path, **options)
