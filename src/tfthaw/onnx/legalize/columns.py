"""ONNX Runtime starts a loop wherever an operand begins to repeat, which may be at each element or pixel.

That takes ten to thirty times as long as it does for long rows.
"""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.matching import expect, made_by
from tfthaw.onnx.passes import rewrite

_FEW_CHANNELS = 8
_LONGEST_ROW = 2**13  # pixels
BINARY = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "And", "Or", "Xor"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)


def _is_scalar(x: Value) -> bool:
    return x.shape in ((), (1,)) and (x.array is not None or not x.is_constant)  # no int8 layer's bias


def _is_slow(node: Node) -> bool:
    if node.op_type not in BINARY or node.kernel:
        return False
    *outer, last = node.outputs[0].shape or [None]
    return last == 1 and bool({*outer} - {1}) and any(map(_is_scalar, node.operands()))


def _in_one_rank(node: Node) -> None:
    """A scalar repeats at each element of a column, unless it has the column's rank."""
    if _is_slow(node):
        rank = node.outputs[0].rank
        node.inputs = [
            ox.unsqueeze(x, *range(rank - x.rank)) if _is_scalar(x) else x for x in node.operands()
        ]


def has_slow_columns(block: Block) -> bool:
    return any(map(_is_slow, walk(block.nodes)))


def raise_scalars(block: Block) -> None:
    rewrite(block, _in_one_rank)


def with_long_rows(node: Node) -> list[Value]:
    """The operands, with one that holds a number for each of few channels repeated for a row of pixels."""
    operands, shape = [*node.operands()], node.outputs[0].shape or ()
    expect(len(shape) > 2 and len(operands) == 2 and not node.kernel and all(x.shape for x in operands))
    width, channels = shape[-2:]
    expect(isinstance(channels, int) and 1 < channels <= _FEW_CHANNELS)
    expect(not isinstance(width, int) or _FEW_CHANNELS < width <= _LONGEST_ROW)
    pixels, pixel = sorted(operands, key=lambda x: (1, 1, *x.dims)[-3:] == (1, 1, channels))
    expect((1, 1, *pixel.dims)[-3:] == (1, 1, channels) and pixels.dims[-2:] == shape[-2:])
    expect(pixel.dtype.is_float and not made_by(pixels, "MatMul"))  # which takes a bias in
    row = ox.expand(pixel, ox.shape_of(pixels, -2))
    return [row if x is pixel else x for x in operands]
