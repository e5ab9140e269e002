"""Lookup tables: a dict from each key to a row in an array of values."""

import math
from collections.abc import Callable, Hashable
from itertools import repeat
from typing import Any

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, LimitError
from tfthaw.locks import new_lock
from tfthaw.runtime import hashes, repeats
from tfthaw.runtime.packed import WORTH_PACKING, PackedStrings, Strings, in_parts, takes_packed
from tfthaw.runtime.parallel import by_rows
from tfthaw.runtime.string_index import StringIndex, WordIndex

MAX_BUCKET_ELEMENTS = 2**28  # when a dense table's buckets, empty ones too, are written out
MAX_PROBES = 2**16  # for one key of a dense table
_WORTH_AN_INDEX = 128  # integer keys in one lookup
_WORTH_A_STRING_INDEX = 2**12  # Python objects, which a dict looks up nearly as fast


class Table:
    """What all tables can do. Threads may share one."""

    key_shape: tuple[int, ...] = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...] = ()) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, value_shape
        self.changed = False
        self._lock = new_lock()
        self._fill([], np.empty((0, *value_shape), value_dtype.numpy))

    @property
    def is_final(self) -> bool:
        """Whether its contents can no longer change."""
        return False

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self.key_dtype} to {self.value_dtype}, {len(self):,} entries>"

    def find(self, keys: Strings, default: Array) -> Array:
        batch_shape = self._batch_shape(keys)
        shape = (*batch_shape, *self.value_shape)
        if default.shape not in (self.value_shape, shape):
            raise ExecutionError(
                f"Expected shape {list(self.value_shape)} or {list(shape)} for default value, "
                f"got {list(default.shape)}"
            )
        with self._lock:
            rows = self._find_rows(keys)
            if not self._rows:
                return np.broadcast_to(default, shape)
            found = self._values.take(rows, 0)
        (missing,) = (rows < 0).nonzero()
        is_shared = default.shape == self.value_shape
        found[missing] = default if is_shared else default.reshape(found.shape)[missing]
        return found.reshape(shape)

    def entries(self) -> tuple[Array, Array]:
        with self._lock:
            keys = np.array(list(self._rows), self.key_dtype.numpy).reshape(-1, *self.key_shape)
            return keys, self._values[np.fromiter(self._rows.values(), np.intp, len(self))]

    def export(self) -> tuple[Array, Array]:
        """The contents as a checkpoint holds them."""
        return self.entries()

    def load(self, keys: Array, values: Array) -> None:
        """Replace the contents by what `export` gave."""
        with self._lock:
            self._fill(self._hashable(keys), self._value_rows(keys, values).copy())
            self.changed = True

    def restore(self, keys: Array, values: Array) -> None:
        self.check_dtypes(keys, values)
        self.load(keys, values)
        self.changed = False

    def check_dtypes(self, keys: Array, values: Array) -> None:
        if (keys.dtype, values.dtype) != (self.key_dtype.numpy, self.value_dtype.numpy):
            raise ExecutionError(f"{self!r} cannot hold {keys.dtype} keys with {values.dtype} values")

    def _fill(self, keys: list[Hashable], values: Array) -> None:
        self._rows: dict[Hashable, int] = dict(zip(keys, range(len(keys)), strict=True))
        self._values = values
        self._free_rows: list[int] = []
        self._index: Callable[[Any], Array] | None = None
        self._asked = 0  # for keys, in large lookups, since the contents changed

    def _hashable(self, keys: Any) -> list[Hashable]:
        if self.key_shape:
            return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist()))
        flat: list[Hashable] = keys.ravel().tolist()
        return flat

    def _batch_shape(self, keys: Strings) -> tuple[int, ...]:
        rank = keys.ndim - len(self.key_shape)
        if keys.shape[rank:] != self.key_shape:
            raise ExecutionError(f"Input key shape {list(keys.shape)} must end with {list(self.key_shape)}")
        return tuple(keys.shape[:rank])

    def _value_rows(self, keys: Array, values: Array) -> Array:
        batch_shape = self._batch_shape(keys)
        if values.shape != (wanted := (*batch_shape, *self.value_shape)):
            raise ExecutionError(f"Expected shape {list(wanted)} for value, got {list(values.shape)}")
        return values.reshape(math.prod(batch_shape), *self.value_shape)

    def _find_rows(self, keys: Strings) -> Array:
        """-1 for a key that is missing."""
        return self._rows_of(keys) if self.key_shape else repeats.for_each(self._rows_of, keys)

    def _rows_of(self, keys: Strings) -> Array:
        if keys.size >= _WORTH_AN_INDEX and self._rows and not self.key_shape:
            if self.key_dtype.is_integer and (index := self._kept_index(_integer_index, keys.size)):
                return index(np.asarray(keys, np.int64).ravel())
            is_worth_it = keys.size >= (
                WORTH_PACKING if type(keys) is PackedStrings else _WORTH_A_STRING_INDEX
            )
            if is_worth_it and keys.dtype == object and (index := self._kept_index(StringIndex, keys.size)):
                return in_parts(index, keys)
        items = self._hashable(keys)
        return np.fromiter(map(self._rows.get, items, repeat(-1)), np.intp, len(items))

    def _kept_index(self, make: Callable[[Any], Any], count: int) -> Callable[[Any], Array] | None:
        """It is made once the dict has been asked about as often as making it costs."""
        self._asked += count
        if self._index is None and 4 * self._asked >= len(self):
            self._index = make(self._rows)
        return self._index


