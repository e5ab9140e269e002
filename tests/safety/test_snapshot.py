"""Files that change under a model or a checkpoint: it answers from one version, or raises."""

import gc
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import cli
from support.checkpoint_files import write_with_tensorflow
from support.servers import s3_server, web_server
from support.tiny_models import const, node, placeholder, write_graph

import tfthaw
from tfthaw import dtypes
from tfthaw.compile.calling import pickling
from tfthaw.formats import spill, storage
from tfthaw.proto import DT_FLOAT, DT_STRING, MetaGraphDef, VariableDef

FLOAT = dtypes.float32
X = np.ones((1, 2), np.float32)
WIDTH = 2**13  # so that the weights take several pages


def write_model(folder, version):
    """y = x @ w + version, where w is full of `version`. The asset's text is `version` too."""
    nodes = [
        placeholder("x", None),
        node("w", "VariableV2", dtype=FLOAT, shape=(2, WIDTH)),
        node("product", "MatMul", "x", "w", T=FLOAT),
        const("offset", np.float32(version)),
        node("y", "AddV2", "product", "offset", T=FLOAT),
        const("path", np.array(b"", object)),
        node("text", "ReadFile", "path"),
        const("unlisted", np.array(b"beside.txt", object)),
        node("other", "ReadFile", "unlisted"),
    ]
    meta = MetaGraphDef(graph_def={"node": nodes})
    meta.collection_def["variables"].bytes_list.value.append(
        VariableDef(variable_name="w:0").SerializeToString()
    )
    meta.asset_file_def.add(filename="a.txt", tensor_info={"name": "path:0"})
    signature = meta.signature_def["serving_default"]
    for info, name, dtype in (
        (signature.inputs["x"], "x:0", DT_FLOAT),
        (signature.outputs["y"], "y:0", DT_FLOAT),
        (signature.outputs["text"], "text:0", DT_STRING),
    ):
        info.name, info.dtype = name, dtype
    weights = {"w": np.full((2, WIDTH), version, np.float32)}
    tfthaw.save_model(folder, meta, weights, {"a.txt": b"%d" % version})
    (folder / "beside.txt").write_text(str(version))
    return folder


def assert_first_version(function):
    results = function(X)  # the rank is open, so the first call compiles again
    assert (results["y"] == 3).all() and results["text"] == b"1"


def overwrite(file, new):
    """In place, with the same size and the same time of modification."""
    status = file.stat()
    assert status.st_size == new.stat().st_size
    file.write_bytes(new.read_bytes())
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "overwrite": overwrite,
    "rename": lambda file, new: new.replace(file),
    "truncate": lambda file, new: os.truncate(file, 0),
    "delete": lambda file, new: file.unlink(),
}
every_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def apply(change, live, new, pattern="*"):
    for file in [file for file in live.rglob(pattern) if file.is_file()]:
        change(file, new / file.relative_to(live))


@pytest.fixture
def versions(tmp_path):
    return write_model(tmp_path / "live", 1), write_model(tmp_path / "new", 2)


@every_change
@pytest.mark.parametrize("is_large", [False, True])
def test_a_compiled_function_owns_its_weights_and_assets(versions, change, is_large, monkeypatch):
    monkeypatch.setattr(spill, "MIN_TOTAL_BYTES", 0 if is_large else 2**24)
    model = tfthaw.load(versions[0])
    function = model.compile()
    apply(change, *versions)
    for each in (function, pickle.loads(pickle.dumps(function)), model.compile()):
        assert_first_version(each)


@every_change
@pytest.mark.parametrize("pattern", ["*", "variables.*", "*.data-*", "a.txt"])
def test_a_model_whose_files_change_raises(versions, tmp_path, change, pattern):
    model = tfthaw.load(versions[0])
    apply(change, *versions, pattern)
    for job in (model.compile, lambda: model.save(tmp_path / "copy")):
        with pytest.raises(tfthaw.TfthawError, match=r"replaced|checksum|cut short|missing"):
            job()
    assert not (tmp_path / "copy").exists()


