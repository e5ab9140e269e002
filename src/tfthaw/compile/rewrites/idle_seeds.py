"""Keras 3 advances a layer's dropout seed in every call, also in inference, where nothing uses it."""

from tfthaw.graph.variables import Variable
from tfthaw.onnx.ir import Block, walk
from tfthaw.onnx.passes import copy_nodes, remove_unused
from tfthaw.ops.state.variables import ASSIGN, READ


def drop_idle_seeds(block: Block, written: set[object]) -> set[Variable]:
    """Remove the updates of seeds that no result depends on, so that the function counts as stateless."""
    seeds = {item for item in written if isinstance(item, Variable) and _is_seed(item)}
    if not seeds:
        return seeds
    copies = {value: value for value in block.inputs}
    nodes = copy_nodes(block.nodes, copies)
    trial = Block(block.inputs, nodes, [copies.get(value, value) for value in block.outputs])
    _drop_assignments(trial, seeds)
    seeds -= {node.attrs["variable"] for node in walk(trial.nodes) if node.op_type == READ}
    _drop_assignments(block, seeds)
    return seeds


def _is_seed(variable: Variable) -> bool:
    return "seed_generator_state" in variable.name and variable.dtype.is_integer and variable.shape == (2,)


def _drop_assignments(block: Block, variables: set[Variable]) -> None:
    for part in (block, *(body for node in walk(block.nodes) for body in node.bodies)):
        part.nodes = [n for n in part.nodes if n.op_type != ASSIGN or n.attrs["variable"] not in variables]
    remove_unused(block)
