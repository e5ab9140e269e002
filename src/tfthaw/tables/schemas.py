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
    return pa.schema([(a.name, _wider(a.type, b.type)) for a, b in zip(schema, other, strict=True)])


def _wider(first: Any, second: Any) -> Any:
    try:
        schemas = [pa.schema([("", kind)]) for kind in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        if is_list(first) or is_list(second):
            return pa.list_(_wider(*(kind.value_type if is_list(kind) else kind for kind in (first, second))))
        return pa.string()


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
            raise InputError(
                f"The column {field.name!r} is {column.type} in some rows and {field.type} in others "
                f"({error}). Give it one type, or write JSON Lines."
            ) from None
    return pa.Table.from_arrays(columns, schema=schema)


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of all. A table without rows has a say in the types only if no other has rows."""
    tables = [table for table in tables if table.num_rows] or tables[:1]
    schema = tables[0].schema
    for table in tables:
        schema = widened(schema, table.schema)
    return pa.concat_tables([conformed(table, schema) for table in tables])
