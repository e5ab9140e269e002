"""Bounds the work that inlining a graph's calls would take, before any is done."""

from collections.abc import Callable, Iterable, Iterator

from tfthaw.errors import LimitError, UnsupportedError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.graph.control_ops import BRANCH_OPS, LOOP_OPS
from tfthaw.graph.nodes import CALLS, MAX_NESTING, Graph, Node

MAX_INLINED_NODES = 2_000_000
# Within that, a graph may grow to this size plus so many times its own. A cell that is unrolled grows less.
FREE_INLINED_NODES = 10_000
MAX_INLINED_GROWTH = 200

_CALLING_OPS = frozenset((*CALLS, *BRANCH_OPS, *LOOP_OPS))


def _callees(node: Node) -> Iterator[str]:
    for value in node.attrs.values() if node.op in _CALLING_OPS or "Dataset" in node.op else ():
        yield from (
            f.name for f in (value if isinstance(value, list) else [value]) if isinstance(f, FunctionRef)
        )


def check_growth(written: int, inlined: int) -> None:
    """Both count nodes: as the file has them, and with a copy of each function for each call."""
    limit = min(MAX_INLINED_NODES, FREE_INLINED_NODES + MAX_INLINED_GROWTH * written)
    if inlined > limit:
        raise LimitError(
            f"with its functions inlined, a graph of {written:,} nodes grows to {inlined:,} tensors; the "
            f"limit is {limit:,}. Check where the model came from."
        )


def _tensor_count(node: Node) -> int:
    """An attribute such as `num_split` makes as much work as that many nodes."""
    count = 1
    for argument in node.signature.outputs if node.signature else ():
        if argument.number_attr and isinstance(listed := node.attrs.get(argument.number_attr), int):
            count += max(listed, 0)
    return count


def check_inlining(graph: Graph, function: Callable[[str], Graph]) -> None:
    meter = _InliningMeter(function)
    inlined, _ = meter.measure(graph.nodes)
    check_growth(meter.written, inlined)


class _InliningMeter:
    def __init__(self, function: Callable[[str], Graph]) -> None:
        self.written = 0
        self._function = function
        self._measured: dict[str, tuple[int, int]] = {}
        self._callers: list[str] = []

    def measure(self, nodes: Iterable[Node]) -> tuple[int, int]:
        """The number of nodes after inlining, and the depth of nesting."""
        size = depth = 0
        for node in nodes:
            self.written += 1
            size += _tensor_count(node)
            inner = [*map(self._measure_call, _callees(node)), *(self.measure(b.nodes) for b in node.bodies)]
            for inner_size, inner_depth in inner:
                levels = max(1, (len(inner) - 1).bit_length())  # a choice among many is made by halving
                size, depth = size + inner_size, max(depth, inner_depth + levels)
        _check_depth(depth)
        return size, depth

    def _measure_call(self, name: str) -> tuple[int, int]:
        if name in self._callers:
            raise UnsupportedError(f"the function '{name}' calls itself; recursion is not supported")
        if name not in self._measured:
            self._callers.append(name)
            _check_depth(len(self._callers))
            self._measured[name] = self.measure(self._function(name).nodes)
            self._callers.pop()
        return self._measured[name]


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"calls, loops and branches are nested more than {MAX_NESTING} deep")
