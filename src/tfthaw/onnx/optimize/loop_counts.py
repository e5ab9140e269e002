"""Gives loops that count a trip count, and moves what is the same in each iteration out of them."""

from collections.abc import Hashable, Iterator
from functools import partial, reduce
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, building, current
from tfthaw.onnx.helpers import has_only_sizes
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import CHECK, Block, Dim, Effect, Node, Value, producers
from tfthaw.onnx.passes import rewrite

_COUNTER_DTYPES = (dtypes.int32, dtypes.int64)
# A counter that starts this near 0 is exact in either dtype for a billion iterations.
_NEAR_ZERO = range(-(2**20), 2**20)
_OUT_OF_REACH = 2**62  # no loop gets there, and sums with such a limit do not wrap around
# These cannot fail, so they may run even if the loop does not.
_SAFE_OPS = frozenset(
    {"Shape", "Size", "Cast", "Transpose", "Unsqueeze", "Not", "Neg", "Abs", "Exp", "Sqrt", "Tanh", "Sigmoid"}
)
_SAFE_IF_SHAPES_AGREE = frozenset({"Add", "Sub", "Mul", "Min", "Max", "And", "Or", "Less", "Equal", "Where"})


def known_size(value: Value) -> Dim | None:
    """The number in a scalar, or the name of the size that it holds."""
    if value.shape != ():
        return None
    if value.is_constant and value.dtype in _COUNTER_DTYPES:
        return ox.static_int(value)
    return (ox.contents(value) or (None,))[0]


def made_by(value: Value, *op_types: str) -> Node | None:
    node = value.producer
    return node if node is not None and node.op_type in op_types else None


class Loop:
    """A view of a Loop node."""

    def __init__(self, node: Node) -> None:
        self.node = node
        (self.body,) = node.bodies
        self.trips = node.inputs[0]
        self.iteration, _, *self.carried = self.body.inputs
        initial = [value for value in node.inputs[2:] if value is not None]
        self.first = dict(zip(self.carried, initial, strict=True))
        self.next = dict(zip(self.carried, self.body.outputs[1:], strict=False))
        self.final = dict(zip(self.carried, node.outputs, strict=False))
        self.varying = {*self.body.inputs}
        self._own = {*self.body.inputs, *(value for inner in self.body.nodes for value in inner.outputs)}
        for inner in self.body.nodes:
            if inner.effect is not Effect.NONE or not self.varying.isdisjoint(inner.operands()):
                self.varying.update(inner.outputs)

    def __repr__(self) -> str:
        return f"Loop({self.node.source})"

    def counter(self, value: Value) -> tuple[Value, int] | None:
        """The value as a number added to one that goes up by 1 in each iteration."""
        root, offset = _plus_constant(value)
        counts = root is self.iteration or (
            root in self.next and _plus_constant(self.next[root]) == (root, 1)
        )
        return (root, offset) if counts and root.shape == () else None

    def offset(self, value: Value) -> int | None:
        """How far the value is ahead of the number of the iteration."""
        if (found := self.counter(value)) is None:
            return None
        start = 0 if found[0] is self.iteration else known_size(self.first[found[0]])
        return start + found[1] if isinstance(start, int) and start in _NEAR_ZERO else None

    def is_outer(self, value: Value) -> bool:
        return value not in self._own

    def sequence_of(self, value: Value) -> Value | None:
        """The tensor from outside that the value is this iteration's row of."""
        if (node := made_by(value, "Gather")) is None or node.attrs.get("axis", 0) != 0:
            return None
        rows, index = node.operands()
        return rows if index is self.iteration and self.is_outer(rows) and rows.shape else None

    def move_out(self, nodes: list[Node]) -> None:
        """Put nodes of the body where the builder stands, before the loop."""
        moved = set(nodes)
        self._own.difference_update(value for node in nodes for value in node.outputs)
        current().nodes.extend(node for node in self.body.nodes if node in moved)
        self.body.nodes[:] = [node for node in self.body.nodes if node not in moved]

    def outside(self, value: Value) -> Value:
        """Make a value that does not vary available before the loop."""
        self.move_out(producers([value], self.is_outer))
        return value


def _plus_constant(value: Value) -> tuple[Value, int]:
    offset = 0
    while value.dtype in _COUNTER_DTYPES and (node := made_by(value, "Add", "Cast")):
        operands = sorted(node.operands(), key=lambda operand: operand.is_constant)
        step = known_size(operands[1]) if node.op_type == "Add" else 0
        if not isinstance(step, int) or step not in _NEAR_ZERO or operands[0].dtype not in _COUNTER_DTYPES:
            break
        value, offset = operands[0], offset + step
    return value, offset if value.dtype in _COUNTER_DTYPES else 0


def count_loop(node: Node) -> list[Value] | None:
    if node.op_type != "Loop":
        return None
    loop = Loop(node)
    if loop.trips is None and (trips := _trip_count(loop)) is not None:
        node.inputs[:2] = trips, ox.constant(True)
        loop.body.outputs[0] = ox.constant(True)
        loop.trips = trips
    results = list(node.outputs)
    for position, carried in enumerate(loop.carried):
        if is_counted(loop) and loop.offset(carried) is not None:
            assert loop.trips is not None
            results[position] = loop.first[carried] + ox.cast(loop.trips, carried.dtype)
    _derive_counters(loop)
    rewrite(loop.body, partial(_use_iteration, Loop(node)))
    _hoist(Loop(node))
    add_node(node)
    return results


