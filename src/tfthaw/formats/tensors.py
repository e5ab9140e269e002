"""TensorProto to NumPy arrays, and back.

Strings are object arrays of `bytes`, and variants are object arrays of `VariantTensorDataProto`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from numbers import Number
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, LimitError, UnsupportedError
from tfthaw.formats.shapes import MAX_RANK, checked_shape, from_shape, to_shape
from tfthaw.formats.strings import as_strings, object_array, read_lengths, split
from tfthaw.formats.wire import Damage, pack_varint, parse
from tfthaw.proto import TensorProto, VariantTensorDataProto

__all__ = ["as_strings", "as_tensor", "from_array", "from_shape", "to_array", "to_shape"]

# A tensor may list fewer values than it has; the last one repeats.
MAX_FILLED_BYTES = 2**31  # with one value it takes no memory here, and is as large as a message could hold
MAX_PADDED_BYTES = 2**27  # with several, it must be written out
OBJECT_BYTES = 64  # what a string takes besides its text, once an op has touched it

_FLOAT_VAL_TAG = b"\x2a"  # field 5, with a length

_padded: ContextVar[int | None] = ContextVar("padded", default=None)

# The field that lists a dtype's values, and NumPy's name for what the field holds.
_FIELDS: dict[DType, tuple[str, str]] = {
    **{dtype: ("int_val", "int32") for dtype in dtypes.ALL if dtype.is_integer},
    **{dtype: ("float8_val", "uint8") for dtype in dtypes.NARROW if dtype.is_float},
    dtypes.float16: ("half_val", "int32"),
    dtypes.bfloat16: ("half_val", "int32"),
    dtypes.float32: ("float_val", "float32"),
    dtypes.float64: ("double_val", "float64"),
    dtypes.complex64: ("scomplex_val", "float32"),
    dtypes.complex128: ("dcomplex_val", "float64"),
    dtypes.int64: ("int64_val", "int64"),
    dtypes.uint32: ("uint32_val", "uint32"),
    dtypes.uint64: ("uint64_val", "uint64"),
    dtypes.bool_: ("bool_val", "bool"),
    dtypes.string: ("string_val", "object"),
    dtypes.variant: ("variant_val", "object"),
    dtypes.resource: ("resource_handle_val", "object"),
}


def to_array(tensor: TensorProto) -> Array:
    """The tensor's value. It may be read-only, and a tensor of one repeated value is a broadcast view."""
    dtype = dtypes.from_number(tensor.dtype)
    shape = checked_shape(tensor.tensor_shape)
    count = prod(shape)
    if count and (content := tensor.tensor_content):
        return from_content(content, dtype, count).reshape(shape)
    values = listed_values(tensor, dtype)
    if len(values) == count:
        return values.reshape(shape)
    if len(values) > count:
        return values[:count].reshape(shape)
    return _fill(values, dtype, shape)


def from_content(content: bytes, dtype: DType, count: int) -> Array:
    """The flat values in a `tensor_content`."""
    if dtype.itemsize:
        if len(content) != count * dtype.itemsize:
            raise Damage(f"a tensor of {count:,} {dtype} values has {len(content):,} bytes")
        return np.frombuffer(content, dtype.numpy)
    if dtype is dtypes.resource:
        raise UnsupportedError("A resource handle has a value only inside a running TensorFlow")
    lengths, start = read_lengths(content, count)
    pieces = split(content, start, lengths)
    if dtype is dtypes.string:
        return object_array(pieces)
    return object_array([parse(VariantTensorDataProto, piece) for piece in pieces])


