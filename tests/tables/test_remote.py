"""Checkpoints, models and tables behind URLs."""

import gzip
import pickle
import shutil
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.cli import tfthaw as command
from support.servers import s3_server, web_server

import tfthaw

TENSORS = {
    "large": np.arange(500_000, dtype=np.float32),
    "small": np.arange(5),
    "text": np.array([b"a"], object),
}
WORDS = pa.table({"word": ["green", "blue", "pink"]})
SCORES = [10, 20, -10]


@pytest.fixture(scope="module")
def files(tmp_path_factory, vocabulary_model):
    root = tmp_path_factory.mktemp("served")
    shutil.copytree(vocabulary_model, root / "model")
    tfthaw.save_checkpoint(root / "run/ckpt-1", TENSORS)
    (root / "rows").mkdir()
    pq.write_table(WORDS, root / "rows/a.parquet")
    (root / "rows/b.csv.gz").write_bytes(gzip.compress(b"word\ngreen\nblue\npink\n"))
    (root / "rows/c.jsonl").write_text("".join(f'{{"word": "{word}"}}\n' for word in WORDS["word"]))
    return root


@pytest.fixture(scope="module")
def sent():
    return []


@pytest.fixture(scope="module")
def s3(files, sent):
    with s3_server(sent) as client:
        client.mkdir("bucket")
        client.put(f"{files}/", "bucket/", recursive=True)
        yield client


@pytest.fixture(params=["s3", "http", "http that forbids what it lacks"])
def url(request, files, sent):
    if request.param == "s3":
        request.getfixturevalue("s3")
        yield "s3://bucket"
    else:
        with web_server(files, sent, missing=404 if request.param == "http" else 403) as address:
            yield address


def test_listing_fetches_only_the_index_and_a_tensor_only_its_bytes(url, sent):
    sent.clear()
    checkpoint = tfthaw.load_checkpoint(f"{url}/run/ckpt-1")
    assert checkpoint.get_variable_to_shape_map() == {"large": [500_000], "small": [5], "text": [1]}
    assert "large" in command("show", f"{url}/run/ckpt-1").stdout
    assert {path.rpartition("/")[2] for path, _ in sent} == {"ckpt-1.index"}
    sent.clear()
    assert checkpoint["small"].tolist() == [0, 1, 2, 3, 4]
    assert [size for _, size in sent] == [40]


def test_a_model_with_assets_runs(url):
    score = tfthaw.load(f"{url}/model").compile()
    for function in (score, pickle.loads(pickle.dumps(score))):
        assert function(WORDS["word"].to_pylist())["y"].tolist() == SCORES
    tfthaw.verify(f"{url}/model")


def test_a_remote_model_is_saved_whole(url, tmp_path):
    tfthaw.load(f"{url}/model").save(tmp_path / "copy")
    assert tfthaw.predict(tmp_path / "copy", WORDS)["y"].to_pylist() == SCORES


def test_tables_are_read(url, files):
    tables = [f"{url}/rows/{file.name}" for file in (files / "rows").iterdir()]
    assert tfthaw.predict(files / "model", tables)["y"].to_pylist() == SCORES * 3


def test_what_is_not_there(url, files):
    for load in (tfthaw.load, tfthaw.load_checkpoint, partial(tfthaw.predict, files / "model")):
        with pytest.raises(tfthaw.TfthawError, match=f"{url}/nothing"):
            load(f"{url}/nothing")


def test_a_server_that_ignores_ranges(files):
    with web_server(files, [], ranges=False) as url:
        assert tfthaw.load_checkpoint(f"{url}/run/ckpt-1")["small"].tolist() == [0, 1, 2, 3, 4]
        for name in ("a.parquet", "b.csv.gz"):
            assert tfthaw.predict(f"{url}/model", f"{url}/rows/{name}")["y"].to_pylist() == SCORES


@pytest.mark.parametrize("tables", ["s3://bucket/rows", "s3://bucket/rows/", "s3://bucket/ro*/*.*"])
def test_folders_and_patterns_are_scored_into_a_bucket(s3, tables):
    result = command(
        "predict", "s3://bucket/model", tables, "--output", "s3://bucket/out/y.parquet", "--force"
    )
    assert result.exit_code == 0, result.stderr
    assert pq.read_table(pa.py_buffer(s3.cat("bucket/out/y.parquet")))["y"].to_pylist() == SCORES * 3


def test_a_failed_run_leaves_no_object(s3):
    with pytest.raises(tfthaw.InputError, match="row 2"):
        tfthaw.predict("s3://bucket/model", pa.table({"word": ["a", None]}), "s3://bucket/failed/y.csv")
    assert not s3.exists("bucket/failed")
    with pytest.raises(tfthaw.WriteError, match=r"s3://no-bucket/y.csv"):
        tfthaw.predict("s3://bucket/model", WORDS, "s3://no-bucket/y.csv")


def test_models_and_checkpoints_are_written_to_a_bucket(s3, files):
    tfthaw.load(files / "model").save("s3://bucket/copies/1")
    assert tfthaw.predict("s3://bucket/copies", WORDS)["y"].to_pylist() == SCORES
    for value in (1, 2):
        tfthaw.save_checkpoint("s3://bucket/new/ckpt", {"w": np.full(value, value)}, overwrite=True)
        assert tfthaw.load_checkpoint("s3://bucket/new")["w"].tolist() == [value] * value


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "upath", None)
    with pytest.raises(tfthaw.MissingExtraError, match=r"\[remote\]"):
        tfthaw.load("http://127.0.0.1/model")
