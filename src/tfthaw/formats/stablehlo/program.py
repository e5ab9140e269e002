"""What the reader makes of a program."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfthaw.dtypes import DType


class Tensor(NamedTuple):
    """The type of a tensor. None stands for a size that follows from the inputs' sizes."""

    dtype: DType
    shape: tuple[int | None, ...]


class Foreign(NamedTuple):
    """A type or an attribute that is known by name alone."""

    name: str


TOKEN, TUPLE = Foreign("token"), Foreign("tuple")
Type = Tensor | Foreign


class Operation(NamedTuple):
    name: str  # "add"; an unknown version keeps its suffix, and another dialect its prefix
    operands: tuple[int, ...]  # the numbers of values, which are unique in the program
    results: tuple[int, ...]
    attrs: Mapping[str, Any]  # one object for all operations that have the same
    regions: tuple["Region", ...] = ()


class Region(NamedTuple):
    """A function, or the body of an operation, which may also use the values around it."""

    arguments: tuple[int, ...]
    operations: list[Operation]
    results: tuple[int, ...]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for region in operation.regions:
                yield from region.walk()


class Program(NamedTuple):
    functions: dict[str, Region]
    types: list[Type]  # of each value
