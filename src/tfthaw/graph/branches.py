"""Turns TF1's Switch and Merge nodes into branch nodes.

TensorFlow marks one output of a Switch as dead, skips whatever depends on a dead tensor, and lets a
Merge pass on the input that is alive. Here each node gets the conditions under which it is alive, and
the nodes between the Switches and Merges of one predicate become the bodies of one node.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tfthaw import dtypes
from tfthaw.errors import FormatError, LimitError, UnsupportedError
from tfthaw.graph.control_ops import MERGES, SWITCHES
from tfthaw.graph.nodes import (
    ARGUMENT,
    BRANCHES,
    LOOP,
    MAX_NESTING,
    REQUIRE_BRANCH,
    Graph,
    Node,
    Port,
    enclose,
    in_order,
)
from tfthaw.graph.op_signatures import standard_signature
from tfthaw.graph.walks import reachable

Conditions = frozenset[tuple[Port, int]]  # predicates, each with the branch that it must select
ALWAYS: Conditions = frozenset()


def structure_branches(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op == LOOP:
            for body in node.bodies:
                structure_branches(body)
    if any(node.op in SWITCHES or node.op in MERGES for node in graph.nodes):
        _Structuring(graph).run()


def _predicate(switch: Node) -> Port:
    if len(switch.inputs) != 2:
        raise FormatError(f"{switch.op} node '{switch.name}' needs two inputs")
    port = switch.inputs[1]
    # Skipping stops at a ref variable, which may change between two reads.
    while port.node.op == "Identity" and port.node.inputs and not _is_ref(port.node.inputs[0].node):
        port = port.node.inputs[0]
    return port


def _is_ref(node: Node) -> bool:
    return node.signature is not None and any(output.is_ref for output in node.signature.outputs)


def _index(merge: Node, position: int) -> Node:
    attrs = {"value": np.array(position, np.int32), "dtype": dtypes.int32}
    return Node(f"{merge.name}/value_index", "Const", attrs=attrs, signature=standard_signature("Const"))


class _Structuring:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._alive: dict[Node, Conditions] = {}
        self._predicates: dict[Node, Port] = {}
        self._merge_indices: dict[Node, list[Port]] = {}

    def run(self) -> None:
        graph = self._graph
        merges: dict[tuple[Conditions, Port], list[Node]] = defaultdict(list)
        pending, graph.nodes = graph.nodes[::-1], []
        while pending:
            node = pending.pop()
            if node.op in MERGES and (inner := self._nested_merges(node)):
                pending += [node, *inner]
                continue
            graph.nodes.append(node)
            if node.op in SWITCHES:
                self._predicates[node] = _predicate(node)
            if node.op in MERGES and (predicate := self._resolve_merge(node)):
                merges[self._alive[node], predicate].append(node)
            else:
                ports = map(self._conditions, node.inputs)
                self._alive[node] = ALWAYS.union(*ports, *(self._alive.get(c, ALWAYS) for c in node.controls))
            if len(self._alive[node]) > MAX_NESTING:
                raise LimitError(f"branches are nested more than {MAX_NESTING} deep at node '{node.name}'")

        self._leave_targets_to_their_branches()
        for (_, predicate), group in sorted(merges.items(), key=lambda item: -len(item[0][0])):
            for connected in self._connected(group, predicate):
                self._structure(connected, predicate)

        for port in graph.outputs:
            for predicate, branch in self._conditions(port):
                graph.targets.append(
                    Node(port.node.name, REQUIRE_BRANCH, [predicate], attrs={"branch": branch})
                )
        always = [node for node in graph.nodes if not self._alive[node]]
        ordered = in_order([*always, *graph.roots()], lambda n: n.dependencies() if n in self._alive else ())
        checks = [node for node in graph.targets if node.op == REQUIRE_BRANCH]
        graph.nodes = [node for node in ordered if node in self._alive and node.op != ARGUMENT] + checks

    def _leave_targets_to_their_branches(self) -> None:
        """A function lists all its stateful nodes as targets, but those in a branch run only with it."""
        graph = self._graph
        inside = [node for node in graph.targets if self._alive.get(node)]
        graph.targets = [node for node in graph.targets if not self._alive.get(node)]
        needed = reachable(graph.roots(), Node.dependencies) if inside else ()
        if loose := [node for node in inside if node not in needed]:
            raise UnsupportedError(f"node '{loose[0].name}' is inside a branch, and no Merge waits for it")

    def _conditions(self, port: Port) -> Conditions:
        conditions = self._alive.get(port.node, ALWAYS)
        if port.node in self._predicates:
            return conditions | {(self._predicates[port.node], port.output)}
        return conditions

    def _nested_merges(self, merge: Node) -> list[Node]:
        """Where several inputs lie in one branch of a predicate, give them a Merge of their own."""
        inputs = {port: self._conditions(port) for port in merge.inputs}
        for predicate, _ in next(iter(inputs.values()), ALWAYS):
            groups: dict[int | None, list[int]] = defaultdict(list)
            for position, port in enumerate(merge.inputs):
                groups[self._branch_of(inputs[port], predicate)].append(position)
            if None in groups or not 1 < len(groups) < len(merge.inputs):
                continue
            indices = self._indices(merge)
            inner = [
                replace(merge, inputs=[merge.inputs[i] for i in group], controls=[])
                for group in groups.values()
            ]
            for node, group in zip(inner, groups.values(), strict=True):
                self._merge_indices[node] = [indices[i] for i in group]
            merge.inputs = [Port(node, 0) for node in inner]
            self._merge_indices[merge] = [Port(node, 1) for node in inner]
            return inner
        return []

    def _indices(self, merge: Node) -> list[Port]:
        """What the Merge's second output is, for each of its inputs."""
        if merge not in self._merge_indices:
            self._merge_indices[merge] = [Port(_index(merge, i), 0) for i in range(len(merge.inputs))]
            for index, port in zip(self._merge_indices[merge], merge.inputs, strict=True):
                self._alive[index.node] = self._conditions(port)
        return self._merge_indices[merge]

    def _resolve_merge(self, merge: Node) -> Port | None:
        """The predicate that chooses between the inputs, if one does."""
        inputs = [self._conditions(port) for port in merge.inputs]
        if not inputs:
            raise FormatError(f"Merge node '{merge.name}' has no inputs")
        shared = frozenset.intersection(*inputs)
        own = [conditions - shared for conditions in inputs]
        if not any(own):  # all are alive together, and TensorFlow takes whichever comes first
            merge.forward(merge.inputs[0], self._indices(merge)[0])
            return None
        choices = sorted((branch for conditions in own for _, branch in conditions))
        predicates = {predicate for conditions in own for predicate, _ in conditions}
        if len(predicates) != 1 or not all(own) or choices != list(range(len(own))):
            return None  # it stays a Merge, which is refused by name
        self._alive[merge] = shared
        return predicates.pop()

    def _branch_of(self, conditions: Conditions, predicate: Port) -> int | None:
        return next((branch for other, branch in conditions if other == predicate), None)

    def _connected(self, merges: list[Node], predicate: Port) -> list[list[Node]]:
        """Split Merges by the nodes that they share: one predicate may serve many conditionals in a row."""
        neighbours: dict[Node, list[Node]] = defaultdict(list)
        pending = list(merges)
        while pending:
            node = pending.pop()
            for other in node.dependencies():
                if self._branch_of(self._alive.get(other, ALWAYS), predicate) is not None:
                    if other not in neighbours:
                        pending.append(other)
                    neighbours[node].append(other)
                    neighbours[other].append(node)
        group_of: dict[Node, list[Node]] = {}
        groups = []
        for merge in merges:
            if merge not in group_of:
                groups.append(group_of.setdefault(merge, []))
                pending = [merge]
                while pending:
                    fresh = [other for other in neighbours[pending.pop()] if other not in group_of]
                    group_of.update(dict.fromkeys(fresh, groups[-1]))
                    pending += fresh
            group_of[merge].append(merge)
        return groups

    def _structure(self, merges: list[Node], predicate: Port) -> None:
        outside = self._alive[merges[0]]
        bodies = tuple(Graph([], [], []) for _ in merges[0].inputs)
        node = Node(merges[0].name.rpartition("/")[0] or merges[0].name, BRANCHES, [predicate], bodies=bodies)
        self._alive[node] = outside
        for position, merge in enumerate(merges):
            if len(merge.inputs) != len(bodies):
                raise FormatError(f"Merge node '{merge.name}' lacks an input for one of its branches")
            for port, index in zip(merge.inputs, self._indices(merge), strict=True):
                branch = self._branch_of(self._conditions(port), predicate)
                assert branch is not None
                bodies[branch].outputs += [port, index]
            for control in merge.controls:
                branch = self._branch_of(self._alive.get(control, ALWAYS), predicate)
                (node.controls if branch is None else bodies[branch].targets).append(control)
            merge.forward(Port(node, 2 * position), Port(node, 2 * position + 1))
            merge.controls = []
        for body in bodies:
            node.controls += enclose(
                body, lambda other: self._branch_of(self._alive.get(other, ALWAYS), predicate) is not None
            )
