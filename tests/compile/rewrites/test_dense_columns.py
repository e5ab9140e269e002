import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops
from support.oracle import check, check_rejects, sample

columns = tf.feature_column
TABLE = sample("float32", 5, 2, extremes=True)
WORDS = np.array([b"a", b"", b"other", b"b", b"\xff", b"a"], object)
NUMBERS = np.int64([0, -1, 4, 5, -2, 2, -(2**63), 2**63 - 1])


def ids_of(column, x):
    cache = tf.__internal__.feature_column.FeatureTransformationCache({"x": x})
    return column.get_sparse_tensors(cache, None).id_tensor


def embedded(column, table=TABLE):
    return lambda x: tf.nn.safe_embedding_lookup_sparse([tf.constant(table)], ids_of(column, x))


@pytest.mark.parametrize(
    "column",
    [
        columns.categorical_column_with_vocabulary_list("x", ["a", "b"]),
        columns.categorical_column_with_vocabulary_list("x", ["a", "b"], num_oov_buckets=3),
        columns.categorical_column_with_hash_bucket("x", 5),
    ],
)
def test_words_stay_dense(column):
    with optimized_ops() as ops:
        for words in (WORDS, WORDS[:1], WORDS[:0]):
            check(embedded(column), words, shapes=["dynamic"], tolerance=0)
            check(lambda x: tf.sparse.to_dense(ids_of(column, x), -7), words, shapes=["dynamic"])
    assert ops["EmbeddingColumn"] == 3
    assert not ops["SparseToDense"]


@pytest.mark.parametrize("height", [5, 7])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_ids_with_a_default(dtype, height):
    build = embedded(columns.categorical_column_with_identity("x", 5, 3), np.resize(TABLE, (height, 2)))
    with optimized_ops() as ops:
        for numbers in (NUMBERS, NUMBERS[:0]):
            check(build, numbers.astype(dtype), shapes=["dynamic"], tolerance=0, export=True)
    assert not ops["EmbeddingBag"]
    assert bool(ops["EmbeddingColumn"]) == ((dtype, height) != ("int64", 5))


def test_an_id_beyond_the_table_is_rejected():
    build = embedded(columns.categorical_column_with_identity("x", 9, 0))
    check_rejects(build, NUMBERS, match=r"index 5 is not in \[0, 5\)")


def test_blank_values_meet_no_step_that_could_fail():
    def build(words):
        places = tf.where(tf.not_equal(words[:, None], ""))
        numbers = tf.strings.to_number(tf.gather_nd(words[:, None], places))
        return tf.sparse.to_dense(tf.SparseTensor(places, numbers, tf.shape(words[:, None], tf.int64)))

    check(build, np.array([b"1", b"", b"2"], object))
