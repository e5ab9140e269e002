"""What a graph builder hands out: tensors with their operators, variables and tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from tfthaw import dtypes
from tfthaw.builder.arguments import DTypeLike, to_dtype
from tfthaw.dtypes import DType
from tfthaw.errors import InputError
from tfthaw.formats.shapes import Shape
from tfthaw.onnx.ir import Value

if TYPE_CHECKING:
    from tfthaw.builder.graph import Builder
    from tfthaw.builder.nodes import Body


def _operator(op: str, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, other: x.graph.op(op, other, x) if reflected else x.graph.op(op, x, other)


def _both_ways(op: str) -> tuple[Callable[[Tensor, Any], Tensor], Callable[[Tensor, Any], Tensor]]:
    return _operator(op), _operator(op, reflected=True)


class Tensor:
    """An output of a node. Its operators and indexing add the ops that TensorFlow's would."""

    __array_ufunc__ = None  # `array + tensor` comes here too

    def __init__(self, graph: Builder, name: str, dtype: DType, known: Value, body: Body) -> None:
        self.graph = graph
        self.name = name
        self.dtype = dtype
        self.known = known  # its shape, and what else the op's lowering could tell
        self.body = body

    @property
    def shape(self) -> Shape:
        """None for each size that only a run reveals, or in place of the tuple if the rank is unknown."""
        dims = self.known.shape
        return None if dims is None else tuple(dim if isinstance(dim, int) else None for dim in dims)

    @property
    def dims(self) -> tuple[int | None, ...]:
        """The shape, for code that cannot do without the rank."""
        if (shape := self.shape) is None:
            raise InputError(f"The rank of {self.name!r} is unknown. State it with `with_shape`.")
        return shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def size(self, axis: int) -> int | Tensor:
        """The length of an axis: a number if it is known, otherwise an int32 scalar."""
        known = None if self.shape is None else self.shape[axis]
        return self.op("Shape")[axis] if known is None else known

    def op(self, op: str, /, *inputs: Any, **attrs: Any) -> Tensor:
        """`graph.op`, with this tensor as the first input."""
        return self.graph.op(op, self, *inputs, **attrs)

    def cast(self, dtype: DTypeLike) -> Tensor:
        return self if to_dtype(dtype) is self.dtype else self.op("Cast", DstT=dtype)

    def with_shape(self, shape: Sequence[int | None]) -> Tensor:
        """This tensor, in a run that fails unless it has the shape."""
        return self if self.shape == tuple(shape) else self.op("EnsureShape", shape=shape)

    def __getitem__(self, index: Any) -> Tensor:
        bounds = []
        masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
        for position, item in enumerate(index if isinstance(index, tuple) else (index,)):
            if isinstance(item, slice):
                flags = {"begin": item.start is None, "end": item.stop is None}
                given = zip((item.start, item.stop, item.step), (0, 0, 1), strict=True)
                bounds.append([default if bound is None else bound for bound, default in given])
            elif item is None or item is ...:
                flags = {"new_axis" if item is None else "ellipsis": True}
                bounds.append([0, 0, 1])
            elif isinstance(item, list | bool):
                raise InputError(f"{item!r} cannot index a tensor. Use the op GatherV2.")
            else:
                flags = {"shrink_axis": True}
                bounds.append([item, item + 1, 1])
            for name, is_set in flags.items():
                masks[name] |= is_set << position
        vectors = [[bound[part] for bound in bounds] for part in range(3)]
        return self.op("StridedSlice", *vectors, **{f"{name}_mask": mask for name, mask in masks.items()})

    def __truediv__(self, other: Any) -> Tensor:
        return _divided(self, other, self)

    def __rtruediv__(self, other: Any) -> Tensor:
        return _divided(other, self, self)

    def __matmul__(self, other: Any) -> Tensor:
        return _product(self.graph, self, self.graph.tensor(other, self.dtype))

    def __rmatmul__(self, other: Any) -> Tensor:
        return _product(self.graph, self.graph.tensor(other, self.dtype), self)

    def __add__(self, other: Any) -> Tensor:
        return self.op("Add" if self.dtype is dtypes.string else "AddV2", other)

    def __radd__(self, other: Any) -> Tensor:
        return self.graph.tensor(other, self.dtype) + self

    def __neg__(self) -> Tensor:
        return self.op("Neg")

    def __abs__(self) -> Tensor:
        return self.op("Abs")

    def __invert__(self) -> Tensor:
        return self.op("LogicalNot")

    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __floordiv__, __rfloordiv__ = _both_ways("FloorDiv")
    __mod__, __rmod__ = _both_ways("FloorMod")
    __pow__, __rpow__ = _both_ways("Pow")
    __and__, __rand__ = _both_ways("LogicalAnd")
    __or__, __ror__ = _both_ways("LogicalOr")
    __lt__, __le__ = _operator("Less"), _operator("LessEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterEqual")

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.op("Equal", other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self.op("NotEqual", other)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise InputError(f"{self!r} has no value until it runs. Use `cond` or `while_loop` to depend on it.")

    def __iter__(self) -> NoReturn:  # Python would otherwise index it for ever
        raise InputError(f"{self!r} cannot be iterated over. Use the op Unpack, or `while_loop`.")

    def __repr__(self) -> str:
        shape = "[...]" if self.shape is None else list(self.shape)
        return f"<{type(self).__name__} {self.name!r}: {self.dtype}{shape}>"


def _divided(x: Any, y: Any, typed: Tensor) -> Tensor:
    """As in TensorFlow, `/` turns integers into floats that can hold them."""
    x, y = (typed.graph.tensor(item, typed.dtype) for item in (x, y))
    if x.dtype is y.dtype and x.dtype.is_integer:
        x, y = (item.cast("float32" if item.dtype.itemsize < 4 else "float64") for item in (x, y))
    return typed.graph.op("RealDiv", x, y)


def _product(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    are_matrices = all(item.shape is not None and item.rank == 2 for item in (x, y))
    return graph.op("MatMul" if are_matrices else "BatchMatMulV2", x, y)


class Variable(Tensor):
    """Stands for its current value wherever it is used, and for its handle where an op takes one."""

    def __init__(self, handle: Tensor, dtype: DType, known: Value) -> None:
        super().__init__(handle.graph, handle.name.removesuffix(":0"), dtype, known, handle.body)
        self.handle = handle

    def read(self) -> Tensor:
        """The value at this point, which later assignments do not change."""
        return self.graph.add("ReadVariableOp", (self,), {"dtype": self.dtype}, [self.shape])[0]

    def assign(self, value: Any) -> None:
        self._change("AssignVariableOp", value)

    def assign_add(self, value: Any) -> None:
        self._change("AssignAddVariableOp", value)

    def _change(self, op: str, value: Any) -> None:
        self.graph.ops(op, self, self.graph.tensor(value, self.dtype).with_shape(self.dims))


@dataclass(frozen=True, eq=False)
class Table:
    handle: Tensor
    key_dtype: DType
    default: Tensor

    def lookup(self, keys: Any) -> Tensor:
        return self.handle.op(
            "LookupTableFindV2", self.handle.graph.tensor(keys, self.key_dtype), self.default
        )
