"""What must survive on the way from a table to its results: rows, types, and text as text."""

import csv
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support.cli import tfthaw
from support.saved import save

from tfthaw import InputError, load, predict

BIG = 1234567890123456789


@pytest.fixture(scope="module")
def lenient(tmp_path_factory):
    def total(records):
        features = {name: tf.io.FixedLenFeature([], tf.float32, 1.0) for name in "ab"}
        return {"y": sum(tf.io.parse_example(records, features).values())}

    return save(
        tmp_path_factory.mktemp("lenient") / "model",
        serving_default=(total, tf.TensorSpec([None], tf.string, "records")),
        ids=(lambda x: {"y": x + 0}, tf.TensorSpec([None], tf.int64, "x")),
    )


def write(path, text):
    path.write_bytes(text.encode())
    return path


def json_lines(path, rows):
    return write(path, "".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.filterwarnings("ignore:No column")
@pytest.mark.parametrize("before", [1, 12, 13, 25])
@pytest.mark.parametrize(
    ("header", "row", "gap"),
    [("a,b\n", "2,1\n", ",\n"), ("a;b\n", "2;1\n", '""; \n'), ("a\r\n", "2\r\n", "\r\n")],
)
def test_an_empty_row_that_could_be_scored(lenient, tmp_path, small_chunks, before, header, row, gap):
    function = load(lenient).compile()
    file = write(tmp_path / "t.csv", header + row * before + gap * 30 + row * 20)
    with pytest.raises(
        InputError, match=rf"row {before + 1} \(line {before + 2}\): all its cells.*--empty-rows"
    ):
        predict(function, file)
    assert predict(function, file, empty_rows="score")["y"].to_pylist() == [3] * before + [2] * 30 + [3] * 20
    with pytest.warns(UserWarning, match="Skipped 30 empty rows"):
        assert predict(function, file, empty_rows="skip")["y"].to_pylist() == [3] * (before + 20)
    with pytest.warns(UserWarning, match="Skipped 30 empty rows"):
        assert len(predict(function, write(file, header + row * before + gap * 30))) == before


def test_an_empty_row_that_could_not_be_scored(model, tmp_path):
    arguments = ["predict", model, tmp_path / "t.csv", "--output", tmp_path / "o.csv"]
    write(tmp_path / "t.csv", "code,size,count\na,1,1\n,,\nb,x,1\n")
    assert "row 3 (line 4), column 'size'" in tfthaw(*arguments).stderr
    write(tmp_path / "t.csv", "code,size,count\na,1,1\n,,\n\nb,1,1\n")
    assert "row 2 (line 3), column" in tfthaw(*arguments, "--empty-rows", "score").stderr
    assert tfthaw(*arguments).stderr == "note: Skipped 1 empty row.\n"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats(allow_nan=False) | st.text('a1"\n'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)


@given(
    st.lists(
        st.tuples(VALUES | st.sampled_from([1, 1.0, 0.5, BIG]), st.integers(1, 4)), min_size=1, max_size=5
    )
)
def test_kept_json_values_stay_as_they_are(function, tmp_path_factory, small_chunks, runs):
    folder, ids = tmp_path_factory.mktemp("kept"), [value for value, count in runs for _ in range(count)]
    file = json_lines(folder / "t.jsonl", [{"x": 1, "id": value} for value in ids])
    predict(function("checked"), file, folder / "o.jsonl", keep="id")
    written = [json.loads(line)["id"] for line in (folder / "o.jsonl").read_text().splitlines()]
    assert json.dumps(written) == json.dumps(ids)


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(("usual", "odd"), [(7, "n/a"), ("a", 7), (0.5, True), (0.5, BIG), (7, [7])])
def test_a_column_of_one_type_refuses_mixed_values(function, tmp_path, small_chunks, count, usual, odd):
    ids = [usual] * count + [odd]
    file = json_lines(tmp_path / "t.jsonl", [{"x": 1, "id": value} for value in ids])
    for table, output in (
        (file, None),
        (file, tmp_path / "o.parquet"),
        ({"x": [1] * len(ids), "id": ids}, None),
    ):
        with pytest.raises(InputError, match=f"row {count + 1}.*column 'id'.*write JSON Lines"):
            predict(function("checked"), table, output, keep="id")
    predict(function("checked"), file, tmp_path / "o.csv", keep="id")
    last = (tmp_path / "o.csv").read_text().splitlines()[-1]
    assert next(csv.reader([last]))[0] == (odd if isinstance(odd, str) else json.dumps(odd))


def test_files_that_disagree_on_a_kept_type(function, tmp_path):
    pq.write_table(pa.table({"x": [1], "id": [7]}), tmp_path / "a.parquet")
    write(tmp_path / "b.csv", "x,id\n1,007\n")
    with pytest.raises(InputError, match="'id' is int64 in some rows and string in others"):
        predict(function("checked"), tmp_path, keep="id")


def test_a_frame_gets_its_own_columns_back(function, tmp_path):
    kept = {
        "gaps": pd.array([BIG, None], "Int64"),
        "mixed": np.array([1, "n/a"], object),
        "money": [Decimal("1.10"), 2],
        "kind": pd.Categorical(["b", "a"], ["b", "a", "c"]),
    }
    frame = pd.DataFrame({"x": [1, 2], **kept}, index=[5, 5])
    pd.testing.assert_frame_equal(
        predict(function("checked"), frame, keep=list(kept))[list(kept)], frame[list(kept)]
    )
    predict(function("checked"), frame, tmp_path / "o.jsonl", keep=["gaps", "mixed"])
    assert (tmp_path / "o.jsonl").read_text() == (
        f'{{"gaps":{BIG},"mixed":1,"y":1.0}}\n{{"gaps":null,"mixed":"n/a","y":2.0}}\n'
    )


def test_a_large_integer_among_floats_reaches_the_model(lenient, tmp_path, small_chunks):
    file = json_lines(tmp_path / "t.jsonl", [{"x": 1.0}] * 20 + [{"x": BIG}])
    assert predict(lenient, file, signature="ids")["y"].to_pylist() == [1] * 20 + [BIG]


def test_formulas_are_escaped(model, tmp_path):
    formulas = ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", "-cmd|' /C calc'!A0"]
    texts = [*formulas, "-0.5", "+1e-3", "-1,5", "-", "a=b", "'=1", ""]
    table = pa.table(
        {"=note": pa.array(texts).dictionary_encode()}
        | {name: [value] * len(texts) for name, value in {"code": "=", "size": -1, "count": 0}.items()}
    )
    pq.write_table(table, tmp_path / "t.parquet")

    def written(*options):
        arguments = [model, tmp_path / "t.parquet", "--keep", "=note", "-o", tmp_path / "o.csv", "--force"]
        note = tfthaw("predict", *arguments, *options).stderr
        with open(tmp_path / "o.csv", newline="", encoding="utf-8") as file:
            return note, [
                (row.get("=note"), row.get("'=note"), row["label"], row["total"])
                for row in csv.DictReader(file)
            ]

    note, rows = written()
    assert rows == [(None, "'" * (text in formulas) + text, "'=!", "-2") for text in texts]
    assert f"before {1 + len(formulas) + len(texts)} cells" in note and "--no-escape-formulas" in note
    assert written("--no-escape-formulas") == ("", [(text, None, "=!", "-2") for text in texts])
