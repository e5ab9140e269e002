"""String tensors: object arrays of `bytes`, and the list of lengths that files put before them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats.wire import Bytes, Damage

_MAX_LENGTH_SIZE = 6  # varint bytes, which is room for a string of 4 TiB


def as_strings(value: object) -> Array:
    """An object array of `bytes`, from text, bytes, or nested lists or arrays of them. Text becomes UTF-8."""
    try:
        array = np.asarray(value, object)
    except ValueError:
        raise InputError("Expected strings in rows of one length") from None
    items = array.ravel().tolist()
    kinds = [*map(type, items)]
    if not kinds or (kinds[0] is bytes and kinds.count(bytes) == len(kinds)):
        return array
    try:
        encoded = list(map(str.encode if kinds.count(str) == len(kinds) else _as_bytes, items))
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:40]!r} is not valid Unicode. Give it as bytes.") from None
    return object_array(encoded).reshape(array.shape)


def _as_bytes(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, np.ndarray) and item.ndim == 0:
        return _as_bytes(item.item())
    if isinstance(item, list | tuple | np.ndarray):
        raise InputError("Expected strings in rows of one length")
    raise InputError(f"Expected str or bytes, not {type(item).__name__}")


def object_array(items: Sequence[object]) -> Array:
    """A vector of the items as they are, even if NumPy would take them for sequences."""
    return np.fromiter(items, object, len(items))


def read_lengths(data: Bytes, count: int) -> tuple[Array, int]:
    """The `count` varints that `data` starts with, and the position after them."""
    if count > len(data):
        raise Damage(f"{len(data):,} bytes cannot hold {count:,} strings")
    raw = np.frombuffer(data, np.uint8)
    if raw[:count].max(initial=0) < 0x80:
        return raw[:count].astype(np.int64), count
    lasts = np.flatnonzero(raw[: count * _MAX_LENGTH_SIZE] < 0x80)[:count]
    sizes = np.diff(lasts, prepend=-1)
    if len(lasts) < count or sizes.max() > _MAX_LENGTH_SIZE:
        raise Damage("the length of a string does not end")
    lengths = raw[lasts].astype(np.int64)
    for back in range(1, sizes.max()):
        longer = sizes > back
        lengths[longer] = lengths[longer] << 7 | raw[lasts[longer] - back] & 0x7F
    return lengths, int(lasts[-1]) + 1


def pack_lengths(lengths: Array) -> bytes:
    """The lengths as varints, one after another."""
    widest = max(1, -(-int(lengths.max(initial=0)).bit_length() // 7))
    groups = lengths[:, None] >> 7 * np.arange(widest)
    needed = groups > 0
    needed[:, 0] = True
    return bytes((groups & 0x7F | (groups > 0x7F) << 7)[needed].astype(np.uint8))


def split(data: bytes, start: int, lengths: Array) -> list[bytes]:
    """Cut all that follows `start` into pieces of the given lengths."""
    if lengths.sum(dtype=np.float64) != len(data) - start:  # an integer sum could wrap
        raise Damage("the lengths of the strings do not add up to their size")
    bounds = [start, *(np.cumsum(lengths) + start).tolist()]
    return [data[first:last] for first, last in pairwise(bounds)]
