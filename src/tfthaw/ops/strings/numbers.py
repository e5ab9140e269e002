"""Numbers as text, and text as numbers."""

import math
import re
from decimal import Decimal
from functools import cache, partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings.rows import check_size, items, shaped_like
from tfthaw.runtime.packed import SLACK, WORTH_PACKING, PackedStrings, Strings, in_parts, takes_packed

_HEXADECIMAL = re.compile(rb"[+-]?0x[0-9a-f.]+(p[+-]?\d+)?", re.IGNORECASE)
_NAN_WITH_PAYLOAD = re.compile(rb"[+-]?nan\(\w*\)", re.IGNORECASE)
_MAX_DIGITS = 18  # that an int64 always holds
_POWERS_OF_TEN = np.array([10**n for n in range(_MAX_DIGITS + 1)], np.float64)
_FILLS = (b"", b" ", b"+", b"-", b"0", b"#")


def parse_numbers(texts: Strings, dtype: DType) -> Array:
    """A vector of numbers, as TensorFlow reads them."""
    if not (dtype.is_integer or dtype in (dtypes.float32, dtypes.float64)):
        raise ExecutionError(f"text cannot be read as {dtype}")
    if texts.size < WORTH_PACKING:
        return _one_by_one(items(texts), dtype)
    return in_parts(partial(_plain_decimals, dtype), texts)


