"""For tests of loops: which form TensorFlow writes them in, and what tfthaw makes of them."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import tensorflow as tf

from tfthaw.compile import compiler
from tfthaw.onnx.ir import walk


@contextmanager
def tf1_control_flow():
    tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


@contextmanager
def optimized_ops():
    """Counts the op types in the blocks that are optimized meanwhile."""
    counts, optimize = Counter(), compiler.optimize

    def record(block):
        optimize(block)
        counts.update(node.op_type for node in walk(block.nodes))

    with mock.patch.object(compiler, "optimize", record):
        yield counts
