"""Removes the reshapes that TensorFlow puts around a dense layer, so that its bias can join the product."""

import math
from collections import Counter
from functools import partial

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.matching import expect, made_by, with_constant
from tfthaw.onnx.passes import rewrite, use_counts


def fold_dense_reshapes(block: Block) -> None:
    rewrite(block, partial(_rule, use_counts(block)))


def _rule(uses: Counter[Value], node: Node) -> Value | None:
    if node.kernel or node.op_type not in ("Reshape", "Add"):
        return None
    return _without_flattening(node) if node.op_type == "Reshape" else _bias_first(node, uses)


def _without_flattening(reshape: Node) -> Value:
    """`tf.tensordot` flattens the leading axes for MatMul and restores them; ONNX's MatMul takes them."""
    rows, weights = expect(made_by(reshape.inputs[0], "MatMul")).operands()
    x = next(expect(made_by(rows, "Reshape")).operands())
    expect(x.shape and rows.shape and len(weights.shape or ()) == 2)
    depth, width = weights.dims
    expect(x.dims[-1] == rows.dims[-1] == depth and reshape.outputs[0].shape == (*x.dims[:-1], width))
    return x @ weights


def _bias_first(add: Node, uses: Counter[Value]) -> Value:
    """Attention splits a product's last axis into heads, and only then adds the bias."""
    split, bias = expect(with_constant(add))
    reshape, sizes = expect(made_by(split, "Reshape")), expect(integers(bias.shape))
    product, target = reshape.operands()
    expect(uses[split] == 1 and made_by(product, "MatMul") and product.shape and split.shape)
    expect(split.dims[-len(sizes) :] == sizes and math.prod(sizes) == product.dims[-1])
    result = ox.emit("Reshape", product + ox.reshape(bias, [-1]), target, **reshape.attrs)
    return ox.with_shape(result, split.shape)
