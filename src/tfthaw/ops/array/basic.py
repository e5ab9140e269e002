"""Constants, placeholders, and ops that pass their inputs on."""

from collections.abc import Callable

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.graph.nodes import FORWARD
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.context import Context, stored_as
from tfthaw.ops.registry import op

SUMMARIZED_ELEMENTS = 3


@op("Const", "HostConst")
def const(*, value: Array, dtype: DType) -> Value:
    if dtype.kind == "opaque":
        raise UnsupportedError(f"it is a constant of dtype {dtype}")
    if value.dtype != dtype.numpy:
        raise UnsupportedError(f"it holds {value.dtype} but declares {dtype}")
    return ox.constant(value, stored_as(dtype))


@op("Placeholder", "PlaceholderV2", ignore=["shape"])
def placeholder(*, context: Context) -> Value:
    raise InputError(f"it needs a value: add '{context.node.name}:0' to the inputs")


@op(
    *("Identity", "RefIdentity", "Snapshot", "StopGradient", "PreventGradient", "DeepCopy", "GuaranteeConst"),
    *("PlaceholderWithDefault", "DebugGradientIdentity", "LoopCond", "CopyToMesh", "Relayout"),
    ignore=["shape", "message", "mesh", "layout"],
)
def identity(x: Value) -> Value:
    return x


@op("IdentityN")
def identity_n(values: list[Value]) -> list[Value]:
    return values


@op(FORWARD)
def forward(*values: Value) -> list[Value]:
    return list(values)


@op("NoOp", "ControlTrigger")
def no_op() -> None:
    return None


@op("Print", ignore=["message", "first_n", "summarize"])
def print_and_pass_on(x: Value, data: list[Value]) -> Value:
    """A model does not get to write to the terminal."""
    return x


@op("PrintV2", ignore=["output_stream", "end"])
def print_nothing(text: Value) -> None:
    return None


@op("Assert")
def assert_(condition: Value, data: list[Value], *, summarize: int = SUMMARIZED_ELEMENTS) -> None:
    ox.require(condition, _assertion_message(summarize), *data)


def _assertion_message(limit: int) -> Callable[..., str]:
    def summary(array: Array) -> str:
        shown = array.reshape(-1)[: limit if limit >= 0 else None].tolist()
        items = [
            item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item) for item in shown
        ]
        return f"[{' '.join(items)}{'...' if len(shown) < array.size else ''}]"

    return lambda *arrays: "assertion failed: " + " ".join(map(summary, arrays))


@op("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Value, *, message: str) -> Value:
    def explain(array: Array) -> str:
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(array).any()]
        return f"{message} : Tensor had {' and '.join(found)} values"

    return ox.checked(x, ~(ox.emit("IsNaN", x) | ox.emit("IsInf", x)), explain, x)


@op("EnsureShape")
def ensure_shape(x: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    if shape is None:
        return x
    message = f"its input has shape {{}}, which does not fit {list(shape)}"
    if x.rank != len(shape):
        return ox.checked(x, ox.constant(False, dtypes.bool_), message, ox.shape_of(x))
    axes = [axis for axis, size in enumerate(shape) if size is not None and size != x.dims[axis]]
    if not axes:
        return x
    fits = ox.equal(ox.emit("Gather", ox.shape_of(x), axes), [shape[axis] for axis in axes])
    return ox.with_shape(ox.checked(x, fits, message, ox.shape_of(x)), shape)
