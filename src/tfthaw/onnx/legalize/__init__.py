"""Mends the places where ONNX Runtime lacks a kernel, or computes something else than TensorFlow."""

from collections.abc import Callable, Sequence
from functools import partial

from tfthaw import dtypes
from tfthaw.onnx.builder import building, current
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.legalize import joins, on_host, signed_zeros, strings, substitutes, widening
from tfthaw.onnx.legalize.kernels import has_kernel, main_dtype
from tfthaw.onnx.legalize.saturation import bounded_tanh, delicate_values, exact_sigmoid
from tfthaw.onnx.legalize.targets import Target
from tfthaw.onnx.matching import made_by
from tfthaw.onnx.passes import rewrite
from tfthaw.onnx.pipeline import Pass, run_passes
from tfthaw.onnx.shortcuts import SHORTCUT

Form = Callable[[Node], Value | Sequence[Value] | None]

_SPECIAL_OPS = frozenset({"Cast", "Concat", "DFT", "Where", "Sigmoid", "Tanh", *substitutes.ALWAYS})


def legalize(block: Block, target: Target) -> None:
    """Leave only nodes that give TensorFlow's answer."""
    mend = Pass("legalize", lambda block: rewrite(block, _Legalizer(block, target)))
    run_passes(block, *target.speedups, mend, *target.guards)


class _Legalizer:
    def __init__(self, block: Block, target: Target) -> None:
        self._target, self._delicate = target, delicate_values(block)
        self._signed = signed_zeros.signed_values(block)

    def __call__(self, node: Node) -> Sequence[Value] | None:
        if node.kernel or node.bodies or all(value.array is not None for value in node.outputs):
            return None
        if node.op_type == SHORTCUT:
            return [next(node.operands())]
        op_type, dtype, target = node.op_type, main_dtype(node), self._target
        if dtype is dtypes.float32 and op_type not in _SPECIAL_OPS and op_type not in target.mends:
            return None
        if op_type == "Cast":
            return self._replace(node, partial(on_host.cast, pooled=target.pooled))
        if dtype is dtypes.string and dtype not in target.pooled and op_type in ("Gather", "Pad"):
            return self._replace(node, strings.by_position, is_final=True)
        if op_type == "Concat":
            return self._replace(node, partial(joins.checked_join, has_host=target.has_host), is_final=True)
        is_signed = op_type == "Where" and node.outputs[0] in self._signed
        if is_signed and (results := self._replace(node, signed_zeros.exact_choice)):
            return results
        if target.has_host and on_host.accumulates_halves(node):
            return self._replace(node, on_host.computed)
        if op_type == "Sigmoid" and made_by(node.inputs[0], "DequantizeLinear"):
            return None  # it becomes a table of 256 entries
        if op_type == "Sigmoid" and (node.outputs[0] in self._delicate or dtype is dtypes.float64):
            return self._replace(node, exact_sigmoid)
        if op_type == "Tanh" and dtype is dtypes.float32 and node.outputs[0] in self._delicate:
            return self._replace(node, bounded_tanh, is_final=True)
        if op_type in substitutes.ALWAYS and (results := self._replace(node, substitutes.ALWAYS[op_type])):
            return results
        if has_kernel(node, target.pooled):
            form = target.mends.get(op_type)
            return self._replace(node, form, is_final=True) if form else None
        return (
            self._replace(node, partial(widening.widened, pooled=target.pooled))
            or self._replace(node, substitutes.without_kernel)
            or self._replace(node, on_host.computed)
        )

    def _replace(self, node: Node, form: Form, is_final: bool = False) -> list[Value] | None:
        """Emit another form of the node, if there is one, and legalise that in turn unless it `is_final`."""
        with building(Block([])) as block:
            results = form(node)
        if results is None:
            return None
        block.outputs = [results] if isinstance(results, Value) else list(results)
        if not is_final:
            rewrite(block, self)
        emitted = set(block.nodes)
        for old, new in zip(node.outputs, block.outputs, strict=True):
            if new.producer in emitted and new.array is None and old.shape is not None:
                new.shape, new.contents = old.shape, old.contents
        current().nodes += block.nodes
        return block.outputs
