"""A column's type can change along a table: JSON has none, and a job can read files of several formats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfthaw.errors import InputError
from tfthaw.tables.cells import is_list, plain
from tfthaw.tables.results import as_lists


def widened(schema: pa.Schema, other: pa.Schema) -> pa.Schema:
    """A schema that holds the values of both."""
    if schema == other:
        return schema
    pairs = zip(schema, other, strict=True)
    return pa.schema(
        [(a.name, a.type if a.type == b.type else _wider(a.name, a.type, b.type)) for a, b in pairs]
    )


def _wider(name: str, *kinds: Any) -> Any:
    kinds = tuple(kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds)
    try:
        schemas = [pa.schema([("", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        if not any(map(is_list, kinds)):
            raise _mixed(name, *kinds) from None
    return pa.list_(_wider(name, *(kind.value_type if is_list(kind) else kind for kind in kinds)))


def _mixed(name: str, first: Any, second: Any, detail: str = "") -> InputError:
    return InputError(
        f"The column {name!r} is {first} in some rows and {second} in others{detail}. Give it one type, or "
        "write JSON Lines."
    )


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema == schema:
        return table
    columns = []
    for column, field in zip(table.columns, schema, strict=True):
        cells: Any = column
        try:
            if is_list(field.type) and not is_list(cells.type):  # a lone value is a list of one
                is_empty = np.asarray(cells.is_null())
                cells = as_lists(plain(cells).drop_null(), np.append(0, np.cumsum(~is_empty)), is_empty)
            columns.append(cells.cast(field.type))
        except pa.ArrowException as error:
            raise _mixed(field.name, column.type, field.type, f" ({error})") from None
    return pa.Table.from_arrays(columns, schema=schema)


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of all. A table without rows has a say in the types only if no other has rows."""
    tables = [table for table in tables if table.num_rows] or tables[:1]
    schema = tables[0].schema
    for table in tables:
        schema = widened(schema, table.schema)
    return pa.concat_tables([conformed(table, schema) for table in tables])
