"""The dtypes and shapes of an ONNX node's outputs, from ONNX's own inference."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.infer.common_nodes import SHORTCUTS
from tfthaw.onnx.ir import OPSET, Node, Shape, Value, new_dim
from tfthaw.onnx.library import INFERENCE_ERRORS, extension, infer_node_outputs, messages

_ML_VERSIONS = {"LabelEncoder": 4, "TreeEnsemble": 5}
_REDUCTIONS = ("Max", "Mean", "Min", "Prod", "Sum", "SumSquare", "L1", "L2", "LogSumExp")

# The inputs whose elements decide the shape of an output.
SHAPING_INPUTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS},
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "TopK", "OneHot"), (1,)),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}


class Formal(NamedTuple):
    """An input or output of an ONNX op."""

    type_variable: str
    allowed: frozenset[int]


class Schema(NamedTuple):
    definition: extension.defs.OpSchema
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    attribute_types: dict[str, Any]

    def input(self, position: int) -> Formal:
        return self.inputs[min(position, len(self.inputs) - 1)]  # the last may be variadic

    def output(self, position: int) -> Formal:
        return self.outputs[min(position, len(self.outputs) - 1)]


TYPE_NUMBERS = {f"tensor({name.lower()})": number for name, number in messages.TensorProto.DataType.items()}


def domain(op_type: str) -> tuple[str, int]:
    """The operator set that an op belongs to, with its version."""
    return ("ai.onnx.ml", _ML_VERSIONS[op_type]) if op_type in _ML_VERSIONS else ("", OPSET)


@cache
def schema(op_type: str) -> Schema:
    name, version = domain(op_type)
    definition = extension.defs.get_schema(op_type, version, name)

    def formals(parameters: Sequence[Any]) -> tuple[Formal, ...]:
        return tuple(
            Formal(p.type_str, frozenset(TYPE_NUMBERS[t] for t in p.types if t in TYPE_NUMBERS))
            for p in parameters
        )

    attributes: dict[str, Any] = definition.attributes
    kinds = {name: attribute.type.value for name, attribute in attributes.items()}
    return Schema(definition, formals(definition.inputs), formals(definition.outputs), kinds)


def dtype_for_input(op_type: str, position: int, inputs: Sequence[Any]) -> DType | None:
    """The dtype that a literal must have at `position`, if the op or its other inputs decide that."""
    formal = schema(op_type).input(position)
    if len(formal.allowed) == 1:
        return dtypes.from_onnx(*formal.allowed)
    for other, value in enumerate(inputs):
        if isinstance(value, Value) and schema(op_type).input(other).type_variable == formal.type_variable:
            return value.dtype
    return None


def tensor_message(array: Array) -> messages.TensorProto:
    tensor = messages.TensorProto(dims=array.shape, data_type=dtypes.from_numpy(array.dtype).onnx)
    if array.dtype.hasobject:
        tensor.string_data.extend(array.flat)
    else:
        tensor.raw_data = array.tobytes()
    return tensor


def _listed(items: Any) -> Any:
    return items.tolist() if isinstance(items, np.ndarray) else items  # it may hold millions


def _encoded(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


# By the type of an attribute: its field, and how to make a value fit that.
_FIELDS: dict[int, tuple[str, Callable[[Any], Any]]] = {
    messages.AttributeProto.INT: ("i", lambda item: item.onnx if isinstance(item, DType) else int(item)),
    messages.AttributeProto.FLOAT: ("f", float),
    messages.AttributeProto.STRING: ("s", _encoded),
    messages.AttributeProto.TENSOR: ("t", tensor_message),
    messages.AttributeProto.INTS: ("ints", _listed),
    messages.AttributeProto.FLOATS: ("floats", _listed),
    messages.AttributeProto.STRINGS: ("strings", lambda items: [*map(_encoded, items)]),
}


def add_attributes(node: messages.NodeProto, attrs: Iterable[tuple[str, Any]]) -> None:
    for name, value in attrs:
        kind = schema(node.op_type).attribute_types[name]
        field, convert = _FIELDS[kind]
        node.attribute.add(name=name, type=kind, **{field: convert(value)})


def infer_outputs(node: Node, count: int) -> list[Value]:
    op_type = node.op_type
    if (rule := SHORTCUTS.get(op_type)) and (output := rule(node)) is not None:
        return [output]
    shaping = SHAPING_INPUTS.get(op_type, ())
    inputs = tuple(
        None
        if v is None
        else (v.dtype, v.shape, v.array.tobytes() if i in shaping and v.array is not None else None)
        for i, v in enumerate(node.inputs)
    )
    has_tensor = any(isinstance(value, np.ndarray) for value in node.attrs.values())
    inferred = (_infer.__wrapped__ if has_tensor else _infer)(
        op_type, inputs, tuple(node.attrs.items()), count
    )
    return [
        Value(dtype, shape and tuple(new_dim() if dim == "" else dim for dim in shape))
        for dtype, shape in inferred
    ]


@lru_cache(maxsize=4096)
def _infer(
    op_type: str, inputs: tuple[Any, ...], attrs: tuple[tuple[str, Any], ...], count: int
) -> list[tuple[DType, tuple[int | str, ...] | None]]:
    op = schema(op_type)
    node = messages.NodeProto(
        op_type=op_type, domain=domain(op_type)[0], output=[f"o{i}" for i in range(count)]
    )
    add_attributes(node, attrs)
    types, data = {}, {}
    bound: dict[str, DType] = {}
    for position, item in enumerate(inputs):
        node.input.append(name := "" if item is None else f"i{position}")
        if item is None:
            continue
        dtype, shape, raw = item
        formal = op.input(position)
        if bound.setdefault(formal.type_variable, dtype) is not dtype and len(formal.allowed) > 1:
            raise ExecutionError(f"{op_type} cannot combine {bound[formal.type_variable]} with {dtype}")
        # Legalisation finds a way for dtypes that the op does not list; here any listed one will do.
        number = dtype.onnx if dtype.onnx in formal.allowed else min(formal.allowed)
        types[name] = _tensor_type(number, shape)
        if raw is not None and number == dtype.onnx:
            data[name] = messages.TensorProto(data_type=number, dims=shape, raw_data=raw)
    try:
        inferred = infer_node_outputs(op.definition, node, types, data, domain(op_type))
    except INFERENCE_ERRORS as error:
        shapes = ", ".join(str(list(item[1])) for item in inputs if item and item[1] is not None)
        raise ExecutionError(f"inputs of shapes {shapes} do not fit: {error}") from None
    outputs = [_read_type(inferred.get(name)) for name in node.output]
    return [(bound.get(op.output(i).type_variable, dtype), shape) for i, (dtype, shape) in enumerate(outputs)]


def _tensor_type(element_type: int, shape: Shape) -> messages.TypeProto:
    proto = messages.TypeProto()
    proto.tensor_type.elem_type = element_type
    if shape is not None:
        proto.tensor_type.shape.SetInParent()
        add = proto.tensor_type.shape.dim.add
        for dim in shape:
            add(dim_param=dim) if isinstance(dim, str) else add(dim_value=dim)
    return proto


def _read_type(proto: messages.TypeProto | None) -> tuple[DType, tuple[int | str, ...] | None]:
    if proto is None or not proto.tensor_type.elem_type:
        return dtypes.float32, None
    tensor = proto.tensor_type
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim)
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise ExecutionError(f"its output would have the negative size {list(dims)}")
    return dtypes.from_onnx(tensor.elem_type), dims if tensor.HasField("shape") else None
