"""Runs the loops that hold host steps."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from operator import length_hint
from typing import TYPE_CHECKING, Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, LimitError
from tfthaw.onnx.builder import Evaluate, building
from tfthaw.onnx.ir import Block, Effect, Node, Value, nodes_freed_with
from tfthaw.onnx.pipeline import switches
from tfthaw.runtime.parallel import in_parallel
from tfthaw.runtime.stopping import raise_if_stopped

if TYPE_CHECKING:
    from tfthaw.runtime.batched import Split
    from tfthaw.runtime.plan import Plan

WORTH_BATCHING = 3  # iterations
BATCH_ROWS = 1024
BATCH_BYTES = 2**18  # of the rows that a batch reads, so that what it makes of them stays small
_WORTH_THREADS = 60e-6  # seconds for each step; in shorter ones, Python holds the GIL for most of the time
_TRUE = np.array(True)


def _never_stops_early(node: Node) -> bool:
    goes_on = node.bodies[0].outputs[0].array
    return node.inputs[0] is not None and goes_on is not None and bool(goes_on)


def is_map(node: Node) -> bool:
    """Whether it is a loop with a known number of iterations, none of which depends on another."""
    is_pure = node.op_type == "Loop" and len(node.inputs) <= 2 and node.effect is Effect.NONE
    return is_pure and _never_stops_early(node)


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
        self._is_map = is_map(node)
        self._may_batch = evaluate and _never_stops_early(node) and "-batched_loops" not in switches()

    def __call__(self, limit: Any, condition: Any, *arrays: Array) -> list[Array]:
        count = len(self._node.inputs) - 2
        carried, captured = list(arrays[:count]), arrays[count:]
        scanned: list[list[Array]] = [[] for _ in self._node.outputs[count:]]  # parts of each output
        if condition is None or condition:
            numbers = range(2**63 - 1 if limit is None else limit.item())
            if len(numbers) >= WORTH_BATCHING and self._may_batch and self._split:
                self._run_in_batches(numbers, carried, captured, scanned)
            elif numbers:
                self._iterate(self._body(), numbers, carried, captured, (), scanned)
        for parts, output in zip(scanned, self._node.outputs[count:], strict=True):
            if len({part.shape[1:] for part in parts}) > 1:
                raise ExecutionError(f"{self._node.source}: the values of its iterations differ in shape")
            sizes = [dim if isinstance(dim, int) else 0 for dim in (output.shape or ())[1:]]
            parts = parts or [np.empty((0, *sizes), output.dtype.numpy)]
            carried.append(np.concatenate(parts) if len(parts) > 1 else parts[0])
        return carried

    def _iterate(
        self,
        body: "Plan",
        numbers: range,
        carried: list[Array],
        captured: Sequence[Array],
        pickers: Sequence[Callable[[int], Array]],
        scanned: list[list[Array]],
    ) -> None:
        """If the iterations of a map prove long, the cores share the rest."""

        def step(number: int) -> Sequence[Array]:
            raise_if_stopped()
            picked = [pick(number - numbers.start) for pick in pickers] if pickers else ()
            return body(np.array(number, np.int64), _TRUE, *carried, *captured, *picked)

        first, rows = 1 + len(carried), []
        due = (
            0.0  # when the iterations so far should have ended; the first opens sessions, and does not count
        )
        for done, number in enumerate(numbers, 1):
            results = step(number)
            carried[:] = results[1:first]
            if scanned:
                rows.append(results[first:])
            if not results[0]:
                break
            due = (due or time.perf_counter()) + (done > 1) * _WORTH_THREADS * body.step_count
            if self._is_map and done > 1 and time.perf_counter() > due:
                rows += [results[1:] for results in in_parallel(step, numbers[done:])]
                break
        for parts, column in zip(scanned, zip(*rows, strict=True), strict=True):
            parts += [row[None] for row in column]

    @cached_property
    def _split(self) -> "tuple[Split, Callable[[], Plan], Callable[[], Plan] | None] | None":
        from tfthaw.runtime.batched import split_body

        with nodes_freed_with(self), building(Block([]), self._evaluate):
            split = split_body(self._node, self._captures)
        if split is None:
            return None
        return split, self._planner(split.ahead), self._planner(split.rest) if split.rest else None

    def _run_in_batches(
        self, numbers: range, carried: list[Array], captured: Sequence[Array], scanned: list[list[Array]]
    ) -> None:
        assert self._split is not None
        split, ahead, rest = self._split
        sequences = [captured[position] for position in split.sequences]
        for batch in _batches(numbers, sequences):
            raise_if_stopped()
            results = None
            if len(batch) > 1 and min(map(len, sequences)) >= batch.stop:
                # Taken one by one, rows that fail together may be valid, or else give the first error.
                with suppress(ExecutionError, LimitError):
                    results = ahead()(*[rows[batch.start : batch.stop] for rows in sequences], *captured)
            if results is None:
                self._iterate(self._body(), batch, carried, captured, (), scanned)
            elif rest is None:
                for parts, rows in zip(scanned, results, strict=True):
                    parts.append(rows)
            else:
                remaining = iter(results)
                pickers = [picker(remaining) for picker in split.pickers]
                self._iterate(rest(), batch, carried, captured, pickers, scanned)


def _batches(numbers: range, sequences: list[Array]) -> Iterator[range]:
    for start in numbers[::BATCH_ROWS]:
        parts = [rows[start : start + BATCH_ROWS] for rows in sequences]
        size = sum(sum(map(length_hint, p.flat)) if p.dtype.hasobject else p.nbytes for p in parts)
        some = numbers[start : start + BATCH_ROWS]
        step = max(len(some) * BATCH_BYTES // max(size, BATCH_BYTES), 1)
        yield from (some[first : first + step] for first in range(0, len(some), step))
