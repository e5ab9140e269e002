"""Runs ONNX nodes one at a time, for the rare calls that a segment's own session cannot serve.

The sessions have one node and one thread. They take any shapes, and weights are inputs like any other, so
all models share them and no request adds a copy of anything.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.infer.inference import infer_outputs
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Node, Source, Value
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.runtime.moves import as_host_step, is_move
from tfthaw.runtime.segment import Segment, reason_for
from tfthaw.runtime.sessions import Settings

KEPT_SESSIONS = 256


def as_single_step(node: Node) -> Node:
    if node.kernel or node.bodies:
        return node
    if is_move(node) and (node.op_type == "Reshape" or node.outputs[0].dtype in POOLED):
        return as_host_step(node)
    # An array among the attributes is no key for the shared sessions.
    is_shared = not any(isinstance(item, np.ndarray) for item in node.attrs.values())
    form = (
        node.op_type,
        tuple(node.attrs.items()),
        tuple(None if value is None else value.dtype for value in node.inputs),
        tuple(value.dtype for value in node.outputs),
    )

    def kernel(*arrays: Array | None) -> Any:
        given = [array for array in arrays if array is not None]
        results = None if all(array.size for array in given) else _empty_results(node, arrays)
        try:
            results = results or (_segment if is_shared else _segment.__wrapped__)(*form)(*given)
        except ExecutionError as error:
            raise ExecutionError(reason_for(error.__cause__)) from error.__cause__
        return results[0] if len(results) == 1 else results

    return replace(node, kernel=kernel)


def _empty_results(node: Node, arrays: Sequence[Array | None]) -> Sequence[Array] | None:
    """The results if none has elements. Several of ONNX Runtime's kernels would fail to make them."""
    inputs = [
        None if value is None or array is None else Value(value.dtype, array.shape, array)
        for value, array in zip(node.inputs, arrays, strict=True)
    ]
    try:
        outputs = infer_outputs(replace(node, inputs=inputs), len(node.outputs))
    except ExecutionError:  # it is stricter than some kernels, such as TopK's with a k of 0
        return None
    shapes = [integers(value.shape) for value in outputs]
    if not all(shape and 0 in shape for shape in shapes):
        return None
    return [
        np.empty(shape or (), value.dtype.numpy) for shape, value in zip(shapes, node.outputs, strict=True)
    ]


@lru_cache(KEPT_SESSIONS)
def _segment(
    op_type: str,
    attrs: tuple[tuple[str, Any], ...],
    input_dtypes: tuple[DType | None, ...],
    output_dtypes: tuple[DType, ...],
) -> Segment:
    inputs = [None if dtype is None else Value(dtype, None) for dtype in input_dtypes]
    outputs = [Value(dtype, None) for dtype in output_dtypes]
    node = Node(op_type, inputs, outputs, Source(op_type, ""), dict(attrs))
    return Segment(Block([*node.operands()], [node], outputs), Settings(1, optimize=False), is_alone=False)
