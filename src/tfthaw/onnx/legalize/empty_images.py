"""ONNX Runtime's convolution and pooling fail on an input or output that has no pixels.

Where a size is unknown, they work on a stand-in: the image, padded if it is so small that the result will be
empty anyway. Stand-ins pass from layer to layer, so that they stay in ONNX Runtime's blocked layout, and are
cut back to their real size for any other reader. In a run, an image that is large enough is not copied.
"""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.legalize.reduction import again
from tfthaw.onnx.optimize.layout import ELEMENTWISE
from tfthaw.onnx.passes import rewrite

SLIDING = ("Conv", "MaxPool", "AveragePool")

Sizes = tuple[int, ...]  # of the axes of an image, bar the batch and the channels


class _StandIn(NamedTuple):
    image: Value
    sizes: Value  # the real shape, with no bound for the axes that are never padded
    least: Sizes  # that the image is sure to have
    is_real: Value  # whether it needed no padding


def guard_empty_images(is_for_run: bool, block: Block) -> None:
    if any(map(_may_be_empty, walk(block.nodes))):
        rewrite(block, _Guard(is_for_run, block))


def _may_be_empty(node: Node) -> bool:
    if node.op_type not in SLIDING or node.kernel:
        return False
    return any(isinstance(size, str) for size in next(node.operands()).dims[1 + (node.op_type == "Conv") :])


def _windows(node: Node) -> Sizes:
    """The sizes of an input that leave room for one window."""
    spans = (np.array(node.attrs["kernel_shape"]) - 1) * node.attrs.get("dilations", 1) + 1
    is_same = node.attrs.get("auto_pad") == "SAME_UPPER"
    pads = spans - 1 if is_same else np.reshape(node.attrs.get("pads", [0, 0]), (2, -1)).sum(0)
    return tuple((spans - pads).tolist())


def _images(node: Node) -> list[Value]:
    """The inputs of a node that treats each pixel alike, less those that it broadcasts. None for others."""
    joins_channels = node.op_type == "Concat" and node.attrs["axis"] == 1
    if node.kernel or not (node.op_type in ELEMENTWISE or joins_channels):
        return []
    if (rank := len(node.outputs[0].shape or ())) < 3 or any(x.shape is None for x in node.operands()):
        return []
    return [x for x in node.operands() if joins_channels or set(x.dims[2 - rank :]) - {1}]


class _Guard:
    def __init__(self, is_for_run: bool, block: Block) -> None:
        self._is_for_run = is_for_run
        self._stand_ins: dict[Value, _StandIn] = {}
        self._steps: dict[tuple[Value, Sizes, Sizes, int], Value] = {}  # so that branches can join again
        self._wishes: dict[Value, set[Sizes | None]] = defaultdict(set)  # None: a reader of the real image
        for value in block.outputs:
            self._wishes[value].add(None)
        for node in reversed(list(walk(block.nodes))):
            wishes: dict[Value, Sizes] = {}
            if _may_be_empty(node) and min(_windows(node)) > 0:
                wishes = {next(node.operands()): self._least_input(node)}
            elif (images := _images(node)) and len({x.dims[2:] for x in (*images, *node.outputs)}) == 1:
                wishes = dict.fromkeys(images, self._least_output(node))
            for value in (*node.operands(), *(value for body in node.bodies for value in body.outputs)):
                self._wishes[value].add(wishes.get(value))

    def _least_output(self, node: Node) -> Sizes:
        """Below these sizes, all that is computed from the node's output ends up empty."""
        (result,) = node.outputs
        wish, *others = self._wishes[result] or [None]
        return (1,) * (result.rank - 2) if others or wish is None else wish

    def _least_input(self, node: Node) -> Sizes:
        axes = zip(self._least_output(node), node.attrs["strides"], _windows(node), strict=True)
        return tuple(max((steps - 1) * stride + window, 1) for steps, stride, window in axes)

    def __call__(self, node: Node) -> Value | None:
        found = self._slid(node) if _may_be_empty(node) else self._carried(node)
        if found is None:
            return None
        cut = partial(ox.emit, "Slice", found.image, [0] * found.image.rank, found.sizes)
        result = ox.usually(found.is_real, found.image, cut) if self._is_for_run else cut()
        result.shape = node.outputs[0].shape
        if isinstance(found.image.dims[1], int) and (node.op_type not in SLIDING or min(_windows(node)) > 0):
            self._stand_ins[result] = found  # else it may be padded, and yet not end up empty
        return result

    def _slid(self, node: Node) -> _StandIn:
        x, least = next(node.operands()), self._least_input(node)
        given = self._stand_ins.get(x)
        if given is None or any(map(int.__lt__, given.least, least)):
            pads_channels = node.op_type != "Conv" and isinstance(x.dims[1], str)
            given = self._padded(x, least, pads_channels)
        key = given.sizes, _windows(node), node.attrs["strides"], id(current().nodes)
        sizes = self._steps[key] = self._steps[key] if key in self._steps else _steps(*key[:3])
        return _StandIn(again(node, given.image), sizes, self._least_output(node), given.is_real)

    def _carried(self, node: Node) -> _StandIn | None:
        images = _images(node)
        found = {x: self._stand_ins[x] for x in images if x in self._stand_ins}
        if found.keys() != set(images) or len({(each.sizes, each.least) for each in found.values()}) != 1:
            return None
        inputs = [found[x].image if x in found else x for x in node.inputs]
        return found[images[0]]._replace(image=ox.emit(node.op_type, *inputs, **node.attrs))

    def _padded(self, x: Value, least: Sizes, pads_channels: bool) -> _StandIn:
        shape, needed = ox.shape_of(x), [0, int(pads_channels), *least]
        enough = ox.emit("Max", shape, needed)
        is_real = ox.emit("ReduceMin", shape - needed, keepdims=0) >= 0

        def pad() -> Value:
            return ox.emit("Pad", x, ox.vector([0] * x.rank, enough - shape))

        # The Reshape fails on a small image, so that no kernel gets one ahead of the check.
        padded = ox.reshape(ox.usually(is_real, x, pad), enough) if self._is_for_run else pad()
        kept = x.dims[: 2 - pads_channels]
        ox.with_shape(padded, [*kept, *[None] * (x.rank - len(kept))])
        sizes = ox.emit("Max", shape, [*[ox.END] * len(kept), *[0] * (x.rank - len(kept))])
        return _StandIn(padded, sizes, least, is_real)


def _steps(sizes: Value, windows: Sizes, strides: Sizes) -> Value:
    """The shape of the output. As in TensorFlow, a small negative size is rounded up to 0."""
    if set(windows) == set(strides) == {1}:
        return sizes
    steps = (sizes - [0, 0, *np.subtract(windows, strides).tolist()]) / [1, 1, *strides]
    return ox.checked(steps, steps >= 0, "its window is larger than its input") if max(windows) > 1 else steps
