"""`lax.scan` writes one row of a buffer in each step, and ONNX would copy the whole buffer each time.

So the loop gives out the rows and their places instead, and they are written once, after it.
"""

from collections.abc import Sequence

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.ir import walk
from tfthaw.onnx.matching import constant_ints, made_by
from tfthaw.onnx.passes import remove_unused, use_counts
from tfthaw.ops.array.scatter import scatter_in_order
from tfthaw.ops.common.operands import sizes


def _written_row(before: Value, after: Value) -> tuple[Value, Value] | None:
    """The place and the row, if `after` is what `update_at` makes of `before` and one row."""
    join = made_by(after, "Concat")
    if join is None or len(join.inputs) != 3 or join.attrs["axis"] != 0:
        return None
    head, row, tail = join.operands()
    first, last = made_by(head, "Slice"), made_by(tail, "Slice")
    if not (first and last and first.inputs[0] is last.inputs[0] is before and row.dims[0] == 1):
        return None
    _, start, place, *first_axes = first.operands()
    _, following, end, *last_axes = last.operands()
    step = made_by(following, "Add")
    fixed = [
        constant_ints(v) for v in (start, end, *first_axes, *last_axes, step.inputs[1] if step else None)
    ]
    is_one_row = step is not None and step.inputs[0] is place and fixed == [[0], [ox.END], [0], [0], [1]]
    return (place, row) if is_one_row else None


def with_stacked_rows(results: list[Value], initial: Sequence[Value]) -> list[Value]:
    """For the results of a loop that was just emitted."""
    loop = made_by(results[0], "Loop") if results and results[0] is not initial[0] else None
    if loop is None:
        return results
    (body,), results = loop.bodies, list(results)
    same_shapes = dict(zip(body.inputs[2:], initial, strict=True))
    for node in walk(body.nodes):
        if node.op_type == "Shape":
            node.inputs = [same_shapes.get(value, value) for value in node.operands()]
    remove_unused(body)
    uses, limit = use_counts(body), made_by(body.outputs[0], "Less")
    # A loop that runs for longer than the buffer is would gain nothing, and hold on to more.
    count = limit and (ox.contents(limit.inputs[1]) or (None,))[0]
    for position, (before, start) in enumerate(same_shapes.items()):
        after = body.outputs[1 + position]
        if uses[before] != 2 or uses[after] != 1 or start.dims[:1] != (count,):
            continue
        if (found := _written_row(before, after)) is None:
            continue
        with building(body):
            parts = [ox.squeeze(part, 0) for part in found]
        fixed = [[dim if isinstance(dim, int) else None for dim in part.dims] for part in parts]
        places, rows = (parameter(part.dtype, [None, *dims]) for part, dims in zip(parts, fixed, strict=True))
        places.producer = rows.producer = loop
        body.outputs[1 + position] = before
        body.outputs += parts
        loop.outputs = [*loop.outputs, places, rows]
        rows = ox.reshape(rows, [ox.size_of(places, 0), *sizes(start)[1:]])  # also after no step at all
        results[position] = ox.with_shape(scatter_in_order(start, places, rows, "Update"), start.shape)
    return results
