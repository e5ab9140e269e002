from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support import cli, tiny_models
from support.checkpoint_files import contents, read_with_tensorflow
from support.tf_models import X, assert_loaders_give

import tfthaw
from tfthaw.edit import average


def written(folder, *mappings, **options):
    return [tfthaw.save_checkpoint(folder / f"ckpt-{n}", m, **options) for n, m in enumerate(mappings)]


def test_floats_are_averaged_and_the_rest_is_the_last(tmp_path):
    first = {
        "w": np.float32([1, 2]),
        "z": np.complex64(2j),
        "step": 1,
        "name": b"a",
        "t-keys": [1],
        "t-values": [1.0],
    }
    last = {
        "w": np.float32([2, 6]),
        "z": np.complex64(4),
        "step": 2,
        "name": b"b",
        "t-keys": [2, 1],
        "t-values": [5.0, 3],
    }
    result = cli.tfthaw(
        "average", *written(tmp_path, first, last, partitions={"w": [2]}), "--output", tmp_path / "mean"
    )
    assert "took from the last: name, step, t-keys, t-values" in result.stdout
    want = last | {"w": np.float32([1.5, 4]), "z": np.complex64(2 + 1j)}
    assert read_with_tensorflow(tmp_path / "mean") == contents(want)
    assert len(tfthaw.load_checkpoint(tmp_path / "mean").info("w").slices) == 2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_sum_neither_overflows_nor_rounds(tmp_path, dtype, monkeypatch):
    monkeypatch.setattr(average, "SUM_BYTES", 16)  # so that it is made in parts
    values = np.random.default_rng(0).uniform(1, 2, (8, 21)).astype(dtype)
    values[:, 0] = ml_dtypes.finfo(dtype).max
    tfthaw.average(written(tmp_path, *({"w": row} for row in values)), tmp_path / "mean")
    exact = [float(sum(map(Fraction, column.astype(np.float64))) / 8) for column in values.T]
    assert read_with_tensorflow(tmp_path / "mean") == contents({"w": np.array(exact).astype(dtype)})


def test_mismatches_are_named(tmp_path):
    sources = written(tmp_path, {"a": [1.0], "b": [1.0], "c": 1.0}, {"a": [1.0, 2.0], "b": [1], "d": 1.0})
    with pytest.raises(
        tfthaw.InputError, match=r"first has 'c', 'a' is float64\[1\] against.*'b'.*second has 'd'"
    ):
        tfthaw.average(sources, tmp_path / "mean")
    with pytest.raises(tfthaw.InputError, match="two or more"):
        tfthaw.average(sources[:1], tmp_path / "mean")


def test_saved_models_give_a_saved_model(tmp_path):
    sources = [tiny_models.export_with_tensorflow(tmp_path / str(scale), scale) for scale in (1.0, 4.0)]
    tfthaw.average(sources, tmp_path / "mean")
    assert_loaders_give(tmp_path / "mean", X * [2.5, 2] + 2, x=X)
