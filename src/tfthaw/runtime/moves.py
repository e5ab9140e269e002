"""NumPy forms of the ONNX ops that only move elements, for where a segment would cost more than the move."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.ir import Node
from tfthaw.runtime.packed import PackedStrings, Strings, moved, takes_packed


def _reshape(x: Array, target: Array, allowzero: int = 0) -> Array:
    sizes = target.tolist()
    if min(sizes, default=0) < -1:
        raise ExecutionError(f"the shape {sizes} has a negative size")
    if not allowzero:
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    elif not x.size and 0 in sizes and sizes.count(-1) == 1:  # TensorFlow passes over the zeros on both sides
        sizes[sizes.index(-1)] = math.prod(filter(None, x.shape)) // -math.prod(filter(None, sizes))
    known = math.prod(sizes)  # negative if one size is left open
    if sizes.count(-1) > 1 or (x.size % known if known < 0 else x.size != known):
        raise ExecutionError(f"it cannot reshape {list(x.shape)} to {sizes}")
    return x.reshape(sizes)


def _squeeze(x: Array, axes: Array | None = None) -> Array:
    return x.squeeze(None if axes is None else tuple(axes.tolist()))


def _unsqueeze(x: Array, axes: Array) -> Array:
    listed = axes.tolist()
    return x[None] if listed == [0] else np.expand_dims(x, listed)


def sliced(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    """A view."""
    index: list[Any] = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        range(len(starts)) if axes is None else axes.tolist(),
        starts.tolist(),
        ends.tolist(),
        [1] * len(starts) if steps is None else steps.tolist(),
        strict=True,
    ):
        if not -x.ndim <= axis < x.ndim:
            raise ExecutionError(f"axis {axis} is out of range for rank {x.ndim}")
        # Going backwards from before the first element, ONNX starts at that element and Python gives nothing.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[*index, ...]


def _gather(x: Array, indices: Array, axis: int = 0) -> Any:
    return _pick(lambda: x.take(indices, axis) if x.ndim > 1 or indices.ndim else x[indices.item(), ...])


def _gather_nd(x: Array, indices: Array) -> Any:
    if not indices.shape[-1]:
        return np.broadcast_to(x, indices.shape[:-1] + x.shape).copy()
    return _pick(lambda: x[*np.moveaxis(indices, -1, 0), ...])


def _pick(look_up: Callable[[], Any]) -> Any:
    """NumPy checks the range of the indices as it goes, which spares a pass over them."""
    try:
        return look_up()
    except IndexError as error:
        raise ExecutionError(str(error)) from None


def _expand(x: Array, sizes: Array) -> Array:
    pairs = zip_longest(reversed(x.shape), reversed(sizes.tolist()), fillvalue=1)
    result = np.empty([own if size == 1 else size for own, size in pairs][::-1], x.dtype)
    result[...] = x
    return result


def _cast(x: Array, to: DType) -> Array:
    return x.astype(to.numpy)


_MOVES: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "CumSum": lambda x, axis: x.cumsum(axis.item(), x.dtype),  # no move, but as cheap for row splits
    "Expand": _expand,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.array(x.size, np.int64),
    "Slice": lambda *arrays: np.asarray(sliced(*arrays), order="C"),
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Where": np.where,
}
_OF_ONE_TENSOR = _MOVES.keys() - {"Concat", "Where"}


def is_move(node: Node) -> bool:
    if node.kernel or node.op_type not in _MOVES or node.attrs.get("batch_dims"):
        return False
    if node.op_type == "CumSum" and (node.attrs or len(node.outputs[0].shape or ()) != 1):
        return False
    return node.op_type not in ("Cast", "CumSum") or all(
        v.dtype.is_integer for v in (*node.operands(), *node.outputs)
    )


def as_host_step(node: Node) -> Node:
    attrs = {name: value for name, value in node.attrs.items() if name != "batch_dims"}
    kernel = partial(_MOVES[node.op_type], **attrs)
    if node.op_type in _OF_ONE_TENSOR and any(v.dtype is dtypes.string for v in node.operands()):
        kernel = partial(_move_strings, kernel, node.outputs[0].dtype is dtypes.string)
    return replace(node, kernel=kernel)


@takes_packed
def _move_strings(move: Callable[..., Any], gives_strings: bool, strings: Strings, *operands: Array) -> Any:
    if isinstance(strings, PackedStrings) and gives_strings:
        return moved(move, strings, *operands)
    return move(strings, *operands)
