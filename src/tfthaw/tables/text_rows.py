"""Writes rows as CSV or JSON text, a column at a time."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfthaw.errors import InputError
from tfthaw.ops.common.grouping import splits_of
from tfthaw.tables.cells import is_bytes, is_list, is_text, plain
from tfthaw.tables.results import as_lists

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # valid in JSON, but end a line
SPELLED = pa.opaque(pa.string(), "json", "tfthaw")  # the type of a column that `json_text` has spelled
_FORMULA = r"^[\s\x{a0}]*[-+=@\x{ff0d}\x{ff0b}\x{ff1d}\x{ff20}]"  # some locales take the full-width signs too
_NUMBER_OR_DASH = r"^ *[-+]([\d.,]+([eE][-+]?\d+)?%?)? *$"


def csv_rows(table: pa.Table, delimiter: str, escape_formulas: bool) -> tuple[bytes, int]:
    """With the number of escaped cells. A list is written as JSON, unless it always has one value."""
    columns, escaped = _each_column(table, _csv_cells), 0
    for name, cells in columns.items() if escape_formulas else ():
        if is_text(cells.type) and pc.any(has_sign := pc.match_substring_regex(cells, _FORMULA)).as_py():
            is_formula = pc.and_not(has_sign, pc.match_substring_regex(cells, _NUMBER_OR_DASH))
            columns[name] = pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
            escaped += is_formula.true_count
    sink = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, batch_size=2**14)
    pyarrow.csv.write_csv(pa.table(columns), sink, options)
    return bytes(sink.getvalue()), escaped


def json_text(value: Any) -> str:
    def spelled(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else str(other)

    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=spelled).translate(
        _LINE_BREAKS
    )


def json_rows(table: pa.Table) -> bytes:
    if not table.num_rows:
        return b""
    lines = _joined(_objects(_each_column(table, _json)), "\n")
    text: bytes = pc.binary_join(as_lists(lines, np.array([0, len(lines)])), "")[0].as_buffer().to_pybytes()
    return text


def _each_column(table: pa.Table, convert: Any) -> dict[str, Any]:
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            is_spelled = column.type == SPELLED
            columns[name] = plain(column) if is_spelled else convert(plain(column))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise InputError(
                f"The column {name!r} holds {column.type} values that are not text. Write Parquet instead."
            ) from None
    return columns


def _csv_cells(cells: Any) -> Any:
    while pa.types.is_fixed_size_list(cells.type) and cells.type.list_size == 1 and not cells.null_count:
        cells = cells.flatten()
    if pa.types.is_nested(cells.type):
        return pc.if_else(cells.is_null(), None, _json(cells))
    return cells.cast(pa.string()) if is_bytes(cells.type) else cells


def _json(cells: Any) -> Any:
    kind = cells.type
    if pa.types.is_map(kind):
        return _json(cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if is_list(kind):
        splits = splits_of(pc.list_value_length(cells).fill_null(0).to_numpy())
        text = _joined("[", pc.binary_join(as_lists(_json(plain(cells.flatten())), splits), ","), "]")
    elif pa.types.is_struct(kind):
        fields = {field.name: _json(plain(part)) for field, part in zip(kind, cells.flatten(), strict=True)}
        text = _objects(fields) if fields else pa.repeat("{}", len(cells))
    else:
        text = cells.cast(pa.string())
        if pa.types.is_floating(kind):
            if pc.any(is_whole := pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))).as_py():
                text = pc.if_else(is_whole, _joined(text, ".0"), text)  # or it would be read as an integer
            if not pc.all(pc.is_finite(cells)).as_py():  # as Python, Arrow and DuckDB spell them
                text = pc.replace_substring(pc.replace_substring(text, "inf", "Infinity"), "nan", "NaN")
        elif is_text(kind) or is_bytes(kind) or pa.types.is_temporal(kind):
            text = _quoted(text)
    return pc.if_else(cells.is_null(), "null", text) if cells.null_count else text


def _quoted(text: Any) -> Any:
    if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f\x{85}\x{2028}\x{2029}]')).as_py():
        return pa.array(map(json_text, text.to_pylist()), pa.string())
    return _joined('"', text, '"')


def _objects(fields: dict[str, Any]) -> Any:
    pieces: list[Any] = []
    for name, text in fields.items():
        pieces += [f"{',' if pieces else '{'}{json.dumps(name)}:", text]
    return _joined(*pieces, "}")


def _joined(*pieces: Any) -> Any:
    return pc.binary_join_element_wise(*pieces, "")
