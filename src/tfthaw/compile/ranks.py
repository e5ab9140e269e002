"""Many ops take only one rank. An input of unknown rank then has that one, or the run fails."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.ir import Block, Value
from tfthaw.ops.context import Context
from tfthaw.ops.registry import Op, flatten, regroup
from tfthaw.runtime.plan import BAD_ARGUMENTS

RANKS_TRIED = range(8)


def only_rank(is_possible: Callable[[int], bool]) -> int | None:
    found = list(islice(filter(is_possible, RANKS_TRIED), 2))
    return found[0] if len(found) == 1 and found[0] != RANKS_TRIED[-1] else None


def with_required_rank(op: Op, context: Context, inputs: Sequence[Any], unknown: Value) -> list[Any] | None:
    """The inputs, with `unknown` given the one rank for which the op works. None if there are several.

    Raises if the op refuses every rank that it takes, so that `compile` says so, and not the first call.
    """
    flat, signature = flatten(inputs), context.node.signature
    if unknown.shape is not None or unknown not in flat or signature is None or signature.is_stateful:
        return None

    def replaced(value: Value) -> list[Any]:
        return regroup(inputs, (value if item is unknown else item for item in flat))

    refusals: list[UnsupportedError] = []
    variables = context.scope.locals

    def is_possible(rank: int) -> bool:
        assigned = dict(variables.assigned)
        try:
            with building(Block([])):
                op.lower(context, replaced(parameter(unknown.dtype, [None] * rank)))
        except (ExecutionError, *BAD_ARGUMENTS):
            return False
        except UnsupportedError as error:
            refusals.append(error)
            return False
        except Exception:  # no verdict on a rank that is only tried; what is wrong shows for the real one
            pass
        finally:
            variables.assigned = assigned
        return True

    rank = only_rank(is_possible)
    if refusals and not any(map(is_possible, RANKS_TRIED)):
        raise refusals[0]
    if rank is None or refusals:
        return None
    shape = ox.shape_of(unknown)
    fits = ox.equal(ox.emit("Size", shape), rank)
    tested = ox.checked(unknown, fits, f"an input must have rank {rank}, but has the shape {{}}", shape)
    ranked = ox.reshape(tested, ox.emit("Gather", shape, list(range(rank))))
    return replaced(ox.with_shape(ranked, [None] * rank))
