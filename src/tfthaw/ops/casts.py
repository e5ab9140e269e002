"""Conversions between dtypes, by value and by bits."""

from tfthaw.dtypes import DType
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.context import stored_as
from tfthaw.ops.registry import op


@op("Cast")
def cast(x: Value, *, DstT: DType) -> Value:
    return ox.cast(x, stored_as(DstT))
