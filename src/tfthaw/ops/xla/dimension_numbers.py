"""The messages of XLA that say which axis is which. All their fields are numbers or lists of numbers."""

from collections import defaultdict

from tfthaw.formats.wire import Damage, read_varint

_NUMBER, _PACKED = 0, 2


class DimensionNumbers:
    def __init__(self, message: bytes) -> None:
        self._fields: dict[int, list[int]] = defaultdict(list)
        position = 0
        while position < len(message):
            tag, position = read_varint(message, position)
            field, kind = divmod(tag, 8)
            if kind not in (_NUMBER, _PACKED):
                raise Damage("the dimension_numbers of an XLA op cannot be decoded")
            size, position = read_varint(message, position) if kind == _PACKED else (1, position)
            end = position + size
            while position < end:
                number, position = read_varint(message, position)
                self._fields[field].append(number)

    def many(self, field: int) -> list[int]:
        return self._fields[field]

    def one(self, field: int) -> int:
        return (self._fields[field] or [0])[-1]
