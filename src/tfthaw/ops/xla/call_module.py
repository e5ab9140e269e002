"""XlaCallModule: a whole JAX program in one node."""

from collections.abc import Sequence
from functools import partial

from tfthaw import dtypes
from tfthaw.errors import ExecutionError, FormatError, UnsupportedError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.formats.stablehlo.program import TOKEN, Tensor, Type
from tfthaw.formats.stablehlo.reader import read_program
from tfthaw.formats.wire import Damage
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.operands import agreeing, size
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.xla.hlo.control import token
from tfthaw.ops.xla.hlo.interpreter import Interpreter, refuse_unknown
from tfthaw.ops.xla.hlo.table import Body

VERSIONS = range(5, 11)


@op("XlaCallModule", ignore=["Sout", "disabled_checks", "has_token_input_output", "use_shardy_partitioner"])
def call_module(
    arguments: list[Value],
    *,
    module: bytes,
    version: int,
    platforms: Sequence[bytes],
    function_list: Sequence[FunctionRef],
    context: Context,
) -> list[Value]:
    if version not in VERSIONS:
        raise UnsupportedError(f"its version is {version}; tfthaw knows {VERSIONS[0]} to {VERSIONS[-1]}")
    functions = [partial(call_function, context, function) for function in function_list]
    try:
        results = lower_program(module, arguments, platforms, functions)
        if [value.dtype for value in results] != context.output_dtypes:
            raise Damage(f"it gives {results}, but the node promises {context.output_dtypes}")
    except Damage as error:
        raise FormatError(f"the program in {current().source} is damaged: {error}") from error
    return results


def call_function(context: Context, function: FunctionRef, *arguments: Value) -> list[Value]:
    return context.scope.call(function.name, arguments)


def lower_program(
    module: bytes, arguments: Sequence[Value], platforms: Sequence[bytes], functions: Sequence[Body] = ()
) -> list[Value]:
    program = read_program(module)
    main = program.functions["main"]
    if len(platforms) > 1:  # it branches on its first argument, and the other branches may hold anything
        index = platforms.index(b"CPU") if b"CPU" in platforms else 0
        is_wide = bool(main.arguments) and program.types[main.arguments[0]] == Tensor(dtypes.int64, ())
        arguments = [ox.constant(index, dtypes.int64 if is_wide else dtypes.int32), *arguments]
    else:
        refuse_unknown(operation for function in program.functions.values() for operation in function.walk())
    types = [program.types[number] for number in main.arguments]
    if len(types) - types.count(TOKEN) != len(arguments):
        raise Damage(f"it takes {len(types) - types.count(TOKEN)} arguments, not {len(arguments)}")
    given = iter(arguments)
    inputs = [token() if kind == TOKEN else _fitted(next(given), kind) for kind in types]
    results = Interpreter(program, functions).call("main", *inputs)
    return [
        value for value, number in zip(results, main.results, strict=True) if program.types[number] != TOKEN
    ]


def _fitted(x: Value, kind: Type) -> Value:
    """`x`, checked to have the sizes that the program was made for."""
    if not isinstance(kind, Tensor):
        raise UnsupportedError(f"its program takes a {kind.name} type")
    if x.dtype is not kind.dtype:
        raise Damage(f"it takes {kind.dtype}, not {x.dtype}")
    message = f"its program takes the shape {list(kind.shape)}, not {{}}"
    if x.shape is None:
        shape = ox.shape_of(x)
        x = ox.checked(x, ox.equal(ox.emit("Size", shape), len(kind.shape)), message, shape)
        x = ox.reshape(
            x, ox.with_shape(ox.emit("Gather", shape, [*range(len(kind.shape))]), [len(kind.shape)])
        )
    if x.rank != len(kind.shape):
        raise ExecutionError(message.format(list(x.dims)))
    if all(wanted in (None, dim) for wanted, dim in zip(kind.shape, x.dims, strict=True)):
        return x
    pairs = [(size(x, axis), wanted) for axis, wanted in enumerate(kind.shape) if wanted is not None]
    return ox.with_shape(agreeing(x, pairs, message, ox.shape_of(x)), kind.shape)
