"""Splits a loop's body into what can run once for many iterations, and the rest.

A `map_fn` that parses one example at a time then parses them together. No result changes by a bit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, current
from tfthaw.onnx.elementwise import elementwise_operands
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import CHECK, Block, Dim, Effect, Node, Value, is_precomputed, new_dim
from tfthaw.onnx.matching import NoMatchError, constant_ints, expect
from tfthaw.onnx.optimize.loop_counts import Loop

_EXPANDABLE = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64, dtypes.string)

Picker = Callable[[Iterator[Array]], Callable[[int], Array]]


class Split(NamedTuple):
    """`ahead` takes rows of the `sequences`, then the captures. `rest` takes its results after the body's."""

    sequences: list[int]  # positions among the captures
    ahead: Block
    rest: Block | None  # None if `ahead` gives the loop's results
    pickers: Sequence[Picker]  # each takes the results that it needs
    width: int  # of the largest tensor that `ahead` makes for one row, in elements, as far as sizes are known


def split_body(node: Node, captures: list[Value]) -> Split | None:
    """For a counted loop. None if nothing is gained."""
    loop, ahead = Loop(node), Block([])
    batch, sequences, rest = _Batch(captures), [], []
    with building(ahead):
        for inner in loop.body.nodes:
            if is_precomputed(inner):
                continue
            current().source = inner.source
            if (rows := _read_in_order(loop, inner)) in captures:
                sequences.append(captures.index(rows))
                ahead.inputs.append(batch.add_stacked(inner.outputs[0]))
                continue
            try:
                batch.add(inner)
            except NoMatchError:
                rest.append(inner)
    if not batch.saves_steps:
        return None
    ahead.inputs += captures
    width = max(math.prod(size for size in x.dims if isinstance(size, int)) for x in batch.stacked)
    scanned, is_pure = loop.body.outputs[1:], all(inner.effect is Effect.NONE for inner in rest)
    if is_pure and not loop.carried and batch.stacked.keys() >= set(scanned):
        ahead.outputs = [batch.stacked[value] for value in scanned]
        return Split(sequences, ahead, None, [], width)
    body = Block([*loop.body.inputs, *captures], _needed(rest, loop.body.outputs), loop.body.outputs)
    given = [value for value in body.captures() if not value.is_constant]
    body.inputs += given
    ahead.outputs = [part for value in given for part in batch.parts(value)]
    pickers = [_row if v in batch.stacked else _stretch if v in batch.ragged else _whole for v in given]
    return Split(sequences, ahead, body, pickers, width)


def _read_in_order(loop: Loop, node: Node) -> Value | None:
    if node.op_type != "Gather" or node.kernel or node.attrs.get("axis"):
        return None
    rows, index = node.operands()
    return rows if rows.shape and node.outputs[0].shape is not None and loop.offset(index) == 0 else None


def _needed(nodes: list[Node], outputs: list[Value]) -> list[Node]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.effect is not Effect.NONE or not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(node.operands())
    return kept[::-1]


def _open_sizes(dims: Sequence[Dim]) -> int:
    return sum(not isinstance(size, int) for size in dims)


def _has_bounded_growth(node: Node, varying: list[Value]) -> bool:
    """Whether known sizes say how much it enlarges a row. If not, a batch might fill the memory."""
    if node.op_type in ("Reshape", "Slice", "DecodeRaw"):
        return True
    shared = [value.dims for value in node.operands() if value not in varying]
    if node.op_type == "Gather" and varying == node.inputs[1:]:
        shared = [shared[0][1:]]  # a table may have any height
    most = max(_open_sizes(value.dims) for value in varying)
    return not any(map(_open_sizes, shared)) and _open_sizes(node.outputs[0].dims) <= most


def _row(results: Iterator[Array]) -> Callable[[int], Array]:
    rows = next(results)
    return lambda number: rows[number, ...]


def _stretch(results: Iterator[Array]) -> Callable[[int], Array]:
    rows, splits = next(results), next(results).tolist()
    return lambda number: rows[splits[number] : splits[number + 1]]


def _whole(results: Iterator[Array]) -> Callable[[int], Array]:
    array = next(results)
    return lambda number: array


