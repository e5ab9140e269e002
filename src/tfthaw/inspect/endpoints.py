"""A guess at the inputs and outputs of a graph that has no signature."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING, TypedDict

from tfthaw import dtypes
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.shapes import to_shape
from tfthaw.inspect.graph_walk import reachable
from tfthaw.inspect.tensors import Shape

if TYPE_CHECKING:
    from tfthaw.graph.bound_model import BoundModel
    from tfthaw.proto import NodeDef

_SOURCE_OPS = re.compile(r"Placeholder.*|IteratorGetNext.*|QueueDequeue.*")
# Ops that train, save, log or check: whatever they consume may still be a result.
_UPKEEP_OPS = re.compile(
    r"NoOp|Assert|PrintV2|Assign.*|(Resource)?(Sparse)?Apply.*|(Resource)?Scatter(?!Nd$).*|Save.*|Restore.*"
    r"|MergeV2Checkpoints|.*Summary(V2)?|Initialize.*|LookupTable(Import|Insert).*|Queue(Enqueue|Close|Size).*"
    r"|MakeIterator|IsVariableInitialized|VarIsInitializedOp|ControlTrigger"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
_SAVER_SCOPE = re.compile(r"save(_\d+)?/")
_BRANCH_PIVOT = re.compile(r"/(switch_[tf]|pred_id)$")
_BY_PRODUCT_OPS = ("Switch", "Exit", "Shape", "Const", "ReadVariableOp")
_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


class Endpoint(TypedDict):
    tensor: str
    op: str
    dtype: str | None
    shape: Shape


def likely_endpoints(model: BoundModel) -> tuple[list[Endpoint], list[Endpoint]]:
    """The outputs are the last nodes of the forward pass, and the inputs are what those need."""
    graph = model.meta_graph.graph_def
    nodes = {node.name: node for node in graph.node}
    needs = {name: list(map(node_name, node.input)) for name, node in nodes.items()}
    consumers: defaultdict[str, list[str]] = defaultdict(list)
    for name, node in nodes.items():
        for tensor in node.input:
            consumers[node_name(tensor) if tensor[:1] != "^" else tensor].append(name)

    upkeep = {name for name, node in nodes.items() if _UPKEEP_OPS.fullmatch(node.op)}
    if any("Apply" in nodes[name].op for name in upkeep):  # without an optimizer, a gradient may be a result
        upkeep |= reachable(filter(_GRADIENT_SCOPE.search, nodes), consumers)
    fed_by_loader = {node_name(model.meta_graph.saver_def.filename_tensor_name)}
    fed_by_loader |= {node_name(asset.tensor) for asset in model.assets}
    upkeep.update(filter(_SAVER_SCOPE.match, nodes))
    sources = [
        name
        for name, node in nodes.items()
        if _SOURCE_OPS.fullmatch(node.op) and name not in fed_by_loader and name not in upkeep
    ]
    ends = [
        name
        for name in nodes
        if name not in upkeep
        and upkeep.issuperset(consumers.get(name, ()))
        and upkeep.issuperset(consumers.get(f"^{name}", ()))
        and not _BRANCH_PIVOT.search(name)
    ]
    fed = reachable(sources, consumers).difference(sources)
    outputs = [name for name in ends if name in fed] or [name for name in ends if name not in consumers]
    outputs = [name for name in outputs if nodes[name].op not in _BY_PRODUCT_OPS] or outputs
    needed = reachable(outputs, needs)
    is_old = graph.versions.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
    return (
        [_endpoint(nodes[name], is_old) for name in sources if name in needed],
        [_endpoint(nodes[name], is_old) for name in outputs],
    )


def _endpoint(node: NodeDef, is_old: bool) -> Endpoint:
    attrs, dtype, shape = node.attr, None, None
    if "_output_shapes" in attrs and attrs["_output_shapes"].list.shape:
        shape = to_shape(attrs["_output_shapes"].list.shape[0])
    if node.op.startswith("Placeholder"):
        if "dtype" in attrs:
            dtype = dtypes.from_number(attrs["dtype"].type).name
        if "shape" in attrs:
            shape = to_shape(attrs["shape"].shape)
        if shape == () and is_old and node.op == "Placeholder":
            shape = None
    return Endpoint(tensor=f"{node.name}:0", op=node.op, dtype=dtype, shape=shape)
