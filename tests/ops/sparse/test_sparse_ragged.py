import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, check_refuses, check_rejects, sample

raw = tf.raw_ops


def sparse(dtype, *shape, share=0.4, seed=0, shuffled=False):
    rng = np.random.default_rng(seed)
    indices = np.argwhere(rng.random(shape) < share)
    return (
        rng.permutation(indices) if shuffled else indices,
        sample(dtype, len(indices), seed=seed),
        np.int64(shape),
    )


@pytest.mark.parametrize(
    ("dtype", "shape", "share", "shuffled"),
    [
        ("float32", (6, 4), 0.2, False),
        ("int64", (6, 2, 2), 0.3, True),
        ("string", (6, 4), 1, False),
        ("float32", (6, 4), 0, False),
    ],
)
def test_rearranging(dtype, shape, share, shuffled):
    def build(indices, values, sizes):
        indices, sizes = tf.reshape(indices, [-1, len(shape)]), tf.reshape(sizes, [len(shape)])
        x, default = tf.SparseTensor(indices, values, sizes), tf.constant(sample(dtype, 5)[3])
        return [
            tf.sparse.to_dense(x, default, validate_indices=not shuffled),
            *(
                raw.SparseReshape(input_indices=indices, input_shape=sizes, new_shape=new)
                for new in ([-1], [2, -1, 3], sizes)
            ),
            raw.SparseFillEmptyRows(indices=indices, values=values, dense_shape=sizes, default_value=default),
            tf.sparse.reorder(x),
            tf.sparse.concat(-1, [tf.sparse.reorder(x)] * 3),
            tf.sparse.slice(x, [1] * len(shape), [3] * len(shape)),
        ]

    check(build, *sparse(dtype, *shape, share=share, shuffled=shuffled), export=dtype != "string")


def test_to_dense_from_vectors_and_scalars():
    def build(i):
        return [
            raw.SparseToDense(sparse_indices=item, output_shape=[5], sparse_values=True, default_value=False)
            for item in (i, i[0])
        ]

    check(build, np.int32([1, 3]), export=True)


def test_fill_empty_rows_without_rows():
    def build(*parts):
        return tf.sparse.fill_empty_rows(tf.SparseTensor(*parts), 1.0)

    check(build, *sparse("float32", 0, 3), export=True)


def test_reorder_in_a_huge_shape():
    indices = np.int64([[2**40, 1], [0, 2**40], [0, 0]])
    check(
        lambda i: raw.SparseReorder(input_indices=i, input_values=[1, 2, 3], input_shape=[2**41] * 2), indices
    )


@pytest.mark.parametrize("dtype", ["float32", "string"])
def test_split_and_packing(dtype):
    def build(*parts):
        x = tf.SparseTensor(*parts)
        many, one = tf.io.serialize_many_sparse(x), tf.io.serialize_sparse(x)
        boxed = tf.io.serialize_many_sparse(x, out_type=tf.variant)
        return [
            tf.sparse.split(x, 3, 0),
            many,
            one,
            raw.DeserializeManySparse(serialized_sparse=many, dtype=x.dtype),
            *(
                raw.DeserializeSparse(serialized_sparse=item, dtype=x.dtype)
                for item in (one, boxed, tf.stack([many, many]))
            ),
        ]

    check(build, *sparse(dtype, 7, 3, share=0.3))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("share", [0.4, 0])
