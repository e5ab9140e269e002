"""What every pass over a block builds on: replacing nodes, and dropping those that nothing needs."""

from collections import Counter
from collections.abc import Callable, Sequence

from tfthaw.onnx.builder import building, current
from tfthaw.onnx.ir import Block, Effect, Node, Value, strongest_effect, walk
from tfthaw.onnx.matching import NoMatchError

Rule = Callable[[Node], Value | Sequence[Value] | None]


def rewrite(block: Block, rule: Rule, replaced: dict[Value, Value] | None = None) -> None:
    """Offer each node to `rule`, which may emit and return values to stand for the node's outputs.

    It keeps the node by returning None or raising NoMatchError.
    Bodies come before their node, and a node's inputs already lead to what replaced their producers.
    """
    replaced = {} if replaced is None else replaced
    nodes, block.nodes = block.nodes, []
    with building(block):
        builder = current()
        for node in nodes:
            if replaced:
                node.inputs = [None if value is None else replaced.get(value, value) for value in node.inputs]
            for body in node.bodies:
                rewrite(body, rule, replaced)
            builder.source = node.source
            try:
                result = rule(node)
            except NoMatchError:
                result = None
            if result is None:
                block.nodes.append(node)
                continue
            for old, new in zip(node.outputs, [result] if isinstance(result, Value) else result, strict=True):
                if new.shape is None and new.producer is not None:
                    new.shape = old.shape
                new.tensor = new.tensor or old.tensor
                replaced[old] = new
    block.outputs = [replaced.get(value, value) for value in block.outputs]


def each_node(rule: Rule) -> Callable[[Block], None]:
    return lambda block: rewrite(block, rule)


def use_counts(block: Block) -> Counter[Value]:
    counts = Counter(block.outputs)
    for node in walk(block.nodes):
        counts.update(value for value in node.inputs if value is not None)
        for body in node.bodies:
            counts.update(body.outputs)
    return counts


def remove_unused(block: Block) -> None:
    """Drop the nodes, branch outputs and loop values that neither an output nor an effect depends on."""
    needs: dict[Value | Node, list[Value | Node]] = {}
    pending: list[Value | Node] = [*block.outputs]
    for node in reversed(list(walk(block.nodes))):
        if node.bodies:
            node.effect = strongest_effect(node.bodies)  # a pass may have changed what is inside
            needs.update(_control_needs(node))
        if node.effect is Effect.WRITES:
            pending.append(node)
    live: set[Value | Node] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if item in needs:
            pending += needs[item]
        elif isinstance(item, Node):
            pending += [value for value in item.inputs if value is not None]
        elif item.producer is not None and item.array is None:
            pending.append(item.producer)
    _sweep(block, live)


def _control_needs(node: Node) -> dict[Value | Node, list[Value | Node]]:
    needs: dict[Value | Node, list[Value | Node]]
    if node.op_type == "If":
        needs = {out: [node, *(b.outputs[i] for b in node.bodies)] for i, out in enumerate(node.outputs)}
        return {**needs, node: [value for value in node.inputs if value is not None]}
    (body,) = node.bodies
    needs = {node: [body.outputs[0], *(value for value in node.inputs[:2] if value is not None)]}
    for position, output in enumerate(node.outputs):
        needs[output] = [node, body.outputs[1 + position]]
    for position, (carried, first) in enumerate(zip(body.inputs[2:], node.inputs[2:], strict=True)):
        assert first is not None
        needs[node.outputs[position]].append(carried)
        needs[carried] = [first, node.outputs[position]]
    return needs


def _sweep(block: Block, live: set[Value | Node]) -> None:
    block.nodes = [node for node in block.nodes if node in live]
    for node in block.nodes:
        if not node.bodies:
            continue
        kept = [position for position, output in enumerate(node.outputs) if output in live]
        node.outputs = [node.outputs[position] for position in kept]
        for body in node.bodies:
            if node.op_type == "If":
                body.outputs = [body.outputs[position] for position in kept]
            else:
                carried = [2 + position for position in kept if 2 + position < len(node.inputs)]
                node.inputs = [node.inputs[position] for position in (0, 1, *carried)]
                body.inputs = [body.inputs[position] for position in (0, 1, *carried)]
                body.outputs = [body.outputs[0], *(body.outputs[1 + position] for position in kept)]
            _sweep(body, live)


def copy_block(block: Block, copies: dict[Value, Value] | None = None) -> Block:
    """A copy that a pass may change. It shares the inputs that have no stand-in among the `copies`."""
    copies = {} if copies is None else copies
    inputs = [copies.get(value, value) for value in block.inputs]
    nodes = copy_nodes(block.nodes, copies)
    return Block(inputs, nodes, [copies.get(value, value) for value in block.outputs])


def copy_nodes(nodes: Sequence[Node], copies: dict[Value, Value]) -> list[Node]:
    """Copies that a pass may change. `copies` maps values to their stand-ins, and gains the new ones."""

    def fresh(value: Value) -> Value:
        copy = copies[value] = Value(value.dtype, value.shape)
        copy.is_constant, copy.contents, copy.note = value.is_constant, value.contents, value.note
        return copy

    def copy_body(body: Block) -> Block:
        for value in body.inputs:
            fresh(value)
        return copy_block(body, copies)

    result = []
    for node in nodes:
        inputs = [None if value is None else copies.get(value, value) for value in node.inputs]
        bodies = tuple(map(copy_body, node.bodies))
        outputs = [fresh(value) for value in node.outputs]
        copy = Node(
            node.op_type,
            inputs,
            outputs,
            node.source,
            node.attrs,
            bodies,
            node.kernel,
            node.export,
            node.effect,
        )
        for value in outputs:
            value.producer = copy
        result.append(copy)
    return result
