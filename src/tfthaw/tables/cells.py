"""Turns a column's cells into a tensor's elements. A cell that does not fit is an error in its row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.ops.common.grouping import splits_of
from tfthaw.runtime.repeats import repeated
from tfthaw.tables.chunks import Cells, RowError
from tfthaw.tables.results import as_rows

_NESTED = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())


class Flat(NamedTuple):
    """A column without its nesting."""

    values: Array
    #: For each level of lists, from the outermost: the length of each. An empty cell has no values.
    lengths: list[Array]
    is_empty: Array | None  # by row; None if no cell is

    def counts(self, rows: int) -> Array:
        """How many values each row has."""
        if not self.lengths:
            return np.ones(rows, np.int64) if self.is_empty is None else (~self.is_empty).astype(np.int64)
        counts = self.lengths[-1]
        for lengths in self.lengths[-2::-1]:
            counts = np.diff(splits_of(counts)[splits_of(lengths)])
        return counts


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _NESTED)


def is_text(kind: pa.DataType) -> bool:
    return kind in _TEXT


def is_bytes(kind: pa.DataType) -> bool:
    return kind in _BYTES or pa.types.is_fixed_size_binary(kind)


def _whole(cells: Any) -> Any:
    if isinstance(cells, pa.ChunkedArray):
        return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    return cells


def plain(cells: Any) -> Any:
    """One array, without a dictionary or an extension type around it."""
    cells = _whole(cells)
    if isinstance(cells, pa.FixedShapeTensorArray) and not cells.null_count:
        return as_rows(np.ascontiguousarray(cells.to_numpy_ndarray()))
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells


@dataclass(frozen=True)
class Converter:
    decimal_comma: bool = False

    def flatten(self, column: Any, dtype: DType, *, blank_is_empty: bool = False) -> Flat:
        """Blank text is an empty cell where a number is wanted, and with `blank_is_empty`."""
        cells = _whole(column)
        if dtype is dtypes.string and _is_coded_text(cells) and not blank_is_empty:
            if not cells.null_count:
                return Flat(_strings(cells), [], None)
            return Flat(_strings(cells.drop_null()), [], np.asarray(cells.is_null()))
        cells = plain(cells)
        if is_text(cells.type) and dtype is not dtypes.string:
            try:
                if not cells.null_count:
                    return Flat(self._parse(cells, dtype), [], None)
            except RowError:
                pass  # most columns need none of what follows
            cells = _as_written_lists(_nulled(pc.utf8_trim_whitespace(cells)))
        elif is_text(cells.type) and blank_is_empty:
            cells = _nulled(cells)
        is_empty = cells.is_null().to_numpy(zero_copy_only=False) if cells.null_count else None
        levels: list[Array] = []
        try:
            if is_empty is not None and not is_list(cells.type):
                cells = cells.drop_null()
            while is_list(cells.type):
                levels.append(pc.list_value_length(cells).fill_null(0).to_numpy())
                cells = plain(cells.flatten())
                if cells.null_count:
                    raise RowError(_first(cells.is_null()), "its list has an empty place. Fill it in.")
            return Flat(self._values(cells, dtype), levels, is_empty)
        except RowError as error:
            row = error.row if levels or is_empty is None else np.flatnonzero(~is_empty)[error.row]
            for lengths in reversed(levels):
                row = np.searchsorted(lengths.cumsum(), row, "right")
            raise error.at(int(row)) from None

    def _values(self, cells: Any, dtype: DType) -> Array:
        kind = cells.type
        if not len(cells):
            return np.empty(0, dtype.numpy)
        if dtype is dtypes.string:
            if is_text(kind) or is_bytes(kind) or pa.types.is_integer(kind):
                return _strings(cells.cast(pa.string()) if pa.types.is_integer(kind) else cells)
            raise RowError(0, f"{_shown(cells, 0)} is a {kind}, but the model takes text. Store it as text.")
        if is_text(kind):
            return self._parse(cells, dtype)
        if pa.types.is_decimal(kind):
            return Converter()._parse(cells.cast(pa.string()), dtype)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            return _exactly(cells.to_numpy(zero_copy_only=False), dtype)
        raise RowError(
            0, f"{_shown(cells, 0)} is a {kind}, but the model takes {dtype}. Store it as a number."
        )

    def _parse(self, written: Any, dtype: DType) -> Array:
        text = written
        if self.decimal_comma:  # a point may group thousands there, so it is no number
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        parse = _booleans if dtype is dtypes.bool_ else _integers if dtype.is_integer else _floats
        if (numbers := _attempt(parse, text, dtype)) is None:
            text = pc.utf8_trim_whitespace(text)
            numbers = _attempt(parse, text, dtype)
        if numbers is not None:
            return _exactly(numbers, dtype)
        start, end = 0, len(text)
        while end - start > 1:
            middle = (start + end) // 2
            start, end = (
                (start, middle) if _attempt(parse, text[start:middle], dtype) is None else (middle, end)
            )
        advice = "Mend the cell."
        if "," in written[start].as_py() and dtype.is_float and not self.decimal_comma:
            advice = "If its comma is a decimal mark, add --decimal-comma. If not, remove it."
        wanted = (
            "true or false" if parse is _booleans else "a whole number" if dtype.is_integer else "a number"
        )
        raise RowError(start, f"{_shown(written, start)} is not {wanted} ({dtype}). {advice}")


def _attempt(parse: Callable[[Any, DType], Array | None], text: Any, dtype: DType) -> Array | None:
    try:
        return parse(text, dtype)
    except pa.ArrowInvalid:
        return None


def _booleans(text: Any, dtype: DType) -> Array | None:
    return np.asarray(text.cast(pa.bool_()))


def _integers(text: Any, dtype: DType) -> Array | None:
    """A frame that had gaps writes 3 as `3.0`. Arrow alone would refuse that, and take `0x10`."""
    if not pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))).as_py():
        if not pc.all(pc.match_substring_regex(text, r"^[+-]?\d+(\.0*)?$")).as_py():
            return None
        text = pc.replace_substring_regex(text, r"^\+|\.0*$", "")
    return np.asarray(text.cast(pa.uint64() if dtype is dtypes.uint64 else pa.int64()))


def _floats(text: Any, dtype: DType) -> Array | None:
    """In a text file `NaN` marks a gap, and a number too large for a float is no infinity."""
    numbers = np.asarray(text.cast(pa.float64()))
    if not (is_finite := np.isfinite(numbers)).all():
        others = text.filter(pa.array(~is_finite))
        if not pc.all(pc.match_substring(others, "inf", ignore_case=True)).as_py():
            return None
    return numbers


def _exactly(numbers: Array, dtype: DType) -> Array:
    """Floats may round. Any other change of a value is refused."""
    if numbers.dtype == dtype.numpy:
        return numbers
    with np.errstate(all="ignore"):
        cast = numbers.astype(dtype.numpy)
        is_changed = np.isinf(cast) if dtype.is_float or dtype.is_complex else cast != numbers
        if is_changed.any() and (dtype.is_float or dtype.is_complex):
            is_changed &= np.isfinite(numbers)
    if is_changed.any():
        row = int(is_changed.argmax())
        raise RowError(row, f"{numbers[row]} does not fit in {dtype}, which the model takes. Mend the cell.")
    return cast


def _strings(cells: Any) -> Array:
    """Equal strings share one object, which is made once, and hashed or looked up once."""
    encoded = cells.dictionary_encode()
    distinct, codes = encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)
    if len(distinct) > len(codes) // 8:  # a file's dictionary serves many more rows than these
        is_used = np.zeros(len(distinct), bool)
        is_used[codes] = True
        distinct, codes = distinct.filter(pa.array(is_used)), (is_used.cumsum() - 1).take(codes)
    return repeated(distinct.cast(pa.large_binary()).to_numpy(zero_copy_only=False), codes)


def _is_coded_text(cells: Any) -> bool:
    if not isinstance(cells, pa.DictionaryArray) or cells.dictionary.null_count:
        return False
    return cells.type.value_type in (pa.string(), pa.large_string(), pa.binary())


def _nulled(text: Any) -> Any:
    return pc.if_else(pc.equal(pc.binary_length(text), 0), None, text)


def _as_written_lists(text: Any) -> Any:
    """Cells such as `[1, 2]`, which is how CSV holds a list. The input's shape restores any nesting."""
    is_bracketed = pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]"))
    if not pc.any(is_bracketed).as_py():
        return text
    inner = pc.utf8_trim_whitespace(pc.replace_substring_regex(text, r"[\[\]]", ""))
    is_bare = pc.and_(pc.invert(is_bracketed), pc.match_substring_regex(text, r"[\s,\[\]]"))
    if pc.any(is_bare).as_py():
        row = _first(is_bare)
        raise RowError(row, f"{_shown(text, row)} is neither a number nor a list in brackets. Mend the cell.")
    lists = pc.split_pattern_regex(inner, r"\s*,\s*|\s+")
    return pc.if_else(pc.equal(pc.binary_length(inner), 0), pa.scalar([], lists.type), lists)


def _first(mask: Any) -> int:
    return int(pc.index(mask, True).as_py())


def _shown(cells: Cells, index: int) -> str:
    value = cells[index].as_py()
    return repr(value[:40]) if isinstance(value, str | bytes) else str(value)[:40]