def _integer_index(rows_by_key: dict[Hashable, int]) -> Callable[[Array], Array]:
    """The dict's lookup, for a whole array at once."""
    keys, rows = np.fromiter(rows_by_key, np.int64), np.fromiter(rows_by_key.values(), np.intp)
    least, span = int(keys.min()), int(keys.max()) - int(keys.min()) + 1
    if span <= 4 * len(keys) + 4096:
        direct = np.full(span + 1, -1)
        direct[keys - least] = rows
        return lambda wanted: direct[np.minimum((wanted - least).view(np.uint64), span).view(np.int64)]
    index = WordIndex(keys.view(np.uint64)[:, None], rows, np.arange(len(keys)))
    return lambda wanted: by_rows(index.find, wanted.view(np.uint64)[:, None])


class StaticTable(Table):
    """A table that is filled once."""

    _is_filled = False

    @property
    def is_final(self) -> bool:
        return self._is_filled

    @takes_packed
    def find(self, keys: Strings, default: Strings) -> Array:
        self._require_filled()
        default = np.asarray(default)
        if default.ndim and default.size and default.shape == keys.shape:
            default = default.ravel()[:1].reshape(())  # TensorFlow reads only the first
        return super().find(keys, default)

    def entries(self) -> tuple[Array, Array]:
        self._require_filled()
        return super().entries()

    def load(self, keys: Array, values: Array) -> None:
        items, values = self._hashable(keys), self._value_rows(keys, values)
        with self._lock:
            if self._is_filled:
                if len(items) != len(self):
                    raise ExecutionError("Table was already initialized with different data.")
                return
            self._fill(items, values.copy())
            if len(self) < len(items):
                kept = self._find_rows(keys)
                clashes = np.flatnonzero((values[kept] != values) & (kept != np.arange(len(items))))
                if clashes.size:
                    self._fill([], values[:0])
                    raise ExecutionError(f"HashTable has different value for same key {items[clashes[0]]!r}")
            self._is_filled = True

    def _require_filled(self) -> None:
        if not self._is_filled:
            raise ExecutionError("Table not initialized.")


class MutableTable(Table):
    def insert(self, keys: Array, values: Array) -> None:
        items, values = self._hashable(keys), self._value_rows(keys, values)
        with self._lock:
            new = [key for key in dict.fromkeys(items) if key not in self._rows]
            self._make_room(new, len(items))
            for key in new:
                self._rows[key] = self._free_rows.pop()
            self._values[list(map(self._rows.__getitem__, items))] = values
            self._index, self._asked, self.changed = None, 0, True

    def remove(self, keys: Array) -> None:
        self._batch_shape(keys)
        with self._lock:
            self._free_rows += [self._rows.pop(key) for key in self._hashable(keys) if key in self._rows]
            self._index, self._asked, self.changed = None, 0, True

    def clear(self) -> None:
        with self._lock:
            self._fill([], self._values[:0])

    def _make_room(self, new: list[Hashable], batch_size: int) -> None:
        if len(new) > len(self._free_rows):
            size = len(self._values)
            added = np.zeros((max(size, len(new)), *self.value_shape), self._values.dtype)
            self._values = np.concatenate([self._values, added])
            self._free_rows += range(size, len(self._values))