class _Batch:
    """Emits nodes for all iterations at once. For a node that has no such form, `add` raises NoMatchError."""

    def __init__(self, captures: list[Value]) -> None:
        self.shared = set(captures)  # the same in each iteration
        self.stacked: dict[Value, Value] = {}  # with a new first axis
        self.ragged: dict[Value, tuple[Value, Value]] = {}  # joined along the first axis, and the row splits
        self.saves_steps = False
        self._count = new_dim()

    def add_stacked(self, value: Value) -> Value:
        self.stacked[value] = Value(value.dtype, (self._count, *value.dims))
        return self.stacked[value]

    def parts(self, value: Value) -> tuple[Value, ...]:
        return self.ragged.get(value) or (self.stacked.get(value, value),)

    def add(self, node: Node) -> None:
        expect(not node.bodies and (node.effect is Effect.NONE or node.op_type == CHECK))
        varying = [value for value in node.operands() if not self._is_shared(value)]
        if not varying:
            current().nodes.append(node)
            self.shared.update(node.outputs)
            return
        expect(all(value in self.stacked or value in self.ragged for value in varying))
        expect(all(value.shape is not None for value in (*node.operands(), *node.outputs)))
        if for_each := getattr(node.kernel, "for_each", None):
            self._parse(replace(node, kernel=for_each))
        elif node.op_type == "SparseToDense":
            self._sparse_to_dense(node)
        elif node.op_type == CHECK:
            self._check(node)
        elif not self.ragged.keys().isdisjoint(varying):
            self._on_ragged(node, varying)
        elif node.op_type == "Shape":
            start, end, _ = slice(node.attrs.get("start"), node.attrs.get("end")).indices(varying[0].rank)
            self._copy(node, self._all_of(node), node.outputs, start=start + 1, end=end + 1)
            self.shared.update(node.outputs)
        else:
            expect(_has_bounded_growth(node, varying))
            inputs, attrs = self._for_stacks(node, varying)
            self._copy(node, inputs, [self.add_stacked(node.outputs[0])], **attrs)
        self.saves_steps = True

    def _is_shared(self, value: Value) -> bool:
        return value.is_constant or value in self.shared

    def _all_of(self, node: Node) -> list[Any]:
        return [None if value is None else self.parts(value)[0] for value in node.inputs]

    def _copy(self, node: Node, inputs: list[Any], outputs: list[Value], **attrs: Any) -> None:
        current().nodes.append(replace(node, inputs=inputs, outputs=outputs, attrs=node.attrs | attrs))

    def _size(self) -> Value:
        return ox.shape_of(next(iter(self.stacked.values())), 0, 1)

    def _for_stacks(self, node: Node, varying: list[Value]) -> tuple[list[Any], dict[str, Any]]:
        """The inputs and attributes with which the node does the same behind a first axis."""
        kind, inputs, rank = node.op_type, self._all_of(node), node.outputs[0].rank
        only_first = varying == node.inputs[:1]
        count = elementwise_operands(node)
        if count and (only_first or (count == len(inputs) and kind != "Clip")):
            for position, value in enumerate(node.inputs):
                if value is not None and value in self.stacked:
                    inputs[position] = ox.unsqueeze(inputs[position], *range(1, 1 + rank - value.rank))
            return inputs, {}
        if kind == "DecodeRaw":
            return inputs, {}  # strings of unequal size fail together, which leaves them to the plain loop
        expect(node.kernel is None)
        axis = node.attrs.get("axis", 0)
        if kind == "Concat":
            expect(node.outputs[0].dtype in _EXPANDABLE)
            for position, value in enumerate(node.operands()):
                if value not in self.stacked:
                    inputs[position] = ox.expand(value, [self._size(), ox.shape_of(value)])
            return inputs, {"axis": axis + (axis >= 0)}
        if kind == "Gather" and varying == node.inputs[1:] and not axis:
            return inputs, {}
        expect(only_first)
        if kind == "Gather":
            return inputs, {"axis": axis + (axis >= 0)}
        if kind == "Transpose":
            return inputs, {"perm": (0, *(axis + 1 for axis in node.attrs["perm"]))}
        if kind == "Reshape":
            return [inputs[0], ox.vector(self._size(), inputs[1])], {}
        position = expect({"Squeeze": 1, "Unsqueeze": 1, "Slice": 3}.get(kind))
        axes = expect(constant_ints([*inputs, None, None][position]))
        inputs[position] = ox.constant([axis + (axis >= 0) for axis in axes], inputs[position].dtype)
        return inputs, {}

    def _check(self, node: Node) -> None:
        """If it fails, the plain loop gives the message."""
        condition, passed_on = self._all_of(node)[:2]
        if passed_on is None:
            ox.require(condition, "")
        else:
            expect(node.inputs[1] in self.stacked)
            self.stacked[node.outputs[0]] = ox.checked(passed_on, condition, "")

    def _on_ragged(self, node: Node, varying: list[Value]) -> None:
        count, (splits, *others) = elementwise_operands(node), [self.parts(value)[-1] for value in varying]
        expect(count and all(other is splits for other in others))
        expect(all(value.rank == node.outputs[0].rank * (value in varying) for value in node.operands()))
        self._copy(node, self._all_of(node), [self._add_ragged(node.outputs[0], splits)])

    def _add_ragged(self, value: Value, splits: Value) -> Value:
        self.ragged[value] = Value(value.dtype, (new_dim(), *value.dims[1:])), splits
        return self.ragged[value][0]

    def _parse(self, node: Node) -> None:
        examples, *defaults = node.operands()
        expect(examples in self.stacked and examples.shape == () and all(map(self._is_shared, defaults)))
        outputs: list[Value] = []
        by_count: dict[object, Value] = {}  # a sparse tensor's indices and values share their row splits
        for value in node.outputs:
            if integers(value.shape) is not None:
                outputs.append(self.add_stacked(value))
            else:
                splits = Value(dtypes.int64, (new_dim(),))
                outputs += self._add_ragged(value, by_count.setdefault(value.dims[0], splits)), splits
        self._copy(node, self._all_of(node), outputs)

    def _sparse_to_dense(self, node: Node) -> None:
        indices, shape, values, default = node.operands()
        expect(indices.rank == 2 and indices in self.ragged and values in self.ragged)
        expect(self._is_shared(shape) and shape.rank == 1 and self._is_shared(default))
        (flat, splits), (flat_values, own_splits) = self.ragged[indices], self.ragged[values]
        expect(splits is own_splits and not _open_sizes(node.outputs[0].dims))
        inputs = [splits, flat, shape, flat_values, default]
        kernel = partial(_with_rows, expect(node.kernel))
        self._copy(replace(node, kernel=kernel), inputs, [self.add_stacked(node.outputs[0])])


def _with_rows(
    to_dense: Callable[..., Any], splits: Array, indices: Array, shape: Array, *rest: Array
) -> Any:
    count = len(splits) - 1
    rows = np.arange(count).repeat(splits[1:] - splits[:-1])
    return to_dense(np.concatenate([rows[:, None], indices], 1), np.array([count, *shape.tolist()]), *rest)
