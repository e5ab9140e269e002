"""A TensorFlow graph with its edges resolved."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfthaw.errors import FormatError
from tfthaw.graph.control_ops import CALL_OPS
from tfthaw.graph.op_signatures import OpSignature

MAX_NESTING = 48  # of calls, loops and branches

# Ops of our own. No file can hold them, since TensorFlow's op names have no dot.
ARGUMENT = "tfthaw.Argument"  # an input of its graph
CALL = "tfthaw.Call"  # calls the function attrs["f"]
FORWARD = "tfthaw.Forward"  # passes on its inputs as they are
LOOP = "tfthaw.Loop"  # inputs: the first values; bodies: the condition and the step
BRANCHES = "tfthaw.Branches"  # input: a boolean or an index; bodies: one for each of its values
REQUIRE_BRANCH = "tfthaw.RequireBranch"  # fails unless its input selects attrs["branch"]

CALLS = (CALL, *CALL_OPS, "BatchFunction", "TPUPartitionedCall")


class Port(NamedTuple):
    node: "Node"
    output: int


@dataclass(slots=True, eq=False, repr=False)
class Node:
    name: str
    op: str
    inputs: list[Port] = field(default_factory=list)
    controls: list["Node"] = field(default_factory=list)  # these run first; so does all that `bodies` use
    attrs: dict[str, Any] = field(default_factory=dict)  # with the defaults filled in
    signature: OpSignature | None = None
    bodies: tuple["Graph", ...] = ()

    def dependencies(self) -> Iterator["Node"]:
        for port in self.inputs:
            yield port.node
        yield from self.controls

    def forward(self, *ports: Port) -> None:
        """Turn this node into one that passes on `ports`, so that its consumers need no change."""
        self.op, self.inputs, self.signature = FORWARD, list(ports), None

    def __repr__(self) -> str:
        return f"<{self.op} {self.name!r}>"


@dataclass(slots=True, eq=False, repr=False)
class Graph:
    inputs: list[Node]
    outputs: list[Port]
    targets: list[Node]  # run for their effects
    nodes: list[Node] = field(default_factory=list)  # each after those that it depends on; no inputs

    def roots(self) -> list[Node]:
        return [*(port.node for port in self.outputs), *self.targets]


def in_order(
    roots: Iterable[Node], dependencies: Callable[[Node], Iterable[Node]] = Node.dependencies
) -> list[Node]:
    """`roots` and all that they depend on, each after its dependencies."""
    finished: dict[Node, None] = {}
    for root in roots:
        if root in finished:
            continue
        path = {root: iter(dependencies(root))}
        while path:
            node = next(reversed(path))
            for dependency in path[node]:
                if dependency in path:
                    raise FormatError(f"the graph has a cycle through node '{dependency.name}'")
                if dependency not in finished:
                    path[dependency] = iter(dependencies(dependency))
                    break
            else:
                path.popitem()
                finished[node] = None
    return list(finished)


def enclose(graph: Graph, is_inside: Callable[[Node], bool]) -> list[Node]:
    """Fill in the nodes of a nested graph. Returns the outer nodes that it uses."""
    ordered = in_order(graph.roots(), lambda node: node.dependencies() if is_inside(node) else ())
    graph.nodes = [node for node in ordered if is_inside(node) and node.op != ARGUMENT]
    return [node for node in ordered if not is_inside(node)]
