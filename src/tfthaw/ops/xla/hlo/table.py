"""Finds the function for a StableHLO op or a custom call.

Such a function takes the operands by position, and names the attributes that it needs as keyword-only
parameters. It may also name `result`, the type of its first result, and `site`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from tfthaw.formats.stablehlo.program import Operation, Program, Region, Type
from tfthaw.onnx.emitter import Value
from tfthaw.ops.registry import Op

F = TypeVar("F", bound=Callable[..., Any])
Body = Callable[..., list[Value]]  # emits a region or a function, given its arguments

OPERATIONS: dict[str, Op] = {}
CUSTOM_CALLS: dict[str, Op] = {}


class Caller(Protocol):
    program: Program
    graph_functions: Sequence[Body]  # TensorFlow's, which the program may call back

    def call(self, name: str, *arguments: Value) -> list[Value]: ...

    def run_region(self, region: Region, values: dict[int, Value], *arguments: Value) -> list[Value]: ...


@dataclass(slots=True)
class Site:
    """An operation that is being lowered."""

    operation: Operation
    attrs: Mapping[str, Any]
    caller: Caller
    values: dict[int, Value]

    @property
    def bodies(self) -> list[Body]:
        def bound(region: Region) -> Body:
            return lambda *arguments: self.caller.run_region(region, self.values, *arguments)

        return [bound(region) for region in self.operation.regions]

    def function(self, name: str) -> Body:
        return lambda *arguments: self.caller.call(name, *arguments)

    def types(self, values: Sequence[int]) -> list[Type]:
        return [self.caller.program.types[value] for value in values]


def _register(table: dict[str, Op], names: Sequence[str]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        table.update(dict.fromkeys(names, Op(function)))
        return function

    return decorate


def hlo(*names: str) -> Callable[[F], F]:
    return _register(OPERATIONS, names)


def custom_call(*targets: str) -> Callable[[F], F]:
    """The entries of the call's dictionaries of settings count as attributes."""
    return _register(CUSTOM_CALLS, targets)
