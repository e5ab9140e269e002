"""A session copies a tensor to return it in another shape. The host only makes a view."""

from tfthaw.onnx.ir import VIEWS, Block, Value
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.onnx.legalize.large_tensors import Sizes
from tfthaw.runtime.large.ufuncs import WORTH_A_HOST_STEP
from tfthaw.runtime.moves import as_host_step
from tfthaw.runtime.schedule import runs_on_host


def reshape_on_host(sizes: Sizes, block: Block) -> None:
    """Wherever no segment reads the result."""
    in_segments: set[Value] = set()
    for position, node in reversed([*enumerate(block.nodes)]):
        if runs_on_host(node):
            continue
        is_last = node.op_type in VIEWS and in_segments.isdisjoint(node.outputs)
        if is_last and node.outputs[0].dtype not in POOLED and sizes.of(*node.outputs) >= WORTH_A_HOST_STEP:
            block.nodes[position] = node.outputs[0].producer = as_host_step(node)
        else:
            in_segments.update(node.operands())
