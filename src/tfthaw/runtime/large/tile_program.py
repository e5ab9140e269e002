"""A chain of elementwise nodes as one host step, which works tile by tile in a few buffers."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.runtime.large.ufuncs import Kernel, kernel_of
from tfthaw.runtime.parallel import by_tiles, contiguous
from tfthaw.runtime.stepwise import as_single_step

_HUGE = 2**20  # elements
_CACHE_LINE = 64  # bytes; a vector that straddles two is slower to load


class _Scratch(NamedTuple):
    """What the tiles of one call leave to those that follow."""

    buffers: dict[int, list[list[Array]]]  # by size
    repeated: dict[int, tuple[object, Array]]  # by position: the last tile that repeats a row, spelt out

    def vector(self, position: int, tile: Array) -> Array:
        if not tile.ndim:
            return tile
        if tile.strides[0]:
            return contiguous(tile).ravel()
        key, last = (tile.__array_interface__["data"], tile.shape), self.repeated.get(position)
        if last is None or last[0] != key:
            last = self.repeated[position] = key, contiguous(tile).ravel()
        return last[1]


class TileProgram:
    """Its slots hold the inputs, the outputs, the scalar constants, and then the buffers."""

    def __init__(self, chain: Block) -> None:
        self._chain = chain
        constants = [x for x in chain.captures() if x not in chain.inputs]
        slots = {x: slot for slot, x in enumerate([*chain.inputs, *chain.outputs, *constants])}
        self._constants, first = [x.array for x in constants], len(slots)
        self._buffers: list[DType] = []
        self._steps: list[tuple[Kernel, list[int]]] = []
        last_reader = {x: node for node in chain.nodes for x in node.operands()}
        unused: list[int] = []
        for node in chain.nodes:
            (result,), kernel = node.outputs, kernel_of(node) or partial(_in_session, as_single_step(node))
            ending = sorted(
                {slots[x] for x in node.operands() if last_reader[x] is node and slots[x] >= first}
            )
            if result not in slots:
                offered = [*ending, *unused] if isinstance(kernel, np.ufunc) else unused
                fitting = [slot for slot in offered if self._buffers[slot - first] is result.dtype]
                slots[result] = fitting[0] if fitting else first + len(self._buffers)
                self._buffers += [] if fitting else [result.dtype]
            unused = [slot for slot in (*ending, *unused) if slot != slots[result]]
            self._steps.append((kernel, [slots[x] for x in (*node.operands(), result)]))
        origins = {x: {position} for position, x in enumerate(chain.inputs)}
        for node in chain.nodes:
            origins[node.outputs[0]] = set().union(*(origins.get(x, ()) for x in node.operands()))
        self._origins = [origins[x] for x in chain.outputs]  # the positions of the inputs that each needs

    def __call__(self, *arrays: Array) -> Any:
        if (shape := self._common_shape(arrays)) is None:
            results = self._node_by_node(arrays)
        else:
            results = [np.empty(shape, x.dtype.numpy) for x in self._chain.outputs]
            # A thread that finds the GIL taken sleeps for longer than a call on a small tile lasts.
            weight = 1 / 4 if results[0].size > _HUGE else 1 / 2
            by_tiles(partial(self._fill, _Scratch({}, {})), results, arrays, weight)
        return results[0] if len(results) == 1 else results

    def _common_shape(self, arrays: Sequence[Array]) -> tuple[int, ...] | None:
        """That of all outputs, if they have one."""
        with suppress(ValueError):
            (shape,) = {np.broadcast_shapes(*{arrays[i].shape for i in needed}) for needed in self._origins}
            return None if 0 in shape else shape
        return None

    def _fill(self, scratch: _Scratch, results: list[Array], tiles: list[Array]) -> None:
        size = results[0].size
        try:
            buffers = scratch.buffers[size].pop()
        except LookupError:
            buffers = _allocate(size, self._buffers)
        vectors = [scratch.vector(*placed) for placed in enumerate((*tiles, *results))]
        fetch = [*vectors, *self._constants, *buffers].__getitem__
        for kernel, slots in self._steps:
            kernel(*map(fetch, slots))
        scratch.buffers.setdefault(size, []).append(buffers)

    def _node_by_node(self, arrays: Sequence[Array]) -> list[Array]:
        values: dict[Value, Any] = dict(zip(self._chain.inputs, arrays, strict=True))
        for node, (kernel, _) in zip(self._chain.nodes, self._steps, strict=True):
            operands: list[Any] = [values.get(x, x.array) for x in node.operands()]
            (result,) = node.outputs
            try:
                shape = np.broadcast_shapes(*(x.shape for x in operands))
            except ValueError:
                shapes = " and ".join(str(list(x.shape)) for x in operands)
                raise ExecutionError(f"{node.source}: it cannot broadcast {shapes}") from None
            values[result] = np.empty(shape, result.dtype.numpy)
            if 0 not in shape:
                kernel(*operands, values[result])
        return [values[x] for x in self._chain.outputs]


def _in_session(step: Node, *arrays: Array) -> None:
    assert step.kernel is not None
    operands = iter(arrays)
    try:
        arrays[-1][...] = step.kernel(*(None if x is None else next(operands) for x in step.inputs))
    except ExecutionError as error:
        raise ExecutionError(f"{step.source}: {error}") from error


def _allocate(size: int, dtypes: list[DType]) -> list[Array]:
    """In one piece, which the allocator then keeps. It would give smaller ones back to the system."""
    stride = -(-size // _CACHE_LINE) * _CACHE_LINE
    memory = np.empty(stride * sum(dtype.itemsize for dtype in dtypes) + _CACHE_LINE, np.uint8)
    first = -memory.__array_interface__["data"][0] % _CACHE_LINE
    starts = accumulate((stride * dtype.itemsize for dtype in dtypes), initial=first)
    return [
        np.ndarray(size, dtype.numpy, memory, start) for dtype, start in zip(dtypes, starts, strict=False)
    ]
