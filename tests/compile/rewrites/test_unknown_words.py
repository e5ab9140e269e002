import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops
from support.oracle import check


def ids_of(words):
    known = tf.lookup.KeyValueTensorInitializer(["a", "word"], np.int64([0, 1]))
    return tf.lookup.StaticVocabularyTable(known, 7).lookup(words)


@pytest.mark.parametrize("text", [b"a word", b"a b c word", b"", b"word other a " * 400])
def test_only_unknown_words_are_hashed(text):
    with optimized_ops() as ops:
        check(lambda x: ids_of(tf.strings.split(x).flat_values), np.array([text, b"a"], object))
    assert not ops["Where"]


def test_other_ranks_and_files():
    check(ids_of, np.array([[b"a", b"b"], [b"", b"word"]], object), export=True)
    check(ids_of, np.array(b"b", object))


@pytest.mark.parametrize("last", [b"", b"word"])
def test_many_words_with_empty_rows_filled(last):
    def build(texts):
        words, _ = tf.sparse.fill_empty_rows(tf.compat.v1.string_split(texts), "a")
        return ids_of(words.values)

    check(build, np.array([b"word other a " * 400, last], object))
