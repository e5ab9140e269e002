"""A guess at the inputs and outputs of a graph that has no signature."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, NotRequired, TypedDict

from tfthaw import dtypes
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.shapes import Shape, to_shape
from tfthaw.graph.control_ops import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES
from tfthaw.graph.library import Library
from tfthaw.graph.variable_binding import VARIABLE_OPS
from tfthaw.graph.walks import reachable

if TYPE_CHECKING:
    from tfthaw.graph.bound_model import BoundModel
    from tfthaw.proto import NodeDef

Edges = Mapping[str, list[str]]

SOURCE_OPS = re.compile(r"Placeholder.*|IteratorGetNext.*|QueueDequeue.*")
# Ops that train, save, log or check: whatever they consume may still be a result.
_UPKEEP_OPS = re.compile(
    r"NoOp|Assert|PrintV2|Assign.*|(Resource)?(Sparse)?Apply.*|(Resource)?Scatter(?!Nd$).*|Save.*|Restore.*"
    r"|MergeV2Checkpoints|.*Summary(V2)?|Initialize.*|LookupTable(Import|Insert).*|Queue(Enqueue|Close|Size).*"
    r"|MakeIterator|IteratorToStringHandle|IsVariableInitialized|VarIsInitializedOp|ControlTrigger"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
_OPTIMIZER_OPS = re.compile(r"(Resource)?(Sparse)?Apply")
_LAYER_OPS = re.compile(r"Mul|Conv|Gather|BatchNorm")
_LOSS_SCOPE = re.compile(r"cross_entropy\w*/|logistic_loss/")
_SAVER_SCOPE = re.compile(r"save(_\d+)?/")
_BRANCH_PIVOT = re.compile(r"/(switch_[tf]|pred_id)$")
_BY_PRODUCT_OPS = ("Switch", "Exit", "Shape", "Const", "ReadVariableOp")


class Endpoint(TypedDict):
    tensor: str
    op: str
    dtype: str | None
    shape: Shape
    runs: NotRequired[bool]  # of an output, once `show` has tried it


def likely_endpoints(model: BoundModel) -> tuple[list[Endpoint], list[Endpoint]]:
    """The outputs are the last nodes of the forward pass, and the inputs are what those need."""
    graph = model.meta_graph.graph_def
    nodes = {node.name: node for node in graph.node}
    needs = {name: list(map(node_name, node.input)) for name, node in nodes.items()}
    consumers: defaultdict[str, list[str]] = defaultdict(list)
    for name, node in nodes.items():
        for tensor in node.input:
            consumers[node_name(tensor) if tensor[:1] != "^" else tensor].append(name)

    upkeep = {
        name for name, node in nodes.items() if _UPKEEP_OPS.fullmatch(node.op) or _SAVER_SCOPE.match(name)
    }
    upkeep |= {node_name(model.meta_graph.saver_def.filename_tensor_name)}
    upkeep |= {node_name(asset.tensor) for asset in model.assets}
    sources = [name for name, node in nodes.items() if SOURCE_OPS.fullmatch(node.op) and name not in upkeep]
    if any(_OPTIMIZER_OPS.match(node.op) for node in nodes.values()):  # otherwise a gradient may be a result
        upkeep |= reachable(filter(_GRADIENT_SCOPE.search, nodes), consumers.get)
        upkeep |= _loss_nodes(nodes, needs, consumers, sources, upkeep)
    ends = [
        name
        for name in nodes
        if name not in upkeep
        and upkeep.issuperset(consumers.get(name, ()))
        and upkeep.issuperset(consumers.get(f"^{name}", ()))
        and not _BRANCH_PIVOT.search(name)
    ]
    # What removed assertions and gradients have left in a loop or branch cannot be fetched.
    enclosed = _enclosed(nodes, needs) if any(node.op in SWITCHES for node in nodes.values()) else set()
    ends = [name for name in ends if name not in enclosed] or ends
    fed = reachable(sources, consumers.get).difference(sources)
    outputs = [name for name in ends if name in fed] or [name for name in ends if name not in consumers]
    unchecked = [
        name for name in outputs if {nodes[user].op for user in consumers.get(name, ())} != {"Assert"}
    ]
    outputs = unchecked or outputs
    outputs.sort(key=_depth)  # people name their results at the top level
    outputs = [name for name in outputs if nodes[name].op not in _BY_PRODUCT_OPS] or [
        name for name in outputs if _depth(name) == _depth(outputs[0])
    ]
    needed = reachable(outputs, (needs | {name: [] for name in sources}).get)
    # An input pipeline hands out several tensors from one node.
    ports: dict[str, set[str]] = {name: set() for name in sources}
    for name in needed.intersection(nodes).difference(sources):
        for source, _, port in (tensor.partition(":") for tensor in nodes[name].input):
            if source in ports:
                ports[source].add(port or "0")
    is_old = Library(model.meta_graph).predates_scalar_placeholders
    return (
        [_endpoint(nodes[name], port, is_old) for name in sources for port in sorted(ports[name])],
        [_endpoint(nodes[name], "0", is_old) for name in outputs],
    )


def _enclosed(nodes: Mapping[str, NodeDef], needs: Edges) -> set[str]:
    """The nodes inside a TF1 loop or branch. A loop's Switch and Merge are told apart by its LoopCond."""
    users: defaultdict[str, list[str]] = defaultdict(list)
    for name, sources in needs.items():
        for source in sources:
            users[source].append(name)

    def step(node: NodeDef) -> int:
        ops = {nodes[source].op for source in needs[node.name] if source in nodes}
        if node.op in SWITCHES or node.op in MERGES:
            return 0 if ops & {"LoopCond", *NEXT_ITERATIONS} else 1 if node.op in SWITCHES else -1
        return (node.op in ENTERS) - (node.op in EXITS)

    waiting = {
        name: sum(source in nodes and nodes[source].op not in NEXT_ITERATIONS for source in sources)
        for name, sources in needs.items()
    }
    depths: dict[str, int] = {}
    ready = [name for name, count in waiting.items() if not count]
    for name in ready:
        depths[name] = max((depths.get(source, 0) for source in needs[name]), default=0) + step(nodes[name])
        for user in () if nodes[name].op in NEXT_ITERATIONS else users[name]:
            waiting[user] -= 1
            ready += [user] * (not waiting[user])
    return {name for name, depth in depths.items() if depth > 0}


