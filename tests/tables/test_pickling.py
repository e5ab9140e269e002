"""A function's copy in another process computes what the original does."""

import multiprocessing
import pickle
import shutil

import numpy as np
import pytest
from support.tiny_models import const, node, placeholder, write_graph

import tfthaw
from tfthaw import dtypes
from tfthaw.compile.calling import pickling

WORDS = ["green", "blue", "pink"]


@pytest.fixture
def folder(vocabulary_model, tmp_path):
    pickling._copies.clear()
    return shutil.copytree(vocabulary_model, tmp_path / "model")


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(pickling, "MAX_CARRIED_BYTES", 100)


def copied(function):
    return pickle.loads(pickle.dumps(function))


def test_a_small_model_needs_no_files(folder):
    model = tfthaw.load(folder)
    data = pickle.dumps([model.compile(), model.compile("read")])
    shutil.rmtree(folder)
    score, read = pickle.loads(data)
    assert score(WORDS)["y"].tolist() == copied(score)(WORDS)["y"].tolist() == [10, 20, -10]
    assert read(["a "])["y"].tolist() == [b"a red\ngreen\nblue\n"]


def test_it_carries_what_is_only_in_memory(folder):
    model = tfthaw.load(folder)
    model.set_asset(model.assets[0].filename, b"blue\npink\ngreen\n")
    score = model.compile()
    before = copied(score)
    model.variables["weights"] = np.full(1000, 100)
    assert copied(score)(WORDS)["y"].tolist() == [200, 0, 100]
    model.compile("reward")(["pink"])
    model.rename_signature("serving_default", "other")
    model.rename_signature("read", "serving_default")
    assert copied(score)(WORDS)["y"].tolist() == score(WORDS)["y"].tolist() == [200, 0, 107]
    assert before(WORDS)["y"].tolist() == [20, 0, 10]


def test_it_is_compiled_once_in_a_process(folder):
    score = tfthaw.load(folder).compile()
    assert copied(score) is copied(score) is not score


def test_a_large_model_refers_to_its_files(folder, large, monkeypatch):
    monkeypatch.chdir(folder.parent)
    data = pickle.dumps(tfthaw.load("model").compile())
    assert len(data) < (folder / "saved_model.pb").stat().st_size
    monkeypatch.chdir(folder)
    assert pickle.loads(data)(WORDS)["y"].tolist() == [10, 20, -10]


def test_changed_or_missing_files_are_reported(folder, large):
    data = pickle.dumps(tfthaw.load(folder).compile())
    checkpoint = tfthaw.load_checkpoint(folder)
    (key,) = (key for key in checkpoint if key.startswith("weights"))
    tfthaw.save_checkpoint(checkpoint.prefix, checkpoint.updated({key: np.arange(1000)}), overwrite=True)
    with pytest.raises(tfthaw.FormatError, match="has changed: 'weights' has another value"):
        pickle.loads(data)(WORDS)
    (folder / "saved_model.pb").write_bytes(b"other")
    with pytest.raises(tfthaw.FormatError, match=r"saved_model\.pb has changed"):
        pickle.loads(data)(WORDS)
    shutil.rmtree(folder)
    with pytest.raises(tfthaw.NotFoundError, match="same path or URL for every worker"):
        pickle.loads(data)(WORDS)


def test_an_edited_graph_travels_even_if_large(tmp_path, large):
    nodes = (
        placeholder("x"),
        const("c", np.ones(50, np.float32)[:2]),
        node("y", "Add", "x", "c", T=dtypes.float32),
    )
    model = tfthaw.load(write_graph(tmp_path / "g.pb", *nodes))
    edited = type(model.meta_graph).FromString(model.meta_graph.SerializeToString())
    edited.graph_def.node[2].op = "Sub"
    model.meta_graph = edited
    assert copied(model.compile(outputs=["y:0"]))([[3, 4]])["y:0"].tolist() == [[2, 3]]


def test_state_is_refused(folder, model):
    with pytest.raises(tfthaw.UnsupportedError, match=r"changes state \(a lookup table\)"):
        pickle.dumps(tfthaw.load(folder).compile("reward"))
    with pytest.raises(tfthaw.UnsupportedError, match=r"changes state \('calls'\)"):
        pickle.dumps(tfthaw.load(model).compile("running"))


def test_in_a_pool_with_a_registered_op(folder, tmp_path):
    graph = write_graph(tmp_path / "g.pb", placeholder("x"), node("y", "Shifted", "x"))
    tfthaw.register_op("Shifted", outputs={"y": "float32"})(lambda x: x + 5)
    try:
        shift = tfthaw.load(graph).compile(outputs=["y:0"])
    finally:
        tfthaw.unregister_op("Shifted")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(shift, [[[1, 2]]]).get(120)["y:0"].tolist() == [[6, 7]]
        results = pool.map_async(tfthaw.load(folder).compile(), [[word] for word in WORDS], 1).get(120)
    assert [result["y"].item() for result in results] == [10, 20, -10]
