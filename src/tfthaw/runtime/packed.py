"""Many strings in one buffer, where NumPy can work on all of them at once.

Making, reading and freeing a Python object for each string costs more than most string ops do. So any host
step may return `PackedStrings` in place of an array. The plan hands them on as they are if every step that
reads them is marked with `takes_packed`, and makes an array of them otherwise.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.formats.strings import object_array

F = TypeVar("F", bound=Callable[..., Any])

WORTH_PACKING = 512  # strings
WORTH_JOINING = 64  # strings, for an op that one call on their joined text does
MAX_WIDTH = 128  # of the rows that `padded` gives
SLACK = bytes(2 * MAX_WIDTH)  # ends each buffer, so that a read of fixed width may run past the last string
_MASKS = np.tri(MAX_WIDTH + 1, MAX_WIDTH, -1, np.uint8) * np.uint8(0xFF)  # row n keeps the first n bytes
_FEW_SLICES = 128
_SHORT = 32  # bytes, on average


def takes_packed(kernel: F) -> F:
    """Marks a kernel whose string inputs may be `PackedStrings`."""
    kernel.takes_packed = True  # type: ignore[attr-defined]
    return kernel


def is_marked(kernel: Callable[..., Any] | None) -> bool:
    function = kernel.func if isinstance(kernel, partial) else kernel
    return function is np.equal or hasattr(function, "takes_packed")


@dataclass(slots=True, eq=False)
class PackedStrings:
    """A tensor of strings. They may lie anywhere in the buffer, and overlap."""

    data: bytes
    starts: Array  # vectors, whatever the shape
    lengths: Array
    shape: tuple[int, ...]
    is_joined: bool = False  # they lie in order, and the zero byte after each is the only one

    dtype = np.dtype(object)

    @classmethod
    def of(cls, strings: "Iterable[bytes] | Strings") -> "PackedStrings":
        """A vector in which they lie in order, with a zero byte after each."""
        items = strings.ravel().tolist() if isinstance(strings, np.ndarray | PackedStrings) else [*strings]
        count = len(items)
        items.append(SLACK)
        if packed := cls.from_joined(data := b"\0".join(items), (count,)):
            return packed
        lengths = np.fromiter(map(len, items), np.int64, count)
        return cls(data, (lengths + 1).cumsum() - lengths - 1, lengths, lengths.shape)

    @classmethod
    def from_joined(cls, data: bytes, shape: tuple[int, ...]) -> "PackedStrings | None":
        """None if the strings hold zero bytes, besides the one after each."""
        is_end = np.frombuffer(data, np.uint8, len(data) - len(SLACK)) == 0
        if np.count_nonzero(is_end) != math.prod(shape):
            return None
        return cls(data, *_between(is_end.nonzero()[0]), shape, is_joined=True)

    @property
    def size(self) -> int:
        return len(self.starts)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_worth_keeping(self) -> bool:
        return self.size >= (WORTH_JOINING if self.is_joined else WORTH_PACKING)

    def spans(self, starts: Array, lengths: Array) -> "PackedStrings":
        """A vector of other strings in this buffer."""
        return PackedStrings(self.data, starts, lengths, starts.shape)

    def __getitem__(self, chosen: Any) -> "PackedStrings":
        """Of the flat strings."""
        return self.spans(self.starts[chosen], self.lengths[chosen])

    def reshape(self, shape: tuple[int, ...]) -> "PackedStrings":
        return PackedStrings(self.data, self.starts, self.lengths, shape, self.is_joined)

    def ravel(self) -> "PackedStrings":
        return self.reshape((self.size,))

    def tolist(self) -> list[bytes]:
        """The flat strings."""
        if self.is_joined:
            return self.data.split(b"\0", self.size)[:-1]
        return self._cut_together().tolist() if self._are_many_and_short() else self._slices()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not self.is_joined and self._are_many_and_short():
            return self._cut_together().reshape(self.shape)
        return object_array(self.tolist() if self.is_joined else self._slices()).reshape(self.shape)

    def _are_many_and_short(self) -> bool:
        """If not, Python cuts them out sooner than NumPy."""
        return self.size > _FEW_SLICES and np.add.reduce(self.lengths).item() < _SHORT * self.size

    def _slices(self) -> list[bytes]:
        data, ends = self.data, self.starts + self.lengths
        return [data[start:end] for start, end in zip(self.starts.tolist(), ends.tolist(), strict=True)]

    def _cut_together(self) -> Array:
        width = min(int(self.lengths.max()) // 8 * 8 + 8, MAX_WIDTH // 2)
        strings = self.padded(width).view(f"S{width}").ravel().astype(object)
        lasts = np.frombuffer(self.data, np.uint8).take(self.starts + self.lengths - 1)
        # NumPy drops the zero bytes that a string ends with.
        for index in ((self.lengths > width) | (lasts == 0) & (self.lengths > 0)).nonzero()[0].tolist():
            start = self.starts.item(index)
            strings[index] = self.data[start : start + self.lengths.item(index)]
        return strings

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """A comparison with one string looks only at those of its length."""
        other = inputs[inputs[0] is self] if (ufunc, method) == (np.equal, "__call__") else None
        if other is None or other.ndim or options:
            return getattr(ufunc, method)(*map(np.asarray, inputs), **options)
        is_equal = self.lengths == len(other.item())
        if other.item():
            is_equal[is_equal.nonzero()] = np.equal(np.asarray(self[is_equal]), other)
        return is_equal.reshape(self.shape)

    def windows(self, dtype: str) -> Array:
        """The value that starts at each byte."""
        return np.ndarray(len(self.data) - MAX_WIDTH, dtype, self.data, strides=1)

    def words(self, positions: Array, width: int, code: str = "Q") -> Array:
        """The `width` bytes from each position on, as a uint64 vector for each number of that struct code."""
        columns = self.windows(f"V{width}")[positions].view(f"<{code}").reshape(len(positions), -1).T
        return np.ascontiguousarray(columns, np.uint64)

    def padded(self, width: int) -> Array:
        """A row of 8-byte words for each string, cut off or filled up with zeros."""
        words = self.windows(f"V{width}")[self.starts].view("<u8").reshape(-1, width // 8)
        masks = np.ascontiguousarray(_MASKS[: width + 1, :width]).view("<u8")
        words &= masks.take(self.lengths, 0, mode="clip")
        return words

    def concatenated(self, separator: bytes = b"") -> Array:
        """The bytes of all strings, with the separator after each."""
        if self.is_joined:
            return np.frombuffer(self.data[: -len(SLACK)].replace(b"\0", separator), np.uint8)
        if not self._are_many_and_short():
            return np.frombuffer(separator.join([*self._slices(), b""]), np.uint8)
        sizes = self.lengths + len(separator)
        ends = sizes.cumsum()
        places = (self.starts - ends + sizes).repeat(sizes)
        places += np.arange(len(places))
        joined: Array = np.frombuffer(self.data, np.uint8).take(places, mode="clip")
        for back, byte in enumerate(reversed(separator), 1):
            joined[ends - back] = byte
        return joined

    def split_at(self, marks: bytes) -> tuple["PackedStrings", Array]:
        """The pieces between any of these bytes, empty ones too, and the row splits."""
        whole = self if self.is_joined else PackedStrings.of(self)
        text = (
            whole.data
            if len(marks) == 1
            else whole.data.translate(bytes.maketrans(marks, marks[:1] * len(marks)))
        )
        is_end = np.frombuffer(text, np.uint8, len(text) - len(SLACK)) == marks[0]
        is_end[whole.starts + whole.lengths] = True
        ends = is_end.nonzero()[0]
        return whole.spans(*_between(ends)), np.concatenate([ends.searchsorted(whole.starts), [len(ends)]])


Strings: TypeAlias = Array | PackedStrings


def _between(ends: Array) -> tuple[Array, Array]:
    """The starts and lengths of strings that have one byte between them."""
    starts = np.zeros(len(ends), np.int64)
    np.add(ends[:-1], 1, out=starts[1:])
    return starts, ends - starts


def packed(strings: Strings) -> PackedStrings:
    if isinstance(strings, PackedStrings):
        return strings
    return PackedStrings.of(strings).reshape(strings.shape)


def moved(move: Callable[..., Any], strings: PackedStrings, *operands: Array) -> PackedStrings:
    """The result of a function that picks and arranges the elements of its first operand."""
    starts, lengths = (
        np.asarray(move(part.reshape(strings.shape), *operands)) for part in (strings.starts, strings.lengths)
    )
    is_joined = strings.is_joined and np.array_equal(starts.ravel(), strings.starts)
    return PackedStrings(strings.data, starts.ravel(), lengths.ravel(), starts.shape, is_joined)


def in_parts(compute: Callable[[PackedStrings], Array], strings: Strings, size: int = 2**14) -> Array:
    """`compute` gives a vector with a result for each string. Parts of that size stay in the cache."""
    flat = strings.ravel()
    parts = [compute(packed(flat[start : start + size])) for start in range(0, flat.size or 1, size)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
