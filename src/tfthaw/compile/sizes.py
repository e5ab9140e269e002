"""Refuses a graph whose tensors are out of all proportion to its file, before any memory is taken."""

from collections.abc import Sequence

from tfthaw.errors import LimitError
from tfthaw.formats.tensors import OBJECT_BYTES
from tfthaw.onnx.ir import Block, Effect, Node, Value, producers, walk
from tfthaw.ops.state.variables import READ
from tfthaw.runtime.plan import evaluate

# Each limit is on what comes on top of a multiple of the bytes that the model holds and is given.
MAX_MADE_CONSTANT_BYTES = 2**29  # all of them together, since they stay in memory
MAX_CONSTANT_GROWTH = 8  # a cast from bytes to doubles
MAX_TENSOR_BYTES = 2**31  # any other one tensor, as far as the graph states its shape
MAX_TENSOR_GROWTH = 1024


def check_sizes(block: Block) -> None:
    nodes = list(walk(block.nodes))
    users: dict[Value, Node | None] = dict.fromkeys(block.outputs)
    for node in nodes:
        users.update((value, node) for value in node.inputs if value is not None)
        for body in node.bodies:
            users.update(dict.fromkeys(body.outputs, node))
    given = {value: user for value, user in users.items() if value.array is not None}
    variables = {node.attrs["variable"] for node in nodes if node.op_type == READ}
    held = sum(map(_held_bytes, given)) + sum(v.view().nbytes for v in variables if v.has_value)
    largest = MAX_TENSOR_BYTES + MAX_TENSOR_GROWTH * (held + sum(map(_claimed_bytes, block.inputs)))
    room = MAX_MADE_CONSTANT_BYTES
    for value, source in (*given.items(), *((value, node) for node in nodes for value in node.outputs)):
        size = _claimed_bytes(value)
        if size > MAX_CONSTANT_GROWTH * held and (value.is_constant or _is_drawn(value)):
            room -= size
            if room < 0:
                limit = f"the limit for all constants made from so little data is {MAX_MADE_CONSTANT_BYTES:,}"
                raise _refusal(value, source, limit)
        elif size > largest:
            raise _refusal(value, source, f"the limit for a model and inputs of this size is {largest:,}")


def evaluate_within_limits(values: Sequence[Value]) -> None:
    if missing := [value for value in values if value.array is None]:
        check_sizes(Block([], producers(missing, lambda value: value.array is not None), missing))
        evaluate(missing)


def _is_drawn(value: Value) -> bool:
    """Random numbers of a fixed shape are no constant, but the file alone decides their size too."""
    node = value.producer
    return (
        node is not None
        and node.effect is Effect.READS
        and node.op_type != READ
        and all(v.is_constant for v in node.operands())
    )


def _claimed_bytes(value: Value) -> int:
    size = value.dtype.itemsize or OBJECT_BYTES
    for dim in value.shape or ():
        if isinstance(dim, int):
            size *= dim
    return size


def _held_bytes(value: Value) -> int:
    """A Const that repeats one value is a broadcast view."""
    assert value.array is not None
    return _claimed_bytes(value) if any(value.array.strides) else value.array.itemsize


def _refusal(value: Value, node: Node | None, limit: str) -> LimitError:
    shape = [dim if isinstance(dim, int) else None for dim in value.shape or ()]
    return LimitError(
        f"{node.source if node else 'an output'} needs a {value.dtype}{shape} tensor of "
        f"{_claimed_bytes(value):,} bytes; {limit}. Check where the model came from."
    )
