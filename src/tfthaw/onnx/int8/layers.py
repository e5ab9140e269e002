"""Finds the parts of a block that can work on 8-bit integers."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx.ir import Block, Node, Value, is_precomputed, walk
from tfthaw.onnx.matching import scalar, varies_along, with_constant

# The TensorFlow node, the ONNX op and a count. It names a layer in every lowering of a function.
Key: TypeAlias = tuple[str, str, int]
Kind: TypeAlias = Literal["convolution", "dense", "embedding", "glue"]

# Between two convolutions these work on integers too, which saves converting there and back.
_GLUE = ("Add", "Mul", "Sigmoid", "Concat", "GlobalAveragePool", "AveragePool", "MaxPool", "Pad")


@dataclass(frozen=True, eq=False)
class Layer:
    kind: Kind
    node: Node
    last: Node  # the bias or activation that the layer includes, or else its node
    weights: Array
    bias: Array | None = None

    @property
    def input(self) -> Value:
        return next(value for value in self.node.operands() if not value.is_constant)

    @property
    def output(self) -> Value:
        return self.last.outputs[0]


def find_layers(block: Block) -> dict[Key, Layer]:
    """Those outside loops and branches, in order. Constants must have been folded."""
    readers: dict[Value | None, list[Node | None]] = defaultdict(list)
    for value in block.outputs:
        readers[value].append(None)
    for node in block.nodes:
        for value in node.operands():
            readers[value].append(node)
    layers, counts = {}, Counter[tuple[str, str]]()
    for node in block.nodes:
        if node.kernel or is_precomputed(node) or [v.dtype for v in node.outputs] != [dtypes.float32]:
            continue
        reader, *others = readers[node.outputs[0]] or [None]
        if layer := _layer(node, None if others or (reader and reader.kernel) else reader, readers):
            name = node.source.name, node.op_type
            layers[(*name, counts[name])] = layer
            counts[name] += 1
    return layers


def _layer(node: Node, reader: Node | None, readers: dict[Value | None, list[Node | None]]) -> Layer | None:
    first, second, third = (_finite(value) for value in [*node.inputs, None, None, None][:3])
    with_activation = reader if reader and _is_rectifier(reader) else node
    match node.op_type:
        case "Conv" if second is not None and (third is not None or len([*node.operands()]) == 2):
            return Layer("convolution", node, with_activation, second, third)
        case "MatMul" if second is not None and second.ndim == 2 and node.outputs[0].shape:
            added = with_constant(reader) if reader and reader.op_type == "Add" else None
            bias = _finite(added[1]) if added and varies_along(added[1], -1, added[0]) else None
            if reader and bias is not None:
                return Layer("dense", node, reader, second, np.broadcast_to(bias.ravel(), second.shape[1:]))
            return Layer("dense", node, node, second)
        case "Gather" if first is not None and first.ndim == 2 and not node.attrs.get("axis"):
            return Layer("embedding", node, node, first) if len(readers[node.inputs[0]]) == 1 else None
        case "Pad" if node.attrs.get("mode", "constant") != "constant" or len(node.inputs) != 2:
            return None
    if node.op_type in _GLUE and len(node.outputs[0].shape or ()) > 2:
        return Layer(
            "glue", node, node if node.op_type in ("MaxPool", "Pad") else with_activation, np.empty(0)
        )
    return None


def _finite(value: Value | None) -> Array | None:
    array = None if value is None else value.array
    is_float = array is not None and array.dtype == np.float32 and array.size
    return array if is_float and array is not None and np.isfinite(array).all() else None


def _is_rectifier(node: Node) -> bool:
    """Rounding to a range that starts at 0 does the work of these."""
    if node.op_type == "Clip" and len(node.inputs) == 3:
        return scalar(node.inputs[1]) == 0 and (scalar(node.inputs[2]) or 0) > 0
    return node.op_type == "Relu"


def stored_bytes(block: Block) -> int:
    arrays = {v: v.array for node in walk(block.nodes) for v in node.operands() if v.array is not None}
    return sum(array.nbytes for array in arrays.values())
