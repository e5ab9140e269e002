"""Makes a library function of a graph's nodes."""

from collections.abc import Iterable, Sequence

from tfthaw.dtypes import DType
from tfthaw.formats.meta_graphs import node_name, tensor_name
from tfthaw.graph.library import structure
from tfthaw.graph.op_signatures import output_index, standard_signature
from tfthaw.proto import FunctionDef, NodeDef

Typed = Sequence[tuple[str, DType]]  # tensors, by their names in the graph


def make_function(
    name: str, nodes: Iterable[NodeDef], arguments: Typed, results: Typed, effects: Iterable[str] = ()
) -> FunctionDef:
    """`effects` are the nodes that run although no result needs them."""
    function = FunctionDef(
        node_def=nodes, control_ret={f"effect_{n}": node for n, node in enumerate(effects)}
    )
    function.signature.name = name
    function.signature.control_output.extend(sorted(function.control_ret))
    function.signature.is_stateful = True
    inner = {node.name: node for node in function.node_def}
    prefix, spelled = "argument", {}
    while any(node.startswith(prefix) for node in inner):
        prefix += "x"
    for position, (tensor, dtype) in enumerate(arguments):
        spelled[tensor_name(tensor)] = f"{prefix}_{position}"
        function.signature.input_arg.add(name=f"{prefix}_{position}", type=dtype.number)

    def spell(edge: str) -> str:
        if edge.startswith("^"):
            return edge
        return spelled.get(tensor := tensor_name(edge)) or _output(inner[node_name(edge)], tensor)

    for node in function.node_def:
        node.input[:] = [spell(edge) for edge in node.input if edge[0] != "^" or edge[1:] in inner]
    for position, (tensor, dtype) in enumerate(results):
        function.signature.output_arg.add(name=f"result_{position}", type=dtype.number)
        function.ret[f"result_{position}"] = spell(tensor)
    return function


def _output(node: NodeDef, tensor: str) -> str:
    """Inside a function, a tensor is spelled `node:argument:position`."""
    signature, position = standard_signature(node.op), output_index(tensor) or 0
    assert signature is not None
    for argument in signature.outputs:
        if position < (count := argument.count(structure(node, signature))):
            break
        position -= count
    return f"{node.name}:{argument.name}:{position}"
