"""Columns from Python values, as JSON and object arrays hold them. Their types may be mixed."""

from __future__ import annotations

import json
from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from tfthaw.tables.chunks import Cells, Format, RowError
from tfthaw.tables.text_rows import SPELLED, json_text


def to_cells(values: Any) -> Cells:
    """Values of mixed kinds become text, so that each is judged in its row."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        items = plain_items(values)
    is_nested = any(isinstance(item, list) for item in items)
    if is_nested:  # a lone value stands for a list of one
        items = [item if item is None or isinstance(item, list) else [item] for item in items]
    try:
        return pa.array(items)
    except (pa.ArrowException, OverflowError):
        return pa.array(
            [list(map(_text, item)) if is_nested and item is not None else _text(item) for item in items]
        )


def plain_items(values: Any) -> list[Any]:
    """Without NumPy's types, and with None for what pandas calls missing."""
    items = list(map(_plain, values))
    for place in np.flatnonzero(values.isna()) if hasattr(values, "isna") else ():
        items[place] = None
    return items


def as_kept(name: str, items: Sequence[Any], format: Format | None) -> Cells | None:
    """The column to copy to an output of that format, where `to_cells` would change a value's type."""
    kinds = set(map(type, items)) - {NoneType}
    if format is None or (len(kinds) <= 1 and kinds <= {str, bytes, float, bool}):
        return None
    cells = to_cells(items)
    if len(kinds) == 1 and pa.types.is_primitive(cells.type):
        return None
    if format == "json":
        return pa.ExtensionArray.from_storage(SPELLED, pa.array(map(json_text, items), pa.string()))
    if format == "csv":
        return pa.array(map(_text, items))
    if not all(map(_is_held, items, cells.to_pylist())):
        row = _first_misfit(items)
        reason = (
            f"{items[row]!r:.40} cannot be kept in a column of one type with the values before it. Give the "
            "column one type, or write JSON Lines."
        )
        raise RowError(row, reason, name)
    return None


def _first_misfit(items: Sequence[Any]) -> int:
    start, end = 0, len(items)
    while end - start > 1:
        head = items[: (start + end) // 2]
        fits = all(map(_is_held, head, to_cells(head).to_pylist()))
        start, end = (len(head), end) if fits else (start, len(head))
    return start


def _is_held(value: Any, cell: Any) -> bool:
    """A whole number may become an equal float, and an object may gain empty fields."""
    if isinstance(value := _plain(value), dict):
        return isinstance(cell, dict) and all(_is_held(item, cell.get(key)) for key, item in value.items())
    if isinstance(value, list | tuple | set):
        return isinstance(cell, list) and all(map(_is_held, value, cell))
    return isinstance(value, bool) == isinstance(cell, bool) and bool(value == cell or value != value)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _text(value: Any) -> Any:
    return value if value is None or isinstance(value, str | bytes) else json.dumps(value, default=str)
