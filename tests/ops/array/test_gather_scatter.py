import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, check, check_rejects, sample

raw = tf.raw_ops
X = sample("float32", 3, 4, 5)
INDICES = np.int32([[2, 0], [1, 1], [2, 0]])
ND_KINDS = ("Update", "Add", "Sub", "Min", "Max")


@pytest.mark.parametrize("dtype", ["float32", "int8", "string"])
@pytest.mark.parametrize("indices", [INDICES, INDICES[:, :0].astype(np.int64)], ids=["some", "none"])
def test_gather(dtype, indices):
    def build(x, i):
        i = tf.ensure_shape(i, [None, indices.shape[1]])
        deep = tf.tile(i[:, None], [1, 4, 1])
        return [
            raw.Gather(params=x, indices=i),
            *(raw.GatherV2(params=x, indices=i, axis=axis) for axis in (0, 1, -1)),
            *(raw.GatherV2(params=x, indices=i, axis=axis, batch_dims=1) for axis in (1, 2)),
            raw.GatherV2(params=x, indices=deep, axis=2, batch_dims=-1),
            raw.GatherV2(params=x, indices=deep, axis=2, batch_dims=1),
            raw.GatherNd(params=x, indices=i),
            raw.GatherNd(params=x, indices=i[..., None]),
        ]

    check(build, sample(dtype, 3, 4, 5), indices, shapes=SHAPES, export=dtype == "float32")


def test_bad_indices_can_be_ignored():
    def build(x, i):
        policy = {"indices": tf.ensure_shape(i, [None, 2]), "bad_indices_policy": "IGNORE"}
        found = raw.GatherNd(params=x, **policy)
        return [found, raw.TensorScatterAdd(tensor=x, updates=found + 1, **policy)]

    check(build, X, np.int32([[0, 1], [0, 4], [-1, 0], [2, 3]]), export=True)


def test_one_hot():
    def build(i, depth):
        return [
            tf.one_hot(i, 3),
            tf.one_hot(i, depth, 2.5, -1.0, axis=0),
            tf.one_hot(i, depth, "on", "off", axis=1),
            tf.one_hot(i[0, 0], 4, True, False),
            tf.one_hot(tf.cast(i, tf.uint8), 0, dtype=tf.int64),
        ]

    check(build, np.int64([[0, -1, 2], [3, 1, -3]]), np.int32(4), export=True)


@pytest.mark.parametrize("shape", [(5,), (0, 2), (3, 1), (2, 3, 4)])
def test_where(shape):
    def build(flags, x, z):
        return [raw.Where(condition=item) for item in (flags, x, z, tf.cast(flags, tf.int8))]

    check(
        build,
        sample("bool", *shape),
        sample("float32", *shape, extremes=True),
        sample("complex64", *shape, extremes=True),
    )


def test_index_arithmetic():
    def build(order, sizes):
        formats = {"src_format": "NHWC", "dst_format": "NCWH"}
        return [
            tf.math.invert_permutation(order),
            tf.unravel_index(order * 7, sizes),
            tf.unravel_index(order[0], sizes),
            raw.DataFormatDimMap(x=tf.concat([order, order - 4], 0), **formats),
            raw.DataFormatVecPermute(x=order, **formats),
            raw.DataFormatVecPermute(x=tf.reshape(order, [2, 2]), **formats),
        ]

    check(build, np.int32([2, 0, 3, 1]), np.int32([2, 3, 4]))


@pytest.mark.parametrize("dtype", ["float32", "string"])
def test_partition_and_stitch(dtype):
    def build(x, owners):
        parts = tf.dynamic_partition(x, owners, 4)
        places = tf.dynamic_partition(tf.reshape(tf.range(6), [3, 2]), owners, 4)
        return [
            parts,
            tf.dynamic_partition(x, owners[0, 1], 2),
            raw.ParallelDynamicStitch(indices=places, data=parts),
            raw.DynamicStitch(indices=[owners, 1], data=[x, x[0, 0]]),
        ]

    check(build, sample(dtype, 3, 2, 5), INDICES, export=dtype == "float32")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "complex64"])
def test_tensor_scatter(dtype):
    kinds = ND_KINDS[:3] if dtype == "complex64" else ND_KINDS

    def build(x, i, new):
        i = tf.ensure_shape(i, [None, 2])
        return [
            *(getattr(raw, f"TensorScatter{kind}")(tensor=x, indices=i, updates=new) for kind in kinds),
            raw.ScatterNdNonAliasingAdd(input=x, indices=i, updates=new),
            raw.ScatterNd(indices=i, updates=new, shape=tf.shape(x)),
            raw.TensorScatterUpdate(tensor=x, indices=[[2], [0]], updates=x[:2]),
            raw.TensorScatterAdd(tensor=x, indices=i[:0], updates=new[:0]),
            raw.TensorScatterAdd(tensor=x[0, 0], indices=i[..., None], updates=new[:, :2]),
        ]

    check(build, sample(dtype, 3, 4, 5), INDICES, sample(dtype, 3, 5), export=dtype == "float32")


def test_scatter_extremes_with_nan():
    def build(x, new):
        return [
            scatter(x, [[0], [1], [2], [2]], new)
            for scatter in (tf.tensor_scatter_nd_min, tf.tensor_scatter_nd_max)
        ]

    check(build, np.float32([np.nan, 1, 2]), np.float32([1, np.nan, np.nan, 3]))


@pytest.mark.parametrize("change", [raw.InplaceUpdate, raw.InplaceAdd, raw.InplaceSub])
def test_inplace(change):
    check(lambda x, i: change(x=-x, i=i, v=x * 2), X, np.int32([2, -3, 2]))


