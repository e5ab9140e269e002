"""Runs a large batch a few rows at a time.

The tensors between the layers then stay in the cache, and take no more memory as the batch grows. A light
model gives each core its own rows, which also puts the kernels that have one thread on all cores.
"""

import math
import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.infer.rows import row_axes
from tfthaw.onnx.ir import Block, Value, walk
from tfthaw.onnx.legalize.large_tensors import Sizes
from tfthaw.onnx.legalize.recurrent import STATE_COUNTS
from tfthaw.runtime.large import LEAST_ROWS, Run, packed_weights
from tfthaw.runtime.parallel import in_parallel
from tfthaw.runtime.segment import ends_soon

PART_ELEMENTS = 2**17  # in the largest tensor of a part
LEAST_TRAFFIC = 3  # elements computed for each that is returned, and so copied once more
LEAST_WORK = 2**22  # elements computed; with fewer, waking a thread costs more than it gains, bar in loops
USUAL_SIDE = 64


def in_parts(
    block: Block, batched: list[int], whole: Run, threads: int, plan_part: Callable[[Sizes], Run]
) -> Run:
    """`whole` itself, if parts would not give the same or would not pay.

    `batched` are the positions of the inputs that have rows. `plan_part` gives a function of one thread.
    """
    axes = row_axes(block, [block.inputs[position] for position in batched])
    if not axes or not all(map(ends_soon, walk(block.nodes))):  # Ctrl-C would not reach the other threads
        return whole

    def sizes_of(values: Iterable[Value]) -> list[tuple[int, int]]:
        """Of one row: the product of the sizes that are known, and how many are not."""
        shapes = [np.delete(np.array(x.shape, object), axes[x]) for x in values if x.shape]
        known = [[size for size in shape if isinstance(size, int)] for shape in shapes]
        return [(math.prod(some), len(shape) - len(some)) for some, shape in zip(known, shapes, strict=True)]

    made, returned = (
        sum(count * USUAL_SIDE**unknown for count, unknown in sizes_of(values))
        for values in (axes.keys() - block.inputs, block.outputs)
    )
    if made < LEAST_TRAFFIC * returned:
        return whole
    widest = {unknown: count for count, unknown in sorted(sizes_of(axes))}
    # Each part reads all the weights again.
    part_elements = max(PART_ELEMENTS, sum(array.size for array in packed_weights(block)) // 2)
    usual = USUAL_SIDE if max(widest) else max(part_elements // max(widest[0], 1), LEAST_ROWS)
    on_one_thread = plan_part(Sizes(usual))
    is_serial = any(node.op_type in ("Loop", *STATE_COUNTS) for node in walk(block.nodes))
    least_rows = 0 if max(widest) else max(2 * usual, 0 if is_serial else LEAST_WORK // max(made, 1))
    first, joined_axes = batched[0], [axes[value] for value in block.outputs]

    def run(*arrays: Array) -> Sequence[Array]:
        if (rows := len(arrays[first])) < least_rows:
            return whole(*arrays)
        side = max(arrays[first].shape[1:], default=1)
        elements = rows * max([count * side**unknown for unknown, count in widest.items()])
        count, most = elements // part_elements, rows // LEAST_ROWS
        if count < 2 or any(len(arrays[position]) != rows for position in batched):
            return whole(*arrays)
        is_shared = 1 < threads <= most
        count = min(count + -count % threads if is_shared else count, most)

        joined = _Joined(rows, joined_axes)

        def run_part(number: int) -> None:
            part = slice(rows * number // count, rows * (number + 1) // count)
            inputs = (x[part] if position in batched else x for position, x in enumerate(arrays))
            joined.add(part, (on_one_thread if is_shared else whole)(*inputs))

        try:
            in_parallel(run_part, range(count)) if is_shared else [*map(run_part, range(count))]
        except ExecutionError:  # its message would speak of a part
            return whole(*arrays)
        return joined.results

    return run


class _Joined:
    """The results for all rows. Each thread copies its parts in while they are in its cache."""

    def __init__(self, rows: int, axes: list[int]) -> None:
        self._rows, self._axes, self._lock = rows, axes, threading.Lock()
        self.results: list[Array] = []

    def add(self, part: slice, results: Sequence[Array]) -> None:
        for position, (axis, result) in enumerate(zip(self._axes, results, strict=True)):
            step, rest = divmod(result.shape[axis], part.stop - part.start)
            if rest:
                raise ExecutionError("a Reshape has joined rows")
            with self._lock:
                if position == len(self.results):
                    shape = (*result.shape[:axis], step * self._rows, *result.shape[axis + 1 :])
                    self.results.append(np.empty(shape, result.dtype))
            self.results[position][*[slice(None)] * axis, part.start * step : part.stop * step] = result
