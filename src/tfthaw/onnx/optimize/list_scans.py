"""Turns lists that a loop fills in order into scan outputs, which keep the loop inside ONNX Runtime."""

from dataclasses import dataclass
from functools import partial, reduce

from tfthaw.onnx import emitter as ox
from tfthaw.onnx import list_steps as steps
from tfthaw.onnx.builder import parameter
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Node, Value, common_shape
from tfthaw.onnx.list_steps import may_fit, note_of, rows_that_fit, take_rows
from tfthaw.onnx.optimize.loop_counts import Loop, is_counted, known_size, made_by
from tfthaw.onnx.passes import rewrite


@dataclass(eq=False, repr=False)
class _Filled:
    """A list that was made empty, and then written once in each iteration."""

    loop: Node
    item: Value
    hint: Value
    reserved: Value
    grows: bool
    last: Value | None = None  # of a list of one element, which each iteration replaces
    head: Value | None = None  # the first element, if that was written before the loop
    scanned: Value | None = None


def scan_lists(block: Block) -> None:
    """Readers of such a list get a tensor instead. The list goes once nothing else uses it."""
    rewrite(block, partial(_replace, {}))


def _replace(filled: dict[Value, _Filled], node: Node) -> Value | None:
    if node.op_type == "Loop":
        filled.update(_filled_lists(Loop(node)))
    if node.op_type == "Gather" and not node.attrs.get("axis"):
        rows, index = node.operands()
        if (widened := made_by(rows, "Unsqueeze")) and known_size(index) in (0, -1):
            only, axes = widened.operands()
            return only if ox.contents(axes) == (0,) else None  # as Keras takes the last output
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
        unset, head = _without_head(loop.first[carried])
        made, write = made_by(unset, steps.NEW), made_by(loop.next[carried], steps.SET)
        if made is None or write is None or write.inputs[0] is not carried:
            continue
        (hint, reserved, capacity), (_, index, item) = made.operands(), write.inputs
        assert item is not None
        if item.shape is None or item.dtype is not made.attrs["dtype"] or item.dtype.kind == "opaque":
            continue
        if may_fit(item.shape, hint) is False or reserved.shape != ():
            continue
        if head is not None:
            is_alike = head.dtype is item.dtype and head.shape == item.shape
            if is_alike and index is not None and loop.offset(index) == 1 and not write.attrs["grows"]:
                found[loop.final[carried]] = _Filled(loop.node, item, hint, reserved, False, head=head)
            continue
        is_overwritten = index is not None and (known_size(index), known_size(reserved)) == (0, 1)
        if index is None:
            is_in_order = (known_size(reserved), known_size(capacity)) == (0, -1)
        else:
            is_in_order = loop.offset(index) == 0
        if is_in_order or (is_overwritten and not made.attrs.get("writes_once")):
            grows = write.attrs["grows"]
            filled = found[loop.final[carried]] = _Filled(loop.node, item, hint, reserved, grows)
            filled.last = _carry_last(filled) if is_overwritten else None
    return found


def _without_head(items: Value) -> tuple[Value, Value | None]:
    """The list before its first element was written, as `tf.scan` does without an initializer, and that."""
    if (write := made_by(items, steps.SET)) and not write.attrs["grows"] and None not in write.inputs:
        before, index, item = write.operands()
        if known_size(index) == 0:
            return before, item
    return items, None


def _sizes(filled: _Filled) -> list[int | Value | None]:
    """The sizes of an element, where they are at hand before the loop."""
    axes = {
        dim: (value, axis) for value in filled.loop.operands() for axis, dim in enumerate(value.shape or ())
    }
    return [
        dim if isinstance(dim, int) else ox.size_of(*axes[dim]) if dim in axes else None
        for dim in filled.item.dims
    ]


def _shape(filled: _Filled, hint: Value, seen: Value | None = None) -> Value:
    """The shape of an element, from all that may tell it when the loop has not run."""
    sizes = _sizes(filled)
    known = ox.vector(*(0 if size is None else size for size in sizes))
    if None not in sizes:
        return known
    others = [
        ox.as_int64(other) for other in (filled.hint, hint, seen) if other is not None and other.shape != ()
    ]
    return reduce(partial(ox.emit, "Max"), others, known)


def _stacked(filled: _Filled, hint: Value) -> Value:
    if filled.last is not None:
        rows = ox.unsqueeze(filled.last, 0)
    else:
        rows = _scanned(filled)
        if integers(filled.item.dims) is None:  # without an iteration, unknown sizes come back as 0
            shape = _shape(
                filled, hint, ox.shape_of(rows, 1) if filled.head is None else ox.shape_of(filled.head)
            )
            rows = ox.with_shape(
                ox.reshape(rows, [ox.size_of(rows, 0), shape]), [rows.dims[0], *_fixed(filled)]
            )
        if filled.head is not None:
            rows = ox.emit("Concat", ox.unsqueeze(filled.head, 0), rows, axis=0)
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


def _fixed(filled: _Filled) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in filled.item.dims]


def _scanned(filled: _Filled) -> Value:
    if filled.scanned is None:
        loop = Loop(filled.loop)
        count = known_size(loop.trips) if loop.trips is not None and is_counted(loop) else None
        filled.scanned = parameter(filled.item.dtype, [count, *_fixed(filled)])
        filled.scanned.producer = loop.node
        loop.body.outputs.append(filled.item)
        loop.node.outputs.append(filled.scanned)
    return filled.scanned


def _carry_last(filled: _Filled) -> Value:
    """The item of the last iteration, or zeros. Emits the zeros, so the loop is yet to be placed."""
    node, item = filled.loop, filled.item
    (body,), position = node.bodies, len(node.inputs) - 2
    first = ox.expand(ox.zero(item.dtype), _shape(filled, filled.hint))
    last, carried = (parameter(item.dtype, common_shape(first.shape, item.shape)) for _ in range(2))
    last.producer = node
    node.inputs.append(first)
    node.outputs.insert(position, last)
    body.inputs.append(carried)
    body.outputs.insert(1 + position, item)
    return last