def listed_values(tensor: TensorProto, dtype: DType) -> Array:
    """The flat values in the tensor's typed field, however many there are."""
    field, held = _FIELDS[dtype]
    listed = getattr(tensor, field)
    if field == "float8_val":
        return np.frombuffer(listed, dtype.numpy)
    if held == "object":
        return object_array(listed[:])
    values = np.array(listed[:] if len(listed) < 16 else listed, held)
    if dtype.is_complex:
        return values[: len(values) // 2 * 2].view(dtype.numpy)
    if field == "half_val":
        return values.astype(np.uint16).view(dtype.numpy)
    return values.astype(dtype.numpy, copy=False)


@contextmanager
def sharing_one_limit() -> Iterator[None]:
    """For tensors that stay in memory together: MAX_PADDED_BYTES is then the limit for all of them."""
    token = _padded.set(0)
    try:
        yield
    finally:
        _padded.reset(token)


def _fill(values: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    text = len(values[-1]) if dtype is dtypes.string and len(values) else 0
    each = dtype.itemsize or OBJECT_BYTES + text
    size, limit = prod(shape) * each, MAX_FILLED_BYTES
    if len(values) > 1 or not dtype.itemsize:
        padded, free = _padded.get(), 8 * len(values) * (dtype.itemsize or OBJECT_BYTES)
        limit = MAX_PADDED_BYTES - (padded or 0) + free
        if padded is not None:
            _padded.set(padded + max(size - free, 0))
    if size > limit:
        raise LimitError(
            f"A {dtype} tensor lists {len(values):,} values but claims the shape {list(shape)}, which is "
            f"{size:,} bytes; the limit is {limit:,}. Check where the file came from."
        )
    if len(values) > 1:
        filled = np.full(prod(shape), values[-1:], values.dtype)
        filled[: len(values)] = values
        return filled.reshape(shape)
    if not len(values):
        blank = b"" if dtype is dtypes.string else VariantTensorDataProto()
        values = np.zeros(1, dtype.numpy) if dtype.itemsize else object_array([blank])
    return np.broadcast_to(values.reshape(()), shape)


def as_tensor(value: object, dtype: DType | str | None = None) -> tuple[Array, DType]:
    """A value as an array in native byte order, with its TensorFlow dtype.

    A cast to `dtype` may round floats; one that changes a value in any other way is refused.
    """
    if isinstance(dtype, str):
        dtype = dtypes.from_name(dtype)
    if dtype is dtypes.string or (dtype is None and _starts_with_text(value)):
        return as_strings(value), dtypes.string
    array = value if type(value) is np.ndarray else _as_array(value, dtype)
    if array.dtype.hasobject and dtype is not None and dtype.itemsize:
        array = _as_numbers(array, dtype)
    if array.dtype.kind in "OSUT":
        return _as_objects(value, array, dtype)
    if array.dtype.names and len(array.dtype.names) == 1:  # how TensorFlow hands out quantized values
        dtype = dtype or dtypes.from_name(array.dtype.names[0])
        array = array[array.dtype.names[0]]
    if dtype is None:
        dtype = _DTYPES.get(array.dtype) or _DTYPES.setdefault(array.dtype, dtypes.from_numpy(array.dtype))
    return (array if array.dtype == dtype.numpy else _cast(array, dtype)), dtype


_DTYPES: dict[
    object, DType
] = {}  # asking a NumPy dtype for its name takes longer than storing a small tensor


def with_gaps(value: Any) -> Any:
    """A masked array, or a pandas or Arrow column, as objects with None for each gap. Else None.

    NumPy would put NaN there, or the number under the mask.
    """
    if isinstance(value, np.ma.MaskedArray):
        return np.array(value.tolist(), object) if np.ma.is_masked(value) else None
    if hasattr(value, "to_pylist") and isinstance(gaps := getattr(value, "null_count", 0), int) and gaps:
        return object_array(value.to_pylist())
    if hasattr(getattr(value, "dtype", None), "na_value") and value.isna().any():
        return np.where(value.isna(), None, np.asarray(value.astype(object)))  # type: ignore[call-overload]
    return None


def _as_array(value: Any, dtype: DType | None) -> Array:
    try:
        array: Array = np.asarray(value) if (objects := with_gaps(value)) is None else objects
        # Beside a float, NumPy makes an integer a float too, which changes a large one.
        if array.dtype.kind in "fc" and dtype and dtype.is_integer and (np.abs(array) >= 2.0**53).any():
            return np.asarray(value.astype(object) if hasattr(value, "astype") else value, object)
    except ValueError:
        raise InputError("Expected an array, or lists whose rows have one length") from None
    return array


def _as_numbers(objects: Array, dtype: DType) -> Array:
    """Each element is converted by itself, so that none passes through a type that cannot hold it."""
    items, shape = objects.ravel().tolist(), objects.shape
    kinds = set(map(type, items))
    if kinds and kinds <= {list, tuple, np.ndarray} and shape:  # a column of vectors
        rows = as_tensor(items, dtype)[0]
        return rows.reshape(*shape, *rows.shape[1:])
    if not kinds <= {int, float, bool}:
        items = [
            item.item() if isinstance(item, np.generic | np.ndarray) and not item.ndim else item
            for item in items
        ]
        for item in items:
            if not isinstance(item, Number):
                raise InputError(f"Expected {dtype} values, not {item!r:.40}")
    try:
        with np.errstate(over="ignore"):
            numbers = np.array(items, np.complex128 if dtype.is_complex else np.float64)
        if not dtype.is_integer:
            if all(items[place] == numbers[place] for place in np.flatnonzero(np.isinf(numbers))):
                return numbers.reshape(shape)
        elif np.isfinite(numbers).all() and (whole := list(map(int, items))) == items:
            return np.array(whole, np.uint64 if dtype is dtypes.uint64 else np.int64).reshape(shape)
    except (OverflowError, TypeError, ValueError):
        pass
    raise InputError(f"Some values do not fit in {dtype}")


def _starts_with_text(value: object) -> bool:
    """NumPy must not see such lists: it pads each string to the longest, and drops final zero bytes."""
    for _ in range(MAX_RANK):
        if not isinstance(value, list | tuple) or not value:
            break
        value = value[0]
    return isinstance(value, str | bytes)


def _as_objects(value: object, array: Array, dtype: DType | None) -> tuple[Array, DType]:
    is_variant = [isinstance(item, VariantTensorDataProto) for item in array.flat[:1]]
    if dtype is dtypes.variant or (dtype is None and any(is_variant)):
        if not all(isinstance(item, VariantTensorDataProto) for item in array.flat):
            raise InputError("Every element of a variant tensor must be a VariantTensorDataProto")
        return array, dtypes.variant
    if dtype is not None:
        raise InputError(f"Expected {dtype} values, not text or other objects")
    for item in array.flat[:1]:
        if not isinstance(item, str | bytes | bytearray | memoryview | list | tuple | np.ndarray):
            raise InputError(f"Expected strings, or numbers that a dtype can hold, not {item!r:.40}")
    return as_strings(value), dtypes.string  # `array` may have turned numbers into text


def _cast(array: Array, dtype: DType) -> Array:
    if not dtype.itemsize and array.size:
        raise InputError(f"Expected {dtype} values, not {array.dtype}")
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise InputError(f"Complex values cannot be stored as {dtype}")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.numpy)
        if dtype.is_float or dtype.is_complex:
            kept = np.array_equal(np.isfinite(cast), np.isfinite(array))
        else:
            kept = np.array_equal(cast, array)
            if (
                array.dtype.kind == "f" and cast.itemsize == 8 and array.size
            ):  # a cast may saturate, and look equal
                kept = kept and float(array.max()) <= np.iinfo(cast.dtype).max
    if not kept:
        raise InputError(f"Some {array.dtype} values do not fit in {dtype}")
    return cast


def raw_bytes(array: Array) -> memoryview:
    """The row-major bytes of a numeric array, not copied if it is contiguous."""
    try:
        return array.data.cast("B")
    except (TypeError, ValueError):  # empty, scattered, or of a dtype that buffers have no code for
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def from_array(array: object, dtype: DType | str | None = None, *, listed: bool = False) -> TensorProto:
    """A TensorProto of the value. With `listed`, numbers go in the typed field, not in `tensor_content`."""
    values, dtype = as_tensor(array, dtype)
    tensor = TensorProto(dtype=dtype.number, tensor_shape=from_shape(values.shape))
    field, _ = _FIELDS[dtype]
    if dtype.itemsize and (field == "float8_val" or not listed):
        tensor.tensor_content = bytes(raw_bytes(values))
    elif field == "float_val":  # on the wire, the list is the same bytes
        tensor.MergeFromString(b"".join([_FLOAT_VAL_TAG, pack_varint(values.nbytes), raw_bytes(values)]))
    else:
        getattr(tensor, field).extend(_field_items(values.ravel(), field))
    return tensor


def _field_items(values: Array, field: str) -> Iterable[object]:
    if field == "half_val":
        values = values.view(np.uint16)
    elif values.dtype.kind == "c":
        values = values.view(values.real.dtype)
    items: list[object] = values.tolist()
    return items
