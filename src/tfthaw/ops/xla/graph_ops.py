"""XLA's operations as graph nodes: from older jax2tf, and from models written for `jit_compile`."""

from collections.abc import Sequence
from functools import partial

from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import elements, pick, require_shape
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.control.flow import if_, while_
from tfthaw.ops.linalg.matmul import einsum
from tfthaw.ops.registry import flatten, op
from tfthaw.ops.xla.call_module import call_function
from tfthaw.ops.xla.dimension_numbers import DimensionNumbers
from tfthaw.ops.xla.hlo import indexing, moves, products, reductions, sorting, windows
from tfthaw.ops.xla.hlo.elementwise import reduce_precision
from tfthaw.ops.xla.hlo.formulas import combiner
from tfthaw.ops.xla.hlo.random import random_bits

Ints = Sequence[int]
_RANDOM_ALGORITHMS = {1: "PHILOX", 2: "THREE_FRY", 3: "DEFAULT"}  # by TensorFlow's numbers

op("XlaIf")(if_)
op("XlaWhile")(while_)
op("XlaReducePrecision")(reduce_precision)


@op("XlaPad")
def pad(x: Value, fill: Value, *amounts: Value) -> Value:
    return moves.dynamic_pad(x, fill, *(require_shape(each, "padding", x.rank) for each in amounts))


def _starts(starts: Value, x: Value) -> list[Value]:
    starts = require_shape(starts, "indices", x.rank)
    return [pick(starts, axis) for axis in range(x.rank)]


def _fitting(value: Value, sizes: Value, x: Value) -> Value:
    """`value`, checked that a slice of these sizes fits into `x`."""
    shape = ox.shape_of(x)
    fits = (sizes >= 0) & (sizes <= shape)
    return ox.checked(value, fits, "a slice of shape {} does not fit into {}", sizes, shape)


@op("XlaDynamicSlice")
def dynamic_slice(x: Value, starts: Value, sizes: Value) -> Value:
    sizes = require_shape(ox.as_int64(sizes), "sizes", x.rank)
    return indexing.slice_at(_fitting(x, sizes, x), _starts(starts, x), elements(sizes))


@op("XlaDynamicUpdateSlice")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    require_rank(update, "update", x.rank)
    return indexing.update_at(x, _fitting(update, ox.shape_of(update), x), *_starts(starts, x))


@op("XlaDot", "XlaDotV2", ignore=["precision_config"])
def dot(x: Value, y: Value, *, dimension_numbers: bytes, context: Context) -> Value:
    axes = DimensionNumbers(dimension_numbers).many
    return products.dot(x, y, (axes(3), axes(4)), (axes(1), axes(2)), context.output_dtypes[0])


@op("XlaConv", "XlaConvV2", ignore=["precision_config"])
def convolution(
    x: Value,
    kernel: Value,
    strides: Value,
    padding: Value,
    spreads: Value,
    dilations: Value,
    groups: Value,
    *,
    dimension_numbers: bytes,
    batch_group_count: int = 1,
    context: Context,
) -> Value:
    axes = DimensionNumbers(dimension_numbers)
    ones = [1] * (x.rank - 2)
    return products.Convolution(
        [axes.one(7), axes.one(8), *axes.many(11)],
        [*axes.many(6), axes.one(3), axes.one(4)],
        [axes.one(9), axes.one(10), *axes.many(12)],
        ox.static_ints(strides) or ones,
        moves.pairs(padding) or [0, 0] * len(ones),
        ox.static_ints(spreads) or ones,
        ox.static_ints(dilations) or ones,
        ox.static_int(groups),
        batch_group_count,
    )(x, kernel, context.output_dtypes[0])


def _layout(message: bytes) -> indexing.Layout:
    """Gathers and scatters number their fields alike."""
    axes = DimensionNumbers(message)
    return indexing.Layout(axes.many(1), axes.many(2), axes.many(3), axes.one(4), axes.many(5), axes.many(6))


