"""What the ops that read an input say about its values."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.graph.nodes import Node
from tfthaw.onnx.ir import CHECK, Block, Value, walk
from tfthaw.ops.parsing.example_parser import ExampleParser
from tfthaw.ops.registry import flatten
from tfthaw.runtime.lookup_tables import StaticTable, Table
from tfthaw.runtime.plan import evaluate

Origin: TypeAlias = int | str  # the position of a parameter, or the name of a tf.Example feature

# Floats keep their values through these. Integers and strings are followed through all but `_UNRELATED`.
_MOVES = re.compile(
    r"Cast|Reshape|ExpandDims|Squeeze|Transpose|(Strided)?Slice|Concat(V2)?|Pack|Unpack|SplitV?|Tile|Pad(V2)?"
    r"|SparseToDense|EnsureShape|Tensor(List|Array).*"
)
_UNRELATED = re.compile(r"ShapeN?|Size|Rank|Arg(Max|Min)|TopKV2|Where|Bucketize|LookupTable.*|.*HashBucket.*")
_GATHERS = ("Gather", "GatherV2", "ResourceGather")
_MOST_SCALED = 2**15  # a larger divisor does not undo the range of pixels or of sound


class Use(NamedTuple):
    """A TensorFlow node, with the values that it was lowered from."""

    node: Node
    inputs: list[Any]

    def arguments(self) -> Iterator[tuple[str, Value]]:
        for argument, given in zip(self.node.signature.inputs if self.node.signature else (), self.inputs):  # noqa: B905
            yield from ((argument.name, value) for value in flatten([given]))


@dataclass
class Hint:
    readers: dict[str, Use] = field(default_factory=dict)  # the first node of each op that gets its values
    roles: set[tuple[str, str]] = field(default_factory=set)  # op and argument
    limit: int | None = None  # of an index
    vocabulary: Array | None = None
    scale: float = 1.0  # the graph divides it by this much


class Hints(defaultdict[Origin, Hint]):
    def __init__(self, block: Block, uses: list[Use]) -> None:
        super().__init__(Hint)
        self._origins: dict[Value, frozenset[Origin]] = {
            value: frozenset([position]) for position, value in enumerate(block.inputs)
        }
        self._first_values = {
            inner: outer
            for node in walk(block.nodes)
            if node.op_type == "Loop"
            for inner, outer in zip(node.bodies[0].inputs, node.inputs, strict=True)
            if outer is not None
        }
        for use in uses:
            for name, value in use.arguments():
                for origin in self._origins_of(value):
                    _note(self[origin], use, name, value)

    def _origins_of(self, start: Value) -> frozenset[Origin]:
        """The inputs and features whose values reach this one."""
        known, pending = self._origins, [start]
        while pending:
            value = pending[-1]
            node = value.producer
            if value not in known and node is not None and isinstance(node.kernel, ExampleParser):
                for output, (position, part) in zip(node.outputs, node.kernel.outputs, strict=True):
                    known[output] = frozenset([node.kernel.features[position].name] * (part == "values"))
            sources = [] if value in known else self._sources(value)
            if missing := [source for source in sources if source not in known]:
                pending += missing
            else:
                known.setdefault(pending.pop(), frozenset[Origin]().union(*map(known.__getitem__, sources)))
        return known[start]

    def _sources(self, value: Value) -> list[Value]:
        node = value.producer
        if node is None:
            return [self._first_values[value]] if value in self._first_values else []
        if value.is_constant or value.dtype is dtypes.bool_ or node.op_type in ("Shape", "Size"):
            return []
        if node.op_type == CHECK:
            return [*node.operands()][1:2]
        op, operands = node.source.op, [item for item in node.inputs if item is not None]
        if node.bodies:
            return [
                *operands,
                *(body.outputs[node.outputs.index(value) - len(node.outputs)] for body in node.bodies),
            ]
        if node.op_type.startswith("Gather") or op == "DecodeRaw":
            return operands[:1]
        if value.dtype.is_float:
            return [item for item in operands if op == "Cast" or not item.dtype.is_integer] * bool(
                _MOVES.fullmatch(op)
            )
        if value.dtype.is_integer:
            return (
                []
                if _UNRELATED.fullmatch(op)
                else [item for item in operands if item.dtype is not dtypes.string]
            )
        return [
            item
            for item in operands
            if item.dtype.kind in ("string", "opaque") or value.dtype.kind == "opaque"
        ]


def _note(hint: Hint, use: Use, argument: str, value: Value) -> None:
    op, inputs = use.node.op, use.inputs
    hint.readers.setdefault(op, use)
    hint.roles.add((op, argument))
    limit = None
    if argument == "indices" and op in _GATHERS:
        axis = scalar(inputs[2]) if op == "GatherV2" else 0
        shape = getattr(_resource(inputs[0]), "shape", inputs[0].shape)
        limit = shape[int(axis)] if shape and axis is not None and -len(shape) <= axis < len(shape) else None
    elif argument == "indices" and op == "OneHot":
        limit = scalar(inputs[1])
    if isinstance(limit, int) and limit > 0:
        hint.limit = min(limit, hint.limit or limit)
    if hint.vocabulary is None and argument in ("keys", "input_values"):
        for table in map(_resource, flatten(inputs)):
            if (
                isinstance(table, Table)
                and len(table)
                and (table.is_final or not isinstance(table, StaticTable))
            ):
                hint.vocabulary = None if table.key_shape else table.entries()[0]
    if (
        op in ("Mul", "RealDiv")
        and value is inputs[0]
        and value.dtype.is_float
        and (number := scalar(inputs[1]))
    ):
        divisor = abs(1 / number if op == "Mul" else number)
        hint.scale = divisor if math.isfinite(divisor) and 100 <= divisor <= _MOST_SCALED else hint.scale


def _resource(handle: Value) -> Any:
    is_known = handle.dtype is dtypes.resource and handle.array is not None and handle.array.size == 1
    return handle.array.item() if is_known and handle.array is not None else None


def scalar(value: Value) -> Any:
    """The number that a constant holds, if it is just one."""
    if not value.is_constant or value.shape is None or set(value.shape) - {1}:
        return None
    evaluate([value])
    return None if value.array is None else value.array.item()
