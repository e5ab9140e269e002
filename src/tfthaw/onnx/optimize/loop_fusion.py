"""Replaces a loop whose whole body is recurrent cells with ONNX's LSTM, GRU and RNN nodes."""

from contextlib import suppress
from functools import partial

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, current
from tfthaw.onnx.ir import Block, Effect, Node, Value
from tfthaw.onnx.matching import NoMatchError, expect
from tfthaw.onnx.optimize.loop_cells import Cell, find_cell
from tfthaw.onnx.optimize.loop_counts import Loop, is_counted, known_size
from tfthaw.onnx.optimize.loop_gates import operands
from tfthaw.onnx.optimize.loop_masks import Choice, Mask, choice, first_steps
from tfthaw.onnx.passes import rewrite


def fuse_recurrent_loop(node: Node) -> Value | list[Value] | None:
    if node.op_type == "Reshape" and node.inputs[0] is not None:
        # A loop's results are reshaped for the case that it does not run. A fused one's need not be.
        rows = node.inputs[0]
        return rows if rows.shape and rows.shape == ox.contents(node.inputs[1]) else None
    if node.op_type != "Loop" or not is_counted(loop := Loop(node)):
        return None
    with suppress(NoMatchError):
        with building(Block([])) as fused:
            fused.outputs = _Fusion(loop).outputs()
        current().nodes.extend(fused.nodes)
        return fused.outputs
    rewrite(loop.body, partial(_project_inputs, loop, current().nodes))
    return None


def _project_inputs(loop: Loop, outer: list[Node], node: Node) -> Value | None:
    """One product for all steps is faster than one for each."""
    if node.op_type != "MatMul":
        return None
    x, matrix = node.operands()
    rows = loop.sequence_of(x)
    if rows is None or not loop.is_outer(matrix) or len(x.shape or ()) != 2 or len(matrix.shape or ()) != 2:
        return None
    expect(x.dims[1] == matrix.dims[0] and ox.contents(loop.trips) == rows.dims[:1])
    with building(Block([], outer)):
        projected = rows @ matrix
    return ox.emit("Gather", projected, loop.iteration)


