"""Follows sizes through the small integer tensors that graphs compute shapes with.

ONNX's inference sees a node's constant inputs only. Knowing that a vector is [batch, 64] keeps ranks and
sizes known behind a Reshape, and lets arithmetic on known sizes drop out of the graph.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

from tfthaw import dtypes
from tfthaw.onnx.ir import Contents, Dim, Node, Value, named_shape, new_dim

MAX_LENGTH = 32
_INDEX_DTYPES = (dtypes.int32, dtypes.int64)
_INT = frozenset({int})
_INT32_RANGE = range(-(2**31), 2**31)


def _length(value: Value) -> int | None:
    """The number of elements of a value that is small enough to follow."""
    if value.dtype not in _INDEX_DTYPES or value.shape is None or len(value.shape) > 1:
        return None
    length = value.shape[0] if value.shape else 1
    return length if isinstance(length, int) and length <= MAX_LENGTH else None


def contents(value: Value | None) -> Contents | None:
    """The elements of a short integer vector or scalar: numbers, names of sizes, or None where unknown."""
    if value is None or (length := _length(value)) is None:
        return None
    if value.array is not None:
        return tuple(value.array.reshape(-1).tolist())
    return value.contents or (None,) * length


def integers(items: Contents | None) -> tuple[int, ...] | None:
    """The contents, if all are known."""
    if items is None or not _INT.issuperset(map(type, items)):
        return None
    return cast("tuple[int, ...]", items)


def propagate(node: Node) -> None:
    """Add to the outputs of a node what follows from the contents of its inputs."""
    output = node.outputs[0]
    if refine := _SHAPE_RULES.get(node.op_type):
        refine(node, output)
    if (rule := CONTENT_RULES.get(node.op_type)) and (length := _length(output)) is not None:
        found = rule(node, *map(contents, node.inputs))
        if found is not None and len(found) == length:
            wraps = output.dtype is dtypes.int32 or node.op_type in _ARITHMETIC
            output.contents = tuple(
                None if wraps and isinstance(item, int) and item not in _INT32_RANGE else item
                for item in found
            )


def _shape(node: Node, _: Any) -> Contents | None:
    (value,) = node.operands()
    return value.shape and value.shape[node.attrs.get("start", 0) : node.attrs.get("end")]


def _size(node: Node, _: Any) -> Contents | None:
    (value,) = node.operands()
    return _product(node, value.shape)


def _product(_: Node, items: Contents | None, *axes: Any) -> Contents | None:
    if items is None:
        return None
    factors = tuple(item for item in items if item != 1)
    known = integers(factors)
    return (math.prod(known),) if known is not None else factors if len(factors) == 1 else None


def _gather(_: Node, items: Contents | None, indices: Contents | None) -> Contents | None:
    known = integers(indices)
    if items is None or known is None or not all(-len(items) <= index < len(items) for index in known):
        return None
    return tuple(items[index] for index in known)


def _slice(node: Node, items: Contents | None, *bounds: Contents | None) -> Contents | None:
    start, end = integers(bounds[0]), integers(bounds[1])
    step = integers(bounds[3]) if len(bounds) > 3 and node.inputs[4] is not None else (1,)
    if items is None or not start or not end or not step or step[0] <= 0:
        return None
    return items[start[0] : end[0] : step[0]]


def _concat(_: Node, *parts: Contents | None) -> Contents | None:
    return None if None in parts else tuple(item for part in parts if part for item in part)


def _unchanged(_: Node, items: Contents | None, *others: Any) -> Contents | None:
    return items


_ARITHMETIC = {"Add": (operator.add, 0), "Sub": (operator.sub, 0), "Mul": (operator.mul, 1)}


def _arithmetic(node: Node, left: Contents | None, right: Contents | None) -> Contents | None:
    if not left or not right:
        return None
    apply, neutral = _ARITHMETIC[node.op_type]
    length = max(len(left), len(right))

    def combine(a: Dim | None, b: Dim | None) -> Dim | None:
        if isinstance(a, int) and isinstance(b, int):
            return int(apply(a, b))
        return a if b == neutral else b if a == neutral and node.op_type != "Sub" else None

    return tuple(map(combine, left * (length // len(left)), right * (length // len(right))))


CONTENT_RULES: dict[str, Callable[..., Contents | None]] = {
    "Shape": _shape,
    "Size": _size,
    "ReduceProd": _product,
    "Gather": _gather,
    "Slice": _slice,
    "Concat": _concat,
    **dict.fromkeys(("Cast", "Reshape", "Squeeze", "Unsqueeze"), _unchanged),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
}


def quotient(dividend: tuple[Dim, ...], divisor: tuple[Dim, ...]) -> Dim | None:
    """One product of sizes divided by another, where the result is a number or a single name."""
    left = [dim for dim in dividend if isinstance(dim, str)]
    top, bottom = math.prod([dim for dim in dividend if isinstance(dim, int)]), 1
    for dim in divisor:
        if isinstance(dim, int):
            bottom *= dim
        elif dim in left:
            left.remove(dim)
        else:
            return None
    if bottom <= 0 or top % bottom:
        return None
    return top // bottom if not left else left[0] if len(left) == 1 and top == bottom else None


def _refine_reshape(node: Node, output: Value) -> None:
    data, target = node.operands()
    wanted = contents(target)
    if wanted is None or not node.attrs.get("allowzero"):
        return
    dims = [None if isinstance(dim, int) and dim < 0 else dim for dim in wanted]
    others = tuple(dim for dim in dims if dim is not None)
    # Beside a size that turns out to be 0, any number fits. Only -1 stands for the quotient there too.
    if dims.count(None) == 1 and data.shape is not None and (-1 in wanted or integers(others) is not None):
        dims[dims.index(None)] = quotient(data.shape, others)
    output.shape = named_shape(dims)


def _refine_fill(node: Node, output: Value) -> None:
    if (wanted := contents(node.inputs[0])) is not None:
        output.shape = named_shape([None if isinstance(dim, int) and dim < 0 else dim for dim in wanted])


def _refine_expand(node: Node, output: Value) -> None:
    data, target = node.operands()
    if (wanted := contents(target)) is None or data.shape is None:
        return
    rank = max(len(wanted), len(data.shape))
    pairs = zip((*(1,) * rank, *data.shape)[-rank:], (*(1,) * rank, *wanted)[-rank:], strict=True)
    output.shape = tuple(_broadcast(have, want) for have, want in pairs) if rank else ()


def _broadcast(have: Dim, want: Dim | None) -> Dim:
    if want == 1 or have == want or (isinstance(have, int) and have != 1):
        return have
    return want if want is not None and (have == 1 or isinstance(want, int)) else new_dim()


def _refine_slice(node: Node, output: Value) -> None:
    """Axes that are not sliced keep their sizes, also where the bounds are computed in the run."""
    data = node.inputs[0]
    axes = integers(contents(node.inputs[3])) if len(node.inputs) > 3 else None
    if data is None or data.shape is None or axes is None:
        return
    sliced = {axis % max(len(data.shape), 1) for axis in axes}
    found = output.shape or (None,) * len(data.shape)
    output.shape = named_shape(
        [found[axis] if axis in sliced else dim for axis, dim in enumerate(data.shape)]
    )


_SHAPE_RULES: dict[str, Callable[[Node, Value], None]] = {
    "Reshape": _refine_reshape,
    "ConstantOfShape": _refine_fill,
    "Expand": _refine_expand,
    "Slice": _refine_slice,
}
