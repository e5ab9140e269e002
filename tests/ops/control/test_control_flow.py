"""Branches and loops: as TF2's functions, as TF1's Switch and Merge, and lowered from one to the other."""

import random
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops, tf1_control_flow
from support.oracle import Case, assert_same, check, check_rejects, sample
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfthaw

raw = tf.raw_ops
X = sample("float32", 3, 2)


@pytest.fixture(params=["functional", "frames", "lowered"])
def form(request):
    """Turns a function that builds a graph into one that builds it in this form."""

    def convert(build):
        def lowered(*inputs):
            specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs]
            traced = tf.function(build, autograph=False).get_concrete_function(*specs)
            result = convert_variables_to_constants_v2(traced, lower_control_flow=True)
            fed = {old.name: new for old, new in zip(result.inputs, inputs, strict=True)}
            return tf.graph_util.import_graph_def(
                result.graph.as_graph_def(), fed, [t.name for t in result.outputs]
            )

        return lowered if request.param == "lowered" else build

    with tf1_control_flow() if request.param == "frames" else nullcontext():
        yield convert


def check_each(build, x, numbers, export=True):
    """One graph, compiled once, for several values of its second input."""
    case = Case(build, [x, np.int32(0)], "dynamic")
    compiled = case.compile()
    for number in numbers:
        case.feeds["input1:0"] = np.array(number, np.int32)
        ways = [compiled(case.feeds).values(), *([case.exported()] if export else [])]
        wanted = case.tensorflow()
        for results in ways:
            for position, (got, want) in enumerate(zip(results, wanted, strict=True)):
                assert_same(got, want, label=f"output {position} for {number}")


def repeat(count, step, *initial, shapes=None, start=0):
    invariants = shapes and tuple(tf.TensorShape(shape) for shape in ([], *shapes))
    body = lambda i, *values: (i + 1, *step(i, *values))  # noqa: E731
    return tf.while_loop(lambda i, *_: i < count, body, (start, *initial), invariants)


def branches(x, n):
    nested = tf.cond(n > 0, lambda: tf.cond(n > 2, lambda: x[:1], lambda: x * 2), lambda: tf.zeros([5, 1]))
    passed_on = tf.cond(n > 0, lambda: (x, 1), lambda: (x, n))
    only_if_valid = tf.cond(n < 3, lambda: tf.gather(x, n), lambda: x[0])
    return nested, passed_on, only_if_valid


def one_predicate_many_times(x, n):
    positive = n > 0
    for factor in (2.0, 3.0):
        x = tf.cond(positive, lambda x=x, k=factor: x * k, lambda x=x: x + 1) - 1
    again = tf.cond(
        positive,
        lambda: tf.cond(positive, lambda: x, lambda: -x),
        lambda: tf.cond(positive, lambda: x * 5, lambda: x * 7),
    )
    return x, again


def cases(x, n):
    indexed = tf.switch_case(n - 1, [lambda: x, lambda: -x, lambda: x[1:]])
    return indexed, tf.case([(n > 2, lambda: x * 2), (n > 0, lambda: x * 3)], lambda: x)


def growing(x, n):
    return repeat(n, lambda i, a, b: (tf.concat([a, b], 0), a), x, x[:1], shapes=[[None, None]] * 2)


def swapping(x, n):
    return repeat(n, lambda i, a, b, c, d: (b, a, c, x * 2), x, -x, x, x)


def nested(x, n):
    def inner(i, a):
        return repeat(i, lambda j, b: [tf.cond(j % 2 > 0, lambda: b + x, lambda: b * 0.5)], a)[1:]

    return tf.cond(n > 0, lambda: repeat(n, inner, x)[1], lambda: x)


def until(x, n):
    def holds(total, steps):
        return tf.cond(steps < 20, lambda: total < tf.cast(n, tf.float32) * 9, lambda: False)

    return tf.while_loop(holds, lambda total, steps: (total + tf.reduce_max(x), steps + 1), (0.0, 0))


