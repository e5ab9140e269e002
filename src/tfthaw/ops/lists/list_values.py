"""A list of tensors on the host, with TensorFlow's rules for shapes and unset elements."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.structs import struct

Sizes = tuple[int, ...] | None  # -1 for a size that is not known

# Elements sit in a tree of dicts, keyed by the bytes of their int32 index. A changed list copies one path
# and shares the rest, so a write costs the same at any length, and unset elements cost nothing.
_BITS, _MASK, _TOP_SHIFT = 8, 0xFF, 24
Tree = dict[int, Any]


def _stored(tree: Tree, index: int, item: Array | None, shift: int = _TOP_SHIFT) -> Tree:
    key = (index >> shift) & _MASK
    return {**tree, key: _stored(tree.get(key, {}), index, item, shift - _BITS) if shift else item}


def _entries(tree: Tree, start: int = 0, shift: int = _TOP_SHIFT) -> Iterator[tuple[int, Array]]:
    for key, child in tree.items():
        if shift:
            yield from _entries(child, start | key << shift, shift - _BITS)
        elif child is not None:
            yield start | key, child


def sizes_from(hint: Array) -> Sizes:
    sizes = hint.tolist()
    if hint.ndim > 1 or (min(sizes, default=0) < -1 if hint.ndim else sizes != -1):
        raise ExecutionError(f"{sizes} is not a shape")
    return tuple(sizes) if hint.ndim else None


def merged(first: Sizes, second: Sizes) -> Sizes:
    if first is None or second is None or first == second:
        return second if first is None else first
    if len(first) != len(second) or any(
        a != b and -1 not in (a, b) for a, b in zip(first, second, strict=True)
    ):
        raise ExecutionError(f"the element shapes {list(first)} and {list(second)} are incompatible")
    return tuple(map(max, first, second))


def _is_complete(sizes: Sizes) -> bool:
    return sizes is not None and -1 not in sizes


def _rest(sizes: Sizes) -> Sizes:
    if sizes == ():
        raise ExecutionError("scalars cannot be concatenated")
    return sizes and sizes[1:]


@struct
class TensorList:
    dtype: DType
    sizes: Sizes
    length: int
    capacity: int = -1
    writes_once: bool = False
    infers_shape: bool = True  # an unset element may take its shape from the others
    tree: Tree = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.length < 0:
            raise ExecutionError(f"a list cannot have {self.length} elements")

    def _find(self, index: int) -> Array | None:
        node: Any = self.tree
        for shift in range(_TOP_SHIFT, -1, -_BITS):
            if (node := node.get((index >> shift) & _MASK)) is None:
                break
        return node  # type: ignore[no-any-return]

    def _checked(self, index: int, grows: bool = False) -> int:
        if index < 0 or (index >= self.length and not grows):
            raise ExecutionError(f"index {index} is out of range for a list of {self.length} elements")
        return index

    def _zeros(self, leading: tuple[int, ...], sizes: Sizes) -> Array:
        if sizes is None or -1 in sizes:
            raise ExecutionError("it reads unset elements, or none, and their shape is not fully known")
        if self.dtype is dtypes.string:
            return np.full(leading + sizes, b"", object)
        return np.zeros(leading + sizes, self.dtype.numpy)

    def written(self, entries: Iterable[tuple[int, Array]], grows: bool) -> TensorList:
        result = self
        for index, item in entries:
            self._checked(index, grows)
            merged(self.sizes, item.shape)
            if self.writes_once and result._find(index) is not None:
                raise ExecutionError(f"element {index} has already been written")
            length, tree = max(result.length, index + 1), _stored(result.tree, index, item)
            result = TensorList(  # `replace` would take longer than all the rest
                self.dtype, self.sizes, length, self.capacity, self.writes_once, self.infers_shape, tree
            )
        return result

    def appended(self, item: Array) -> TensorList:
        if self.length == self.capacity:
            raise ExecutionError(f"the list is full, with {self.length} elements")
        return self.written([(self.length, item)], grows=True)

    def resized(self, length: int) -> TensorList:
        tree = self.tree
        if length == self.length - 1:
            tree = _stored(tree, length, None)
        elif length < self.length:
            for index in [index for index, _ in _entries(tree) if index >= length]:
                tree = _stored(tree, index, None)
        return replace(self, length=length, tree=tree)

    def joined(self, other: TensorList) -> TensorList:
        longer = replace(self, length=self.length + other.length, sizes=merged(self.sizes, other.sizes))
        return longer.written(((self.length + i, item) for i, item in _entries(other.tree)), grows=False)

    def zeroed(self) -> TensorList:
        return self.written(
            ((i, self._zeros((), item.shape)) for i, item in _entries(self.tree)), grows=False
        )

    def get(self, index: int, hint: Sizes) -> Array:
        if (item := self._find(self._checked(index))) is not None:
            return item
        sizes = merged(self.sizes, hint)
        if self.infers_shape and not _is_complete(sizes):
            for _, item in _entries(self.tree):
                sizes = merged(sizes, item.shape)
        return self._zeros((), sizes)

    def gather(self, indices: list[int] | None, hint: Sizes) -> Array:
        if indices is None:
            count, found = self.length, list(_entries(self.tree))
        else:
            items = [self._find(self._checked(index)) for index in indices]
            count, found = len(items), [(row, item) for row, item in enumerate(items) if item is not None]
        sizes = merged(self.sizes, hint)
        if len(found) < count and not self.infers_shape:
            self._zeros((0,), sizes)
        for _, item in found:
            sizes = merged(sizes, item.shape)
        result = self._zeros((count,), sizes)
        for row, item in found:
            result[row, ...] = item
        return result

    def concat(self, hint: Sizes, first_sizes: list[int]) -> tuple[Array, Array]:
        found = dict(_entries(self.tree))
        rest = merged(_rest(self.sizes), _rest(hint))
        shared = self.sizes[0] if self.sizes else -1
        seen = {item.shape[:1] for item in found.values()} - {()}
        if shared < 0 and not _is_complete(rest) and self.infers_shape and len(seen) == 1:
            (shared,) = seen.pop()
        for item in found.values():
            rest = merged(rest, _rest(item.shape))
        if shared < 0 and any(i not in found for i in range(len(first_sizes), self.length)):
            raise ExecutionError("it reads unset elements, and their first size is not known")
        parts = [
            found[i] if i in found else self._zeros((first_sizes[i] if shared < 0 else shared,), rest)
            for i in range(self.length)
        ]
        return np.concatenate(parts or [self._zeros((0,), rest)]), np.array([*map(len, parts)], np.int64)