def _derive_counters(loop: Loop) -> None:
    """From the number of the iteration, so that they need not be carried."""
    derived = {}
    with building(Block([])) as head:
        for carried in loop.carried:
            if (offset := loop.offset(carried)) is not None:
                number = ox.cast(loop.iteration, carried.dtype)
                derived[carried] = number + offset if offset else number
    loop.body.nodes[:0] = head.nodes
    rewrite(loop.body, lambda node: None, derived)


def is_counted(loop: Loop) -> bool:
    """Whether the loop runs exactly `trips` times."""
    conditions = loop.node.inputs[1], loop.body.outputs[0]
    return loop.trips is not None and all(c is None or (c.array is not None and c.array) for c in conditions)


def _conjuncts(condition: Value) -> Iterator[Value]:
    pending = {condition: None}
    while pending:
        value, _ = pending.popitem()
        if node := made_by(value, "And"):
            pending.update(dict.fromkeys(node.operands()))
        elif not (value.is_constant and ox.static(value).all()):
            yield value


class _Bound(NamedTuple):
    """The test `low + offset < limit`."""

    low: Value
    offset: int
    limit: Value

    def key(self) -> Hashable:
        """Equal for tests that are certain to agree."""
        root, offset = _plus_constant(self.low)
        start, end = known_size(root), known_size(self.limit)
        is_known = isinstance(start, int) and start in _NEAR_ZERO
        low = int(start or 0) + offset + self.offset if is_known else (self.low, self.offset)
        return low, self.limit if end is None else end

    def room(self) -> Value:
        limit = ox.as_int64(self.limit)
        if self.limit.dtype is dtypes.int64 and not has_only_sizes(limit):
            limit = ox.emit("Clip", limit, -_OUT_OF_REACH, _OUT_OF_REACH)
        return limit if known_size(self.low) == -self.offset else limit - ox.as_int64(self.low) - self.offset


def _bound(test: Value) -> _Bound | None:
    if (node := made_by(test, "Less", "LessOrEqual", "Greater", "GreaterOrEqual")) is None:
        return None
    low, limit = list(node.operands())[:: 1 if node.op_type.startswith("Less") else -1]
    return _Bound(low, -node.op_type.endswith("Equal"), limit) if low.shape == limit.shape == () else None


def _trip_count(loop: Loop) -> Value | None:
    """For a condition that only compares counters with fixed limits."""
    bounds = []  # as they would stand before the first iteration
    for bound in map(_bound, _conjuncts(loop.body.outputs[0])):
        counter = bound and loop.counter(bound.low)
        if not bound or not counter or counter[0] not in loop.first or bound.limit in loop.varying:
            return None
        if loop.offset(bound.low) is None:  # from an unknown start, it may wrap around
            return None
        bounds.append(_Bound(loop.first[counter[0]], bound.offset + counter[1] - 1, bound.limit))
    starts = loop.node.inputs[1]
    if not bounds or starts is None:
        return None
    rooms = {bound.key(): bound._replace(limit=loop.outside(bound.limit)).room() for bound in bounds}
    trips = reduce(partial(ox.emit, "Min"), rooms.values())
    # The first test may be another one: a flag that the body sets can start with any value.
    first_tests = {bound and bound.key() for bound in map(_bound, _conjuncts(starts))}
    open_tests = {key for key, room in rooms.items() if not (room.is_constant and ox.static_int(room) > 0)}
    if first_tests != open_tests:
        return ox.where(starts, ox.emit("Max", trips, 1), 0)
    size = known_size(trips)
    return ox.constant(max(size, 0)) if isinstance(size, int) else trips if size else ox.emit("Max", trips, 0)


def _use_iteration(loop: Loop, node: Node) -> Value | None:
    """Index by the loop's own counter, which cannot be negative."""
    if node.op_type == "Gather" and node.inputs[1] is not None and loop.offset(node.inputs[1]) == 0:
        node.inputs[1] = loop.iteration
    if node.op_type == CHECK and node.outputs and (test := made_by(next(node.operands()), "GreaterOrEqual")):
        index, least = test.operands()
        if (offset := loop.offset(index)) is not None and offset >= 0 and known_size(least) == 0:
            return node.inputs[1]
    return None


def _hoist(loop: Loop) -> None:
    size = None if loop.trips is None else known_size(loop.trips)
    always_runs = is_counted(loop) and isinstance(size, int) and size > 0
    staying, moving = set(loop.body.inputs), []
    for node in loop.body.nodes:
        is_fixed = node.effect is Effect.NONE and staying.isdisjoint(node.operands())
        if is_fixed and (always_runs or _cannot_fail(node)):
            moving.append(node)
        else:
            staying.update(node.outputs)
    loop.move_out(moving)


def _cannot_fail(node: Node) -> bool:
    if node.kernel is not None or node.bodies:
        return False
    shapes = {value.shape for value in node.operands()}
    if node.op_type in _SAFE_IF_SHAPES_AGREE:
        return None not in shapes and (len(shapes - {()}) <= 1 or None not in map(integers, shapes))
    if node.op_type == "MatMul":
        left, right = (value.shape or () for value in node.operands())
        return len(left) >= 2 == len(right) and left[-1] == right[0]
    holds_sizes = None not in (node.outputs[0].contents or (None,))
    return node.op_type in _SAFE_OPS or holds_sizes
