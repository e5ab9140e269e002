"""Calls, loops, branches, checks, and the ops that only guide a compiler."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tfthaw.dtypes import Array
from tfthaw.errors import UnsupportedError
from tfthaw.formats.stablehlo.program import TOKEN, Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.control.flow import select_body, with_carried
from tfthaw.ops.xla.hlo.sorting import top_k
from tfthaw.ops.xla.hlo.stacking import with_stacked_rows
from tfthaw.ops.xla.hlo.table import Body, Site, custom_call, hlo


@hlo("call")
def call(*arguments: Value, callee: str, site: Site) -> list[Value]:
    return site.caller.call(callee, *arguments)


@hlo("composite")
def composite(
    *arguments: Value, name: str, composite_attributes: Mapping[str, Any], decomposition: str, site: Site
) -> list[Value]:
    """It stands for a function. XLA knows top-k by this name too, where the function sorts everything."""
    if name == "chlo.top_k":
        return top_k(*arguments, k=composite_attributes["k"])
    return site.caller.call(decomposition, *arguments)


def repeat(condition: Body, body: Body, initial: Sequence[Value], carried: Sequence[int]) -> list[Value]:
    """Values at other positions stay as they are. No shape changes."""
    complete = partial(with_carried, initial, carried)

    def step(*values: Value) -> list[Value]:
        results = body(*complete(values))
        return [ox.with_shape(results[position], initial[position].shape) for position in carried]

    first = [initial[position] for position in carried]
    last = ox.loop(lambda *values: condition(*complete(values))[0], step, first)
    return complete(with_stacked_rows(last, first))


@hlo("while")
def while_(*initial: Value, site: Site) -> list[Value]:
    condition, body = site.bodies
    region = site.operation.regions[1]
    pairs = enumerate(zip(region.arguments, region.results, strict=True))
    return repeat(condition, body, initial, [position for position, (old, new) in pairs if old != new])


@hlo("if")
def if_(condition: Value, *, site: Site) -> list[Value]:
    if_true, if_false = site.bodies
    return ox.branch(condition, if_true, if_false)


@hlo("case")
def case(index: Value, *, site: Site) -> list[Value]:
    return select_body(index, site.bodies)


@custom_call("shape_assertion")
def shape_assertion(holds: Value, *details: Value, error_message: str) -> None:
    def explain(*numbers: Array) -> str:
        known = {str(position): str(number) for position, number in enumerate(numbers)}
        return re.sub(r"\{(\d+)(?:,\d+)?\}", lambda field: known.get(field[1], "?"), str(error_message))

    ox.require(holds, explain, *details)


@custom_call("Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding")
@hlo("optimization_barrier", "sdy.sharding_constraint", "sdy.reshard", "builtin.unrealized_conversion_cast")
def unchanged(*values: Value) -> list[Value]:
    return list(values)


@hlo("create_token", "after_all")
def token(*earlier: Value) -> Value:
    """Tokens put effects in order, and those are emitted in order anyway."""
    return ox.constant(False)


@hlo("replica_id", "partition_id")
def device_number(*, result: Tensor) -> Value:
    return ox.zero(result.dtype)


@hlo("tuple")
def pack(*items: Value) -> Value:
    return ox.opaque(dict(enumerate(items)))


@hlo("get_tuple_element")
def unpack(packed: Value, *, index: int) -> Value:
    if packed.array is None:
        raise UnsupportedError("a tuple in its program passes through a loop or a branch")
    items: dict[int, Value] = packed.array.item()
    return items[index]


@custom_call("tf.call_tf_function")
def call_back(*arguments: Value, called_index: int, site: Site) -> list[Value]:
    """What `jax2tf.call_tf` leaves. Tokens come first on both sides."""
    given, wanted = (
        site.types(side).count(TOKEN) for side in (site.operation.operands, site.operation.results)
    )
    return [*[token()] * wanted, *site.caller.graph_functions[called_index](*arguments[given:])]
