"""Turns TF1's Enter, Merge, Switch, NextIteration and Exit frames into loop nodes."""

from collections import defaultdict
from collections.abc import Iterable

from tfthaw.errors import FormatError, LimitError
from tfthaw.graph.control_ops import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES
from tfthaw.graph.nodes import ARGUMENT, LOOP, MAX_NESTING, Graph, Node, Port, enclose, in_order
from tfthaw.graph.op_signatures import standard_signature
from tfthaw.graph.walks import reachable

Frame = tuple[object, ...]  # the names of the enclosing frames, outermost first


def forward_dependencies(node: Node) -> Iterable[Node]:
    """A node's dependencies, less the edges that close a loop."""
    if node.op in MERGES:
        return [other for other in node.dependencies() if other.op not in NEXT_ITERATIONS]
    return node.dependencies()


def structure_frames(graph: Graph) -> None:
    if not any(node.op in ENTERS for node in graph.nodes):
        return
    frames = _frames(graph.nodes)
    # A function lists all its stateful nodes as targets. Those that a loop needs run with that loop.
    needed = reachable([root for root in graph.roots() if not _output_frame(root, frames)], Node.dependencies)
    graph.targets = [node for node in graph.targets if not (_output_frame(node, frames) and node in needed)]
    for root in graph.roots():
        if _output_frame(root, frames):
            raise FormatError(f"'{root.name}' is inside a loop, so it cannot be an output")
    members: dict[Frame, list[Node]] = defaultdict(list)
    for node, frame in frames.items():
        members[frame].append(node)
    for frame in sorted(filter(None, members), key=len, reverse=True):
        _structure_loop(frame, members[frame], frames)
    outermost = [node for node in graph.nodes if not frames[node]]
    graph.nodes = [node for node in in_order(outermost) if node.op != ARGUMENT]


def _output_frame(node: Node, frames: dict[Node, Frame]) -> Frame:
    frame = frames.get(node, ())
    return frame[:-1] if node.op in EXITS else frame


def _frames(nodes: list[Node]) -> dict[Node, Frame]:
    frames: dict[Node, Frame] = {}
    for node in nodes:
        around = {_output_frame(other, frames) for other in forward_dependencies(node)} or {()}
        frame = around.pop()
        if around:
            raise FormatError(f"node '{node.name}' has inputs from different loops")
        if node.op in (*ENTERS, *EXITS, *NEXT_ITERATIONS, "LoopCond") and len(node.inputs) != 1:
            raise FormatError(f"{node.op} node '{node.name}' needs one input")
        frames[node] = (*frame, str(node.attrs.get("frame_name"))) if node.op in ENTERS else frame
        if len(frames[node]) > MAX_NESTING:
            raise LimitError(f"loops are nested more than {MAX_NESTING} deep at node '{node.name}'")
    return frames


def _pass_through(node: Node) -> None:
    node.op = "RefIdentity" if node.op.startswith("Ref") else "Identity"
    node.signature = standard_signature(node.op)
    node.attrs = {"T": node.attrs.get("T")}


def _structure_loop(frame: Frame, members: list[Node], frames: dict[Node, Frame]) -> None:
    conditions = [node for node in members if node.op == "LoopCond"]
    if len(conditions) != 1:
        raise FormatError(f"the loop around node '{members[0].name}' has {len(conditions)} LoopCond nodes")
    (condition,) = conditions
    loop = Node(condition.name.removesuffix("/LoopCond"), LOOP)
    frames[loop] = frame[:-1]

    variables: dict[Node, int] = {}
    next_values = []
    for node in members:
        back_edges = [port for port in node.inputs if port.node.op in NEXT_ITERATIONS]
        if node.op in MERGES and back_edges:
            entries = [port for port in node.inputs if port.node.op in ENTERS]
            if (len(entries), len(node.inputs)) != (1, 2):
                raise FormatError(f"Merge node '{node.name}' needs one Enter and one NextIteration")
            variables[node] = len(variables)
            loop.inputs += entries
            next_values += back_edges
            node.op, node.inputs, node.controls = ARGUMENT, [], []

    exiting: dict[Port, int] = {}
    for node in members:
        if (
            node.op in SWITCHES
            and node.inputs[1:] == [Port(condition, 0)]
            and node.inputs[0].node in variables
        ):
            exiting[Port(node, 0)] = variables[node.inputs[0].node]
            node.forward(node.inputs[0], node.inputs[0])

    for node in members:
        if node.op in EXITS:
            if node.inputs[0] not in exiting:
                raise FormatError(f"Exit node '{node.name}' does not follow its loop's Switch")
            node.forward(Port(loop, exiting[node.inputs[0]]))
            node.controls = []
            frames[node] = frame[:-1]
        elif node.op in ENTERS:
            _pass_through(node)
            frames[node] = frame[:-1]
        elif node.op in NEXT_ITERATIONS:
            _pass_through(node)

    condition.forward(condition.inputs[0])
    loop.bodies = (Graph([*variables], [Port(condition, 0)], []), Graph([*variables], next_values, []))
    for body in loop.bodies:
        loop.controls += enclose(body, lambda node: frames.get(node) == frame)
