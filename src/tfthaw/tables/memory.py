"""Tables that are already in memory: Arrow tables and pandas frames."""

import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tfthaw.errors import InputError
from tfthaw.tables.chunks import AS_KEPT, Chunk, rows_per_chunk
from tfthaw.tables.names import Wanted
from tfthaw.tables.python_values import as_kept, plain_items, to_cells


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
        columns = {name: to_cells(values) for name, values in chosen.items()}
        for name, values in chosen.items():
            if wanted.kept_as and wanted.keeps(name) and _may_mix_types(values):
                copy = as_kept(name, plain_items(values), wanted.kept_as)
                columns |= {} if copy is None else {AS_KEPT + name: copy}
        table = pa.table(columns)
    else:
        table = table if isinstance(table, pa.Table) else pa.RecordBatchReader.from_stream(table)
        names = table.schema.names
    positions = [at for at, name in enumerate(table.schema.names) if name.removeprefix(AS_KEPT) in wanted]
    yield Chunk(None, 0, pa.Table.from_batches([], table.schema).select(positions), names, 0)
    row = 0
    for part in [table] if isinstance(table, pa.Table) else (pa.table(batch) for batch in table):
        part = part.select(positions)
        step = rows_per_chunk(part.num_rows, part.nbytes)
        for start in range(0, part.num_rows, step):
            rows = part.slice(start, step)
            yield Chunk(None, row, rows, names, rows.num_rows)
            row += rows.num_rows


def _may_mix_types(values: Any) -> bool:
    return isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"


def as_frame(results: pa.Table, frame: Any, wanted: Wanted) -> Any:
    """The kept columns are the frame's own: a trip through Arrow would change some dtypes."""
    scores = results.to_pandas().set_axis(frame.index)
    positions = wanted.find([str(name) for name in frame], "The table")
    for name in wanted.kept:
        scores[name] = frame.iloc[:, positions[name]]
    return scores
