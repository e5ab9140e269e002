"""What can be left out of a block as long as its inputs are finite."""

from tfthaw.onnx.ir import Block, Fact, Node, Value
from tfthaw.onnx.passes import remove_unused, rewrite

LOOK_BACK = 24  # nodes; more than a bias, a normalisation and an activation take


def assume_finite_inputs(block: Block) -> bool:
    """Stop replacing NaN between convolution and pooling, which would undo ONNX Runtime's blocked layout.

    Returns whether the block now relies on that.
    """
    dropped = []

    def without_guard(node: Node) -> Value | None:
        if node.op_type != "Where" or node.outputs[0].note is not Fact.REPLACES_NAN:
            return None
        _, x, _ = node.operands()
        if not _follows_convolution(x):
            return None
        dropped.append(node)
        return x

    rewrite(block, without_guard)
    if dropped:
        remove_unused(block)
    return bool(dropped)


def _follows_convolution(x: Value) -> bool:
    for _ in range(LOOK_BACK):
        if x.producer is None or x.producer.op_type in ("Conv", "MaxPool"):
            return x.producer is not None
        varying = [
            value for value in x.producer.operands() if value.dtype is x.dtype and not value.is_constant
        ]
        if not varying:
            break
        x = varying[0]
    return False
