"""How a V2 data file holds tensors whose elements differ in size: strings and variants."""

from __future__ import annotations

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.formats.strings import object_array, pack_lengths, read_lengths, split
from tfthaw.formats.wire import Damage, crc32c, masked, pack_varint, parse, read_varint
from tfthaw.proto import VariantTensorDataProto

_CHECKSUM_SIZE = 4
_WIDE_LENGTH_SIZE = 8


def decode_strings(data: bytes, count: int, big_endian: bool) -> tuple[Array, int]:
    """The strings, and the CRC that the index should hold for them."""
    lengths, position = read_lengths(data, count)
    strings = split(data, position + _CHECKSUM_SIZE, lengths)
    return object_array(strings), crc32c(memoryview(data)[position:], _lengths_crc(lengths, big_endian))


def encode_strings(strings: Array) -> tuple[list[bytes], int]:
    """The pieces to write, and their CRC."""
    items = strings.ravel().tolist()
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    crc = _lengths_crc(lengths, big_endian=False)
    checksum = _pack_checksum(crc)
    joined = b"".join(items)
    return [pack_lengths(lengths), checksum, joined], crc32c(joined, crc32c(checksum, crc))


def _lengths_crc(lengths: Array, big_endian: bool) -> int:
    """Lengths are summed as 32-bit numbers, except those that need more."""
    order = ">" if big_endian else "<"
    if lengths.max(initial=0) < 2**32:
        return crc32c(lengths.astype(f"{order}u4").tobytes())
    return crc32c(b"".join(np.array(n, f"{order}u{4 if n < 2**32 else 8}").tobytes() for n in lengths))


def decode_variants(data: bytes, count: int, claimed_size: int) -> tuple[Array, int, int]:
    """The variants, their CRC, and by how much `claimed_size` overstates the bytes that they take.

    TensorFlow 1.5 counted 8 bytes for each length, although it wrote a varint.
    """
    variants: list[object] = []
    crc = position = miscount = 0
    for _ in range(count):
        length, start = read_varint(data, position)
        miscount += _WIDE_LENGTH_SIZE - (start - position)
        position = start + length + _CHECKSUM_SIZE
        if position > len(data):
            raise Damage("a variant is cut short")
        crc = crc32c(
            memoryview(data)[start:position], crc32c(length.to_bytes(_WIDE_LENGTH_SIZE, "little"), crc)
        )
        variants.append(parse(VariantTensorDataProto, data[start : start + length]))
    if claimed_size not in (position, position + miscount):
        raise Damage(f"its variants take {position:,} bytes, not {claimed_size:,}")
    return object_array(variants), crc, claimed_size - position


def encode_variants(variants: Array) -> tuple[list[bytes], int]:
    """The pieces to write, and their CRC."""
    pieces: list[bytes] = []
    crc = 0
    for variant in variants.flat:
        message = variant.SerializeToString()
        crc = crc32c(message, crc32c(len(message).to_bytes(_WIDE_LENGTH_SIZE, "little"), crc))
        checksum = _pack_checksum(crc)
        crc = crc32c(checksum, crc)
        pieces += pack_varint(len(message)), message, checksum
    return pieces, crc


def _pack_checksum(crc: int) -> bytes:
    return masked(crc).to_bytes(_CHECKSUM_SIZE, "little")
