"""Better ways to move strings about."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value


def by_position(node: Node) -> Value | None:
    """For files: ONNX Runtime's Gather copies only the first string of a slice, and its Pad takes none."""
    x, *others = node.inputs
    assert x is not None
    if node.op_type == "Gather" and x.shape and node.attrs.get("axis", 0) in (-1, x.rank - 1):
        return None
    flat = ox.reshape(x, [-1])
    positions = ox.reshape(ox.emit("Range", 0, ox.size_of(flat, 0), 1), ox.shape_of(x))
    if node.op_type == "Pad":
        filler = others[1] if others[1:] and others[1] is not None else ox.zero(x.dtype)
        flat = ox.emit("Concat", flat, ox.reshape(filler, [1]), axis=0)
        others[1:2] = [ox.constant(-1)]
    return ox.emit("Gather", flat, ox.emit(node.op_type, positions, *others, **node.attrs))
