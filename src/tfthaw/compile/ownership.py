"""Reads now what a function may need later, so that no call depends on the model's files."""

from tfthaw.compile.lowering import Lowering
from tfthaw.errors import UnsupportedError
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.variables import Variable
from tfthaw.onnx.ir import DEFERRED, ROUTINE, Block, walk
from tfthaw.ops.state.variables import ASSIGN
from tfthaw.runtime.resources import Preloaded

_FILE_READERS = frozenset({"ReadFile", "InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})


def reads_assets(lowering: Lowering) -> bool:
    return not _FILE_READERS.isdisjoint(lowering.ops)


def take_ownership(model: BoundModel, block: Block, lowering: Lowering) -> None:
    """Raises if a variable or a forest that the block reads has no value."""
    if any(isinstance(r, Preloaded) and (r.content is None or r in lowering.written) for r in lowering.used):
        raise UnsupportedError("it uses a decision forest that is not loaded by the model's init op alone")
    variables = sorted((item for item in lowering.used if isinstance(item, Variable)), key=lambda v: v.name)
    unset = {variable for variable in variables if not variable.has_value}
    needed = _read_before_assigned(block, unset, lowering) if unset else set()
    for variable in variables:
        if variable in needed or variable not in unset:
            variable.view()
    snapshot = model.file.snapshot
    for asset in model.assets if reads_assets(lowering) else ():
        if asset.path is not None and asset.filename not in model.new_assets and snapshot.has(asset.path):
            snapshot.read(asset.path, keep=True)


def _read_before_assigned(block: Block, variables: set[Variable], lowering: Lowering) -> set[Variable]:
    read, assigned, outermost = set[Variable](), set[Variable](), set(block.nodes)
    is_deferred = False
    for node in walk(block.nodes):
        variable = node.attrs.get("variable")
        if node.op_type in (DEFERRED, ROUTINE):  # the block does not show which variables these read
            is_deferred = True
        elif variable in variables and node.op_type == ASSIGN:
            assigned.add(variable)
        # An init op's branch reads a variable only after asking whether it has a value.
        elif variable in variables and (node in outermost or variable not in lowering.written):
            read |= {variable} - assigned
    return read | (variables - lowering.written) if is_deferred else read
