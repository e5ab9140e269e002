"""A Select that overwrites whole rows with a constant, as weighted embedding columns do with empty rows."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.matching import expect, made_by
from tfthaw.ops.common.indices import require_shape


def filled_rows(condition: Value, if_true: Value, if_false: Value, **_: object) -> Value:
    """Writing the few chosen rows is many times faster than choosing element by element."""
    flags, repeats = expect(made_by(condition, "Expand")).operands()
    item = next(expect(made_by(if_true, "Expand")).operands())
    expect(item.shape == () and if_true.shape == if_false.shape and if_false.rank == 2)
    expect(ox.contents(repeats) == (1, if_false.dims[1]) and flags.dims[1:] == (1,))
    rows = ox.emit("NonZero", require_shape(ox.squeeze(flags, 1), "condition", ox.shape_of(if_false, 0, 1)))
    updates = ox.expand(item, [ox.size_of(rows, 1), ox.size_of(if_false, 1)])
    return ox.emit("ScatterND", if_false, ox.reshape(rows, [-1, 1]), updates)
