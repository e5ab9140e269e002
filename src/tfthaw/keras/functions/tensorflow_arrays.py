"""TensorFlow's common functions that move, pick or make elements, and the nodes of Keras before 2.4."""

from collections.abc import Sequence
from typing import Any

from google.protobuf import json_format

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.formats.attrs import to_python
from tfthaw.formats.keras.layers import leaves
from tfthaw.graph.op_signatures import standard_signature
from tfthaw.keras import resizing, shaping
from tfthaw.keras.functions import common
from tfthaw.keras.functions.common import Function, graph_of, tensorflow_function
from tfthaw.keras.registry import layer
from tfthaw.proto import NodeDef

tensorflow_function("repeat")(common.repeat)


def _like_op(op: str, *inputs: str) -> Function:
    """A function whose keywords are the op's further inputs, by these names, and its attributes."""

    def call(first: Any, **keywords: Any) -> Tensor:
        given = [keywords.pop(name) for name in inputs]
        return graph_of(first, given).op(op, first, *given, **keywords)

    return call


_LIKE_OPS = {
    "shape": ("Shape",),
    "size": ("Size",),
    "fill": ("Fill", "value"),
    "slice": ("Slice", "begin", "size"),
    "reshape": ("Reshape", "shape"),
    "ensure_shape": ("EnsureShape",),
    "expand_dims": ("ExpandDims", "axis"),
    "broadcast_to": ("BroadcastTo", "shape"),
    "stack": ("Pack",),
    "reverse": ("ReverseV2", "axis"),
    "tile": ("Tile", "multiples"),
    "band_part": ("MatrixBandPart", "num_lower", "num_upper"),
    "depth_to_space": ("DepthToSpace",),
    "space_to_depth": ("SpaceToDepth",),
}
for _name, _arguments in _LIKE_OPS.items():
    tensorflow_function(_name)(_like_op(*_arguments))


def _index(item: Any) -> Any:
    """Keras stores a slice as a dict."""
    return slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item


@tensorflow_function("getitem")
def get_item(x: Tensor, slice_spec: Any) -> Tensor:
    return x[tuple(map(_index, slice_spec)) if isinstance(slice_spec, list | tuple) else _index(slice_spec)]


@tensorflow_function("zeros")
def zeros(shape: Any, dtype: str = "float32") -> Tensor:
    return common.filled(shape, 0, dtype)


@tensorflow_function("ones")
def ones(shape: Any, dtype: str = "float32") -> Tensor:
    return common.filled(shape, 1, dtype)


@tensorflow_function("range")
def counted(start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Tensor:
    graph = graph_of(start, limit, delta)
    bounds = [graph.tensor(item) for item in ((0, start, delta) if limit is None else (start, limit, delta))]
    widest = max((item.dtype for item in bounds), key=lambda kind: (kind.is_float, kind.itemsize))
    return graph.op("Range", *(item.cast(dtype or widest) for item in bounds))


@tensorflow_function("sequence_mask")
def sequence_mask(lengths: Tensor, maxlen: Any = None, dtype: str = "bool") -> Tensor:
    most = common.reduce_over("Max", lengths, None, False).op("Maximum", 0) if maxlen is None else maxlen
    steps: Tensor = counted(lengths.graph.tensor(most))
    return (steps < lengths[..., None].cast(steps.dtype)).cast(dtype)


@tensorflow_function("one_hot")
def one_hot(
    x: Tensor, depth: Any, on_value: Any = None, off_value: Any = None, axis: int = -1, dtype: Any = None
) -> Tensor:
    given = [x.graph.tensor(value, dtype).dtype for value in (on_value, off_value) if value is not None]
    kind = [*given, dtype or "float32"][0]
    on = x.graph.tensor(1 if on_value is None else on_value, kind)
    return x.op("OneHot", depth, on, 0 if off_value is None else off_value, axis=axis)


@tensorflow_function("transpose")
def transpose(x: Tensor, perm: Sequence[int] | None = None, conjugate: bool = False) -> Tensor:
    x = x.op("Conj") if conjugate and x.dtype.is_complex else x
    return shaping.transpose(x, *(perm or range(x.rank)[::-1]))


@tensorflow_function("concat")
def concat(values: Any, axis: int) -> Tensor:
    parts = list(values) if isinstance(values, list | tuple) else [values]
    return graph_of(parts).op("ConcatV2", parts, axis) if len(parts) > 1 else parts[0].op("Identity")


@tensorflow_function("split")
def split(x: Tensor, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> list[Tensor]:
    return common.split_into(x, num_or_size_splits, axis)


@tensorflow_function("sort")
def sort(x: Tensor, axis: int = -1, direction: str = "ASCENDING") -> Tensor:
    return common.sort(x, axis, direction == "DESCENDING")


@tensorflow_function("gather")
def gather(x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Tensor:
    along = batch_dims if axis is None else axis
    return graph_of(x, indices).op("GatherV2", x, indices, along, batch_dims=batch_dims)


@tensorflow_function("gather_nd")
def gather_nd(x: Any, indices: Any, batch_dims: int = 0, bad_indices_policy: str = "") -> Tensor:
    if batch_dims:
        raise UnsupportedError("batch_dims is not supported")
    return graph_of(x, indices).op("GatherNd", x, indices, bad_indices_policy=bad_indices_policy)


@tensorflow_function("pad")
def pad(x: Tensor, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Tensor:
    return common.pad(x, paddings, mode, constant_values)


@tensorflow_function("resize")
def resize(
    images: Tensor,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Tensor:
    if preserve_aspect_ratio:
        raise UnsupportedError("preserve_aspect_ratio is not supported")
    return resizing.resize(images, size, method, antialias)


@tensorflow_function("flip_left_right")
def flip_left_right(images: Tensor) -> Tensor:
    return images.op("ReverseV2", [-2])


@tensorflow_function("flip_up_down")
def flip_up_down(images: Tensor) -> Tensor:
    return images.op("ReverseV2", [-3])


@tensorflow_function("grayscale_to_rgb")
def grayscale_to_rgb(images: Tensor) -> Tensor:
    return shaping.concat([images] * 3, -1)


@tensorflow_function("rgb_to_grayscale")
def rgb_to_grayscale(images: Tensor) -> Tensor:
    if not images.dtype.is_float:
        raise UnsupportedError("only images of floats are supported")
    weighted = images.cast("float32") * [0.2989, 0.5870, 0.1140]
    return shaping.reduced("Sum", weighted, -1, keepdims=True).cast(images.dtype)


@tensorflow_function("extract_patches")
def extract_patches(images: Tensor, sizes: Any, strides: Any, rates: Any, padding: str) -> Tensor:
    return images.op("ExtractImagePatches", ksizes=sizes, strides=strides, rates=rates, padding=padding)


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
