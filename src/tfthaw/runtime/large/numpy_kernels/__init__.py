"""NumPy in place of those kernels of ONNX Runtime's that it beats by more than a host step costs."""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.legalize.large_tensors import Sizes, thresholded
from tfthaw.onnx.matching import expect
from tfthaw.onnx.passes import rewrite
from tfthaw.onnx.shortcuts import SHORTCUT
from tfthaw.runtime.large.numpy_kernels.moves import MOVES
from tfthaw.runtime.large.numpy_kernels.ranking import arg_extreme, top_k
from tfthaw.runtime.large.numpy_kernels.reductions import EXTREMES, reduce_on_host
from tfthaw.runtime.large.numpy_kernels.steps import Forms, host_step
from tfthaw.runtime.large.ufuncs import WORTH_A_HOST_STEP, choose
from tfthaw.runtime.parallel import by_tiles


def _chosen(*arrays: Array) -> Array:
    result = np.empty(np.broadcast_shapes(*(x.shape for x in arrays)), arrays[1].dtype)
    by_tiles(lambda results, tiles: choose(*tiles, *results), [result], arrays, weight=1 / 2)
    return result


def _choice(node: Node) -> Value:
    expect(thresholded(node) is None)
    return host_step(node, _chosen, *node.inputs)


BEFORE_LEGALIZING: Forms = {
    SHORTCUT: lambda node: host_step(node, node.attrs["kernel"], *node.inputs[1:]),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceProd", *EXTREMES), reduce_on_host),
    **dict.fromkeys(("ArgMax", "ArgMin"), arg_extreme),
    "TopK": top_k,
    **MOVES,
}
OUTSIDE_TILES: Forms = {"Where": _choice, "ReduceSum": reduce_on_host}


def use_numpy_kernels(forms: Forms, sizes: Sizes, block: Block) -> None:
    outermost = set(block.nodes)  # a host step in a body would take its loop out of ONNX Runtime

    def rule(node: Node) -> Value | list[Value]:
        expect(node.op_type in forms and node in outermost and not node.kernel)
        values = [*node.operands(), *node.outputs]
        expect(all(x.shape is not None and x.dtype.numpy.kind in "biuf" for x in values))
        expect(sizes.of(*node.outputs if node.op_type in MOVES else values) >= WORTH_A_HOST_STEP)
        return forms[node.op_type](node)

    rewrite(block, rule)
