"""Finds the faults of a model that only its init op and its shapes show. TensorFlow meets them on loading."""

from collections.abc import Iterator

from tfthaw.compile.compiler import Compiler
from tfthaw.compile.entry import Request
from tfthaw.errors import ExecutionError, FormatError, NotFoundError, TfthawError
from tfthaw.graph.bound_model import BoundModel
from tfthaw.onnx.ir import DEFERRED

# The other errors say what tfthaw cannot do, which is no fault of the model.
_FAULTS = (ExecutionError, FormatError)


def find_defects(model: BoundModel) -> list[str]:
    return list(_defects(Compiler(model)))


def _defects(compiler: Compiler) -> Iterator[str]:
    model = compiler.model
    try:
        compiler.initialize()
        errors = compiler.init_errors
    except TfthawError as error:
        errors = [error]
    for cause in errors:
        if isinstance(cause, _FAULTS) or (isinstance(cause, NotFoundError) and model.file.is_folder):
            yield f"its init op fails: {cause}"
    for name in model.signatures:
        try:
            block = compiler.outline(compiler.entry(Request(name)))
            failing = [node for node in block.nodes if node.op_type == DEFERRED]
            causes = [
                f"{n.source}: {n.attrs['cause']}" for n in failing if isinstance(n.attrs["cause"], _FAULTS)
            ]
        except TfthawError as error:
            causes = [str(error)] if isinstance(error, _FAULTS) else []
        yield from (f"the signature {name!r} fails for every input: {cause}" for cause in causes[:1])
