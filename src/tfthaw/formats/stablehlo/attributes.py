"""The table of a program's attributes and types. Each is decoded when an operation first needs it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import LimitError
from tfthaw.formats.shapes import MAX_RANK
from tfthaw.formats.stablehlo.cursor import Cursor
from tfthaw.formats.stablehlo.program import TOKEN, TUPLE, Foreign, Tensor, Type
from tfthaw.formats.wire import Damage

MAX_PROGRAM_NESTING = 32  # of regions, and of attributes

_ELEMENTS = {
    0: "bool",
    2: "bfloat16",
    3: "float16",
    4: "float32",
    5: "float64",
    9: "int64",
    10: "int4",
    11: "int8",
    12: "int16",
    13: "int32",
    14: "int64",
    31: "int2",
    15: "uint4",
    16: "uint8",
    17: "uint16",
    18: "uint32",
    19: "uint64",
    32: "uint2",
    6: "float8_e4m3fn",
    7: "float8_e5m2",
    27: "float8_e4m3fnuz",
    28: "float8_e5m2fnuz",
    29: "float8_e4m3b11fnuz",
    37: "float4_e2m1fn",
}
_FOREIGN_TYPES = {22: TOKEN, 23: TUPLE, 24: Foreign("quantized"), 30: Foreign("quantized")}
_COMPLEX, _RANKED = 1, 20
_UNKNOWN_SIZE = -(2**63)

_ENUMS = {
    3: ("EQ", "NE", "GE", "GT", "LE", "LT"),
    4: ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"),
    7: ("FFT", "IFFT", "RFFT", "IRFFT"),
    12: ("DEFAULT", "THREE_FRY", "PHILOX"),
    16: ("INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"),
}
_KINDS = {
    "builtin": {1: "dictionary", 2: "text"},
    "vhlo": {1: "list", 2: "truth", 6: "dictionary", 8: "number", 9: "number", 14: "text", 15: "tensor"},
}


def check_nesting(depth: int) -> None:
    if depth > MAX_PROGRAM_NESTING:
        raise LimitError(f"its program is nested more than {MAX_PROGRAM_NESTING} deep")


class Table:
    def __init__(self, sizes: Cursor, data: Cursor, dialects: Sequence[str], strings: Sequence[str]) -> None:
        self._strings = strings
        attribute_count, _ = sizes.number(), sizes.number()
        entries = []
        while sizes.has_more:
            dialect = dialects[sizes.number()]
            for _ in range(sizes.number()):
                size, is_binary = sizes.flagged()
                entries.append((dialect if is_binary else "text", data.part(size)))
        self._attributes, self._types = entries[:attribute_count], entries[attribute_count:]
        self._decoded: dict[Cursor, Any] = {}
        self._depth = 0

    def attribute(self, index: int) -> Any:
        return self._once(self._attribute, *self._attributes[index])

    def type(self, index: int) -> Type:
        dialect, entry = self._types[index]
        found = self._decoded.get(entry) or self._once(self._type, dialect, entry)
        return Foreign(f"bare {found}") if isinstance(found, DType) else found

    def _once(self, decode: Callable[[str, Cursor], Any], dialect: str, entry: Cursor) -> Any:
        if entry not in self._decoded:
            self._depth += 1
            check_nesting(self._depth)
            self._decoded[entry] = decode(dialect, Cursor(entry.data, entry.position, entry.end))
            self._depth -= 1
        return self._decoded[entry]

    def _inner_type(self, entry: Cursor) -> Any:
        return self._once(self._type, *self._types[entry.number()])

    def _type(self, dialect: str, entry: Cursor) -> Type | DType:
        if dialect != "vhlo":
            return Foreign(dialect)
        code = entry.number()
        if code in _ELEMENTS:
            return dtypes.from_name(_ELEMENTS[code])
        if code == _COMPLEX:
            return dtypes.complex128 if self._inner_type(entry) is dtypes.float64 else dtypes.complex64
        if code != _RANKED:
            return _FOREIGN_TYPES.get(code, Foreign(f"VHLO's number {code}"))
        sizes = [entry.signed() for _ in range(entry.number())]
        if len(sizes) > MAX_RANK:
            raise LimitError(f"a tensor in its program has {len(sizes):,} axes; the limit is {MAX_RANK}")
        if any(_UNKNOWN_SIZE < size < 0 for size in sizes):
            raise Damage("a tensor has a negative size")
        element = self._inner_type(entry)
        if isinstance(element, Tensor):
            raise Damage("a tensor has tensors for elements")
        shape = tuple(None if size < 0 else size for size in sizes)
        return Tensor(element, shape) if isinstance(element, DType) else element

    def _attribute(self, dialect: str, entry: Cursor) -> Any:
        if dialect not in _KINDS:
            return Foreign(dialect)
        code = entry.number()
        if dialect == "vhlo" and code in _ENUMS:
            return _ENUMS[code][entry.number()]
        match _KINDS[dialect].get(code):
            case "list":
                return [self.attribute(index) for index in entry.numbers()]
            case "dictionary":
                items = [self.attribute(entry.number()) for _ in range(2 * entry.number())]
                if not all(isinstance(key, str) for key in items[::2]):
                    raise Damage("an attribute has no name")
                return dict(zip(items[::2], items[1::2], strict=True))
            case "truth":
                return bool(entry.number())
            case "text":
                return self._strings[entry.number()]
            case "number" if isinstance(dtype := self._inner_type(entry), DType) and not dtype.is_complex:
                bits = entry.byte() if dtype.itemsize == 1 else entry.signed() % 2 ** (8 * dtype.itemsize)
                return np.frombuffer(bits.to_bytes(dtype.itemsize, "little"), dtype.numpy).item()
            case "tensor" if isinstance(kind := self._inner_type(entry), Tensor):
                return _elements(kind, entry.part(entry.number()).rest())
        return Foreign(f"{dialect} attribute {code}")


def _elements(kind: Tensor, data: memoryview) -> Array:
    """One element may stand for all. The result is then a broadcast view."""
    shape = [size for size in kind.shape if size is not None]
    count, itemsize = math.prod(shape), kind.dtype.itemsize
    if len(shape) < len(kind.shape) or math.prod(filter(None, shape)) * itemsize >= 2**63:
        raise Damage("a constant has no possible shape")
    if kind.dtype is dtypes.bool_:
        flat: Array = np.frombuffer(data, np.uint8)
        is_packed = count > 1 and len(flat) == -(-count // 8)
        flat = (np.unpackbits(flat, count=count, bitorder="little") if is_packed else flat) != 0
    elif len(data) % itemsize:
        raise Damage("a constant ends within an element")
    else:
        flat = np.require(np.frombuffer(data, kind.dtype.numpy), requirements="A")
    if len(flat) not in (count, 1):
        raise Damage(f"a constant of shape {shape} has {len(flat):,} elements")
    return flat.reshape(shape) if len(flat) == count else np.broadcast_to(flat.reshape(()), shape)
