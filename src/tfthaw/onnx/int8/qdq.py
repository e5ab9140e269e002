"""Writes layers in ONNX's QDQ form: the float op, between DequantizeLinear and QuantizeLinear nodes.

ONNX Runtime turns each such group into one integer kernel, in a session of ours as for an exported file.
"""

import hashlib
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.int8.layers import Key, Layer, find_layers
from tfthaw.onnx.int8.rounding import (
    LARGEST_SAFE_WEIGHT,
    LARGEST_WEIGHT,
    Grid,
    Rounded,
    Statistics,
    balancing_divisors,
    outlying_channels,
    round_layer,
    round_rows,
)
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.matching import expect, varies_along, with_constant
from tfthaw.onnx.optimize.duplicates import merge_duplicates
from tfthaw.onnx.passes import rewrite
from tfthaw.onnx.pipeline import Pass, run_passes


@dataclass(frozen=True)
class Recipe:
    """All that calibration found. With the same weights it gives the same function, on any machine."""

    chosen: tuple[Key, ...]
    inputs: Mapping[Key, Statistics]
    outputs: Mapping[Key, Grid]
    largest_weight: int
    versions: Mapping[str, int] = field(default_factory=dict)  # of the variables that it was measured with
    report: Any = None

    def __repr__(self) -> str:
        return f"<Recipe {hashlib.sha256(pickle.dumps(self)).hexdigest()}>"


def quantize(block: Block, recipe: Recipe, switch: Value | None = None) -> bool:
    """False, with the block unchanged, if it lacks one of the recipe's layers. Constants must be folded.

    With a `switch`, a run has only the layer at that position of `recipe.chosen` in int8.
    """
    layers = find_layers(block)
    if not layers.keys() >= set(recipe.chosen):
        return False
    glue = _glue_before(layers, recipe) if switch is None else []
    keys = {layers[key].last: key for key in (*glue, *recipe.chosen)}
    writer = _Writer(recipe)

    def rule(node: Node) -> Value | None:
        if (key := keys.get(node)) is None:
            return _with_rows_of_colours(node)
        if switch is None:
            return writer.write(key, layers[key])
        is_chosen, exact = ox.equal(switch, recipe.chosen.index(key)), add_node(node).outputs
        (result,) = ox.branch(is_chosen, lambda: [_Writer(recipe).layer(key, layers[key])], lambda: exact)
        return ox.with_shape(result, exact[0].shape)

    run_passes(block, Pass("int8", lambda block: rewrite(block, rule)), Pass("int8", merge_duplicates))
    return True


def _with_rows_of_colours(node: Node) -> Value:
    """Integer kernels take the channels last, where a constant for each colour starts a loop per pixel."""
    expect(node.op_type in ("Add", "Sub", "Mul", "Div") and not node.kernel)
    x, colours = expect(with_constant(node))
    expect(len(x.shape or ()) == 4 and x.dims[1] in range(2, 5) and varies_along(colours, 1, x))
    expect(ox.static(colours).size > 1)
    (width,) = expect(integers(x.dims[3:]))
    rows = ox.constant(np.broadcast_to(ox.static(colours), (1, ox.static_size(x, 1), 1, width)).copy())
    return ox.emit(node.op_type, *(rows if value is colours else x for value in node.inputs))


def _glue_before(layers: Mapping[Key, Layer], recipe: Recipe) -> list[Key]:
    """The glue whose result a chosen convolution would round anyway, or that leads to such glue."""
    rounded = {layers[key].input for key in recipe.chosen if layers[key].kind == "convolution"}
    glue = []
    for key, layer in reversed(list(layers.items())):
        if layer.kind == "glue" and layer.output in rounded and key in recipe.outputs:
            rounded.update(layer.node.operands())
            glue.append(key)
    return glue