def counters(x, n):
    def loop(holds, step, start, **options):
        return tf.while_loop(lambda i, _: holds(i), lambda i, a: (step(i), a + 1), (start, x), **options)

    return [
        loop(lambda i: i <= n, lambda i: i + 1, 1),
        loop(lambda i: i + 1 < 2, lambda i: 1 + i, -n),
        loop(lambda i: i < n, lambda i: i + 2, 0),
        loop(lambda i: i > 0, lambda i: i - 1, n),
        loop(lambda i: i < n, lambda i: i + 1, 0, maximum_iterations=2),
        loop(lambda i: i < n - i, lambda i: i + 1, 0),
    ]


def first_test_differs(x, n):
    flagged = tf.while_loop(lambda i, go: go, lambda i, go: (i + 1, i + 1 < 3), (0, n > 0))
    moved = tf.while_loop(lambda i, end: i < end, lambda i, end: (i + 1, n - 1), (0, 1))
    return flagged[0], moved[0], tf.while_loop(lambda i, j: j < 3, lambda i, j: (i + 1, i + 1), (0, n))[0]


def fails_only_if_it_runs(x, n):
    return repeat(n, lambda i, a: [a + tf.gather(x, 9 - 9 * tf.minimum(n, 1))], x[0])


def functional(x, n):
    mapped = tf.map_fn(lambda row: tf.map_fn(lambda item: item * tf.cast(n, tf.float32), row), x)
    pairs = tf.map_fn(lambda pair: pair[0] - pair[1], (x, x[::-1]), fn_output_signature=tf.float32)
    scanned = tf.scan(lambda a, row: a * 0.5 + row, x, reverse=True)
    return mapped, pairs, scanned, tf.foldl(lambda a, row: a - row, x), tf.foldr(lambda a, row: a - row, x)


def arrays(x, n):
    def step(i, numbers, pieces):
        numbers = numbers.write(i, numbers.read(i - 1) + i)
        return numbers, tf.cond(i > 1, lambda: pieces.write(i, x[:i]), lambda: pieces.write(i, -x))

    numbers = tf.TensorArray(tf.int32, 0, dynamic_size=True, clear_after_read=False).write(0, n)
    pieces = tf.TensorArray(tf.float32, 1, dynamic_size=True, infer_shape=False).write(0, x)
    _, numbers, pieces = repeat(n, step, numbers, pieces, start=1)
    return numbers.stack(), numbers.size(), pieces.concat()


@pytest.mark.parametrize(
    "build",
    [
        *(branches, one_predicate_many_times, cases, growing, swapping, nested, until, counters),
        *(first_test_differs, fails_only_if_it_runs, functional, arrays),
    ],
)
def test_against_tensorflow(form, build):
    check_each(form(build), X, [0, 1, 4])


