"""Keras 3 advances a layer's dropout seed in every call, also in inference, where the draws are not used."""

from tfthaw.graph.importer import SEEDING_OP
from tfthaw.graph.variables import Variable
from tfthaw.onnx.ir import ROUTINE, Block, producers, walk
from tfthaw.onnx.passes import copy_block, remove_unused
from tfthaw.ops.state.variables import ASSIGN, READ


def random_seeds(block: Block) -> set[Variable]:
    """The variables that seed a random generator. The block must still have its unused nodes."""
    seeds = [value for node in walk(block.nodes) if node.op_type == SEEDING_OP for value in node.operands()]
    steps = producers(seeds, lambda value: value.is_constant)
    return {node.attrs["variable"] for node in steps if node.op_type == READ}


def needed(block: Block, variables: set[Variable]) -> set[Variable]:
    """Those of the variables that the block reads for anything but their own next values."""
    trial = copy_block(block)
    drop_assignments(trial, variables)
    found = variables & {node.attrs["variable"] for node in walk(trial.nodes) if node.op_type == READ}
    found |= variables & {r for n in walk(trial.nodes) if n.op_type == ROUTINE for r in n.attrs["resources"]}
    return found | needed(block, variables - found) if found else found


def drop_assignments(block: Block, variables: set[Variable]) -> None:
    for part in (block, *(body for node in walk(block.nodes) for body in node.bodies)):
        part.nodes = [n for n in part.nodes if n.op_type != ASSIGN or n.attrs["variable"] not in variables]
    remove_unused(block)
