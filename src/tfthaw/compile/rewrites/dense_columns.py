"""Keeps dense a feature column that arrives with one value in each row.

TensorFlow makes a sparse tensor of the values that are not blank, turns them into ids, and then makes that
dense again or looks it up. Here the blank values get ids too, which are then overwritten.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tfthaw.compile.rewrites.embedding_bags import bag_of_column
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node
from tfthaw.onnx.elementwise import elementwise_operands, takes_any_value
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import NoMatchError, expect, made_by, scalar
from tfthaw.onnx.shortcuts import SHORTCUT

MOST_COPIED = 2**16  # elements of a table
MOST_NODES = 64  # from the column to its ids


def keep_dense(node: Node) -> Value | None:
    if node.op_type == "EmbeddingBag":
        table, indices, ids, shape = node.operands()
        column = _Column(indices, shape).dense(ids, ox.constant(-1, ids.dtype))
        with suppress(NoMatchError):
            return _identity_column(table, column)
        return ox.with_shape(bag_of_column(table, column), node.outputs[0].shape)
    if node.op_type == "SparseToDense":
        indices, shape, values, default = node.operands()
        expect(default.shape == ())
        return _Column(indices, shape).dense(values, default)
    return None


def _identity_column(table: Value, ids: Value) -> Value:
    """Where -1 is blank and other ids outside the table have a default, a few more rows decide all cases."""
    is_blank, _, known = expect(made_by(ids, "Where")).operands()
    is_outside, default, x = expect(made_by(known, "Where")).operands()
    is_low, is_high = expect(made_by(is_outside, "Or")).operands()
    height, width = expect(integers(table.shape))
    expect(table.is_constant and height * width <= MOST_COPIED and scalar(default) in range(height))
    for test, op_type, number in (
        (is_blank, "Equal", -1),
        (is_low, "Less", 0),
        (is_high, "GreaterOrEqual", height),
    ):
        left, right = expect(made_by(test, op_type)).operands()
        expect(left is x and scalar(right) == number)
    rows = ox.static(table)
    spare = rows[[ox.static_int(default)] * 2]  # for `height` and for -2
    longer = ox.constant(np.concatenate([rows, spare, np.zeros_like(rows[:1])]))
    return ox.emit("Gather", longer, ox.emit("Clip", ox.squeeze(x, 1), -2, height))


def _plain(value: Value) -> Value:
    shortcut = made_by(value, SHORTCUT)
    return next(shortcut.operands()) if shortcut else value


def _mask_of(indices: Value) -> Value:
    """The operand of the `tf.where` that gave these indices."""
    node = expect(_plain(indices).producer)
    if node.op_type != "Where" or not node.kernel:
        expect(node.op_type == "Transpose")
        node = expect(made_by(node.inputs[0], "NonZero"))
    return next(node.operands())


class _Column:
    def __init__(self, indices: Value, shape: Value) -> None:
        self._indices, self._mask = indices, _mask_of(indices)
        expect(self._mask.shape and self._mask.shape[1:] == (1,) and ox.contents(shape) == self._mask.shape)
        self._found: dict[Value, Value] = {}
        self._nodes_left = MOST_NODES

    def dense(self, values: Value, default: Value) -> Value:
        every = self._for_all_rows(values)
        expect(every.shape == self._mask.shape)
        if is_blank := made_by(self._mask, "Not"):
            return ox.where(next(is_blank.operands()), default, every)
        return ox.where(self._mask, every, default)

    def _for_all_rows(self, value: Value) -> Value:
        if value.shape == ():
            return value
        if value not in self._found:
            self._nodes_left -= 1
            expect(self._nodes_left > 0 and value.shape == self._indices.dims[:1])
            self._found[value] = self._again(expect(_plain(value).producer))
        return self._found[value]

    def _again(self, node: Node) -> Value:
        first = expect([*node.operands()])[0]
        if node.op_type == "GatherND" and node.inputs[1] is self._indices and first.shape == self._mask.shape:
            expect(not node.attrs.get("batch_dims"))
            return first
        if node.op_type == "Expand" and first.shape == ():
            return first
        expect(elementwise_operands(node) and takes_any_value(node))
        inputs = [None if value is None else self._for_all_rows(value) for value in node.inputs]
        is_scalar = all(value is None or value.shape == () for value in inputs)
        output = Value(node.outputs[0].dtype, () if is_scalar else self._mask.shape)
        return add_node(replace(node, inputs=inputs, outputs=[output])).outputs[0]