class DenseTable(MutableTable):
    """An open-addressed table. A checkpoint holds its buckets, so each key's bucket is TensorFlow's."""

    def __init__(
        self,
        key_dtype: DType,
        value_dtype: DType,
        value_shape: tuple[int, ...],
        empty_key: Array,
        deleted_key: Array | None,
        bucket_count: int,
        max_load: float,
    ) -> None:
        self.key_shape = empty_key.shape
        if empty_key.ndim > 1 or not empty_key.size or len(value_shape) > 1:
            raise ExecutionError("its empty key and its values must be scalars or vectors")
        if deleted_key is not None and (
            deleted_key.shape != empty_key.shape or np.array_equal(deleted_key, empty_key)
        ):
            raise ExecutionError("Empty and deleted keys must have the same shape, and cannot be equal")
        if not 0 < max_load < 1:
            raise ExecutionError(f"max_load_factor must be between 0 and 1, got: {max_load}")
        super().__init__(key_dtype, value_dtype, value_shape)
        (self._empty,) = self._hashable(empty_key)
        self._deleted = None if deleted_key is None else self._hashable(deleted_key)[0]
        self._max_load = max_load
        self._bucket_count = _checked_bucket_count(bucket_count)
        self._buckets: dict[int, Hashable] = {}  # those that are not empty
        self._bucket_of: dict[Hashable, int] = {}

    def find(self, keys: Strings, default: Array) -> Array:
        return super().find(self._usable(np.asarray(keys)), default)

    def insert(self, keys: Array, values: Array) -> None:
        super().insert(self._usable(keys), values)

    def remove(self, keys: Array) -> None:
        with self._lock:
            super().remove(self._usable(keys))
            for key in self._bucket_of.keys() & self._hashable(keys):
                self._buckets[self._bucket_of.pop(key)] = self._deleted

    def clear(self) -> None:
        with self._lock:
            super().clear()
            self._buckets, self._bucket_of = {}, {}

    def export(self) -> tuple[Array, Array]:
        key_size, value_size = math.prod(self.key_shape), math.prod(self.value_shape)
        with self._lock:
            if self._bucket_count * (key_size + value_size) > MAX_BUCKET_ELEMENTS:
                raise LimitError(f"its {self._bucket_count:,} buckets are too many to write out")
            keys = np.empty((self._bucket_count, key_size), self.key_dtype.numpy)
            keys[:] = self._key_rows([self._empty])
            keys[list(self._buckets)] = self._key_rows(list(self._buckets.values()))
            blank = b"" if self._values.dtype == object else 0
            values = np.full((self._bucket_count, value_size), np.array(blank, self._values.dtype))
            stored = self.entries()[1].reshape(len(self), value_size)
            values[[self._bucket_of[key] for key in self._rows]] = stored
        return keys, values

    def load(self, keys: Array, values: Array) -> None:
        count = _checked_bucket_count(len(keys))
        keys, values = keys.reshape(count, -1), values.reshape(count, *self.value_shape)
        if keys.shape[1] != math.prod(self.key_shape):
            raise ExecutionError(f"Expected keys of shape {list(self.key_shape)}, got {list(keys.shape[1:])}")
        used = np.flatnonzero((keys != self._key_rows([self._empty])).any(axis=1))
        buckets = dict(zip(used.tolist(), self._hashable(keys[used]), strict=True))
        with self._lock:
            self._bucket_count, self._buckets = count, buckets
            self._bucket_of = {key: bucket for bucket, key in buckets.items() if key != self._deleted}
            self._drop_hidden_copies()
            self._fill(list(self._bucket_of), values[list(self._bucket_of.values())])
            self.changed = True

    def _key_rows(self, keys: list[Hashable]) -> Array:
        return np.array(keys, self.key_dtype.numpy).reshape(len(keys), math.prod(self.key_shape))

    def _usable(self, keys: Array) -> Array:
        self._batch_shape(keys)
        rows = keys.reshape(-1, math.prod(self.key_shape))
        for name, key in (("empty_key", self._empty), ("deleted_key", self._deleted)):
            if key is not None and (rows == self._key_rows([key])).all(axis=1).any():
                raise ExecutionError(f"Using the {name} as a table key is not allowed")
        return keys

    def _make_room(self, new: list[Hashable], batch_size: int) -> None:
        super()._make_room(new, batch_size)
        count = self._bucket_count
        while len(self) + batch_size > count * self._max_load:
            count *= 2
        if count != self._bucket_count:
            new = sorted(self._bucket_of, key=self._bucket_of.__getitem__) + new
            self._bucket_count, self._buckets = _checked_bucket_count(count), {}
        for key, hashed in zip(new, self._hashes(new).tolist(), strict=True):
            bucket = self._probe(hashed, self._deleted)
            self._buckets[bucket], self._bucket_of[key] = key, bucket

    def _probe(self, hashed: int, content: Hashable) -> int:
        """The first bucket, in the order for this hash, that is empty or holds `content`."""
        for step in range(min(self._bucket_count, MAX_PROBES)):
            hashed = (hashed + step) % self._bucket_count
            if self._buckets.get(hashed, content) == content:
                return hashed
        raise LimitError(f"more than {step:,} keys of {self!r} want the same buckets")

    def _drop_hidden_copies(self) -> None:
        """After a removal TensorFlow may store a key a second time. It then finds only the nearer copy."""
        for bucket, key in self._buckets.items():
            if key != self._deleted and self._bucket_of[key] != bucket:
                nearer = self._probe(self._hashes([key]).item(), key)
                hidden = self._bucket_of[key] if nearer == bucket else bucket
                self._buckets[hidden] = self._deleted
                if nearer == bucket:
                    self._bucket_of[key] = bucket

    def _hashes(self, keys: list[Hashable]) -> Array:
        columns: list[Array] = [
            hashes.murmur(column) if column.dtype == object else column.astype(np.uint64)
            for column in self._key_rows(keys).T
        ]
        if len(columns) == 1:
            return columns[0]
        result: Array = np.zeros(len(keys), np.uint64)
        for column in columns:
            result = result ^ column + 0x9E3779B97F4A7800 + (result << 10) + (result >> 4)
        return result


def _checked_bucket_count(count: int) -> int:
    if not 4 <= count < 2**63 or count & (count - 1):
        raise ExecutionError(f"Number of buckets must be at least 4 and a power of 2, got: {count}")
    return count