class _Fusion:
    """Matches as it emits, and raises NoMatchError where the loop does anything else."""

    def __init__(self, loop: Loop) -> None:
        expect(loop.node.effect is Effect.NONE and loop.carried)
        expect(all(value.dtype is dtypes.float32 for value in loop.node.outputs))
        assert loop.trips is not None
        self._loop, self._steps = loop, loop.trips
        self._choices = {state: choice(loop, result) for state, result in loop.next.items()}
        sources = {found.mask for found in self._choices.values()}
        expect(len(sources) == 1)
        (self._source,) = sources
        self._updates = {s: found.taken for s, found in self._choices.items() if found.otherwise in (s, None)}
        read = {value for node in loop.body.nodes for value in node.operands()}
        self._read_states = [state for state in loop.carried if state in read]
        self._mask: Mask | None = None
        self._batch: Value | None = None
        self._sequences: dict[Value, Value] = {}  # by the value of the body that they collect, packed
        self._finals: dict[Value, Value] = {}  # likewise, from the last step that counts

        cells = [cell for state in self._updates if (cell := find_cell(state, self._updates))]
        order = {output: place for place, node in enumerate(loop.body.nodes) for output in node.outputs}
        for cell in sorted(cells, key=lambda cell: order.get(self._updates[cell.states[0]], 0)):
            self._emit(cell)

    def _input(self, cell: Cell) -> Value:
        if cell.input in self._sequences:  # from the layer below
            return self._sequences[cell.input]
        if (rows := self._loop.sequence_of(cell.input)) is None:
            raise NoMatchError
        rows = first_steps(rows, self._steps)
        if self._batch is None:
            self._batch = self._common_batch(rows)
            self._mask = None if self._source is None else Mask(self._source, self._steps, self._batch)
        if ox.contents(self._batch) != rows.dims[1:2]:
            rows = ox.with_shape(ox.expand(rows, [1, self._batch, 1]), [rows.dims[0], None, rows.dims[2]])
        return self._mask.packed(rows) if self._mask else rows

    def _common_batch(self, rows: Value) -> Value:
        """The loop's arithmetic broadcasts a batch of 1, and ONNX's cells do not."""
        batch = ox.size_of(rows, 1)
        others = [(self._loop.first[state], 0) for state in self._read_states]
        if self._source is not None:
            others.append((self._source.value, 0 if self._source.is_lengths else 1))
        for value, axis in others:
            expect(value.shape)
            if value.dims[axis] not in (1, rows.dims[1]):
                batch = ox.where(ox.equal(batch, 1), ox.size_of(value, axis), batch)
        return batch

    def _has_batch(self, state: Value) -> bool:
        return ox.contents(self._batch) == state.dims[:1]

    def _start(self, first: Value, units: int) -> Value | None:
        """A loop of no steps takes a state of any size, since it never computes with it."""
        assert self._batch is not None
        if _is_zero(first):
            return None
        if not self._has_batch(first):
            (first,) = ox.branch(self._steps > 0, lambda: [first], lambda: [ox.constant([[0]], first.dtype)])
        return ox.unsqueeze(ox.expand(first, [self._batch, units]), 0)

    def _emit(self, cell: Cell) -> None:
        x, units = self._input(cell), cell.weights[1].shape[2]
        starts = [self._start(self._loop.first[state], units) for state in cell.states]
        while starts and starts[-1] is None:
            starts.pop()
        # ONNX Runtime needs at least one step. The results for a sequence with none are not used.
        lengths = ox.cast(ox.emit("Max", self._mask.lengths, 1), dtypes.int32) if self._mask else None
        sequence, *finals = cell.emit(x, lengths, *starts)
        self._sequences[self._updates[cell.states[0]]] = ox.squeeze(sequence, 1)
        for state, final in zip(cell.states, finals, strict=True):
            self._finals[self._updates[state]] = ox.squeeze(final, 0)

    def outputs(self) -> list[Value]:
        loop = self._loop
        scanned = loop.body.outputs[1 + len(loop.carried) :]
        return [*map(self._final, loop.carried), *(self._sequence(choice(loop, item)) for item in scanned)]

    def _final(self, state: Value) -> Value:
        found = self._choices[state]
        expect(found.taken in self._finals)
        last, steps = self._finals[found.taken], known_size(self._steps)
        if self._mask is None or (holder := self._holder(found)) is None:

            def after_steps() -> list[Value]:
                return [last if self._mask is None else ox.emit("Gather", self._sequence(found), -1)]

            first = self._loop.first[state]  # which the cell keeps if it takes no step
            is_kept = self._mask is None and state in self._read_states and self._has_batch(first)
            if is_kept or (isinstance(steps, int) and steps > 0):
                return after_steps()[0]
            return ox.branch(self._steps > 0, after_steps, lambda: [first])[0]
        return ox.where(ox.unsqueeze(self._mask.lengths > 0, 1), last, self._loop.first[holder])

    def _holder(self, found: Choice) -> Value | None:
        """The state that keeps the latest result, if masked steps repeat that."""
        return next(
            (state for state, own in self._choices.items() if state is found.otherwise and own == found), None
        )

    def _sequence(self, found: Choice) -> Value:
        expect(found.taken in self._sequences and found.mask == self._source)
        results = self._sequences[found.taken]
        if self._mask is None or found.otherwise is None:
            return results
        if (holder := self._holder(found)) is not None:
            return self._mask.held(results, self._loop.first[holder])
        expect(found.otherwise.shape is not None and found.otherwise.rank <= 2)
        if _is_zero(found.otherwise):
            return self._mask.filled(results, ox.zero(results.dtype))
        expect(self._loop.is_outer(found.otherwise))
        return self._mask.filled(results, found.otherwise)


def _is_zero(value: Value) -> bool:
    value = (operands(value, "Expand") or [value])[0]
    return value.is_constant and not ox.static(value).any()