def _depth(name: str) -> int:
    return name.count("/")


def _loss_nodes(
    nodes: Mapping[str, NodeDef], needs: Edges, consumers: Edges, sources: list[str], upkeep: set[str]
) -> set[str]:
    """What depends on the labels, which are the inputs that never meet a weight."""
    fed = reachable(sources, consumers.get)
    weights = (
        reachable([name for name, node in nodes.items() if node.op in VARIABLE_OPS], consumers.get) - fed
    )
    layers = [
        name
        for name in fed - upkeep
        if _LAYER_OPS.search(nodes[name].op) and weights.intersection(needs[name])
    ]
    labels = set(sources) - reachable(layers, needs.get) if layers else set()
    return reachable([*labels, *filter(_LOSS_SCOPE.search, nodes)], consumers.get)


def _endpoint(node: NodeDef, port: str, is_old: bool) -> Endpoint:
    attrs, dtype, shape = node.attr, None, None
    if "_output_shapes" in attrs:
        shapes = enumerate(attrs["_output_shapes"].list.shape)
        shape = next((to_shape(item) for number, item in shapes if str(number) == port), None)
    if node.op.startswith("Placeholder"):
        if "dtype" in attrs:
            dtype = dtypes.from_number(attrs["dtype"].type).name
        if "shape" in attrs:
            shape = to_shape(attrs["shape"].shape)
        if shape == () and is_old and node.op == "Placeholder":
            shape = None
    return Endpoint(tensor=f"{node.name}:{port}", op=node.op, dtype=dtype, shape=shape)
