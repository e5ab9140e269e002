"""The exported forms that read a string's bytes, and n-grams."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from support.oracle import check, check_rejects

import tfthaw
from tfthaw.formats.strings import object_array

R = tf.raw_ops
ONCE = ("dynamic",)
CHARACTERS = [
    *map(chr, [0x800, *range(0x1000, 0x10000, 0x1000)]),
    *map(chr, range(0x10000, 0x110000, 0x30000)),
]
CHARACTERS += [*map(chr, range(0x100)), *map(chr, range(0x100, 0x800, 0x40))]


def of_every_length():
    """Up to several blocks of each hash, with every byte that UTF-8 has."""
    dice = np.random.default_rng(0)
    texts = ["".join(CHARACTERS[n] for n in dice.permutation(len(CHARACTERS))), "", "", *["a" * 130] * 2]
    for size in range(1, 196):
        start = "".join(CHARACTERS[n] for n in dice.integers(len(CHARACTERS), size=size // 4))
        texts.append(start + "x" * (size - len(start.encode())))
    return object_array([text.encode() for text in texts])


def test_hash_buckets():
    def build(x, none, blank, scalar):
        joined = tf.concat([x, tf.reshape(blank, [1, 4])], 0)
        return [
            R.StringToHashBucketFast(input=x, num_buckets=2**62 + 1),
            R.StringToHashBucket(string_tensor=joined, num_buckets=2**63 - 1),
            R.StringToHashBucketStrong(input=x, num_buckets=1009, key=[-7, 2**62]),
            [R.StringToHashBucketFast(input=each, num_buckets=97) for each in (none, blank, scalar)],
            R.StringToHashBucketFast(input=x, num_buckets=1),
        ]

    x = of_every_length()
    check(build, x.reshape(-1, 4), x[:0], x[[1] * 4], x[9:10].reshape(()), shapes=ONCE, export=True)


@pytest.mark.parametrize("x", [of_every_length()[:20], object_array([b""] * 2)], ids=["text", "blank"])
def test_pairs_of_bytes_are_hashed(x):
    def build(x):
        pairs = tf.strings.ngrams(tf.strings.bytes_split(x), 2)
        sparse = R.StringSplit(input=x, delimiter="")
        return (
            tf.strings.to_hash_bucket_fast(pairs.values, 5000),
            pairs.row_splits,
            sparse.indices,
            sparse.shape,
        )

    check(build, x, shapes=ONCE, export=True)


@pytest.mark.parametrize("splits_bytes", [False, True])
def test_a_table_keeps_keys_that_are_not_text_only_if_they_can_occur(tmp_path, splits_bytes):
    module = tf.Module()
    contents = tf.lookup.KeyValueTensorInitializer([b"a", b"\xc3", "é"], np.int64([1, 2, 3]))
    module.table = tf.lookup.StaticHashTable(contents, -1)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "x")])
    def serve(x):
        return module.table.lookup(tf.strings.bytes_split(x).values if splits_bytes else x)

    tf.saved_model.save(module, tmp_path / "model", serve)
    tfthaw.convert(tmp_path / "model", path := tmp_path / "m.onnx")
    x = np.array(["a", "é"], object)
    assert onnxruntime.InferenceSession(path).run(None, {"x": x})[0].tolist() == serve(x).numpy().tolist()
    keys = [
        a.strings for node in onnx.load(path).graph.node for a in node.attribute if a.name == "keys_strings"
    ]
    assert (b"\xc3" in keys[0]) == splits_bytes


def test_ngrams():
    def build(x, splits):
        options = {"data": x, "data_splits": splits, "separator": "|", "left_pad": "<", "right_pad": ">"}
        return [
            R.StringNGrams(**options, ngram_widths=widths, pad_width=pad, preserve_short_sequences=keep)
            for widths in ([1], [3, 1, 2], [6, 5])
            for pad, keep in [(-1, True), (0, False), (0, True), (1, True), (3, False)]
        ]

    words = object_array([word.encode() for word in ["", *"abcdéfghijk"]])
    check(build, words, np.int64([0, 0, 1, 3, 3, 12]), shapes=ONCE, export=True)
    check(build, words[:0], np.int32([0, 0]), shapes=ONCE, export=True)
    check_rejects(lambda *x: build(*x)[0], words[:1], np.int32([0, 2]), match="splits")
