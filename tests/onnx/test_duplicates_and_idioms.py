"""Duplicates are merged and detours are skipped, but not their near misses."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops
from support.examples import example, records
from support.oracle import Case, check, check_rejects, sample

from tfthaw.graph.importer import Importer

X, WORDS = sample("float32", 3, 4), sample("string", 5)


def ops_of(build, *inputs, export=False):
    with optimized_ops() as counts:
        check(build, *inputs, shapes=["dynamic"])
    check(build, *inputs, shapes=["static"], export=export)
    return counts


def test_chains_of_duplicates_become_one():
    counts = ops_of(lambda x: [tf.sin(x * 2 + 1), tf.sin(x * 2 + 1)], X, export=True)
    assert counts == {"Mul": 1, "Add": 1, "Sin": 1}


def test_merged_outputs_share_no_memory():
    case = Case(lambda x: [tf.sin(x), tf.sin(x)], [X], "static")
    assert not np.shares_memory(*case.tfthaw())


def test_other_constants_attributes_and_orders_are_kept():
    def build(x):
        signed_zeros = [1 / (x * 0.0), 1 / (x * -0.0)]
        return [*signed_zeros, x - x * x, x * x - x, tf.nn.leaky_relu(x, 0.1), tf.nn.leaky_relu(x, 0.2)]

    counts = ops_of(build, X)
    assert (counts["Mul"], counts["Sub"]) == (3, 2)


def test_host_steps_merge_only_with_equal_attributes():
    def build(words):
        hashed = [tf.strings.to_hash_bucket_fast(words, count) for count in (7, 7, 8)]
        replaced = [tf.strings.regex_replace(words, "o", new) for new in ("a", "a", "b")]
        return [*hashed, *replaced, *(tf.strings.join([words, words], mark) for mark in "--+")]

    counts = ops_of(build, WORDS)
    assert [counts[op] for op in ("StringToHashBucketFast", "StaticRegexReplace", "StringJoin")] == [2, 2, 2]


def test_random_draws_stay_apart():
    first, second = Case(lambda: [tf.random.uniform([50]) for _ in range(2)], [], "static").tfthaw()
    assert (first != second).any()


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_uses_what_is_outside_it_but_not_the_reverse(flag):
    def build(x, flag):
        before = tf.sin(x)
        inside = tf.cond(flag, lambda: tf.sin(x) + tf.cos(x), lambda: tf.cos(x))
        return before, inside, tf.cos(x)

    counts = ops_of(build, X, flag, export=True)
    assert counts["Sin"] == 1
    assert counts["Cos"] >= 2


@pytest.mark.parametrize("position", [0, 1, 2, 3, 4, -1])
def test_an_element_of_a_packed_vector(position):
    def build(a, b, pair):
        return tf.cast(tf.concat([[a], [7], tf.ensure_shape(pair, [2]), [b]], 0), tf.int32)[position]

    counts = ops_of(build, np.int64(2**32 + 5), np.int64(-3), np.int64([8, 9]), export=True)
    assert ("Gather" not in counts) == (position in (0, 1, 4))


def test_a_guarded_assertion_is_a_plain_check():
    def build(x, limit):
        with tf.control_dependencies([tf.debugging.assert_less(x, limit, "too large")]):
            return x + 1

    counts = ops_of(build, X, np.float32(100))
    assert not counts.keys() & {"If", "ReduceMin"}
    check(build, X[:0], np.float32(-100))
    check_rejects(build, X, X.max(), match="too large")


def test_an_assertion_under_another_condition_keeps_its_branch():
    def build(skips, holds):
        def asserting():
            with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[holds])]):
                return tf.constant(1)

        return tf.cond(skips, lambda: tf.constant(1), asserting)

    check(build, True, False)
    check_rejects(build, False, False, match="assertion failed")


@pytest.mark.parametrize("block", [2, 3])
@pytest.mark.parametrize("move", [tf.nn.depth_to_space, tf.nn.space_to_depth])
def test_blocks_with_channels_last_take_one_transpose(move, block):
    assert ops_of(lambda x: move(x, block), sample("float32", 2, 6, 12, 72), export=True)["Transpose"] == 1
    check_rejects(lambda x: move(x, block), sample("float32", 2, 7, 12, 71))


def test_only_exactly_neutral_operands_are_dropped():
    assert not ops_of(lambda n, b: [(n + 0) * 1 - 0, (b & True) | False], np.int32([1, -2]), [True, False])
    check(lambda n, b: [0 - n, b & False, b | True, tf.add(n, [[0]])], np.int32([1, -2]), [True, False])
    check(lambda x: 1 / (x + 0.0), np.float32([-0.0, 1]), shapes=["dynamic"])


def test_a_bound_that_is_both_least_and_most():
    def build(x):
        n, m = x[0], tf.reduce_sum(x)
        return [
            tf.minimum(n, tf.maximum(n, m)),
            tf.minimum(n, tf.maximum(x[1], m)),
            tf.minimum(n, tf.maximum(n, x)),
        ]

    assert ops_of(build, np.int32([3, -9, 2]))["Min"] == 2


def test_a_fixed_number_of_bins_needs_no_largest_value():
    def build(x):
        sizes = [(3, 3), (tf.shape(x)[0],) * 2, (2, 4)]
        return [tf.math.bincount(x * 1, minlength=least, maxlength=most) for least, most in sizes]

    assert ops_of(build, np.int32([0, 2, 2, 7, 1]))["Min"] == 1


def test_the_same_size_of_one_parser_is_taken_once():
    def build(x):
        parsed = tf.io.parse_example(x, {name: tf.io.VarLenFeature(tf.int64) for name in "ab"})
        return [part.dense_shape[axis] for part in parsed.values() for axis in (0, 1)]

    assert ops_of(build, records([example(a=[1, 2], b=[3])] * 3))["Gather"] == 3


@pytest.mark.parametrize("text", [b"", b"one", b" one two  three ", b"word " * 300])
def test_a_single_text_is_split_without_row_splits(text):
    def build(x):
        return [tf.strings.ngrams(tf.strings.split(x), [2, 1]), tf.strings.bytes_split(x)]

    with optimized_ops() as ops:
        check(build, np.array(text, object), shapes=["static"])
    assert not ops["CumSum"] + ops["Slice"]
    check(lambda x: tf.strings.split(x)[0], np.array([text, b"more"], object))


@pytest.mark.parametrize("variance", [0.0, 4.0])
def test_a_constant_variance_is_tested_once(variance):
    def build(rows):
        x = rows[0]
        return tf.where(tf.cast(tf.zeros_like(x) + variance, tf.bool), x / tf.sqrt(variance), x)

    with optimized_ops() as ops:
        check(build, np.float32([[1, -2, np.nan]]), shapes=["dynamic"], export=True)
    assert not ops["Where"]


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_a_scan_without_an_initializer_needs_no_list(rows):
    def build(x):
        return tf.scan(lambda total, row: total * 0.5 + row, x)

    with optimized_ops() as ops:
        check(build, sample("float32", rows, 3), shapes=["static"], export=True)
        check(lambda x: build(tf.ensure_shape(x, [None, 3])), sample("float32", rows, 3), export=True)
    assert not ops["ListSet"] or rows == 1  # one known row makes no loop
    check(build, sample("float32", rows, 3), shapes=["dynamic"], export=True)
    check_rejects(build, sample("float32", 0, 3), match="(?i)index|indices")


def test_the_order_in_which_attributes_were_read_does_not_matter(monkeypatch):
    decode, count = Importer.decode, itertools.count()

    def in_either_order(importer, node_def):
        node = decode(importer, node_def)
        if node.op == "StaticRegexReplace":
            node.attrs = dict(sorted(node.attrs.items(), reverse=next(count) % 2 == 1))
        return node

    monkeypatch.setattr(Importer, "decode", in_either_order)
    counts = ops_of(lambda words: [tf.strings.regex_replace(words, "o", "a") for _ in range(2)], WORDS)
    assert counts["StaticRegexReplace"] == 1
