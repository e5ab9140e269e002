"""The common functions of `keras.ops`, which Keras 3 stores as layers. Their settings are their keywords."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import DType
from tfthaw.errors import UnsupportedError
from tfthaw.keras.functions.common import (
    Function,
    graph_of,
    reduce_over,
    split_into,
    squeezed,
    unstack,
    variance,
)
from tfthaw.keras.layers.activations import ACTIVATIONS, clip, elu, gelu, softmax
from tfthaw.keras.layers.normalization import unit_length
from tfthaw.keras.registry import layer
from tfthaw.keras.resizing import resize
from tfthaw.keras.shaping import Ints, axes_of, concat, expand, reshape, transpose, where

_ORDER = ("bool", "uint", "int", "float", "complex")


def _common_dtype(items: Sequence[Any]) -> DType:
    """As Keras promotes: a Python number counts only by its kind, and an integer never widens a float."""
    typed = [item.dtype for item in items if isinstance(item, Tensor)]
    highest = max(_ORDER.index(dtype.kind) for dtype in typed)
    if highest < _ORDER.index("float"):
        kinds = {np.asarray(item).dtype.kind for item in items if not isinstance(item, Tensor)}
        if "f" in kinds:
            return dtypes.float32
        common = dtypes.from_numpy(np.result_type(*(dtype.numpy for dtype in typed)))
        return dtypes.int32 if common is dtypes.bool_ and "i" in kinds else common
    widest = {dtype for dtype in typed if _ORDER.index(dtype.kind) == highest}
    return (
        dtypes.float32
        if widest == {dtypes.float16, dtypes.bfloat16}
        else max(widest, key=lambda d: d.itemsize)
    )


def _alike(*items: Any) -> list[Tensor]:
    graph = graph_of(items)
    if any(isinstance(item, Tensor) and item.dtype is dtypes.string for item in items):
        return [graph.tensor(item) for item in items]
    dtype = _common_dtype(items)
    return [graph.tensor(item, dtype).cast(dtype) for item in items]


def _floats(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.cast("float32")


def _numbers(x: Tensor) -> Tensor:
    """What is summed does not stay narrow."""
    return (
        x.cast("int32") if x.dtype is dtypes.bool_ or (x.dtype.kind == "int" and x.dtype.itemsize < 4) else x
    )


def _binary(op: str, prepare: Function = lambda x: x) -> Function:
    return lambda x1, x2: graph_of(x1, x2).op(op, *map(prepare, _alike(x1, x2)))


def _logical(op: str) -> Function:
    return lambda x1, x2: graph_of(x1, x2).op(
        op, *(graph_of(x1, x2).tensor(x).cast("bool") for x in (x1, x2))
    )


def _unary(op: str, prepare: Function = _floats) -> Function:
    return lambda x: prepare(x).op(op)


def _reduction(op: str, prepare: Function = lambda x: x) -> Function:
    return lambda x, *, axis=None, keepdims=False: reduce_over(op, prepare(x), axis, keepdims)


def _position(op: str) -> Function:
    def find(x: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        found = (reshape(x, [-1]) if axis is None else x).op(op, axis or 0, output_type="int32")
        return (
            found if not keepdims else reshape(found, [1] * x.rank) if axis is None else expand(found, axis)
        )

    return find


def _expand_dims(x: Tensor, *, axis: Ints) -> Tensor:
    listed = [axis] if isinstance(axis, int) else axis
    for place in sorted(item % (x.rank + len(listed)) for item in listed):
        x = expand(x, place)
    return x


def _swap_axes(x: Tensor, *, axis1: int, axis2: int) -> Tensor:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(x, *order)


def _move_axis(x: Tensor, *, source: Ints, destination: Ints) -> Tensor:
    return transpose(
        x,
        *np.subtract(
            np.moveaxis(np.broadcast_to(0, range(1, x.rank + 1)), source, destination).shape, 1
        ).tolist(),
    )


def _split(x: Tensor, *, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    cuts = indices_or_sections
    return split_into(x, cuts if isinstance(cuts, int) else [*np.diff([0, *cuts]).tolist(), -1], axis)


def _tile(x: Tensor, *, repeats: Ints) -> Tensor:
    listed = [repeats] if isinstance(repeats, int) else list(repeats)
    x = x[(*[None] * (len(listed) - x.rank), ...)]
    return x.op("Tile", [1] * (x.rank - len(listed)) + listed)


def _repeat(x: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    x, (place,) = (reshape(x, [-1]), [0]) if axis is None else (x, axes_of(x, axis))
    return x.op("GatherV2", x.graph.op("Range", 0, x.size(place) * repeats, 1) // repeats, place)


def _take(x: Any, indices: Any, *, axis: int | None = None) -> Tensor:
    source, places = (graph_of(x, indices).tensor(item) for item in (x, indices))
    source, places = reshape(source, [-1]) if axis is None else source, places.cast("int32")
    return source.op("GatherV2", where(places < 0, places + source.size(axis or 0), places), axis or 0)


def _pad(x: Tensor, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Tensor:
    widths = np.broadcast_to(pad_width, (x.rank, 2)).astype(np.int32)
    return (
        x.op("PadV2", widths, constant_values or 0)
        if mode == "constant"
        else x.op("MirrorPad", widths, mode=mode.upper())
    )


def _one_hot(
    x: Tensor, *, num_classes: int, axis: int = -1, dtype: str | None = None, sparse: bool = False
) -> Tensor:
    on, off = (x.graph.constant(value, dtype or "float32") for value in (1, 0))
    return x.cast("int64").op("OneHot", num_classes, on, off, axis=axis)


def _norm(x: Tensor, *, ord: Any = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    is_vector = len(range(x.rank) if axis is None else axes_of(x, axis)) == 1
    if ord == 1 and is_vector:
        return reduce_over("Sum", abs(_floats(x)), axis, keepdims)
    if ord not in (None, 2 if is_vector else "fro"):
        raise UnsupportedError(f"the norm of order {ord} is not supported")
    return reduce_over("Sum", _floats(x).op("Square"), axis, keepdims).op("Sqrt")


def _normalize(x: Tensor, *, axis: Ints = -1, order: int = 2, epsilon: float | None = None) -> Tensor:
    least = 1e-7 if epsilon is None else epsilon
    if order == 2:
        return unit_length(x, axis, least**2)
    return x / _norm(x, ord=order, axis=axis, keepdims=True).op("Maximum", least)


def _resize(
    images: Tensor,
    *,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    if crop_to_aspect_ratio or pad_to_aspect_ratio or data_format == "channels_first":
        raise UnsupportedError("only a plain resize of images with their channels last is supported")
    return resize(images, size, interpolation, antialias)


def _matmul(x1: Any, x2: Any) -> Tensor:
    a, b = _alike(x1, x2)
    y = (a[None] if a.rank == 1 else a) @ (b[:, None] if b.rank == 1 else b)
    return (
        y[(..., *([0] if a.rank == 1 else [slice(None)]), *([0] if b.rank == 1 else [slice(None)]))]
        if 1 in (a.rank, b.rank)
        else y
    )


def _activation(name: str) -> Function:
    return lambda x: ACTIVATIONS[name](x)


_SAME_NAME = "Exp Expm1 Log Log1p Sqrt Rsqrt Sin Cos Tan Sinh Cosh Tanh Erf Floor Ceil Reciprocal"
_RENAMED = {
    "Arcsin": "Asin",
    "Arccos": "Acos",
    "Arctan": "Atan",
    "Isnan": "IsNan",
    "Isinf": "IsInf",
    "Isfinite": "IsFinite",
}
_OF_ANY_NUMBER = {"Abs": "Abs", "Absolute": "Abs", "Negative": "Neg", "Square": "Square", "Sign": "Sign"}
_BINARY = {
    "Add": "AddV2",
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Power": "Pow",
    "Mod": "FloorMod",
    "FloorDivide": "FloorDiv",
}
_BINARY |= {
    name: name
    for name in ["Maximum", "Minimum", "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
}
_ACTIVATIONS = "relu relu6 sigmoid softplus softsign silu selu log_sigmoid hard_sigmoid hard_silu hard_tanh"
FUNCTIONS: dict[str, Function] = {
    **{name: _unary(op) for name, op in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items()},
    **{name: _unary(op, lambda x: x) for name, op in _OF_ANY_NUMBER.items()},
    **{name: _binary(op) for name, op in _BINARY.items()},
    **{name.title().replace("_", ""): _activation(name) for name in _ACTIVATIONS.split()},
    **dict.fromkeys(("Divide", "TrueDivide"), _binary("RealDiv", _floats)),
    **{name: _logical(name) for name in ("LogicalAnd", "LogicalOr")},
    **{name: _reduction(name, _numbers) for name in ("Sum", "Prod")},
    **{name: _reduction(name, lambda x: x.cast("bool")) for name in ("Any", "All")},
    **dict.fromkeys(("Max", "Amax"), _reduction("Max")),
    **dict.fromkeys(("Min", "Amin"), _reduction("Min")),
    "Mean": _reduction("Mean", _floats),
    "Var": lambda x, *, axis=None, keepdims=False: variance(_floats(x), axis, keepdims),
    "Std": lambda x, *, axis=None, keepdims=False: variance(_floats(x), axis, keepdims).op("Sqrt"),
    "Argmax": _position("ArgMax"),
    "Argmin": _position("ArgMin"),
    "Cumsum": lambda x, *, axis=None, dtype=None: (
        (reshape(x, [-1]) if axis is None else x).cast(dtype or _numbers(x).dtype).op("Cumsum", axis or 0)
    ),
    "DivideNoNan": _binary("DivNoNan", _floats),
    "Arctan2": _binary("Atan2", _floats),
    "LogicalXor": _logical("NotEqual"),
    "LogicalNot": lambda x: ~x.cast("bool"),
    "Round": lambda x, *, decimals=0: (
        (x * 10**decimals).op("Round") / 10**decimals if decimals else x.op("Round")
    ),
    "Clip": lambda x, *, x_min, x_max: clip(*_alike(x, x_min, x_max)),
    "Where": lambda condition, x1, x2: where(
        condition.cast("bool"),
        *(
            _alike(x1, x2)
            if isinstance(x1, Tensor) or isinstance(x2, Tensor)
            else _alike(condition.graph.tensor(x1), x2)
        ),
    ),
    "Cast": lambda x, *, dtype: x.cast(dtype),
    **dict.fromkeys(("StopGradient", "Copy", "Identity"), lambda x: x.op("Identity")),
    "ConvertToTensor": lambda x, *, dtype=None, sparse=None, ragged=None: x.cast(dtype or x.dtype),
    "ZerosLike": lambda x, *, dtype=None: x.graph.op(
        "Fill", x.op("Shape"), x.graph.constant(0, dtype or x.dtype)
    ),
    "OnesLike": lambda x, *, dtype=None: x.graph.op(
        "Fill", x.op("Shape"), x.graph.constant(1, dtype or x.dtype)
    ),
    "Softmax": lambda x, *, axis=-1: softmax(x, range(x.rank) if axis is None else axis),
    "LogSoftmax": lambda x, *, axis=-1: _swap_axes(
        _swap_axes(x, axis1=axis, axis2=-1).op("LogSoftmax"), axis1=axis, axis2=-1
    ),
    "Gelu": lambda x, *, approximate=True: gelu(x, approximate),
    "Elu": lambda x, *, alpha=1.0: elu(x, alpha=alpha),
    "LeakyRelu": lambda x, *, negative_slope=0.2: x.op("LeakyRelu", alpha=negative_slope),
    "GetItem": lambda x, key: x[tuple(key) if isinstance(key, list | tuple) else key],
    "Reshape": lambda x, *, newshape: reshape(
        x, [-1 if size is None else size for size in np.ravel(newshape).tolist()]
    ),
    "Ravel": lambda x: reshape(x, [-1]),
    "Transpose": lambda x, *, axes=None: transpose(
        x, *(range(x.rank)[::-1] if axes is None else [axis % x.rank for axis in axes])
    ),
    "Swapaxes": _swap_axes,
    "Moveaxis": _move_axis,
    "ExpandDims": _expand_dims,
    "Squeeze": lambda x, *, axis=None: squeezed(x, axis),
    "BroadcastTo": lambda x, *, shape: x.op(
        "BroadcastTo",
        [x.size(axis - len(shape)) if size is None else size for axis, size in enumerate(shape)],
    ),
    "Concatenate": lambda xs, *, axis=0: concat(_alike(*xs), axis),
    "Stack": lambda x, *, axis=0: graph_of(x).op("Pack", _alike(*x), axis=axis),
    "Unstack": lambda x, *, num=None, axis=0: unstack(x, num, axis),
    "Split": _split,
    "Flip": lambda x, *, axis=None: x.op("ReverseV2", axes_of(x, range(x.rank) if axis is None else axis)),
    "Tile": _tile,
    "Repeat": _repeat,
    "Take": _take,
    "Pad": _pad,
    "OneHot": _one_hot,
    "Matmul": _matmul,
    "Einsum": lambda *operands, subscripts: graph_of(operands).op(
        "Einsum", _alike(*operands), equation=subscripts.replace(" ", "")
    ),
    "Norm": _norm,
    "Normalize": _normalize,
    "Resize": _resize,
}
for _name, _function in FUNCTIONS.items():
    layer(f"ops.{_name}", casts=False)(_function)
