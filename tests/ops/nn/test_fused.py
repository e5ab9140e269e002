import numpy as np
import pytest
import tensorflow as tf
from support.layouts import check_edited
from support.oracle import check, sample

BIAS = sample("float32", 4)
STATISTICS = [abs(sample("float32", 4, seed=seed)) for seed in range(4)]
MAIN = {
    "_FusedMatMul": lambda x: tf.matmul(tf.reshape(x, [-1, 4]), sample("float32", 4, 4), name="main"),
    "_FusedConv2D": lambda x: tf.nn.conv2d(x, sample("float32", 2, 2, 4, 4), 1, "SAME", name="main"),
    "_FusedDepthwiseConv2dNative": lambda x: tf.raw_ops.DepthwiseConv2dNative(
        input=x, filter=sample("float32", 2, 2, 4, 1), strides=[1] * 4, padding="SAME", name="main"
    ),
}
STEPS = {
    "BiasAdd": tf.nn.bias_add,
    "Add": tf.add,
    "FusedBatchNorm": lambda x, *rest: tf.compat.v1.nn.fused_batch_norm(x, *rest, 1e-4, is_training=False)[0],
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "LeakyRelu": tf.nn.leaky_relu,
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "GeluExact": tf.nn.gelu,
    "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
}
ARGUMENTS = {"BiasAdd": [BIAS], "Add": [2 * BIAS], "FusedBatchNorm": STATISTICS}


@pytest.mark.parametrize(
    ("fused", "chain"),
    [
        *(("_FusedMatMul", ["BiasAdd", last]) for last in STEPS if last not in ARGUMENTS),
        ("_FusedConv2D", ["BiasAdd", "Add", "Relu"]),
        ("_FusedConv2D", ["FusedBatchNorm", "LeakyRelu"]),
        ("_FusedDepthwiseConv2dNative", ["BiasAdd", "Relu6"]),
    ],
)
def test_fused_ops_equal_their_parts(fused, chain):
    names = []

    def build(x):
        x = MAIN[fused](x)
        for step in chain:
            arguments = [tf.constant(argument) for argument in ARGUMENTS.get(step, ())]
            names.extend(argument.name for argument in arguments)
            x = STEPS[step](x, *arguments)
        return x

    def fuse(node):
        if node.name == "output0":
            node.input[0] = "main"
        elif node.name == "main":
            node.op = fused
            node.input.extend(names)
            node.attr["num_args"].i = len(names)
            node.attr["fused_ops"].list.s[:] = [step.encode() for step in chain]
            for name in {"grad_a", "grad_b"} & set(node.attr):
                del node.attr[name]
            if fused == "_FusedConv2D":
                node.attr["TArgs"].list.type[:] = [tf.float32.as_datatype_enum] * len(names)

    check_edited(build, sample("float32", 2, 3, 3, 4), edit=fuse)


@pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])
def test_padding_fused_with_convolution(mode):
    def build(x):
        paddings, filters = np.int32([[0, 0], [1, 2], [2, 0], [0, 0]]), sample("float32", 2, 3, 4, 2)
        attrs = {"mode": mode, "strides": [1, 2, 1, 1], "padding": "SAME"}
        return tf.raw_ops.FusedPadConv2D(input=x, paddings=paddings, filter=filters, **attrs)

    check(build, sample("float32", 1, 5, 4, 4))
