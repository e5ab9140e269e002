"""Values on their way into a function."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from support.saved import save

import tfthaw

BIG = 1234567890123456789
FEATURES = {"id": tf.io.FixedLenFeature([], tf.int64, -1), "fare": tf.io.FixedLenFeature([], tf.float32, 0.5)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    echoes = {
        name: (lambda x: {"y": tf.identity(x)}, tf.TensorSpec(None, name, "x"))
        for name in ("int64", "uint64", "int8", "float32", "bool")
    }
    return tfthaw.load(
        save(
            tmp_path_factory.mktemp("values") / "model",
            **echoes,
            pair=(
                lambda x, age: {"y": x + age},
                *(tf.TensorSpec([None], tf.int64, name) for name in ("x", "age")),
            ),
            examples=(lambda x: tf.io.parse_example(x, FEATURES), tf.TensorSpec([None], tf.string, "x")),
        )
    )


@pytest.mark.parametrize(
    ("dtype", "value", "seen"),
    [
        ("int64", [BIG, 1.0], [BIG, 1]),
        ("int64", [[np.int64(-BIG)], [np.float32(1)]], [[-BIG], [1]]),
        ("int64", [np.array([BIG]), np.array([1.0])], [[BIG], [1]]),
        ("int64", [np.uint64(BIG), np.int64(-1)], [BIG, -1]),
        ("int64", pd.DataFrame({"a": [BIG], "b": [1.0]}), [[BIG, 1]]),
        ("int64", pd.DataFrame({"a": [BIG], "b": [1.0]}).convert_dtypes(), [[BIG, 1]]),
        ("int64", np.array([Decimal(BIG), True], object), [BIG, 1]),
        ("uint64", [2**64 - 1, 1.0], [2**64 - 1, 1]),
        (
            "float32",
            np.array([1.5, 2, np.float16(3), Fraction(1, 4), np.inf], object),
            [1.5, 2, 3, 0.25, np.inf],
        ),
        ("float32", [2**70], [2.0**70]),
        ("float32", pd.DataFrame({"a": [1], "b": [0.5], "c": [True]}).convert_dtypes(), [[1, 0.5, 1]]),
        ("float32", pd.Series([[1, 2], np.array([3, 4])]), [[1, 2], [3, 4]]),
        ("float32", np.empty((0, 2), object), []),
        ("bool", np.array([True, np.False_], object), [True, False]),
    ],
)
def test_numbers_arrive_exactly(model, dtype, value, seen):
    assert model.compile(dtype)(value)["y"].tolist() == seen


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int64", [BIG, 0.5]),
        ("int64", [2**63, 1.0]),
        ("int64", np.array([2.0**63])),
        ("int64", np.array([np.nan], object)),
        ("uint64", np.array([-1], object)),
        ("int8", np.array([128], object)),
        ("bool", np.array([2], object)),
        ("float32", np.array(["1.5"], object)),
        ("float32", np.array([1j], object)),
        ("float32", [10**400]),
        ("float32", [Decimal("1e400")]),
        ("float32", [1, None]),
        ("float32", pd.Series([1, None], dtype="Float64")),
        ("float32", pd.DataFrame({"a": [1, None], "b": [1, 2]}).convert_dtypes()),
        ("float32", pa.array([1, None])),
        ("float32", np.ma.array([1, 2], mask=[0, 1])),
    ],
)
def test_what_would_change_is_refused(model, dtype, value):
    with pytest.raises(tfthaw.InputError, match=f"takes 'x' as {dtype}"):
        model.compile(dtype)(value)


def test_features_keep_their_values_and_gaps(model):
    frame = pd.DataFrame({"id": pd.array([BIG, None], "Int64"), "fare": pd.array([None, 2], "Float64")})
    columns = {"id": pa.array([BIG, None]), "fare": pa.array([None, 2.0])}
    for examples in (frame, columns, {"id": [BIG, -1.0], "fare": np.array([0.5, 2], object)}):
        found = model.compile("examples")(examples)
        assert (found["id"].tolist(), found["fare"].tolist()) == ([BIG, -1], [0.5, 2])


def test_several_inputs_go_by_name(model):
    add = model.compile("pair")
    assert add(pd.DataFrame({"x": [BIG], "age": [1.0]}))["y"].tolist() == [BIG + 1]
    assert add({"x": [1]}, age=[2])["y"].tolist() == [3]
    with pytest.raises(tfthaw.InputError, match="without a name beside 'age'"):
        add([1], age=[2])
