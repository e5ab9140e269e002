"""Finds singular vectors and eigenvectors whose signs cancel, as in `tf.linalg.pinv` or whitening.

Any library's vectors then give TensorFlow's result, so nothing needs to be matched or refused.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tfthaw.onnx.infer.shape_values import contents, integers
from tfthaw.onnx.ir import CHECK, Block, Effect, Fact, Node, Value, walk


class _Signs(NamedTuple):
    """The value's slices along `axis`, which counts from the end, each have the sign of one vector."""

    axis: int
    cuts: tuple[Hashable, ...] = ()  # the slices that chose among the vectors


class _SignsMatterError(Exception):
    pass


def use_any_signs_that_cancel(block: Block) -> None:
    for node in walk(block.nodes):
        if "with_any_signs" in node.attrs and _signs_cancel(block, node.outputs):
            node.op_type, node.kernel, node.effect = "Vectors", node.attrs["with_any_signs"], Effect.NONE
            node.attrs = {}


def _signs_cancel(block: Block, vectors: Sequence[Value]) -> bool:
    signed = dict.fromkeys(vectors, _Signs(-1))
    results = [*block.outputs]
    for node in walk(block.nodes):
        results += [value for body in node.bodies for value in body.outputs]
        if node.op_type != "Shape" and not signed.keys().isdisjoint(node.inputs):
            try:
                if signs := _after(node, [None if x is None else signed.get(x) for x in node.inputs]):
                    signed[node.outputs[0]] = signs
            except _SignsMatterError:
                return False
    return signed.keys().isdisjoint(results)


def _after(node: Node, inputs: list[_Signs | None]) -> _Signs | None:
    first, second, *others = *inputs, None
    if any(others) or any(value.shape is None for value in (*node.operands(), *node.outputs)):
        raise _SignsMatterError
    match node.op_type, first, second:
        case "MatMul", _, _:
            return _after_product(node, first, second)
        case "Mul" | "Div", _, _ if not (first and second):
            return first or second
        case "Transpose", _Signs(axis, cuts), None:
            perm = node.attrs["perm"]
            return _Signs(perm.index(axis + len(perm)) - len(perm), cuts)
        case "Slice", _Signs(), None:
            return _after_slice(node, first)
        case op_type, None, _Signs() if op_type == CHECK:
            return second
    raise _SignsMatterError


def _after_slice(node: Node, signs: _Signs) -> _Signs:
    x, *bounds = node.operands()
    axes = integers(contents(bounds[2])) if len(bounds) > 2 else None
    if axes is None:
        raise _SignsMatterError
    sliced = [axis % x.rank - x.rank for axis in axes]
    if signs.axis not in sliced:
        return signs
    place = sliced.index(signs.axis)
    cut = [(contents(bound) or [None] * len(axes))[place] for bound in (*bounds[:2], *bounds[3:])]
    return _Signs(signs.axis, (*signs.cuts, node if None in cut else tuple(cut)))


def _after_product(node: Node, left: _Signs | None, right: _Signs | None) -> _Signs | None:
    a, b = node.operands()
    if min(a.rank, b.rank) >= 2:
        if left and right and (left.axis, right.axis) == (-1, -2) and left.cuts == right.cuts:
            return None
        if left and not right and (left.axis == -2 or _is_diagonal(b)):
            return left
        if right and not left and (right.axis == -1 or _is_diagonal(a)):
            return right
    raise _SignsMatterError


def _is_diagonal(x: Value) -> bool:
    return x.note is Fact.DIAGONAL
