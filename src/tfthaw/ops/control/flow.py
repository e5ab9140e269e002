"""Calls, branches and loops."""

from collections.abc import Callable, Sequence
from functools import partial

from tfthaw import dtypes
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.graph.invariants import unchanged_arguments
from tfthaw.graph.nodes import BRANCHES, CALL, LOOP, REQUIRE_BRANCH
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.state.local_variables import LocalVariable

Body = Callable[[Sequence[Value]], list[Value]]


@op("PartitionedCall", "StatefulPartitionedCall", ignore=["config", "config_proto", "executor_type"])
def call(arguments: list[Value], *, f: FunctionRef, context: Context) -> list[Value]:
    return context.scope.call(f.name, arguments)


@op(
    "BatchFunction",
    ignore=[
        *("num_batch_threads", "max_batch_size", "batch_timeout_micros", "max_enqueued_batches"),
        *(
            "allowed_batch_sizes",
            "container",
            "shared_name",
            "batching_queue",
            "enable_large_batch_splitting",
        ),
    ],
)
def call_in_batches(
    arguments: list[Value], captured: list[Value], *, f: FunctionRef, context: Context
) -> list[Value]:
    """A server gathers requests into batches here. Each call is a batch of its own."""
    return context.scope.call(f.name, [*arguments, *captured])


@op(CALL)
def call_by_name(*arguments: Value, f: FunctionRef, context: Context) -> list[Value]:
    return context.scope.call(f.name, arguments)


@op("ToBool")
def to_bool(x: Value) -> Value:
    """A scalar is true unless it is zero or empty text; any other tensor, unless it has no elements."""
    if x.dtype is dtypes.bool_ and x.shape == ():
        return x
    return ~ox.equal(x, ox.zero(x.dtype)) if x.rank == 0 else ox.emit("Size", x) > 0


@op("If", "StatelessIf", ignore=["output_shapes"])
def if_(
    condition: Value,
    arguments: list[Value],
    *,
    then_branch: FunctionRef,
    else_branch: FunctionRef,
    context: Context,
) -> list[Value]:
    bodies = [partial(context.scope.call, f.name, arguments) for f in (else_branch, then_branch)]
    return _choose(_scalar_truth(condition), bodies, context)


def _choose(selector: Value, bodies: Sequence[Callable[[], list[Value]]], context: Context) -> list[Value]:
    """By an index, or by a boolean, for which the body of false comes first."""
    variables = context.scope.locals

    def emit(carried: list[LocalVariable]) -> list[Value]:
        values = [variables[variable] for variable in carried]
        each = [partial(variables.within, carried, values, body) for body in bodies]
        if selector.dtype is dtypes.bool_:
            return ox.branch(ox.reshape(selector, []), each[1], each[0])
        return select_body(selector, each)

    return variables.through(emit)


def _scalar_truth(x: Value) -> Value:
    if x.shape is not None:
        return to_bool(x)
    # Lowering a whole branch or loop during the run would be slow, so the rank is asked for in the graph.
    flat = ox.reshape(x, [-1])
    is_scalar = ox.equal(ox.emit("Size", ox.shape_of(x)), 0)
    true_elements = ox.emit("ReduceSum", ox.as_int64(~ox.equal(flat, ox.zero(x.dtype))), keepdims=0)
    return ox.where(is_scalar, true_elements, ox.emit("Size", x)) > 0


@op("Case", "StatelessCase", ignore=["output_shapes"])
def case(
    index: Value, arguments: list[Value], *, branches: list[FunctionRef], context: Context
) -> list[Value]:
    return _choose(index, [partial(context.scope.call, f.name, arguments) for f in branches], context)


@op("DeviceIndex")
def device_index(*, device_names: list[bytes]) -> Value:
    """Which branch of a Case is meant for the CPU. The one after those that are listed is the default."""
    return ox.constant([*device_names, b"CPU"].index(b"CPU"), dtypes.int32)


