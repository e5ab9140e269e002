"""Computes `safe_embedding_lookup_sparse` in one step. Estimators have one for each categorical column.

TensorFlow drops negative ids, gives each empty row a dummy id, looks the ids up, combines them by row, and
zeroes the rows that were empty. Those nodes are lowered as usual, and dropped if nothing else uses them.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.graph.nodes import Node, Port
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Value
from tfthaw.onnx.matching import expect, made_by
from tfthaw.ops.common.indices import arange, pick, shape_hint, within
from tfthaw.ops.common.row_sums import row_sums, sum_rows
from tfthaw.ops.sparse.layout import check_bounds, check_sparse
from tfthaw.ops.strings.rows import has_every_entry

_GATHERS = ("Gather", "GatherV2")
_FIRST_COLUMN = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}


def _origin(port: Port) -> Port:
    while port.node.op == "Identity":
        port = port.node.inputs[0]
    return port


def _node(port: Port, *ops: str, output: int = 0) -> Node:
    port = _origin(port)
    expect(port.node.op in ops and port.output == output)
    return port.node


class _Matcher:
    def __init__(self, value_of: Callable[[Port], Value]) -> None:
        self._value_of = value_of

    def bag(self, select: Node) -> Value:
        mask, zeros, combined = select.inputs
        combine = _node(combined, "SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN")
        expect(_origin(_node(zeros, "ZerosLike").inputs[0]).node is combine)
        rows, picks, owners = combine.inputs
        unique = _node(picks, "Unique", output=1) if _origin(picks).node.op == "Unique" else None
        fill = _node(unique.inputs[0] if unique else picks, "SparseFillEmptyRows", output=1)
        self._expect_mask(mask, fill, combine)
        self._expect_owners(owners, fill)
        table = self._table(rows, unique) if unique else self._value_of(rows)
        expect(len(table.shape or ()) == 2 and table.dtype in (dtypes.float32, dtypes.float64))
        indices, ids = self._before_pruning(fill)
        shape = self._value_of(fill.inputs[2])
        self._expect_constants(fill.inputs[3:], 0)
        expect(ids.dtype in (dtypes.int32, dtypes.int64))
        kind = combine.op.removeprefix("SparseSegment")
        outputs = [(table.dtype, [(shape_hint(shape) or [None])[0], table.dims[1]])]
        inputs = [table, indices, ids, shape]
        return ox.host(
            partial(_on_host, kind), inputs, outputs, name="EmbeddingBag", export=partial(_in_onnx, kind)
        )[0]

    def _expect_constants(self, ports: list[Port], *wanted: Any) -> None:
        for value, item in zip(map(self._value_of, ports), wanted, strict=False):
            expect(value.is_constant and ox.static(value).tolist() == item)

    def _expect_mask(self, mask: Port, fill: Node, combine: Node) -> None:
        """`tile(reshape(is_empty, [-1, 1]), [1, shape(combined)[1]])`"""
        column, repeats = _node(mask, "Tile").inputs
        reshape = _node(column, "Reshape")
        expect(_origin(reshape.inputs[0]) == Port(fill, 2))
        self._expect_constants(reshape.inputs[1:], [-1, 1])
        shape = self._value_of(Port(combine, 0)).shape
        expect(shape and len(shape) == 2 and ox.contents(self._value_of(repeats)) == (1, shape[1]))

    def _expect_owners(self, owners: Port, fill: Node) -> None:
        """`indices[:, 0]`"""
        node = _node(owners, "StridedSlice", "Cast")
        if node.op == "Cast":
            node = _node(node.inputs[0], "StridedSlice")
        masks = {name: mask for name, mask in node.attrs.items() if name.endswith("_mask") and mask}
        expect(_origin(node.inputs[0]) == Port(fill, 0) and masks == _FIRST_COLUMN)
        self._expect_constants(node.inputs[1:], [0, 0], [0, 1], [1, 1])

    def _table(self, rows: Port, unique: Node) -> Value:
        gather = _node(rows, *_GATHERS, "ResourceGather")
        expect(_origin(gather.inputs[1]) == Port(unique, 0) and not gather.attrs.get("batch_dims"))
        self._expect_constants(gather.inputs[2:], 0)
        lowered = expect(
            made_by(self._value_of(rows), "Gather")
        )  # it has read the variable at the right time
        return next(lowered.operands())

    def _before_pruning(self, fill: Node) -> tuple[Value, Value]:
        """The indices and ids from which `sparse_retain(..., ids >= 0)` made the node's inputs."""
        indices, ids = (_node(port, *_GATHERS) for port in fill.inputs[:2])
        reshape = _node(ids.inputs[1], "Reshape")
        test = _node(_node(reshape.inputs[0], "Where").inputs[0], "GreaterEqual")
        expect(
            _origin(indices.inputs[1]).node is reshape and _origin(test.inputs[0]) == _origin(ids.inputs[0])
        )
        expect(not indices.attrs.get("batch_dims") and not ids.attrs.get("batch_dims"))
        self._expect_constants(
            [reshape.inputs[1], test.inputs[1], *indices.inputs[2:], *ids.inputs[2:]], [-1], 0, 0, 0
        )
        return self._value_of(indices.inputs[0]), self._value_of(ids.inputs[0])


