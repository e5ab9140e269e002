"""Spells out complex arithmetic on real and imaginary parts, for exported files.

Each complex result becomes a step that joins two real values. Whatever takes it reaches for those instead, so
the step is left unused unless a complex value leaves the graph or crosses a loop or branch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.kernels import only_moves

Parts = tuple[Value, Value]
JOIN = "Complex"


def _join(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, 1j))
    result.real, result.imag = real, imag
    return result


def joined(real: Value, imag: Value) -> Value:
    dtype = dtypes.complex128 if real.dtype is dtypes.float64 else dtypes.complex64
    shape = real.shape if real.shape == imag.shape else (real + imag).shape
    return ox.host(_join, [real, imag], [(dtype, shape)], name=JOIN)[0]


def _has_parts(z: Value) -> bool:
    return z.is_constant or (z.producer is not None and z.producer.op_type == JOIN)


def parts(z: Value) -> Parts:
    if z.is_constant:
        return ox.constant(ox.static(z).real.copy()), ox.constant(ox.static(z).imag.copy())
    if z.producer is None or not _has_parts(z):
        raise UnsupportedError("ONNX has no complex numbers")
    real, imag = z.producer.operands()
    if real.shape is not None and real.shape == imag.shape:
        return real, imag
    return ox.expand(real, ox.shape_of(imag)), ox.expand(imag, ox.shape_of(real))


def magnitude(z: Parts) -> Value:
    """Single precision is squared as double, so that it neither overflows nor vanishes."""
    real, imag = (ox.cast(part, dtypes.float64) for part in z)
    return ox.cast(ox.emit("Sqrt", real * real + imag * imag), z[0].dtype)


def _product(op_type: str, a: Parts, b: Parts, **attrs: Any) -> Parts:
    times = partial(ox.emit, op_type, **attrs)
    return times(a[0], b[0]) - times(a[1], b[1]), times(a[0], b[1]) + times(a[1], b[0])


def _quotient(a: Parts, b: Parts) -> Parts:
    size = magnitude(b)
    real, imag = _product("Mul", a, (b[0] / size, -b[1] / size))
    return real / size, imag / size


def _exponential(z: Parts) -> Parts:
    size = ox.emit("Exp", z[0])
    return size * ox.emit("Cos", z[1]), size * ox.emit("Sin", z[1])


_LINEAR = frozenset({"Add", "Sub", "Neg", "Sum", "ReduceSum", "ReduceMean", "CumSum"})
_FORMULAS: dict[str, Callable[..., Parts]] = {
    **{op_type: partial(_product, op_type) for op_type in ("Mul", "MatMul")},
    "Div": _quotient,
    "Exp": _exponential,
    "Conj": lambda z: (z[0], -z[1]),
}


def _cast(x: Value, target: dtypes.DType) -> Value:
    if not target.is_complex:
        return ox.cast(parts(x)[0], target)
    kind = dtypes.from_numpy(np.finfo(target.numpy).dtype)
    real, imag = parts(x) if x.dtype.is_complex else (x, ox.full(ox.shape_of(x), 0, kind))
    return joined(ox.cast(real, kind), ox.cast(imag, kind))


def _on_each_part(node: Node) -> list[Value]:
    pairs = [parts(v) if v is not None and v.dtype.is_complex else (v, v) for v in node.inputs]
    sides = [
        ox.emit_many(node.op_type, len(node.outputs), *side, **node.attrs)
        for side in zip(*pairs, strict=True)
    ]
    results = []
    for old, real, imag in zip(node.outputs, *sides, strict=True):
        if old.dtype.is_complex and old.shape is not None:
            real.shape = imag.shape = old.shape
        results.append(joined(real, imag) if old.dtype.is_complex else real)
    return results


def without_complex(node: Node) -> Value | list[Value] | None:
    """A node on complex values in terms of their parts, or None if it has no such form."""
    if node.bodies or not any(value.dtype.is_complex for value in (*node.operands(), *node.outputs)):
        return None
    operands = list(node.operands())
    if not all(_has_parts(value) for value in operands if value.dtype.is_complex):
        return None
    if node.op_type == "Cast":
        return _cast(operands[0], node.outputs[0].dtype)
    if node.op_type in _FORMULAS:
        real, imag = _FORMULAS[node.op_type](*map(parts, operands))
        imag.shape = real.shape
        return joined(real, imag)
    if node.op_type == "Equal":
        first, second = map(parts, operands)
        return ox.equal(first[0], second[0]) & ox.equal(first[1], second[1])
    is_partwise = node.op_type in _LINEAR or only_moves(node)
    return _on_each_part(node) if is_partwise and not node.kernel else None