@every_change
def test_so_does_one_that_reads_a_file_that_it_does_not_list(versions, change):
    model = tfthaw.load(versions[0])
    apply(change, *versions, "beside.txt")
    with pytest.raises(tfthaw.FormatError, match="replaced"):
        model.compile(inputs=[], outputs=["other:0"])({})


@pytest.mark.parametrize("trigger", ["saved_model.pb", "variables.index"])
def test_a_model_that_is_swapped_while_it_loads(versions, tmp_path, monkeypatch, trigger):
    def swapping(path, read=storage.read_file):
        data = read(path)
        if path.name == trigger and versions[1].exists():
            versions[0].rename(tmp_path / "old")
            versions[1].rename(versions[0])
        return data

    monkeypatch.setattr(storage, "read_file", swapping)
    with pytest.raises(tfthaw.FormatError, match="replaced"):
        tfthaw.load(versions[0])


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_that_is_loaded_halfway_through_a_copy(versions, order):
    first, second = ["variables.*", "saved_model.pb"][::order]
    apply(overwrite, *versions, first)
    model = tfthaw.load(versions[0])
    apply(overwrite, *versions, second)
    with pytest.raises(tfthaw.FormatError, match="replaced"):
        model.compile()


def test_a_model_goes_on_after_it_is_saved_in_place(versions, tmp_path):
    model = tfthaw.load(versions[0])
    for _ in range(2):
        model.save(versions[0], overwrite=True)
    assert_first_version(model.compile())
    assert_first_version(tfthaw.load(model.save(tmp_path / "copy")).compile())


def test_large_weights_travel_with_a_pickle_once_their_files_are_gone(versions, monkeypatch):
    monkeypatch.setattr(pickling, "MAX_CARRIED_BYTES", 2**12)
    function = tfthaw.load(versions[0]).compile()
    before = pickle.dumps(function)
    assert len(before) < 8 * WIDTH
    apply(overwrite, *versions)
    with pytest.raises(tfthaw.FormatError, match="has changed"):
        pickle.loads(before)(X)
    assert_first_version(pickle.loads(pickle.dumps(function)))


def write_weights(folder, name, version):
    tensors = {key: np.full(WIDTH, version, np.float32) for key in "ab"}
    folder.mkdir()
    if name == "v1":
        write_with_tensorflow(folder / name, tensors, version=1)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            tfthaw.convert(tfthaw.save_checkpoint(Path(scratch, "ckpt"), tensors), folder / name)
    return folder


FORMATS = pytest.mark.parametrize("name", ["v2", "v1", "w.safetensors", "w.npz"])


@every_change
@FORMATS
def test_a_checkpoint_never_mixes_versions(tmp_path, name, change):
    live, new = write_weights(tmp_path / "live", name, 1), write_weights(tmp_path / "new", name, 2)
    checkpoints = [tfthaw.load_checkpoint(live / name, verify=verify) for verify in (True, False)]
    pickles, views = pickle.dumps(checkpoints), [checkpoint.view("a") for checkpoint in checkpoints]
    apply(change, live, new, "*.data-*" if name == "v2" else name)
    assert all((view == 1).all() for view in views)
    for read in (
        lambda: checkpoints[0]["b"],
        lambda: checkpoints[1]["b"],
        lambda: pickle.loads(pickles)[1]["b"],
    ):
        with pytest.raises(tfthaw.TfthawError):
            read()


@FORMATS
def test_nor_does_a_remote_one(tmp_path, name):
    live, new = write_weights(tmp_path / "live", name, 1), write_weights(tmp_path / "new", name, 2)
    with web_server(live, []) as url:  # it sends neither an ETag nor a time
        checkpoint = tfthaw.load_checkpoint(f"{url}/{name}")
        assert checkpoint["a"][0] == 1
        apply(overwrite, live, new)
        with pytest.raises(tfthaw.FormatError, match="replaced"):
            checkpoint["b"]


