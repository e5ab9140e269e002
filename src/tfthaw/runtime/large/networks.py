"""Cuts a network off from the host steps that prepare its inputs, so that it can take a batch in parts."""

from tfthaw.onnx.ir import Block, Effect, Value, is_precomputed, producers, walk
from tfthaw.onnx.legalize.signed_zeros import signed_values
from tfthaw.onnx.passes import copy_block
from tfthaw.runtime.schedule import runs_on_host

_SLOW_LAYERS = frozenset({"Conv", "ConvTranspose", "LSTM", "GRU", "RNN"})  # beside these, a cut costs nothing


def cut_before_network(block: Block) -> tuple[Block, Block] | None:
    """Two blocks, of which the second takes the first one's results, and has no host steps or effects."""
    varying = [node for node in block.nodes if not is_precomputed(node)]
    held = [node for node in varying if runs_on_host(node) or node.effect is not Effect.NONE]
    if not any(map(runs_on_host, held)):
        return None
    operands = [value for node in held for value in node.operands()]
    early = {*held, *producers(operands, lambda value: value.array is not None)}
    ready = {*block.inputs, *(x for node in early for x in node.outputs if not x.is_constant)}
    late = producers(block.outputs, lambda value: value.array is not None or value in ready)
    handed = [x for x in Block([], late, block.outputs).captures() if x.array is None]
    is_network = any(node.op_type in _SLOW_LAYERS for node in walk(late))
    if not is_network or any(x.dtype.kind == "opaque" for x in handed):
        return None
    chosen = {node.outputs[0] for node in walk([*early]) if node.op_type == "Where"}
    if chosen & (signed := signed_values(block)) and not signed.isdisjoint(handed):
        return None  # by itself, the first block would not know that a -0 must stay one
    head = Block(block.inputs, [node for node in block.nodes if node in early], handed)
    network = Block(handed, late, block.outputs)
    return copy_block(head), copy_block(network, {x: Value(x.dtype, x.shape) for x in handed})
