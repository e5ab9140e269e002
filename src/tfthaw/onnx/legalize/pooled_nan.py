"""TensorFlow's MaxPool passes over NaN. What ONNX Runtime's does with one depends on its place.

To replace NaN in front of each pooling would cost as much as the convolution before it, and take the images
out of ONNX Runtime's blocked layout. So a run of layers goes without, and is repeated with care if its input
is one from which a NaN or an infinity could reach a pooling.
"""

from collections import Counter

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.functions import MODERATE, is_moderate
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.legalize.reduction import again
from tfthaw.onnx.matching import made_by
from tfthaw.onnx.passes import rewrite, use_counts

MAX_REPEATED_BYTES = 2**22  # of weights, which a session holds a second time for the branch
_LOWEST = np.finfo(np.float32).min
# With constants for their other inputs, none of these enlarges numbers by more than `_gain` says.
_LAYERS = ("MaxPool", "Conv", "Add", "Sub", "Mul", "Relu", "Clip", "Tanh", "Sigmoid", "Pad")


def guard_max_pools(block: Block) -> None:
    uses, runs, covered = use_counts(block), {}, set[Node]()
    for pool in reversed(list(walk(block.nodes))):
        if pool.op_type == "MaxPool" and pool.outputs[0].dtype is dtypes.float32 and pool not in covered:
            runs[pool] = _layers_up_to(pool, uses)
            covered.update(runs[pool])
    rewrite(block, lambda node: _guarded(runs[node]) if node in runs else None)


def _image(node: Node) -> Value:
    return min(node.operands(), key=lambda value: value.is_constant)


def _gain(node: Node, constants: list[Value]) -> float:
    """A bound on the size of the node's results, where its input's elements are at most 1 in size."""
    gain = 1.0
    for array in (np.abs(ox.static(value)) for value in constants if value.dtype.is_float):
        is_filter = node.op_type == "Conv" and array.ndim > 1
        gain += float((array.sum(tuple(range(1, array.ndim))) if is_filter else array).max(initial=0))
    return gain


def _layers_up_to(pool: Node, uses: Counter[Value]) -> list[Node]:
    """As many as turn moderate numbers into finite ones, and are cheap to hold twice."""
    layers, gain, size = [pool], 1.0, 0
    while (node := made_by(_image(layers[-1]), *_LAYERS)) and uses[node.outputs[0]] == 1:
        constants = [value for value in node.operands() if value.is_constant]
        size += sum(ox.static(value).nbytes for value in constants)
        if len(constants) != len([*node.operands()]) - 1 or _image(node).dtype is not dtypes.float32:
            break
        if size > MAX_REPEATED_BYTES or not (gain := gain * _gain(node, constants)) < MODERATE / 2:
            break
        layers.append(node)
    return layers[::-1]


def _guarded(layers: list[Node]) -> Value:
    def with_care() -> list[Value]:
        x = _image(layers[0])
        for node in layers:
            if node.op_type == "MaxPool":
                x = ox.where(x > _LOWEST, x, _LOWEST)
            x = ox.emit(node.op_type, *(x if v is _image(node) else v for v in node.inputs), **node.attrs)
        return [x]

    quick = again(layers[-1])
    if quick.is_constant:
        return with_care()[0]
    return ox.with_shape(
        ox.branch(is_moderate(_image(layers[0])), lambda: [quick], with_care)[0], quick.shape
    )
