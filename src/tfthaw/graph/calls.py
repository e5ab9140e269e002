"""Bounds the work that inlining a graph's calls would take, before any is done."""

from collections.abc import Callable, Iterable, Iterator

from tfthaw.errors import LimitError, UnsupportedError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.graph.nodes import CALLS, MAX_NESTING, Graph, Node

MAX_INLINED_NODES = 2_000_000

_CALLING_OPS = frozenset(
    {*CALLS} | {prefix + op for prefix in ("", "Stateless") for op in ("If", "Case", "While")}
)


def _callees(node: Node) -> Iterator[str]:
    for value in node.attrs.values() if node.op in _CALLING_OPS else ():
        yield from (
            f.name for f in (value if isinstance(value, list) else [value]) if isinstance(f, FunctionRef)
        )


def check_inlining(graph: Graph, function: Callable[[str], Graph]) -> None:
    measured: dict[str, tuple[int, int]] = {}
    callers: list[str] = []

    def measure_function(name: str) -> tuple[int, int]:
        if name in callers:
            raise UnsupportedError(f"the function '{name}' calls itself; recursion is not supported")
        if name not in measured:
            callers.append(name)
            _check_depth(len(callers))
            measured[name] = measure(function(name).nodes)
            callers.pop()
        return measured[name]

    def measure(nodes: Iterable[Node]) -> tuple[int, int]:
        """The number of nodes after inlining, and the depth of nesting."""
        size = depth = 0
        for node in nodes:
            size += 1
            for inner_size, inner_depth in (
                *map(measure_function, _callees(node)),
                *(measure(b.nodes) for b in node.bodies),
            ):
                size, depth = size + inner_size, max(depth, inner_depth + 1)
        _check_depth(depth)
        if size > MAX_INLINED_NODES:
            raise LimitError(
                f"with its functions inlined the graph has more than {MAX_INLINED_NODES:,} nodes"
            )
        return size, depth

    measure(graph.nodes)


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"calls, loops and branches are nested more than {MAX_NESTING} deep")
