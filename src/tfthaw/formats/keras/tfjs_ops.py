"""Spells out the ops that only TensorFlow.js has, or that it fuses in ways of its own."""

from collections.abc import Iterator
from typing import Any

from tfthaw import dtypes
from tfthaw.errors import UnsupportedError
from tfthaw.formats.attrs import to_python
from tfthaw.proto import NodeDef

_WINDOW = ("strides", "padding", "explicit_paddings", "data_format", "dilations")
_FUSED = {
    "_FusedConv2D": ("Conv2D", "output", _WINDOW),
    "FusedDepthwiseConv2dNative": ("DepthwiseConv2dNative", "output", _WINDOW),
    "_FusedDepthwiseConv2dNative": ("DepthwiseConv2dNative", "output", _WINDOW),
    "_FusedMatMul": ("MatMul", "product", ("transpose_a", "transpose_b")),
}
_OUTPUTS = {
    "BiasAdd": "output",
    "Sigmoid": "y",
    "Tanh": "y",
    "Neg": "y",
    "AddV2": "z",
    "Mul": "z",
    "Sub": "z",
}
_OUTPUTS |= dict.fromkeys(("Relu", "Relu6", "Elu", "LeakyRelu"), "activations")


def spell_out(nodes: Any, ranks: dict[str, int], *, is_function: bool) -> None:
    """A node keeps its name, as that of the last step. `ranks` has those of the constants."""
    renamed = {}
    for node in [node for node in nodes if node.op in _FUSED or node.op == "Prelu"]:
        *steps, (last, output) = _Steps(node, is_function).all(ranks)
        nodes.extend(step for step, _ in steps)
        last.name, renamed[node.name] = node.name, f"{node.name}:{output}:0"
        node.CopyFrom(last)
    for node in nodes if is_function else ():  # there, an edge also names the op's output
        node.input[:] = [renamed.get(edge.partition(":")[0], edge) for edge in node.input]


class _Steps:
    def __init__(self, node: NodeDef, is_function: bool) -> None:
        self._node, self._is_function = node, is_function
        self._made: list[tuple[NodeDef, str]] = []

    def all(self, ranks: dict[str, int]) -> list[tuple[NodeDef, str]]:
        node = self._node
        inputs: Iterator[str] = (edge for edge in node.input if edge[0] != "^")
        if node.op == "Prelu":
            self._prelu(next(inputs), next(inputs))
            return self._made
        op, output, attrs = _FUSED[node.op]
        y = self._add(op, next(inputs), next(inputs), output=output, attrs=attrs)
        for name in (item.decode() for item in to_python(node.attr["fused_ops"])):
            if name == "BiasAdd":
                is_vector = ranks.get((bias := next(inputs)).partition(":")[0], 1) == 1
                y = (
                    self._add(name, y, bias, attrs=("data_format",))
                    if is_vector
                    else self._add("AddV2", y, bias)
                )
            elif name == "Prelu":
                y = self._prelu(y, next(inputs))
            elif name in _OUTPUTS:
                y = self._add(name, *([y, next(inputs)] if _OUTPUTS[name] == "z" else [y]))
                if name == "LeakyRelu" and "leakyrelu_alpha" in node.attr:
                    self._made[-1][0].attr["alpha"].CopyFrom(node.attr["leakyrelu_alpha"])
            else:
                raise UnsupportedError(f"its node {node.name!r} fuses {name}, which is not supported")
        return self._made

    def _prelu(self, x: str, alpha: str) -> str:
        below = self._add("Mul", alpha, self._add("Relu", self._add("Neg", x)))
        return self._add("Sub", self._add("Relu", x), below)

    def _add(self, op: str, *inputs: str, output: str = "", attrs: tuple[str, ...] = ()) -> str:
        source = self._node
        kept = {key: source.attr[key] for key in ("T", *attrs) if key in source.attr}
        step = NodeDef(name=f"{source.name}/{op}_{len(self._made)}", op=op, input=inputs, attr=kept)
        if "T" not in kept:
            step.attr["T"].type = dtypes.float32.number
        self._made.append((step, output := output or _OUTPUTS[op]))
        return f"{step.name}:{output}:0" if self._is_function else step.name
