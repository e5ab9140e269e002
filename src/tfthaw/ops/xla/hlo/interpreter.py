"""The loop that calls the function of each operation in a program."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from tfthaw.errors import ExecutionError, LimitError, UnsupportedError
from tfthaw.formats.stablehlo.program import TOKEN, TUPLE, Foreign, Operation, Program, Region, Tensor, Type
from tfthaw.formats.wire import Damage
from tfthaw.graph.calls import check_growth
from tfthaw.graph.nodes import MAX_NESTING
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.emitter import Value
from tfthaw.ops.registry import Op, flatten
from tfthaw.ops.xla.hlo.erfc import with_whole_erfc
from tfthaw.ops.xla.hlo.table import CUSTOM_CALLS, OPERATIONS, Body, Site

# Modules of this package. They load in this order until an operation is found.
_FAMILIES = (
    "control",
    "elementwise",
    "sorting",
    "moves",
    "reductions",
    "products",
    "indexing",
    "windows",
    "random",
    "linalg",
)
_SETTINGS = ("backend_config", "mhlo.backend_config", "mhlo.attributes", "tf.backend_config")
_NOT_REUSED = frozenset({"call", "composite", "custom_call"})
# Shardy's hints have MLIR's own types, and casts lead there and back.
_UNCHECKED_TYPES = (TOKEN, TUPLE, Foreign("builtin"))


def _find(operation: Operation) -> Op | None:
    is_custom = operation.name == "custom_call"
    table, name = (
        (CUSTOM_CALLS, operation.attrs["call_target_name"]) if is_custom else (OPERATIONS, operation.name)
    )
    for family in _FAMILIES:
        if name in table:
            break
        import_module(f"{__package__}.{family}")
    return table.get(name)


def _title(operation: Operation) -> str:
    if operation.name == "custom_call":
        return f"the custom call '{operation.attrs['call_target_name']}'"
    return f"the op '{operation.name}'"


def refuse_unknown(operations: Iterable[Operation]) -> None:
    if unknown := sorted({_title(operation) for operation in operations if _find(operation) is None}):
        raise UnsupportedError(f"its StableHLO program needs what is not implemented: {', '.join(unknown)}")


class Interpreter:
    def __init__(self, program: Program, graph_functions: Sequence[Body]) -> None:
        self.program, self.graph_functions = program, graph_functions
        self._written = sum(1 for function in program.functions.values() for _ in function.walk())
        self._lowered = self._depth = 0
        self._functions: dict[str, Region] = {}
        # JAX computes each size anew for each op. With one value for it, equal sizes get equal names.
        self._emitted: dict[Hashable, list[Value]] = {}
        self._builder = current()  # of the block that those values are in

    def call(self, name: str, *arguments: Value) -> list[Value]:
        if name not in self._functions:
            self._functions[name] = with_whole_erfc(self.program.functions[name], self.program.types)
        return self.run_region(self._functions[name], {}, *arguments)

    def run_region(self, region: Region, values: dict[int, Value], *arguments: Value) -> list[Value]:
        self._lowered += 1 + len(region.operations)
        check_growth(self._written, self._lowered)
        if self._depth >= MAX_NESTING:
            raise LimitError(f"calls, loops and branches are nested more than {MAX_NESTING} deep")
        if len(arguments) != len(region.arguments):
            raise Damage(f"a function takes {len(region.arguments)} arguments, not {len(arguments)}")
        self._depth += 1
        values.update(zip(region.arguments, arguments, strict=True))
        types, outer = self.program.types, (self._builder, self._emitted)
        if current() is not self._builder:
            self._builder, self._emitted = current(), {}
        emitted = self._emitted
        for operation in region.operations:
            operands = [values[number] for number in operation.operands]
            if operation.regions or operation.name in _NOT_REUSED or len(operation.results) != 1:
                results = self._lower(operation, operands, values)
            else:
                key = (operation.name, id(operation.attrs), types[operation.results[0]], *operands)
                results = emitted.get(key) or emitted.setdefault(
                    key, self._lower(operation, operands, values)
                )
            values.update(zip(operation.results, results, strict=True))
        self._depth -= 1
        self._builder, self._emitted = outer
        return [values[number] for number in region.results]

    def _lower(self, operation: Operation, operands: list[Value], values: dict[int, Value]) -> list[Value]:
        if (op := _find(operation)) is None:
            refuse_unknown([operation])
        assert op is not None
        types = [self.program.types[number] for number in operation.results]
        for kind in types:
            if isinstance(kind, Foreign) and kind not in _UNCHECKED_TYPES:
                raise UnsupportedError(f"{_title(operation)} in its program has a {kind.name} type")
        try:
            if len(types) == 1 and isinstance(kind := types[0], Tensor) and _is_empty(kind):
                return [ox.full([size or 0 for size in kind.shape], 0, kind.dtype)]
            attrs = operation.attrs
            if operation.name == "custom_call":
                operands, attrs = _unwrapped(operands, attrs)
            given = {name: attrs[name] for name in op.keywords if name in attrs}
            if "result" in op.keywords:
                given["result"] = _tensor_type(types[0])
            if "site" in op.keywords:
                given["site"] = Site(operation, attrs, self, values)
            results = flatten(op.function(*operands, **given))
            return [_as_declared(value, kind) for value, kind in zip(results, types, strict=True)]
        except (ValueError, LookupError, TypeError, ArithmeticError) as error:
            raise Damage(f"{_title(operation)} does not fit its operands or attributes ({error})") from error


def _is_empty(kind: Tensor) -> bool:
    return 0 in kind.shape and None not in kind.shape


def _unwrapped(operands: list[Value], attrs: Mapping[str, Any]) -> tuple[list[Value], dict[str, Any]]:
    """A custom call's own operands and settings. The shapes of its results may follow the operands."""
    merged = dict(attrs)
    for name in _SETTINGS:
        merged.update(attrs[name] if isinstance(attrs.get(name), dict) else {})
    count = len(operands) - len(attrs.get("indices_of_shape_operands", ()))
    return operands[:count], {**merged, "result_shapes": operands[count:]}


def _tensor_type(kind: Type) -> Tensor:
    if not isinstance(kind, Tensor):
        raise TypeError(f"it gives a {kind.name}")
    return kind


def _as_declared(value: Value, kind: Type) -> Value:
    if not isinstance(kind, Tensor) or (value.dtype is kind.dtype and value.shape == kind.shape):
        return value
    if value.dtype is not kind.dtype or len(value.shape or kind.shape) != len(kind.shape):
        raise ValueError(f"it gives {value}, not {kind.dtype}{list(kind.shape)}")
    for found, size in zip(kind.shape if value.shape is None else value.shape, kind.shape, strict=True):
        if isinstance(found, int) and size not in (found, None):
            raise ExecutionError(f"a tensor of shape {value.shape} stands for one of shape {kind.shape}")
    return ox.with_shape(value, kind.shape)
