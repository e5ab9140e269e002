"""Lookup tables, and the files that fill them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.registry import op
from tfthaw.ops.strings.numbers import parse_numbers
from tfthaw.ops.strings.rows import scalar
from tfthaw.runtime.lookup_tables import DenseTable, MutableTable, StaticTable, Table

T = TypeVar("T", bound=Table)

NAMING = ["container", "shared_name", "use_node_name_sharing"]  # `context.resource` reads these
WHOLE_LINE, LINE_NUMBER = -2, -1  # in place of a column


def _versions(name: str) -> tuple[str, str]:
    return name, f"{name}V2"


def _handle(create: Callable[[], Table], context: Context) -> Value:
    handle = context.resource(create, "table")
    table = resolve(handle, Table)
    if context.op.startswith("Anonymous") and isinstance(table, MutableTable) and _is_local(context):
        _change(table, table.clear, [], context)
    return handle


def _is_local(context: Context) -> bool:
    """Whether the node is in a function that does not hand out a table, so each call makes its own."""
    if not context.scope.function_name:
        return False
    for port in context.scope.function(context.scope.function_name).outputs:
        node = port.node
        while node.op == "Identity":
            node = node.inputs[0].node
        if node is context.node:
            return False
    return True


def _fixed(value_shape: tuple[int | None, ...] | None) -> tuple[int, ...]:
    sizes = tuple(size for size in value_shape or () if size is not None)
    if sizes != value_shape:
        raise ExecutionError("the shape of its values must be fully known")
    return sizes


@op(*_versions("HashTable"), "AnonymousHashTable", ignore=NAMING)
def static_table(*, key_dtype: DType, value_dtype: DType, context: Context) -> Value:
    return _handle(partial(StaticTable, key_dtype, value_dtype), context)


@op(
    *_versions("MutableHashTable"),
    *_versions("MutableHashTableOfTensors"),
    "AnonymousMutableHashTable",
    "AnonymousMutableHashTableOfTensors",
    ignore=NAMING,
)
def mutable_table(
    *, key_dtype: DType, value_dtype: DType, value_shape: tuple[int | None, ...] | None = (), context: Context
) -> Value:
    return _handle(partial(MutableTable, key_dtype, value_dtype, _fixed(value_shape)), context)


@op(*_versions("MutableDenseHashTable"), "AnonymousMutableDenseHashTable", ignore=NAMING)
def dense_table(
    empty_key: Value,
    deleted_key: Value | None = None,
    *,
    value_dtype: DType,
    value_shape: tuple[int | None, ...] | None,
    initial_num_buckets: int,
    max_load_factor: float,
    context: Context,
) -> Value:
    if not empty_key.is_constant or not (deleted_key is None or deleted_key.is_constant):
        raise UnsupportedError("its empty and deleted keys are not constants")
    reserved = ox.static(empty_key), None if deleted_key is None else ox.static(deleted_key)
    kinds = empty_key.dtype, value_dtype, _fixed(value_shape)
    return _handle(partial(DenseTable, *kinds, *reserved, initial_num_buckets, max_load_factor), context)


def _table(handle: Value, kind: type[T], keys: DType | None = None, values: DType | None = None) -> T:
    table = resolve(handle, Table)
    if not isinstance(table, kind):
        raise ExecutionError(f"it does not work on {table!r}")
    if keys not in (None, table.key_dtype) or values not in (None, table.value_dtype):
        raise ExecutionError(f"{table!r} cannot be used with {keys} keys and {values or 'any'} values")
    return table


def _change(table: Table, change: Callable[..., None], inputs: list[Value], context: Context) -> None:
    context.scope.note_use(table, writes=True)
    ox.host(change, inputs, [], name=context.op, effect=Effect.WRITES)


def _read(table: Table, *arguments: Any, name: str, export: Callable[..., Any]) -> list[Value]:
    # A table that cannot change is a pure function, which may be folded and scheduled freely.
    return ox.host(
        *arguments, name=name, effect=Effect.NONE if table.is_final else Effect.READS, export=export
    )


@op(*_versions("LookupTableFind"))
def find(handle: Value, keys: Value, default: Value) -> list[Value]:
    table = _table(handle, Table, keys.dtype, default.dtype)
    shape = None
    if keys.shape is not None:
        shape = (*keys.shape[: len(keys.shape) - len(table.key_shape)], *table.value_shape)
    outputs = [(table.value_dtype, shape)]
    export = partial(_export_find, table)
    return _read(table, table.find, [keys, default], outputs, name="LookupTableFind", export=export)


def _export_find(table: Table, keys: Value, default: Value) -> Value:
    if table.key_shape:
        raise UnsupportedError("its keys are vectors")
    known, values = table.entries()
    if isinstance(table, StaticTable) and default.shape != ():
        default = ox.emit("Gather", ox.reshape(default, [-1]), 0)
    if not len(known):
        return ox.expand(default, ox.vector(ox.shape_of(keys), table.value_shape))

    def encode(numbers: Array, missing: int) -> Value:
        listed = {"keys_strings" if keys.dtype is dtypes.string else "keys_int64s": known.tolist()}
        source = keys if keys.dtype is dtypes.string else ox.as_int64(keys)
        return ox.emit(
            "LabelEncoder", source, **listed, values_int64s=numbers.tolist(), default_int64=missing
        )

    is_shared = default.is_constant and ox.static(default).shape == table.value_shape
    if is_shared and table.value_dtype is dtypes.int64 and not table.value_shape:
        return encode(values, ox.static_int(default))
    rows = encode(np.arange(len(known)), -1)
    if is_shared:
        return ox.emit("Gather", ox.constant(np.concatenate([values, ox.static(default)[None]])), rows)
    is_missing = ox.unsqueeze(rows < 0, *range(-len(table.value_shape), 0))
    return ox.where(is_missing, default, ox.emit("Gather", ox.constant(values), rows))


@op(*_versions("LookupTableSize"))
def size(handle: Value) -> list[Value]:
    table = _table(handle, Table)
    outputs = [(dtypes.int64, ())]
    return _read(
        table, table.__len__, [], outputs, name="LookupTableSize", export=lambda: ox.constant(len(table))
    )


@op(*_versions("LookupTableExport"))
def export(handle: Value, *, context: Context) -> list[Value]:
    table = _table(handle, Table, *context.output_dtypes)
    is_dense = isinstance(table, DenseTable)
    shapes = [(None, None)] * 2 if is_dense else [(None,), (None, *table.value_shape)]
    outputs = list(zip(context.output_dtypes, shapes, strict=True))
    return _read(
        table, table.export, [], outputs, name=context.op, export=lambda: [*map(ox.constant, table.export())]
    )


@op(*_versions("LookupTableImport"), *_versions("InitializeTable"))
def load(handle: Value, keys: Value, values: Value, *, context: Context) -> None:
    kind = StaticTable if context.op.startswith("Initialize") else Table
    table = _table(handle, kind, keys.dtype, values.dtype)
    _change(table, table.load, [keys, values], context)


@op(*_versions("LookupTableInsert"))
def insert(handle: Value, keys: Value, values: Value, *, context: Context) -> None:
    table = _table(handle, MutableTable, keys.dtype, values.dtype)
    _change(table, table.insert, [keys, values], context)


@op("LookupTableRemoveV2")
def remove(handle: Value, keys: Value, *, context: Context) -> None:
    table = _table(handle, MutableTable, keys.dtype)
    _change(table, table.remove, [keys], context)


@op("ReadFile")
def read_file(filename: Value, *, context: Context) -> list[Value]:
    read = context.read_asset
    return ox.host(
        lambda name: read(scalar(name, "filename")), [filename], [(dtypes.string, ())], name=context.op
    )


@op(*_versions("InitializeTableFromTextFile"))
def load_text_file(
    handle: Value,
    filename: Value,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: bytes,
    offset: int,
    context: Context,
) -> None:
    table, read = _table(handle, StaticTable), context.read_asset
    if len(delimiter) != 1:
        raise ExecutionError("delimiter should be only 1 char")

    def column(lines: list[bytes], index: int, dtype: DType) -> Array:
        if index == LINE_NUMBER:
            if dtype is not dtypes.int64:
                raise ExecutionError(f"line numbers need a table of int64, not of {dtype}")
            return np.arange(len(lines)) + offset
        if index != WHOLE_LINE:
            fields = [line.split(delimiter, index + 1)[index : index + 1] for line in lines]
            if not all(fields):
                raise ExecutionError(f"Invalid number of columns in line {fields.index([]) + 1}")
            lines = [field for (field,) in fields]
        return object_array(lines) if dtype is dtypes.string else parse_numbers(object_array(lines), dtype)

    def fill(name: Array) -> None:
        if table.is_final:
            return
        path = scalar(name, "filename")
        try:
            lines = _vocabulary_lines(read(path), vocab_size)
            table.load(
                column(lines, key_index, table.key_dtype), column(lines, value_index, table.value_dtype)
            )
        except ExecutionError as error:
            raise ExecutionError(f"{path.decode(errors='replace')}: {error}") from None

    _change(table, fill, [filename], context)


def _vocabulary_lines(text: bytes, count: int) -> list[bytes]:
    lines = text.replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")
    if not lines[-1]:
        lines.pop()
    if count > len(lines):
        raise ExecutionError(f"Invalid vocab_size: expected {count} lines but got {len(lines)}")
    lines = lines if count < 0 else lines[:count]
    if not all(lines):
        raise ExecutionError(f"Invalid content: line {lines.index(b'') + 1} is empty")
    return lines
