"""ONNX Runtime's fast Sigmoid and Tanh are right to 1e-7. That leaves no digit of a smaller probability,
and lets Tanh pass 1.

It is harmless in a gate, and ruins a logarithm or a ranking. So they are mended only where it would show.
"""

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value, walk

_MAGNIFYING = frozenset(
    {"Log", "Reciprocal", "Div", "Pow", "Sqrt", "ArgMax", "ArgMin", "TopK", "Sign", "Asin", "Acos", "Atanh"}
    | {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"}
)
_ABSORBING = frozenset(
    {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN", "Shape", "Size"}
    | {"Sigmoid", "Tanh", "Softmax", "LogSoftmax", "Exp"}
)


def _is_probability(value: Value) -> bool:
    node = value.producer
    if node is not None and node.op_type == "Mul":
        return all(_made_as_probability(factor) for factor in node.operands())
    return _made_as_probability(value)


def _made_as_probability(value: Value) -> bool:
    return value.is_constant or (
        value.producer is not None and value.producer.op_type in ("Sigmoid", "Softmax")
    )


def _passed_on(node: Node) -> list[Value]:
    """The inputs whose small values show in the node's outputs."""
    if node.op_type == "Mul":  # next to anything but another probability, a factor is a gate
        x, y = node.operands()
        return [factor for factor, other in ((x, y), (y, x)) if factor is other or _is_probability(other)]
    results = [value for body in node.bodies for value in body.outputs]
    return [] if node.op_type in _ABSORBING else [*(v for v in node.inputs if v is not None), *results]


def delicate_values(block: Block, exporting: bool) -> set[Value]:
    """Those whose last digits may matter. An exported file's outputs stay plain, as readers expect them."""
    nodes = list(walk(block.nodes))
    if not any(node.op_type in ("Sigmoid", "Tanh") for node in nodes):
        return set()
    pending = [] if exporting else [*block.outputs]
    for node in nodes:
        if node.kernel or node.op_type in _MAGNIFYING:
            pending += node.operands()
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += [] if value.producer is None else _passed_on(value.producer)
    return found


def exact_sigmoid(node: Node) -> Value:
    (x,) = node.operands()
    wide = ox.cast(x, dtypes.float32) if x.dtype.itemsize < dtypes.float32.itemsize else x
    return ox.cast(ox.emit("Reciprocal", 1 + ox.emit("Exp", -wide)), x.dtype)


def bounded_tanh(node: Node) -> Value:
    return ox.emit("Clip", ox.emit("Tanh", *node.inputs), -1, 1)
