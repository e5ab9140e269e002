"""NumPy in place of those kernels of ONNX Runtime's that it beats by more than a host step costs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.legalize.deviations import is_long_sum
from tfthaw.onnx.legalize.large_tensors import Sizes, thresholded
from tfthaw.onnx.legalize.reduction import Reduction
from tfthaw.onnx.matching import constant_ints, expect
from tfthaw.onnx.passes import rewrite
from tfthaw.onnx.shortcuts import SHORTCUT
from tfthaw.runtime.moves import as_host_step
from tfthaw.runtime.parallel import by_rows, by_tiles

WORTH_A_HOST_STEP = 2**16  # elements


def _step(node: Node, kernel: Callable[..., Any], *inputs: Value | None) -> Value:
    (result,) = node.outputs
    return ox.host(kernel, inputs, [(result.dtype, result.shape)], name=node.op_type)[0]


def _moved(node: Node) -> Callable[..., Array]:
    return expect(as_host_step(node).kernel)


def _reduced(combine: np.ufunc, axes: tuple[int, ...], keeps_dims: bool, x: Array) -> Array:
    kernel = partial(combine.reduce, axis=axes, dtype=x.dtype, keepdims=keeps_dims)
    return kernel(x) if 0 in axes else by_rows(kernel, x)


def _reduction(node: Node) -> Value:
    """Where ONNX Runtime would round integers or a long sum, or would walk down the columns."""
    reduction = Reduction(node)
    x = reduction.x
    expect(reduction.has_known_axes and reduction.axes)
    axes, is_product = sorted(reduction.axes), node.op_type == "ReduceProd"
    if x.dtype.is_integer:
        expect(node.op_type != "ReduceMean")
    elif is_product:
        expect(x.dtype in (dtypes.float32, dtypes.float64) and not reduction.takes_last_axis)
    else:  # NumPy adds pairwise, as TensorFlow does, if the elements lie together
        expect(is_long_sum(reduction) and axes == [*range(axes[0], x.rank)])
    kernel = partial(_reduced, np.multiply if is_product else np.add, tuple(axes), reduction.keeps_dims)
    result = _step(node, kernel, x)
    return result / ox.cast(reduction.count(), x.dtype) if node.op_type == "ReduceMean" else result


def _gather_nd(node: Node) -> Value:
    x, indices = node.operands()
    expect(not node.attrs.get("batch_dims") and indices.rank > 1 and indices.dims[-1] == x.rank)
    gather = _moved(node)
    return _step(node, lambda x, indices: by_rows(partial(gather, x), indices), x, indices)


def _reversal(node: Node) -> Value:
    axes, steps = (expect(constant_ints(value)) for value in [*node.inputs, None, None][3:5])
    last = (-1, node.outputs[0].rank - 1)
    expect(any(axis in last and step < 0 for axis, step in zip(axes, steps, strict=True)))
    return _step(node, _moved(node), *node.inputs)


def _chosen(condition: Array, if_true: Array, if_false: Array) -> Array:
    """By bit masks, since `np.where` branches on each element."""
    bits = np.dtype(f"i{if_true.itemsize}")

    def fill(results: list[Array], tiles: list[Array]) -> None:
        (result,), (is_true, first, second) = results, tiles
        np.bitwise_xor(first, second, out=result)
        np.multiply(result, is_true, out=result)
        np.bitwise_xor(result, second, out=result)

    result = np.empty(np.broadcast_shapes(condition.shape, if_true.shape, if_false.shape), if_true.dtype)
    by_tiles(fill, [result.view(bits)], [condition, if_true.view(bits), if_false.view(bits)])
    return result


def _choice(node: Node) -> Value:
    expect(thresholded(node) is None)
    return _step(node, _chosen, *node.inputs)


Forms = dict[str, Callable[[Node], Value]]

BEFORE_LEGALIZING: Forms = {
    SHORTCUT: lambda node: _step(node, node.attrs["kernel"], *node.inputs[1:]),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceProd"), _reduction),
    "GatherND": _gather_nd,
    "Slice": _reversal,
}
OUTSIDE_TILES: Forms = {"Where": _choice}


def use_numpy_kernels(forms: Forms, sizes: Sizes, block: Block) -> None:
    outermost = set(block.nodes)  # a host step in a body would take its loop out of ONNX Runtime

    def rule(node: Node) -> Value:
        expect(node.op_type in forms and node in outermost and not node.kernel)
        values = [*node.operands(), *node.outputs]
        expect(all(x.shape is not None and x.dtype.numpy.kind in "biuf" for x in values))
        is_move = node.op_type in ("GatherND", "Slice")
        expect(sizes.of(*node.outputs if is_move else values) >= WORTH_A_HOST_STEP)
        return forms[node.op_type](node)

    rewrite(block, rule)
