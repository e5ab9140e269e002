import pickle
import random
import shutil
from functools import partial

import numpy as np
import pytest
from support.tiny_models import (
    WEIGHTS,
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
from tfthaw.dtypes import float32
from tfthaw.formats.attrs import FunctionRef
from tfthaw.proto import FunctionDef, SavedModel

SHARD = "variables/variables.data-00000-of-00001"
typed = partial(node, T=float32)


def assert_problems(path, *fragments):
    with pytest.raises(tfthaw.VerificationError) as caught:
        tfthaw.verify(path)
    problems = caught.value.problems
    assert len(problems) == len(fragments), problems
    for fragment in fragments:
        assert any(fragment in problem for problem in problems), problems
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_sound_model_passes_by_any_of_its_paths(tmp_path):
    write_saved_model(tmp_path)
    for name in ("", "saved_model.pb", SHARD):
        checked = tfthaw.verify(tmp_path / name)
        assert (checked.tensors, checked.nodes, checked.assets) == (2, 5, 1)


def test_every_problem_is_reported(tmp_path):
    meta = meta_graph()
    meta.signature_def["serving_default"].outputs["out"].name = "gone:0"
    meta.asset_file_def.add(filename="../secret", tensor_info={"name": "path:0"})
    write_saved_model(tmp_path, meta, weights={"w": np.zeros((3, 2), "f"), "other": np.ones(2)})
    (tmp_path / "assets" / "words.txt").unlink()
    (tmp_path / SHARD).write_bytes(b"\xff" * (tmp_path / SHARD).stat().st_size)
    assert_problems(
        tmp_path,
        "'other'",
        "checksum",
        "'w' is float32[2, 3], but 'w' is float32[3, 2]",
        "'b' has no value",
        "'words.txt' is missing",
        "'../secret' leads out",
        "refers to 'gone:0'",
    )


@pytest.mark.parametrize(
    ("damage", "fragment"),
    [
        (lambda folder: (folder / SHARD).unlink(), "data-00000-of-00001 is missing"),
        (lambda folder: shutil.rmtree(folder / "variables"), "its variables have no values"),
        (lambda folder: (folder / "variables/variables.index").write_bytes(b"x"), "variables.index"),
        (
            lambda folder: (folder / "assets/words.txt").write_text(
                "version https://git-lfs.github.com/spec/v1"
            ),
            "Git LFS pointer",
        ),
    ],
)
def test_one_fault_is_one_problem(tmp_path, damage, fragment):
    damage(write_saved_model(tmp_path))
    assert_problems(tmp_path, fragment)


def test_a_damaged_graph_does_not_hide_a_damaged_checkpoint(tmp_path):
    write_saved_model(tmp_path)
    (tmp_path / SHARD).unlink()
    (tmp_path / "saved_model.pb").write_bytes((tmp_path / "saved_model.pb").read_bytes()[:-9])
    assert_problems(tmp_path, "cut short", "is missing")


def test_a_folder_with_a_graph_and_a_checkpoint_stands_for_both(tmp_path):
    graph = write_graph(tmp_path / "graph.pb", placeholder("x"))
    write_checkpoint(tmp_path / "c", WEIGHTS)
    (tmp_path / "c.data-00000-of-00001").unlink()
    assert_problems(tmp_path, "is missing")
    assert tfthaw.verify(graph).nodes == 1
    assert tfthaw.summarize(tmp_path)["checkpoint"]["tensor_count"] == 2


def test_any_flipped_bit_of_a_shard_is_found(tmp_path):
    prefix = write_checkpoint(tmp_path / "c", {**WEIGHTS, "s": np.array([b"ab", b""], object)})
    shard = tmp_path / "c.data-00000-of-00001"
    data, rng = shard.read_bytes(), random.Random(0)
    checkpoint = tfthaw.load_checkpoint(prefix)
    used, found = sum(checkpoint.info(key).nbytes for key in checkpoint), 0
    for position in range(len(data)):
        shard.write_bytes(
            data[:position] + bytes([data[position] ^ 1 << rng.randrange(8)]) + data[position + 1 :]
        )
        try:
            tfthaw.verify(prefix)
        except tfthaw.VerificationError:
            found += 1
    assert found == used  # the rest is padding


def test_graph_references(tmp_path):
    short = const("short", np.ones(4, "f"))
    short.attr["value"].tensor.tensor_content = b"123"
    function = FunctionDef(
        signature={"name": "f"}, node_def=[typed("n", "Neg", "nowhere")], ret={"r": "lost:y:0"}
    )
    nodes = [placeholder("x"), placeholder("x"), typed("a", "Neg", "b"), typed("b", "Neg", "a"), short]
    nodes += [node("c", "PartitionedCall", "^gone", f=FunctionRef("g"), Tin=[], Tout=[])]
    assert_problems(
        write_graph(tmp_path / "g.pb", *nodes, functions=[function]),
        "2 nodes are called 'x'",
        "a cycle through",
        "'short' cannot be read",
        "'c' reads 'gone'",
        "'c' calls 'g'",
        "'n@f' reads 'nowhere'",
        "'f' returns 'lost:y:0'",
    )


def test_a_loop_and_a_long_chain_are_no_fault(tmp_path):
    nodes = [placeholder("n0"), typed("m", "Merge", "n0", "next", N=2), typed("next", "NextIteration", "m")]
    nodes += [typed(f"n{n + 1}", "Neg", f"n{n}") for n in range(5000)]
    assert tfthaw.verify(write_graph(tmp_path / "g.pb", *nodes)).nodes == 5003


def test_dangling_objects_in_a_checkpoint(tmp_path):
    root = {"children": [{"local_name": "a", "node_id": 7}], "attributes": [{"checkpoint_key": "k"}]}
    assert_problems(write_objects(tmp_path / "c", [root]), "object 7", "'k' is missing")


def test_dangling_objects_in_a_saved_model(tmp_path):
    file = export_with_tensorflow(tmp_path) / "saved_model.pb"
    assert tfthaw.verify(tmp_path).tensors == 2
    model = SavedModel.FromString(file.read_bytes())
    objects = model.meta_graphs[0].object_graph_def
    objects.nodes[0].children.add(local_name="lost", node_id=999)
    objects.nodes.add(asset={"asset_file_def_index": 3})
    objects.nodes.add(function={"concrete_functions": ["nowhere"]})
    objects.nodes.add(variable={"dtype": 1, "name": "extra"})
    file.write_bytes(model.SerializeToString())
    assert_problems(
        tmp_path,
        "object 999",
        "asset 3",
        "function 'nowhere'",
        "its function's arguments",
        "'extra' has no value",
    )


def test_nothing_at_the_path(tmp_path):
    with pytest.raises(tfthaw.NotFoundError, match="no model"):
        tfthaw.verify(tmp_path / "typo")
