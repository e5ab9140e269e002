"""ONNX Runtime's convolution and pooling fail on an input or output that has no pixels.

Where such a size is unknown, they work on a stand-in: the image, padded if need be, with a note of where to
cut it back. Stand-ins pass from layer to layer, so that they stay in ONNX Runtime's blocked layout.
"""

from typing import NamedTuple

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.legalize.reduction import again
from tfthaw.onnx.optimize.layout import ELEMENTWISE
from tfthaw.onnx.passes import remove_unused, rewrite

_SLIDING = frozenset({"Conv", "MaxPool", "AveragePool"})


class _StandIn(NamedTuple):
    image: Value
    ends: Value  # for each axis, its real size if it was padded, and else no bound


def guard_empty_images(block: Block) -> None:
    if any(map(_may_be_empty, walk(block.nodes))):
        rewrite(block, _Guard())
        remove_unused(block)


def _first_axis(node: Node) -> int:
    return 2 if node.op_type == "Conv" else 1


def _may_be_empty(node: Node) -> bool:
    if node.op_type not in _SLIDING or node.kernel:
        return False
    return any(isinstance(size, str) for size in next(node.operands()).dims[_first_axis(node) :])


def _least_sizes(node: Node) -> list[int]:
    """For each axis of the input, the size that leaves room for one window."""
    taps = np.array(node.attrs["kernel_shape"])
    spans = (taps - 1) * node.attrs.get("dilations", 1) + 1
    is_same = node.attrs.get("auto_pad") == "SAME_UPPER"
    pads = spans - 1 if is_same else np.reshape(node.attrs.get("pads", [0, 0]), (2, -1)).sum(0)
    return [0, 2 - _first_axis(node), *(spans - pads).tolist()]


class _Guard:
    def __init__(self) -> None:
        self._stand_ins: dict[Value | None, _StandIn] = {}

    def __call__(self, node: Node) -> Value | None:
        found = self._slid(node) if _may_be_empty(node) else self._carried(node)
        if found is None:
            return None
        result = ox.emit("Slice", found.image, [0] * found.image.rank, found.ends)
        result.shape = node.outputs[0].shape
        if node.op_type not in _SLIDING or min(_least_sizes(node)[2:]) > 0:  # it is whole, or else empty
            self._stand_ins[result] = found
        return result

    def _slid(self, node: Node) -> _StandIn:
        x, least = next(node.operands()), _least_sizes(node)
        known = self._stand_ins.get(x)
        if known is not None and set(least[2:]) == {1} and isinstance(x.dims[1], int):
            return _StandIn(again(node, known.image), known.ends)
        sizes, strides = ox.shape_of(x), [1, 1, *node.attrs["strides"]]
        missing = ox.emit("Max", [*least[:2], *(max(size, 1) for size in least[2:])] - sizes, 0)
        steps = (sizes - least + strides) / strides  # TensorFlow, too, rounds a small negative number to 0
        if max(least) > 1:
            steps = ox.checked(steps, steps >= 0, "its window is larger than its input of shape {}", sizes)
        padded = ox.emit("Pad", x, ox.vector([0] * x.rank, missing))
        ox.with_shape(padded, [x.dims[0], *(size if isinstance(size, int) else None for size in x.dims[1:])])
        return _StandIn(again(node, padded), ox.where(missing > 0, steps, ox.END))

    def _carried(self, node: Node) -> _StandIn | None:
        """Through a node that treats each pixel alike, if all its images are cut back alike."""
        joins_channels = node.op_type == "Concat" and node.attrs.get("axis") == 1
        if node.kernel or not (node.op_type in ELEMENTWISE or joins_channels):
            return None
        found = [self._stand_ins.get(value) for value in node.inputs]
        first = next((each for each in found if each is not None), None)
        if first is None or not isinstance(first.image.dims[1], int):
            return None
        for value, each in zip(node.inputs, found, strict=True):
            if each is not None and each.ends is not first.ends:
                return None
            if (
                each is None
                and value is not None
                and (joins_channels or not _is_one_pixel(value, first.image))
            ):
                return None
        inputs = [
            value if each is None else each.image for value, each in zip(node.inputs, found, strict=True)
        ]
        return _StandIn(ox.emit(node.op_type, *inputs, **node.attrs), first.ends)


def _is_one_pixel(value: Value, image: Value) -> bool:
    return value.shape is not None and value.rank <= image.rank and set(value.shape[2 - image.rank :]) <= {1}
