"""Turns lists that a loop fills in order into scan outputs, which keep the loop inside ONNX Runtime."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx import list_steps as steps
from tfthaw.onnx.builder import parameter
from tfthaw.onnx.ir import Block, Node, Value, named_shape, new_dim
from tfthaw.onnx.list_steps import may_fit, note_of, rows_that_fit, take_rows
from tfthaw.onnx.loop_counts import Loop, has_loops, is_counted, known_size, made_by
from tfthaw.onnx.passes import rewrite
from tfthaw.onnx.shape_values import integers


@dataclass
class _Filled:
    """A list that was made empty, and then written once in each iteration."""

    loop: Node
    item: Value
    hint: Value
    reserved: Value
    grows: bool
    is_overwritten: bool  # it has one element, which each iteration replaces
    scanned: Value | None = None


def scan_lists(block: Block) -> None:
    """Readers of such a list get a tensor instead. The list goes once nothing else uses it."""
    if has_loops(block):
        rewrite(block, partial(_replace, {}))


def _replace(filled: dict[Value, _Filled], node: Node) -> Value | None:
    if node.op_type == "Loop":
        filled.update(_filled_lists(Loop(node)))
    if node.op_type not in (steps.GATHER, steps.GET, steps.LENGTH):
        return None
    items = next(node.operands())
    if (found := filled.get(items)) is None:
        return None
    (output,) = node.outputs
    is_stack = node.op_type == steps.GATHER and node.inputs[1] is None
    if not is_stack and None in (note_of(items).sizes or ()):
        return None  # its elements may differ in shape
    if node.op_type == steps.LENGTH:
        return ox.cast(ox.size_of(_stacked(found, found.hint), 0), output.dtype)
    _, indices, hint = node.inputs
    assert hint is not None
    if output.dtype is not found.item.dtype:
        return None
    if indices is None:
        return ox.with_shape(_stacked(found, hint), output.shape)
    indices = ox.reshape(indices, [] if node.op_type == steps.GET else [-1])
    return ox.with_shape(take_rows(_stacked(found, hint), indices), output.shape)


def _filled_lists(loop: Loop) -> dict[Value, _Filled]:
    found = {}
    for carried in loop.carried:
        made, write = made_by(loop.first[carried], steps.NEW), made_by(loop.next[carried], steps.SET)
        if made is None or write is None or write.inputs[0] is not carried:
            continue
        (hint, reserved, capacity), (_, index, item) = made.operands(), write.inputs
        assert item is not None
        if item.shape is None or item.dtype is not made.attrs["dtype"] or item.dtype.kind == "opaque":
            continue
        if may_fit(item.shape, hint) is False or reserved.shape != ():
            continue
        is_overwritten = index is not None and (known_size(index), known_size(reserved)) == (0, 1)
        if index is None:
            is_in_order = (known_size(reserved), known_size(capacity)) == (0, -1)
        else:
            is_in_order = loop.offset(index) == 0
        if is_in_order or (is_overwritten and not made.attrs.get("writes_once")):
            grows = write.attrs["grows"]
            found[loop.final[carried]] = _Filled(loop.node, item, hint, reserved, grows, is_overwritten)
    return found


def _sizes(filled: _Filled, hint: Value, *seen: Value) -> Value:
    """The shape of an element, from all that may tell it when the loop has not run."""
    known = ox.vector([size if isinstance(size, int) else 0 for size in filled.item.dims])
    if integers(filled.item.dims) is not None:
        return known
    hints = [ox.as_int64(h) for h in (filled.hint, hint) if h.shape != ()]
    return reduce(partial(ox.emit, "Max"), [*hints, *seen], known)


def _stacked(filled: _Filled, hint: Value) -> Value:
    if filled.is_overwritten:
        rows = ox.unsqueeze(_last(filled, hint), 0)
    else:
        rows = _scanned(filled)
        count = rows.dims[0]
        if integers(filled.item.dims) is None and not (isinstance(count, int) and count > 0):
            # After no iteration, ONNX Runtime gives 0 for the sizes that it does not know.
            shape = ox.vector(ox.shape_of(rows, 0, 1), _sizes(filled, hint, ox.shape_of(rows, 1)))
            rows = ox.with_shape(ox.reshape(rows, shape), rows.shape)
        rows = _padded(rows, filled)
    return rows_that_fit(rows_that_fit(rows, filled.hint), hint)


def _padded(rows: Value, filled: _Filled) -> Value:
    """With zeros for the elements that the loop did not reach."""
    if known_size(filled.reserved) in ((rows.dims[0], 0) if filled.grows else (rows.dims[0],)):
        return rows
    missing = ox.as_int64(filled.reserved) - ox.size_of(rows, 0)
    pads = ox.vector(0, ox.emit("Max", missing, 0))
    padded = ox.with_shape(ox.emit("Pad", rows, pads, ox.zero(rows.dtype), [0]), (None, *rows.dims[1:]))
    message = "index {0} is out of range for a list of {0} elements"
    return padded if filled.grows else ox.checked(padded, missing >= 0, message, filled.reserved)


def _outer_sizes(filled: _Filled) -> list[ox.Dim | None]:
    """The item's sizes, less the names that stand for one iteration's."""
    outer = {dim for value in filled.loop.operands() for dim in value.shape or ()}
    return [dim if isinstance(dim, int) or dim in outer else None for dim in filled.item.dims]


def _scanned(filled: _Filled) -> Value:
    if filled.scanned is None:
        loop = Loop(filled.loop)
        count = known_size(loop.trips) if loop.trips is not None and is_counted(loop) else None
        shape = named_shape([new_dim() if count is None else count, *_outer_sizes(filled)])
        filled.scanned = Value(filled.item.dtype, shape)
        filled.scanned.producer = loop.node
        loop.body.outputs.append(filled.item)
        loop.node.outputs.append(filled.scanned)
    return filled.scanned


def _last(filled: _Filled, hint: Value) -> Value:
    """The item of the last iteration, carried from a start that stands for the unset element."""
    node, item = filled.loop, filled.item
    (body,), position = node.bodies, len(node.inputs) - 2
    known = [size if isinstance(size, int) else 0 for size in item.dims]
    partly = [size if isinstance(size, int) else None for size in item.dims]
    last = Value(item.dtype, named_shape(partly))
    last.producer = node
    node.inputs.append(ox.constant(np.full(known, ox.static(ox.zero(item.dtype))), item.dtype))
    node.outputs.insert(position, last)
    body.inputs.append(parameter(item.dtype, partly))
    body.outputs.insert(1 + position, item)
    if None not in partly:
        return last
    missing = _sizes(filled, hint, ox.shape_of(last)) - ox.shape_of(last)
    padded = ox.emit("Pad", last, ox.vector([0] * item.rank, missing), ox.zero(item.dtype))
    return ox.with_shape(padded, _outer_sizes(filled))