def changed(start, is_resource, change):
    """The value of a fresh variable after `change(handle)`."""
    if is_resource:
        name = tf.compat.v1.get_default_graph().unique_name("v")
        handle = raw.VarHandleOp(dtype=start.dtype, shape=start.shape, shared_name=name)
        with tf.control_dependencies([raw.AssignVariableOp(resource=handle, value=start)]):
            result = change(handle)
        with tf.control_dependencies([result]):
            return result if tf.is_tensor(result) else raw.ReadVariableOp(resource=handle, dtype=start.dtype)
    handle = raw.VariableV2(dtype=start.dtype, shape=start.shape)
    return change(raw.Assign(ref=handle, value=start))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("prefix", ["", "Resource"])
def test_scatter_into_variables(dtype, prefix):
    def build(x, i, new):
        def after(name, handle_name="ref", **arguments):
            return changed(
                x, prefix, lambda handle: getattr(raw, prefix + name)(**{handle_name: handle}, **arguments)
            )

        name = "resource" if prefix else "ref"
        return [
            *(after(f"Scatter{kind}", name, indices=i, updates=new) for kind in (*ND_KINDS, "Mul", "Div")),
            after("ScatterAdd", name, indices=i, updates=new[0, 0, 0]),
            *(after(f"ScatterNd{kind}", indices=i, updates=new[:, 0, 0]) for kind in ND_KINDS),
            after("StridedSliceAssign", begin=[2], end=[0], strides=[-1], value=new[0]),
        ]

    new = sample(dtype, 3, 2, 4)
    check(build, 50 * sample(dtype, 3, 4), INDICES, np.where(new == 0, 2, new), shapes=["static"])


def test_gather_from_variables():
    def build(x, i):
        return [
            changed(x, True, lambda v: raw.ResourceGather(resource=v, indices=i, dtype=x.dtype)),
            changed(
                x, True, lambda v: raw.ResourceGather(resource=v, indices=i, dtype=x.dtype, batch_dims=1)
            ),
            changed(x, True, lambda v: raw.ResourceGatherNd(resource=v, indices=i, dtype=x.dtype)),
        ]

    check(build, X, INDICES)


@pytest.mark.parametrize("index", [-1, 4])
@pytest.mark.parametrize(
    "build",
    [
        lambda x, i: tf.gather(x, i),
        lambda x, i: tf.gather(x, [0, i, 0], axis=1, batch_dims=1),
        lambda x, i: tf.gather_nd(x, [[0, i]]),
        lambda x, i: tf.tensor_scatter_nd_add(x, [[1, i]], x[0, :1]),
        lambda x, i: tf.tensor_scatter_nd_add(x, [[1, 1]], x[0, :1, :i]),
        lambda x, i: tf.dynamic_partition(x, [0, 1, i], 2),
        lambda x, i: tf.math.invert_permutation([0, i]),
        lambda x, i: tf.math.invert_permutation([0, i * 0]),
        lambda x, i: tf.unravel_index(i, [2, 2]),
        lambda x, i: tf.one_hot(0, -abs(i)),
    ],
)
def test_rejected(build, index):
    check_rejects(build, X, np.int32(index))


def test_repeated_rows_do_not_race():
    """ONNX Runtime's ScatterND loses updates when it has enough of them to use several threads."""

    def build(rows, new):
        zeros = tf.zeros([4, 16], tf.int32)
        return [
            tf.scatter_nd(rows[:, None], new, [4, 16]),
            tf.tensor_scatter_nd_update(zeros, rows[:, None], new),
            tf.math.unsorted_segment_sum(new, rows, 4),
            tf.math.segment_sum(new, tf.range(tf.size(rows)) // 30_000),
        ]

    check(build, sample("int32", 100_000) % 4, sample("int32", 100_000, 16), shapes=["dynamic"], export=True)


@pytest.mark.parametrize("flags", [[True, False, True], [False] * 3, []])
def test_select_of_whole_rows(flags):
    def build(x, flags):
        x = tf.ensure_shape(x, [None, 5])
        return raw.Select(
            condition=tf.tile(tf.reshape(flags, [-1, 1]), [1, tf.shape(x)[1]]), x=tf.zeros_like(x), y=x
        )

    check(build, sample("float32", len(flags), 5, extremes=True), np.array(flags, bool), export=True)


@pytest.mark.parametrize("dtype", ["bool", "int16", "uint64", "bfloat16", "float64", "complex128", "string"])
def test_rare_dtypes(dtype):
    def build(x, i):
        x, i, other = tf.ensure_shape(x, [None, 4, 4]), tf.ensure_shape(i, [None, 2]), x[1, 1, 1]
        results = [
            tf.gather_nd(x, i),
            tf.tensor_scatter_nd_update(x, i, x[:, 0]),
            tf.one_hot(i, 300, x[0, 0, 0], other),
            tf.tile(x, [1, 2, 1]),
            tf.nn.depth_to_space(x[None], 2),
            tf.sparse.to_dense(tf.SparseTensor([[0, 1], [2, 0]], x[0, 0, :2], [3, 2]), other),
            tf.RaggedTensor.from_row_lengths(x, [2, 0, 1]).to_tensor(),
        ]
        if dtype != "string":
            results += [tf.linalg.band_part(x, 1, 0), tf.linalg.set_diag(x, x[:, 0]), tf.linalg.diag(x[0])]
        return results

    check(build, sample(dtype, 3, 4, 4, extremes=dtype in ("int16", "uint64")), INDICES, shapes=["dynamic"])
