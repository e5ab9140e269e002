"""Finds the chains of elementwise nodes that are quicker tile by tile.

Node by node, each would read and write the whole tensor, and many of ONNX Runtime's kernels have one thread.
A tile stays in the core's cache from the first node to the last.
"""

from collections import Counter
from collections.abc import Iterator

from tfthaw import dtypes
from tfthaw.onnx.ir import TILES, Block, Effect, Node, Value, walk
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.onnx.legalize.large_tensors import Sizes
from tfthaw.onnx.passes import use_counts
from tfthaw.runtime.large.tile_program import TileProgram
from tfthaw.runtime.large.ufuncs import ELEMENTWISE, IN_FLOAT64, WORTH_A_HOST_STEP
from tfthaw.runtime.parallel import SHORT_AXIS
from tfthaw.runtime.segment import HEAVY_OPS

LEAST_COST = 7  # in passes over memory
_THREADED = """
    Add Sub Mul Div Max Min Neg Abs Sqrt Reciprocal Exp Tanh Sigmoid Erf Floor Ceil Clip Cast Relu LeakyRelu
    Elu Selu Softsign HardSigmoid Gelu Pow Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not IsNaN
    IsInf Round BitwiseAnd BitwiseOr BitwiseXor BitwiseNot
"""
_SERIAL = "Mod Sign BitShift Sin Cos Tan Sinh Cosh Asinh Acosh Atanh"
_COSTS = {
    **dict.fromkeys(_THREADED.split(), 1),
    "Where": 5,
    **dict.fromkeys(("Log", "Asin", "Acos", "Atan"), 4),
    **dict.fromkeys(_SERIAL.split(), LEAST_COST),
}


def _is_slow_in_its_dtype(node: Node) -> bool:
    """That is worth a host step, but not to cut a segment with products in two."""
    own, result = next(node.operands()).dtype, node.outputs[0].dtype
    if node.op_type == "Cast":
        return dtypes.bfloat16 in (own, result)
    return own.is_integer if node.op_type == "Div" else own is dtypes.float64 and node.op_type in IN_FLOAT64


def _cost(node: Node) -> int:
    """ONNX Runtime starts a loop wherever an operand begins to repeat, which may be at each pixel."""
    if node.kernel:
        return LEAST_COST
    last = node.outputs[0].dims[-1]
    if node.outputs[0].rank > 1 and isinstance(last, int) and 1 < last <= SHORT_AXIS:
        ends = [(1, *x.dims)[-2:] for x in node.operands() if x.rank]
        if any((rows == 1) != (columns != last) for rows, columns in ends):
            return LEAST_COST
    return _COSTS[node.op_type]


def _known_sizes(node: Node, sizes: Sizes) -> tuple[int | None, ...]:
    """Those of a node that can be part of a chain. All in one chain agree in them."""
    is_elementwise = isinstance(node.kernel, ELEMENTWISE) if node.kernel else node.op_type in _COSTS
    if not is_elementwise or sizes.of(*node.outputs) < WORTH_A_HOST_STEP:
        return ()
    if any(x.shape is None or x.dtype in POOLED for x in (*node.operands(), *node.outputs)):
        return ()
    return tuple(size if isinstance(size, int) else None for size in node.outputs[0].dims)


def _in_chains(nodes: list[Node], sizes: Sizes) -> Iterator[Node | list[Node]]:
    """The nodes in an order in which they can run. One that needs nothing of a chain goes ahead of it."""
    chain: dict[Value, Node] = {}
    shape: tuple[int | None, ...] = ()
    for node in nodes:
        own = _known_sizes(node, sizes)
        must_follow = node.effect is not Effect.NONE or not chain.keys().isdisjoint(node.operands())
        if own != shape if own else must_follow:
            yield [*chain.values()]
            chain = {}
        if own:
            shape, chain[node.outputs[0]] = own, node
        else:
            yield node
    yield [*chain.values()]


def cut_into_tiles(sizes: Sizes, block: Block) -> None:
    op_types = {node.op_type for node in walk(block.nodes)}
    if "Conv" in op_types:  # it would lose its layout and its fusions
        return
    has_products = not op_types.isdisjoint(HEAVY_OPS)
    uses, nodes, block.nodes = use_counts(block), block.nodes, []
    for item in _in_chains(nodes, sizes):
        if isinstance(item, Node):
            block.nodes.append(item)
        elif sum(map(_cost, item)) >= LEAST_COST or (
            not has_products and any(map(_is_slow_in_its_dtype, item))
        ):
            block.nodes.append(_host_step(item, uses))
        else:
            block.nodes += item


def _host_step(nodes: list[Node], uses: Counter[Value]) -> Node:
    inside = use_counts(chain := Block([], nodes))
    chain.inputs = [x for x in chain.captures() if x.array is None or x.rank]
    chain.outputs = [x for node in nodes for x in node.outputs if uses[x] > inside[x]]
    step = Node(TILES, [*chain.inputs], chain.outputs, nodes[-1].source, kernel=TileProgram(chain))
    for value in step.outputs:
        value.producer = step
    return step
