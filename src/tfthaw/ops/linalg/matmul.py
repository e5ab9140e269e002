"""Matrix products, and Einsum in terms of them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.elementwise import conjugate
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import (
    Size,
    matched,
    product,
    reduced,
    require_min_rank,
    require_rank,
    size,
    swap_last,
)
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op

Label = str | int  # a letter, or the place of an axis under the ellipsis, counted from its end


@op("MatMul", ignore=["grad_a", "grad_b"])
def matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    require_rank(a, "first input", 2)
    require_rank(b, "second input", 2)
    return (swap_last(a) if transpose_a else a) @ (swap_last(b) if transpose_b else b)


@op("SparseMatMul", ignore=["a_is_sparse", "b_is_sparse"])
def sparse_matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    a, b = ox.cast(a, dtypes.float32), ox.cast(b, dtypes.float32)
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def adjoint(x: Value) -> Value:
    return swap_last(conjugate(x))


@op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignore=["grad_x", "grad_y"])
def batch_matmul(x: Value, y: Value, *, adj_x: bool, adj_y: bool, context: Context) -> Value:
    require_min_rank(x, "first input", 2)
    require_min_rank(y, "second input", 2)
    if context.op == "BatchMatMul":  # the first version does not broadcast
        require_rank(y, "second input", x.rank)
        x = matched(x, y, *((axis, axis) for axis in range(x.rank - 2)))
    x, y = (ox.cast(operand, *context.output_dtypes) for operand in (x, y))
    return (adjoint(x) if adj_x else x) @ (adjoint(y) if adj_y else y)


class Term(NamedTuple):
    """A tensor with a label for each axis."""

    value: Value
    labels: list[Label]

    def arranged(self, labels: Sequence[Label]) -> Value:
        return ox.transpose(self.value, [self.labels.index(label) for label in labels])

    def sizes(self, labels: Sequence[Label]) -> list[Size]:
        return [size(self.value, self.labels.index(label)) for label in labels]


@op("Einsum")
def einsum(inputs: list[Value], *, equation: str) -> Value:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    subscripts = sources.split(",")
    if not arrow or len(subscripts) != len(inputs) or len(inputs) > 2:
        raise ExecutionError(f"the equation {equation!r} does not fit {len(inputs)} inputs")
    terms = [_without_repeats(_labelled(*pair)) for pair in zip(inputs, subscripts, strict=True)]
    hidden = max(sum(isinstance(label, int) for label in term.labels) for term in terms)
    wanted = _labels(target, hidden)
    present = {label for term in terms for label in term.labels}
    if not present.issuperset(wanted) or (hidden and "..." not in target):
        raise ExecutionError(f"the output of the equation {equation!r} does not fit its inputs")
    distinct = list(dict.fromkeys(wanted))
    result = _summed(terms[0], distinct) if len(terms) == 1 else _contracted(terms[0], terms[1], distinct)
    return _on_diagonals(result.arranged(distinct), distinct, wanted)


def _labels(subscript: str, hidden: int) -> list[Label]:
    if not re.fullmatch(r"[^.]*(\.\.\.)?[^.]*", subscript):
        raise ExecutionError(f"the subscript {subscript!r} has a stray dot")
    before, ellipsis, after = subscript.partition("...")
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _labelled(x: Value, subscript: str) -> Term:
    labels = _labels(subscript, x.rank - len(subscript.replace("...", "")))
    require_rank(x, f"input {subscript!r}", len(labels))
    return Term(x, labels)


def _without_repeats(term: Term) -> Term:
    """A label that occurs twice takes the diagonal."""
    x, labels = term
    while len(set(labels)) < len(labels):
        label = next(label for label in labels if labels.count(label) > 1)
        pair = [axis for axis, other in enumerate(labels) if other == label][:2]
        rest = [axis for axis in range(x.rank) if axis not in pair]
        length = size(x, pair[0])
        square = ox.transpose(matched(x, x, (pair[0], pair[1])), [*rest, *pair])
        flat = _regrouped(square, len(rest), [length * length])
        x = ox.emit("Gather", flat, arange(length) * (length + 1), axis=-1)
        labels = [*(labels[axis] for axis in rest), label]
    return Term(x, labels)


def _on_diagonals(x: Value, distinct: list[Label], wanted: list[Label]) -> Value:
    """A label that occurs twice in the output fills the diagonal, and leaves zeros elsewhere."""
    for axis, label in enumerate(wanted if wanted != distinct else ()):
        first = wanted.index(label)
        if first < axis:
            index = arange(size(x, first))
            x = ox.unsqueeze(x, axis)
            places = (ox.unsqueeze(index, *range(1, x.rank - at)) for at in (first, axis))
            x = ox.where(ox.equal(*places), x, 0)
    return x


def _summed(term: Term, kept: Sequence[Label]) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    return Term(reduced("ReduceSum", term.value, axes), [label for label in term.labels if label in kept])


def _regrouped(x: Value, kept: int, tail: Sequence[Size]) -> Value:
    """Reshape all but the first `kept` axes."""
    if all(isinstance(length, int) and length > 0 for length in tail):
        # A 0 copies the size, so the target is a constant whatever the batch and sequence sizes are.
        return x if x.dims[kept:] == tuple(tail) else ox.emit("Reshape", x, [0] * kept + list(tail))
    return ox.reshape(x, [*(size(x, axis) for axis in range(kept)), *tail])


def _grouped(term: Term, leading: list[Label], *groups: list[Label]) -> Value:
    """The term with the axes `leading`, and then one axis for each group."""
    x = term.arranged([*leading, *(label for group in groups for label in group)])
    while groups and len(groups[0]) == 1:
        leading, groups = [*leading, *groups[0]], groups[1:]
    return _regrouped(x, len(leading), [product(term.sizes(group)) for group in groups]) if groups else x


def _contracted(left: Term, right: Term, wanted: list[Label]) -> Term:
    left, right = _summed(left, wanted + right.labels), _summed(right, wanted + left.labels)
    if _should_swap(left, right, wanted):
        left, right = right, left
    shared = [label for label in left.labels if label in right.labels]
    named = [(left.labels.index(s), right.labels.index(s)) for s in shared if isinstance(s, str)]
    left = Term(matched(left.value, right.value, *named), left.labels)
    inner = [label for label in shared if label not in wanted]
    batch = [label for label in wanted if label in shared]
    rows = [label for label in wanted if label not in right.labels]
    columns = [label for label in wanted if label not in left.labels]

    if not rows and not columns and left.value.dtype in (dtypes.float32, dtypes.float64):  # many dot products
        terms = _grouped(left, batch, inner) * _grouped(right, batch, inner)
        return Term(reduced("ReduceSum", terms, [len(batch)]), batch)

    # Against a plain matrix, MatMul takes any number of row axes as they are.
    leading, merged = (batch, rows) if batch else (rows[:-1], rows[-1:])
    result = _grouped(left, leading, merged, inner) @ _grouped(right, batch, inner, columns)
    if len(merged) != 1:
        result = _regrouped(result, len(leading), [*left.sizes(merged), *right.sizes(columns)])
    elif len(columns) != 1:
        result = _regrouped(result, len(leading) + 1, right.sizes(columns))
    return Term(result, [*batch, *rows, *columns])


def _should_swap(left: Term, right: Term, wanted: list[Label]) -> bool:
    """Weights go on the right, where they are packed once. Otherwise the output's order decides."""
    if left.value.is_constant != right.value.is_constant:
        return left.value.is_constant
    free = [label for label in wanted if (label in left.labels) != (label in right.labels)]
    return bool(free) and free[0] in right.labels and free[-1] in left.labels
