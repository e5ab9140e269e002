"""The small encodings that TensorFlow's files are made of: varints, checksums, Snappy and messages.

A parser that meets bad bytes raises `Damage`; whoever knows the file's name turns that into the user's error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias, TypeVar

from fastcrc.crc32 import iscsi as crc32c
from google.protobuf.message import DecodeError, Message

from tfthaw.errors import FormatError

if TYPE_CHECKING:
    from pathlib import Path

__all__ = ["Bytes", "Damage", "crc32c", "masked", "pack_varint", "parse", "read_varint", "snappy", "unsnappy"]

Bytes: TypeAlias = bytes | memoryview
M = TypeVar("M", bound=Message)

MAX_VARINT_SIZE = 10
_MAX_SNAPPY_RATIO = 22  # its best element spends 3 bytes on 64


class Damage(FormatError):
    """Bytes that break their format. The message is a clause that says how."""

    def within(self, file: Path | str, part: str = "") -> FormatError:
        where = f" in {part}" if part else ""
        return FormatError(f"{file} is damaged{where}: {self}. Copy or download it again.")


def masked(crc: int) -> int:
    """The form in which files hold a CRC, so that a CRC over stored CRCs stays strong."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def read_varint(data: Bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    value = shift = 0
    for byte in data[position : position + MAX_VARINT_SIZE]:
        value |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return value, position
        shift += 7
    raise Damage("a number does not end")


def pack_varint(value: int) -> bytes:
    packed = bytearray()
    while value >= 0x80:
        packed.append(value & 0x7F | 0x80)
        value >>= 7
    packed.append(value)
    return bytes(packed)


def unsnappy(data: Bytes) -> bytes:
    import cramjam

    size, _ = read_varint(data, 0)
    if size > _MAX_SNAPPY_RATIO * len(data):
        raise Damage(f"{len(data):,} compressed bytes claim to hold {size:,}")
    try:
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError as error:
        raise Damage(f"compressed data cannot be expanded ({error})") from None


def snappy(data: Bytes) -> bytes:
    import cramjam

    return bytes(cramjam.snappy.compress_raw(data))


def parse(kind: type[M], data: Bytes) -> M:
    try:
        return kind.FromString(data)  # type: ignore[arg-type]
    except DecodeError:
        raise Damage(f"a {kind.DESCRIPTOR.name} cannot be decoded") from None