@op("XlaGather", ignore=["indices_are_sorted"])
def gather(x: Value, indices: Value, sizes: Value, *, dimension_numbers: bytes) -> Value:
    return indexing.gather(x, indices, elements(sizes), _layout(dimension_numbers))


@op("XlaScatter", ignore=["indices_are_sorted"])
def scatter(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    update_computation: FunctionRef,
    dimension_numbers: bytes,
    context: Context,
) -> list[Value]:
    body = partial(call_function, context, update_computation)
    return indexing.scatter([x], indices, [updates], _layout(dimension_numbers), body, is_unique=False)


@op("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2")
def reduce(
    inputs: Value | list[Value],
    initial: Value | list[Value],
    *,
    dimensions_to_reduce: Ints,
    reducer: FunctionRef,
    context: Context,
) -> list[Value]:
    operands = flatten(inputs)
    formula = combiner(partial(call_function, context, reducer), operands)
    return reductions.reduce(operands, flatten(initial), dimensions_to_reduce, formula)


@op("XlaReduceWindow")
def reduce_window(
    x: Value,
    initial: Value,
    taps: Value,
    strides: Value,
    spreads: Value,
    dilations: Value,
    padding: Value,
    *,
    computation: FunctionRef,
    context: Context,
) -> list[Value]:
    dilated = [elements(vector) or [1] * x.rank for vector in (spreads, dilations)]
    axes = windows.geometry(elements(taps), elements(strides), dilated[0], dilated[1], moves.pairs(padding))
    return windows.reduce_windows([x], [initial], axes, partial(call_function, context, computation))


@op("XlaSelectAndScatter")
def select_and_scatter(
    x: Value,
    taps: Value,
    strides: Value,
    padding: Value,
    source: Value,
    initial: Value,
    *,
    select: FunctionRef,
    scatter: FunctionRef,
    context: Context,
) -> Value:
    bodies = [partial(call_function, context, function) for function in (select, scatter)]
    return windows.scatter_to_selected(
        x, source, initial, elements(taps), elements(strides), moves.pairs(padding), bodies
    )


@op("XlaSort", "XlaKeyValueSort")
def sort(*operands: Value) -> list[Value]:
    return sorting.sort(operands, -1, partial(sorting.by_first, "LT", True))


@op("XlaVariadicSort", ignore=["is_stable"])
def variadic_sort(
    operands: list[Value], axis: Value, *, comparator: FunctionRef, context: Context
) -> list[Value]:
    return sorting.sort(operands, ox.static_int(axis), partial(call_function, context, comparator))


@op("XlaRngBitGenerator")
def rng_bit_generator(algorithm: Value, state: Value, shape: Value, *, dtype: DType) -> list[Value]:
    return random_bits(_RANDOM_ALGORITHMS.get(ox.static_int(algorithm), "UNKNOWN"), state, shape, dtype)


@op("XlaBroadcastHelper")
def align_ranks(x: Value, y: Value, axes: Value) -> list[Value]:
    """The axes say where those of the operand of lower rank go."""
    listed, rank = ox.static_ints(axes), max(x.rank, y.rank)
    if not listed:
        return [x, y]
    if len(listed) != min(x.rank, y.rank) or listed != sorted(set(listed) & set(range(rank))):
        raise ExecutionError(f"its broadcast_dims {listed} do not fit the ranks {x.rank} and {y.rank}")
    return [
        v if v.rank == rank else ox.unsqueeze(v, *(a for a in range(rank) if a not in listed)) for v in (x, y)
    ]


@op("XlaEinsum")
def xla_einsum(a: Value, b: Value, *, equation: str) -> Value:
    return einsum([a, b], equation=equation)


@op("XlaSharding", "XlaSetBound", ignore=["sharding", "unspecified_dims"])
def hint(x: Value, bound: Value | None = None) -> Value:
    return x


@op("XlaOptimizationBarrier")
def barrier(values: list[Value]) -> list[Value]:
    return values
