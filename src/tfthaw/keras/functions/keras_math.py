"""The common arithmetic of `keras.ops`, whose calls Keras 3 stores as layers."""

import math
from typing import Any

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.keras.functions import common
from tfthaw.keras.functions.common import Function, camel_case, graph_of, keras_op, reduce_over
from tfthaw.keras.functions.promotion import alike, as_given, floats, truths, widened
from tfthaw.keras.layers import activations
from tfthaw.keras.layers.normalization import unit_length
from tfthaw.keras.shaping import Ints, axes_of, expand, reshape, squeeze, where


def _unary(op: str, prepare: Function) -> Function:
    return lambda x: prepare(x).op(op)


def _binary(op: str, prepare: Function) -> Function:
    return lambda x1, x2: graph_of(x1, x2).op(op, *map(prepare, alike(x1, x2)))


def _reduction(op: str, prepare: Function) -> Function:
    return lambda x, axis=None, keepdims=False: reduce_over(op, prepare(x), axis, keepdims)


def _accumulation(op: str, prepare: Function) -> Function:
    def accumulate(x: Tensor, axis: int | None = None, dtype: str | None = None) -> Tensor:
        x = x.cast(dtype) if dtype else prepare(x)
        return reshape(x, [-1]).op(op, 0) if axis is None else x.op(op, axis)

    return accumulate


def _position(op: str, prepare: Function) -> Function:
    def find(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
        if axis is None:
            return reshape(find(reshape(x, [-1]), 0), [1] * x.rank * keepdims)
        found = prepare(x).op(op, axis, output_type="int32")
        return expand(found, axis) if keepdims else found

    return find


# What makes the functions, what their inputs are turned into, and their names. An op of another name follows.
_BY_OP = (
    (_unary, floats, "Exp Expm1 Log Log1p Sqrt Rsqrt Sin Cos Tan Sinh Cosh Erf Erfc Erfinv Floor Ceil"),
    (_unary, floats, "Reciprocal Arcsin:Asin Arccos:Acos Arctan:Atan Arcsinh:Asinh Arccosh:Acosh"),
    (_unary, floats, "Arctanh:Atanh Isnan:IsNan Isinf:IsInf Isfinite:IsFinite"),
    (_unary, as_given, "Abs Absolute:Abs Negative:Neg Square Sign"),
    (_unary, truths, "LogicalNot"),
    (_binary, as_given, "Add:AddV2 Subtract:Sub Multiply:Mul Power:Pow Mod:FloorMod FloorDivide:FloorDiv"),
    (_binary, as_given, "Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual"),
    (_binary, floats, "Divide:RealDiv TrueDivide:RealDiv DivideNoNan:DivNoNan Arctan2:Atan2"),
    (_binary, truths, "LogicalAnd LogicalOr LogicalXor:NotEqual"),
    (_reduction, widened, "Sum Prod"),
    (_reduction, truths, "Any All"),
    (_reduction, as_given, "Max Amax:Max Min Amin:Min"),
    (_reduction, floats, "Mean"),
    (_accumulation, as_given, "Cumsum Cumprod"),
    (_position, as_given, "Argmax:ArgMax Argmin:ArgMin"),
)
_ACTIVATIONS = """relu relu6 sigmoid tanh softplus softsign silu selu log_sigmoid hard_sigmoid hard_silu
hard_tanh tanh_shrink sparse_plus sparse_sigmoid"""

for _make, _prepare, _names in _BY_OP:
    for _name in _names.split():
        keras_op(_name.partition(":")[0])(_make(_name.rpartition(":")[2], _prepare))
for _name in _ACTIVATIONS.split():
    keras_op(camel_case(_name))(activations.ACTIVATIONS[_name])
keras_op("Elu")(activations.elu)
keras_op("ReLU")(activations.relu)  # `keras.activations.relu`
keras_op("Logsumexp")(common.log_sum_exp)
keras_op("LogSoftmax")(common.log_softmax)


@keras_op("Gelu")
def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    return activations.gelu(x, approximate)


@keras_op("Softmax")
def softmax(x: Tensor, axis: Ints = -1) -> Tensor:
    return activations.softmax(x, axis)


@keras_op("Log2")
def log2(x: Tensor) -> Tensor:
    return floats(x).op("Log") / math.log(2)


@keras_op("Log10")
def log10(x: Tensor) -> Tensor:
    return floats(x).op("Log") / math.log(10)


@keras_op("Round")
def rounded(x: Tensor, decimals: int = 0) -> Tensor:
    factor: int = 10 ** abs(decimals)
    if decimals < 0:
        return (x / factor).op("Round").cast(x.dtype) * factor
    return (x * factor).op("Round") / factor if decimals and x.dtype.is_float else x.op("Round")


@keras_op("Clip")
def clip(x: Tensor, x_min: Any, x_max: Any) -> Tensor:
    return activations.clip(*alike(x, x_min, x_max))


@keras_op("Where")
def choose(condition: Tensor, x1: Any, x2: Any) -> Tensor:
    first = x1 if isinstance(x2, Tensor) else condition.graph.tensor(x1)
    return where(truths(condition), *alike(first, x2))


@keras_op("Var")
def variance(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return common.variance(floats(x), axis, keepdims)


@keras_op("Std")
def deviation(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return common.variance(floats(x), axis, keepdims).op("Sqrt")


@keras_op("Norm")
def norm(x: Tensor, ord: Any = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    is_vector = len(range(x.rank) if axis is None else axes_of(x, axis)) == 1
    if not is_vector and ord not in (None, "fro"):
        raise UnsupportedError(f"the norm of order {ord} of a matrix is not supported")
    return common.norm(floats(x), 2 if ord in (None, "fro") else ord, axis, keepdims)


@keras_op("Normalize")
def normalize(x: Tensor, axis: Ints = -1, order: int = 2, epsilon: float = 1e-7) -> Tensor:
    if order == 2:
        return unit_length(x, axis, epsilon**2)
    return x / norm(x, order, axis, keepdims=True).op("Maximum", epsilon)


@keras_op("Matmul")
def matmul(x1: Any, x2: Any) -> Tensor:
    a, b = alike(x1, x2)
    if b.rank == 1:
        return squeeze(matmul(a, b[:, None]), -1)
    return squeeze(a[None] @ b, -2) if a.rank == 1 else a @ b


@keras_op("Dot")
def dot(x1: Any, x2: Any) -> Tensor:
    a, b = alike(x1, x2)
    return common.tensor_dot(a, b, [-1, max(b.rank - 2, 0)]) if a.rank and b.rank else a * b


@keras_op("Tensordot")
def tensor_dot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    a, b = alike(x1, x2)
    return common.tensor_dot(a, b, axes)


@keras_op("Einsum")
def einsum(*operands: Any, subscripts: str) -> Tensor:
    return graph_of(operands).op("Einsum", alike(*operands), equation=subscripts.replace(" ", ""))
