"""Gives each replica of a TPU computation its own copy of the nodes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from tfthaw.errors import FormatError
from tfthaw.graph.calls import check_growth
from tfthaw.graph.control_ops import ENTERS
from tfthaw.graph.nodes import Node, Port
from tfthaw.proto import NodeDef

_CLUSTER = "_tpu_replicate"  # the attribute that names the computation which a node is part of


def copy_for_replicas(nodes: list[Node], node_defs: Mapping[str, NodeDef]) -> list[Node]:
    """Returns the new nodes. The first replica keeps those that are there."""
    outputs = [n for n in nodes if n.op == "TPUReplicatedOutput" and n.attrs.get("num_replicas", 1) != 1]
    clusters: dict[bytes, set[Node]] = defaultdict(set)
    for node in nodes if outputs else ():
        if node.name in node_defs and _CLUSTER in node_defs[node.name].attr:
            clusters[node_defs[node.name].attr[_CLUSTER].s].add(node)
    added: list[Node] = []
    for members in clusters.values():
        ends = [node for node in outputs if len(node.inputs) == 1 and node.inputs[0].node in members]
        count = max((node.attrs["num_replicas"] for node in ends), default=1)
        check_growth(len(nodes), len(added) + count * len(members))
        ordered = [node for node in nodes if node in members]
        replicas = [_replica(ordered, number) for number in range(1, count)]
        for node in ends:
            (port,) = node.inputs
            node.forward(port, *(Port(copies[port.node], port.output) for copies in replicas))
        added += [node for copies in replicas for node in copies.values()]
    return added


def _replica(members: list[Node], number: int) -> dict[Node, Node]:
    copies = {node: replace(node, name=f"{node.name}/replica_{number}") for node in members}

    def own(port: Port) -> Port:
        source = port.node
        if source.op != "TPUReplicatedInput" or source.attrs["is_packed"]:
            return Port(copies.get(source, source), port.output)
        if number >= len(source.inputs):
            raise FormatError(f"TPUReplicatedInput node '{source.name}' has no input for replica {number}")
        return source.inputs[number]

    for node in copies.values():
        node.inputs = [own(port) for port in node.inputs]
        node.controls = [copies.get(other, other) for other in node.controls]
        if node.op in ENTERS:
            node.attrs = {**node.attrs, "frame_name": b"%a/%d" % (node.attrs.get("frame_name"), number)}
    return copies
