"""Where a block could be cut, so that none of its host steps is left."""

from collections.abc import Iterator, Mapping

from tfthaw.compile.export.advice import Fix
from tfthaw.onnx.ir import Block, Node, Value, is_precomputed, producers


def cuts(block: Block, on_host: set[Node], keys: Mapping[Value, list[str]]) -> Iterator[Fix]:
    """`on_host` has the nodes that are or hold host steps, and `keys` the names that feed each input."""
    # Only the outputs of whole TensorFlow nodes have names, so a cut runs between those.
    sources = {node.source for node in on_host}
    steps = {node for node in block.nodes if node.source in sources}
    before = producers([value for node in steps for value in node.outputs], lambda value: value.is_constant)
    found = [_fed_without({*before, *steps}, block, keys), _fed_without(steps, block, keys)]
    for names in sorted(filter(None, found), key=len):
        yield Fix("export what is behind them", {"inputs": tuple(dict.fromkeys(names))})
    if not any(found) and (names := _in_front_of(steps, block)):
        yield Fix("export what is in front of them", {"outputs": tuple(dict.fromkeys(names))})


def _taken_by(node: Node) -> list[Value]:
    return [value for value in Block([], [node], []).captures() if not value.is_constant]


def _can_be_named(value: Value) -> bool:
    return bool(value.tensor and value.dtype.onnx and not value.dtype.is_complex)


def _fed_without(left_out: set[Node], block: Block, keys: Mapping[Value, list[str]]) -> list[str]:
    """The inputs of what remains. A node goes too if it takes what no one could feed."""
    left_out = set(left_out)
    for node in block.nodes:
        if any(value.producer in left_out and not _can_be_named(value) for value in _taken_by(node)):
            left_out.add(node)
    needed = dict.fromkeys(value for value in block.outputs if not value.is_constant)
    remaining = 0
    for node in reversed(block.nodes):
        if node not in left_out and not needed.keys().isdisjoint(node.outputs):
            needed |= dict.fromkeys(_taken_by(node))
            remaining += not is_precomputed(node)
    fed = [value for value in needed if value in keys or value.producer in left_out]
    names = [name for value in fed for name in keys.get(value, [value.tensor])]
    return sorted(names) if remaining and all(names) else []


def _in_front_of(steps: set[Node], block: Block) -> list[str]:
    late, names = set[Value](), []
    for node in block.nodes:
        taken = _taken_by(node)
        if node in steps:
            names += [v.tensor for v in taken if v.producer and v not in late and _can_be_named(v)]
        if node in steps or not late.isdisjoint(taken):
            late.update(node.outputs)
    return names
