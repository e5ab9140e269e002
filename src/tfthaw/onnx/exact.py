"""NumPy forms of the nodes that rearrange weights and batch norms. Each gives a session's result to the bit.

Starting a session for such constants would take longer than computing them.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.cores import usable_cores
from tfthaw.dtypes import Array
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import VIEWS, Node, Value, producers
from tfthaw.threads import side_by_side

ARITHMETIC: dict[str, np.ufunc] = {  # IEEE 754 says how these round
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
}
_TILE_ROWS, _MARGIN = 128, 16
_ELEMENTS_PER_THREAD, _MOST_THREADS = 2**22, 4


def has_exact_form(node: Node) -> bool:
    return (
        (node.op_type in ARITHMETIC or node.op_type in VIEWS or node.op_type == "Transpose")
        and node.kernel is None
        and node.outputs[0].dtype is dtypes.float32
        and all(integers(value.shape) is not None for value in (*node.operands(), *node.outputs))
    )


def computed(node: Node, arrays: Sequence[Array]) -> Array:
    if node.op_type == "Transpose":
        return _transposed(arrays[0], node.attrs["perm"])
    if node.op_type in VIEWS:
        return arrays[0].reshape(integers(node.outputs[0].shape) or ())
    with np.errstate(all="ignore"):
        return np.asarray(ARITHMETIC[node.op_type](*arrays, order="C"))


def _transposed(array: Array, perm: Sequence[int]) -> Array:
    if tuple(perm) != (1, 0):
        return np.asarray(array.transpose(perm), order="C")
    # A few rows at a time stay in the cache, unless their distance is a power of two. So they get a margin.
    height, width = array.shape
    result = np.empty((width, height), array.dtype)
    tile = np.empty((min(height, _TILE_ROWS), width + _MARGIN), array.dtype)
    for start in range(0, height, _TILE_ROWS):
        rows = tile[: height - start, :width]
        rows[:] = array[start : start + _TILE_ROWS]
        result[:, start : start + _TILE_ROWS] = rows.T
    return result


def evaluate_exactly(values: Sequence[Value]) -> None:
    """Fill in the constants that need no other nodes than these."""
    nodes, reached = producers(values, lambda value: value.array is not None), set[Value]()
    for node in nodes:
        if has_exact_form(node) and all(v.array is not None or v in reached for v in node.operands()):
            reached.update(node.outputs)
    sizes = {value: math.prod(integers(value.shape) or ()) for value in values if value in reached}
    wanted, worth = sorted(sizes, key=sizes.__getitem__), sum(sizes.values()) // _ELEMENTS_PER_THREAD
    threads = min(worth, usable_cores(), _MOST_THREADS) if worth > 1 else 1
    side_by_side(*(partial(_fill_in, wanted[first::threads]) for first in range(threads)))


def _fill_in(values: Sequence[Value]) -> None:
    nodes, wanted = producers(values, lambda value: value.array is not None), set(values)
    uses = Counter(value for node in nodes for value in node.operands())
    arrays: dict[Value, Array] = {}
    for node in nodes:
        (output,) = node.outputs
        try:
            result = computed(node, [arrays[v] if v.array is None else v.array for v in node.operands()])
        except (ValueError, MemoryError):  # a session then says which node it is
            return
        if output in wanted:
            output.array = result
        else:
            arrays[output] = result
        for value in node.operands():
            uses[value] -= 1
            if not uses[value]:
                arrays.pop(value, None)
