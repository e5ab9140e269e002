"""Cost follows the model, not the requests. These tests count sessions and bytes, and time nothing."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import assert_same, sample
from support.saved import floats, module, save

import tfthaw
from tfthaw.compile import compiler
from tfthaw.runtime import sessions

KERNEL = sample("float32", 64, 32) / 8
PATIENCE = 60  # seconds; only a failing test waits so long


@pytest.fixture
def opened(monkeypatch):
    """For each new session: whether it has threads or weights, and weak references to it and them."""
    found, create = [], sessions.create_session

    def record(model, weights, settings, **options):
        session = create(model, weights, settings, **options)
        has_threads = session.get_session_options().intra_op_num_threads != 1
        found.append((has_threads or bool(weights), [*map(weakref.ref, [session, *weights.values()])]))
        return session

    monkeypatch.setattr(sessions, "create_session", record)
    return found


def with_kernel(folder, compute, *specs):
    holder = module(w=tf.Variable(KERNEL, name="w"))
    model = tfthaw.load(save(folder, holder, f=(lambda *xs: compute(holder.w, *xs), *specs)))
    return model.compile(threads=2)


def ints(*shape, name="ids"):
    return tf.TensorSpec(shape, tf.int32, name)


def image_of(w, x):
    return tf.nn.max_pool2d(
        tf.nn.relu(tf.nn.conv2d(x, tf.reshape(w, [2, 2, 16, 32]), 1, "SAME")), 2, 2, "SAME"
    )


def with_nan(x):
    x.flat[x.size // 2] = np.nan
    return x


STREAMS = {
    "deferred product": (
        lambda w, x: tf.matmul(tf.squeeze(x), w) + 1,
        [floats(None, 1, 64)],
        [[sample("float32", n, 1, 64)] for n in range(2, 80)],
    ),
    "deferred transposes": (
        lambda w, x: tf.transpose(tf.cumsum(tf.transpose(tf.squeeze(x)))) @ w,
        [floats(None, None, 64)],
        [[sample("float32", a, b, 64)] for a, b in product(range(2, 8), range(1, 7))],
    ),
    "axis of the run": (
        lambda w, x, axis: tf.reduce_sum(x @ w, axis),
        [floats(None, None, 64), ints()],
        [[sample("float32", n, 3, 64), np.int32(n % 3)] for n in range(1, 40)],
    ),
    "empty lists": (
        lambda w, ids, x: (tf.reduce_sum(tf.gather(tf.transpose(w), ids), 1) + x) @ w,
        [ints(None, None), floats(None, 64)],
        [[np.ones((n, k), "int32"), sample("float32", n, 64)] for n, k in product(range(9), (1, 0))],
    ),
    "empty reshape": (
        lambda w, x: tf.reshape(x @ w, [tf.shape(x)[0], -1]),
        [floats(None, None, 64)],
        [[sample("float32", *shape, 64)] for n in range(1, 9) for shape in ((n, n), (0, n), (n, 0))],
    ),
    "top of nothing": (
        lambda w, x: tf.math.top_k(tf.reshape(x @ w, [tf.shape(x)[0], -1, 4]), tf.shape(x)[0]).values,
        [floats(None, 64)],
        [[sample("float32", n, 64)] for n in (2, 0, 3, 0)],
    ),
    "empty and NaN images": (
        image_of,
        [floats(None, None, None, 16)],
        [
            [x]
            for n in range(2, 9)
            for x in (sample("float32", 0, n, n, 16), with_nan(sample("float32", 1, n, n, 16)))
        ],
    ),
}


@pytest.mark.parametrize("name", STREAMS)
def test_after_the_first_call_no_shape_adds_threads_or_weights(tmp_path, opened, name):
    compute, specs, calls = STREAMS[name]
    predict = with_kernel(tmp_path, compute, *specs)
    for position, arrays in enumerate(calls):
        got = predict({spec.name: array for spec, array in zip(specs, arrays, strict=True)})["output_0"]
        assert_same(got, compute(tf.constant(KERNEL), *arrays).numpy(), 1e-4)
        if position == 0:
            opened.clear()
    assert not any(is_costly for is_costly, _ in opened)
    assert len(opened) < 16


def test_all_ranks_but_the_first_share_one_variant(tmp_path, opened):
    predict = with_kernel(tmp_path, lambda w, x: tf.tanh(tf.matmul(x, w)), tf.TensorSpec(None, name="x"))
    with pytest.raises(tfthaw.ExecutionError):
        predict(np.float32(1))
    opened.clear()
    for rank in [2, 3, 4, 5, 6, 7] * 2:
        x = sample("float32", *[2] * (rank - 1), 64)
        assert_same(predict(x)["output_0"], np.tanh(x @ KERNEL), 1e-4)
    assert sum(is_costly for is_costly, _ in opened) == 2


def test_a_rejected_request_adds_no_threads_or_weights(tmp_path, opened):
    predict = with_kernel(tmp_path, lambda w, ids: tf.gather(w, ids) @ tf.transpose(w), ints(None))
    opened.clear()
    for ids, message in (([-1], "negative"), ([64], r"node '.*': index 64 is not in \[0, 64\)")):
        with pytest.raises(tfthaw.ExecutionError, match=message):
            predict(ids)
    assert not any(is_costly for is_costly, _ in opened)


@contextmanager
def no_garbage_collection():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.mark.parametrize("name", STREAMS)
def test_a_dropped_function_frees_its_sessions_and_weights_at_once(tmp_path, opened, name):
    compute, specs, calls = STREAMS[name]
    with no_garbage_collection():
        predict = with_kernel(tmp_path, compute, *specs)
        for arrays in calls[:4]:
            predict({spec.name: array for spec, array in zip(specs, arrays, strict=True)})
        del predict
        held = [reference for is_costly, references in opened if is_costly for reference in references]
        assert held
        assert not [reference() for reference in held if reference() is not None]


def test_calls_and_garbage_collection_go_on_while_another_function_compiles(tmp_path, monkeypatch):
    holder = module(count=tf.Variable(0.0), scale=tf.Variable(2.0))
    signatures = {
        "add": (holder.count.assign_add, floats()),
        "scale": (lambda x: x * holder.scale, floats(None)),
    }
    model = tfthaw.load(save(tmp_path, holder, **signatures))
    add, scale = model.compile("add"), model.compile("scale")
    lowering, may_end, optimize = threading.Event(), threading.Event(), compiler.optimize

    def slowly(*arguments):
        lowering.set()
        assert may_end.wait(PATIENCE)
        optimize(*arguments)

    monkeypatch.setattr(compiler, "optimize", slowly)
    with ThreadPoolExecutor(1) as pool:
        compiled = pool.submit(model.compile, "scale")
        assert lowering.wait(PATIENCE)
        assert gc.isenabled()
        assert add(1.0)["output_0"] == 1
        for x in ([1.0], [], [np.nan]):
            assert_same(scale(x)["output_0"], np.float32(x) * 2)
        may_end.set()
        compiled.result()


ROWS, WIDTH = 20_000, 32
UPDATES = {
    **{
        name: lambda v, ids, new, name=name: getattr(v, name)(tf.IndexedSlices(new, ids))
        for name in (f"scatter_{kind}" for kind in ("update", "add", "sub", "mul", "div", "min", "max"))
    },
    **{
        name: lambda v, ids, new, name=name: getattr(v, name)(ids[:, None], new)
        for name in (f"scatter_nd_{kind}" for kind in ("update", "add", "sub", "min", "max"))
    },
    "elements": lambda v, ids, new: v.scatter_nd_add(tf.stack([ids, ids], 1), new[:, 0]),
    "slice": lambda v, ids, new: v[ids[0] : ids[0] + 3].assign(new),
    "row": lambda v, ids, new: v[ids[0], None, ::-1].assign(new[:1]),
    "from its rows": lambda v, ids, new: v.scatter_sub(tf.IndexedSlices(tf.gather(v, ids) * new, ids)),
    "unknown rank": lambda v, ids, new: v.scatter_add(tf.IndexedSlices(new, tf.squeeze(ids))),
    "in a branch": lambda v, ids, new: tf.cond(
        ids[0] > 0, lambda: v.scatter_add(tf.IndexedSlices(new, ids))[0, 0], lambda: 0.0
    ),
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    holder = module(v=tf.Variable(sample("float32", ROWS, WIDTH), name="v"))

    def step(update, ids, new):
        before = tf.tanh(tf.gather(holder.v, ids))
        update(holder.v, ids, new)
        return {"before": before, "after": tf.gather(holder.v, ids)}

    def keep_old(ids, new):
        old = holder.v.read_value()
        holder.v.scatter_update(tf.IndexedSlices(new, ids))
        return tf.gather(old, ids + tf.cast(holder.v[0, 0] * 0, tf.int32))

    specs = ints(None), floats(None, WIDTH, name="new")
    signatures = {name: (lambda *xs, u=update: step(u, *xs), *specs) for name, update in UPDATES.items()}
    others = {"keep old": (keep_old, *specs), "all": (holder.v.read_value,)}
    return save(tmp_path_factory.mktemp("table"), holder, **signatures, **others)


@pytest.fixture(scope="module")
def in_tensorflow(table):
    return tf.saved_model.load(str(table))


@pytest.mark.parametrize("name", UPDATES)
def test_updating_a_few_rows_does_not_copy_the_table(table, in_tensorflow, name):
    model = tfthaw.load(table)
    in_tensorflow.v.assign(model.variables["v"].value)
    update = model.compile(name)
    for call in range(3):
        feeds = {
            "ids": np.int32([5, 1, 9 if "update" in name else 5]),
            "new": sample("float32", 3, WIDTH, seed=call),
        }
        tracemalloc.start()
        got, peak = update(feeds), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert call == 0 or peak < ROWS * WIDTH  # a quarter of the table
        for key, want in in_tensorflow.signatures[name](**feeds).items():
            assert_same(got[key], want.numpy())
    assert_same(model.variables["v"].value, in_tensorflow.v.numpy())


def test_an_update_leaves_alone_what_was_read_before(table):
    model, ids = tfthaw.load(table), np.int32([1, 2])
    variable, read, update = model.variables["v"], model.compile("all"), model.compile("keep old")
    stored = variable.value
    for number in range(1, 4):
        wanted = variable.value
        held = [variable.view()[:3], read()["output_0"], np.asarray(variable)][number - 1]
        old = update(ids=ids, new=np.full((2, WIDTH), number))["output_0"]
        assert_same(old, wanted[ids])
        assert_same(held[:3], wanted[:3])
        assert (read()["output_0"][ids] == number).all()
    assert_same(model.checkpoint[variable.keys[0]], stored)


def test_a_bad_index_changes_no_row(table):
    model = tfthaw.load(table)
    update, new = model.compile("scatter_add"), np.ones((2, WIDTH))
    update(ids=[1, 2], new=new)
    before = model.variables["v"].value
    with pytest.raises(tfthaw.ExecutionError, match=f"index {ROWS} is not in"):
        update(ids=[1, ROWS], new=new)
    assert_same(model.variables["v"].value, before)


def test_readers_on_other_threads_see_whole_updates(table):
    model, ids = tfthaw.load(table), np.arange(0, ROWS, 10, dtype="int32")
    update, read = model.compile("scatter_update"), model.compile("all")

    def write(number):
        update(ids=ids, new=np.full((len(ids), WIDTH), number, "float32"))

    def work(number):
        if number % 3:
            return write(number)
        seen = read()["output_0"] if number % 2 else model.variables["v"].value
        assert len(np.unique(seen[ids])) == 1
        return None

    write(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(150)))