def test_objects_that_are_replaced_in_a_bucket(versions):
    with s3_server([]) as s3:
        s3.mkdir("snapshots")
        s3.put(f"{versions[0]}/", "snapshots/m/", recursive=True)
        model, function = tfthaw.load("s3://snapshots/m"), tfthaw.load("s3://snapshots/m").compile()
        s3.put_file(versions[1] / "assets/a.txt", "snapshots/m/assets/a.txt")
        with pytest.raises(tfthaw.FormatError, match=r"a\.txt was changed"):
            model.compile()
        s3.put(f"{versions[1]}/", "snapshots/m/", recursive=True)
        assert_first_version(function)


def test_a_model_without_weights_does_not_compile(versions, tmp_path):
    graph = write_graph(tmp_path / "graph.pb", *tfthaw.load(versions[0]).meta_graph.graph_def.node)
    shutil.rmtree(versions[0] / "variables")
    for path in (versions[0], graph):
        model = tfthaw.load(path)
        with pytest.raises(tfthaw.NotFoundError, match="'w' has no value"):
            model.compile(inputs=["x:0"], outputs=["y:0"])
        model.variables["w"] = np.ones((2, WIDTH))
        assert (model.compile(inputs=["x:0"], outputs=["y:0"])(X)["y:0"] == 3).all()


def test_a_variable_that_is_updated_needs_a_value_and_one_that_is_assigned_does_not(tmp_path):
    nodes = [node("n", "VariableV2", dtype=FLOAT, shape=()), const("one", np.float32(1))]
    nodes += [node(op, op, "n", "one", T=FLOAT) for op in ("Assign", "AssignAdd")]
    model = tfthaw.load(write_graph(tmp_path / "graph.pb", *nodes))
    with pytest.raises(tfthaw.NotFoundError, match="'n' has no value"):
        model.compile(inputs=[], outputs=["AssignAdd:0"])
    model.compile(inputs=[], outputs=["Assign:0"])({})
    assert model.compile(inputs=[], outputs=["AssignAdd:0"])({})["AssignAdd:0"] == 2


def test_commands_map_on_request(versions, tmp_path, monkeypatch):
    mapped, map_file = [], storage.map_file
    monkeypatch.setattr(storage, "map_file", lambda path: mapped.append(path) or map_file(path))
    (rows := tmp_path / "rows.jsonl").write_text('{"x:0": [1, 1]}\n')
    for words in (["run", "-i", "[[1, 1]]"], ["predict", rows, "--output", tmp_path / "y.jsonl", "--force"]):
        for option in ([], ["--mmap"]):
            mapped.clear()
            result = cli.tfthaw(
                words[0], versions[0], *words[1:], "--inputs", "x:0", "--outputs", "y:0", *option
            )
            assert result.exit_code == 0 and bool(mapped) == bool(option), result.output


def test_a_table_without_its_checkpoint_does_not_compile(tmp_path):
    import tensorflow as tf

    root = tf.Module()
    root.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
    root.find = tf.function(lambda x: root.table.lookup(x), input_signature=[tf.TensorSpec([None], tf.int64)])
    tf.saved_model.save(root, str(tmp_path), signatures=root.find)
    shutil.rmtree(tmp_path / "variables")
    with pytest.raises(tfthaw.NotFoundError, match="has no content"):
        tfthaw.load(tmp_path).compile()


def test_weights_stay_in_memory_where_there_is_no_temporary_folder(versions, tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "MIN_TOTAL_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert_first_version(tfthaw.load(versions[0]).compile())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("mmap", [False, True])
def test_only_a_live_model_holds_files_and_only_on_request_its_own(versions, monkeypatch, mmap):
    def held():
        maps = Path("/proc/self/maps").read_text()
        return len(os.listdir("/proc/self/fd")), maps.count(str(versions[0]))

    monkeypatch.setattr(spill, "MIN_TOTAL_BYTES", 0)
    gc.collect()
    before, function = held(), tfthaw.load(versions[0], mmap=mmap).compile()
    assert_first_version(function)
    assert held()[0] > before[0] and held()[1] == mmap
    del function
    assert held() == before
