"""The shapes of a new node's outputs, from the same function that will compile it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from tfthaw.compile.sizes import evaluate_within_limits
from tfthaw.errors import ExecutionError, InputError, UnsupportedError
from tfthaw.graph.nodes import Node
from tfthaw.graph.variables import Variable
from tfthaw.onnx.builder import building, parameter, static
from tfthaw.onnx.ir import CHECK, Block, NotStaticError, Value
from tfthaw.ops import registry
from tfthaw.ops.context import Context, stored_as
from tfthaw.ops.state.local_variables import LocalVariables
from tfthaw.runtime.resources import Resources


@dataclass
class _Trial:
    """The scope of one node. A variable's value is unknown in it, and functions are out of reach."""

    resources: Resources
    function_name: str = ""
    writes: bool = False
    locals: LocalVariables = field(default_factory=LocalVariables)

    def read(self, variable: Variable) -> Value:
        return parameter(stored_as(variable.dtype), variable.shape)

    def is_frozen_as(self, variable: Variable, value: Value) -> bool:
        return False

    def note_use(self, resource: object, *, writes: bool = False) -> None:
        self.writes |= writes

    def function(self, *arguments: Any) -> NoReturn:
        raise UnsupportedError("it calls a function")

    call = routine = run_body = function


class Inference:
    """A network repeats its blocks, so what an op makes of floats of certain shapes is worked out once."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._seen: dict[Hashable, list[Value]] = {}

    def __call__(self, node: Node, inputs: Sequence[Any]) -> tuple[list[Value], bool]:
        """What is known of each output, and whether the node changes a variable or table."""
        given = registry.flatten(inputs)
        if not given or not all(map(_is_open_float, given)):
            return _infer(node, inputs, self._resources)
        key = (node.op, repr(node.attrs), *((value.dtype, value.shape) for value in given))
        if key in self._seen:
            return [Value(value.dtype, value.shape) for value in self._seen[key]], False
        outputs, writes = _infer(node, inputs, self._resources)
        # A name for a size that only the run reveals must not stand for another node's size too.
        names = {dim for value in given for dim in value.dims}
        if not writes and all(
            _is_open_float(value) and all(isinstance(dim, int) or dim in names for dim in value.dims)
            for value in outputs
        ):
            self._seen[key] = outputs
        return outputs, writes


def _is_open_float(value: Value) -> bool:
    """Whether its shape is all that is known of it."""
    return value.dtype.is_float and not value.is_constant and value.shape is not None


def _infer(node: Node, inputs: Sequence[Any], resources: Resources) -> tuple[list[Value], bool]:
    scope = _Trial(resources)
    context = Context(node, scope)
    outputs = None
    try:
        with building(Block([]), evaluate_within_limits) as block:
            if op := registry.find(node.op):
                outputs = op.lower(context, inputs)
            for check in block.nodes if node.op != "Assert" else ():  # that one may be meant to fail
                if check.op_type == CHECK:
                    _fail_if_certain(check.inputs, check.kernel)
    except ExecutionError as error:
        raise InputError(str(error)) from None
    except (NotStaticError, UnsupportedError):
        pass  # TensorFlow may still run it
    if outputs is None:
        outputs = [parameter(dtype, None) for dtype in context.output_dtypes]
    return outputs, scope.writes


def _fail_if_certain(inputs: Sequence[Value | None], kernel: Any) -> None:
    condition, _, *details = inputs
    if condition is not None and condition.is_constant and not static(condition).all():
        if not all(detail is not None and detail.is_constant for detail in details):
            raise ExecutionError("their shapes do not fit it")
        kernel(static(condition), None, *(static(d) for d in details if d is not None))