def random_program(seed, x, n):
    """Nested branches, loops and arrays over two vectors, of which the second may change its length."""
    pick = random.Random(seed)
    shared = n > 1

    def program(depth):
        kind = (
            pick.choice(["plain", "branch", "branch", "case", "loop", "loop", "array"]) if depth else "plain"
        )
        k, flavour = pick.randrange(3), pick.randrange(5)
        parts = [] if kind == "plain" else [program(depth - 1) for _ in range(3)]

        def plain(i, a, b):
            grown = tf.concat([b[-3:], a[:k]], 0)
            return [(a * 0.5 + k, b), (x[k], grown), (a, b[1:]), (a - tf.reduce_sum(b) / 9, a), (a, b)][
                flavour
            ]

        def branch(i, a, b):
            predicate = [shared, i > k, a[0] > 0, tf.size(b) > k, tf.constant(k > 0)][flavour]
            return parts[2](i, *tf.cond(predicate, lambda: parts[0](i, a, b), lambda: parts[1](i, a, b)))

        def case(i, a, b):
            return tf.switch_case(i - k, [partial(part, i, a, b) for part in parts])

        def loop(i, a, b):
            count = [n, i, k, tf.minimum(tf.size(b), 3), n - i][flavour]
            return parts[1](i, *repeat(count, parts[0], a, b, shapes=[[None]] * 2, start=k // 2)[1:])

        def array(i, a, b):
            def step(j, a, b, rows):
                a, b = parts[0](j, a, b)
                return a, b, rows.write(j if flavour % 2 else k - j, a)

            rows = tf.TensorArray(tf.float32, k + 1, clear_after_read=False, infer_shape=False)
            _, a, b, rows = repeat(k + 1, step, a, b, rows, shapes=[[None], [None], None])
            return tf.reshape(rows.read(k // 2), [-1]), tf.reshape(rows.stack(), [-1])

        return {"plain": plain, "branch": branch, "case": case, "loop": loop, "array": array}[kind]

    return program(3)(n, x[0], x[1])


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(s, marks=pytest.mark.slow) for s in range(3, 30))]
)
def test_random_programs(form, seed):
    check_each(form(partial(random_program, seed)), X, [0, 3])


def test_mapping_stays_in_onnx(form):
    with optimized_ops() as ops:
        check(form(lambda x: tf.map_fn(tf.nn.softmax, x)), X)
    assert ops["Loop"] and not any(name.startswith("List") for name in ops)


def test_host_steps_inside(form):
    def build(words, n):
        mapped = tf.map_fn(lambda word: tf.cond(n > 0, lambda: word + "!", lambda: word), words)
        return mapped, repeat(n, lambda i, text: [text + tf.strings.as_string(i)], words)

    check_each(form(build), sample("string", 4), [0, 3], export=False)


def test_assertions_inside(form):
    def build(x, n):
        def step(i, a):
            with tf.control_dependencies([tf.Assert(i < 2, ["step", i])]):
                return [a + 1]

        return tf.cond(n < 9, lambda: repeat(n, step, x)[1], lambda: x)

    check_each(form(build), X, [0, 2, 9])
    check_rejects(form(build), X, np.int32(3), match=r"\[step\] \[2\]")


@pytest.mark.parametrize("form", ["functional", "frames"], indirect=True)
def test_variables_and_tables_inside(form):
    def build(x, n):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([0, 2], [5, 7]), 1)
        total = raw.VarHandleOp(dtype=tf.int32, shape=[], shared_name="total")

        def add(amount):
            with tf.control_dependencies([raw.AssignAddVariableOp(resource=total, value=amount)]):
                return raw.ReadVariableOp(resource=total, dtype=tf.int32)

        def step(i, seen):
            with tf.control_dependencies([seen]):
                return [seen + tf.cond(i % 3 < 2, lambda: add(table.lookup(i)), lambda: 0)]

        with tf.control_dependencies([raw.AssignVariableOp(resource=total, value=n)]):
            _, seen = repeat(n, step, tf.identity(0))
        with tf.control_dependencies([seen]):
            return seen, add(1)

    check_each(form(build), X, [0, 5], export=False)


def test_the_truth_of_any_tensor():
    def build(x):
        functions = [tf.function(lambda k=k: tf.constant(k)).get_concrete_function() for k in (1, 2)]
        for function in functions:
            function.add_to_graph()
        return raw.If(cond=x, input=[], Tout=[tf.int32], then_branch=functions[0], else_branch=functions[1])

    for x in (np.float32(0), np.float32([0]), np.int32([]), np.array(b"", object), np.int64(3)):
        check(build, x, shapes=["dynamic", "unranked"])


def test_the_index_of_a_merge():
    def build(x, n):
        if_false, if_true = raw.Switch(data=x, pred=n > 0)
        return raw.Merge(inputs=[if_true * 2, if_false]), raw.Merge(inputs=[if_false, if_true])

    check_each(build, X, [0, 1])


def test_a_merge_of_nested_switches():
    def build(x, n):
        low, high = raw.Switch(data=x, pred=n > 0)
        middle, top = raw.Switch(data=high, pred=n > 2)
        return raw.Merge(inputs=[top * 3, low, middle * 2])

    check_each(build, X, [0, 1, 4])


def test_a_dead_output():
    case = Case(lambda x, taken: raw.Switch(data=x, pred=taken)[1] * 2, [X, np.True_], "dynamic")
    assert_same(case.tfthaw()[0], X * 2)
    case.feeds["input1:0"] = np.array(False)
    with pytest.raises(tfthaw.ExecutionError, match="not taken"):
        case.tfthaw()
