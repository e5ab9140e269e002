"""The dtypes and shapes of an ONNX node's outputs, from ONNX's own inference."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.infer.common_nodes import SHORTCUTS
from tfthaw.onnx.ir import OPSET, Node, Value, new_dim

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
    definition: onnx.defs.OpSchema
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]

    def input(self, position: int) -> Formal:
        return self.inputs[min(position, len(self.inputs) - 1)]  # the last may be variadic

    def output(self, position: int) -> Formal:
        return self.outputs[min(position, len(self.outputs) - 1)]


TYPE_NUMBERS = {f"tensor({name.lower()})": number for name, number in onnx.TensorProto.DataType.items()}


def domain(op_type: str) -> tuple[str, int]:
    """The operator set that an op belongs to, with its version."""
    return ("ai.onnx.ml", _ML_VERSIONS[op_type]) if op_type in _ML_VERSIONS else ("", OPSET)


@cache
def schema(op_type: str) -> Schema:
    name, version = domain(op_type)
    definition = onnx.defs.get_schema(op_type, version, name)

    def formals(parameters: Sequence[Any]) -> tuple[Formal, ...]:
        return tuple(
            Formal(p.type_str, frozenset(TYPE_NUMBERS[t] for t in p.types if t in TYPE_NUMBERS))
            for p in parameters
        )

    return Schema(definition, formals(definition.inputs), formals(definition.outputs))


def dtype_for_input(op_type: str, position: int, inputs: Sequence[Any]) -> DType | None:
    """The dtype that a literal must have at `position`, if the op or its other inputs decide that."""
    formal = schema(op_type).input(position)
    if len(formal.allowed) == 1:
        return dtypes.from_onnx(*formal.allowed)
    for other, value in enumerate(inputs):
        if isinstance(value, Value) and schema(op_type).input(other).type_variable == formal.type_variable:
            return value.dtype
    return None


def attribute(op_type: str, name: str, value: Any) -> onnx.AttributeProto:
    kind: Any = schema(op_type).definition.attributes[name].type
    if isinstance(value, np.ndarray) and kind == onnx.defs.OpSchema.AttrType.INTS:
        return onnx.AttributeProto(name=name, type=kind.value, ints=value.tolist())  # it may hold millions
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, DType):
        value = value.onnx
    elif kind == onnx.defs.OpSchema.AttrType.FLOAT:
        value = float(value)
    return helper.make_attribute(name, value, attr_type=kind.value)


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
    node = onnx.NodeProto(op_type=op_type, domain=domain(op_type)[0], output=[f"o{i}" for i in range(count)])
    node.attribute.extend(attribute(op_type, name, value) for name, value in attrs)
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
        types[name] = helper.make_tensor_type_proto(number, shape)
        if raw is not None and number == dtype.onnx:
            data[name] = onnx.TensorProto(data_type=number, dims=shape, raw_data=raw)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            op.definition, node, types, data, opset_imports=[helper.make_opsetid(*domain(op_type))]
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        shapes = ", ".join(str(list(item[1])) for item in inputs if item and item[1] is not None)
        raise ExecutionError(f"inputs of shapes {shapes} do not fit: {error}") from None
    outputs = [_read_type(inferred.get(name)) for name in node.output]
    return [(bound.get(op.output(i).type_variable, dtype), shape) for i, (dtype, shape) in enumerate(outputs)]


def _read_type(proto: onnx.TypeProto | None) -> tuple[DType, tuple[int | str, ...] | None]:
    if proto is None or not proto.tensor_type.elem_type:
        return dtypes.float32, None
    tensor = proto.tensor_type
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim)
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise ExecutionError(f"its output would have the negative size {list(dims)}")
    return dtypes.from_onnx(tensor.elem_type), dims if tensor.HasField("shape") else None
