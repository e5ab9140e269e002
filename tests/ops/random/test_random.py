import os

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import FLOATS, SHAPES, Case, assert_same, check, check_rejects, sample

ops = tf.raw_ops
SHAPE = np.int32([7, 3, 11])
SEEDS = {"seed": -5, "seed2": 2**40 + 3}
LOGITS = np.float32([[0, 1, -np.inf, 2, np.nan], [5, 5, 5, -3, 0]])


def seeded_draws(shape):
    fills = (ops.RandomUniform, ops.RandomStandardNormal, ops.TruncatedNormal)
    return [
        *(fill(shape=shape, dtype=dtype, **SEEDS) for fill in fills for dtype in FLOATS),
        ops.RandomUniformInt(shape=shape, minval=-(2**31), maxval=2**31 - 5, **SEEDS),
        ops.RandomUniformInt(shape=shape, minval=np.int64(-3), maxval=np.int64(2**50), **SEEDS),
        ops.Multinomial(logits=LOGITS, num_samples=shape[0], **SEEDS),
        ops.RandomShuffle(value=tf.range(shape[2]), **SEEDS),
        ops.RandomShuffle(value=sample("string", 6, 2), **SEEDS),
    ]


def assert_same_sequence(case, setup=()):
    function = case.compile()
    with tf.compat.v1.Session(graph=case.graph) as session:
        session.run(setup)
        for _ in range(3):
            for got, want in zip(
                function(case.feeds).values(), session.run(case.outputs, case.feeds), strict=True
            ):
                assert_same(got, want)


def test_seeded_ops_give_tensorflows_sequence():
    assert_same_sequence(Case(seeded_draws, [SHAPE], "dynamic"))


def test_empty_and_scalar_draws():
    for shape in ([], [0, 3]):
        check(
            lambda s: ops.TruncatedNormal(shape=s, dtype="float32", **SEEDS), np.int32(shape), shapes=SHAPES
        )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_unseeded_ops_differ_between_calls_and_forks():
    case = Case(lambda shape: tf.random.uniform(shape), [np.int32([8])], "static")
    function = case.compile()

    def draw():
        return next(iter(function(case.feeds).values())).tobytes()

    first = draw()
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, draw())
        os._exit(0)
    os.waitpid(child, 0)
    assert len({first, draw(), os.read(reader, 32)}) == 3
    os.close(reader)
    os.close(writer)


def exportable_draws(shape):
    return [
        tf.random.uniform(shape),
        tf.random.uniform(shape, dtype="float16"),
        tf.random.normal(shape, dtype="float64"),
        tf.random.truncated_normal(shape),
        tf.random.uniform(shape, -3, 4, "int32"),
        tf.random.categorical(LOGITS[1:], 20000)[0],
        tf.random.shuffle(tf.range(shape[0]))[:10000],
    ]


def other_draws(shape):
    bounds = [(-1, 0.5), (-np.inf, 3), (4, np.inf), (-9, -8.5), (-30, 30)]
    return [
        ops.RandomGamma(shape=shape, alpha=np.float32(0.4)),
        ops.RandomGamma(shape=shape, alpha=np.float64([7]), **SEEDS),
        ops.RandomPoissonV2(shape=shape, rate=np.float32([3.5])),
        ops.RandomPoissonV2(shape=shape, rate=40, dtype="float32"),
        *(
            ops.ParameterizedTruncatedNormal(
                shape=shape, means=0.5, stdevs=2.0, minvals=a * 1.0, maxvals=b * 1.0
            )
            for a, b in bounds
        ),
    ]


@pytest.mark.parametrize(
    ("build", "way"), [(exportable_draws, "tfthaw"), (exportable_draws, "exported"), (other_draws, "tfthaw")]
)
def test_distributions(build, way):
    case = Case(build, [np.int32([20000])], "static")
    for position, (got, want) in enumerate(zip(getattr(case, way)(), case.tensorflow(), strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        samples = np.sort(got, None), np.sort(want, None)
        ours, theirs = (np.searchsorted(s, np.concatenate(samples), "right") / s.size for s in samples)
        assert np.abs(ours - theirs).max() < 0.045, position  # chance reaches this once in 10**8 times


@pytest.mark.parametrize("seed", [np.int32([-1, 7]), np.int64([2**62, -9])])
def test_stateless(seed):
    def build(shape, seed):
        key, counter, algorithm = ops.StatelessRandomGetKeyCounterAlg(seed=seed)
        results = [key, counter, algorithm, *ops.StatelessRandomGetKeyCounter(seed=seed)]
        keyed = {"key": key, "counter": counter, "alg": ops.StatelessRandomGetAlg()}
        for version, source in (("", {"seed": seed}), ("V2", keyed)):
            for name in ("RandomUniform", "RandomNormal", "TruncatedNormal"):
                fill = getattr(ops, f"Stateless{name}{version}")
                results += [fill(shape=shape, dtype=dtype, **source) for dtype in FLOATS]
            for kind in (np.int32, np.int64):
                fill = getattr(ops, f"StatelessRandomUniformInt{version}")
                results.append(fill(shape=shape, minval=kind(-4), maxval=kind(1000), **source))
            fill = getattr(ops, f"StatelessRandomUniformFullInt{version}")
            results += [fill(shape=shape, dtype=dtype, **source) for dtype in ("int32", "uint32", "uint64")]
        carrying = np.uint64([2**64 - 3, 2**64 - 1])
        return [
            *results,
            ops.StatelessRandomUniformV2(shape=[40000], key=key, counter=carrying, alg=3),
            ops.StatelessMultinomial(logits=LOGITS, num_samples=9, seed=seed, output_dtype="int32"),
            ops.StatelessShuffle(value=sample("float32", 9, 2), **keyed),
        ]

    check(build, SHAPE, seed)


@pytest.mark.parametrize("count", [2, 3, 17, 70_000])
def test_stateless_shuffles(count):
    def build(x):
        return [tf.random.experimental.stateless_shuffle(x, [seed, 1]) for seed in range(8)]

    check(build, np.arange(count), shapes=["dynamic"])


def test_generator_variables_move_on():
    setup = []

    def build(shape):
        state = tf.Variable(np.int64([-2, 5, 77]))
        setup.append(state.initializer)
        tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, state.initializer)
        common = {"resource": state.handle, "algorithm": 1, "shape": shape}
        steps = [
            lambda: ops.RngReadAndSkip(resource=state.handle, alg=1, delta=np.uint64(3)),
            lambda: ops.StatefulUniform(**common),
            lambda: ops.RngSkip(resource=state.handle, algorithm=1, delta=2),
            lambda: ops.StatefulUniformInt(**common, minval=2, maxval=9),
            lambda: ops.StatefulUniformFullInt(**common),
            lambda: ops.StatefulStandardNormalV2(**common),
            lambda: ops.StatefulTruncatedNormal(**common),
        ]
        results = []
        for step in steps:
            with tf.control_dependencies(results[-1:]):
                results.append(step())
        return [result for result in results if tf.is_tensor(result)]

    assert_same_sequence(Case(build, [SHAPE], "dynamic"), setup)


def test_rejections():
    check_rejects(lambda shape: tf.random.uniform(shape), np.int32([2, -1]))
    check_rejects(
        lambda high: tf.random.uniform([2], 3, high, "int32"), np.int32(3), match="minval", export=False
    )
    check_rejects(
        lambda seed: ops.StatelessRandomNormal(shape=[2], seed=seed), np.int32([1, 2, 3]), match="seed"
    )