def _plain_decimals(dtype: DType, texts: PackedStrings) -> Array:
    """Digits, with a minus and a point perhaps, are read a column at a time. Python reads the others."""
    width = min(int(texts.lengths.max()), _MAX_DIGITS + 2) or 1
    columns = np.ascontiguousarray(texts.padded(-(-width // 8) * 8).view(np.uint8).T[:width])
    digits, is_point, is_negative = columns - ord("0"), columns == ord("."), columns[0] == ord("-")
    is_digit = digits < 10
    counts, points = is_digit.sum(0, np.uint8), is_point.sum(0, np.uint8)
    whole = np.zeros(texts.size, np.int64)
    for factor, digit in zip(1 + 9 * is_digit.view(np.uint8), digits * is_digit, strict=True):
        whole *= factor
        whole += digit
    is_plain = (counts + points + is_negative == texts.lengths) & (counts > 0) & (counts <= _MAX_DIGITS)
    if dtype.is_integer:
        is_plain &= (points == 0) & (whole <= min(np.iinfo(dtype.numpy).max, 2**63 - 1))
        is_plain &= ~is_negative | (dtype.kind != "uint")
        numbers = np.where(is_negative, -whole, whole).astype(dtype.numpy)
    else:  # both sides of the division are exact, so it rounds as reading the text does
        is_plain &= (points <= 1) & (whole <= 2**53)
        before = (is_point * np.arange(1, width + 1, dtype=np.uint8)[:, None]).sum(0, np.uint8)
        wide = whole / _POWERS_OF_TEN.take((texts.lengths - before) * points, mode="clip")
        wide *= 1 - 2 * is_negative.view(np.int8)
        numbers = wide.astype(dtype.numpy)
        is_plain &= ~_may_round_twice(wide, numbers)
    others = (~is_plain).nonzero()[0]
    numbers[others] = _one_by_one(texts[others].tolist(), dtype)
    return numbers


def _one_by_one(texts: list[bytes], dtype: DType) -> Array:
    """Python reads nearly the same as TensorFlow, but allows underscores."""
    convert, wide = (int, dtype.numpy) if dtype.is_integer else (float, dtypes.float64.numpy)
    try:
        joined = b"".join(texts)
        if b"_" in joined or (dtype.kind == "uint" and b"-" in joined):
            raise ValueError
        numbers = np.fromiter(map(convert, texts), wide, len(texts))
    except (ValueError, OverflowError):
        numbers = np.array([_parse_number(text, dtype) for text in texts], wide)
    return _to_float32(numbers, texts) if dtype is dtypes.float32 else numbers


def _parse_number(text: bytes, dtype: DType) -> float:
    try:
        if dtype.is_float and _NAN_WITH_PAYLOAD.fullmatch(text.strip()):
            return math.nan
        if dtype.is_float and _HEXADECIMAL.fullmatch(text.strip()):
            try:
                return float.fromhex(text.decode())
            except OverflowError:
                return -math.inf if text.lstrip().startswith(b"-") else math.inf
        if b"_" in text or (dtype.kind == "uint" and b"-" in text):
            raise ValueError
        return dtype.numpy.type(int(text)) if dtype.is_integer else float(text)
    except (ValueError, OverflowError):
        raise ExecutionError(f"{text[:60]!r} is not a valid {dtype}") from None


def _may_round_twice(wide: Array, narrow: Array) -> Array:
    """Rounding twice errs where the first rounding lands halfway between two float32 values."""
    return (wide.view(np.int64) & (2**28 - 1) == 0) & (narrow != wide)  # type: ignore[no-any-return]


def _to_float32(wide: Array, texts: list[bytes]) -> Array:
    with np.errstate(all="ignore"):
        narrow = wide.astype(np.float32)
        for index in np.flatnonzero(_may_round_twice(wide, narrow)).tolist():
            if math.isfinite(wide[index]) and b"x" not in texts[index].lower():
                side = Decimal(texts[index].decode()).compare(Decimal(wide[index]))
                narrow[index] = np.nextafter(wide[index], float(side) * math.inf) if side else wide[index]
    return narrow


def _export_to_number(texts: Value, *, out_type: DType) -> Value:
    return ox.cast(texts, out_type)


@host_op("StringToNumber", shapes=same_shape, export=_export_to_number)
@takes_packed
def string_to_number(texts: Strings, *, out_type: DType) -> Array:
    return parse_numbers(texts, out_type).reshape(texts.shape)


def decimal_strings(numbers: Array, template: bytes = b"%d") -> Array:
    if numbers.size > 64:
        least, most = int(numbers.min()), int(numbers.max())
        if most - least < min(numbers.size // 2, np.iinfo(numbers.dtype).max):  # categories, most likely
            texts = object_array([template % number for number in range(least, most + 1)])
            return texts[numbers - least]  # type: ignore[no-any-return]
    return shaped_like(numbers, [template % number for number in numbers.ravel().tolist()])


@cache
def _groups_of_digits() -> Array:
    """The four characters of each number below 10,000, as one integer."""
    digits = np.arange(10**4)[:, None] // 10 ** np.arange(3, -1, -1) % 10 + ord("0")
    return digits.astype(np.uint8).view(np.uint32).ravel()


def _packed_decimals(numbers: Array) -> PackedStrings:
    """Each is written at the end of a row of zeros, which leaves room for a minus."""
    flat = numbers.ravel()
    is_negative = flat < 0
    sizes = (flat if flat.dtype.kind == "u" else abs(flat.astype(np.int64))).astype(np.uint64)
    widest = len(str(sizes.max()))
    lengths = is_negative.view(np.uint8) + 1
    for digits in range(1, widest):
        lengths += sizes >= 10**digits
    groups = np.empty((len(flat), widest // 4 + 1), np.uint32)
    for column in groups.T[::-1]:
        higher = sizes // 10**4
        column[:] = _groups_of_digits().take((sizes - higher * 10**4).view(np.int64))
        sizes = higher
    text, starts = groups.view(np.uint8).ravel(), np.arange(1, len(flat) + 1) * groups.strides[0] - lengths
    text[starts[is_negative]] = ord("-")
    return PackedStrings(b"".join([text.data, SLACK]), starts, lengths.astype(np.int64), numbers.shape)


def _export_as_string(x: Value, *, width: int, fill: bytes) -> Value:
    if x.dtype is dtypes.bool_:
        return ox.where(x, ox.constant(b"true"), ox.constant(b"false"))
    if width > 0 or fill or not (x.dtype.is_integer or x.dtype is dtypes.string):
        raise UnsupportedError("ONNX writes only plain integers as TensorFlow does")
    return ox.cast(x, dtypes.string)


def _text_shapes(x: Value) -> list[PartialShape]:
    if x.dtype.kind == "opaque":
        raise UnsupportedError(f"a {x.dtype} has no text outside TensorFlow")
    return [x.shape]


@host_op("AsString", shapes=_text_shapes, export=_export_as_string)
def as_string(
    x: Array, *, T: DType, precision: int, scientific: bool, shortest: bool, width: int, fill: bytes
) -> Strings:
    if not (T.is_float or T.is_complex) and (precision >= 0 or scientific or shortest):
        raise ExecutionError(f"precision, scientific and shortest are not supported for {T}")
    if scientific and shortest:
        raise ExecutionError("Cannot select both scientific and shortest notation")
    if fill not in _FILLS:
        raise ExecutionError(f"Fill argument not supported: {fill!r}")
    check_size(x.size * max(width, precision), "the padded strings")
    if T is dtypes.bool_:
        return object_array([b"false", b"true"])[x.ravel().astype(np.intp)].reshape(x.shape)
    if T.kind == "uint" and fill in (b"+", b" "):
        fill = b""
    start = b"%" + fill + (b"%d" % width if width > 0 else b"")
    if T is dtypes.string:
        return shaped_like(x, map((start + b"s").__mod__, items(x)))
    if T.is_integer:
        is_varied = x.size >= WORTH_PACKING and int(x.max()) - int(x.min()) >= x.size // 8
        return _packed_decimals(x) if is_varied and start == b"%" else decimal_strings(x, start + b"d")
    template = start + (b".%d" % precision if precision >= 0 else b"")
    template += b"g" if shortest else b"e" if scientific else b"f"

    def formatted(numbers: Array) -> Array:
        numbers = numbers.ravel().astype(np.float64)
        texts = object_array([template % number for number in numbers.tolist()])
        for index in np.flatnonzero(~np.isfinite(numbers)):  # C keeps the sign of NaN, and pads with spaces
            sign = b"-" if np.signbit(numbers[index]) else fill if fill in (b"+", b" ") else b""
            text = sign + b"%f" % abs(numbers[index])
            texts[index] = text.ljust(width) if fill == b"-" else text.rjust(width)
        return texts

    if T.is_complex:
        return shaped_like(x, map(b"(%s,%s)".__mod__, zip(formatted(x.real), formatted(x.imag), strict=True)))
    return formatted(x).reshape(x.shape)
