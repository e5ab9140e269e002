"""DecodeCSV. Python's own reader accepts records that TensorFlow rejects, and reads them otherwise."""

import re
from functools import lru_cache
from itertools import compress, pairwise

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats.strings import object_array
from tfthaw.ops.registry import host_op
from tfthaw.ops.strings import rows
from tfthaw.ops.strings.numbers import parse_numbers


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


def _columns(
    records: list[bytes], delimiter: bytes, quoting: bool, count: int, chosen: list[int]
) -> list[list[bytes]]:
    joined = delimiter.join(records)
    is_plain = not (b"\n" in joined or b"\r" in joined or (quoting and b'"' in joined)) and all(records)
    if is_plain and len(marks := {record.count(delimiter) for record in records}) == 1:
        width, flat = marks.pop() + 1, joined.split(delimiter)
        if chosen[-1] < width if chosen else width == count:
            return [flat[column::width] for column in chosen or range(count)]
    pattern, flat = _field_pattern(delimiter, quoting), []
    for index, record in enumerate(records):
        fields = _fields(record, pattern, chosen[-1] + 1 if chosen else None)
        if chosen:
            fields = [fields[column] for column in chosen if column < len(fields)]
        if len(fields) != count:
            raise ExecutionError(f"Expect {count} fields but have {len(fields)} in record {index}")
        flat += fields
    return [flat[column::count] for column in range(count)]


def _values(fields: list[bytes], default: Array, na_value: bytes) -> Array:
    def read(texts: list[bytes]) -> Array:
        return (
            object_array(texts)
            if default.dtype == object
            else parse_numbers(texts, dtypes.from_numpy(default.dtype))
        )

    if default.ndim > 1 or default.size > 1:
        raise ExecutionError(
            f"There should only be 1 default per field, but it has shape {list(default.shape)}"
        )
    if all(fields) and not (na_value and na_value in fields):
        return read(fields)
    is_given = [field not in (b"", na_value) for field in fields]
    if not default.size:
        raise ExecutionError(f"it is required but missing in record {is_given.index(False)}")
    values = default.ravel().repeat(len(fields))
    values[np.array(is_given)] = read(list(compress(fields, is_given)))
    return values


@host_op("DecodeCSV", shapes=lambda records, defaults: [records.shape] * len(defaults))
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    field_delim: bytes,
    use_quote_delim: bool,
    na_value: bytes,
    select_cols: list[int],
) -> list[Array]:
    if len(field_delim) != 1:
        raise ExecutionError("field_delim should be only 1 char")
    if select_cols and (
        len(select_cols) != len(defaults) or any(a >= b for a, b in pairwise([-1, *select_cols]))
    ):
        raise ExecutionError("select_cols should rise from 0 or more, with one for each output")
    columns = _columns(rows.items(records), field_delim, use_quote_delim, len(defaults), select_cols)
    results = []
    for position, (fields, default) in enumerate(zip(columns, defaults, strict=True)):
        try:
            results.append(_values(fields, default, na_value).reshape(records.shape))
        except ExecutionError as error:
            raise ExecutionError(f"Field {position}: {error}") from None
    return results
