"""Tables that are already in memory: Arrow tables and pandas frames."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfthaw.errors import InputError
from tfthaw.tables.chunks import Cells, Chunk, rows_per_chunk
from tfthaw.tables.names import Wanted


def is_frame(table: object) -> bool:
    return isinstance(table, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def is_in_memory(table: object) -> bool:
    return is_frame(table) or hasattr(table, "__arrow_c_stream__") or isinstance(table, dict)


def read_memory(table: Any, wanted: Wanted) -> Iterator[Chunk]:
    if is_frame(table) or isinstance(table, dict):
        names = [str(name) for name in table]
        chosen = {str(name): values for name, values in table.items() if str(name) in wanted}
        wanted.find(names, "The table")  # refuses a name that is there twice
        if len(set(map(len, chosen.values()))) > 1:
            raise InputError("The table's columns differ in length. Give each a value for every row.")
        table = pa.table({name: to_cells(values) for name, values in chosen.items()})
    else:
        table = table if isinstance(table, pa.Table) else pa.RecordBatchReader.from_stream(table)
        names = table.schema.names
    positions = [position for position, name in enumerate(table.schema.names) if name in wanted]
    yield Chunk(None, 0, pa.Table.from_batches([], table.schema).select(positions), names, 0)
    row = 0
    for part in [table] if isinstance(table, pa.Table) else (pa.table(batch) for batch in table):
        part = part.select(positions)
        step = rows_per_chunk(part.num_rows, part.nbytes)
        for start in range(0, part.num_rows, step):
            rows = part.slice(start, step)
            yield Chunk(None, row, rows, names, rows.num_rows)
            row += rows.num_rows


def to_cells(values: Any) -> Cells:
    """A column from Python values. Values of mixed kinds become text, so that each is judged in its row."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        items = [_plain(value) for value in values]
    is_missing = np.asarray(values.isna()) if hasattr(values, "isna") else [item is None for item in items]
    items = [None if missing else item for item, missing in zip(items, is_missing, strict=True)]
    is_nested = any(isinstance(item, list) for item in items)
    if is_nested:  # a lone value stands for a list of one
        items = [item if item is None or isinstance(item, list) else [item] for item in items]
    try:
        return pa.array(items)
    except (pa.ArrowException, OverflowError):
        return pa.array(
            [list(map(_text, item)) if is_nested and item is not None else _text(item) for item in items]
        )


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _text(value: Any) -> Any:
    return value if value is None or isinstance(value, str | bytes) else json.dumps(value, default=str)
