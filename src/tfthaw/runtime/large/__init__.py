"""What makes calls on large tensors faster, and would make those on small ones slower."""

from collections.abc import Callable, Sequence
from functools import partial

from tfthaw.dtypes import Array
from tfthaw.locks import new_lock
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Value, nodes_freed_with, walk
from tfthaw.onnx.legalize import legalize
from tfthaw.onnx.legalize.columns import has_slow_columns, raise_scalars
from tfthaw.onnx.legalize.large_tensors import (
    LARGE_SIZES,
    USUAL_SIZES,
    Sizes,
    quicker_forms,
    with_quicker_mends,
)
from tfthaw.onnx.legalize.targets import Target
from tfthaw.onnx.passes import copy_nodes
from tfthaw.onnx.pipeline import Pass, run_passes, switches

Run = Callable[..., Sequence[Array]]

LARGE_INPUT = 2**16  # elements
MOST_NODES = 2000
MOST_PACKED_BYTES = 2**22
_PACKING_OPS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN"})


def is_light(block: Block) -> bool:
    """Whether more sessions for it cost little. If not, its time goes to its products anyway."""
    nodes = list(walk(block.nodes))
    weights = {value for node in nodes if node.op_type in _PACKING_OPS for value in node.operands()}
    return (
        len(nodes) <= MOST_NODES
        and sum(value.array.nbytes for value in weights if value.array is not None) <= MOST_PACKED_BYTES
        and all(node.op_type != "TreeEnsemble" for node in nodes)
    )


def legalize_for(block: Block, target: Target, sizes: Sizes, with_numpy: bool = False) -> None:
    """Legalise, with the forms that suit these sizes. `with_numpy` lets them be host steps."""

    def apply(*steps: Callable[[Block], None]) -> None:
        run_passes(block, *(Pass("large_tensors", step) for step in steps))

    if not target.speedups or "-large_tensors" in switches():
        return legalize(block, target)
    is_large = any(sizes.are_many(*node.operands(), *node.outputs) for node in walk(block.nodes))
    if is_large and with_numpy:
        from tfthaw.runtime.large.numpy_kernels import BEFORE_LEGALIZING, OUTSIDE_TILES, use_numpy_kernels
        from tfthaw.runtime.large.tiles import cut_into_tiles
        from tfthaw.runtime.large.ufuncs import use_ufuncs

        apply(partial(use_ufuncs, sizes), partial(use_numpy_kernels, BEFORE_LEGALIZING, sizes))
    legalize(block, with_quicker_mends(target, sizes))
    if is_large and with_numpy:
        apply(partial(cut_into_tiles, sizes), partial(use_numpy_kernels, OUTSIDE_TILES, sizes))
    if is_large:
        run_passes(block, quicker_forms(sizes))
    return apply(raise_scalars) if has_slow_columns(block) else None


def by_size(block: Block, plan: Callable[[Block, Sizes], Run]) -> Run:
    """The block as a function. If its shapes leave open how large the inputs are, each call decides."""
    if "large" in switches() or Sizes(1).of(*block.inputs) >= LARGE_INPUT:
        return plan(block, LARGE_SIZES)
    if all(integers(value.shape) is not None for value in block.inputs):
        return plan(block, USUAL_SIZES)
    return _TwoPlans(block, plan).run


class _TwoPlans:
    def __init__(self, block: Block, plan: Callable[[Block, Sizes], Run]) -> None:
        self._block, self._plan, self._lock = _copy(block), plan, new_lock()
        self._for_small = plan(block, USUAL_SIZES)
        self._for_large: Run | None = None  # made for the first large input

    def run(self, *arrays: Array) -> Sequence[Array]:
        for array in arrays:
            if array.size >= LARGE_INPUT:
                return (self._for_large or self._plan_for_large())(*arrays)
        return self._for_small(*arrays)

    def _plan_for_large(self) -> Run:
        with self._lock, nodes_freed_with(self):
            self._for_large = self._for_large or self._plan(_copy(self._block), LARGE_SIZES)
            return self._for_large


def _copy(block: Block) -> Block:
    copies: dict[Value, Value] = {}
    nodes = copy_nodes(block.nodes, copies)
    return Block([*block.inputs], nodes, [copies.get(value, value) for value in block.outputs])
