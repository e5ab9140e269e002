"""Variables: their handles, reads and assignments. Both kinds, ref and resource, share these."""

from collections.abc import Callable, Sequence

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.graph.variables import Variable, fits
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.onnx.ir import UPDATE
from tfthaw.ops.common.indices import require_shape
from tfthaw.ops.context import Context, resolve, stored_as
from tfthaw.ops.registry import op
from tfthaw.ops.state.local_variables import LocalVariable

READ, ASSIGN = "ReadVariable", "AssignVariable"  # the host steps; attrs["variable"] is the variable
LOCKING = ["use_locking"]  # a call that touches state holds the model's lock anyway


def read_during_run(variable: Variable) -> Value:
    output = stored_as(variable.dtype), variable.shape
    return ox.host(variable.view, [], [output], name=READ, effect=Effect.READS, attrs={"variable": variable})[
        0
    ]


def read(handle: Value, context: Context) -> Value:
    return context.scope.read(resolve(handle, Variable))


def read_to_change(handle: Value, context: Context) -> Value:
    context.scope.note_use(resolve(handle, Variable), writes=True)
    return read(handle, context)


def write(handle: Value, value: Value, context: Context) -> Value | None:
    """Assign, and return what the op does: a ref variable's handle, or nothing."""
    variable, volatile = resolve(handle, Variable), context.scope.resources.volatile
    _check_dtype(variable, value)

    def assign(array: Array) -> None:
        if not fits(array.shape, variable.shape):
            raise ExecutionError(f"it assigns shape {list(array.shape)} to {variable!r}")
        volatile.add(variable)
        variable.assign(array.copy())  # the array may be the caller's

    if isinstance(variable, LocalVariable):
        context.scope.locals.assigned[variable] = value
    # Keras on JAX assigns each layer's statistics what it has read from them, which changes nothing.
    elif not context.scope.is_frozen_as(variable, value):
        context.scope.note_use(variable, writes=True)
        ox.host(assign, [value], [], name=ASSIGN, effect=Effect.WRITES, attrs={"variable": variable})
    return handle if context.output_dtypes else None


def update(handle: Value, change: Callable[[Value], Value], context: Context) -> Value | None:
    return write(handle, change(read_to_change(handle, context)), context)


def update_in_place(
    handle: Value,
    kernel: Callable[..., None],
    inputs: Sequence[Value],
    context: Context,
    export: Callable[..., Value],
) -> Value | None:
    """Change a part of a variable, at a cost that follows the part. The last input has the new elements.

    `kernel` takes the variable's array and the inputs, and writes only once it has checked them. `export`
    takes the same as values, and gives the whole new value.
    """
    variable, volatile = resolve(handle, Variable), context.scope.resources.volatile
    _check_dtype(variable, inputs[-1])
    if isinstance(variable, LocalVariable):
        return write(handle, export(read(handle, context), *inputs), context)

    def change(*arrays: Array) -> None:
        volatile.add(variable)
        variable.update(lambda whole: kernel(whole, *arrays))

    context.scope.note_use(variable, writes=True)
    attrs = {"variable": variable}
    ox.host(change, inputs, [], name=UPDATE, effect=Effect.WRITES, export=export, attrs=attrs)
    return handle if context.output_dtypes else None


def _check_dtype(variable: Variable, value: Value) -> None:
    if value.dtype is not stored_as(variable.dtype):
        raise ExecutionError(f"it assigns {value.dtype} to the {variable.dtype} variable '{variable.name}'")


@op(
    "Variable",
    "VariableV2",
    "VarHandleOp",
    ignore=["container", "shared_name", "debug_name", "allowed_devices"],
)
def variable_handle(*, dtype: DType, shape: tuple[int | None, ...] | None, context: Context) -> Value:
    model, name = context.scope.resources.model, context.node.name
    if not context.scope.function_name and name in model.variable_by_node:
        context.scope.note_use(model.variable_by_node[name])
        return ox.opaque(model.variable_by_node[name])
    return context.resource(lambda: Variable(name, dtype, shape, model.revision), "variable")


@op("TemporaryVariable", ignore=["var_name"])
def temporary(*, dtype: DType, shape: tuple[int | None, ...] | None, context: Context) -> Value:
    unset = ox.expand(ox.zero(stored_as(dtype)), [size or 0 for size in shape or ()])
    variable = LocalVariable(context.node.name, unset)
    context.scope.locals.assigned[variable] = unset
    return ox.opaque(variable)


@op("DestroyTemporaryVariable", ignore=["var_name"])
def last_value(handle: Value, *, context: Context) -> Value:
    return read(handle, context)


@op("ReadVariableOp")
def read_variable(handle: Value, *, dtype: DType, context: Context) -> Value:
    value = read(handle, context)
    if value.dtype is not stored_as(dtype):
        raise ExecutionError(f"it reads {dtype} from a variable of dtype {value.dtype}")
    return value


@op("VariableShape")
def variable_shape(handle: Value, *, out_type: DType, context: Context) -> Value:
    return ox.cast(ox.shape_of(read(handle, context)), out_type)


@op("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(handle: Value) -> list[Value]:
    variable = resolve(handle, Variable)
    if variable.has_value:
        return [ox.constant(True)]
    return ox.host(lambda: np.array(variable.has_value), [], [(dtypes.bool_, ())], effect=Effect.READS)


@op("DisableCopyOnRead")
def disable_copy_on_read(handle: Value) -> None:
    return None


@op("Assign", "AssignVariableOp", ignore=["validate_shape", "dtype", *LOCKING])
def assign(handle: Value, value: Value, *, context: Context) -> Value | None:
    return write(handle, value, context)


@op("AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp", ignore=LOCKING)
def assign_add_or_subtract(handle: Value, value: Value, *, context: Context) -> Value | None:
    op_type = "Add" if "Add" in context.op else "Sub"

    def change(current: Value) -> Value:
        return ox.emit(op_type, current, require_shape(value, "update", ox.shape_of(current)))

    return update(handle, change, context)


@op("CountUpTo", "ResourceCountUpTo")
def count_up_to(handle: Value, *, limit: int, context: Context) -> Value:
    before = read_to_change(handle, context)
    ox.require(before < limit, f"reached the limit of {limit}")
    write(handle, before + 1, context)
    return before
