"""Numbers as text, and text as numbers."""

import math
import re
from decimal import Decimal

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings.rows import check_size, items, shaped_like

_HEXADECIMAL = re.compile(rb"[+-]?0x[0-9a-f.]+(p[+-]?\d+)?", re.IGNORECASE)
_NAN_WITH_PAYLOAD = re.compile(rb"[+-]?nan\(\w*\)", re.IGNORECASE)
_FILLS = (b"", b" ", b"+", b"-", b"0", b"#")


def parse_numbers(texts: list[bytes], dtype: DType) -> Array:
    """Numbers as TensorFlow reads them. Python reads nearly the same, but allows underscores."""
    if not (dtype.is_integer or dtype in (dtypes.float32, dtypes.float64)):
        raise ExecutionError(f"text cannot be read as {dtype}")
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


def _to_float32(wide: Array, texts: list[bytes]) -> Array:
    """Rounding twice errs where the first rounding lands halfway between two float32 values."""
    with np.errstate(all="ignore"):
        narrow = wide.astype(np.float32)
        for index in np.flatnonzero((wide.view(np.int64) & (2**28 - 1) == 0) & (narrow != wide)).tolist():
            if math.isfinite(wide[index]) and b"x" not in texts[index].lower():
                side = Decimal(texts[index].decode()).compare(Decimal(wide[index]))
                narrow[index] = np.nextafter(wide[index], float(side) * math.inf) if side else wide[index]
    return narrow


def _export_to_number(texts: Value, *, out_type: DType) -> Value:
    return ox.cast(texts, out_type)


@host_op("StringToNumber", shapes=same_shape, export=_export_to_number)
def string_to_number(texts: Array, *, out_type: DType) -> Array:
    return parse_numbers(items(texts), out_type).reshape(texts.shape)


def decimal_strings(numbers: Array, template: bytes = b"%d") -> Array:
    if numbers.size > 64:
        least, most = int(numbers.min()), int(numbers.max())
        if most - least < min(numbers.size // 2, np.iinfo(numbers.dtype).max):  # categories, most likely
            texts = object_array([template % number for number in range(least, most + 1)])
            return texts[numbers - least]  # type: ignore[no-any-return]
    return shaped_like(numbers, [template % number for number in numbers.ravel().tolist()])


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
) -> Array:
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
        return decimal_strings(x, start + b"d")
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
