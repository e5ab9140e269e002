"""ONNX Runtime's Where turns a -0 from its first choice into 0. That is mended only where it would show."""

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import CHECK, Block, Node, Value, walk
from tfthaw.onnx.legalize.kernels import only_moves
from tfthaw.onnx.matching import made_by

# The input whose sign decides between two results, also if it is a zero.
_SIGNED_INPUT = {"Div": 1, "Reciprocal": 0, "Pow": 0, "Bitcast": 0, "AsString": 0}
_KEEPING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Neg", "Cast", "Sqrt", "Floor", "Ceil", "Round", "Sin", "Tan", "Tanh", CHECK}
)


def signed_values(block: Block) -> set[Value]:
    """Those in which -0 and 0 would lead to different numbers."""
    pending = [
        node.inputs[_SIGNED_INPUT[node.op_type]]
        for node in walk(block.nodes)
        if node.op_type in _SIGNED_INPUT
    ]
    pending += [x for node in block.nodes if node.kernel is np.arctan2 for x in node.inputs]
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value is None or value in found or not value.dtype.is_float:
            continue
        found.add(value)
        if (node := value.producer) is not None and (node.op_type in _KEEPING or only_moves(node)):
            pending += node.inputs
        elif node is not None and node.bodies:
            pending += [*node.inputs, *(result for body in node.bodies for result in body.outputs)]
    return found


def _may_hold_negative_zero(x: Value) -> bool:
    if (filled := made_by(x, "Expand")) is not None:
        x = next(filled.operands())
    return x.array is None or bool(np.signbit(x.array[x.array == 0]).any())


def exact_choice(node: Node) -> Value | None:
    """Each choice comes second in a Where of its own. ONNX Runtime would undo a Not, but leaves a Xor."""
    condition, if_true, if_false = node.operands()
    if not _may_hold_negative_zero(if_false if made_by(condition, "Not") else if_true):
        return None
    opposite = condition ^ True
    return ox.where(opposite, 1, if_true) * ox.where(opposite ^ True, 1, if_false)
