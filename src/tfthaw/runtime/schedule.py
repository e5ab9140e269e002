"""Cuts a block into as few ONNX segments as its host steps allow."""

from collections import defaultdict

from tfthaw.onnx.ir import CHECK, Block, Effect, Node, Value, is_precomputed, producers, walk


def runs_on_host(node: Node, host_checks: bool) -> bool:
    """A loop or branch does if anything inside it does."""
    return any(inner.kernel and (host_checks or inner.op_type != CHECK) for inner in walk([node]))


def schedule(block: Block, host_checks: bool) -> list[Node | list[Node]]:
    """Host nodes and groups of ONNX nodes, in an order in which they can run.

    Each node joins the earliest stage that has its operands. Even stages are the host's. Constant nodes
    are left out: see `segment_block`.
    """
    stages: dict[int, list[Node]] = defaultdict(list)
    ready: dict[Value, int] = {}
    last_effect = 0
    for node in block.nodes:
        if is_precomputed(node):
            continue
        stage = max((ready.get(value, 0) for value in node.operands()), default=0)
        if node.effect is not Effect.NONE:
            stage = max(stage, last_effect)
        if stage % 2 == runs_on_host(node, host_checks):
            stage += 1
        if node.effect is not Effect.NONE:
            last_effect = stage
        stages[stage].append(node)
        ready.update(dict.fromkeys(node.outputs, stage))
    steps: list[Node | list[Node]] = []
    for stage in sorted(stages):
        steps += [stages[stage]] if stage % 2 else stages[stage]
    return steps


def constant_nodes(nodes: list[Node]) -> list[Node]:
    """The nodes that compute the constants which `nodes` use. ONNX Runtime folds them as it loads."""
    return producers(Block([], nodes).captures(), lambda v: v.array is not None or not v.is_constant)


def segment_block(nodes: list[Node], needed_later: set[Value]) -> Block:
    block = Block([], constant_nodes(nodes) + nodes)
    block.inputs = [value for value in block.captures() if value.array is None]
    block.outputs = [value for node in nodes for value in node.outputs if value in needed_later]

    return block
