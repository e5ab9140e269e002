"""The ops that TensorFlow's graph optimisers make out of several others."""

from collections.abc import Callable, Sequence

from tfthaw.errors import UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.padding import mirror_pad
from tfthaw.ops.common.operands import channel_axis
from tfthaw.ops.context import Context
from tfthaw.ops.linalg.matmul import matmul
from tfthaw.ops.nn import activations, convolution
from tfthaw.ops.nn.convolution import Ints
from tfthaw.ops.nn.normalization import normalized
from tfthaw.ops.registry import op

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Elu": lambda x: ox.emit("Elu", x),
    "Tanh": lambda x: ox.emit("Tanh", x),
    "Sigmoid": lambda x: ox.emit("Sigmoid", x),
    "GeluExact": lambda x: ox.emit("Gelu", x),
    "GeluApproximate": lambda x: ox.emit("Gelu", x, approximate="tanh"),
}
_CHAIN = ["fused_ops", "epsilon", "leakyrelu_alpha"]  # the attributes that `_chained` reads


def _chained(x: Value, arguments: Sequence[Value], context: Context, data_format: str = "NHWC") -> Value:
    """Apply the ops that follow the main one. Each takes its own inputs from `arguments`."""
    left = list(arguments)
    for name in map(bytes.decode, context.attrs["fused_ops"]):
        if name == "BiasAdd":
            x = activations.bias_add(x, left.pop(0), data_format=data_format)
        elif name == "FusedBatchNorm":
            scale, offset, mean, variance, *left = left
            x = normalized(
                x, scale, offset, mean, variance, context.attrs["epsilon"], channel_axis(x, data_format)
            )
        elif name == "Add":
            x = x + left.pop(0)
        elif name == "LeakyRelu":
            x = activations.leaky_relu(x, alpha=context.attrs["leakyrelu_alpha"])
        elif name in _ACTIVATIONS:
            x = _ACTIVATIONS[name](x)
        else:
            raise UnsupportedError(f"it fuses the op {name!r}")
    if left or not x.dtype.is_float:
        raise UnsupportedError("it is a quantized form, which exists only on GPUs")
    return x


@op("_FusedMatMul", ignore=_CHAIN)
def fused_matmul(
    a: Value, b: Value, arguments: list[Value], *, transpose_a: bool, transpose_b: bool, context: Context
) -> Value:
    return _chained(matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b), arguments, context)


@op("_FusedConv2D", "_FusedDepthwiseConv2dNative", ignore=[*_CHAIN, *convolution.HINTS, "num_args"])
def fused_conv(
    x: Value,
    filters: Value,
    arguments: list[Value],
    host_arguments: Sequence[Value] = (),
    *,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints,
    explicit_paddings: Ints = (),
    context: Context,
) -> Value:
    convolve = convolution.conv if context.op == "_FusedConv2D" else convolution.depthwise_conv
    result = convolve(
        x,
        filters,
        strides=strides,
        padding=padding,
        data_format=data_format,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
    )
    return _chained(result, [*arguments, *host_arguments], context, data_format)


@op("FusedPadConv2D")
def pad_and_conv(
    x: Value, paddings: Value, filters: Value, *, mode: str, strides: Ints, padding: str
) -> Value:
    return convolution.conv(mirror_pad(x, paddings, mode=mode), filters, strides=strides, padding=padding)
