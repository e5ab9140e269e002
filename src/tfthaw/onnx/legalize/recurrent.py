"""ONNX Runtime's recurrent kernels abort the process on an empty batch or sequence."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value

OPS = ("LSTM", "GRU", "RNN")


def unless_empty(node: Node) -> list[Value]:
    x, units = next(node.operands()), node.attrs["hidden_size"]

    def zeros() -> list[Value]:
        state = ox.vector(1, ox.size_of(x, 1), units)
        shapes = [ox.vector(ox.size_of(x, 0), state), *[state] * (len(node.outputs) - 1)]
        return [ox.full(shape, 0, x.dtype) for shape in shapes]

    return ox.branch(
        ox.emit("Size", x) > 0,
        lambda: ox.emit_many(node.op_type, len(node.outputs), *node.inputs, **node.attrs),
        zeros,
    )
