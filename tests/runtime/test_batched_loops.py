"""A loop on the host does for many iterations at once what it can, with the same results and errors."""

import numpy as np
import pytest
import tensorflow as tf
from support.examples import example, records, sequence_example
from support.oracle import check, check_rejects, sample

from tfthaw.runtime import loops
from tfthaw.runtime.plan import Plan

TABLE = sample("float32", 5, 2)


@pytest.fixture
def steps(monkeypatch):
    """Lists how many steps each iteration that ran by itself had."""
    counts, iterate = [], loops.HostLoop._iterate

    def counted(loop, body, numbers, *others):
        counts.extend([body.step_count] * len(numbers))
        iterate(loop, body, numbers, *others)

    monkeypatch.setattr(loops.HostLoop, "_iterate", counted)
    monkeypatch.setattr(loops, "BATCH_ROWS", 6)
    return counts


def check_exactly(build, *inputs):
    check(build, *inputs, shapes=["dynamic"], tolerance=0)


def mapped(function, *dtypes):
    return lambda x: tf.map_fn(function, x, fn_output_signature=dtypes)


def examples(count, sizes=(4,)):
    rng = np.random.default_rng(count)
    return records(
        example(
            x=rng.normal(size=6).astype("f"),
            raw=[rng.bytes(rng.choice(sizes))],
            ids=rng.integers(5, size=rng.integers(4)),
            **({"id": [row % 5]} if row % 3 else {}),
        )
        for row in range(count)
    )


def dense(record):
    features = {
        "x": tf.io.FixedLenFeature([2, 3], tf.float32),
        "id": tf.io.FixedLenFeature([], tf.int64, 4),
        "raw": tf.io.FixedLenFeature([], tf.string),
    }
    x, number, raw = map(tf.io.parse_single_example(record, features).get, features)
    scaled = tf.transpose(x * tf.cast(number, tf.float32) - [1.0, 2.0, 3.0])
    rows = tf.concat([scaled[1:], tf.gather(TABLE, number)[None], TABLE[:1]], 0)
    pixels = tf.reshape(tf.io.decode_raw(raw, tf.uint8), [2, 2])
    return tf.reshape(rows, [-1]), x[:, 1], pixels, tf.strings.to_hash_bucket_fast(raw, 9)


DENSE = mapped(dense, tf.float32, tf.float32, tf.uint8, tf.int64)


def test_a_map_becomes_one_pass(steps):
    check_exactly(DENSE, examples(16))
    assert not steps
    for count in (1, 7):
        check_exactly(DENSE, examples(count))


def test_rows_that_fail_only_together_take_turns(steps):
    def total(record):
        raw = tf.io.parse_single_example(record, {"raw": tf.io.FixedLenFeature([], tf.string)})["raw"]
        return (tf.reduce_sum(tf.cast(tf.io.decode_raw(raw, tf.uint8), tf.int32)),)

    check_exactly(mapped(total, tf.int32), np.concatenate([examples(6), examples(6, sizes=(2, 5))]))
    assert steps[0] < steps[-1]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (example(x=[1.0] * 5, raw=[b"abcd"]), "Index: 0. Number of values"),
        (example(x=[1.0] * 6, raw=[b"abcd"], id=[-1]), "-1"),
        (example(x=[1.0] * 6, raw=[b"abc"]), r"reshape \[3\]"),
    ],
)
def test_the_first_bad_row_is_reported(record, message):
    check_rejects(DENSE, np.append(examples(3), records([record, b"worse"])), match=message, export=False)


@pytest.mark.parametrize(
    "grown",
    [
        lambda row, other: row[0] * np.arange(400, dtype="f"),
        lambda row, other: row[0] * other,
        lambda row, other: tf.concat([row, other], 0),
        lambda row, other: row[0] * tf.range(other[-1]),
        lambda row, other: row[:, None] * row,
        lambda row, other: tf.gather(tf.stack([other, other]), tf.cast(row[0], tf.int32)),
    ],
)
def test_rows_that_grow_do_not_fill_the_memory(grown, monkeypatch):
    sizes, call = [], Plan.__call__

    def measured(plan, *arrays):
        results = call(plan, *arrays)
        sizes.extend(result.size for result in results)
        return results

    def build(texts, other):
        return mapped(lambda row: (tf.reduce_max(grown(tf.strings.to_number(row), other)),), tf.float32)(
            texts
        )

    monkeypatch.setattr(Plan, "__call__", measured)
    monkeypatch.setattr(loops, "BATCH_ELEMENTS", 2000)
    check_exactly(build, np.full((30, 20), b"1", object), np.arange(400, dtype="f"))
    assert max(sizes) <= 2000


def test_features_of_varying_length(steps):
    def one(record):
        ids = tf.io.parse_single_example(record, {"ids": tf.io.VarLenFeature(tf.int64)})["ids"]
        padded = {"ids": tf.io.FixedLenSequenceFeature([], tf.int64, True)}
        listed = tf.io.parse_single_example(record, padded)["ids"]
        fixed = tf.sparse.to_dense(tf.SparseTensor(ids.indices, ids.values * 2, [3]), -1)
        return fixed, ids.dense_shape, tf.reduce_sum(listed * tf.range(tf.size(listed, tf.int64)))

    check_exactly(mapped(one, *[tf.int64] * 3), examples(12))
    assert set(steps) == {1}


def test_sequences_in_a_loop_that_carries_a_value(steps):
    rng = np.random.default_rng(0)

    def lists(*sizes):
        return [rng.integers(9, size=size) for size in rng.choice(sizes, rng.integers(4))]

    def add(total, record):
        features = {
            "pairs": tf.io.FixedLenSequenceFeature([2], tf.int64, True),
            "bags": tf.io.VarLenFeature(tf.int64),
        }
        _, found = tf.io.parse_single_sequence_example(record, None, features)
        bags = tf.sparse.to_dense(tf.SparseTensor(found["bags"].indices, found["bags"].values, [3, 3]))
        return total * 2 + bags * found["bags"].dense_shape[:, None, None] + tf.reduce_sum(found["pairs"][1:])

    batch = records([*(sequence_example({}, pairs=lists(2), bags=lists(0, 1, 3)) for _ in range(11)), b""])
    check_exactly(lambda x: tf.scan(add, x, tf.zeros([2, 3, 3], tf.int64)), batch)
    assert max(steps) <= 2


def test_a_map_over_large_records_can_share_all_its_rows_among_the_cores(monkeypatch):
    def picture(record):
        data = tf.io.parse_single_example(record, {"png": tf.io.FixedLenFeature([], tf.string)})["png"]
        return (tf.io.decode_png(data, 3),)

    runs, iterate = [], loops.HostLoop._iterate
    monkeypatch.setattr(loops.HostLoop, "_iterate", lambda *given: runs.append(given[2]) or iterate(*given))
    pictures = np.random.default_rng(0).integers(256, size=(6, 200, 200, 3), dtype=np.uint8)
    files = [tf.io.encode_png(pixels).numpy() for pixels in pictures]
    check_exactly(mapped(picture, tf.uint8), records(example(png=[file]) for file in files))
    assert runs == [range(6)]
