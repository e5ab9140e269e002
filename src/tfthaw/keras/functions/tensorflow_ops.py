"""TensorFlow's common functions, which Keras 2 stores as TFOpLambda layers, or before 2.4 as nodes."""

from typing import Any

from google.protobuf import json_format

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.formats.attrs import to_python
from tfthaw.formats.keras.layers import leaves
from tfthaw.graph.op_signatures import standard_signature
from tfthaw.keras.functions.common import (
    Function,
    graph_of,
    reduce_over,
    split_into,
    squeezed,
    unstack,
    variance,
)
from tfthaw.keras.layers.activations import ACTIVATIONS, clip, gelu, softmax
from tfthaw.keras.layers.normalization import unit_length
from tfthaw.keras.registry import layer
from tfthaw.keras.resizing import resize
from tfthaw.keras.shaping import concat, expand, transpose, where
from tfthaw.proto import NodeDef


def _unary(op: str) -> Function:
    return lambda x: x.op(op)


def _binary(op: str) -> Function:
    return lambda x, y: graph_of(x, y).op(op, x, y)


def _reduction(op: str) -> Function:
    return lambda x, axis=None, keepdims=False: reduce_over(op, x, axis, keepdims)


def _position(op: str) -> Function:
    return lambda x, axis=0, output_type="int64": x.op(op, axis, output_type=output_type)


def _pair(x: Any, y: Any) -> list[Tensor]:
    dtype = next(item.dtype for item in (x, y) if isinstance(item, Tensor))
    return [graph_of(x, y).tensor(item, dtype) for item in (x, y)]


def _index(item: Any) -> Any:
    """Keras stores a slice as a dict."""
    return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item


def _get_item(x: Tensor, slice_spec: Any) -> Tensor:
    return x[tuple(map(_index, slice_spec)) if isinstance(slice_spec, list | tuple) else _index(slice_spec)]


def _one_hot(
    x: Tensor, depth: Any, on_value: Any = 1.0, off_value: Any = 0.0, axis: int = -1, dtype: str | None = None
) -> Tensor:
    is_whole = isinstance(on_value, int) or isinstance(off_value, int)
    on, off = (
        x.graph.tensor(value, dtype or ("int32" if is_whole else "float32"))
        for value in (on_value, off_value)
    )
    return x.op("OneHot", depth, on, off, axis=axis)


