"""Turns the many spellings of layer normalisation into one node.

From the square root of a variance onward, each value is expanded into a sum of products of the input, its
mean, the inverse deviation and constants. Only a sum that equals the definition is replaced.
"""

from collections import Counter
from functools import reduce
from operator import mul
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.matching import constant_ints, is_moderate, made_by, scalar, varies_along, with_constant
from tfthaw.onnx.passes import rewrite, use_counts
from tfthaw.structs import struct

MAX_TERMS = 4


@struct
class _Moments:
    x: Value
    epsilon: float


class _Term(NamedTuple):
    sign: int
    symbols: str  # sorted; "x" the input, "m" its mean, "r" the inverse deviation
    constants: tuple[Value, ...]


def fuse_layer_norms(block: Block) -> None:
    rewrite(block, _Fusion(use_counts(block)).rule)


def _averaged(value: Value | None) -> Value | None:
    """What `value` is the mean of, over the last axis."""
    node = made_by(value, "ReduceMean")
    if node is None or len(node.inputs) < 2 or not node.attrs.get("keepdims", 1):
        return None
    x = next(node.operands())
    return x if x.shape and constant_ints(node.inputs[1]) in ([-1], [x.rank - 1]) else None


def _squared(value: Value | None) -> Value | None:
    if (node := made_by(value, "Mul", "Pow")) is None:
        return None
    base, other = node.operands()
    is_two = other.shape == () and scalar(other) == 2
    return base if (other is base if node.op_type == "Mul" else is_two) else None


def _centred(variance: Value) -> Value | None:
    """The d in mean(d ** 2), or in TensorFlow's max(mean(d ** 2) - mean(d) ** 2, 0), where mean(d) is 0."""
    clamped = with_constant(made_by(variance, "Max"))
    if clamped is None or clamped[1].shape != () or scalar(clamped[1]) != 0:
        return _squared(_averaged(variance))
    corrected = made_by(clamped[0], "Sub")
    centred = _squared(_averaged(corrected.inputs[0])) if corrected else None
    return centred if corrected and _averaged(_squared(corrected.inputs[1])) is centred else None


def _moments(deviation: Value | None) -> _Moments | None:
    """For sqrt(mean((x - mean(x)) ** 2) + epsilon)."""
    root = made_by(deviation, "Sqrt")
    operands = with_constant(made_by(root.inputs[0], "Add")) if root else None
    if operands is None or (epsilon := scalar(operands[1])) is None or operands[1].shape != ():
        return None
    difference = made_by(_centred(operands[0]), "Sub")
    if difference is None:
        return None
    first, second = difference.operands()
    for x, mean in ((first, second), (second, first)):
        if _averaged(mean) is x and x.dtype is dtypes.float32:
            return _Moments(x, epsilon) if isinstance(x.dims[-1], int) and x.dims[-1] > 0 else None
    return None


class _Fusion:
    def __init__(self, uses: Counter[Value]) -> None:
        self._uses = uses
        self._expanded: dict[Value, tuple[_Moments, list[_Term]]] = {}

    def rule(self, node: Node) -> Value | None:
        if node.kernel or node.op_type not in ("Add", "Sub", "Mul", "Div", "Neg", "Reciprocal"):
            return None
        result = self._with_affine(node)
        if result is None and (found := self._expand(node)):
            self._expanded[node.outputs[0]] = found
            result = _fused(*found)
        if result is not None:
            self._uses[result] = self._uses[node.outputs[0]]
        return result

    def _expand(self, node: Node) -> tuple[_Moments, list[_Term]] | None:
        operands = list(node.operands())
        if node.op_type in ("Div", "Reciprocal"):
            if (moments := _moments(operands[-1])) is None:
                return None
            numerator = _terms(operands[0], moments) if node.op_type == "Div" else [_Term(1, "", ())]
            return (moments, _product(numerator, [_Term(1, "r", ())])) if numerator else None
        known = [self._expanded[value][0] for value in operands if value in self._expanded]
        if not known or known[0] is not known[-1]:
            return None
        sums = [self._expanded[v][1] if v in self._expanded else _terms(v, known[0]) for v in operands]
        terms = _combined(node.op_type, sums)
        return (known[0], terms) if terms else None

    def _with_affine(self, node: Node) -> Value | None:
        """A scale or shift behind a node that is already fused."""
        operands = with_constant(node) if node.op_type in ("Add", "Mul") else None
        norm = made_by(operands[0], "LayerNormalization") if operands else None
        if operands is None or norm is None or self._uses[operands[0]] != 1 or norm.attrs["axis"] != -1:
            return None
        x, scale, *bias = norm.operands()
        if not varies_along(operands[1], -1, x) or not all(v.is_constant for v in (scale, *bias)):
            return None
        if not is_moderate(operands[1], node.op_type):
            return None
        change = _per_feature(operands[1], x)
        if node.op_type == "Mul":
            return ox.emit(norm.op_type, x, *(value * change for value in (scale, *bias)), **norm.attrs)
        return ox.emit(norm.op_type, x, scale, bias[0] + change if bias else change, **norm.attrs)


def _terms(value: Value, moments: _Moments, depth: int = 2) -> list[_Term]:
    """A value that does not involve the deviation, as a sum. Empty if it is none."""
    if value is moments.x or _averaged(value) is moments.x:
        return [_Term(1, "x" if value is moments.x else "m", ())]
    if value.is_constant:
        return [_Term(1, "", (value,))] if varies_along(value, -1, moments.x) and is_moderate(value) else []
    if depth and (node := made_by(value, "Sub", "Neg", "Mul")):
        return _combined(node.op_type, [_terms(operand, moments, depth - 1) for operand in node.operands()])
    return []


def _combined(op_type: str, sums: list[list[_Term]]) -> list[_Term]:
    if not all(sums):
        return []
    last = sums[-1] if op_type in ("Add", "Mul") else [term._replace(sign=-term.sign) for term in sums[-1]]
    terms = _product(sums[0], last) if op_type == "Mul" else last if op_type == "Neg" else sums[0] + last
    return terms if len(terms) <= MAX_TERMS else []


def _product(left: list[_Term], right: list[_Term]) -> list[_Term]:
    return [
        _Term(a.sign * b.sign, "".join(sorted(a.symbols + b.symbols)), a.constants + b.constants)
        for a in left
        for b in right
    ]


def _per_feature(value: Value, x: Value) -> Value:
    return ox.expand(ox.reshape(value, [-1]), [ox.static_size(x, -1)])


def _fused(moments: _Moments, terms: list[_Term]) -> Value | None:
    by_symbols = {(term.symbols, term.sign): term.constants for term in terms}
    if len(by_symbols) != len(terms) or by_symbols.keys() - {("", 1)} != {("rx", 1), ("mr", -1)}:
        return None
    if Counter(by_symbols["rx", 1]) != Counter(by_symbols["mr", -1]):
        return None
    x = moments.x
    factors = [by_symbols["rx", 1] or (ox.constant(1, x.dtype),), *filter(None, [by_symbols.get(("", 1))])]
    scale_and_bias = [_per_feature(reduce(mul, constants), x) for constants in factors]
    return ox.emit("LayerNormalization", x, *scale_and_bias, axis=-1, epsilon=moments.epsilon)
