"""NumPy kernels for the ONNX ops that compute with complex numbers, strings and narrow dtypes."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.kernels import main_dtype

_MANY = 2**16  # elements
_MANY_LANES = 256
_COMBINERS = {"add": np.add, "mul": np.multiply}


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(
        x: Array, axes: Array | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        listed = () if axes is None else tuple(axes.tolist())
        return function(x, listed if listed or noop_with_empty_axes else None, keepdims=bool(keepdims))

    return reduce


def _mean(x: Array, axes: tuple[int, ...] | None, keepdims: bool) -> Any:
    total = np.sum(x, axes, keepdims=keepdims)
    return total / (x.size // total.size) if x.size else total  # TensorFlow has NaN for real numbers only


def scan(combine: np.ufunc, x: Array, axis: Array | int, exclusive: int = 0, reverse: int = 0) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    rows = np.moveaxis(x, int(axis), 0)[order]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], combine.identity), rows[:-1]])
    if x.dtype.kind == "c" or rows[:1].size < _MANY_LANES or rows.strides[-1] != x.itemsize:
        return np.moveaxis(combine.accumulate(rows, dtype=x.dtype)[order], 0, int(axis))
    rows = rows.copy("K")
    for earlier, row in pairwise(rows):  # `accumulate` would finish each column before the next
        combine(earlier, row, row)
    return np.moveaxis(rows[order], 0, int(axis))


def _scatter_nd(data: Array, indices: Array, updates: Array, reduction: str) -> Array:
    result = data.copy()
    places = tuple(np.moveaxis(indices, -1, 0)) or (np.zeros(indices.shape[:-1], np.intp),)
    _COMBINERS[reduction].at(result if indices.shape[-1] else result[None], places, updates)
    return result


def _scatter_elements(data: Array, indices: Array, updates: Array, reduction: str, axis: int = 0) -> Array:
    result = data.copy()
    places: list[Array] = [*np.indices(indices.shape, sparse=True)]
    places[axis] = indices
    _COMBINERS[reduction].at(result, tuple(places), updates)
    return result


def _gemm(
    a: Array, b: Array, c: Any = 0, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Any:
    return alpha * ((a.T if transA else a) @ (b.T if transB else b)) + beta * c


def _exp(z: Array) -> Any:
    """NumPy has vector loops for the parts only. They serve unless one is NaN, or overflows."""
    if z.dtype != np.complex64 or z.size < _MANY:
        return np.exp(z)
    size, angle = np.exp(z.real.copy()), z.imag.copy()
    if not (np.isfinite(size).all() and np.isfinite(angle).all()):
        return np.exp(z)
    result = np.empty(z.shape, z.dtype)
    np.multiply(size, np.cos(angle), result.real)
    np.multiply(size, np.sin(angle), result.imag)
    return result


_NUMERIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ("Add", "Equal", "MatMul", "Sqrt", "Log")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Exp": _exp,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Abs": np.abs,
    "Sign": lambda x: np.where(x == 0, 0, x / np.abs(x)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: np.einsum(equation, *operands, optimize=True),
    "ReduceSum": _reduction(np.sum),
    "ReduceProd": _reduction(np.prod),
    "ReduceMean": _reduction(_mean),
    "CumSum": partial(scan, np.add),
    "ScatterND": _scatter_nd,
    "ScatterElements": _scatter_elements,
}
_STRING: dict[str, Callable[..., Any]] = {"Add": np.add, "StringConcat": np.add, "Equal": np.equal}


def _unsupported(node: Node, what: object) -> UnsupportedError:
    return UnsupportedError(f"{node.source} needs ONNX's {node.op_type} for {what}, which has no kernel")


def accumulates_halves(node: Node) -> bool:
    """TensorFlow rounds such a running sum at each step, so that a wider dtype would give another result."""
    is_running = node.op_type == "CumSum" or node.attrs.get("reduction") in _COMBINERS
    return is_running and main_dtype(node) in (dtypes.float16, dtypes.bfloat16)


def computed(node: Node) -> list[Value]:
    dtype = main_dtype(node)
    is_numeric = dtype.is_complex or accumulates_halves(node)
    kernel = (_NUMERIC if is_numeric else _STRING if dtype is dtypes.string else {}).get(node.op_type)
    if kernel is None:
        raise _unsupported(node, dtype)
    export = partial(ox.emit, "StringConcat") if dtype is dtypes.string and kernel is np.add else None
    outputs = [(value.dtype, value.shape) for value in node.outputs]
    return ox.host(partial(kernel, **node.attrs), node.inputs, outputs, name=node.op_type, export=export)


def _convert(target: DType, x: Array) -> Array:
    if x.dtype.kind == "c" and not target.is_complex:
        x = x.real
    if not np.can_cast(x.dtype, target.numpy, "unsafe"):  # from one narrow dtype to another
        x = x.astype(np.float32)
    return x.astype(target.numpy)


def cast(node: Node, pooled: frozenset[DType]) -> list[Value] | None:
    (x,), (result,) = node.operands(), node.outputs
    if pooled.isdisjoint((x.dtype, result.dtype)):
        return None
    if any(dtype.kind in ("string", "opaque") for dtype in (x.dtype, result.dtype)):
        raise _unsupported(node, f"{x.dtype} to {result.dtype}")
    return ox.host(partial(_convert, result.dtype), [x], [(result.dtype, x.shape)], name="Cast")
