"""Runs the loops that hold host steps."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import length_hint
from typing import TYPE_CHECKING, Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, LimitError
from tfthaw.onnx.builder import Evaluate, building
from tfthaw.onnx.ir import Block, Effect, Node, Source, Value, nodes_freed_with
from tfthaw.onnx.pipeline import switches
from tfthaw.runtime.parallel import in_parallel
from tfthaw.runtime.stopping import raise_if_stopped

if TYPE_CHECKING:
    from tfthaw.runtime.loop_bodies import Split
    from tfthaw.runtime.plan import Plan

WORTH_BATCHING = 3  # iterations
BATCH_ROWS = 1024
BATCH_BYTES = 2**18  # of the rows that a batch reads, so that what it makes of them stays small
BATCH_ELEMENTS = 2**20  # in one tensor of a batch, where a row grows on its way
_WORTH_SHARING = 32  # rows; threads share one batch at a time, so larger rows of a map go without batches
_WORTH_THREADS = 60e-6  # seconds for each step; in shorter ones, Python holds the GIL for most of the time
_MOST_RESERVED = 2**28  # bytes, for iterations that may yet fail
_TRUE = np.array(True)


def _never_stops_early(node: Node) -> bool:
    goes_on = node.bodies[0].outputs[0].array
    return node.inputs[0] is not None and goes_on is not None and bool(goes_on)


def is_map(node: Node) -> bool:
    """Whether it is a loop with a known number of iterations, none of which depends on another."""
    is_pure = node.op_type == "Loop" and len(node.inputs) <= 2 and node.effect is Effect.NONE
    return is_pure and _never_stops_early(node)


class _Stack:
    """A value of each iteration. If their number is known, each goes to its place at once, and is freed."""

    def __init__(self, count: int | None, source: Source) -> None:
        self._count, self._source = count, source
        self._whole: Array | None = None
        self._parts: dict[int, Array] = {}
        self._shape: tuple[int, ...] | None = None

    def put(self, start: int, rows: Array) -> None:
        if self._shape is None:
            self._shape = rows.shape[1:]
            if self._count and self._count > len(rows) and self._count * rows[:1].nbytes <= _MOST_RESERVED:
                self._whole = np.empty((self._count, *self._shape), rows.dtype)
        if rows.shape[1:] != self._shape:
            raise ExecutionError(f"{self._source}: the values of its iterations differ in shape")
        if self._whole is None:
            self._parts[start] = rows
        else:
            self._whole[start : start + len(rows)] = rows

    def result(self, output: Value) -> Array:
        if self._whole is not None:
            return self._whole
        if parts := [rows for _, rows in sorted(self._parts.items())]:
            return np.concatenate(parts) if len(parts) > 1 else parts[0]
        sizes = [dim if isinstance(dim, int) else 0 for dim in (output.shape or ())[1:]]
        return np.empty((0, *sizes), output.dtype.numpy)


class HostLoop:
    """Call it with the node's inputs, then the captures. `planner` gives a block's plan on first use."""

    def __init__(
        self,
        node: Node,
        captures: list[Value],
        planner: Callable[[Block], "Callable[[], Plan]"],
        evaluate: Evaluate | None,  # None for a loop that may not take more sessions
    ) -> None:
        self._node, self._captures, self._planner, self._evaluate = node, captures, planner, evaluate
        (body,) = node.bodies
        self._body = planner(Block([*body.inputs, *captures], body.nodes, body.outputs))
        self._is_map, self._is_counted = is_map(node), _never_stops_early(node)
        self._may_batch = evaluate and self._is_counted and "-batched_loops" not in switches()

    def __call__(self, limit: Any, condition: Any, *arrays: Array) -> list[Array]:
        count = len(self._node.inputs) - 2
        carried, captured = list(arrays[:count]), arrays[count:]
        numbers = range(2**63 - 1 if limit is None else limit.item())
        outputs = self._node.outputs[count:]
        scanned = [_Stack(len(numbers) if self._is_counted else None, self._node.source) for _ in outputs]
        if condition is None or condition:
            if len(numbers) >= WORTH_BATCHING and self._may_batch and self._split:
                self._run_in_batches(numbers, carried, captured, scanned)
            elif numbers:
                self._iterate(self._body(), numbers, carried, captured, (), scanned)
        return [*carried, *map(_Stack.result, scanned, outputs)]

    def _iterate(
        self,
        body: "Plan",
        numbers: range,
        carried: list[Array],
        captured: Sequence[Array],
        pickers: Sequence[Callable[[int], Array]],
        scanned: list[_Stack],
    ) -> None:
        """If the iterations of a map prove long, the cores share the rest."""

        first = 1 + len(carried)

        def step(number: int) -> Array:
            raise_if_stopped()
            picked = [pick(number - numbers.start) for pick in pickers] if pickers else ()
            results = body(np.array(number, np.int64), _TRUE, *carried, *captured, *picked)
            carried[:] = results[1:first]
            for position, stack in enumerate(scanned, first):
                stack.put(number, results[position][None])
            return results[0]

        due = 0.0  # when the iterations so far should have ended. The first may open sessions.
        for done, number in enumerate(numbers, 1):
            if not step(number):
                break
            if self._is_map:
                due = due + _WORTH_THREADS * body.step_count if due else time.perf_counter()
                if done > 1 and time.perf_counter() > due:
                    in_parallel(step, numbers[done:])
                    break

    @cached_property
    def _split(self) -> "tuple[Split, Callable[[], Plan], Callable[[], Plan] | None] | None":
        from tfthaw.runtime.loop_bodies import split_body

        with nodes_freed_with(self), building(Block([]), self._evaluate):
            split = split_body(self._node, self._captures)
        if split is None or split.width * WORTH_BATCHING > BATCH_ELEMENTS:
            return None
        return split, self._planner(split.ahead), self._planner(split.rest) if split.rest else None

    def _run_in_batches(
        self, numbers: range, carried: list[Array], captured: Sequence[Array], scanned: list[_Stack]
    ) -> None:
        assert self._split is not None
        split, ahead, rest = self._split
        sequences = [captured[position] for position in split.sequences]
        batches = _batches(numbers, sequences, split.width)
        first = next(batches)
        if rest and self._is_map and len(first) < min(len(numbers), BATCH_ROWS, _WORTH_SHARING):
            return self._iterate(self._body(), numbers, carried, captured, (), scanned)
        for batch in chain([first], batches):
            raise_if_stopped()
            results = None
            if len(batch) > 1 and min(map(len, sequences)) >= batch.stop:
                # Taken one by one, rows that fail together may be valid, or else give the first error.
                with suppress(ExecutionError, LimitError):
                    results = ahead()(*[rows[batch.start : batch.stop] for rows in sequences], *captured)
            if results is None:
                self._iterate(self._body(), batch, carried, captured, (), scanned)
            elif rest is None:
                for stack, rows in zip(scanned, results, strict=True):
                    stack.put(batch.start, rows)
            else:
                remaining = iter(results)
                pickers = [picker(remaining) for picker in split.pickers]
                self._iterate(rest(), batch, carried, captured, pickers, scanned)
        return None


def _batches(numbers: range, sequences: list[Array], width: int) -> Iterator[range]:
    for start in numbers[::BATCH_ROWS]:
        parts = [rows[start : start + BATCH_ROWS] for rows in sequences]
        size = sum(sum(map(length_hint, p.flat)) if p.dtype.hasobject else p.nbytes for p in parts)
        some = numbers[start : start + BATCH_ROWS]
        step = max(min(len(some) * BATCH_BYTES // max(size, BATCH_BYTES), BATCH_ELEMENTS // (width or 1)), 1)
        yield from (some[first : first + step] for first in range(0, len(some), step))
