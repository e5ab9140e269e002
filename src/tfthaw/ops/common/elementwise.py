"""What the elementwise op families share."""

from collections.abc import Callable, Mapping

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.onnx import emitter as ox
from tfthaw.onnx import functions
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.registry import op

Formula = Callable[..., Value]


def unsigned(dtype: DType) -> DType:
    """The unsigned integer of the same width."""
    return dtypes.from_name(f"uint{8 * dtype.itemsize}")


def onnx_op(op_type: str) -> Formula:
    return lambda *values: ox.emit(op_type, *values)


def computed_in(dtype: DType, formula: Formula) -> Formula:
    """The formula with floats widened to at least `dtype`, so that its steps are rounded only once."""

    def compute(*values: Value) -> Value:
        own = values[0].dtype
        if not own.is_float or own.itemsize >= dtype.itemsize:
            return formula(*values)
        return ox.cast(formula(*(ox.cast(value, dtype) for value in values)), own)

    return compute


def rounded_once(formula: Formula) -> Formula:
    return computed_in(dtypes.float32, formula)


def conjugate(x: Value) -> Value:
    return ox.host(np.conjugate, [x], [(x.dtype, x.shape)], name="Conj")[0] if x.dtype.is_complex else x


def or_ufunc(formula: Formula, ufunc: np.ufunc) -> Formula:
    """A formula for real numbers. NumPy takes complex ones, and large tensors where it is quicker."""

    def compute(*values: Value) -> Value:
        if values[0].dtype.is_complex:
            return ox.host(ufunc, values, [(values[0].dtype, values[0].shape)])[0]
        return with_shortcut(formula(*values), ufunc, *values)

    return rounded_once(compute)


log1p = or_ufunc(functions.log1p, np.log1p)


def register(table: Mapping[str, Formula]) -> None:
    """A key holds the names of ops that have no attributes, with spaces between them."""
    for names, formula in table.items():
        op(*names.split())(formula)
