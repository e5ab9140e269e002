"""NumPy forms of ONNX ops, for where a segment would cost more than they do.

They only move elements, or compute with integers and truths, so the results are the same to the bit.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.ir import CHECK, Node
from tfthaw.onnx.simplify import TESTS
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
    if axes.size != 1 or not -x.ndim - 1 <= (axis := axes.item()) <= x.ndim:
        return np.expand_dims(x, axes.tolist())
    index: tuple[slice | None, ...] = (slice(None),) * (axis % (x.ndim + 1))
    return x[*index, None]


def sliced(
    x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    """A view."""
    if x.ndim and steps is None and axes is not None and axes.tolist() == [0]:
        return x[starts.item() : ends.item()]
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


def gathered(x: Array, indices: Array, axis: int = 0) -> Any:
    try:  # NumPy checks the range of the indices as it goes, which spares a pass over them
        return x.take(indices, axis) if x.ndim > 1 or indices.ndim else x[indices.item(), ...]
    except IndexError as error:
        if not -x.ndim <= axis < x.ndim:
            raise ExecutionError(str(error)) from None
        worst = indices.max() if indices.max() >= x.shape[axis] else indices.min()
        raise ExecutionError(f"index {worst} is not in [0, {x.shape[axis]})") from None


def _gather_nd(x: Array, indices: Array) -> Any:
    if not indices.shape[-1]:
        return np.broadcast_to(x, indices.shape[:-1] + x.shape).copy()
    try:
        return x[*indices.transpose(-1, *range(indices.ndim - 1)), ...]
    except IndexError as error:
        raise ExecutionError(str(error)) from None


def _expand(x: Array, sizes: Array) -> Array:
    pairs = zip_longest(reversed(x.shape), reversed(sizes.tolist()), fillvalue=1)
    result = np.empty([own if size == 1 else size for own, size in pairs][::-1], x.dtype)
    result[...] = x
    return result


def _concat(*parts: Array, axis: int) -> Array:
    try:
        return np.concatenate(parts, axis)
    except ValueError as error:
        raise ExecutionError(f"the shapes of its inputs do not fit: {error}") from None


def _cast(x: Array, to: DType) -> Array:
    return x.astype(to.numpy)


def _extreme(pick: np.ufunc, x: Array, axes: Array | None = None, keepdims: int = 1) -> Any:
    limits = np.iinfo(x.dtype) if not x.size else None
    empty = limits and (limits.min if pick is np.maximum else limits.max)
    chosen = None if axes is None else tuple(axes.tolist()) or None
    return pick.reduce(x, chosen, keepdims=bool(keepdims), initial=empty)


_MOVES: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "Expand": _expand,
    "Gather": gathered,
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
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **TESTS,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Max": lambda *parts: reduce(np.maximum, parts),
    "Min": lambda *parts: reduce(np.minimum, parts),
    "Cast": _cast,
    "CumSum": lambda x, axis: x.cumsum(axis.item(), x.dtype),
    "ReduceMax": partial(_extreme, np.maximum),
    "ReduceMin": partial(_extreme, np.minimum),
}


def is_move(node: Node) -> bool:
    return not node.kernel and node.op_type in _MOVES and not node.attrs.get("batch_dims")


def has_numpy_form(node: Node) -> bool:
    if node.kernel or node.op_type not in _ON_INTEGERS:
        return node.op_type == CHECK or is_move(node)
    if node.op_type == "CumSum" and (node.attrs or len(node.outputs[0].shape or ()) != 1):
        return False
    return node.attrs.keys() <= {"to", "keepdims"} and all(
        value.dtype.is_integer or (value.dtype is dtypes.bool_ and node.op_type in (*TESTS, "Cast"))
        for value in (*node.operands(), *node.outputs)
    )


def as_host_step(node: Node) -> Node:
    if node.kernel:
        return node
    attrs = {name: value for name, value in node.attrs.items() if name != "batch_dims"}
    kernel = _MOVES.get(node.op_type) or _ON_INTEGERS[node.op_type]
    kernel = partial(kernel, **attrs) if attrs else kernel
    if node.op_type in _OF_ONE_TENSOR and any(v.dtype is dtypes.string for v in node.operands()):
        kernel = partial(_move_strings, kernel, node.outputs[0].dtype is dtypes.string)
    return replace(node, kernel=kernel)


@takes_packed
def _move_strings(move: Callable[..., Any], gives_strings: bool, strings: Strings, *operands: Array) -> Any:
    if isinstance(strings, PackedStrings) and gives_strings:
        return moved(move, strings, *operands)
    return move(strings, *operands)
