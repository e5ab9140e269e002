"""How columns become inputs, and results become columns."""

import decimal
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.examples import example

import tfthaw
from tfthaw import InputError, predict
from tfthaw.runtime.repeats import for_each, repeated
from tfthaw.tables.results import to_column

PAIRS = [[float(n), -0.5 * n] for n in range(11)]


def scores(function, rows, **options):
    return predict(function, pa.table(rows), **options).to_pydict()


def test_columns_feed_inputs_of_the_same_name(function):
    rows = {
        "id": [5, 6],
        " Count ": [1, 2],
        "SIZE": [0.5, 1],
        "code": ["007", "é"],
        "unused": [None, {"a": 1}],
    }
    want = {"id": [5, 6], "label": ["007!", "é!"], "total": [2, 4]}
    assert scores(function(), rows, keep="id") == want


@pytest.mark.parametrize("signature", ["vector", "fixed", "unbatched", "unknown"])
@pytest.mark.parametrize("batch_size", [None, 3])
def test_lists_and_packed_columns(function, signature, batch_size):
    want, (a, b) = {"y": (np.array(PAIRS) * 2).tolist()}, np.array(PAIRS).T
    for columns, mapping in [
        ({"x": PAIRS}, None),
        ({"x": pa.array([[9, 9], *PAIRS], pa.list_(pa.float64(), 2))[1:]}, None),
        ({"x": [str(pair) for pair in PAIRS]}, None),
        ({"b": b, "a": a.astype(int)}, {"x": ["a", "b"]}),
        ({"b": b, "a": a[:, None].tolist()}, {"X": ["A", "b"]}),
    ]:
        assert scores(function(signature), columns, columns=mapping, batch_size=batch_size) == want


def test_a_matrix_comes_nested_flat_or_as_a_tensor_column(function):
    values = np.arange(12.0).reshape(3, 2, 2)
    for column in (
        values.tolist(),
        values.reshape(3, 4).tolist(),
        pa.FixedShapeTensorArray.from_numpy_ndarray(values),
    ):
        assert scores(function("matrix"), {"x": column}) == {"y": (values * 2).tolist()}


def test_rows_of_unequal_length_are_not_padded(function):
    rows = [[1.0], [1, 3], [5], [2, 4, 6], [5, 7]]
    assert scores(function("mean"), {"x": rows}) == {"y": [1, 2, 5, 4, 6]}


def test_a_heavy_model_gets_short_batches_and_chunks(function, monkeypatch):
    monkeypatch.setattr("tfthaw.tables.scoring.BATCH_ELEMENTS", 2)
    calls = []
    result = scores(function("vector"), {"x": PAIRS}, progress=lambda done, total: calls.append(done))
    assert result == {"y": (np.array(PAIRS) * 2).tolist()}
    assert calls == [0, 4, 8, 11, 11]


def test_scalar_inputs(function):
    assert scores(function("scalar"), {"x": [1, 2, 3]}) == {"y": [2, 4, 6]}
    assert scores(function("flagged"), {"x": [1, 2, 3], "by": [10, 0, 10]}) == {"y": [10, 0, 30]}


def test_an_output_must_follow_the_rows(function):
    with pytest.raises(InputError, match="'y' does not have one item for each row"):
        scores(function("overall"), {"x": [1, 2]})
    assert scores(function("overall"), {"x": [1, 2]}, batch_size=1) == {"y": [1, 2]}


def test_state_carries_from_row_to_row(model, small_chunks):
    assert scores(model, {"x": [1] * 30}, signature="running") == {"y": list(range(1, 31))}


def test_features_with_defaults(function):
    rows = {"age": [1, 2], "fare": [None, 4.0], "city": ["", None], "stops": [[10, 20], None]}
    want = {"place": ["", "nowhere"], "total": [31.5, 6]}
    assert scores(function("examples"), rows) == want
    records = [example(age=[1], city=[b""], stops=[10, 20]), example(age=[2], fare=[4.0])]
    assert scores(function("examples"), {"examples": records}) == want
    with pytest.warns(UserWarning, match="'city', 'fare', 'stops', so the model's defaults"):
        assert scores(function("examples"), {"years": [3]}, columns={"age": "years"})["total"] == [3.5]


def test_feature_lists(function):
    assert scores(function("steps"), {"clicks": [[[1, 2], [3, 4]], [], [[5, 6]]]}) == {"total": [10, 0, 11]}


def test_other_arrow_types(function):
    rows = {
        "code": pa.array(["a", "b"]).dictionary_encode(),
        "size": [decimal.Decimal("0.25"), decimal.Decimal("1.50")],
        "count": pa.chunked_array([[True], [False]]),
    }
    assert scores(function(), rows) == {"label": ["a!", "b!"], "total": [1.5, 3]}
    rows = {"code": [7], "size": pa.array(["1"], pa.string_view()), "count": [2.0]}
    assert scores(function(), rows) == {"label": ["7!"], "total": [4]}


def test_a_frame_keeps_its_index(function):
    frame = pd.DataFrame(
        {"age": [1, 2], "fare": [np.nan, 1], "city": "a", "stops": [np.arange(3), 4]}, index=["p", "q"]
    )
    result = predict(function("examples"), frame, keep=["age"])
    assert result.to_dict("index") == {
        "p": {"age": 1, "place": "a", "total": 4.5},
        "q": {"age": 2, "place": "a", "total": 7},
    }


def test_streams_and_empty_tables(function):
    table = pa.table({"x": PAIRS})
    assert predict(function("vector"), table.to_reader(4)) == predict(function("vector"), table)
    assert predict(function("vector"), table[:0]).schema == predict(function("vector"), table).schema


