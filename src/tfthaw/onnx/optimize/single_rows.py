"""The first row of a ragged tensor that has only one is all of its values.

TensorFlow splits a single text, and makes its n-grams, by way of such a tensor. That takes some twenty steps.
"""

from tfthaw.onnx.helpers import END
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import constant_ints, expect, made_by


def whole_row(node: Node) -> Value | None:
    if node.op_type != "Slice" or len(node.inputs) != 4:
        return None
    values, start, end, axes = node.operands()
    splits, maker = _splits_at(start, 0), expect(values.producer)
    expect(constant_ints(axes) == [0] and _splits_at(end, 1) is splits)
    if maker.op_type == "StringNGrams":
        expect(maker.outputs == [values, splits] and splits.shape == (2,))
    else:
        expect(maker.op_type in ("StringSplit", "StringSplitV2") and maker.outputs[1] is values)
        expect(next(maker.operands()).shape == (1,) and _counted_indices(splits) is maker.outputs[0])
    return values


def _source(value: Value, op_type: str, *constants: list[int]) -> Value:
    """The first operand of the node that made the value, if the next ones are these."""
    while cast := made_by(value, "Cast"):
        expect(value.dtype.is_integer and value.dtype.itemsize >= 4)
        (value,) = cast.operands()
    first, *others = expect(made_by(value, op_type)).operands()
    expect(not constants or [*map(constant_ints, others)] == [*constants])
    return first


def _splits_at(bound: Value, position: int) -> Value:
    """The vector `splits`, if the bound is `[splits[:-1][0]]` for position 0, or `[splits[1:][0]]` for 1."""
    part = _source(_source(bound, "Reshape"), "Gather", [0])
    return _source(part, "Slice", [position], [END if position else -1], [0])


def _counted_indices(splits: Value) -> Value:
    """The indices of the sparse matrix with one row whose row splits these are."""
    zero, *others = expect(made_by(splits, "Concat")).operands()
    expect(constant_ints(zero) == [0] and len(others) == 1 and not expect(others[0].producer).attrs)
    counter = expect(_source(others[0], "CumSum").producer)
    expect(counter.op_type in ("Bincount", "DenseBincount") and not counter.attrs.get("binary_output"))
    rows, size, weights = counter.operands()
    indices = _source(rows, "Gather", [0])
    expect(rows.shape == indices.dims[:1] and constant_ints(size) == [1] and weights.shape == (0,))
    return indices