def embedding_bag(*_: Value, node: Node, value_of: Callable[[Port], Value]) -> Value:
    """For the Select that ends such a lookup."""
    return _Matcher(value_of).bag(node)


def bag_of_column(table: Value, ids: Value) -> Value:
    """For a matrix with one id in each row."""

    def in_onnx(table: Value, ids: Value) -> Value:
        rows = ox.unsqueeze(arange(ox.size_of(ids, 0)), 1)
        return _in_onnx("Sum", table, rows, ox.squeeze(ids, 1), ox.shape_of(ids))

    outputs = [(table.dtype, [ids.dims[0], table.dims[1]])]
    return ox.host(_one_each, [table, ids], outputs, name="EmbeddingColumn", export=in_onnx)[0]


def _one_each(table: Array, ids: Array) -> Array:
    """A negative id gives zeros."""
    ids = ids.ravel()
    try:
        if not len(ids) or ids.item(ids.argmin()) >= 0:
            return table.take(ids, 0)
        rows, is_kept = np.zeros((len(ids), table.shape[1]), table.dtype), ids >= 0
        rows[is_kept] = table.take(ids[is_kept], 0)
    except IndexError:
        raise ExecutionError(f"index {ids.max()} is not in [0, {len(table)})") from None
    return rows


def _on_host(kind: str, table: Array, indices: Array, ids: Array, shape: Array) -> Array:
    check_sparse(indices, ids, shape)
    height = shape.item(0)
    if height == len(ids) and (
        has_every_entry(indices, [height, 1]) or (indices[:, 0] == np.arange(height)).all()
    ):
        return _one_each(table, ids)
    owners = indices[:, 0]
    if len(ids) and ids.item(ids.argmin()) < 0:
        owners, ids = owners[ids >= 0], ids[ids >= 0]
    if len(ids) and (largest := ids.item(ids.argmax())) >= len(table):
        raise ExecutionError(f"index {largest} is not in [0, {len(table)})")
    check_bounds(owners[:, None], shape[:1])
    if height == 1 and len(ids):  # `sum_rows` sorts rows by their length first
        total: Array = table.take(ids, 0).sum(0, keepdims=True)
        return total if kind == "Sum" else total / (len(ids) if kind == "Mean" else math.sqrt(len(ids)))
    return sum_rows(table, ids, owners, shape[0, ...], kind=kind)


def _in_onnx(kind: str, table: Value, indices: Value, ids: Value, shape: Value) -> Value:
    kept = ox.reshape(ox.emit("NonZero", ids >= 0), [-1])
    height = pick(shape, 0)
    return row_sums(
        table, pick(ids, kept), within(pick(pick(indices, 0, 1), kept), height), height, kind=kind
    )
