"""Removes the reshapes that TensorFlow puts around a dense layer, so that its bias can join the product."""

import math
from collections import Counter
from functools import partial

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.matching import made_by, with_constant
from tfthaw.onnx.passes import rewrite, use_counts


def fold_dense_reshapes(block: Block) -> None:
    if any(node.op_type == "Reshape" and made_by(node.inputs[0], "MatMul") for node in walk(block.nodes)):
        rewrite(block, partial(_rule, use_counts(block)))


def _rule(uses: Counter[Value], node: Node) -> Value | None:
    if node.kernel or node.op_type not in ("Reshape", "Add"):
        return None
    return _without_flattening(node) if node.op_type == "Reshape" else _bias_first(node, uses)


def _without_flattening(reshape: Node) -> Value | None:
    """`tf.tensordot` flattens the leading axes for MatMul and restores them; ONNX's MatMul takes them."""
    product = made_by(reshape.inputs[0], "MatMul")
    flattening = made_by(product.inputs[0], "Reshape") if product else None
    if product is None or flattening is None:
        return None
    (rows, weights), x = product.operands(), next(flattening.operands())
    if not x.shape or not rows.shape or len(weights.shape or ()) != 2:
        return None
    depth, width = weights.dims
    is_same = x.shape[-1] == rows.shape[-1] == depth and reshape.outputs[0].shape == (*x.shape[:-1], width)
    return x @ weights if is_same else None


def _bias_first(add: Node, uses: Counter[Value]) -> Value | None:
    """Attention splits a product's last axis into heads, and only then adds the bias."""
    split, bias = with_constant(add) or (None, None)
    reshape = made_by(split, "Reshape")
    if split is None or bias is None or reshape is None or uses[split] != 1 or not split.shape:
        return None
    product, target = reshape.operands()
    sizes = integers(bias.shape)
    if (
        not sizes
        or not made_by(product, "MatMul")
        or not product.shape
        or split.shape[-len(sizes) :] != sizes
    ):
        return None
    if math.prod(sizes) != product.shape[-1]:
        return None
    return ox.with_shape(
        ox.emit("Reshape", product + ox.reshape(bias, [-1]), target, **reshape.attrs), split.shape
    )