def _pad(x: Tensor, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Tensor:
    if mode.upper() == "CONSTANT":
        return x.op("PadV2", paddings, constant_values)
    return x.op("MirrorPad", paddings, mode=mode.upper())


def _matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    x, y = _pair(a, b)
    if x.dtype.is_complex:
        raise UnsupportedError("complex matrices are not supported here")
    return x.op("BatchMatMulV2", y, adj_x=transpose_a, adj_y=transpose_b)


def _resize(
    images: Tensor,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Tensor:
    if preserve_aspect_ratio:
        raise UnsupportedError("preserve_aspect_ratio is not supported")
    return resize(images, size, method, antialias)


def _gather(x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Tensor:
    return graph_of(x, indices).op(
        "GatherV2", x, indices, batch_dims if axis is None else axis, batch_dims=batch_dims
    )


def _filled(value: int) -> Function:
    return lambda x, dtype=None: x.graph.op("Fill", x.op("Shape"), x.graph.constant(value, dtype or x.dtype))


def _norm(x: Tensor, ord: Any = "euclidean", axis: int | None = None, keepdims: bool = False) -> Tensor:
    if ord not in ("euclidean", 1, 2) or not isinstance(axis, int | None):
        raise UnsupportedError(f"the norm of order {ord} over {axis} is not supported")
    total = reduce_over("Sum", abs(x) if ord == 1 else x * x, axis, keepdims)
    return total if ord == 1 else total.op("Sqrt")


def _camel_case(name: str) -> str:
    return name.title().replace("_", "").replace("1P", "1p")


_UNARY = (
    "abs exp expm1 log log1p sqrt rsqrt square sin cos tan asin acos atan sinh cosh tanh erf "
    "sigmoid softplus floor ceil round sign reciprocal is_nan is_inf is_finite logical_not"
)
_BINARY = {
    name: _camel_case(name)
    for name in (
        "maximum",
        "minimum",
        "pow",
        "equal",
        "not_equal",
        "less",
        "less_equal",
        "greater",
        "greater_equal",
        "logical_and",
        "logical_or",
        "squared_difference",
        "atan2",
    )
}
_BINARY |= {
    "add": "AddV2",
    "subtract": "Sub",
    "multiply": "Mul",
    "floormod": "FloorMod",
    "floordiv": "FloorDiv",
    "floor_div": "FloorDiv",
    "divide_no_nan": "DivNoNan",
}
# By their names without a module, such as `math.` or `compat.v1.`.
FUNCTIONS: dict[str, Function] = {
    **{name: _unary(_camel_case(name)) for name in _UNARY.split()},
    **{name: _binary(op) for name, op in _BINARY.items()},
    **{
        f"reduce_{name}": _reduction(name.title())
        for name in ("sum", "mean", "max", "min", "prod", "any", "all")
    },
    **{
        name: (lambda x, act=ACTIVATIONS[name]: act(x))
        for name in ("relu", "relu6", "elu", "selu", "softsign", "log_sigmoid")
    },
    **dict.fromkeys(("truediv", "divide"), lambda x, y: _pair(x, y)[0] / _pair(x, y)[1]),
    **dict.fromkeys(("identity", "stop_gradient"), _unary("Identity")),
    "eq": lambda x, other: x == other,
    "ne": lambda x, other: x != other,
    "negative": _unary("Neg"),
    "add_n": lambda inputs: graph_of(inputs).op("AddN", list(inputs)),
    "reduce_variance": variance,
    "reduce_std": lambda x, axis=None, keepdims=False: variance(x, axis, keepdims).op("Sqrt"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "cumsum": lambda x, axis=0, exclusive=False, reverse=False: x.op(
        "Cumsum", axis, exclusive=exclusive, reverse=reverse
    ),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: clip(x, clip_value_min, clip_value_max),
    "where": lambda condition, x, y: where(condition, x, y),
    "cast": lambda x, dtype: x.cast(dtype),
    "convert_to_tensor": lambda x, dtype=None, dtype_hint=None: graph_of(x).tensor(x),
    "zeros_like": _filled(0),
    "ones_like": _filled(1),
    "zeros": lambda shape, dtype="float32": graph_of(shape).op(
        "Fill", shape, graph_of(shape).constant(0, dtype)
    ),
    "ones": lambda shape, dtype="float32": graph_of(shape).op(
        "Fill", shape, graph_of(shape).constant(1, dtype)
    ),
    "fill": lambda dims, value: graph_of(dims, value).op("Fill", dims, value),
    "range": lambda start, limit=None, delta=1: graph_of(start, limit, delta).op(
        "Range", *((0, start) if limit is None else (start, limit)), delta
    ),
    "shape": lambda x, out_type="int32": x.op("Shape", out_type=out_type),
    "softmax": lambda x, axis=-1: softmax(x, axis),
    "log_softmax": lambda x: x.op("LogSoftmax"),
    "silu": lambda x, beta=1.0: x * (x if beta == 1 else beta * x).op("Sigmoid"),
    "gelu": gelu,
    "leaky_relu": lambda x, alpha=0.2: x.op("LeakyRelu", alpha=alpha),
    "bias_add": lambda x, bias: x.op("BiasAdd", bias),
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: unit_length(
        x, range(x.rank) if axis is None else axis, epsilon
    ),
    "norm": _norm,
    "getitem": _get_item,
    "slice": lambda x, begin, size: x.op("Slice", begin, size),
    "reshape": lambda x, shape: x.op("Reshape", shape),
    "transpose": lambda x, perm=None, conjugate=False: transpose(
        x.op("Conj") if conjugate and x.dtype.is_complex else x, *(perm or range(x.rank)[::-1])
    ),
    "expand_dims": expand,
    "squeeze": squeezed,
    "broadcast_to": lambda x, shape: graph_of(x, shape).op("BroadcastTo", x, shape),
    "concat": lambda values, axis: (
        graph_of(values).op("ConcatV2", list(values), axis) if len(values) > 1 else concat(values, axis)
    ),
    "stack": lambda values, axis=0: graph_of(values).op("Pack", list(values), axis=axis),
    "unstack": unstack,
    "split": lambda x, num_or_size_splits, axis=0: split_into(x, num_or_size_splits, axis),
    "reverse": lambda x, axis: x.op("ReverseV2", axis),
    "tile": lambda x, multiples: graph_of(x, multiples).op("Tile", x, multiples),
    "gather": _gather,
    "pad": _pad,
    "one_hot": _one_hot,
    "matmul": _matmul,
    "einsum": lambda equation, *operands: graph_of(operands).op(
        "Einsum", list(operands), equation=equation.replace(" ", "")
    ),
    "depth_to_space": lambda x, block_size, data_format="NHWC": x.op(
        "DepthToSpace", block_size=block_size, data_format=data_format
    ),
    "space_to_depth": lambda x, block_size, data_format="NHWC": x.op(
        "SpaceToDepth", block_size=block_size, data_format=data_format
    ),
    "resize": _resize,
}
for _name, _function in FUNCTIONS.items():
    layer(f"tf.{_name}", ignore=["name", "validate_indices", "optimize"], casts=False)(_function)


@layer("TensorFlowOpLayer", casts=False)
def single_node(
    inputs: Any, *, node_def: dict[str, Any], constants: dict[str, Any] | None = None
) -> list[Tensor]:
    """`constants` has the inputs that are not tensors of the model, by their positions."""
    try:
        node = json_format.ParseDict(node_def, NodeDef())
    except json_format.ParseError as error:
        raise UnsupportedError(f"its node has a mistake: {error}") from None
    signature, flat = standard_signature(node.op), leaves(inputs)
    if signature is None or signature.is_stateful:
        raise UnsupportedError(f"its op {node.op} is a custom op, or one with state or chance")
    for position, value in sorted((int(key), value) for key, value in (constants or {}).items()):
        flat.insert(position, value)
    attrs = {key: to_python(value) for key, value in node.attr.items() if key in signature.attr_names}
    remaining = iter(flat)
    groups = [[next(remaining, None) for _ in range(argument.count(attrs))] for argument in signature.inputs]
    given = [
        group if argument.is_list else group[0]
        for argument, group in zip(signature.inputs, groups, strict=True)
    ]
    return graph_of(inputs).ops(node.op, *given, **attrs)
