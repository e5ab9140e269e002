"""A Select that overwrites whole rows with a constant, as weighted embedding columns do with empty rows."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.matching import made_by
from tfthaw.ops.common.indices import require_shape


def filled_rows(condition: Value, if_true: Value, if_false: Value) -> Value | None:
    """Writing the few chosen rows is many times faster than choosing element by element."""
    tiled, filled = made_by(condition, "Expand"), made_by(if_true, "Expand")
    if tiled is None or filled is None or if_true.shape != if_false.shape or if_false.rank != 2:
        return None
    flags, item, width = next(tiled.operands()), next(filled.operands()), if_false.dims[1]
    if item.shape != () or ox.contents(tiled.inputs[1]) != (1, width) or flags.dims[1:] != (1,):
        return None

    rows = ox.emit("NonZero", require_shape(ox.squeeze(flags, 1), "condition", ox.shape_of(if_false, 0, 1)))
    updates = ox.expand(item, [ox.size_of(rows, 1), ox.size_of(if_false, 1)])
    return ox.emit("ScatterND", if_false, ox.reshape(rows, [-1, 1]), updates)