@pytest.mark.parametrize(
    ("signature", "columns", "message"),
    [
        ("vector", {"x": [*PAIRS, None]}, "row 12, column 'x': the cell is empty"),
        ("vector", {"x": [*PAIRS, [1, None]]}, "row 12, column 'x': its list has an empty place"),
        ("fixed", {"x": [*PAIRS, [1]]}, "row 12, column 'x': it has 1 value, but"),
        ("vector", {"x": [*PAIRS, [1, 1e300]]}, "row 12, column 'x': 1e+300 does not fit in float32"),
        ("matrix", {"x": [[[1, 2, 3], [4]]]}, "row 1, column 'x': its lists differ in length"),
        ("mean", {"x": [[1], [1, 2], [1e300]]}, "row 3, column 'x'"),
        ("examples", {"age": [1, None, 2]}, "row 2, column 'age': the cell is empty"),
        ("examples", {"age": [1, 2.5]}, "row 2, column 'age': 2.5 does not fit in int64"),
        ("examples", {"age": [1, 2, 3], "fare": [None, "1", "n/a"]}, "row 3, column 'fare': 'n/a' is not"),
        ("examples", {"age": [[1], [1, 2]]}, "row 2, column 'age': it has 2 values"),
        ("examples", {"age": [1], "city": [1.5]}, "1.5 is a double, but the model takes text"),
        ("examples", {"fare": [1]}, "no column for the feature 'age'. Its columns are: 'fare'"),
        ("checked", {"x": [1] * 9 + [-1, 1]}, "row 10: the model rejects it"),
        ("vector", {"a": [1], "b": [2]}, "Its columns are: 'a', 'b'. Name its column or columns"),
        ("checked", {"X": [1], "X ": [2]}, "several columns for 'x'"),
    ],
)
def test_what_does_not_fit_is_named(function, small_chunks, signature, columns, message):
    with pytest.raises(InputError, match=re.escape(message)):
        scores(function(signature), columns)


def test_a_mixed_column_of_a_frame_names_the_bad_cell(function):
    with pytest.raises(InputError, match="row 3, column 'x': 'many' is not a number"):
        predict(function("checked"), pd.DataFrame({"x": [1, "2", "many"]}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "id"}, "no column 'id'"),
        ({"keep": "y"}, "has an output 'y' too"),
        ({"columns": {"z": "x"}}, "no input or feature 'z'"),
        ({"columns": {"x": "w"}}, "no column 'w'"),
        ({"batch_size": 0}, "at least 1"),
    ],
)
def test_wrong_options(function, options, message):
    with pytest.raises(InputError, match=message):
        scores(function("checked"), {"x": [1]}, **options)


def test_sparse_and_ragged_inputs(tmp_path):
    import tensorflow as tf

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        sparse, ragged = v1.sparse_placeholder(tf.int64), v1.ragged.placeholder(tf.float32, 1, [])
        outputs = {"sum": tf.sparse.reduce_sum(sparse, 1), "same": sparse, "more": ragged + 1}
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"s": sparse, "r": ragged}, outputs)
    assert scores(tmp_path / "m", {"s": [[1, 2], None, [3]], "r": [[1], [], [2, 3]]}) == {
        "more": [[2], [], [3, 4]],
        "same": [
            {"indices": [0, 1], "values": [1, 2]},
            {"indices": [], "values": []},
            {"indices": [0], "values": [3]},
        ],
        "sum": [3, 0, 3],
    }


def test_results_of_every_kind():
    assert to_column(np.array([b"\xff", b"a"], object), None).to_pylist() == [b"\xff", b"a"]
    assert to_column(np.complex64([1 + 2j]), None).to_pylist() == [{"real": 1, "imag": 2}]
    assert to_column(np.zeros((2, 0), np.float16), (None, 0)).to_pylist() == [[], []]
    assert to_column(np.ones(1, tfthaw.dtypes.bfloat16.numpy), None).to_pylist() == [1]


@pytest.mark.filterwarnings("ignore")
def test_a_feature_column_model_agrees_with_tensorflow(tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/tables.py"))
    benchmark["export_columns"](tmp_path / "model")
    benchmark["write_rows"]("columns", tmp_path / "even.parquet", 600)
    rows = pq.read_table(tmp_path / "even.parquet").drop_columns("id").to_pylist()
    uneven = [
        row
        | {"device": [row["device"], "new", "device-1"][: n % 4], "query": row["query"] if n % 3 else None}
        for n, row in enumerate(rows)
    ]
    pq.write_table(pa.Table.from_pylist(uneven), tmp_path / "uneven.parquet")
    loaded = tf.saved_model.load(tmp_path / "model")
    for name, given in (("even", rows), ("uneven", uneven)):
        records = [
            example(
                **{k: np.array(v, "S" if k in benchmark["WORDS"] else float) for k, v in row.items() if v}
            )
            for row in given
        ]
        want = loaded.signatures["serving_default"](tf.constant(records))["score"]
        got = predict(tmp_path / "model", tmp_path / f"{name}.parquet", batch_size=256)["score"]
        np.testing.assert_allclose(got.to_pylist(), want, atol=1e-6)


def test_only_a_whole_view_of_repeated_strings_takes_the_short_way():
    strings, seen = repeated(np.array([b"a", b"bb"], object), np.array([1, 0, 0, 1, 1, 1])), []

    def lengths(items):
        seen.append(items.size)
        return np.array([len(item) for item in items.flat])

    for view in (strings, strings.reshape(2, 3), strings.reshape(2, 3).T, strings[::-1], strings[1:]):
        assert for_each(lengths, view).tolist() == [len(item) for item in view.flat]
    assert seen == [2, 2, 6, 6, 5]
