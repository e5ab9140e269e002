"""Reads the functions of a program from its bytecode."""

from typing import Any

from tfthaw.errors import UnsupportedError
from tfthaw.formats.stablehlo.attributes import Table, check_nesting
from tfthaw.formats.stablehlo.cursor import Cursor
from tfthaw.formats.stablehlo.program import Operation, Program, Region, Type
from tfthaw.formats.stablehlo.versions import ATTRIBUTES, checked_attributes
from tfthaw.formats.wire import Damage

MAGIC = b"ML\xefR"
_STRINGS, _DIALECTS, _ENTRIES, _ENTRY_SIZES, _OPERATIONS, _PROPERTIES = 0, 1, 2, 3, 4, 8
# The versions of the format that brought each feature.
_DIALECT_VERSIONS, _REGION_SECTIONS, _USE_ORDERS, _OPTIONAL_LOCATIONS, _UNNAMED_ATTRS, _NEWEST = range(1, 7)
# What follows an operation's name.
_ATTRS, _RESULTS, _OPERANDS, _SUCCESSORS, _REGIONS, _USE_ORDER, _OWN_ATTRS = (1 << bit for bit in range(7))


def read_program(data: bytes) -> Program:
    if not data.startswith(MAGIC):
        raise UnsupportedError("its program is not MLIR bytecode; export it with JAX 0.4.14 or later")
    try:
        return _Reader(data).program()
    except LookupError:
        raise Damage("it refers to something that it does not hold") from None


def _strings(section: Cursor) -> list[str]:
    """Their sizes come first, in reverse. Each ends in a zero byte."""
    return [str(section.part(size).rest()[:-1], "utf-8", "replace") for size in section.numbers()[::-1]]


