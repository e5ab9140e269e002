"""What makes calls on large tensors faster, and would make those on small ones slower."""

from collections.abc import Callable, Sequence
from functools import partial

from tfthaw.cores import usable_cores
from tfthaw.dtypes import Array
from tfthaw.locks import new_lock
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Node, nodes_freed_with, walk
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
from tfthaw.onnx.passes import copy_block
from tfthaw.onnx.pipeline import Pass, run_passes, switches

Run = Callable[..., Sequence[Array]]
Planner = Callable[[Block, Sizes], Run]

LARGE_INPUT = 2**16  # elements
LEAST_ROWS = 2  # in a part of a batch
MOST_NODES = 2000
MOST_PACKED_BYTES = 2**22
MOST_INT8_BYTES = 2**26  # its kernels are so short that threads gain little within them, and much by rows
_PACKING_OPS = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU", "RNN"})


def packed_weights(block: Block, in_int8: bool = False) -> list[Array]:
    op_types = _PACKING_OPS | {"DequantizeLinear"} if in_int8 else _PACKING_OPS
    weights = {x for node in walk(block.nodes) if node.op_type in op_types for x in node.operands()}
    return [value.array for value in weights if value.array is not None]


def is_light(block: Block, in_int8: bool = False) -> bool:
    """Whether more sessions for it cost little. If not, its time goes to its products anyway."""
    nodes, most_bytes = list(walk(block.nodes)), MOST_INT8_BYTES if in_int8 else MOST_PACKED_BYTES
    return (
        len(nodes) <= MOST_NODES
        and sum(array.nbytes for array in packed_weights(block, in_int8)) <= most_bytes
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
        from tfthaw.runtime.large.views import reshape_on_host

        apply(partial(use_ufuncs, sizes), partial(use_numpy_kernels, BEFORE_LEGALIZING, sizes))
    legalize(block, with_quicker_mends(target, sizes))
    if is_large and with_numpy:
        apply(partial(cut_into_tiles, sizes), partial(use_numpy_kernels, OUTSIDE_TILES, sizes))
    if is_large:
        run_passes(block, quicker_forms(sizes))
    if has_slow_columns(block):
        apply(raise_scalars)
    return apply(partial(reshape_on_host, sizes)) if is_large and with_numpy else None


def by_size(block: Block, plan: Planner) -> Run:
    """The block as a function. If its shapes leave open how large the inputs are, each call decides."""
    if "large" in switches() or Sizes(1).of(*block.inputs) >= LARGE_INPUT:
        return plan(block, LARGE_SIZES)
    if all(integers(value.shape) is not None for value in block.inputs):
        return plan(block, USUAL_SIZES)
    spare = copy_block(block)
    for_small, for_large = plan(block, USUAL_SIZES), _Later(lambda: plan(copy_block(spare), LARGE_SIZES))

    def run(*arrays: Array) -> Sequence[Array]:
        for array in arrays:
            if array.size >= LARGE_INPUT:
                return for_large.run(*arrays)
        return for_small(*arrays)

    return run


def _is_layer(node: Node) -> bool:
    """Blocks without any are quicker in tiles and host steps."""
    is_of_areas = node.op_type == "AveragePool" and 1 not in node.attrs["kernel_shape"]
    return is_of_areas or node.op_type in _PACKING_OPS


def by_batch(
    block: Block, plan: Callable[[Block], Run], plan_part: Planner | None, threads: int | None
) -> Run:
    """The block as a function that may take a large batch in parts. With `plan_part`, threads share those."""
    batched = [position for position, x in enumerate(block.inputs) if x.shape and isinstance(x.dims[0], str)]
    if not batched or not any(map(_is_layer, walk(block.nodes))):
        return plan(block)
    spare, first = copy_block(block), batched[0]
    whole = plan(block)

    def plan_parts() -> Run:
        from tfthaw.runtime.large.batches import in_parts

        def for_part(sizes: Sizes) -> Run:
            return _Later(lambda: plan_part(copy_block(spare), sizes)).run if plan_part else whole

        return in_parts(spare, batched, whole, (threads or usable_cores()) if plan_part else 1, for_part)

    for_many = _Later(plan_parts)
    return lambda *arrays: whole(*arrays) if len(arrays[first]) < 2 * LEAST_ROWS else for_many.run(*arrays)


class _Later:
    """A function that is planned at its first call."""

    def __init__(self, plan: Callable[[], Run]) -> None:
        self._plan, self._lock = plan, new_lock()
        self._planned: Run | None = None

    def run(self, *arrays: Array) -> Sequence[Array]:
        if self._planned is None:
            with self._lock, nodes_freed_with(self):
                self._planned = self._planned or self._plan()
        return self._planned(*arrays)
