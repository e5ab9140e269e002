import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops
from support.oracle import Case, check, check_rejects, sample

import tfthaw
from tfthaw.compile.rewrites import embedding_bags

TABLE = sample("float32", 6, 3)
INDICES = np.int64([[0, 0], [0, 1], [2, 0], [4, 0], [4, 1], [4, 2]])
IDS = np.int64([1, 5, -1, 2, -3, 2])


def lookup(combiner="mean", table=TABLE, **options):
    def build(indices, ids, height):
        indices = tf.reshape(indices, [tf.shape(ids)[0], 2])
        sparse = tf.SparseTensor(indices, ids, tf.stack([height, 3]))
        return tf.nn.safe_embedding_lookup_sparse(
            [tf.constant(table)] if table is TABLE else table, sparse, combiner=combiner, **options
        )

    return build


@pytest.fixture
def fused(monkeypatch):
    """Lists the fused steps that ran."""
    calls, kernel = [], embedding_bags._on_host
    monkeypatch.setattr(embedding_bags, "_on_host", lambda *given: calls.append(given[0]) or kernel(*given))
    return calls


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_fused_lookup(combiner, fused):
    check(lookup(combiner), INDICES, IDS, np.int64(6), export=True)
    check(lookup(combiner), INDICES[::-1], IDS, np.int64(5))
    for ids in ([4], [-1]):
        check(lookup(combiner), INDICES[:1], np.int64(ids), np.int64(1))
    check(lookup(combiner), INDICES[:2], IDS[:2], np.int64(1))
    assert len(fused) == 10
    check(lookup(combiner), INDICES[:0], IDS[:0], np.int64(2))


def test_lookup_in_a_variable(fused, tmp_path):
    module, inputs = tf.Module(), {"indices": INDICES, "ids": IDS, "height": np.int64(6)}
    module.table = tf.Variable(TABLE)
    function = tf.function(lookup(table=module.table))
    specs = [tf.TensorSpec([None] * array.ndim, tf.int64) for array in inputs.values()]
    tf.saved_model.save(module, tmp_path, function.get_concrete_function(*specs))
    (result,) = tfthaw.load(tmp_path).compile()(inputs).values()
    np.testing.assert_allclose(result, function(**inputs), 1e-6)
    assert fused == ["Mean"]


def test_bad_ids_and_rows(fused):
    check_rejects(lookup(), INDICES, IDS + 1, np.int64(6), match=r"index \d+ is not in")
    check_rejects(lookup(), INDICES, IDS, np.int64(4), match=r"\[4\] is out of bounds")
    assert len(fused) == 2


@pytest.mark.parametrize("options", [{"default_id": 3}, {"max_norm": 1.0}])
def test_near_misses_do_not_fuse(options, fused):
    check(lookup(**options), INDICES, IDS, np.int64(6))
    assert not fused


def test_another_threshold_does_not_fuse(fused, monkeypatch):
    from tensorflow.python.ops import math_ops

    monkeypatch.setattr(math_ops, "greater_equal", lambda x, y: tf.raw_ops.GreaterEqual(x=x, y=y + 2))
    case = Case(lookup(), [INDICES, IDS, np.int64(6)], "dynamic")
    np.testing.assert_allclose(case.tfthaw(), case.tensorflow(), 1e-6)
    assert not fused


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize(("height", "width"), [(9, 1), (9, 3), (300, 64)])
def test_rows_of_many_lengths(combiner, height, width):
    rng = np.random.default_rng(0)
    indices = np.argwhere(np.arange(12) < rng.integers(13, size=(height, 1)))
    ids, table = rng.integers(-1, 6, len(indices)), [sample("float32", 6, width)]
    check(lookup(combiner, table), indices, ids, np.int64(height), shapes=["dynamic"])


def test_a_plain_lookup_skips_the_distinct_ids():
    def build(ids):
        distinct, places = tf.unique(ids)
        return tf.sparse.segment_sqrt_n(tf.gather(TABLE, distinct), places, INDICES[:, 0])

    with optimized_ops() as ops:
        check(build, abs(IDS), export=True)
    assert not ops["Unique"]
    for ids in (IDS, abs(IDS) + 1):
        check_rejects(build, ids, match=r"must lie in \[0, 6\)")