class _Writer:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._integers: dict[Value, tuple[Value, Grid]] = {}  # for each float value that lies on a grid
        self._rounded: dict[Value, Value] = {}

    def write(self, key: Key, layer: Layer) -> Value | None:
        return self._glue(key, layer) if layer.kind == "glue" else self.layer(key, layer)

    def layer(self, key: Key, layer: Layer) -> Value:
        if layer.kind == "embedding":
            return _embedding(layer)
        if layer.kind == "dense":
            return _dense(layer, self._recipe.inputs[key].with_headroom(), self._recipe.largest_weight)
        return self._on_grid(self._convolution(layer, self._recipe.inputs[key]), self._recipe.outputs[key])

    def _convolution(self, layer: Layer, inputs: Statistics) -> Value:
        x, filters = layer.input, layer.weights
        if x not in self._integers:
            x = self._rounded[x] = self._rounded[x] if x in self._rounded else self._on_grid(x, inputs.grid())
        grid, rows = self._integers[x][1], filters.reshape(len(filters), -1)
        means = inputs.mean.repeat(filters[0, 0].size).reshape(-1, rows.shape[1])
        is_depthwise = len(means) == len(rows) > 1 == filters.shape[1]  # its kernels widen before they add
        largest = LARGEST_WEIGHT if is_depthwise else self._recipe.largest_weight
        rounded = round_layer(rows, layer.bias, grid, means, largest)
        return ox.emit(
            "Conv",
            x,
            *_parameters(rounded, grid, filters.shape, self._recipe.largest_weight),
            **layer.node.attrs,
        )

    def _glue(self, key: Key, layer: Layer) -> Value | None:
        node = layer.node
        operands = [value for value in node.operands() if value.dtype.is_float]
        if not all(value in self._integers for value in operands):
            return None
        if node.op_type not in ("MaxPool", "Pad"):
            return self._on_grid(ox.emit(node.op_type, *operands, **node.attrs), self._recipe.outputs[key])
        integers, grid = self._integers[operands[0]]
        others = [node.inputs[1], np.uint8(grid.zero)] if node.op_type == "Pad" else []
        return self._as_floats(ox.emit(node.op_type, integers, *others, **node.attrs), grid)

    def _on_grid(self, x: Value, grid: Grid) -> Value:
        return self._as_floats(_on("QuantizeLinear", x, grid), grid)

    def _as_floats(self, integers: Value, grid: Grid) -> Value:
        result = _on("DequantizeLinear", integers, grid)
        self._integers[result] = integers, grid
        return result


def _on(op_type: str, x: Value, grid: Grid) -> Value:
    return ox.emit(op_type, x, ox.constant(np.float32(grid.scale)), ox.constant(np.uint8(grid.zero)))


@cache
def saturates() -> bool:
    """Whether this processor's kernel for signed weights overflows. That for unsigned ones never does."""
    x, weights = np.full((8, 64), 255, np.uint8), np.full((64, 32), LARGEST_WEIGHT, np.int8)
    sums = ox.static(ox.emit("MatMulInteger", ox.constant(x), ox.constant(weights)))
    return bool((sums != 64 * 255 * LARGEST_WEIGHT).any())


def _parameters(rounded: Rounded, grid: Grid, shape: tuple[int, ...], largest: int) -> list[Value]:
    def stored(integers: Array, scales: Array, zero: int = 0) -> Value:
        arrays = np.ascontiguousarray(integers), scales, np.full(len(scales), zero, integers.dtype)
        return ox.emit("DequantizeLinear", *map(ox.constant, arrays), axis=0)

    if largest > LARGEST_SAFE_WEIGHT and saturates():
        weights = stored(rounded.weights.reshape(shape).view(np.uint8) ^ 128, rounded.scales, zero=128)
    else:
        weights = stored(rounded.weights.reshape(shape), rounded.scales)
    return [weights, stored(rounded.bias, rounded.scales * np.float32(grid.scale))]


def _dense(layer: Layer, inputs: Statistics, largest: int) -> Value:
    """The result stays in float32, since what follows a dense layer mostly has no integer kernel."""
    x, rows = layer.input, layer.weights.T
    exact = flat = x if x.rank == 2 else ox.emit("Flatten", x, axis=x.rank - 1)
    if len(outliers := outlying_channels(rows, inputs)):  # they stay in float32
        is_kept = ~np.isin(np.arange(rows.shape[1]), outliers)
        rows, inputs = rows * is_kept, replace(inputs, low=inputs.low * is_kept, high=inputs.high * is_kept)
    grid, means = inputs.grid(), inputs.mean
    if (divisors := balancing_divisors(rows, inputs, largest)) is not None:
        flat, rows = flat * (1 / divisors), rows * divisors
        grid, means = inputs.grid(divisors), means / divisors
    rounded = round_layer(rows, layer.bias, grid, means[None], largest)
    flat = _on("DequantizeLinear", _on("QuantizeLinear", flat, grid), grid)
    result = ox.emit("Gemm", flat, *_parameters(rounded, grid, rows.shape, largest), transB=1)
    if len(outliers):
        result = ox.emit("Gemm", ox.emit("Gather", exact, outliers, axis=1), layer.weights[outliers], result)
    if x.rank == 2:
        return result
    sizes: list[int | Value] = [size if isinstance(size, int) else -1 for size in x.dims[:-1]]
    if sizes.count(-1) > 1:
        sizes = [ox.shape_of(x, 0, -1)]
    return ox.with_shape(ox.reshape(result, [*sizes, len(rows)]), layer.output.shape)


def _embedding(layer: Layer) -> Value:
    """It needs no samples, so a row that they never reach is as exact as the others."""
    table, scales = round_rows(layer.weights, LARGEST_WEIGHT)
    rows, factors = (ox.emit("Gather", ox.constant(a), layer.input) for a in (table, scales[:, None]))
    return ox.emit("DequantizeLinear", rows, ox.constant(np.float32(1))) * factors
