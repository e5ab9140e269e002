"""A large batch runs in parts only where that gives what the whole would."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, sample

import tfthaw
from tfthaw.runtime import large
from tfthaw.runtime.large import batches

N = 6  # every axis has the batch's size, so that a confusion of axes passes all checks of shapes
X, MATRIX, FILTERS = sample("float32", N, N, N), sample("float32", N, N) / 4, sample("float32", 3, N, N) / 4


def batch(x):
    return tf.shape(x)[0]


def attention(x):
    heads = tf.transpose(tf.reshape(x, [batch(x), N, 2, 3]), [0, 2, 1, 3])
    mixed = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True)) @ heads
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, N, N])


def recurrence(x):
    return tf.transpose(
        tf.scan(
            lambda h, row: tf.tanh(h @ MATRIX + row), tf.transpose(x, [1, 0, 2]), tf.zeros([batch(x), N])
        ),
        [1, 0, 2],
    )


def with_assertion(holds):
    def build(x):
        with tf.control_dependencies([tf.Assert(holds(x), ["refused"])]):
            return tf.identity(x)

    return build


APART = [
    attention,
    recurrence,
    lambda x: tf.nn.conv1d(x, FILTERS, 1, "SAME"),
    lambda x: tf.nn.max_pool1d(x, 2, 1, "SAME"),
    lambda x: tf.image.resize(tf.image.resize(x[..., None], [4, 9]), [N, N])[..., 0],
    lambda x: x - tf.reduce_mean(x, [1, -1], keepdims=True) * tf.reduce_max(x, 1)[:, None],
    lambda x: tf.reshape(tf.reshape(x, [batch(x) * N, N]) @ MATRIX, tf.shape(x)),
    lambda x: tf.concat([tf.tile(MATRIX[None, :1], [batch(x), 1, 1]), x[:, 1:]], 1),
    lambda x: tf.pad(tf.cumsum(x, 2)[:, ::-1, 2:], [[0, 0], [0, 0], [1, 1]]),
    lambda x: tf.gather(MATRIX, tf.argmax(x, 2)) + tf.gather(x, [5, 0, 1, 1, 2, 3], axis=1),
    lambda x: tf.stack(tf.unstack(x, N, 2), 1) * MATRIX + tf.ones_like(x),
    lambda x: tf.transpose(tf.nn.softmax(tf.transpose(x, [2, 1, 0]), 0), [2, 0, 1]),
]
MIXING = [
    lambda x: x - tf.reduce_mean(x, 0),
    lambda x: x / tf.reduce_max(tf.abs(x)),
    lambda x: x / tf.cast(batch(x), x.dtype),
    lambda x: x * tf.cast(tf.size(x), x.dtype) / 200,
    lambda x: x + tf.cast(tf.range(batch(x)), x.dtype)[:, None, None],
    lambda x: x + tf.transpose(x, [1, 0, 2]),
    lambda x: x * sample("float32", N, 1, 1),
    lambda x: tf.nn.softmax(x, 0),
    lambda x: tf.cumsum(x, 0),
    lambda x: x[::-1],
    lambda x: tf.roll(x, 1, 0),
    lambda x: x + x[:1] + x[-1],
    lambda x: tf.concat([x[3:], x[:3]], 0),
    lambda x: tf.pad(x, [[1, 0], [0, 0], [0, 0]])[:-1],
    lambda x: tf.tile(x, [2, 1, 1])[::2],
    lambda x: tf.gather(x, [1, 0, 2, 3, 5, 4]),
    lambda x: tf.einsum("aij,bij,bkl->akl", x, x, x) / 100,
    lambda x: tf.matmul(x[:, 0], x[:, 1], transpose_b=True)[:, None] + x,
    lambda x: tf.transpose(tf.reshape(x, [N, -1, N]), [1, 0, 2]),
    lambda x: tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, N, N]),
    lambda x: tf.reshape(tf.transpose(x, [1, 0, 2]), tf.shape(x)),
    lambda x: tf.nn.conv1d(tf.transpose(x, [1, 0, 2]), FILTERS, 1, "SAME"),
    lambda x: tf.scan(tf.add, x),
    lambda x: tf.cond(batch(x) > 4, lambda: x + 1, lambda: x),
    lambda x: tf.cond(tf.reduce_max(x[:, 0, 0]) > 1, lambda: x + 1, lambda: x),
    lambda x: x[:, : batch(x)] + 0 * x[:, :1],
    lambda x: x + tf.reduce_sum(tf.ones([batch(x) + 1, N, N]), 0),
    lambda x: x + tf.reduce_sum(tf.ones([batch(x), batch(x), N]), 1)[:, None],
]


@pytest.fixture(params=["on all cores", "in turn"])
def part_counts(request, monkeypatch):
    """Splits any batch, and notes into how many parts."""
    counts = []

    class Counting(batches._Joined):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.parts = []
            counts.append(self.parts)

        def add(self, part, results):
            super().add(part, results)
            self.parts.append(part)

    settings = {
        "PART_ELEMENTS": 1,
        "LEAST_TRAFFIC": 0,
        "LEAST_WORK": 0,
        "packed_weights": lambda _: [],
        "_Joined": Counting,
    }
    for name, value in settings.items():
        monkeypatch.setattr(batches, name, value)
    monkeypatch.setattr(large, "usable_cores", lambda: 2)
    if request.param == "in turn":
        monkeypatch.setattr(large, "MOST_NODES", 0)
    return lambda: [*map(len, counts)]


def case_of(steps, *inputs):
    def build(x, *others):
        x = tf.ensure_shape(x, [None, N, N]) @ MATRIX
        for step in steps:
            x = step(x)
        return x + sum(tf.ensure_shape(other, [None, N, N]) for other in others) if others else x

    return Case(build, inputs or [X], "dynamic")


def check(case):
    assert_same(*case.tfthaw(), *case.tensorflow(), 1e-4)


@pytest.mark.parametrize("step", APART)
def test_rows_that_stay_apart_run_in_parts(step, part_counts):
    check(case_of([step]))
    assert part_counts() == [3]


@pytest.mark.parametrize("step", MIXING)
def test_rows_that_meet_run_together(step, part_counts):
    check(case_of([step]))
    assert not part_counts()


@pytest.mark.parametrize("seed", range(15))
def test_random_chains(seed, part_counts):
    random = np.random.default_rng(seed)
    turns = [lambda x, order=random.permutation(3): tf.transpose(x, order) for _ in range(4)]  # noqa: B008
    steps = random.choice([*APART[2:6], *APART[8:], *MIXING[:3], *MIXING[7:12], *turns * 2], 4)
    check(case_of(steps))


@pytest.mark.parametrize("width", [3, 8, 72, 108])
def test_a_reshape_that_cuts_or_joins_rows(width, part_counts):
    check(case_of([lambda x: tf.nn.softmax(tf.reshape(x, [-1, width]))]))


@pytest.mark.parametrize("mixes", [False, True])
def test_a_network_behind_host_steps(mixes, part_counts):
    def build(texts):
        x = tf.strings.to_number(tf.ensure_shape(texts, [None, N, N]))
        x = with_assertion(lambda x: tf.reduce_max(x) < 100)(x)
        y = tf.nn.conv1d(x + tf.ones([N, N]), FILTERS, 1, "SAME")
        return y - tf.reduce_mean(y, 0) if mixes else y, x, x

    case = Case(build, [X.astype(bytes)], "dynamic")
    results = case.tfthaw()
    for got, wanted in zip(results, case.tensorflow(), strict=True):
        assert_same(got, wanted, 1e-4)
    assert part_counts() == ([] if mixes else [3])
    assert not np.shares_memory(*results[1:])
    with pytest.raises(tfthaw.ExecutionError, match="refused"):
        case.compile()((X + 200).astype(bytes))


def test_a_zero_keeps_its_sign_between_host_steps_and_a_network():
    def build(x):
        chosen = tf.where(x < 1, x, 1.0)
        return tf.nn.conv1d(x, FILTERS, 1, "SAME"), 1 / chosen, tf.as_string(chosen > 0)

    case = Case(build, [X * 0], "static")
    assert_same(case.tfthaw()[1], case.tensorflow()[1])


@pytest.mark.parametrize(("rows", "parts"), [(N, [3]), (1, [])])
def test_inputs_of_unequal_length_stay_whole(rows, parts, part_counts):
    check(case_of([], X, sample("float32", rows, N, N, seed=1)))
    assert part_counts() == parts


@pytest.mark.parametrize("holds", [lambda x: batch(x) < 5, lambda x: tf.reduce_sum(tf.ones_like(x)) < 200])
def test_a_check_of_the_whole_batch_still_fails(holds, part_counts):
    with pytest.raises(tfthaw.ExecutionError, match="refused"):
        case_of([with_assertion(holds)]).tfthaw()


@pytest.mark.parametrize("index", [-1, N])
def test_an_error_in_a_part_is_that_of_the_whole(index, part_counts, monkeypatch):
    ids = np.zeros((N, 2), np.int32)
    case = Case(lambda ids: tf.gather(MATRIX, ids) @ MATRIX, [ids], "dynamic")
    check(case)
    assert part_counts() == [3]
    ids[-1, 1], messages = index, []
    for passes in ("", "-batches"):
        monkeypatch.setenv("TFTHAW_PASSES", passes)
        with pytest.raises(tfthaw.ExecutionError) as error:
            case.tfthaw()
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_threads_share_a_function_that_splits(part_counts):
    case = case_of([attention], sample("float32", 41, N, N))
    function, (wanted,) = case.compile(), case.tensorflow()
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(function, [case.feeds] * 8):
            assert_same(*results.values(), wanted, 1e-4)
    assert part_counts() == [20] * 8