class _Reader:
    def __init__(self, data: bytes) -> None:
        file = Cursor(data, len(MAGIC), len(data))
        self._version = file.number()
        if self._version > _NEWEST:
            raise UnsupportedError(f"its program is in version {self._version} of MLIR's bytecode")
        while file.byte():  # the producer's name
            pass
        sections = {}
        while file.has_more:
            kind, sections[kind] = file.section()
        strings = _strings(sections[_STRINGS])
        dialects = self._read_names(sections[_DIALECTS], strings)
        self._table = Table(sections[_ENTRY_SIZES], sections[_ENTRIES], dialects, strings)
        listed = sections.get(_PROPERTIES)
        self._properties = [listed.part(listed.number()) for _ in range(listed.number())] if listed else []
        self._operations = sections[_OPERATIONS]
        self._heads: dict[tuple[int, int | None, int | None], tuple[str, dict[str, Any]]] = {}
        self._types: list[Type] = []

    def _read_names(self, section: Cursor, strings: list[str]) -> list[str]:
        """Keeps the names of the ops, and returns those of the dialects."""
        dialects = []
        for _ in range(section.number()):
            name, has_version = self._flagged_since(_DIALECT_VERSIONS, section)
            dialects.append(strings[name])
            if has_version:
                section.section()
        if self._version >= _OPTIONAL_LOCATIONS:
            section.number()  # of ops
        self._names: list[tuple[str, str]] = []
        while section.has_more:
            dialect = dialects[section.number()]
            for _ in range(section.number()):
                self._names.append((dialect, strings[self._flagged_since(_UNNAMED_ATTRS, section)[0]]))
        return dialects

    def _flagged_since(self, version: int, cursor: Cursor) -> tuple[int, int]:
        return cursor.flagged() if self._version >= version else (cursor.number(), 0)

    def program(self) -> Program:
        top = self._block(self._operations, {}, 0, 0, 0)
        functions = {
            operation.attrs["sym_name"]: body
            for module in top.operations
            for region in module.regions
            for operation in region.operations
            if operation.name == "func"
            for body in operation.regions
        }
        if "main" not in functions:
            raise Damage("it has no main function")
        return Program(functions, self._types)

    def _region(self, cursor: Cursor, scope: dict[int, int], first: int, depth: int) -> Region:
        """The file numbers a region's values from `first`, and those of inner regions after all of these."""
        check_nesting(depth)
        blocks = cursor.number()
        if blocks > 1:
            raise Damage("a region has several blocks")
        return (
            self._block(cursor, scope, first, first + cursor.number(), depth)
            if blocks
            else Region((), [], ())
        )

    def _block(self, cursor: Cursor, scope: dict[int, int], first: int, end: int, depth: int) -> Region:
        """`scope` leads from the file's numbers to ours."""
        following, types = first, self._types

        def define(type_index: int) -> int:
            nonlocal following
            if following >= end:
                raise Damage("a region has more values than it says")
            value = scope[following] = len(types)
            following += 1
            types.append(self._table.type(type_index))
            return value

        count, has_arguments = cursor.flagged()
        arguments = tuple(map(define, self._argument_types(cursor))) if has_arguments else ()
        operations = []
        for _ in range(count):
            name, flags, _ = cursor.number(), cursor.byte(), cursor.number()
            named = cursor.number() if flags & _ATTRS else None
            unnamed = cursor.number() if flags & _OWN_ATTRS else None
            result_types = cursor.numbers() if flags & _RESULTS else ()
            operands = tuple(map(scope.__getitem__, cursor.numbers())) if flags & _OPERANDS else ()
            if flags & _SUCCESSORS:
                raise Damage("an operation jumps to another block")
            if flags & _USE_ORDER:
                _skip_use_orders(cursor, len(result_types))
            regions = self._regions(cursor, scope, end, depth + 1) if flags & _REGIONS else ()
            op, attrs = self._heads.get((name, named, unnamed)) or self._head(name, named, unnamed)
            operations.append(Operation(op, operands, tuple(map(define, result_types)), attrs, regions))
        for number in range(first, following):
            del scope[number]
        results = operations.pop().operands if operations and operations[-1].name == "return" else ()
        return Region(arguments, operations, results)

    def _argument_types(self, cursor: Cursor) -> list[int]:
        found = []
        for _ in range(cursor.number()):
            index, has_location = self._flagged_since(_OPTIONAL_LOCATIONS, cursor)
            found.append(index)
            if has_location or self._version < _OPTIONAL_LOCATIONS:
                cursor.number()
        if self._version >= _USE_ORDERS and cursor.byte():
            _skip_use_orders(cursor, len(found))
        return found

    def _regions(self, cursor: Cursor, scope: dict[int, int], first: int, depth: int) -> tuple[Region, ...]:
        count, is_isolated = cursor.flagged()
        if is_isolated:
            scope, first = {}, 0
            cursor = cursor.section()[1] if self._version >= _REGION_SECTIONS else cursor
        return tuple(self._region(cursor, scope, first, depth) for _ in range(count))

    def _head(self, name: int, named: int | None, unnamed: int | None) -> tuple[str, dict[str, Any]]:
        """An operation's name and attributes."""
        dialect, op = self._names[name]
        attrs = {} if named is None or dialect != "vhlo" else self._table.attribute(named)
        if not isinstance(attrs, dict):
            raise Damage("an operation's attributes are no dictionary")
        if dialect != "vhlo":
            op = f"{dialect}.{op}"
        elif op in ATTRIBUTES:
            if unnamed is not None:
                listed = self._properties[unnamed]
                listed = Cursor(listed.data, listed.position, listed.end)
                attrs = attrs | {key: self._table.attribute(listed.number()) for key in ATTRIBUTES[op]}
            op, attrs = op.rpartition("_")[0], checked_attributes(op, attrs)
        elif op.endswith("_v1"):
            op = op.removesuffix("_v1")
        elif not op.rpartition("_v")[2].isdigit():
            raise Damage("an operation has no version")
        self._heads[name, named, unnamed] = op, attrs
        return op, attrs


def _skip_use_orders(cursor: Cursor, value_count: int) -> None:
    for _ in range(cursor.number() if value_count > 1 else 1):
        if value_count > 1:
            cursor.number()
        for _ in range(cursor.flagged()[0]):
            cursor.number()
