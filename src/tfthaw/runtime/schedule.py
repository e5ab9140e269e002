"""Cuts a block into as few ONNX segments as its host steps allow."""

from collections import defaultdict
from collections.abc import Iterator

from tfthaw.onnx.ir import (
    CHECK,
    DEFERRED,
    MAX_ONNX_NESTING,
    UPDATE,
    Block,
    Effect,
    Node,
    Value,
    is_precomputed,
    nesting,
    producers,
    walk,
)
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.runtime.moves import as_host_step, has_numpy_form, is_move

CHEAPER_ON_HOST = 8  # nodes; starting a segment costs about as much
WORTH_REMEMBERING = 6  # nodes; fewer are not worth the time to open a session
MAX_SEGMENT_NODES = 5000  # the time that ONNX Runtime takes to load a graph grows faster than the graph


def runs_on_host(node: Node) -> bool:
    """A loop or branch does if anything inside it does, or if it is nested more deeply than ONNX can be."""
    if node.bodies and nesting([node]) > MAX_ONNX_NESTING:
        return True
    return any(inner.kernel and inner.op_type != CHECK for inner in walk([node]))


def schedule(block: Block) -> list[Node | list[Node]]:
    """Host nodes and groups of ONNX nodes, in an order in which they can run.

    Each node joins the earliest stage that has its operands. Even stages are the host's. Constant nodes
    are left out: see `segment_block`.
    """
    stages: dict[int, list[Node]] = defaultdict(list)
    ready: dict[Value, int] = {}
    order = _EffectOrder()
    for node in block.nodes:
        if is_precomputed(node):
            continue
        stage = max((ready.get(value, 0) for value in node.operands()), default=0)
        if node.effect is not Effect.NONE:
            stage = max(stage, order.earliest(node))
        if _moves_pooled_values(node, ready):
            node = as_host_step(node)
            stage += stage % 2
        elif stage % 2 == runs_on_host(node):
            stage += 1
        order.place(node, stage)
        stages[stage].append(node)
        ready.update(dict.fromkeys(node.outputs, stage))
    steps: list[Node | list[Node]] = []
    for stage, nodes in sorted(stages.items()):
        if not stage % 2:
            steps += nodes
        else:
            is_model = len(stages) == 1 and block.inputs
            steps += (not is_model and _without_session(nodes)) or _pieces(nodes)
    return steps


def _without_session(nodes: list[Node]) -> list[Node | list[Node]] | None:
    """Host steps for a stage that has only a few cheap nodes, besides those that follow from sizes alone.

    Several of the latter make a segment of their own, which runs only for sizes that it has not seen.
    """
    before, sized, after = list[Node](), list[Node](), list[Node]()
    group_of: dict[Value, list[Node]] = {}
    for node in nodes:
        operands = [value for value in node.operands() if not value.is_constant]
        groups = [group_of.get(value, before) for value in operands]
        if _is_repeatable(node) and all(
            group is sized or (group is before and _holds_sizes(value))
            for value, group in zip(operands, groups, strict=True)
        ):
            own = sized
        else:
            own = before if all(group is before for group in groups) else after
        own.append(node)
        group_of.update(dict.fromkeys(node.outputs, own))
    if len(sized) < WORTH_REMEMBERING and len(nodes) <= CHEAPER_ON_HOST and all(map(has_numpy_form, nodes)):
        return [*map(as_host_step, nodes)]
    others = before + after
    if len(others) > CHEAPER_ON_HOST or not all(map(has_numpy_form, others)):
        return None
    return [*map(as_host_step, before), *_pieces(sized), *map(as_host_step, after)]


def _holds_sizes(value: Value) -> bool:
    return value.contents is not None and None not in value.contents


def _is_repeatable(node: Node) -> bool:
    return not node.bodies and (node.effect is Effect.NONE or node.op_type == CHECK)


def follows_from_sizes(segment: Block) -> bool:
    inputs = segment.inputs
    return bool(inputs) and all(map(_holds_sizes, inputs)) and all(map(_is_repeatable, segment.nodes))


class _EffectOrder:
    """Effects keep their order, except that a variable is read as soon as it has its value.

    An update waits for the earlier users of variables' values, since it would have to leave them a copy.
    """

    def __init__(self) -> None:
        self._last = 0
        self._written: dict[object, int] = {}  # by variable, and under None for steps that may write any
        self._read_values: set[Value] = set()
        self._last_use = 0  # of one of these

    def earliest(self, node: Node) -> int:
        if node.effect is Effect.READS and "variable" in node.attrs:
            return max(self._written.get(node.attrs["variable"], 0), self._written.get(None, 0))
        is_update = any(inner.op_type in (UPDATE, DEFERRED) for inner in walk([node]))
        return max(self._last, self._last_use) if is_update else self._last

    def place(self, node: Node, stage: int) -> None:
        if self._read_values and not self._read_values.isdisjoint(node.operands()):
            self._last_use = max(self._last_use, stage)
        if node.effect is Effect.NONE:
            return
        if "variable" in node.attrs:
            self._read_values.update(node.outputs)
        self._last = max(self._last, stage)
        if node.effect is Effect.WRITES and node.op_type != CHECK:
            self._written[node.attrs.get("variable")] = stage


def _pieces(nodes: list[Node]) -> Iterator[list[Node]]:
    start = size = 0
    for end, node in enumerate(nodes, 1):
        size += sum(1 for _ in walk([node])) if node.bodies else 1
        if size >= MAX_SEGMENT_NODES or end == len(nodes):
            yield nodes[start:end]
            start, size = end, 0


def _moves_pooled_values(node: Node, ready: dict[Value, int]) -> bool:
    """Whether it moves strings or the like that the host has. A segment would copy each of them twice."""
    moved = node.inputs[1:2] if node.op_type == CHECK else node.inputs if is_move(node) else []
    pooled = [value for value in moved if value is not None and value.dtype in POOLED]
    return bool(pooled) and not any(ready.get(value, 0) % 2 for value in pooled)


def constant_nodes(nodes: list[Node]) -> list[Node]:
    """The nodes that compute the constants which `nodes` use. ONNX Runtime folds them as it loads."""
    return producers(Block([], nodes).captures(), lambda v: v.array is not None or not v.is_constant)


def segment_block(nodes: list[Node], needed_later: set[Value]) -> Block:
    block = Block([], constant_nodes(nodes) + nodes)
    block.inputs = [value for value in block.captures() if value.array is None]
    block.outputs = [value for node in nodes for value in node.outputs if value in needed_later]

    return block
