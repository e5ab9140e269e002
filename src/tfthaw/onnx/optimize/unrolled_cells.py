"""Replaces the steps of a recurrent cell that a graph spells out one by one with an LSTM, GRU or RNN node.

The first step stays as it is. It is often simpler than the others, as its states are zeros.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, current
from tfthaw.onnx.ir import Block, Effect, Node, Value, producers
from tfthaw.onnx.matching import NoMatchError, expect, made_by
from tfthaw.onnx.optimize.loop_cells import Cell, find_cell
from tfthaw.onnx.optimize.loop_gates import activation, either_way, operands, plain
from tfthaw.onnx.passes import rewrite

MIN_STEPS = 4
_LAST_OPS = ("Mul", "Add", "Tanh")  # of an LSTM's step, a GRU's and a simple one's
_MAX_DEPTH = 12  # from the end of a step to its products


class _Step(NamedTuple):
    input: Value
    results: tuple[Value, ...]  # the next states


class _Run(NamedTuple):
    cell: Cell  # of the first step
    steps: list[_Step]


def fuse_unrolled_cells(block: Block) -> None:
    replaced: dict[Value, Value] = {}
    for run in _runs(block):
        with suppress(NoMatchError):
            _fuse(block, run, replaced)


def _runs(block: Block) -> list[_Run]:
    """Steps with the same weights, of which each takes the states that the one before it gives."""
    runs: dict[tuple[Value, ...], list[_Run]] = {}  # by their latest states
    for result in _repeating_results(block):
        begun = []  # a step's input may look like a state, so it can be read in two ways
        for cell, results in _readings(result):
            waiting = runs.get(cell.states, [])
            if run := next((run for run in waiting if _are_alike(run.cell, cell)), None):
                runs[cell.states] = [other for other in waiting if other is not run]
                run.steps.append(_Step(cell.input, results))
                begun = [run]
                break
            begun.append(_Run(cell, [_Step(cell.input, results)]))
        for run in begun:
            runs.setdefault(run.steps[-1].results, []).append(run)
    return [run for found in runs.values() for run in found if len(run.steps) >= MIN_STEPS]


def _repeating_results(block: Block) -> list[Value]:
    """The matrices that could end a step. None, unless the block uses some weights again and again."""
    weights = (node.inputs[1] for node in block.nodes if node.op_type == "MatMul")
    uses = Counter(
        id(value if value.array is None else value.array) for value in weights if value is not None
    )
    if max(uses.values(), default=0) < MIN_STEPS:
        return []
    results = (v for node in block.nodes for v in node.outputs if made_by(v, *_LAST_OPS))
    return [value for value in results if value.dtype is dtypes.float32 and len(value.shape or ()) == 2]


def _readings(result: Value) -> Iterator[tuple[Cell, tuple[Value, ...]]]:
    """The cells whose next state this is, with all of their next states."""
    assert result.producer is not None
    memories = dict(_memories(result))
    if result.producer.op_type == "Mul" and not memories:
        return
    for h in _multiplied(result, result.producer.op_type):
        updates = {**memories, h: result}
        if h.shape == result.shape and (cell := find_cell(h, updates)):
            results = tuple(map(updates.__getitem__, cell.states))
            if all(value.dims[0] == h.dims[0] for value in (cell.input, *cell.states, *results)):
                yield cell, results


def _memories(result: Value) -> Iterator[tuple[Value, Value]]:
    """What could be an LSTM's c, and the next c."""
    for _, squashed in either_way(result, "Mul"):
        with suppress(NoMatchError):
            _, updated = activation(squashed)
            for kept, _ in either_way(updated, "Add"):
                yield from ((c, updated) for c in operands(kept, "Mul"))


def _multiplied(result: Value, op_type: str) -> list[Value]:
    """The matrices of that op that the nearest products take, the latest product's first."""
    found: dict[Value, None] = {}
    level = [result]
    for _ in range(_MAX_DEPTH):
        nodes = dict.fromkeys(v.producer for v in map(plain, level) if not v.is_constant and v not in found)
        level = []
        for node in filter(None, nodes):
            if node.op_type == "MatMul":
                rows = plain(next(node.operands()))
                found.update(
                    dict.fromkeys(v for v in operands(rows, "Concat") or [rows] if made_by(v, op_type))
                )
            elif not node.bodies and len(node.inputs) <= 5:
                level += node.operands()
    return [*found]


def _are_alike(first: Cell, second: Cell) -> bool:
    settings = [(cell.op_type, cell.activations, cell.resets_after) for cell in (first, second)]
    return settings[0] == settings[1] and all(map(np.array_equal, first.weights, second.weights))


def _fuse(block: Block, run: _Run, replaced: dict[Value, Value]) -> None:
    """The node goes where the first step's result was, behind whatever makes the inputs of all steps."""
    inputs = [replaced.get(step.input, step.input) for step in run.steps]
    starts = [replaced.get(state, state) for state in run.cell.states]
    results = {value for step in run.steps for value in step.results}
    place = next((i for i, node in enumerate(block.nodes) if not results.isdisjoint(node.outputs)), None)
    expect(place is not None and results.isdisjoint(replaced))
    later = set(block.nodes[place:])
    moved = producers([*inputs, *starts], lambda value: value.producer not in later)
    expect(all(_may_move(node) and results.isdisjoint(node.outputs) for node in moved))
    first = run.steps[0].results[0]
    with building(Block([])) as fused:
        assert first.producer is not None
        current().source = first.producer.source
        sequence, *finals = run.cell.emit(_stacked(inputs), None, *(ox.unsqueeze(s, 0) for s in starts))
        rows = ox.squeeze(sequence, 1)
        new = {step.results[0]: ox.emit("Gather", rows, n) for n, step in enumerate(run.steps[:-1])}
        new.update(zip(run.steps[-1].results, (ox.squeeze(final, 0) for final in finals), strict=True))
    later -= set(moved)
    block.nodes[place:] = [*moved, *fused.nodes, *(node for node in block.nodes if node in later)]
    rewrite(block, lambda node: new.get(node.outputs[0]) if node.outputs else None, replaced)


def _may_move(node: Node) -> bool:
    """A list may be changed in place, so its readers keep their order."""
    return node.effect is Effect.NONE and all(v.dtype is not dtypes.variant for v in node.operands())


def _stacked(inputs: list[Value]) -> Value:
    """Mostly they are rows or columns of one tensor, which then need not be taken apart."""
    picks = [*map(_as_pick, inputs)]
    if None not in picks and len({pick[:2] for pick in picks if pick}) == 1:
        sources, axes, indices = zip(*filter(None, picks), strict=True)
        chosen = ox.emit("Gather", sources[0], [*indices], axis=axes[0])
        return ox.transpose(chosen, [1, 0, 2]) if axes[0] else chosen
    return ox.emit("Concat", *(ox.unsqueeze(value, 0) for value in inputs), axis=0)


def _as_pick(value: Value) -> tuple[Value, int, int] | None:
    """The tensor that the value is taken from, the axis and the index."""
    if (node := made_by(value, "Gather")) is None:
        return None
    (source, index), axis = node.operands(), node.attrs.get("axis", 0)
    return (
        (source, axis, ox.static_int(index))
        if index.is_constant and index.shape == () and axis in (0, 1)
        else None
    )
