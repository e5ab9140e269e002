"""TensorFlow runs these ops only under XLA."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, check_rejects, sample
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as xla
from tensorflow.compiler.tf2xla.python import xla as wrappers
from tensorflow.compiler.xla import xla_data_pb2 as xla_data


def compiled(function):
    return tf.function(function, jit_compile=True, autograph=False)


@pytest.mark.parametrize("starts", [[1, 1, 0], [7, -1, 2]])
def test_dynamic_slices_stay_inside(starts):
    def build(x, update, starts):
        return xla.xla_dynamic_update_slice(x, update, starts), xla.xla_dynamic_slice(x, starts, [2, 1, 2])

    check(
        compiled(build), sample("float32", 3, 4, 2), sample("float32", 1, 2, 2), np.int32(starts), export=True
    )


def test_an_update_that_is_too_large_is_rejected():
    build = compiled(lambda x, update: xla.xla_dynamic_update_slice(x, update, [0]))
    check_rejects(build, sample("float32", 2), sample("float32", 3), match="does not fit")


def test_hints_and_einsum():
    def build(x, count):
        (x,) = xla.xla_optimization_barrier([xla.xla_sharding(x)])
        return xla.xla_einsum(x, x, "ab,cb->ac"), xla.xla_set_bound(count, 5)

    check(compiled(build), sample("float32", 3, 4), np.int32(2), shapes=["static"])


def scalars(function, *dtypes):
    return tf.function(function, autograph=False).get_concrete_function(
        *(tf.TensorSpec([], d) for d in dtypes)
    )


def test_products_gathers_and_scatters():
    dot = xla_data.DotDimensionNumbers(
        lhs_contracting_dimensions=[3],
        rhs_contracting_dimensions=[2],
        lhs_batch_dimensions=[0],
        rhs_batch_dimensions=[1],
    )
    conv = xla_data.ConvolutionDimensionNumbers(
        input_feature_dimension=3,
        input_spatial_dimensions=[1, 2],
        kernel_spatial_dimensions=[0, 1],
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=3,
        output_feature_dimension=1,
        output_spatial_dimensions=[3, 2],
    )
    gather = xla_data.GatherDimensionNumbers(
        offset_dims=[0, 2, 3], collapsed_slice_dims=[1], start_index_map=[2, 1], index_vector_dim=1
    )
    scatter = xla_data.ScatterDimensionNumbers(
        update_window_dims=[0, 2, 3],
        inserted_window_dims=[1],
        scatter_dims_to_operand_dims=[2, 1],
        index_vector_dim=1,
    )

    w = sample("float32", 3, 2, 4, 3)

    def build(x, indices):
        parts = wrappers.gather(x, indices, gather, [2, 1, 2, 4])
        return [
            wrappers.dot_general(x, w, dot, use_v2=True),
            wrappers.conv(x, w, [2, 1], [[1, 0], [-1, 2]], [1, 2], [1, 1], conv, use_v2=True),
            parts,
            wrappers.scatter(x, indices, parts, scalars(tf.add, x.dtype, x.dtype), scatter),
            wrappers.pad(x, 7.0, [0, 1, -1, 0], [1, 0, 2, 0], [0, 1, 0, 2]),
            wrappers.reduce_precision(x, 5, 3),
            xla.xla_broadcast_helper(x, w[0, 0, :, 0], [3]),
        ]

    inputs = sample("float32", 2, 5, 6, 4), np.int32([[1, 2], [9, 0], [1, 2]])
    check(compiled(build), *inputs, tolerance=1e-4, export=True)


def test_ops_that_take_functions():
    def build(x, n):
        add, is_greater = (scalars(f, x.dtype, x.dtype) for f in (tf.add, tf.greater_equal))
        both = scalars(lambda a, i, b, j: (tf.maximum(a, b), i + j), *[x.dtype, n.dtype] * 2)
        by_size = scalars(lambda a, b, i, j: tf.abs(i) < tf.abs(j), x.dtype, x.dtype, n.dtype, n.dtype)
        sums = wrappers.reduce_window(x, 0.0, add, [2, 2], [1, 2], padding=[[1, 0], [0, 1]])
        return [
            sums,
            wrappers.select_and_scatter(x, [2, 2], [1, 2], [[1, 0], [0, 1]], sums, 0.0, is_greater, add),
            wrappers.reduce(x, 0.0, [1], add),
            wrappers.variadic_reduce([x, n], [-np.inf, 0], [0], both),
            wrappers.variadic_sort([x, n], 1, by_size, True),
            wrappers.sort(x),
            wrappers.key_value_sort(x, n),
        ]

    check(compiled(build), sample("float32", 3, 5), sample("int32", 3, 5), export=True)


@pytest.mark.parametrize("dtype", [tf.uint32, tf.uint64])
def test_random_bits(dtype):
    build = compiled(lambda state: xla.xla_rng_bit_generator(1, state, [3, 3], dtype))
    check(build, np.uint64([5, 2**64 - 1, 9]), shapes=["static"])
