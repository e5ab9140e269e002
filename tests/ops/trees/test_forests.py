"""The ops of TF-DF and YDF, on forests and results that tools/record_forest_results.py stored."""

import gzip
import io
import pickle
import shutil
import struct

import numpy as np
import onnx
import onnxruntime
import pytest

import tfthaw
from fuzz.forests import INPUTS, NODES, forest_graph, recorded_files, write_forest
from tfthaw.formats.wire import pack_varint
from tfthaw.onnx.legalize.kernels import MAX_DEPTH
from tfthaw.onnx.legalize.trees import ensemble, levels, masks
from tfthaw.ops.trees import message_arrays, sums, ydf_files
from tfthaw.ops.trees.records import split_records

CASES = recorded_files()
SAVED_MODEL = CASES.pop("saved model")
BANKS = ydf_files.read_headers(CASES["random votes"].get).banks


def recorded(case):
    with np.load(io.BytesIO(CASES[case]["results.npz"])) as results:
        return {name: results[f"arr_{n}"] for n, name in enumerate(INPUTS)}, dict(results)


def model_of(folder, case, changed=(), width=None, **form):
    width = width or len(recorded(case)[1]["names"])
    return tfthaw.load(write_forest(folder, CASES[case] | dict(changed), forest_graph(width, **form)))


def without_rows(feeds):
    return {name: array[: int(name.endswith("splits"))] for name, array in feeds.items()}


