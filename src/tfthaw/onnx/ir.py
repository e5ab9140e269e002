"""Values, nodes and blocks: an ONNX graph that may also hold steps for the host."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from tfthaw.dtypes import Array, DType
from tfthaw.structs import struct

OPSET = 21
MAX_ONNX_NESTING = 30  # of bodies: each is three messages deep, and protobuf parses a hundred

# A size that is not known yet has a name. Equal names mean equal sizes; different names say nothing.
Dim: TypeAlias = int | str
Shape: TypeAlias = tuple[Dim, ...] | None
PartialShape: TypeAlias = Sequence[Dim | None] | None
Contents: TypeAlias = tuple[Dim | None, ...]
Sizes: TypeAlias = Contents | None

# Nodes of our own. Each has a kernel, like any host step.
CHECK = "Check"  # inputs: condition, the value to pass on or None, details for the message
DEFERRED = "Deferred"  # an op that is lowered when it runs; attrs["reason"] says why
ROUTINE = "Routine"  # gives a function for host steps to call; attrs["resources"] are those that it captures
TILES = "Tiles"  # a chain of elementwise nodes, with a plan of its own
UNSUPPORTED = "Unsupported"  # an op that cannot run; attrs["reason"] says why
UPDATE = "UpdateVariable"  # changes attrs["variable"] in place, unless a value read from it is still needed
VIEWS = frozenset({"Reshape", "Squeeze", "Unsqueeze"})  # their results hold the whole of their first operand

ERFC = "Erfc"  # has no kernel: legalisation spells it out, unless it has become part of a Gelu

_dim_numbers = itertools.count()


def new_dim() -> str:
    return f"?{next(_dim_numbers)}"


def named_shape(shape: PartialShape) -> Shape:
    return None if shape is None else tuple(new_dim() if dim is None else dim for dim in shape)


def common_shape(first: Shape, second: Shape) -> Shape:
    """What is known of a value that has one shape or the other."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else new_dim() for a, b in zip(first, second, strict=True))


class NotStaticError(Exception):
    """An op needs a rank, size or value that only a run reveals. It is then lowered during the run."""

    def __init__(self, value: Value, what: str, dim: Dim | None = None) -> None:
        super().__init__(f"the {what} of one of its inputs is known only during a run")
        self.value, self.what = value, what
        self.dim = dim  # the name of the size, if one is all that it needs


class Effect(Enum):
    NONE = 0
    READS = 1  # depends on state or chance: keeps its place in the order, and is dropped if unused
    WRITES = 2  # always runs


@struct
class ListNote:
    """What is known of a list."""

    hint: Value | None = None
    length: Value | None = None
    is_unset: bool = False  # no element has been written
    sizes: Sizes = None  # those that all written elements share
    rows: Value | None = None  # a tensor whose rows are the elements
    origin: Value | None = None  # the TensorArray as it was made

    def common(self, other: ListNote) -> ListNote:
        """What holds of a list that is one or the other. It is this note again if that covers both."""
        names = ("hint", "length", "rows", "origin")
        sizes = self.sizes if other.is_unset else self.sizes_with(other.sizes)
        shared = {name: None for name in names if getattr(self, name) is not getattr(other, name)}
        is_unset = self.is_unset and other.is_unset
        if (sizes, is_unset) == (self.sizes, self.is_unset) and all(getattr(self, n) is None for n in shared):
            return self
        return replace(self, sizes=sizes, is_unset=is_unset, **shared)

    def sizes_with(self, other: Sizes) -> Sizes:
        """What the elements share once one of shape `other` is among them."""
        if self.is_unset:
            return other
        if self.sizes is None or other is None or len(other) != len(self.sizes):
            return None
        return tuple(a if a == b else None for a, b in zip(self.sizes, other, strict=True))


class Batched(NamedTuple):
    """The note on what SpaceToBatchND made of `source`."""

    source: Value
    block: list[int]
    amounts: Value  # of padding: all befores, then all afters


Note: TypeAlias = ListNote | Batched | None  # for lowering only: passes leave their values behind


class Source(NamedTuple):
    """The TensorFlow node that something was lowered from."""

    op: str
    name: str
    path: str = ""  # the calls, loops and branches that lead to its function, each with a slash behind it

    def __str__(self) -> str:
        return f"{self.op} node '{self.name}'"


