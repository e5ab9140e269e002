"""TensorList, TensorArray, Stack and Optional ops."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops, tf1_control_flow
from support.oracle import SHAPES, Case, assert_same, check, check_refuses, check_rejects, sample

raw = tf.raw_ops
F32 = {"element_dtype": tf.float32}
X = sample("float32", 4, 3)


def reserve(count, shape=-1, dtype=tf.float32):
    return raw.TensorListReserve(element_shape=shape, num_elements=count, element_dtype=dtype)


def from_tensor(x, shape=-1):
    return raw.TensorListFromTensor(tensor=x, element_shape=shape)


def put(items, index, item, grow=False):
    return raw.TensorListSetItem(
        input_handle=items, index=index, item=item, resize_if_index_out_of_bounds=grow
    )


def get(items, index, shape=-1, dtype=tf.float32):
    return raw.TensorListGetItem(input_handle=items, index=index, element_shape=shape, element_dtype=dtype)


def stack(items, shape=-1, dtype=tf.float32, count=-1):
    return raw.TensorListStack(
        input_handle=items, element_shape=shape, element_dtype=dtype, num_elements=count
    )


def empty(shape=-1, capacity=-1):
    return raw.EmptyTensorList(element_shape=shape, max_num_elements=capacity, **F32)


def push(items, item):
    return raw.TensorListPushBack(input_handle=items, tensor=item)


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "string", "complex64"])
def test_writing_leaves_earlier_versions_alone(dtype):
    def build(x, i):
        first = from_tensor(x)
        second = put(put(first, i, x[0]), 6, x[1], grow=True)
        lengths = [raw.TensorListLength(input_handle=items) for items in (first, second)]
        gathered = raw.TensorListGather(
            input_handle=second, indices=[i, 5, 0], element_shape=-1, element_dtype=x.dtype
        )
        read = [get(items, at, dtype=x.dtype) for items, at in [(first, i), (second, i), (second, 4)]]
        return stack(first, dtype=x.dtype), stack(second, dtype=x.dtype, count=7), gathered, read, lengths

    is_plain = dtype not in ("string", "complex64")
    check(build, sample(dtype, 4, 3), np.int32(2), shapes=SHAPES, export=is_plain)


def test_unset_and_empty():
    def build(x, n):
        return [
            stack(reserve(n, [2, 3])),
            stack(reserve(n, [-1, 3]), [2, -1]),
            stack(reserve(n - 3, [2])),
            get(reserve(n), 1, [2]),
            stack(put(reserve(n), 1, x)),
            stack(
                raw.TensorListResize(
                    input_handle=raw.TensorListResize(input_handle=from_tensor(x), size=1), size=n
                )
            ),
            raw.TensorListElementShape(input_handle=reserve(n, [-1, 3]), shape_type=tf.int64),
        ]

    check(build, X, np.int32(3), export=True)


def test_push_and_pop():
    def build(x):
        items, top = raw.TensorListPopBack(
            input_handle=push(push(empty(), x[0]), x[1, :2]), element_shape=-1, **F32
        )
        return top, stack(push(items, x[2]))

    check(build, X, export=True)


def test_scatter():
    def build(x, at):
        scattered = raw.TensorListScatter(tensor=x, indices=at, element_shape=[3])
        return [
            stack(scattered),
            stack(raw.TensorListScatterV2(tensor=x, indices=at, element_shape=-1, num_elements=8)),
            stack(raw.TensorListScatterV2(tensor=x, indices=at, element_shape=-1, num_elements=-1)),
            stack(raw.TensorListScatterIntoExistingList(input_handle=scattered, tensor=-x, indices=at + 1)),
        ]

    check(build, X, np.int32([5, 0, 2, 1]), export=True)


def test_split_and_concat():
    def build(x, lengths):
        items = raw.TensorListSplit(tensor=x, element_shape=[-1, 3], lengths=lengths)
        partly_set = put(reserve(3, [-1, 3]), 1, x)
        return [
            get(items, 0),
            get(items, 1),
            raw.TensorListConcat(input_handle=put(items, 1, x), **F32),
            raw.TensorListConcatV2(input_handle=partly_set, element_shape=-1, leading_dims=lengths, **F32),
            raw.TensorListConcat(input_handle=put(reserve(3), 1, x), **F32),
            raw.TensorListConcat(input_handle=empty([-1, 3]), element_shape=[None, 3], **F32),
        ]

    check(build, X, np.int64([3, 0, 1]), export=True)


def test_batches_of_lists_and_zeros():
    def build(x):
        batch = tf.stack([from_tensor(x), from_tensor(x[:1])])
        pushed = raw.TensorListPushBackBatch(input_handles=batch, tensor=x[2:])
        joined = raw.TensorListConcatLists(input_a=batch, input_b=pushed, **F32)
        return [stack(items) for items in (*tf.unstack(joined), raw.ZerosLike(x=from_tensor(x)))]

    check(build, X)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: get(from_tensor(x), n),
        lambda x, n: stack(reserve(-n, [1])),
        lambda x, n: stack(put(reserve(n), n, x)),
        lambda x, n: stack(from_tensor(x, [n])),
        lambda x, n: stack(from_tensor(x), count=3),
        lambda x, n: raw.TensorListPopBack(input_handle=reserve(n - 4), element_shape=[1], **F32)[1],
        lambda x, n: stack(raw.TensorListScatter(tensor=x, indices=[0, 1, 2, -n], element_shape=-1)),
        lambda x, n: stack(
            raw.TensorListScatterV2(tensor=x, indices=[0, 1, 2, n], element_shape=-1, num_elements=4)
        ),
        lambda x, n: stack(raw.TensorListSplit(tensor=x, element_shape=-1, lengths=[1, 1])),
    ],
)
def test_bad_lists(build):
    check_rejects(build, X, np.int32(4))


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: get(reserve(n), 0),
        lambda x, n: stack(put(reserve(n, [5, -1]), 0, x)),
        lambda x, n: stack(put(from_tensor(x), 0, x[0, :1])),
        lambda x, n: stack(push(push(empty(capacity=n - 3), x), x)),
    ],
)
def test_bad_elements(build):
    check_rejects(build, X, np.int32(4), export=False)


def test_a_negative_index_does_not_wrap():
    gather = raw.TensorListGather
    check_rejects(
        lambda x, i: gather(input_handle=from_tensor(x), indices=i, element_shape=-1, **F32),
        X,
        np.int32([-1]),
    )


def fill(x, count, reserved, grow=False, index=lambda i: i, item=lambda row, i: row * 2):
    def step(i, items):
        return i + 1, put(items, index(i), item(get(from_tensor(x), i), i), grow)

    return tf.while_loop(lambda i, _: i < count, step, [0, reserve(reserved, [-1])])[1]


@pytest.mark.parametrize(
    ("count", "reserved", "grow"), [(4, 4, False), (2, 5, False), (3, 1, True), (0, 2, False)]
)
def test_lists_filled_in_order_become_scan_outputs(count, reserved, grow):
    with optimized_ops() as ops:
        check(
            lambda x, n, m: stack(fill(x, n, m, grow), [3]),
            X,
            np.int32(count),
            np.int32(reserved),
            export=True,
        )
    assert ops["Loop"] and not any(name.startswith("List") for name in ops)


@pytest.mark.parametrize("count", [0, 3])
def test_a_list_that_keeps_the_last_item(count):
    check(lambda x, n: stack(fill(x, n, 1, index=lambda i: 0), [3]), X, np.int32(count), export=True)


def test_a_loop_cannot_write_past_the_end():
    check_rejects(lambda x, n: stack(fill(x, n, n - 1)), X, np.int32(3), match="out of range")


def test_lists_filled_in_other_ways():
    def build(x, n):
        growing = fill(x, n, n, item=lambda row, i: row[:i])
        backwards = fill(x, n, n, index=lambda i: n - 1 - i)
        pushed = tf.while_loop(lambda i, _: i < n, lambda i, items: (i + 1, push(items, x[i])), [0, empty()])[
            1
        ]
        chosen = tf.cond(n > 2, lambda: put(backwards, 0, x[0]), lambda: backwards)
        return (
            raw.TensorListConcat(input_handle=growing, **F32),
            get(growing, 1),
            stack(pushed),
            stack(chosen),
        )

    check(build, X, np.int32(4), export=True)


def test_long_lists():
    def build(n):
        def step(i, items):
            return i + 1, put(items, i * 257, get(items, (i - 1) * 257) + 1)

        return get(tf.while_loop(lambda i, _: i < n, step, [1, reserve(70_000, [1])])[1], 257 * 270)

    check(build, np.int32(271), shapes=["static"])


def use_tensor_arrays(version, x, n):
    tf.graph_util.import_graph_def(
        tf.compat.v1.GraphDef(versions={"producer": 15 if version != "V3" else 999})
    )

    def call(name, **arguments):
        return getattr(raw, f"TensorArray{name}{version}")(**arguments)

    def array(size, **attrs):
        made = call("", size=size, dtype=tf.float32, clear_after_read=False, **attrs)
        return made if version == "V3" else (made, tf.constant(0.0))

    h, flow = array(n, dynamic_size=True, element_shape=[3])
    flow = call("Scatter", handle=h, indices=[3, 1, 0, 2], value=x, flow_in=flow)
    flow = call("Write", handle=h, index=5, value=x[0], flow_in=flow)
    results = [
        call("Size", handle=h, flow_in=flow),
        call("Read", handle=h, index=n + 2, flow_in=flow, dtype=tf.float32),
        call("Gather", handle=h, indices=[5, 1], flow_in=flow, dtype=tf.float32),
    ]
    with tf.control_dependencies(results), tf.control_dependencies([call("Close", handle=h)]):
        results = tf.identity_n(results)

    h, flow = array(2)
    flow = call("Split", handle=h, value=x, lengths=np.int64([1, 3]), flow_in=flow)
    results += call("Concat", handle=h, flow_in=flow, dtype=tf.float32)

    def step(i, flow):
        written = lambda: call("Write", handle=h, index=i, value=x[i], flow_in=flow)  # noqa: E731
        return i + 1, tf.cond(i > 0, written, lambda: flow)

    h, flow = array(n, element_shape=[3])
    _, flow = tf.while_loop(lambda i, _: i < n, step, [0, flow], [tf.TensorShape(None)] * 2)
    results.append(call("Gather", handle=h, indices=[1, 0], flow_in=flow, dtype=tf.float32))
    if version:
        return *results, x
    h, flow = array(4)
    flow = call("Unpack", handle=h, value=x, flow_in=flow)
    return *results, call("Pack", handle=h, flow_in=flow, dtype=tf.float32)


@pytest.mark.parametrize("version", ["", "V2", "V3"])
def test_tensor_arrays(version):
    """TensorFlow runs only V3 now. It builds the others in a graph that claims to be old."""
    with tf1_control_flow():
        wanted = Case(partial(use_tensor_arrays, "V3"), [X, np.int32(2)], "dynamic").tensorflow()
        case = Case(partial(use_tensor_arrays, version), [X, np.int32(2)], "dynamic")
    for results in (case.tfthaw(), case.exported()):
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, want)


def test_a_control_edge_orders_a_write_before_a_read():
    def build(x):
        h, flow = raw.TensorArrayV3(size=2, dtype=tf.float32, element_shape=[3])
        writes = [raw.TensorArrayWriteV3(handle=h, index=i, value=x[i], flow_in=flow) for i in range(2)]
        with tf.control_dependencies(writes):
            return raw.TensorArrayGatherV3(handle=h, indices=[1, 0], flow_in=flow, dtype=tf.float32), writes

    check(build, X, export=True)


def test_an_element_is_written_once():
    def build(x):
        h, flow = raw.TensorArrayV3(size=2, dtype=tf.float32)
        for _ in range(2):
            flow = raw.TensorArrayWriteV3(handle=h, index=0, value=x, flow_in=flow)
        return raw.TensorArrayReadV3(handle=h, index=0, flow_in=flow, dtype=tf.float32)

    check_rejects(build, X, match="already", export=False)


@pytest.mark.parametrize("version", ["", "V2"])
def test_stacks(version):
    def build(x, pops=2):
        h = raw.StackV2(max_size=-1, elem_type=tf.float32) if version else raw.Stack(elem_type=tf.float32)
        steps = [
            ("Push", {"elem": x}),
            ("Push", {"elem": x[0]}),
            *[("Pop", {"elem_type": tf.float32})] * pops,
        ]
        results = []
        for name, arguments in [*steps, ("Close", {})]:
            with tf.control_dependencies(results):
                results.append(getattr(raw, f"Stack{name}{version}")(handle=h, **arguments))
        with tf.control_dependencies(results):
            return tf.identity_n(results[:-1])

    check(build, X)
    check_rejects(lambda x: build(x, pops=3), X, match="empty")


def test_optionals():
    def optional(x, has):
        return tf.cond(has, lambda: raw.OptionalFromValue(components=[x, has]), raw.OptionalNone)

    def value(x, has):
        types, shapes = [tf.float32, tf.bool], [[None, 3], []]
        return raw.OptionalGetValue(optional=optional(x, has), output_types=types, output_shapes=shapes)

    check(lambda x, has: (value(x, has), raw.OptionalHasValue(optional=optional(x, ~has))), X, np.True_)
    check_rejects(value, X, np.False_, match="no value")


def test_tensor_array_writes_that_only_a_control_edge_orders():
    def array_and_write(x):
        handle, flow = tf.raw_ops.TensorArrayV3(
            size=1, dtype=tf.float32, element_shape=[], clear_after_read=False
        )
        return (
            lambda: tf.raw_ops.TensorArrayReadV3(handle=handle, index=0, flow_in=flow, dtype=tf.float32),
            lambda: tf.raw_ops.TensorArrayWriteV3(handle=handle, index=0, value=x, flow_in=flow),
        )

    def read_in_branch(x):
        read, write = array_and_write(x)
        with tf.control_dependencies([write()]):
            return tf.cond(x > 0, read, lambda: -x)

    def write_in_branch(x):
        read, write = array_and_write(x)
        with tf.control_dependencies([tf.cond(x > 0, write, lambda: 0.0)]):
            return read()

    check(read_in_branch, np.float32(3))
    check_refuses(write_in_branch, np.float32(3), match="leaves out writes")