def test_arithmetic(dtype, share):
    def build(*parts):
        a, b = tf.SparseTensor(*parts[:3]), tf.SparseTensor(*parts[3:])
        results = [tf.sparse.add(a, b, 2), tf.sparse.maximum(a, b), tf.sparse.minimum(a, b)]
        for name in ("Sum", "Max", "SumSparse", "MaxSparse"):
            for axes, keep_dims in (([0], False), ([-1, 1], True), ([0, 1, 2], False)):
                reduce = getattr(raw, f"SparseReduce{name}")
                results.append(
                    reduce(
                        input_indices=a.indices,
                        input_values=a.values,
                        input_shape=a.dense_shape,
                        reduction_axes=axes,
                        keep_dims=keep_dims,
                    )
                )
        return [*results, tf.sparse.softmax(a)] if dtype == "float32" else results

    check(build, *sparse(dtype, 3, 4, 2, share=share), *sparse(dtype, 3, 4, 2, seed=1))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_with_dense(dtype):
    def build(indices, values, sizes, dense):
        x, parts = (
            tf.SparseTensor(indices, values, sizes),
            {"sp_indices": indices, "sp_values": values, "sp_shape": sizes},
        )
        return [
            tf.sparse.add(x, dense),
            tf.sparse.sparse_dense_matmul(x, dense, adjoint_a=True),
            tf.sparse.sparse_dense_matmul(x, dense, adjoint_b=True),
            raw.SparseDenseCwiseAdd(dense=dense[:, :1], **parts),
            raw.SparseDenseCwiseMul(dense=dense[0], **parts),
            raw.SparseDenseCwiseDiv(dense=dense * dense + 1, **parts),
            raw.SparseDenseCwiseMul(dense=dense[0, 0], **parts),
        ]

    check(build, *sparse(dtype, 5, 4, shuffled=True), sample(dtype, 5, 4), export=dtype == "float32")


def test_unordered_operands_are_refused():
    def build(*parts):
        return tf.sparse.maximum(tf.SparseTensor(*parts), tf.SparseTensor(*parts))

    check_refuses(build, *sparse("float32", 4, 4, shuffled=True), match="out of order")


@pytest.mark.parametrize("dtype", ["int8", "int64", "string"])
def test_sets(dtype):
    def build(dense, *parts):
        x = tf.SparseTensor(*parts)
        results = [tf.sets.size(x)]
        for a, b in ((dense, dense[::-1, :, 1:]), (dense, x), (x, tf.sparse.retain(x, x.indices[:, 2] > 1))):
            results += [
                tf.sets.union(a, b),
                tf.sets.intersection(a, b),
                tf.sets.difference(a, b),
                tf.sets.difference(a, b, False),
            ]
        return results

    check(build, sample(dtype, 3, 2, 6), *sparse(dtype, 3, 2, 5), shapes=["dynamic"])


@pytest.mark.parametrize(
    ("build", "indices"),
    [
        (tf.sparse.to_dense, [[0, 1], [0, 0]]),
        (tf.sparse.to_dense, [[0, 1], [0, 1]]),
        (tf.sparse.to_dense, [[0, 1], [0, 3]]),
        (tf.sparse.to_dense, [[0, -1], [0, 1]]),
        (tf.sparse.to_dense, [[0, 1]]),
        (tf.sets.size, [[1, 1], [0, 0]]),
        (lambda x: tf.sparse.fill_empty_rows(x, 0), [[0, 1], [2, 0]]),
        (lambda x: tf.sparse.reshape(x, [4, -1]), [[0, 1], [1, 0]]),
        (lambda x: tf.sparse.add(x, tf.ones([2, 3], tf.int32)), [[0, 1], [1, 3]]),
        (lambda x: tf.sparse.add(x, tf.ones([2, 4], tf.int32)), [[0, 1], [1, 2]]),
        (lambda x: tf.sparse.sparse_dense_matmul(x, tf.ones([3, 1], tf.int32)), [[0, 1], [-1, 0]]),
        (lambda x: tf.sparse.sparse_dense_matmul(x, tf.ones([4, 1], tf.int32)), [[0, 1], [1, 0]]),
        (lambda x: x * tf.ones([2], tf.int32), [[0, 1], [1, 0]]),
    ],
)
def test_rejected(build, indices):
    check_rejects(
        lambda *parts: build(tf.SparseTensor(*parts)), np.int64(indices), np.int32([5, 6]), np.int64([2, 3])
    )


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_ragged_range(dtype):
    def build(starts, limits, deltas):
        return [
            tf.ragged.range(starts, limits, deltas),
            tf.ragged.range(starts[0], limits, row_splits_dtype=tf.int32),
            tf.ragged.range(starts[:0], limits[0]),
            tf.ragged.range(starts[0], limits[0]),
        ]

    check(build, *np.array([[0, 5, 5, 2, 3], [7, -2, 9, 2, 4], [2.5, -3, -1, 1, 5]], dtype), export=True)


def test_float_ranges_round_as_in_tensorflow():
    check(lambda limits: tf.ragged.range(0.0, limits, 0.1), np.float32([500, 3, 500]), tolerance=0)


