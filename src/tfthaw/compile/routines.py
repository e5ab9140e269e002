"""Functions of the graph that a host step calls, such as the one that a dataset maps over its elements."""

from collections.abc import Callable, Sequence
from functools import partial

from tfthaw import dtypes
from tfthaw.compile.rewrites import optimize
from tfthaw.compile.sizes import check_sizes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.formats.attrs import to_python
from tfthaw.formats.shapes import Shape
from tfthaw.locks import new_lock
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, building, parameter
from tfthaw.onnx.ir import ROUTINE, UNSUPPORTED, Block, Effect, Node, Value, nodes_freed_with, walk
from tfthaw.onnx.passes import remove_unused
from tfthaw.ops.common.operands import require_fit
from tfthaw.ops.context import stored_as
from tfthaw.proto import FunctionDef
from tfthaw.runtime.plan import Run, evaluate, prepare_step
from tfthaw.runtime.sessions import Settings


def lower_routine(
    function: FunctionDef,
    captured: Sequence[Value],
    call: Callable[[list[Value]], list[Value]],
    settings: Settings,
) -> Value:
    """A value that holds the function as a callable of its other arguments."""
    declared = _declared_arguments(function)
    if len(captured) > len(declared):
        raise FormatError(f"'{function.signature.name}' has fewer arguments than the tensors it captures")
    declared = declared[: len(declared) - len(captured)]
    own = [parameter(*argument) for argument in declared]
    # Constants stay constants, so that weights are packed once and handles are known.
    bound = [
        ox.constant(ox.static(v), v.dtype) if v.is_constant else parameter(v.dtype, v.shape) for v in captured
    ]
    with building(Block([*own, *(value for value in bound if not value.is_constant)])) as block:
        block.outputs = call([*own, *bound])
    remove_unused(block)
    if any(value.array is None for value in block.captures()):
        raise UnsupportedError("its function reads a frozen or temporary variable that the graph assigns")
    check_sizes(block)
    routine = _Routine(block, declared, settings)
    inputs = [value for value in captured if not value.is_constant]
    handles = [value for value in bound if value.is_constant and value.dtype is dtypes.resource]
    obstacles = [_repeated(node) for node in walk(block.nodes) if node.op_type == UNSUPPORTED]
    return ox.host(
        lambda *arrays: partial(routine, arrays),
        [*inputs, *obstacles],
        [(dtypes.variant, ())],
        name=ROUTINE,
        effect=Effect.READS,
        attrs={"resources": {*(item for handle in handles for item in ox.static(handle).flat)}},
    )[0]


def _repeated(obstacle: Node) -> Value:
    """The marker of an op that cannot run, once more in the block that `compile` looks through."""
    output = Value(dtypes.variant, ())
    marker = Node(UNSUPPORTED, [], [output], obstacle.source, obstacle.attrs, kernel=obstacle.kernel)
    marker.effect = Effect.READS
    return add_node(marker).outputs[0]


def _declared_arguments(function: FunctionDef) -> list[tuple[DType, Shape]]:
    listed = to_python(function.attr["_input_shapes"]) if "_input_shapes" in function.attr else None
    found = []
    for position, argument in enumerate(function.signature.input_arg):
        shapes = listed[position : position + 1] if isinstance(listed, list) else None
        if position in function.arg_attr and "_output_shapes" in function.arg_attr[position].attr:
            shapes = to_python(function.arg_attr[position].attr["_output_shapes"])
        shape = shapes[0] if isinstance(shapes, list) and shapes and isinstance(shapes[0], tuple) else None
        found.append((stored_as(dtypes.from_number(argument.type)), shape))
    return found


class _Routine:
    """Gets its sessions on first use: lowering a loop makes and drops several of these."""

    def __init__(self, block: Block, declared: list[tuple[DType, Shape]], settings: Settings) -> None:
        self._block, self._declared, self._settings = block, declared, settings
        self._run: Run | None = None
        self._lock = new_lock()

    def __call__(self, captured: Sequence[Array], *arrays: Array) -> Sequence[Array]:
        require_fit(arrays, self._declared, "the argument of a dataset's function")
        return (self._run or self._prepare())(*arrays, *captured)

    def _prepare(self) -> Run:
        with self._lock, nodes_freed_with(self):
            if self._run is None:
                with building(Block([]), evaluate):
                    optimize(self._block)
                self._run = prepare_step(self._block, self._settings, is_stepwise=False)
            return self._run