def assert_close(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def run_file(path, feeds):
    session = onnxruntime.InferenceSession(path)
    inputs, outputs = ([end.name for end in ends] for ends in (session.get_inputs(), session.get_outputs()))
    return dict(zip(outputs, session.run(None, {name: feeds[name] for name in inputs}), strict=True))


@pytest.mark.parametrize("case", CASES)
def test_predictions_and_leaves(tmp_path, case):
    feeds, want = recorded(case)
    predict = model_of(tmp_path, case).compile()
    got = predict(feeds)
    assert_close(got["predictions"], want["predictions"])
    assert got["names"].tolist() == want["names"].tolist()
    assert_close(predict(without_rows(feeds))["predictions"], want["predictions"][:0])
    assert_close(model_of(tmp_path, case, leaves=True).compile()(feeds)["leaves"], want["leaves"])


@pytest.mark.parametrize("case", ["boosted classes", "random shares", "random oblique", "random leaves only"])
def test_export(tmp_path, case):
    feeds, want = recorded(case)
    model_of(tmp_path, case).export_onnx(path := tmp_path / "model.onnx")
    assert_close(run_file(path, feeds)["predictions"], want["predictions"])
    ops = {node.op_type for node in onnx.load(path).graph.node}
    assert ("TreeEnsemble" in ops) == (case != "random leaves only")


@pytest.mark.parametrize(
    "case",
    ["boosted classes", "boosted discretized", "boosted local", "random is missing", "random some leaves"],
)
def test_small_trees_run_with_bit_masks(tmp_path, monkeypatch, capfd, case):
    monkeypatch.setattr(masks, "MIN_TREES_PER_COLUMN", 0.1)
    monkeypatch.setenv("TFTHAW_PASSES", "check,dump")
    feeds, want = recorded(case)
    predict = model_of(tmp_path, case).compile()
    assert_close(predict(feeds)["predictions"], want["predictions"])
    assert "BitwiseAnd" in capfd.readouterr().err
    assert_close(predict(without_rows(feeds))["predictions"], want["predictions"][:0])


@pytest.fixture
def by_levels(monkeypatch):
    """Any forest runs a level at a time, in blocks of a few rows."""
    monkeypatch.setenv("TFTHAW_PASSES", "check,dump")
    monkeypatch.setattr(masks, "MAX_COLUMNS", 0)
    monkeypatch.setattr(ensemble, "BLOCK_CELLS", 500)
    for name in ("MIN_SPLITS", "MIN_TREES"):
        monkeypatch.setattr(levels, name, 0)
    for name in ("MAX_COLUMNS_PER_TREE", "MAX_LEVELS_PER_PATH", "MAX_SLOTS_PER_SPLIT"):
        monkeypatch.setattr(levels, name, 10_000)


@pytest.mark.parametrize("case", sorted(CASES.keys() - {"random leaves only"}))
def test_large_forests_run_a_level_at_a_time(tmp_path, by_levels, capfd, case):
    feeds, want = recorded(case)
    predict = model_of(tmp_path, case).compile()
    assert "TreeEnsemble" not in capfd.readouterr().err.rpartition("# after")[2]
    assert_close(predict(feeds)["predictions"], want["predictions"])
    assert_close(predict(without_rows(feeds))["predictions"], want["predictions"][:0])
    assert_close(model_of(tmp_path, case, leaves=True).compile()(feeds)["leaves"], want["leaves"])


@pytest.mark.parametrize("case", [case for case in CASES if "oblique" in case or "sets" in case])
def test_many_sums_are_computed_only_on_the_paths(tmp_path, monkeypatch, case):
    monkeypatch.setattr(sums, "MAX_COLUMNS_PER_TREE", 0)
    monkeypatch.setattr(message_arrays, "MESSAGES_AT_ONCE", 50)
    feeds, want = recorded(case)
    (model := model_of(tmp_path, case)).export_onnx(path := tmp_path / "model.onnx")
    for got in (model.compile()(feeds), run_file(path, feeds)):
        assert_close(got["predictions"], want["predictions"])
    assert_close(model_of(tmp_path, case, leaves=True).compile()(feeds)["leaves"], want["leaves"])


def test_the_ops_that_name_their_model(tmp_path):
    feeds, want = recorded("random votes")
    got = model_of(tmp_path, "random votes", by_name=True).compile()(feeds)
    assert_close(got["predictions"], want["predictions"])


def test_nodes_in_several_compressed_files(tmp_path):
    files, (feeds, want) = CASES["random votes"], recorded("random votes")
    records = files[NODES][8:]
    cut = 4 + int.from_bytes(records[:4], "little")
    changed = {
        "nodes-00000-of-00002": b"BS\0\0\0\0\0\0" + records[:cut],
        "nodes-00001-of-00002": b"BS\1\0\1\0\0\0" + gzip.compress(records[cut:]),
        "random_forest_header.pb": files["random_forest_header.pb"] + b"\x08\2",
    }
    got = model_of(tmp_path, "random votes", changed).compile()(feeds)
    assert_close(got["predictions"], want["predictions"])


def field(number, content):
    if isinstance(content, int):
        return pack_varint(number << 3) + pack_varint(content)
    return pack_varint(number << 3 | 2) + pack_varint(len(content)) + content


def vote(label):
    return field(1, field(1, label))


def among(column, *categories):
    return field(3, field(2, column) + field(3, field(4, field(1, bytes(categories)))))


def trees(count, *nodes):
    """Files that replace those of `random votes`."""
    records = b"".join(struct.pack("<I", len(node)) + node for node in nodes)
    header = field(1, 1) + field(2, count) + field(7, b"BLOB_SEQUENCE")
    return {NODES: b"BS" + bytes(6) + records, "random_forest_header.pb": header}


def category_column():
    return next(column for column, bank in BANKS.items() if bank == ydf_files.Bank.CATEGORY)


def test_neighbouring_tests_on_one_category_stay_apart(tmp_path):
    """Their leaves differ in nothing but the class, which ONNX Runtime overlooks when it merges tests."""
    column, (feeds, _) = category_column(), recorded("random votes")
    tree = [among(column, 20), among(column, 21, 22), among(column), vote(1), vote(3), vote(2), vote(3)]
    feeds = {name: array[:4] for name, array in feeds.items()}
    feeds["categories"][:, 0] = [20, 21, 22, 23]
    got = model_of(tmp_path, "random votes", trees(1, *tree)).compile()(feeds)["predictions"]
    assert got.argmax(1).tolist() == [2, 1, 1, 0]


@pytest.mark.parametrize(
    ("changed", "error", "reason"),
    [
        ({NODES: b"PK" + bytes(20)}, tfthaw.FormatError, "no header"),
        ({NODES: CASES["random votes"][NODES][:-1]}, tfthaw.FormatError, r"assets/\* is damaged.*cut short"),
        ({NODES: b"BS\1\0\1\0\0\0" + gzip.compress(bytes(40))[:-9]}, tfthaw.FormatError, "cut short"),
        ({"header.pb": b"\xff"}, tfthaw.FormatError, "cannot be decoded"),
        ({"header.pb": field(1, b"ISOLATION_FOREST")}, tfthaw.UnsupportedError, "ISOLATION_FOREST"),
        ({"random_forest_header.pb": b""}, tfthaw.UnsupportedError, "TFE_RECORDIO"),
        (trees(1, among(category_column(), 1), vote(1)), tfthaw.FormatError, "do not form 1 trees"),
        (trees(1, among(99, 1), vote(1), vote(2)), tfthaw.FormatError, "on no column"),
        (trees(1, vote(4)), tfthaw.FormatError, "class that does not exist"),
        (trees(1, field(4, 0) * 99), tfthaw.FormatError, "more than 64 fields"),
        (trees(1, field(3, field(3, field(8, b""))), vote(1), vote(1)), tfthaw.UnsupportedError, "vectors"),
        (
            trees(1, *[among(category_column(), 1)] * (MAX_DEPTH + 1), *[vote(1)] * (MAX_DEPTH + 2)),
            tfthaw.LimitError,
            "levels deep",
        ),
    ],
)
def test_bad_files_are_refused_by_compile(tmp_path, changed, error, reason):
    with pytest.raises(error, match=reason):
        model_of(tmp_path, "random votes", changed).compile()


@pytest.mark.parametrize("leaves", [2, 31, 32, 33])
@pytest.mark.parametrize("has_masks", [True, False])
def test_faster_forms_agree_with_the_kernel_on_random_trees(tmp_path, request, has_masks, leaves):
    if not has_masks:
        request.getfixturevalue("by_levels")
    dice = np.random.default_rng(leaves)
    (number, *_) = (c for c, bank in BANKS.items() if bank == ydf_files.Bank.NUMBER)

    def grown(count):
        if count == 1:
            return [field(2, b"\x0d" + np.float32(dice.normal()).tobytes())]
        threshold = b"\x0d" + np.float32(dice.choice([*np.arange(-4, 4) / 2, np.inf, -np.inf])).tobytes()
        higher = field(3, field(1, int(dice.integers(2))) + field(2, number) + field(3, field(2, threshold)))
        left = dice.integers(1, count)
        split = (
            higher if dice.random() < 0.6 else among(category_column(), *dice.choice(45, 9, replace=False))
        )
        return [split, *grown(left), *grown(count - left)]

    files = trees(13, *(node for _ in range(13) for node in grown(leaves)))
    files["header.pb"] = CASES["random votes"]["header.pb"] + field(2, int(ydf_files.Task.REGRESSION))
    model, (feeds, _) = model_of(tmp_path, "random votes", files, width=1), recorded("random votes")
    feeds["numbers"][:, 0] = dice.choice(
        [*np.arange(-5, 5) / 2, -0.0, np.inf, -np.inf, np.nan], len(feeds["numbers"])
    )
    got = model.compile()(feeds)["predictions"]
    model.export_onnx(tmp_path / "model.onnx")
    assert_close(got, run_file(tmp_path / "model.onnx", feeds)["predictions"])


def test_the_deepest_tree_runs(tmp_path):
    tree = [among(category_column(), *range(8, 28))] * MAX_DEPTH + [vote(1)] + [vote(2)] * MAX_DEPTH
    feeds, _ = recorded("random votes")
    feeds["categories"][:, 0] = np.arange(len(feeds["categories"])) % 2 + 7
    got = model_of(tmp_path, "random votes", trees(1, *tree)).compile()(feeds)["predictions"]
    assert got.argmax(1)[:4].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("seed", range(2))
def test_records_are_found_among_bytes_that_look_like_their_starts(seed):
    dice = np.random.default_rng(seed)
    sizes = [*dice.integers(0, 12, 10_000), 2**16, 2**19, *dice.integers(0, 300, 100)]
    contents = [
        np.uint8([0, 0, 0, 0, 1, 2, 10]).take(dice.integers(7, size=size)).tobytes() for size in sizes
    ]
    contents = [b"\x0a" * seed + content for content in contents]
    data = b"".join(struct.pack("<I", len(content)) + content for content in contents)
    spans = split_records(data + message_arrays.PADDING)
    assert [data[start:end] for start, end in zip(spans.starts, spans.ends, strict=True)] == contents


def test_expansion_is_limited(tmp_path):
    with pytest.raises(tfthaw.LimitError, match="expands to more than"):
        model_of(tmp_path, "random votes", {NODES: b"BS\1\0\1\0\0\0" + gzip.compress(bytes(9999))}).compile()


def test_inputs_that_do_not_fit_are_rejected(tmp_path):
    feeds, _ = recorded("boosted sets")
    predict = model_of(tmp_path, "boosted sets").compile()
    for name in ("numbers", "categories", "items", "set_splits", "row_splits"):
        for wrong in (feeds[name][1:], feeds[name][..., :-1]):
            with pytest.raises(tfthaw.ExecutionError):
                predict(feeds | {name: wrong})
    with pytest.raises(tfthaw.ExecutionError, match="dense_output_dim is 5"):
        model_of(tmp_path, "boosted sets", width=5).compile()(feeds)


def test_a_forest_that_nothing_loads_is_refused_by_compile(tmp_path):
    meta = forest_graph(3)
    meta.ClearField("collection_def")
    with pytest.raises(tfthaw.UnsupportedError, match="not loaded"):
        tfthaw.load(write_forest(tmp_path, CASES["random votes"], meta)).compile()


@pytest.fixture
def saved(tmp_path):
    """A SavedModel that TF-DF wrote, and a check of a function against its results."""
    for name in SAVED_MODEL.keys() - {"results.npz"}:
        (tmp_path / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "model" / name).write_bytes(SAVED_MODEL[name])
    with np.load(io.BytesIO(SAVED_MODEL["results.npz"])) as results:
        feeds, want = {"a": results["a"], "colour": results["colour"].astype(object)}, results["predictions"]
    return tmp_path / "model", lambda predict: assert_close(*predict(feeds).values(), want)


def test_a_saved_model_is_verified_saved_edited_and_exported(tmp_path, saved):
    path, check = saved
    tfthaw.verify(path)
    tfthaw.load(path).save(tmp_path / "saved")
    tfthaw.edit_copy(path, tmp_path / "edited", drop_optimizer=True)
    tfthaw.convert(path, tmp_path / "model.onnx")
    shutil.rmtree(path)
    check(tfthaw.load(tmp_path / "saved").compile())
    check(tfthaw.load(tmp_path / "edited").compile())
    check(lambda feeds: run_file(tmp_path / "model.onnx", feeds))


def test_a_function_and_its_pickle_outlive_the_files(saved):
    path, check = saved
    predict = tfthaw.load(path).compile()
    shutil.rmtree(path)
    check(predict)
    check(pickle.loads(pickle.dumps(predict)))


def test_show_lists_the_trees_and_features(saved):
    (graph,) = tfthaw.summarize(saved[0], only=["forests"])["meta_graphs"]
    (forest,) = graph["forests"]
    assert (forest["kind"], forest["task"], forest["trees"]) == (
        "gradient boosted trees",
        "classification",
        9,
    )
    assert forest["features"] == {"a": "number", "colour": "category"}


def test_verify_finds_damaged_nodes(saved):
    (file,) = saved[0].glob(f"assets/*{NODES}")
    file.write_bytes(file.read_bytes()[:-3])
    with pytest.raises(tfthaw.TfthawError, match="cut short"):
        tfthaw.verify(saved[0])
