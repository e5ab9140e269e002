"""ONNX Runtime's Concat does not look at the shape of an empty input, and leaves its place uninitialised."""

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.onnx.legalize.reduction import again

_JOINING = frozenset({"Concat", "ConcatV2", "Pack", "ParallelConcat"})  # others join what they know to fit


def checked_join(node: Node, has_host: bool) -> Value | None:
    def has_elements(part: Value) -> bool:
        return part.shape is not None and all(isinstance(dim, int) and dim for dim in part.shape)

    if node.source.op not in _JOINING or all(map(has_elements, node.operands())):
        return None
    axis = node.attrs["axis"]

    def other_dims(part: Value) -> object:
        return part if part.shape is None else (part.shape[:axis], part.shape[axis:][1:])

    def other_sizes(part: Value) -> list[Value]:
        is_last = axis == -1 or (part.shape is not None and axis == part.rank - 1)
        return [ox.shape_of(part, 0, axis), *([] if is_last else [ox.shape_of(part, axis + 1)])]

    first, *others = map(other_sizes, {other_dims(part): part for part in node.operands()}.values())
    if not others:
        return None
    if (joined := node.outputs[0]).dtype in POOLED and has_host:  # NumPy has them anyway, and checks them
        outputs = [(joined.dtype, joined.shape)]
        return ox.host(lambda *parts: np.concatenate(parts, axis), node.inputs, outputs)[0]
    fits = ox.equal(ox.vector(*first * len(others)), ox.vector(*(size for sizes in others for size in sizes)))
    return ox.checked(again(node), fits, "the shapes of its inputs do not fit")