def select_body(index: Value, bodies: Sequence[Callable[[], list[Value]]]) -> list[Value]:
    """An index out of range selects the last body. Halving keeps the nesting shallow."""
    last = len(bodies) - 1
    index = ox.as_int64(ox.reshape(index, []))
    index = ox.where(index < 0, last, index)

    def among(first: int, end: int) -> list[Value]:
        if end - first == 1:
            return bodies[first]()
        middle = (first + end) // 2
        return ox.branch(index < middle, partial(among, first, middle), partial(among, middle, end))

    if not bodies:
        raise ExecutionError("it has no branches")
    return among(0, len(bodies))


@op(BRANCHES)
def switched_branches(predicate: Value, *, context: Context) -> list[Value]:
    bodies = [partial(context.scope.run_body, body, []) for body in context.node.bodies]
    return _choose(predicate, bodies, context)


@op("Switch", "RefSwitch", "_SwitchN")
def switch(data: Value, predicate: Value, *, num_outs: int = 2) -> list[Value]:
    """The nodes behind each output are already inside a branch."""
    return [data] * num_outs


@op("Merge", "RefMerge")
def merge(inputs: list[Value]) -> None:
    raise UnsupportedError("its inputs are not the branches of one predicate")


@op(REQUIRE_BRANCH)
def require_branch(predicate: Value, *, branch: int) -> None:
    ox.require(ox.equal(ox.as_int64(predicate), branch), "it has no value, since its branch was not taken")


@op("While", "StatelessWhile", ignore=["output_shapes", "parallel_iterations"])
def while_(initial: list[Value], *, cond: FunctionRef, body: FunctionRef, context: Context) -> list[Value]:
    scope = context.scope
    unchanged = unchanged_arguments(scope.function(body.name), scope.function)
    return _loop(partial(scope.call, cond.name), partial(scope.call, body.name), initial, unchanged, context)


@op(LOOP)
def framed_loop(*initial: Value, context: Context) -> list[Value]:
    scope, (condition, body) = context.scope, context.node.bodies
    unchanged = unchanged_arguments(body, scope.function)
    return _loop(
        partial(scope.run_body, condition), partial(scope.run_body, body), initial, unchanged, context
    )


def _loop(
    condition: Body, body: Body, initial: Sequence[Value], unchanged: set[int], context: Context
) -> list[Value]:
    """The local variables that it assigns are carried after its own values."""
    variables, count = context.scope.locals, len(initial)

    def emit(carried: list[LocalVariable]) -> list[Value]:
        def step(values: Sequence[Value]) -> list[Value]:
            return variables.within(carried, values[count:], partial(body, values[:count]))

        def holds(values: Sequence[Value]) -> list[Value]:
            results = variables.within(carried, values[count:], partial(condition, values[:count]))
            if results[1:] != list(values[count:]):
                raise UnsupportedError("its condition assigns a frozen or temporary variable")
            return results[:1]

        return _repeat(holds, step, [*initial, *(variables[variable] for variable in carried)], unchanged)

    return variables.through(emit)


def with_carried(initial: Sequence[Value], carried: Sequence[int], values: Sequence[Value]) -> list[Value]:
    """All of a loop's values: `values` at the positions `carried`, and `initial` elsewhere."""
    by_position = dict(zip(carried, values, strict=True))
    return [by_position.get(position, value) for position, value in enumerate(initial)]


def _repeat(condition: Body, body: Body, initial: Sequence[Value], unchanged: set[int]) -> list[Value]:
    """Only values that change are carried. The others stay constants and handles inside the body."""
    handles = {position for position, value in enumerate(initial) if value.dtype is dtypes.resource}
    carried = [position for position in range(len(initial)) if position not in unchanged | handles]
    complete = partial(with_carried, initial, carried)

    def step(*values: Value) -> list[Value]:
        results = body(complete(values))
        if any(results[position] is not initial[position] for position in handles):
            raise UnsupportedError("a handle of a variable or table changes between its iterations")
        return [results[position] for position in carried]

    def holds(*values: Value) -> Value:
        (result,) = condition(complete(values))
        return _scalar_truth(result)

    return complete(ox.loop(holds, step, [initial[position] for position in carried]))
