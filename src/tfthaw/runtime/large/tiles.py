"""Runs a long chain of elementwise nodes tile by tile, on all cores.

Node by node, each would read and write the whole tensor, and many of ONNX Runtime's kernels have one thread.
A tile stays in the core's cache from the first node to the last. The kernels are the same, so the bits are.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, current, parameter
from tfthaw.onnx.ir import TILES, Block, Effect, Node, PartialShape, Value, new_dim, walk
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.onnx.legalize.large_tensors import LARGE_SIZES, Sizes, quicker_forms
from tfthaw.onnx.passes import use_counts
from tfthaw.onnx.pipeline import run_passes
from tfthaw.runtime.large import Planner
from tfthaw.runtime.large.numpy_kernels import WORTH_A_HOST_STEP
from tfthaw.runtime.parallel import SHORT_AXIS, by_tiles, contiguous

LEAST_COST = 7  # in passes over memory
_THREADED = """
    Add Sub Mul Div Max Min Neg Abs Sqrt Reciprocal Exp Tanh Sigmoid Erf Floor Ceil Clip Cast Relu LeakyRelu
    Elu Selu Softsign HardSigmoid Gelu Pow Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not IsNaN
    IsInf Round BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitShift
"""
_SERIAL = "Mod Sin Cos Tan Sinh Cosh Asinh Acosh Atanh"
_COSTS = {
    **dict.fromkeys(_THREADED.split(), 1),
    **dict.fromkeys(("Where", "Sign"), 2),
    **dict.fromkeys(("Log", "Asin", "Acos", "Atan"), 4),
    **dict.fromkeys(_SERIAL.split(), LEAST_COST),
}


def _cost(node: Node) -> int:
    """ONNX Runtime starts a loop wherever an operand begins to repeat, which may be at each pixel."""
    last = node.outputs[0].dims[-1]
    if node.outputs[0].rank > 1 and isinstance(last, int) and 1 < last <= SHORT_AXIS:
        ends = [(1, *x.dims)[-2:] for x in node.operands() if x.rank]
        if any((rows == 1) != (columns != last) for rows, columns in ends):
            return LEAST_COST
    return _COSTS[node.op_type]


def _known_sizes(node: Node, sizes: Sizes) -> tuple[int | None, ...]:
    """Those of a node that can be part of a chain. All in one chain agree in them."""
    if node.kernel or node.op_type not in _COSTS or sizes.of(*node.outputs) < WORTH_A_HOST_STEP:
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


def cut_into_tiles(sizes: Sizes, planner: Planner, block: Block) -> None:
    if any(node.op_type == "Conv" for node in walk(block.nodes)):  # it would lose its layout and its fusions
        return
    uses, nodes, block.nodes = use_counts(block), block.nodes, []
    for item in _in_chains(nodes, sizes):
        if isinstance(item, Node):
            block.nodes.append(item)
        else:
            block.nodes += item if sum(map(_cost, item)) < LEAST_COST else [_host_step(item, uses, planner)]


def _host_step(nodes: list[Node], uses: Counter[Value], planner: Planner) -> Node:
    inside = use_counts(chain := Block([], nodes))
    chain.inputs = [x for x in chain.captures() if x.array is None or x.rank]
    chain.outputs = [x for node in nodes for x in node.outputs if uses[x] > inside[x]]
    step = Node(TILES, [*chain.inputs], chain.outputs, nodes[-1].source, kernel=_Tiled(chain, planner))
    for value in step.outputs:
        value.producer = step
    return step


def _with_shapes(chain: Block, shape_of: Callable[[Value], PartialShape]) -> Block:
    copies = {x: parameter(x.dtype, shape_of(x)) for x in chain.inputs}
    with building(Block([*copies.values()])) as block:
        for node in chain.nodes:
            current().source = node.source
            operands = [None if x is None else copies.get(x, x) for x in node.inputs]
            copies[node.outputs[0]] = ox.emit(node.op_type, *operands, **node.attrs)
    block.outputs = [copies[x] for x in chain.outputs]
    run_passes(block, quicker_forms(LARGE_SIZES))
    return block


class _Tiled:
    def __init__(self, chain: Block, planner: Planner) -> None:
        length = new_dim()
        self._on_vectors = planner(_with_shapes(chain, lambda x: [length] if x.rank else []))
        self._on_whole = cache(partial(planner, _with_shapes(chain, lambda x: x.shape)))
        origins = {x: {position} for position, x in enumerate(chain.inputs)}
        for node in chain.nodes:
            origins[node.outputs[0]] = set().union(*(origins.get(x, ()) for x in node.operands()))
        self._origins = [origins[x] for x in chain.outputs]  # the positions of the inputs that each needs
        self._dtypes = [x.dtype.numpy for x in chain.outputs]

    def __call__(self, *arrays: Array) -> Any:
        if (shape := self._common_shape(arrays)) is None:
            results = self._on_whole()(*arrays)
        else:
            results = [np.empty(shape, dtype) for dtype in self._dtypes]
            by_tiles(self._fill, results, arrays)
        return results[0] if len(results) == 1 else results

    def _common_shape(self, arrays: Sequence[Array]) -> tuple[int, ...] | None:
        """That of all outputs, if they have one."""
        with suppress(ValueError):
            (shape,) = {np.broadcast_shapes(*(arrays[i].shape for i in needed)) for needed in self._origins}
            return None if 0 in shape else shape
        return None

    def _fill(self, results: list[Array], tiles: list[Array]) -> None:
        vectors = [contiguous(tile).ravel() if tile.ndim else tile for tile in tiles]
        for result, vector in zip(results, self._on_vectors(*vectors), strict=True):
            result[...] = vector.reshape(result.shape)
