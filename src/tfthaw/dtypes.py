"""TensorFlow's element types, with their NumPy and ONNX counterparts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfthaw.errors import FormatError, InputError

if TYPE_CHECKING:
    import numpy as np

    Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
else:
    Array = Any

Kind: TypeAlias = Literal["float", "complex", "int", "uint", "bool", "string", "opaque"]

REFERENCE_OFFSET = 100


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. There is one instance of each, so tfthaw compares them with `is`.

    As in TensorFlow, `==` also takes a name or a NumPy type, and NumPy takes it for its own dtype.
    """

    number: int  # in TensorFlow's DataType enum
    name: str
    kind: Kind
    itemsize: int  # 0 where elements differ in size
    onnx: int  # in ONNX's TensorProto.DataType; 0 where ONNX has no such type
    storage: str = ""  # NumPy's name, where it differs

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        # Imported on use: listing a checkpoint needs neither, and takes less time than they do.
        import numpy as np

        name = self.storage or self.name
        if name in np.sctypeDict and name not in _EXTENSION_NAMES:
            return np.dtype(name)
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def dtype(self) -> np.dtype[Any]:  # the attribute that `np.dtype` looks for
        return self.numpy

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        if isinstance(other, str):
            return self.name == other
        if isinstance(other, type):
            return other is self.numpy.type
        return NotImplemented  # the dtypes of NumPy and TensorFlow then compare by `dtype`

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return from_number, (self.number,)


float32 = DType(1, "float32", "float", 4, 1)
float64 = DType(2, "float64", "float", 8, 11)
int32 = DType(3, "int32", "int", 4, 6)
uint8 = DType(4, "uint8", "uint", 1, 2)
int16 = DType(5, "int16", "int", 2, 5)
int8 = DType(6, "int8", "int", 1, 3)
string = DType(7, "string", "string", 0, 8, "object")
complex64 = DType(8, "complex64", "complex", 8, 14)
int64 = DType(9, "int64", "int", 8, 7)
bool_ = DType(10, "bool", "bool", 1, 9)
qint8 = DType(11, "qint8", "int", 1, 3, "int8")
quint8 = DType(12, "quint8", "uint", 1, 2, "uint8")
qint32 = DType(13, "qint32", "int", 4, 6, "int32")
bfloat16 = DType(14, "bfloat16", "float", 2, 16)
qint16 = DType(15, "qint16", "int", 2, 5, "int16")
quint16 = DType(16, "quint16", "uint", 2, 4, "uint16")
uint16 = DType(17, "uint16", "uint", 2, 4)
complex128 = DType(18, "complex128", "complex", 16, 15)
float16 = DType(19, "float16", "float", 2, 10)
resource = DType(20, "resource", "opaque", 0, 0, "object")
variant = DType(21, "variant", "opaque", 0, 0, "object")
uint32 = DType(22, "uint32", "uint", 4, 12)
uint64 = DType(23, "uint64", "uint", 8, 13)

NARROW = (
    DType(24, "float8_e5m2", "float", 1, 19),
    DType(25, "float8_e4m3fn", "float", 1, 17),
    DType(26, "float8_e4m3fnuz", "float", 1, 18),
    DType(27, "float8_e4m3b11fnuz", "float", 1, 0),
    DType(28, "float8_e5m2fnuz", "float", 1, 20),
    DType(29, "int4", "int", 1, 22),
    DType(30, "uint4", "uint", 1, 21),
    DType(31, "int2", "int", 1, 26),
    DType(32, "uint2", "uint", 1, 25),
    DType(33, "float4_e2m1fn", "float", 1, 23),
)
QUANTIZED = (qint8, quint8, qint16, quint16, qint32)
ALL = (
    *(float16, bfloat16, float32, float64, complex64, complex128, bool_, string, resource, variant),
    *(int8, int16, int32, int64, uint8, uint16, uint32, uint64),
    *QUANTIZED,
    *NARROW,
)

_EXTENSION_NAMES = {dtype.name for dtype in (bfloat16, *NARROW)}
_BY_NUMBER = {dtype.number: dtype for dtype in ALL}
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_BY_ONNX = {dtype.onnx: dtype for dtype in ALL if dtype.onnx and dtype not in QUANTIZED}


def from_number(number: int) -> DType:
    """The type that a DataType value stands for. A reference type gives the type it refers to."""
    try:
        return _BY_NUMBER[number - REFERENCE_OFFSET if number > REFERENCE_OFFSET else number]
    except KeyError:
        raise FormatError(f"{number} is not the number of a TensorFlow dtype") from None


def from_name(name: str) -> DType:
    try:
        return _BY_NAME[name]
    except KeyError:
        raise InputError(f"{name!r} is not a TensorFlow dtype. Choose from: {', '.join(_BY_NAME)}") from None


def from_numpy(dtype: np.dtype[Any]) -> DType:
    """Text, bytes and object arrays count as strings."""
    return string if dtype.kind in "OSUT" else from_name(dtype.name)


def from_onnx(number: int) -> DType:
    return _BY_ONNX[number]


def plain(dtype: DType) -> DType | None:
    """For a quantized or narrow dtype, the ordinary one that holds all its values."""
    if dtype in QUANTIZED:
        return from_name(dtype.storage)
    if dtype in NARROW or dtype is bfloat16:
        return float32 if dtype.is_float else from_name(f"{dtype.kind}8")
    return None
