"""The form that lists take in an exported file: a padded tensor of elements, and a table of their shapes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.onnx import emitter as ox
from tfthaw.onnx import list_steps as steps
from tfthaw.onnx.builder import parameter
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Block, Node, Shape, Value, walk
from tfthaw.onnx.passes import remove_unused, rewrite

UNSET = -1


@dataclass(frozen=True)
class _Kind:
    """What all versions of one list share."""

    dtype: DType
    rank: int
    fixed: tuple[int, ...] | None  # the shape of every element. The table of shapes then goes unused.

    @property
    def sizes(self) -> list[int | None]:
        return [None] * self.rank if self.fixed is None else [*self.fixed]

    def parameters(self) -> "_Dense":
        data, shapes = parameter(self.dtype, [None, *self.sizes]), parameter(dtypes.int64, [None, self.rank])
        return _Dense(data, shapes, self)


class _Dense(NamedTuple):
    data: Value  # [length, *the largest sizes], zero where there is no element
    shapes: Value  # [length, rank]
    kind: _Kind


def lists_to_tensors(block: Block) -> None:
    kinds = _kinds(block)
    if kinds:
        loops = (node for node in walk(block.nodes) if node.op_type == "Loop")
        dense = {v: kinds[v].parameters() for node in loops for v in node.bodies[0].inputs if v in kinds}
        rewrite(block, partial(_convert, kinds, dense))
        remove_unused(block)


def _versions(node: Node) -> list[list[Value | None]]:
    """Groups of values that are versions of one list."""
    if node.op_type == "If":
        return [[*group] for group in zip(node.outputs, *(b.outputs for b in node.bodies), strict=True)]
    if node.op_type == "Loop":
        (body,) = node.bodies
        return [
            [*g] for g in zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], node.outputs, strict=False)
        ]
    return [[node.outputs[0], node.inputs[0]]] if node.op_type in _WRITERS else []


def _kinds(block: Block) -> dict[Value, _Kind]:
    """Of the lists that can be converted: those of one known rank, made by steps that have a form here."""
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    read: dict[Value, list[Shape]] = defaultdict(list)
    for node in walk(block.nodes):
        for group in _versions(node):
            lists = [value for value in group if value is not None and value.dtype is dtypes.variant]
            for value in lists:
                neighbours[value] += lists
        if node.op_type == steps.NEW:
            neighbours[node.outputs[0]] += []
        elif node.op_type in (steps.GET, steps.GATHER, steps.CONCAT):
            shape = node.outputs[0].shape
            read[next(node.operands())].append(shape and shape[node.op_type == steps.GATHER :])
    carried = {value for node in walk(block.nodes) for body in node.bodies for value in body.inputs}
    kinds: dict[Value, _Kind] = {}
    while neighbours:
        members, pending = [], [next(iter(neighbours))]
        while pending:
            if (value := pending.pop()) in neighbours:
                members.append(value)
                pending += neighbours.pop(value)
        shapes = [shape for value in members for shape in read[value]]
        if kind := _kind([value for value in members if value not in carried], shapes):
            kinds.update(dict.fromkeys(members, kind))
    return kinds


def _kind(versions: list[Value], read: list[Shape]) -> _Kind | None:
    written: list[Shape] = []
    made = []
    for node in (value.producer for value in versions):
        if node is None or node.op_type not in (*_WRITERS, steps.NEW, "If", "Loop"):
            return None
        operands = [value for value in node.inputs if value is not None]
        if node.op_type == steps.NEW:
            made.append(node)
        elif node.op_type in (steps.SET, steps.SCATTER):
            shape = operands[-1].shape
            written.append(shape and shape[node.op_type == steps.SCATTER :])
        elif node.op_type == steps.SPLIT:
            written.append(operands[1].shape and ("rows", *operands[1].shape[1:]))
    hints = [ox.contents(node.inputs[0]) for node in made if next(node.operands()).shape != ()]
    ranks = {len(shape) for shape in (*written, *hints, *read) if shape is not None}
    if not ranks and not written:
        ranks = {0}
    if len(ranks) != 1 or len({node.attrs["dtype"] for node in made}) != 1:
        return None
    fixed = integers(written[0]) if len(set(written)) == 1 else None
    return _Kind(made[0].attrs["dtype"], ranks.pop(), fixed)


def _convert(kinds: dict[Value, _Kind], dense: dict[Value, _Dense], node: Node) -> list[Value] | None:
    """Writers stay in place beside their new form, until nothing uses them."""
    if node.op_type == "Loop":
        (body,) = node.bodies
        for first, carried, result, final in _versions(node):
            if final in kinds and first is not None and carried is not None and result is not None:
                assert final is not None
                dense[final], position = kinds[final].parameters(), len(node.inputs) - 2
                node.inputs += dense[first][:2]
                body.inputs += dense[carried][:2]
                body.outputs[1 + position : 1 + position] = dense[result][:2]
                node.outputs[position:position] = dense[final][:2]
    elif node.op_type == "If":
        for position, output in enumerate([*node.outputs]):
            if output in kinds:
                dense[output] = kinds[output].parameters()
                node.outputs += dense[output][:2]
                for body in node.bodies:
                    body.outputs += dense[body.outputs[position]][:2]
    elif node.op_type == steps.NEW and node.outputs[0] in kinds:
        dense[node.outputs[0]] = _new(kinds[node.outputs[0]], *node.operands())
    elif node.op_type in _WRITERS and node.outputs[0] in kinds:
        before = dense[next(node.operands())]
        dense[node.outputs[0]] = _WRITERS[node.op_type](before, *node.inputs[1:], **node.attrs)
    elif node.op_type in _READERS and (items := next(node.operands())) in dense:
        results = _READERS[node.op_type](dense[items], *node.inputs[1:])
        return [ox.with_shape(new, old.shape) for new, old in zip(results, node.outputs, strict=True)]
    for output in node.outputs if node.bodies else ():
        output.producer = node
    return None


def _new(kind: _Kind, hint: Value, length: Value, capacity: Value) -> _Dense:
    sizes = (
        ox.emit("Max", ox.vector([0] * kind.rank), ox.as_int64(hint)) if kind.fixed is None else kind.fixed
    )
    data = ox.expand(ox.zero(kind.dtype), ox.vector(length, sizes))
    return _Dense(data, ox.full([length, kind.rank], UNSET, dtypes.int64), kind)


def _padded(x: Value, start: int, sizes: Value, filler: int | None = None) -> Value:
    """With at least these sizes, in the axes from `start` on."""
    (count,) = ox.static_shape(sizes)
    missing = ox.emit("Max", sizes - ox.shape_of(x, start, start + count), 0)
    item = ox.zero(x.dtype) if filler is None else filler
    padded = ox.emit("Pad", x, ox.vector([0] * count, missing), item, [*range(start, start + count)])
    return ox.with_shape(padded, [None if 0 <= i - start < count else size for i, size in enumerate(x.dims)])


def _lengthened(items: _Dense, length: Value) -> _Dense:
    size = ox.vector(length)
    return _Dense(_padded(items.data, 0, size), _padded(items.shapes, 0, size, UNSET), items.kind)


def _largest(x: Value) -> Value:
    """Along the first axis, of integers that are at least -1."""
    floor = ox.full([1, *x.dims[1:]], UNSET, x.dtype)  # type: ignore[list-item]
    return ox.emit("ReduceMax", ox.emit("Concat", floor, x, axis=0), [0], keepdims=0)


def _not_negative(numbers: Value) -> Value:
    """ONNX would count from the end."""
    return ox.checked(numbers, numbers >= 0, "an index or a length is negative")


def _store(items: _Dense, indices: Value, rows: Value, shapes: Value, grows: bool) -> _Dense:
    indices = _not_negative(ox.as_int64(indices))
    data, table, kind = _lengthened(items, _largest(indices) + 1) if grows else items
    if kind.fixed is None:
        data = _padded(data, 1, ox.shape_of(rows, 1))
        rows = _padded(rows, 1, ox.shape_of(data, 1))
    at = ox.unsqueeze(indices, 1)
    table = ox.emit("ScatterND", table, at, shapes) if kind.rank else table
    return _Dense(ox.emit("ScatterND", data, at, rows), table, kind)


def _positions(x: Value, axis: int = 0) -> Value:
    return ox.emit("Range", 0, ox.size_of(x, axis), 1)


def _with_rank(x: Value, rank: int) -> Value:
    """What is written may have an unknown rank. It then has the one that the readers expect."""
    return x if x.shape is not None else ox.reshape(x, ox.emit("Gather", ox.shape_of(x), [*range(rank)]))


def _scatter(items: _Dense, indices: Value | None, rows: Value, grows: bool) -> _Dense:
    rows = _with_rank(rows, 1 + items.kind.rank)
    shapes = ox.expand(ox.shape_of(rows, 1), [ox.size_of(rows, 0), items.kind.rank])
    return _store(items, _positions(rows) if indices is None else indices, rows, shapes, grows)


def _set(items: _Dense, index: Value | None, item: Value, grows: bool) -> _Dense:
    indices = ox.shape_of(items.data, 0, 1) if index is None else ox.vector(index)
    return _scatter(items, indices, ox.unsqueeze(item, 0), grows)


def _split(items: _Dense, tensor: Value, lengths: Value) -> _Dense:
    tensor = _with_rank(tensor, items.kind.rank)
    fits = ox.equal(ox.emit("ReduceSum", lengths), ox.size_of(tensor, 0))
    lengths = ox.checked(_not_negative(lengths), fits, "the lengths do not add up")
    within = ox.emit("Range", 0, _largest(lengths), 1)
    starts = ox.unsqueeze(ox.emit("CumSum", lengths, 0, exclusive=1), 1)
    count, lengths = ox.size_of(tensor, 0), ox.unsqueeze(lengths, 1)
    with_zero_row = _padded(tensor, 0, ox.vector(count + 1))
    rows = ox.emit("Gather", with_zero_row, ox.where(within < lengths, starts + within, count))
    others = ox.expand(ox.shape_of(tensor, 1), [ox.size_of(lengths, 0), tensor.rank - 1])
    return _store(items, _positions(lengths), rows, ox.emit("Concat", lengths, others, axis=1), grows=True)


def _resize(items: _Dense, length: Value) -> _Dense:
    data, shapes, kind = _lengthened(items, _not_negative(length))
    return _Dense(ox.slice_axis(data, 0, 0, length), ox.slice_axis(shapes, 0, 0, length), kind)


def _usual_sizes(items: _Dense, shapes: Value, hint: Value) -> Value:
    """The shape of the elements that `shapes` describes, or of an unset one."""
    sizes = _largest(shapes)
    for fallback in (ox.as_int64(hint), _largest(items.shapes), ox.shape_of(items.data, 1)):
        sizes = ox.where(sizes < 0, fallback, sizes)
    return ox.with_shape(sizes, [items.kind.rank])


def _gather(items: _Dense, indices: Value | None, hint: Value) -> list[Value]:
    rows, shapes, kind = items
    if indices is not None:
        indices = _not_negative(ox.reshape(indices, [-1]))
        rows, shapes = (ox.emit("Gather", x, indices) for x in (rows, shapes))
    if kind.fixed is not None or not kind.rank:
        return [rows]
    sizes = _usual_sizes(items, shapes, hint)
    return [ox.emit("Slice", _padded(rows, 1, sizes), [0] * kind.rank, sizes, [*range(1, rows.rank)])]


def _get(items: _Dense, index: Value, hint: Value) -> list[Value]:
    return [ox.squeeze(_gather(items, index, hint)[0], 0)]


def _concat(items: _Dense, hint: Value, first_sizes: Value) -> list[Value]:
    data, shapes, kind = items
    sizes = _usual_sizes(items, shapes, hint)
    count, lengths = ox.shape_of(data, 0, 1), ox.emit("Gather", shapes, 0, axis=1)
    given = ox.slice_axis(_padded(first_sizes, 0, count, UNSET), 0, 0, count)
    lengths = ox.where(lengths < 0, ox.where(given < 0, ox.emit("Gather", sizes, 0), given), lengths)
    rest = ox.slice_axis(sizes, 0, 1)
    data = _padded(data, 1, ox.vector(_largest(lengths), rest))
    if kind.rank > 1:
        data = ox.emit("Slice", data, [0] * (kind.rank - 1), rest, [*range(2, data.rank)])
    used = ox.emit("NonZero", _positions(data, 1) < ox.unsqueeze(lengths, 1))
    return [ox.emit("GatherND", data, ox.transpose(used, [1, 0])), lengths]


def _length(items: _Dense) -> list[Value]:
    return [ox.cast(ox.size_of(items.data, 0), dtypes.int32)]


_WRITERS: dict[str, Callable[..., _Dense]] = {
    steps.SET: _set,
    steps.SCATTER: _scatter,
    steps.SPLIT: _split,
    steps.RESIZE: _resize,
}
_READERS: dict[str, Callable[..., list[Value]]] = {
    steps.GET: _get,
    steps.GATHER: _gather,
    steps.CONCAT: _concat,
    steps.LENGTH: _length,
}
