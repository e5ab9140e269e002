"""The numbers and sections that MLIR bytecode is made of."""

from tfthaw.formats.wire import Damage

_IS_ALIGNED = 0x80


class Cursor:
    """Reads `data[position:end]`. Positions count from the start of the file, since alignment does."""

    __slots__ = ("data", "end", "position")

    def __init__(self, data: bytes, position: int, end: int) -> None:
        self.data, self.position, self.end = data, position, end

    @property
    def has_more(self) -> bool:
        return self.position < self.end

    def part(self, size: int) -> "Cursor":
        start = self.position
        self.position += size
        if self.position > self.end:
            raise Damage("it ends too soon")
        return Cursor(self.data, start, self.position)

    def rest(self) -> memoryview:
        return memoryview(self.data)[self.position : self.end]

    def byte(self) -> int:
        if self.position >= self.end:
            raise Damage("it ends too soon")
        self.position += 1
        return self.data[self.position - 1]

    def number(self) -> int:
        """The first byte's trailing zeros count the bytes that follow."""
        start = self.position
        if start >= self.end:
            raise Damage("it ends too soon")
        first = self.data[start]
        if first & 1:
            self.position = start + 1
            return first >> 1
        if first & 2 and start + 1 < self.end:
            self.position = start + 2
            return first >> 2 | self.data[start + 1] << 6
        size = (first & -first).bit_length() or 9
        self.position = start + size
        if self.position > self.end:
            raise Damage("a number does not end")
        return int.from_bytes(self.data[start : start + size], "little") >> min(size, 8)

    def signed(self) -> int:
        zigzag = self.number()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def flagged(self) -> tuple[int, int]:
        """A number, and the flag in its lowest bit."""
        return divmod(self.number(), 2)

    def numbers(self) -> list[int]:
        return [self.number() for _ in range(self.number())]

    def section(self) -> tuple[int, "Cursor"]:
        kind, size = self.byte(), self.number()
        if kind & _IS_ALIGNED:
            alignment = max(self.number(), 1)
            self.part(-self.position % alignment)
        return kind & ~_IS_ALIGNED, self.part(size)
