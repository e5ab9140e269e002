"""Shapes to try for a function's inputs, where it leaves ranks or sizes open."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tfthaw.compile.sampling.hints import Hints, Use
from tfthaw.errors import LimitError, TfthawError
from tfthaw.onnx.ir import DEFERRED, UNSUPPORTED, Block, Dim, NotStaticError, Value, walk

if TYPE_CHECKING:
    from tfthaw.compile.calling.function import Function

LENGTH, IMAGE_SIDE = 8, 128
OTHER_SIZES = (32, 28, 64, 1, 2, 3, 4, 10, 16, 48, 96, 100, 128, 160, 224, 256, 299, 512, 1024, 16000)
MAX_ELEMENTS = 2**28  # in one input
_MAX_GUESSED_ELEMENTS = 2**22  # in one row, with one of the other sizes
_RANK_ORDERS = ((1, 2, 0, 3, 4, 5), (0, 1, 2, 3, 4, 5), (2, 3, 4, 1, 0, 5), (3, 4, 5, 2, 1, 0))
_IMAGE_OPS = re.compile(r"Conv2D|Resize|Encode(Jpeg|Png)|RGBTo")
_ELEMENTWISE = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference")

Dims = tuple[Dim, ...]


@dataclass(frozen=True)
class Layout:
    shapes: list[tuple[int, ...]]  # for each parameter
    hints: Hints
    batch: int
    size: int  # of axes that are free


def layouts(function: Function, batch: int) -> Iterator[Layout]:
    """The likeliest first. There is at least one."""
    outlines: list[_Outline] = []
    seen: list[object] = []

    def candidates() -> Iterator[Layout]:
        for ranks in _rank_choices(function):
            outlines.append(_Outline(function, ranks))
            yield outlines[-1].layout(batch, None)
        yield from (outline.layout(batch, size) for outline in outlines for size in OTHER_SIZES)
        # The first axis may be no batch, but time, or the rows of one image.
        yield from (outlines[0].layout(size, size) for size in (1, 32, 256))

    for layout in candidates():
        largest = max(map(math.prod, layout.shapes), default=0)
        if not seen and largest > MAX_ELEMENTS:
            raise LimitError(
                f"{function._entry.subject} would need an input of {largest:,} elements, and tfthaw makes up "
                f"at most {MAX_ELEMENTS:,}."
            )
        key = layout.shapes, layout.size * any("DecodeRaw" in hint.readers for hint in layout.hints.values())
        if key not in seen and (not seen or largest <= min(_MAX_GUESSED_ELEMENTS * batch, MAX_ELEMENTS)):
            seen.append(key)
            yield layout


def _lowered(function: Function, ranks: Sequence[int | None], uses: list[Use]) -> Block:
    parameters = [
        (dtype, None if rank is None else (None,) * rank if shape is None else shape)
        for (dtype, shape), rank in zip(function._entry.parameters, ranks, strict=True)
    ]
    entry = replace(function._entry, parameters=parameters)
    return function.origin.compiler.outline(entry, lambda node, inputs: uses.append(Use(node, inputs)))


def _rank_choices(function: Function) -> Iterator[list[int]]:
    """Each input of unknown rank gets the first, in some order, that no op rejects."""
    declared = [None if shape is None else len(shape) for _, shape in function._entry.parameters]
    faults: dict[tuple[int | None, ...], float] = {}

    def count_faults(ranks: list[int | None]) -> float:
        if (key := tuple(ranks)) not in faults:
            uses: list[Use] = []
            try:
                faults[key] = sum(
                    node.op_type == UNSUPPORTED
                    or (node.op_type == DEFERRED and not isinstance(node.attrs["cause"], NotStaticError))
                    for node in walk(_lowered(function, ranks, uses).nodes)
                ) + sum(name == "contents" and bool(v.shape) for use in uses for name, v in use.arguments())
            except TfthawError:
                faults[key] = math.inf
        return faults[key]

    # Beside a matrix or an image, a tensor that may have any rank is mostly a setting, such as a rate.
    has_data = any((rank or 0) > 1 for rank in declared)
    found = []
    for order in (_RANK_ORDERS[1], *_RANK_ORDERS) if has_data else _RANK_ORDERS:
        ranks = list(declared)
        for position in (position for position, rank in enumerate(declared) if rank is None):
            trials = [[*ranks[:position], rank, *ranks[position + 1 :]] for rank in order]
            faultless = (trial for trial in trials if not count_faults(trial))
            ranks = next(faultless, []) or min(trials, key=count_faults)
        if ranks not in found:
            found.append(ranks)
            yield [rank or 0 for rank in ranks]


class _Outline:
    """The function, lowered for some ranks."""

    def __init__(self, function: Function, ranks: Sequence[int]) -> None:
        uses: list[Use] = []
        block = _lowered(function, ranks, uses)
        self._shapes = [value.dims for value in block.inputs]
        self._hints = Hints(block, uses)
        self._has_images = any(_IMAGE_OPS.match(use.node.op) for use in uses)
        self._implied = dict(pair for use in reversed(uses) for pair in _implied_sizes(use))

    def layout(self, batch: int, size: int | None) -> Layout:
        """`size` is for the free axes behind the first. By default it suits what each input seems to be."""
        shapes = [tuple(self._implied.get(dim, dim) for dim in dims) for dims in self._shapes]
        filled = [_filled(dims, batch, size, self._has_images) for dims in shapes]
        return Layout(filled, self._hints, batch, size or LENGTH)


def _filled(dims: Dims, batch: int, size: int | None, has_images: bool) -> tuple[int, ...]:
    free = [isinstance(dim, str) for dim in dims]
    is_one_image = has_images and free == [True, True, False] and dims[2] == 3
    is_image = is_one_image or (len(dims) == 4 and sum(free[1:]) >= 2)
    sizes = [dim if isinstance(dim, int) else size or (IMAGE_SIDE if is_image else LENGTH) for dim in dims]
    if is_image and all(free[1:]):
        sizes[-1] = 3
    if free[:1] == [True] and not is_one_image:
        sizes[0] = batch
    return tuple(sizes)


def _implied_sizes(use: Use) -> Iterator[tuple[Dim, int]]:
    """The sizes that a node needs where it meets a weight, or a fixed shape."""
    op, attrs = use.node.op, use.node.attrs
    if len(use.inputs) < 2 or not all(isinstance(item, Value) and item.shape for item in use.inputs[:2]):
        return
    a, b = (item.dims for item in use.inputs[:2])
    pairs: list[tuple[Dim, Dim]] = []
    if "MatMul" in op and len(a) > 1 and len(b) > 1:
        is_a_turned = attrs.get("transpose_a") or attrs.get("adj_x")
        is_b_turned = attrs.get("transpose_b") or attrs.get("adj_y")
        pairs = [(a[-2 if is_a_turned else -1], b[-1 if is_b_turned else -2])]
    elif op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "BiasAdd") and len(a) > 1:
        channels = a[1 if attrs.get("data_format", b"").startswith(b"NC") else -1]
        pairs = [(channels, b[-2:][0])]
    elif op in _ELEMENTWISE:
        pairs = [pair for pair in zip(a[::-1], b[::-1], strict=False) if 1 not in pair]
    elif op == "Reshape" and (target := use.inputs[1].array) is not None and (target > 0).any():
        rest = a[1:] if -1 in target[:1] or isinstance(a[0], int) else a
        free = [dim for dim in rest if isinstance(dim, str)]
        share = math.prod(target[target > 0].tolist()) / max(
            math.prod(d for d in rest if isinstance(d, int)), 1
        )
        side = round(share ** (1 / len(free))) if free and -1 not in target[1:] else 0
        pairs = [(dim, side) for dim in free if side > 1 and side ** len(free) == share]
    for pair in pairs:
        for name, size in (pair, pair[::-1]):
            if isinstance(name, str) and isinstance(size, int):
                yield name, size
