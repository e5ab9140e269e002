"""TensorFlow runs these ops only under XLA."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, check_rejects, sample
from tensorflow.compiler.tf2xla.ops import gen_xla_ops as xla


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
