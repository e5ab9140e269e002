"""Computes the nodes that do not depend on a block's inputs, all in one go."""

import math
from contextlib import suppress

from tfthaw.errors import ExecutionError
from tfthaw.onnx.builder import current
from tfthaw.onnx.exact import evaluate_exactly
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Node, Value, is_precomputed, walk
from tfthaw.onnx.passes import remove_unused

LARGE_FILL = 4096  # elements; a larger tensor that is made from a few numbers stays a formula
_FILLING_OPS = ("ConstantOfShape", "Expand", "Tile", "Range")


def fold_constants(block: Block) -> int:
    """Store the results of all that does not depend on the inputs. Returns their size in bytes."""
    kept: set[Value | None] = set()
    foldable = []
    for node in filter(is_precomputed, walk(block.nodes)):
        is_fill = (
            node.op_type in _FILLING_OPS and math.prod(integers(node.outputs[0].shape) or ()) > LARGE_FILL
        )
        is_narrow = node.op_type == "DequantizeLinear"  # the weights of an int8 layer
        if is_fill or is_narrow or not kept.isdisjoint(node.inputs):
            kept.update(node.outputs)
        else:
            foldable.append(node)
    fold(block, foldable)
    return sum(value.array.nbytes for node in foldable for value in node.outputs if value.array is not None)


def fold(block: Block, nodes: list[Node]) -> None:
    if not nodes:
        return
    inside, evaluate = set(nodes), current().evaluate
    needed = {*block.outputs}
    for node in walk(block.nodes):
        if node not in inside:
            needed.update(value for value in node.inputs if value is not None)
            needed.update(value for body in node.bodies for value in body.outputs)
    values = [value for node in nodes for value in node.outputs if value in needed]
    evaluate_exactly(values)
    try:
        evaluate(values)
    except ExecutionError:
        outermost = set(block.nodes)
        evaluate([value for value in values if value.producer in outermost])
        for value in values:
            with suppress(ExecutionError):  # it is in a branch, which may never be taken
                evaluate([value])
    remove_unused(block)