def _operator(op_type: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(value: Value, other: Any) -> Value:
        from tfthaw.onnx.builder import emit

        return emit(op_type, other, value) if reflected else emit(op_type, value, other)

    return apply


class Value:
    """A tensor. Its operators emit the ONNX op of that meaning, so `/` truncates integers."""

    __slots__ = ("array", "contents", "dtype", "is_constant", "note", "producer", "shape", "tensor")
    __array_ufunc__ = None  # `array + value` comes here too

    def __init__(self, dtype: DType, shape: Shape, array: Array | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.array = array  # of a constant, once it has been computed
        self.is_constant = array is not None  # the same in every run
        self.contents: Contents | None = None  # of a short integer vector or scalar that is partly known
        self.producer: Node | None = None
        self.tensor = ""  # the name by which `inputs=` and `outputs=` reach it, if any
        self.note: Note = None

    @property
    def dims(self) -> tuple[Dim, ...]:
        """The shape, for an op that needs the rank."""
        if self.shape is None:
            raise NotStaticError(self, "rank")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def __repr__(self) -> str:
        return f"<{self.dtype}{'[...]' if self.shape is None else list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth before it is run")

    def __neg__(self) -> Value:
        from tfthaw.onnx.builder import emit

        return emit("Neg", self)

    def __invert__(self) -> Value:
        from tfthaw.onnx.builder import emit

        return emit("Not", self)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Node:
    op_type: str  # an ONNX op, or for a host step any name that passes may match on
    inputs: list[Value | None]
    outputs: list[Value]
    source: Source
    attrs: dict[str, Any] = field(default_factory=dict)
    bodies: tuple[Block, ...] = ()  # of an If: then, else; of a Loop: its body. They may use outer values.
    kernel: Callable[..., Any] | None = None  # makes this a host step: arrays in, arrays out
    export: Callable[..., Any] | None = None  # emits the ONNX form of a host step, for files only
    effect: Effect = Effect.NONE

    def __post_init__(self) -> None:
        if (made := _made_nodes.get()) is not None:
            made.append(weakref.ref(self))

    def operands(self) -> Iterator[Value]:
        """The inputs, and the outer values that the bodies use."""
        inputs = [value for value in self.inputs if value is not None]
        return itertools.chain(inputs, *map(Block.captures, self.bodies)) if self.bodies else iter(inputs)

    def __repr__(self) -> str:
        return f"{self.outputs} = {self.op_type}{self.inputs} from {self.source}"


_made_nodes: ContextVar[list[weakref.ref[Node]] | None] = ContextVar("made_nodes", default=None)


@contextmanager
def nodes_freed_with(owner: object) -> Iterator[None]:
    """Let the nodes that are made meanwhile go when `owner` does.

    A node and its outputs refer to each other. Left to the garbage collector, which counts objects and not
    bytes, the weights that they use could stay for good.
    """
    made: list[weakref.ref[Node]] = []
    weakref.finalize(owner, _untie, made).atexit = False
    token = _made_nodes.set(made)
    try:
        yield
    finally:
        _made_nodes.reset(token)
        made[:] = [reference for reference in made if reference() is not None]


def _untie(nodes: list[weakref.ref[Node]]) -> None:
    for reference in nodes:
        if (node := reference()) is not None:
            for value in node.outputs:
                value.producer = None


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Block:
    inputs: list[Value]
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def captures(self) -> list[Value]:
        """The values that the block uses and does not define."""
        defined = {*self.inputs, *(value for node in self.nodes for value in node.outputs)}
        used = itertools.chain(*(node.operands() for node in self.nodes), self.outputs)
        return [value for value in dict.fromkeys(used) if value not in defined]


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, with all those inside their bodies."""
    for node in nodes:
        yield node
        for body in node.bodies:
            yield from walk(body.nodes)


def nesting(nodes: Iterable[Node]) -> int:
    return max((1 + nesting(body.nodes) for node in nodes for body in node.bodies), default=0)


def is_precomputed(node: Node) -> bool:
    return bool(node.outputs) and node.outputs[0].is_constant


def strongest_effect(bodies: Sequence[Block]) -> Effect:
    effects = (node.effect for body in bodies for node in body.nodes)
    return max(effects, key=lambda effect: effect.value, default=Effect.NONE)


def producers(values: Iterable[Value], stop: Callable[[Value], bool]) -> list[Node]:
    """The nodes that compute `values` from those where `stop` holds, each after those that it needs."""
    ordered: dict[Node, None] = {}
    stack: list[tuple[Node | None, Iterator[Value]]] = [(None, iter(values))]
    while stack:
        for value in stack[-1][1]:
            if value.producer is not None and value.producer not in ordered and not stop(value):
                stack.append((value.producer, value.producer.operands()))
                break
        else:
            if (node := stack.pop()[0]) is not None:
                ordered[node] = None
    return list(ordered)
