"""The functions of scalars that reductions, scatters and sorts are given."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from tfthaw.dtypes import DType
from tfthaw.errors import UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, building, parameter
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.ir import ERFC, Block, is_precomputed
from tfthaw.onnx.passes import remove_unused, rewrite
from tfthaw.onnx.shortcuts import SHORTCUT
from tfthaw.ops.xla.hlo.table import Body

_SYMMETRIC = {
    "Add",
    "Mul",
    "Max",
    "Min",
    "And",
    "Or",
    "Xor",
    "Equal",
    "BitwiseAnd",
    "BitwiseOr",
    "BitwiseXor",
}
_ELEMENTWISE = {
    *_SYMMETRIC,
    *("Sub", "Div", "Mod", "Pow", "Neg", "Abs", "Sign", "Not", "BitwiseNot", "BitShift", "Where", "Cast"),
    *("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Clip", "Relu", "Floor", "Ceil", "Round"),
    *("Exp", "Log", "Sqrt", "Reciprocal", "Sigmoid", "Erf", "IsNaN", "IsInf", "Sin", "Cos", "Tan"),
    *("Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
}
_OWN_ELEMENTWISE = frozenset({ERFC, "Bitcast", "Complex", "ComplexAbs", "Real", "Imag"})
_MIRRORED = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}
_KINDS = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "Or": "Max", "And": "Min"}


class Formula:
    """A body, emitted once for scalars. It is known by what it computes, and applies to whole tensors."""

    def __init__(self, body: Body, dtypes: Sequence[DType]) -> None:
        with building(Block([parameter(dtype, ()) for dtype in dtypes])) as self._block:
            self._block.outputs = list(body(*self._block.inputs))
        rewrite(self._block, lambda node: node.inputs[0] if node.op_type == SHORTCUT else None)
        remove_unused(self._block)
        for node in self._block.nodes:
            for value in node.outputs if is_precomputed(node) else ():
                ox.static(value)
        self._nodes = [node for node in self._block.nodes if not is_precomputed(node)]

    @cached_property
    def kind(self) -> str | None:
        """Add, Mul, Max or Min, if that is all it does; Update if it gives its second argument."""
        inputs, outputs = self._block.inputs, self._block.outputs
        if len(inputs) != 2 or len(outputs) != 1:
            return None
        if (node := outputs[0].producer) is None:
            return "Update" if outputs[0] is inputs[1] else None
        return _KINDS.get(node.op_type) if node.inputs in (inputs, inputs[::-1]) else None

    def equals(self, body: Body) -> bool:
        numbering: dict[Hashable, int] = {}
        other = Formula(body, [value.dtype for value in self._block.inputs])
        return self._numbered(numbering) == other._numbered(numbering)

    def _numbered(self, numbering: dict[Hashable, int]) -> list[int]:
        """A number for each output. Equal computations get equal numbers."""
        keys: dict[Value, Hashable] = {value: position for position, value in enumerate(self._block.inputs)}

        def number(value: Value) -> int:
            key = keys.get(value, value) if value.array is None else (value.dtype.name, value.array.tobytes())
            return numbering.setdefault(key, len(numbering))

        for node in self._nodes:
            operands = [number(value) for value in node.operands()][:: -1 if node.op_type in _MIRRORED else 1]
            operands = sorted(operands) if node.op_type in _SYMMETRIC else operands
            if node.op_type in _ELEMENTWISE:
                keys[node.outputs[0]] = (
                    _MIRRORED.get(node.op_type, node.op_type),
                    repr(node.attrs),
                    *operands,
                )
        return [number(value) for value in self._block.outputs]

    def __call__(self, *tensors: Value) -> list[Value]:
        """The tensors have one shape, or are scalars."""
        known = dict(zip(self._block.inputs, tensors, strict=True))

        def value_of(value: Value) -> Value:
            return known.get(value, value) if value.array is None else ox.constant(value.array, value.dtype)

        for node in self._nodes:
            inputs = [None if value is None else value_of(value) for value in node.inputs]
            is_scalar = all(value.shape == () for value in (*node.operands(), *node.outputs))
            if is_scalar and node.op_type in _ELEMENTWISE and node.kernel is None:
                result = ox.emit(node.op_type, *inputs, **node.attrs)
            elif is_scalar and node.op_type in _OWN_ELEMENTWISE:
                result = Value(node.outputs[0].dtype, max((v.dims for v in inputs if v is not None), key=len))
                add_node(replace(node, inputs=inputs, outputs=[result]))
            else:
                raise UnsupportedError(f"a function that it applies to each element needs {node.op_type}")
            known[node.outputs[0]] = result
        like = max(tensors, key=lambda tensor: tensor.rank)
        results = [value_of(value) for value in self._block.outputs]
        return [
            ox.with_shape(x if x.rank == like.rank else ox.expand(x, ox.shape_of(like)), like.shape)
            for x in results
        ]


def combiner(body: Body, operands: Sequence[Value]) -> Formula:
    """For a body that takes one element of each operand, and then another of each."""
    return Formula(body, [x.dtype for x in operands] * 2)
