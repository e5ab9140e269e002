"""Proves that a block treats each row of a batch by itself, so that it may run on parts of the batch.

Each value gets a `Role`, which says how its result for a whole batch follows from those for the parts. A part
must have two rows or more, since a size of 1 would broadcast where the batch's does not.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import TypeAlias

from tfthaw.onnx.infer.shape_values import CONTENT_RULES, contents, quotient
from tfthaw.onnx.ir import CHECK, ERFC, Block, Contents, Dim, Effect, Node, NotStaticError, Value
from tfthaw.onnx.legalize.reduction import Reduction
from tfthaw.onnx.matching import NoMatchError, constant_ints, expect
from tfthaw.onnx.optimize.layout import ELEMENTWISE
from tfthaw.onnx.shortcuts import SHORTCUT


class Whole(Enum):
    SAME = auto()  # as for each part
    LEAST = auto()  # of the parts' results
    MOST = auto()
    HOLDS = auto()  # true if it is for each part
    MIXED = auto()  # nothing is known


# An int is the axis along which the parts are joined. A tuple is for a vector of sizes: each is a number, the
# same for all parts, the sum of theirs, or None if nothing is known.
Role: TypeAlias = int | Contents | Whole
_SAME, _SUM = "same", "sum"

_BY_ELEMENT = ELEMENTWISE | {ERFC, "Sin", "Cos", "Mod", "IsInf", "Xor", "Softsign", "Identity"}
_BY_IMAGE = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "LRN"}
_BY_IMAGE |= {"DepthToSpace", "SpaceToDepth", "Resize"}
_DEFAULT_AXES = {"Softmax": -1, "LogSoftmax": -1, "TopK": -1, "Split": 0, "Concat": 0}
_MOVING_SIZES = ("Gather", "Slice", "Concat", "Cast", "Reshape", "Squeeze", "Unsqueeze")
_BOUNDS = {
    "Greater": Whole.LEAST,
    "GreaterOrEqual": Whole.LEAST,
    "Less": Whole.MOST,
    "LessOrEqual": Whole.MOST,
}


def row_axes(block: Block, batched: Sequence[Value]) -> dict[Value, int] | None:
    """The axis that holds the rows, of each value that has them. None unless all outputs have."""
    roles = _Roles(dict.fromkeys(batched, 0))
    try:
        expect(all(isinstance(role, int) for role in roles.follow(block)))
    except NoMatchError:
        return None
    return {value: role for value, role in roles.items() if value is not None and isinstance(role, int)}


class _Roles(dict[Value | None, Role]):
    def __missing__(self, value: Value | None) -> Role:
        return Whole.SAME

    def follow(self, block: Block) -> list[Role]:
        """The roles of the outputs. Raises NoMatchError if parts could pass a check that the whole fails."""
        for node in block.nodes:
            if node.op_type == CHECK:
                role = self[node.inputs[0]]
                expect(isinstance(role, int) or role in (Whole.SAME, Whole.HOLDS))
                self.update(dict.fromkeys(node.outputs, self[node.inputs[1]]))
            elif node.bodies:
                self.update(zip(node.outputs, self._of_bodies(node), strict=True))
            else:
                expect(node.effect is Effect.NONE)
                if any(self[value] is not Whole.SAME for value in node.inputs):
                    self.update(zip(node.outputs, self._of_outputs(node), strict=False))
        return [self[value] for value in block.outputs]

    def _of_bodies(self, node: Node) -> list[Role]:
        # The branches of `ox.usually` give the same result, so its condition may differ among the parts.
        deciding = [] if "is_usual" in node.attrs else node.inputs[:2]
        expect(not node.kernel and all(self[value] is Whole.SAME for value in deciding))
        if node.op_type == "If":
            pairs = zip(*map(self.follow, node.bodies), strict=True)
            return [first if first == second else Whole.MIXED for first, second in pairs]
        (body,), carried = node.bodies, [self[value] for value in node.inputs[2:]]
        self.update(zip(body.inputs[2:], carried, strict=True))
        goes_on, *results = self.follow(body)
        expect(goes_on is Whole.SAME and results[: len(carried)] == carried)
        return carried + [
            role + 1 if isinstance(role, int) else Whole.MIXED for role in results[len(carried) :]
        ]

    def _of_outputs(self, node: Node) -> list[Role]:
        roles = [self[value] for value in node.inputs]
        try:
            expect(not node.kernel)
            if node.op_type in ("LSTM", "GRU", "RNN"):
                wanted: list[Role] = [1, *[Whole.SAME] * 3, 0, 1, 1, Whole.SAME]
                expect(
                    all(x is None or self[x] == role for x, role in zip(node.inputs, wanted, strict=False))
                )
                return [2, 1, 1]
            return [self._of_output(node, roles)] * len(node.outputs)
        except (NoMatchError, NotStaticError):
            return [Whole.MIXED] * len(node.outputs)

    def _of_output(self, node: Node, roles: list[Role]) -> Role:
        kind, operands, result = node.op_type, [*node.operands()], node.outputs[0]
        first, *others = roles
        if kind == SHORTCUT:
            return first
        if kind in _BOUNDS and roles == [_BOUNDS[kind], Whole.SAME]:
            return Whole.HOLDS
        if kind == "And" and {*roles} <= {Whole.SAME, Whole.HOLDS}:
            return Whole.HOLDS
        if kind in ("Expand", "ConstantOfShape"):
            sizes = self._sizes(operands[-1])
            expect(None not in sizes and sizes.count(_SUM) < 2)
            role: Role = sizes.index(_SUM) if _SUM in sizes else Whole.SAME
            return _broadcast([(role, sizes), *((self[x], x.dims) for x in operands[:-1])])
        if kind == "Reshape" and isinstance(first, int):
            return _reshaped(node, first, self._sizes(operands[1]))
        if kind == "Resize" and isinstance(target := others[-1], tuple):  # ops never resize the batch
            others[-1] = _as_role(target[1:])
        if any(isinstance(role, tuple) for role in (first, *others)):
            return _on_sizes(node, [self._sizes(x) if x is not None else None for x in node.inputs])
        if kind in _BY_ELEMENT or (kind.endswith("uantizeLinear") and not operands[1].rank):
            return _broadcast([(self[x], x.dims) for x in operands])
        if kind in ("MatMul", "Gemm"):
            left, right, *added = operands
            expect(first != left.rank - 1 and right.rank > 1 and not node.attrs.get("transA"))
            expect(others[0] is Whole.SAME or (isinstance(others[0], int) and others[0] < right.rank - 2))
            return _broadcast(
                [
                    (first, left.dims),
                    (others[0], (*right.dims[:-2], 1, 1)),
                    *((self[x], x.dims) for x in added),
                ]
            )
        if kind == "Gather" and first is Whole.SAME and isinstance(others[0], int):
            return int(node.attrs.get("axis", 0) % operands[0].rank + others[0])
        expect(all(role == (first if kind == "Concat" else Whole.SAME) for role in others))
        if not isinstance(first, int):
            raise NoMatchError
        if kind == "Shape":
            sizes = tuple(_SUM if axis == first else _SAME for axis in range(operands[0].rank))
            return _as_role(sizes[node.attrs.get("start", 0) : node.attrs.get("end")])
        if kind in ("ReduceMin", "ReduceMax") and result.shape == () and result.dtype.is_integer:
            return Whole.LEAST if kind == "ReduceMin" else Whole.MOST
        return _moved(node, first)

    def _sizes(self, value: Value) -> Contents:
        if isinstance(role := self[value], tuple):
            return role
        expect(role is Whole.SAME)
        return tuple(size if isinstance(size, int) else _SAME for size in expect(contents(value)))


def _as_role(sizes: Contents) -> Role:
    return sizes if {_SUM, None} & {*sizes} else Whole.SAME


def _on_sizes(node: Node, vectors: list[Contents | None]) -> Role:
    kind = node.op_type
    if kind in _MOVING_SIZES:
        found = expect(CONTENT_RULES[kind](node, *vectors))
        expect(len(found) == len(expect(contents(node.outputs[0]))))
        return _as_role(found)
    if kind == "ReduceProd" and node.outputs[0].shape == ():
        return _as_role((_combined(True, expect(vectors[0])),))
    expect(kind in _BY_ELEMENT)
    length = max(len(expect(sizes)) for sizes in vectors)
    columns = [*zip(*(expect(sizes) * (length // len(expect(sizes))) for sizes in vectors), strict=True)]
    if kind == "Equal" or _BOUNDS.get(kind) is Whole.LEAST:
        for left, right in (column for column in columns if _combined(False, column) is None):
            expect(left == _SUM and (right == _SUM if kind == "Equal" else right == 0))
        return Whole.HOLDS
    expect(contents(node.outputs[0]))
    return _as_role(tuple(_combined(kind == "Mul", column) for column in columns))


def _combined(is_product: bool, sizes: Sequence[Dim | None]) -> Dim | None:
    varying = [size for size in sizes if size in (_SUM, None)]
    return _SAME if not varying else _SUM if is_product and varying == [_SUM] else None


def _broadcast(operands: list[tuple[Role, Contents]]) -> int:
    """The operands with rows must have them on one axis, and the others must be spread along it."""
    places = {role - len(dims) for role, dims in operands if isinstance(role, int)}
    expect(len(places) == 1)
    place = places.pop()
    for role, dims in operands:
        expect(isinstance(role, int) or (role is Whole.SAME and (len(dims) < -place or dims[place] == 1)))
    return max(len(dims) for _, dims in operands) + place


def _reshaped(node: Node, axis: int, sizes: Contents) -> int:
    """The rows stay apart if as many elements lie in front of them as before."""
    (x, _), (result,) = node.operands(), node.outputs
    keeps_size = not node.attrs.get("allowzero") and sizes[axis : axis + 1] == (0,)
    places = [place for place, size in enumerate(sizes) if size == _SUM or (keeps_size and place == axis)]
    places = places or [place for place, size in enumerate(sizes) if size == -1]
    expect(None not in sizes and len(places) == 1 and quotient(x.dims[:axis], result.dims[: places[0]]) == 1)
    return places[0]


def _moved(node: Node, axis: int) -> int:
    """Where a node that works along other axes leaves the rows."""
    kind, attrs, x, result = node.op_type, node.attrs, next(node.operands()), node.outputs[0]

    def axes_at(position: int, rank: int) -> list[int]:
        return [each % rank for each in expect(constant_ints([*node.inputs, None, None][position]))]

    if kind == "Transpose":
        return list(attrs["perm"]).index(axis)
    if kind == "Unsqueeze":
        return [each for each in range(result.rank) if each not in axes_at(1, result.rank)][axis]
    if kind == "Flatten":
        expect(axis == 0 and attrs.get("axis", 1) > 0)
        return 0
    if kind in _BY_IMAGE:
        expect(len(node.outputs) == 1)
        touched: Sequence[int] = range(1, x.rank)
    elif kind in _DEFAULT_AXES or kind in ("Gather", "ArgMax", "ArgMin"):
        touched = [int(attrs.get("axis", _DEFAULT_AXES.get(kind, 0))) % x.rank]
    elif kind.startswith("Reduce") and (reduction := Reduction(node)).has_known_axes:
        touched = reduction.axes
    elif kind == "LayerNormalization":
        touched = range(attrs["axis"] % x.rank, x.rank)
    elif kind == "Pad" and len(node.inputs) < 4:
        touched = [place % x.rank for place, pad in enumerate(expect(contents(node.inputs[1]))) if pad != 0]
    elif kind == "Tile":
        touched = [place for place, count in enumerate(expect(constant_ints(node.inputs[1]))) if count != 1]
    else:
        touched = axes_at(expect({"Squeeze": 1, "CumSum": 1, "Slice": 3}.get(kind)), x.rank)
    expect(axis not in touched)
    if kind == "Gather":
        return axis + (result.rank - x.rank) * int(touched[0] < axis)
    return axis - len({each for each in touched if each < axis}) * (result.rank < x.rank)
