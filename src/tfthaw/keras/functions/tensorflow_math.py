"""TensorFlow's common arithmetic, whose calls Keras 2 stores as TFOpLambda layers."""

from typing import Any

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.keras.functions import common
from tfthaw.keras.functions.common import Function, camel_case, graph_of, reduce_over, tensorflow_function
from tfthaw.keras.layers import activations
from tfthaw.keras.layers.normalization import moments, unit_length
from tfthaw.keras.shaping import Ints, where


def _unary(op: str) -> Function:
    return lambda x: x.op(op)


def _binary(op: str) -> Function:
    return lambda x, y: graph_of(x, y).op(op, x, y)


def _reduction(op: str) -> Function:
    return lambda x, axis=None, keepdims=False: reduce_over(op, x, axis, keepdims)


def _accumulation(op: str) -> Function:
    return lambda x, axis=0, exclusive=False, reverse=False: x.op(
        op, axis, exclusive=exclusive, reverse=reverse
    )


def _position(op: str) -> Function:
    return lambda x, axis=0, output_type="int64": x.op(op, axis, output_type=output_type)


# What makes the functions, and their names. An op of another name follows.
_BY_OP = (
    (_unary, "abs exp expm1 log log1p sqrt rsqrt square sin cos tan asin acos atan sinh cosh tanh erf erfc"),
    (_unary, "asinh acosh atanh sigmoid softplus floor ceil round rint sign reciprocal lgamma negative:Neg"),
    (_unary, "is_nan is_inf is_finite logical_not relu relu6 elu selu softsign"),
    (_binary, "maximum minimum pow equal not_equal less less_equal greater greater_equal xlogy"),
    (_binary, "logical_and logical_or logical_xor:NotEqual squared_difference subtract:Sub multiply:Mul"),
    (_binary, "floormod:FloorMod floordiv:FloorDiv floor_div divide_no_nan:DivNoNan realdiv:RealDiv"),
    (_binary, "multiply_no_nan:MulNoNan"),
    (_reduction, "reduce_sum:Sum reduce_mean:Mean reduce_max:Max reduce_min:Min reduce_prod:Prod"),
    (_reduction, "reduce_any:Any reduce_all:All"),
    (_accumulation, "cumsum cumprod"),
    (_position, "argmax:ArgMax argmin:ArgMin"),
)

for _make, _names in _BY_OP:
    for _name, _, _op in (item.partition(":") for item in _names.split()):
        tensorflow_function(_name)(_make(_op or camel_case(_name)))
tensorflow_function("log_sigmoid")(activations.ACTIVATIONS["log_sigmoid"])
tensorflow_function("gelu")(activations.gelu)
tensorflow_function("softmax")(activations.softmax)
tensorflow_function("log_softmax")(common.log_softmax)
tensorflow_function("reduce_logsumexp")(common.log_sum_exp)
tensorflow_function("reduce_variance")(common.variance)


def _pair(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """A constant takes the dtype of the tensor beside it."""
    dtype, graph = next(item.dtype for item in (x, y) if isinstance(item, Tensor)), graph_of(x, y)
    return graph.tensor(x, dtype), graph.tensor(y, dtype)


@tensorflow_function("add")
def add(x: Any, y: Any) -> Tensor:
    first, second = _pair(x, y)
    return first + second


@tensorflow_function("truediv", "divide")
def divide(x: Any, y: Any) -> Tensor:
    first, second = _pair(x, y)
    return first / second


@tensorflow_function("atan2")
def angle(y: Any, x: Any) -> Tensor:
    return graph_of(y, x).op("Atan2", y, x)


@tensorflow_function("eq")
def equal(x: Any, other: Any) -> Tensor:
    return graph_of(x, other).op("Equal", x, other)


@tensorflow_function("ne")
def not_equal(x: Any, other: Any) -> Tensor:
    return graph_of(x, other).op("NotEqual", x, other)


@tensorflow_function("add_n")
def add_n(inputs: list[Any]) -> Tensor:
    return graph_of(inputs).op("AddN", list(inputs))


@tensorflow_function("scalar_mul")
def scalar_mul(scalar: Any, x: Tensor) -> Tensor:
    return x.op("Mul", scalar)


@tensorflow_function("bias_add")
def bias_add(x: Tensor, bias: Any, data_format: str = "NHWC") -> Tensor:
    return x.op("BiasAdd", bias, data_format="NCHW" if data_format.startswith("NC") else "NHWC")


@tensorflow_function("silu")
def silu(x: Tensor, beta: float = 1) -> Tensor:
    return x * (x if beta == 1 else beta * x).op("Sigmoid")


@tensorflow_function("clip_by_value")
def clip_by_value(x: Tensor, clip_value_min: Any, clip_value_max: Any) -> Tensor:
    return activations.clip(x, clip_value_min, clip_value_max)


@tensorflow_function("where")
def choose(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    condition = graph_of(condition, x, y).tensor(condition)
    return condition.op("Where") if x is None else where(condition, x, y)


@tensorflow_function("reduce_std")
def deviation(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return common.variance(x, axis, keepdims).op("Sqrt")


@tensorflow_function("moments")
def mean_and_variance(x: Tensor, axes: Ints, keepdims: bool = False) -> list[Tensor]:
    return [reduce_over("Mean", x, axes, keepdims), common.variance(x, axes, keepdims)]


@tensorflow_function("count_nonzero")
def count_nonzero(
    x: Tensor, axis: Ints | None = None, keepdims: bool = False, dtype: str = "int64"
) -> Tensor:
    return reduce_over("Sum", (x != x.op("ZerosLike")).cast("int64"), axis, keepdims).cast(dtype)


@tensorflow_function("l2_normalize")
def l2_normalize(
    x: Tensor, axis: Ints | None = None, epsilon: float = 1e-12, dim: Ints | None = None
) -> Tensor:
    return unit_length(x, next(item for item in (axis, dim, range(x.rank)) if item is not None), epsilon)


@tensorflow_function("norm")
def norm(x: Tensor, ord: Any = "euclidean", axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    order = 2 if ord in ("euclidean", "fro") else ord
    if not isinstance(axis, int | None) and not isinstance(ord, str):
        raise UnsupportedError(f"the norm of order {ord} of a matrix is not supported")
    return common.norm(x, order, axis, keepdims)


@tensorflow_function("normalize")
def normalize(x: Tensor, ord: Any = "euclidean", axis: Ints | None = None) -> list[Tensor]:
    length = norm(x, ord, axis, keepdims=True)
    return [x / length, length]


@tensorflow_function("per_image_standardization")
def standardize(images: Tensor) -> Tensor:
    x = images.cast("float32")
    mean, variance = moments(x, [-1, -2, -3])
    count = x.op("Shape")[-3:].op("Prod", 0).cast("float32")
    return (x - mean) / variance.op("Sqrt").op("Maximum", count.op("Rsqrt"))


@tensorflow_function("matmul")
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    x, y = _pair(a, b)
    if x.dtype.is_complex:
        raise UnsupportedError("complex matrices are not supported here")
    return x.op("BatchMatMulV2", y, adj_x=transpose_a or adjoint_a, adj_y=transpose_b or adjoint_b)


@tensorflow_function("tensordot")
def tensor_dot(a: Any, b: Any, axes: Any) -> Tensor:
    return common.tensor_dot(*_pair(a, b), axes)
