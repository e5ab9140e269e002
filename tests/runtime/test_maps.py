"""The iterations of a map on the host are shared among the cores, with the same results and errors."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, check_rejects

from tfthaw.runtime import loops


@pytest.fixture
def shared_ranges(monkeypatch):
    ranges, in_parallel = [], loops.in_parallel
    monkeypatch.setenv("TFTHAW_PASSES", "check,-batched_loops")
    monkeypatch.setattr(loops, "_WORTH_THREADS", -1)
    monkeypatch.setattr(
        loops, "in_parallel", lambda work, items: ranges.append(items) or in_parallel(work, items)
    )
    return ranges


def numbers(texts):
    return tf.map_fn(tf.strings.to_number, texts, fn_output_signature=tf.TensorSpec([], tf.float32))


@pytest.mark.parametrize("count", [2, 3, 200])
def test_results_keep_their_order(shared_ranges, count):
    check(numbers, np.arange(count).astype(bytes).astype(object), shapes=["dynamic"])
    assert shared_ranges[0] == range(2, count)


def test_the_first_error_is_reported(shared_ranges):
    texts = np.array([b"1"] * 50 + [b"first", *[b"later"] * 50], object)
    check_rejects(numbers, texts, match="first", export=False)
    assert shared_ranges


def test_iterations_that_depend_on_each_other_take_turns(shared_ranges):
    texts = np.array([b"1", b"2", b"3", b"4"], object)
    check(lambda x: tf.scan(lambda total, text: total + tf.strings.to_number(text), x, 0.0), texts)
    check(
        lambda x: tf.map_fn(
            lambda _: tf.random.uniform([], seed=1), x, None, 1, fn_output_signature=tf.float32
        ),
        texts,
        shapes=["dynamic"],
    )
    assert not shared_ranges
