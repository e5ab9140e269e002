"""ONNX Runtime's fast Sigmoid, Tanh and Gelu are off by about 1e-7. That leaves no digit of a smaller result,
and lets Tanh pass 1.

So a Sigmoid is always spelled out, unless it is part of a swish. Swish, Gelu and Tanh keep their fast kernels
only where nothing reads them before they are summed in a product, whose own rounding is as large.
"""

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import CHECK, Block, Node, Value, walk
from tfthaw.onnx.legalize.kernels import only_moves
from tfthaw.onnx.matching import is_moderate, made_by, scalar, with_constant

_ABSORBING = frozenset(
    {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Shape", "Size"}
)
# An error in an input of these shows only if one in the output does.
_PASSING_ON = frozenset(
    {"Add", "Sub", "Mul", "Sum", "Neg", "Max", "Min", "Clip", "Relu", "LeakyRelu", "Tanh", "Gelu"}
    | {"ReduceSum", "ReduceMean", "ReduceMax", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize"}
    | {"LayerNormalization", "DepthToSpace", "SpaceToDepth"}
)


def _hides_small_errors(node: Node, delicate: set[Value]) -> bool:
    if node.kernel is None and node.op_type in _ABSORBING:
        return True
    if node.op_type == "Mul" and any(v.array is not None and not is_moderate(v) for v in node.operands()):
        return False
    passes_on = node.op_type == CHECK or (
        not node.kernel and (node.op_type in _PASSING_ON or only_moves(node))
    )
    return passes_on and delicate.isdisjoint(node.outputs)


def _gate_of_swish(node: Node) -> Value | None:
    """The factor in `x * sigmoid(c * x)`, which is near 0 only where the whole product is."""
    factors = list(node.operands()) if node.op_type == "Mul" and not node.kernel else []
    for x, gate in zip(factors, factors[::-1], strict=True):
        if sigmoid := made_by(gate, "Sigmoid"):
            (argument,) = sigmoid.operands()
            scaled, factor = with_constant(made_by(argument, "Mul")) or (None, None)
            if argument is x or (scaled is x and (scalar(factor) or 0) >= 0.5):
                return gate
    return None


def delicate_values(block: Block) -> set[Value]:
    """Those for which an error of 1e-7 is not known to be harmless."""
    nodes = list(walk(block.nodes))
    if not any(node.op_type in ("Sigmoid", "Tanh", "Erfc") for node in nodes):
        return set()
    delicate = {*block.outputs, *(value for node in nodes for body in node.bodies for value in body.outputs)}
    for node in reversed(nodes):
        inputs = {value for value in node.inputs if value is not None}
        if _hides_small_errors(node, delicate):
            inputs = {value for value in inputs if made_by(value, "Sigmoid")} - {_gate_of_swish(node)}
        delicate |= inputs
    return delicate


def exact_sigmoid(node: Node) -> Value:
    (x,) = node.operands()
    wide = ox.cast(x, dtypes.float32) if x.dtype.itemsize < dtypes.float32.itemsize else x
    return ox.cast(ox.emit("Reciprocal", 1 + ox.emit("Exp", -wide)), x.dtype)


def bounded_tanh(node: Node) -> Value:
    return ox.emit("Clip", ox.emit("Tanh", *node.inputs), -1, 1)