OUTER, INNER = np.int64([0, 2, 2, 5]), np.int64([0, 3, 3, 4, 6, 7])


@pytest.mark.parametrize(("dtype", "inner"), [("float32", ()), ("int64", (2,)), ("string", ())])
def test_ragged_tensors(dtype, inner):
    def build(values, outer, splits, chosen):
        x = tf.RaggedTensor.from_nested_row_splits(values, [outer, splits], validate=False)
        by_ids = tf.RaggedTensor.from_nested_value_rowids(
            values, x.nested_value_rowids(), [4, 5], validate=False
        )
        return [
            x.to_tensor(),
            x.to_tensor(values[1], shape=[2, 4, 2, *inner]),
            x.values.with_row_splits_dtype(tf.int32).to_tensor(shape=[None, 0, *inner]),
            by_ids.to_tensor(),
            by_ids.to_tensor(shape=[5, 1, None, *inner]),
            x.to_sparse(),
            *(tf.gather(x, indices) for indices in (chosen, chosen[0], chosen[0, 0], chosen[:0, 0])),
        ]

    check(build, sample(dtype, 7, *inner), OUTER, INNER, np.int32([[2, 0], [1, 2]]), export=dtype != "string")


def test_ragged_fill_empty_rows():
    def build(rows, values):
        return raw.RaggedFillEmptyRows(value_rowids=rows, values=values, nrows=5, default_value=-1.0)

    check(build, np.int64([1, 1, 3]), sample("float32", 3), export=True)


def test_ragged_variants():
    def build(values, outer, inner):
        x = tf.RaggedTensor.from_nested_row_splits(values, [outer, inner], validate=False)
        rows, decode = x._to_variant(batched_input=True), tf.RaggedTensor._from_variant
        return [
            decode(x._to_variant(), x.dtype, 2),
            decode(rows[::-1], x.dtype, 2, 1),
            decode(rows[2], x.dtype, 1),
            decode(tf.stack([rows, rows]), x.dtype, 3),
            decode(x.values._to_variant(batched_input=True), x.dtype, 1),
        ]

    check(build, sample("float32", 7, 2), OUTER, INNER)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: tf.gather(x, [n]),
        lambda x, n: tf.gather(x, [n + 6]),
        lambda x, n: tf.ragged.range(0, [3], n + 1),
        lambda x, n: tf.RaggedTensor.from_row_splits(x.values[:n], x.row_splits, validate=False).to_sparse(),
    ],
)
def test_ragged_rejected(build):
    def on_ragged(values, splits, n):
        return build(tf.RaggedTensor.from_row_splits(values, splits, validate=False), n)

    check_rejects(on_ragged, sample("float32", 7), INNER, np.int32(-1))


@pytest.mark.parametrize("share", [0.01, 0.9])
def test_products_with_rows_of_many_lengths(share):
    def build(indices, values, sizes, dense):
        return tf.sparse.sparse_dense_matmul(tf.SparseTensor(indices, values, sizes), dense)

    check(build, *sparse("float64", 300, 60, share=share), sample("float64", 60, 80), shapes=["dynamic"])


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize(("width", "share"), [(1, 1), (1, 0.5), (4, 0.4), (4, 0)])
def test_embedding_column(combiner, width, share):
    def build(words):
        words = tf.ensure_shape(words, [None, width])
        indices = tf.where(tf.not_equal(words, ""))
        ids = tf.strings.to_hash_bucket_fast(tf.gather_nd(words, indices), 5)
        column = tf.SparseTensor(indices, ids, tf.shape(words, tf.int64))
        return tf.nn.safe_embedding_lookup_sparse(
            tf.constant(sample("float32", 5, 3)), column, combiner=combiner
        )

    is_given = np.random.default_rng(0).random((9, width)) < share
    check(build, np.where(is_given, sample("string", 9, width) + b"x", b""))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_embedding_column_exports(combiner):
    def build(ids):
        column = tf.sparse.from_dense(ids)
        return tf.nn.safe_embedding_lookup_sparse(
            tf.constant(sample("float32", 5, 3)), column, combiner=combiner
        )

    check(build, np.int64([[0, 0, 0], [4, 0, 2], [-1, 0, 0], [1, 1, 3]]), export=True)
