"""The framing of TFRecord files."""

import struct
from collections.abc import Iterator
from typing import IO

from tfthaw.errors import FormatError, LimitError
from tfthaw.formats.wire import crc32c, masked

_HEADER = struct.Struct("<QI")  # a record's length, and the checksum of that
_FOOTER = struct.Struct("<I")  # the checksum of the record


def record_blocks(
    path: object, stream: IO[bytes], block_bytes: int, max_record_bytes: int
) -> Iterator[list[bytes]]:
    """The records in lists, of about `block_bytes` each. `path` is for messages."""
    data, count = b"", 0
    checksums: dict[int, int] = {}  # of the lengths, which repeat

    def damage(cause: str) -> FormatError:
        return FormatError(
            f"{path} is damaged, or is no TFRecord file: record {count + len(records) + 1} {cause}. "
            "Copy it again."
        )

    records: list[bytes] = []
    while more := stream.read(max(block_bytes, len(data))):
        data, position = data + more, 0
        while (start := position + _HEADER.size) <= len(data):
            size, checksum = _HEADER.unpack_from(data, position)
            if checksums.get(size) != checksum:
                if masked(crc32c(data[position : position + 8])) != checksum:
                    raise damage("has a length that fails its checksum")
                if size > max_record_bytes:
                    raise LimitError(f"{path} has a record of more than {max_record_bytes:,} bytes.")
                checksums[size] = checksum
            if (end := start + size) + _FOOTER.size > len(data):
                break
            record = data[start:end]
            if masked(crc32c(record)) != _FOOTER.unpack_from(data, end)[0]:
                raise damage("fails its checksum")
            records.append(record)
            position = end + _FOOTER.size
        if records:
            yield records
        data, count, records = data[position:], count + len(records), []
    if data:
        raise damage("is cut short")
