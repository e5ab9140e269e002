"""The dtypes for which ONNX Runtime's CPU provider has a kernel of each op. A test holds this against it."""

from tfthaw import dtypes
from tfthaw.dtypes import (
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tfthaw.onnx.ir import Node

# ONNX Runtime has no use for these elements, or would mangle them. In a run it moves their positions in a
# pool around instead, as int64. Position 0 holds the dtype's zero, so padding works too.
POOLED = frozenset(
    {string, dtypes.complex64, dtypes.complex128, dtypes.resource, dtypes.variant, *dtypes.NARROW}
)

_FLOATS = {float32, float64}
_WIDE = {*_FLOATS, int32, int64}
_UNSIGNED = {uint8, uint16, uint32, uint64}
_INTEGERS = {int8, int16, int32, int64, *_UNSIGNED}
_NUMBERS = _FLOATS | _INTEGERS
_HALVES = {float16, bfloat16}
_ANY = {*_NUMBERS, *_HALVES, bool_, string}

_MOVING = {
    "Compress Concat Flatten Gather GatherElements GatherND Identity Reshape ReverseSequence": _ANY,
    "ScatterElements ScatterND Shape Slice Split Squeeze Transpose Unsqueeze": _ANY,
    "Expand": _ANY - {bfloat16},
    "Size Tile": _ANY - _HALVES,
    "Pad": {*_WIDE, int8, uint8, uint32, uint64, bool_},
    "Where": {*_WIDE, int8, uint8, uint32, string},
    "Trilu": {*_WIDE, bool_},
    "DepthToSpace SpaceToDepth": {*_FLOATS, int8, uint8},
}
_COMPUTING = {
    "Abs Add Sub Mul Div Mod Sign Greater GreaterOrEqual Less LessOrEqual": _NUMBERS,
    "Equal": {*_NUMBERS, bool_, string},
    "Neg": _NUMBERS - _UNSIGNED,
    "Max Min Clip": _NUMBERS - {int16, uint16},
    "BitwiseAnd BitwiseOr BitwiseXor BitwiseNot": _INTEGERS,
    "BitShift": _UNSIGNED,
    "ArgMax ArgMin ReduceMax ReduceMin": {*_WIDE, int8, uint8},
    "TopK": {*_WIDE, int8, int16, uint8},
    "CumSum Einsum Pow Range ReduceSum ReduceSumSquare ReduceMean ReduceProd ReduceL1 ReduceL2": _WIDE,
    "MatMul": {*_WIDE, uint32, uint64},
    "Relu": {*_FLOATS, int8, int32},
    "MaxPool": {*_FLOATS, int8, uint8},
    "Resize": {float32, int8, uint8, int32},
    "NonZero": {float32, uint8, int32, int64, bool_},
    "Unique": {*_FLOATS, int8, int64, string},
    "Ceil Floor Round Exp Log Sqrt Reciprocal Sin Cos Tanh Sigmoid IsNaN IsInf": _FLOATS,
    "Softmax LogSoftmax Gemm Sum BatchNormalization LayerNormalization": _FLOATS,
    "DFT": {float64},  # in single precision it loses several digits
    "Tan Acos Asin Atan Sinh Cosh Acosh Asinh Atanh Erf": {float32},
    "Elu Selu LeakyRelu PRelu Softplus Softsign HardSigmoid Gelu": {float32},
    "Conv ConvTranspose AveragePool GlobalAveragePool GlobalMaxPool Det": {float32},
}
KERNELS = {op_type: found for names, found in (_MOVING | _COMPUTING).items() for op_type in names.split()}
_MOVING_OPS = frozenset(" ".join(_MOVING).split())
LONGEST_SLICE = 2**31 - 2  # Slice reads the next number as "to the end", in either direction
MAX_BASIS_LENGTH = 1024  # up to here, a product with a constant is faster than DFT
MAX_DEPTH = 1000  # TreeEnsemble recurses into a tree
WINDOW_DTYPES = {float32, *_HALVES}  # convolution and pooling work in float32, which holds these exactly


def pads_same(op_type: str, taps: int, stride: int, dilation: int) -> bool:
    """`auto_pad` ignores dilation, and goes negative where the stride outruns the window. Conv bears a -1."""
    return dilation == 1 and stride <= taps + (op_type == "Conv")


def main_dtype(node: Node) -> DType:
    """The dtype of what the node computes with, as opposed to its conditions, indices and sizes."""
    return (node.outputs[0] if node.op_type == "Where" else next(node.operands(), node.outputs[0])).dtype


def _combines(node: Node) -> bool:
    """Whether it is a scatter that does arithmetic."""
    return bool(node.attrs.get("reduction", "none") != "none")


def only_moves(node: Node) -> bool:
    return node.op_type in _MOVING_OPS and not _combines(node)


def has_kernel(node: Node, pooled: frozenset[DType], dtype: DType | None = None) -> bool:
    """An op that the table lacks is left to ONNX Runtime, except with dtypes that need care."""
    dtype = dtype or main_dtype(node)
    if dtype in pooled:
        return only_moves(node) and int64 in KERNELS[node.op_type]
    if node.op_type not in KERNELS:
        return dtype in _ANY and dtype not in _HALVES
    return dtype in (_NUMBERS if _combines(node) else KERNELS[node.op_type])
