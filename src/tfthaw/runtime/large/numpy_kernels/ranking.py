"""The places of the largest or least elements."""

from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import expect
from tfthaw.runtime.large.numpy_kernels.steps import host_step
from tfthaw.runtime.parallel import by_rows

_FEW_RANKED = 64
_LONG_SEARCH = 128


def arg_extreme(node: Node) -> Value:
    """TensorFlow starts from the farthest finite number, so it passes over NaN, where NumPy stops."""
    (x,), is_max = node.operands(), node.op_type == "ArgMax"
    expect(x.dtype in (dtypes.float32, dtypes.float64) and not node.attrs.get("keepdims", 1))
    expect(node.attrs.get("axis", 0) in (-1, x.rank - 1) and not node.attrs.get("select_last_index"))
    expect(not isinstance(x.dims[-1], int) or x.dims[-1] >= _LONG_SEARCH)
    find, bound = (np.argmax, np.fmax) if is_max else (np.argmin, np.fmin)
    farthest = np.finfo(x.dtype.numpy).max * (-1 if is_max else 1)

    def kernel(x: Array) -> Array:
        places = find(x, -1, keepdims=True)
        is_plain = (abs(np.take_along_axis(x, places, -1)) < abs(farthest)).all()
        return np.asarray(places[..., 0] if is_plain else find(bound(x, farthest), -1))

    return host_step(node, kernel, x)


def _places_of_first(is_descending: bool, count: int, x: Array) -> Array:
    """NumPy's quick sort is not stable, so each key is joined to its position."""
    keys = x
    if x.dtype.kind == "f":
        bits = x.view(np.int32)
        keys = (bits & 0x7FFFFFFF) * (bits >> 31 | 1)
    places = (~keys if is_descending else keys).astype(np.int64)
    places <<= 32
    places |= np.arange(x.shape[-1])
    if 2 * count < x.shape[-1]:
        places.partition(count)
        places = places[..., :count]
    places.sort()
    return places[..., :count] & 0xFFFFFFFF


def _sorted(is_descending: bool, x: Array, k: Array) -> tuple[Array, Array]:
    find = partial(_places_of_first, is_descending, k.item())
    places = by_rows(find, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], k.item())
    return np.take_along_axis(x, places, -1), places


def top_k(node: Node) -> list[Value]:
    """ONNX Runtime's is quick at finding a few, and ten times slower than NumPy at sorting all."""
    x, k = node.operands()
    expect(x.dtype in (dtypes.float32, dtypes.int32) and node.attrs.get("axis", -1) in (-1, x.rank - 1))
    expect(not k.is_constant or ox.static_int(k) > _FEW_RANKED)
    count, length = ox.squeeze(k, 0), ox.size_of(x, -1)
    is_sort = (count * _FEW_RANKED > length) & (count <= length) & (length > _FEW_RANKED) & (length < 2**32)
    if x.dtype.is_float:
        is_sort &= ~ox.emit("IsNaN", ox.emit("ReduceSumSquare", x, keepdims=0))
    kernel, outputs = (
        partial(_sorted, node.attrs.get("largest", 1)),
        [(y.dtype, y.shape) for y in node.outputs],
    )
    return ox.branch(
        is_sort,
        lambda: ox.host(kernel, [x, k], outputs, name="TopK"),
        lambda: ox.emit_many("TopK", 2, x, k, **node.attrs),
    )
