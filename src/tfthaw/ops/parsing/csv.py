"""DecodeCSV. Python's own reader accepts records that TensorFlow rejects, and reads them otherwise."""

import re
from functools import lru_cache
from itertools import pairwise

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats.strings import object_array
from tfthaw.ops.registry import host_op
from tfthaw.ops.strings import rows
from tfthaw.ops.strings.numbers import parse_numbers
from tfthaw.runtime.packed import WORTH_PACKING, Strings, packed


@lru_cache(maxsize=16)
def _field_pattern(delimiter: bytes, quoting: bool) -> re.Pattern[bytes]:
    quoted, quote = (rb'"((?:[^"]++|"")*+)"', b'"') if quoting else (rb"(?!)()", b"")
    mark = re.escape(delimiter)
    return re.compile(rb"(?:%s|([^%s%s\r\n]*+))(%s|\Z)" % (quoted, mark, quote, mark))


def _fields(record: bytes, pattern: re.Pattern[bytes], most: int | None) -> list[bytes]:
    fields: list[bytes] = []
    position = 0
    while record and len(fields) != most:
        match = pattern.match(record, position)
        if match is None:
            raise ExecutionError(
                f"field {len(fields)} of {record[:60]!r} is malformed: a quoted field must end with a "
                "quote and double those inside it, and an unquoted one cannot hold quotes or line breaks"
            )
        fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        if not match[3]:
            break
        position = match.end()
    return fields


def _plain_fields(records: Strings, delimiter: bytes, quoting: bool) -> tuple[Strings, int] | None:
    """The fields of all records and how many each has, if that is the same and there is nothing to undo."""
    is_large = records.size * 8 >= WORTH_PACKING
    whole, texts = (packed(records), []) if is_large else (None, rows.items(records))
    joined = whole.data if whole else delimiter.join(texts)
    if b"\n" in joined or b"\r" in joined or (quoting and b'"' in joined):
        return None
    if whole:
        fields, splits = whole.split_at(delimiter)
        widths = np.diff(splits)
        return (fields, widths.item(0)) if whole.lengths.all() and (widths == widths[0]).all() else None
    marks = {text.count(delimiter) for text in texts}
    return (
        (object_array(joined.split(delimiter)), marks.pop() + 1) if len(marks) == 1 and all(texts) else None
    )


def _table(
    records: Strings, delimiter: bytes, quoting: bool, count: int, chosen: list[int]
) -> tuple[Strings, Array]:
    """Fields, and for each column a row of its positions among them."""
    numbers = np.arange(records.size)
    if plain := _plain_fields(records, delimiter, quoting):
        every, width = plain
        if chosen[-1] < width if chosen else width == count:
            return every, np.array(chosen or range(count))[:, None] + numbers * width
    pattern, flat = _field_pattern(delimiter, quoting), []
    for index, record in enumerate(rows.items(records)):
        fields = _fields(record, pattern, chosen[-1] + 1 if chosen else None)
        if chosen:
            fields = [fields[column] for column in chosen if column < len(fields)]
        if len(fields) != count:
            raise ExecutionError(f"Expect {count} fields but have {len(fields)} in record {index}")
        flat += fields
    return object_array(flat), np.arange(count)[:, None] + numbers * count


def _values(fields: Strings, defaults: list[Array], na_value: bytes) -> Strings:
    """For the fields of columns of one dtype, one column after the other."""
    dtype, height = dtypes.from_numpy(defaults[0].dtype), fields.size // len(defaults)

    def read(texts: Strings) -> Strings:
        return texts if dtype is dtypes.string else parse_numbers(texts, dtype)

    for default in defaults:
        if default.ndim > 1 or default.size > 1:
            raise ExecutionError(
                f"There should only be 1 default per field, but it has shape {list(default.shape)}"
            )
    is_missing = np.equal(fields, np.array(b"", object))
    if na_value:
        is_missing |= np.equal(fields, np.array(na_value, object))
    if not np.count_nonzero(is_missing):
        return read(fields)
    values = np.empty((len(defaults), height), dtype.numpy)
    for column, gaps, default in zip(values, is_missing.reshape(values.shape), defaults, strict=True):
        if default.size:
            column[:] = default
        elif gaps.any():
            raise ExecutionError(f"it is required but missing in record {gaps.argmax()}")
    values.ravel()[~is_missing] = np.asarray(read(fields[~is_missing]))
    return values.ravel()


@host_op("DecodeCSV", shapes=lambda records, defaults: [records.shape] * len(defaults))
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    field_delim: bytes,
    use_quote_delim: bool,
    na_value: bytes,
    select_cols: list[int],
) -> list[Strings]:
    if len(field_delim) != 1:
        raise ExecutionError("field_delim should be only 1 char")
    if select_cols and (
        len(select_cols) != len(defaults) or any(a >= b for a, b in pairwise([-1, *select_cols]))
    ):
        raise ExecutionError("select_cols should rise from 0 or more, with one for each output")
    fields, places = _table(records, field_delim, use_quote_delim, len(defaults), select_cols)

    def read(columns: list[int]) -> dict[int, Strings]:
        values = _values(fields[places[columns].ravel()], [defaults[i] for i in columns], na_value)
        size = records.size
        return {i: values[n * size : (n + 1) * size].reshape(records.shape) for n, i in enumerate(columns)}

    by_dtype: dict[object, list[int]] = {}
    for position, default in enumerate(defaults):
        by_dtype.setdefault(default.dtype, []).append(position)
    try:
        found = {
            position: values for columns in by_dtype.values() for position, values in read(columns).items()
        }
    except ExecutionError:
        for position in range(len(defaults)):  # to blame the first field that is at fault
            try:
                read([position])
            except ExecutionError as error:
                raise ExecutionError(f"Field {position}: {error}") from None
        raise
    return [found[position] for position in range(len(defaults))]
