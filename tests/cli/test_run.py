import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support import table_models
from support.cli import tfthaw
from support.saved import save

MODEL = Path(__file__).parents[2] / "examples/model"
ROWS = [[2.0, 0.25, 0.0, 1.0], [0.0, 2.0, 1.0, -0.5]]


def run(*arguments):
    result = tfthaw("run", *arguments)
    return result.exit_code, result.stdout + result.stderr


@pytest.fixture(scope="module")
def expected():
    model = tf.saved_model.load(str(MODEL))
    return model.signatures["serving_default"](features=tf.constant(ROWS))["probabilities"].numpy()


def test_every_kind_of_input(expected, tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    np.savez(tmp_path / "x.npz", features=ROWS)
    (tmp_path / "x.json").write_text(json.dumps(ROWS), encoding="utf-16")
    (tmp_path / "a=b.json").write_text(json.dumps({"features": ROWS}), encoding="utf-8-sig")
    (tmp_path / "x.CSV").write_bytes(b'\xef\xbb\xbf2, 0.25,0,"1"\r\n\r\n0,2,1,-0.5\r\n')
    named = [
        f"features={source}" for source in (tmp_path / "x.npy", tmp_path / "x.json", tmp_path / "x.CSV", ROWS)
    ]
    for argument in (*named, tmp_path / "x.npz", tmp_path / "a=b.json", tmp_path / "x.npy"):
        status, text = run(MODEL, "--input", argument, "--json")
        assert status == 0, text
        np.testing.assert_allclose(json.loads(text)["probabilities"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a,b,c,d\n2,0.25,0,1\n0,2,1,-0.5\n", []),
        (",a,b,c,d\n0,2,0.25,0,1\n1,0,2,1,-0.5\n", []),
        ("Report of 2024,,,\n\na,b,c,d\r\n2,0.25,0,1\r\n,,,\r\n0,2,1,-0.5", []),
        ("2\t0.25\t0\t1\t\n0\t2\t1\t-0.5\t\n", []),
        ("2;0,25;0;1\n0;2;1;-0,5\n", ["--decimal-comma"]),
        ('id,Features\n1,"[2, 0.25, 0, 1]"\n2,"[0, 2, 1, -0.5]"\n', []),
        ("d,id,a,b,c\n1,x,2,0.25,0\n-0.5,y,0,2,1\n", ["--column", "features=a,b,c,d"]),
    ],
)
def test_a_table_for_one_input(expected, tmp_path, text, options):
    (tmp_path / "x.csv").write_bytes(text.encode())
    result = tfthaw("run", MODEL, "-i", f"features={tmp_path / 'x.csv'}", "--json", *options)
    assert result.exit_code == 0, result.stderr
    np.testing.assert_allclose(json.loads(result.stdout)["probabilities"], expected, rtol=1e-4)


def test_a_table_for_several_inputs_or_features(tmp_path):
    model = table_models.export(tmp_path / "model")
    (tmp_path / "t.csv").write_text("Title\ncode;size;age\n007;0.5;3.0\n")
    (tmp_path / "t.json").write_text('{"age": 1}\n{"age": 2, "fare": 1}\n')
    for table, options, want in [
        ("t.csv", ["-i", "count=[2]"], {"label": ["007!"], "total": [3]}),
        ("t.csv", ["--signature", "examples"], {"place": ["nowhere"], "total": [3.5]}),
        ("t.json", ["--signature", "examples"], {"place": ["nowhere"] * 2, "total": [1.5, 3]}),
    ]:
        assert json.loads(tfthaw("run", model, "-i", tmp_path / table, "--json", *options).stdout) == want


def test_bare_numbers_need_no_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    np.savetxt(tmp_path / "x.csv", ROWS, delimiter=",")
    assert run(MODEL, "-i", tmp_path / "x.csv")[0] == 0
    (tmp_path / "x.csv").write_text("a,b,c,d\n1,2,3,4\n")
    assert "[table]" in run(MODEL, "-i", tmp_path / "x.csv")[1]


def test_results_are_printed_or_written(expected, tmp_path):
    assert run(MODEL, "-i", ROWS)[1].startswith("probabilities: float32 [2, 3]\n[[")
    assert run(MODEL, "-i", ROWS, "-o", tmp_path / "y.npz")[0] == 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npz")["probabilities"], expected, rtol=1e-4)
    assert "already exists" in run(MODEL, "-i", ROWS, "-o", tmp_path / "y.npz")[1]


def test_a_file_is_one_string_and_stays_text_in_the_terminal(tmp_path):
    save(tmp_path / "model", f=(lambda text: text, tf.TensorSpec([None], tf.string, "text")))
    (tmp_path / "note.md").write_bytes(b"a\x1b[31m\n\0")
    assert run(tmp_path / "model", "-i", tmp_path / "note.md")[1].endswith("[b'a\\x1b[31m\\n\\x00']\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", b"id,a,b,c,d\n0,1,2,3,4\n", "it has 5 values"),
        ("x.csv", b"1,,3,4\n1,2,3,4\n", "row 1 (line 1), column '2': the cell is empty"),
        ("x.csv", b"a,b,c,d\n?,?,?,?\n1,2,3,4\n", "'?' is not a number"),
        ("x.csv", b"1,5;2;3;4\n", "--decimal-comma"),
        ("x.npy", b"\x93NUMPY\x01", "cannot be read"),
        ("x.json", b"[[1, 2, 3, null]]", "float32"),
        ("x.bin", b"", "such as .npy"),
        ("absent.npy", None, "neither a file nor a JSON value"),
    ],
)
def test_bad_input_files(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, text = run(MODEL, "-i", f"features={tmp_path / name}")
    assert status == 1
    assert message in text
