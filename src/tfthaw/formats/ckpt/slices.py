"""The pieces in which a partitioned variable is stored."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from tfthaw.formats.wire import Damage
from tfthaw.proto import TensorSliceProto

#: A start and a length for each axis.
Extents: TypeAlias = tuple[tuple[int, int], ...]

SLICE_KEY_START = b"\0"


def encode_key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode_key(key: bytes) -> str:
    """Keys are bytes to TensorFlow. Any that are not UTF-8 are carried as Python carries such file names."""
    return key.decode(errors="surrogateescape")


def slice_key(name: str, piece: TensorSliceProto) -> bytes:
    """The table key of one slice, in TensorFlow's order-preserving code."""
    escaped = b"\xff\0".join(part.replace(b"\0", b"\0\xff") for part in encode_key(name).split(b"\xff"))
    rank = len(piece.extent)
    rank_size = (rank.bit_length() + 7) // 8
    parts = [SLICE_KEY_START, escaped, b"\0\1", bytes([rank_size]), rank.to_bytes(rank_size)]
    for extent in piece.extent:
        parts += _signed(extent.start), _signed(extent.length if extent.HasField("length") else -1)
    return b"".join(parts)


def _signed(value: int) -> bytes:
    size = max(value, ~value).bit_length() // 7 + 1
    top_bits = ((1 << size) - 1) << 7 * size
    return (value % (1 << 8 * size) ^ top_bits).to_bytes(size)


def to_extents(piece: TensorSliceProto, shape: tuple[int, ...]) -> Extents:
    if len(piece.extent) != len(shape):
        raise Damage(f"a slice has {len(piece.extent)} axes, and its tensor {len(shape)}")
    return tuple(
        (extent.start, extent.length) if extent.HasField("length") and extent.length != -1 else (0, size)
        for extent, size in zip(piece.extent, shape, strict=True)
    )


def from_extents(extents: Extents) -> TensorSliceProto:
    piece = TensorSliceProto()
    for start, length in extents:
        piece.extent.add(start=start, length=length)
    return piece


def slice_shape(extents: Extents) -> tuple[int, ...]:
    return tuple(length for _, length in extents)


def slice_index(extents: Extents) -> tuple[Any, ...]:
    """The index that picks the slice out of an array. It gives a view even of a scalar."""
    return (*(slice(start, start + length) for start, length in extents), ...)


def check_tiling(pieces: Sequence[Extents], shape: tuple[int, ...]) -> None:
    """Check that the slices cover a tensor exactly once. They need not form a grid."""
    import numpy as np

    for extents in pieces:
        if len(extents) != len(shape) or any(
            not 0 <= start <= start + length <= size
            for (start, length), size in zip(extents, shape, strict=True)
        ):
            raise Damage(f"the slice {list(extents)} lies outside the shape {list(shape)}")
    covered = sum(prod(slice_shape(extents)) for extents in pieces)
    if covered != prod(shape):
        raise Damage(f"its slices hold {covered:,} of {prod(shape):,} elements")
    if len(pieces) < 2 or not covered:
        return
    # With the right total, they overlap only if they leave a gap. Look for one on the grid of their edges.
    edges = [
        sorted({0, size, *(edge for start, length in axis for edge in (start, start + length))})
        for size, axis in zip(shape, zip(*pieces, strict=True), strict=True)
    ]
    cells = [{edge: cell for cell, edge in enumerate(axis)} for axis in edges]
    seen = np.zeros([len(axis) - 1 for axis in edges], bool)
    for extents in pieces:
        spans = zip(cells, extents, strict=True)
        seen[tuple(slice(cell[start], cell[start + length]) for cell, (start, length) in spans)] = True
    if not seen.all():
        raise Damage("its slices overlap")
