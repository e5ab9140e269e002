"""Biases, activations, softmax and the losses."""

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import (
    along,
    channel_axis,
    matched,
    reduced,
    require_min_rank,
    require_rank,
    same_shaped,
    widened,
)
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


@op("BiasAdd", "BiasAddV1")
def bias_add(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    require_min_rank(x, "input", 2)
    return x + along(bias, x, channel_axis(x, data_format))


@op("BiasAddGrad")
def bias_add_grad(gradients: Value, *, data_format: str) -> Value:
    require_min_rank(gradients, "input", 2)
    channels = channel_axis(gradients, data_format)
    return reduced("ReduceSum", gradients, [axis for axis in range(gradients.rank) if axis != channels])


@op("Relu")
def relu(x: Value) -> Value:
    return ox.emit("Relu", x) if x.dtype.is_float else ox.emit("Max", x, 0)


@op("Relu6")
def relu6(x: Value) -> Value:
    return ox.emit("Clip", x, 0, 6)


@op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return ox.emit("LeakyRelu", x, alpha=alpha)


@op("Elu", "Softplus", "Softsign")
def activation(x: Value, *, context: Context) -> Value:
    return ox.emit(context.op, x)


@op("Selu")
def selu(x: Value) -> Value:
    return ox.emit("Selu", x, alpha=SELU_ALPHA, gamma=SELU_SCALE)


@op("ReluGrad", "Relu6Grad")
def relu_grad(gradients: Value, x: Value, *, context: Context) -> Value:
    is_open = x > 0 if context.op == "ReluGrad" else (x > 0) & (x < 6)
    return same_shaped(gradients, x) * ox.cast(is_open, x.dtype)


@op("Softmax", "LogSoftmax")
def softmax(logits: Value, *, context: Context) -> Value:
    return ox.emit(context.op, logits, axis=-1)


@op("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(logits: Value, labels: Value) -> list[Value]:
    wide, targets = widened(logits), widened(labels)
    if logits.dims != labels.dims:
        wide = ox.expand(wide, ox.shape_of(labels))
    require_rank(wide, "logits", 2)
    log_probabilities = ox.emit("LogSoftmax", wide, axis=-1)
    loss = reduced("ReduceSum", targets * -log_probabilities, [1])
    return [ox.cast(result, logits.dtype) for result in (loss, ox.emit("Exp", log_probabilities) - targets)]


@op("SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_cross_entropy(logits: Value, labels: Value) -> list[Value]:
    require_rank(logits, "logits", 2)
    require_rank(labels, "labels", 1)
    classes = ox.size_of(logits, 1)
    labels = ox.as_int64(matched(labels, logits, (0, 0)))

    def explain(found: dtypes.Array, count: dtypes.Array) -> str:
        return f"the label {found[np.argmax((found < 0) | (found >= count))]} is outside [0, {count})"

    column = ox.unsqueeze(ox.checked(labels, (labels >= 0) & (labels < classes), explain, labels, classes), 1)
    log_probabilities = ox.emit("LogSoftmax", widened(logits), axis=-1)
    loss = 0 - ox.squeeze(ox.emit("GatherElements", log_probabilities, column, axis=1), 1)
    gradients = ox.emit("Exp", log_probabilities) - ox.cast(ox.equal(column, arange(classes)), loss.dtype)
    return [ox.cast(result, logits.dtype) for result in (loss, gradients)]
