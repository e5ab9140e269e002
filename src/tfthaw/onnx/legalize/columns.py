"""To spread a scalar over a tensor whose last axis has size 1, ONNX Runtime starts a loop for each element.

That takes thirty times as long as it does if the scalar has the tensor's rank.
"""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.passes import rewrite

_BINARY = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "And", "Or", "Xor"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)


def _is_scalar(x: Value) -> bool:
    return x.shape in ((), (1,)) and (x.array is not None or not x.is_constant)  # no int8 layer's bias


def _is_slow(node: Node) -> bool:
    if node.op_type not in _BINARY or node.kernel:
        return False
    *outer, last = node.outputs[0].shape or [None]
    return last == 1 and bool({*outer} - {1}) and any(map(_is_scalar, node.operands()))


def _in_one_rank(node: Node) -> None:
    if _is_slow(node):
        rank = node.outputs[0].rank
        node.inputs = [
            ox.unsqueeze(x, *range(rank - x.rank)) if _is_scalar(x) else x for x in node.operands()
        ]


def has_slow_columns(block: Block) -> bool:
    return any(map(_is_slow, walk(block.nodes)))


def raise_scalars(block: Block) -> None:
    rewrite(block, _in_one_rank)
