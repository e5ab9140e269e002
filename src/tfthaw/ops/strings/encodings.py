"""Strings that hold other data: raw numbers, Base64, compressed bytes, tensors and JSON examples."""

import base64
import binascii
import zlib

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, FormatError, LimitError, UnsupportedError
from tfthaw.formats import tensors, wire
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings import rows
from tfthaw.proto import Example, TensorProto

# A string may expand to this size, or else to this many times its own. Deflate reaches 1,032 times.
FREE_EXPANDED_BYTES = 2**27
MAX_EXPANSION = 100

_FROM_WEB_SAFE = bytes(  # "!" for what is not in its alphabet
    byte if bytes([byte]).isalnum() else {ord("-"): ord("+"), ord("_"): ord("/")}.get(byte, ord("!"))
    for byte in range(256)
)
_WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}


def _numbers(data: bytes, shape: tuple[int, ...], dtype: DType, little_endian: bool) -> Array:
    if dtype is dtypes.bool_:
        return np.frombuffer(data, np.uint8).reshape(shape).astype(bool)
    numbers = np.frombuffer(data, dtype.numpy).reshape(shape)
    return numbers if little_endian else numbers.byteswap()


def _count(size: int, dtype: DType) -> int:
    if size % dtype.itemsize:
        raise ExecutionError(f"a length of {size} is not a multiple of {dtype.itemsize}, the size of {dtype}")
    return size // dtype.itemsize


@host_op("DecodeRaw", shapes=lambda strings: [None if strings.shape is None else (*strings.shape, None)])
def decode_raw(strings: Array, *, out_type: DType, little_endian: bool) -> Array:
    texts = rows.items(strings)
    sizes = set(map(len, texts))
    if len(sizes) > 1:
        raise ExecutionError(
            f"its strings must all be the same size, but have {min(sizes)} to {max(sizes)} bytes"
        )
    count = _count(max(sizes, default=0), out_type)
    return _numbers(b"".join(texts), (*strings.shape, count), out_type, little_endian)


def _padded_shapes(strings: Value, length: Value, *, out_type: DType) -> list[PartialShape]:
    count = max(ox.static_int(length), 0) // out_type.itemsize if length.is_constant else None
    return [None if strings.shape is None else (*strings.shape, count)]


@host_op("DecodePaddedRaw", shapes=_padded_shapes)
def decode_padded_raw(strings: Array, length: Array, *, out_type: DType, little_endian: bool) -> Array:
    size = length.item()
    if size <= 0:
        raise ExecutionError(f"fixed_length ({size}) must be greater than zero")
    rows.check_size(size * strings.size, "the padded strings")
    padded = strings.astype(f"S{size}").tobytes()
    return _numbers(padded, (*strings.shape, _count(size, out_type)), out_type, little_endian)


@host_op("EncodeBase64", shapes=same_shape)
def encode_base64(strings: Array, *, pad: bool) -> Array:
    encoded = map(base64.urlsafe_b64encode, rows.items(strings))
    return rows.shaped_like(strings, encoded if pad else (text.rstrip(b"=") for text in encoded))


@host_op("DecodeBase64", shapes=same_shape)
def decode_base64(strings: Array) -> Array:
    def decode(text: bytes) -> bytes:
        if len(text) % 4 == 0:
            text = text.removesuffix(b"=").removesuffix(b"=")
        if len(text) % 4 == 1:
            raise ExecutionError("Base64 string length cannot be 1 modulo 4.")
        standard = text.translate(_FROM_WEB_SAFE)
        if b"!" in standard:
            raise ExecutionError(
                "Invalid character found in base64. It takes the web-safe kind, with - and _."
            )
        return binascii.a2b_base64(standard + b"==")

    return rows.shaped_like(strings, map(decode, rows.items(strings)))


def _decompressed_shapes(strings: Value, *, compression_type: str) -> list[PartialShape]:
    if compression_type and compression_type not in _WINDOW_BITS:
        raise UnsupportedError(f"it reads the compression {compression_type!r}; only ZLIB and GZIP work")
    return [strings.shape]


@host_op("DecodeCompressed", shapes=_decompressed_shapes)
def decode_compressed(strings: Array, *, compression_type: str) -> Array:
    if not compression_type:
        return strings
    texts = rows.items(strings)
    limit = room = min(max(FREE_EXPANDED_BYTES, MAX_EXPANSION * sum(map(len, texts))), rows.MAX_MADE_BYTES)

    def expand(data: bytes) -> bytes:
        nonlocal room
        pieces, stream = [], zlib.decompressobj(_WINDOW_BITS[compression_type])
        for start in range(0, len(data), 2**14):  # in steps, which bound both the output and `unused_data`
            step = data[start : start + 2**14]
            while step and not (stream.eof and compression_type == "ZLIB"):
                if stream.eof:
                    stream = zlib.decompressobj(_WINDOW_BITS[compression_type])
                pieces.append(stream.decompress(step))
                step, room = stream.unused_data, room - len(pieces[-1])
                if room < 0:
                    raise LimitError(f"its strings expand to more than {limit:,} bytes")
        return b"".join(pieces)

    try:
        return rows.shaped_like(strings, map(expand, texts))
    except zlib.error as error:
        raise ExecutionError(f"a string is not {compression_type} data: {error}") from None


def _serialized_shapes(x: Value) -> list[PartialShape]:
    if x.dtype.kind == "opaque":
        raise UnsupportedError(f"a {x.dtype} cannot be serialized outside TensorFlow")
    return [()]


@host_op("SerializeTensor", shapes=_serialized_shapes)
def serialize_tensor(x: Array, *, T: DType) -> bytes:
    return tensors.from_array(x, T).SerializeToString()


def _parsed_shapes(serialized: Value, *, out_type: DType) -> list[PartialShape]:
    if out_type.kind == "opaque":
        raise UnsupportedError(f"a {out_type} cannot be parsed outside TensorFlow")
    return [None]


@host_op("ParseTensor", shapes=_parsed_shapes)
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    try:
        tensor = wire.parse(TensorProto, rows.scalar(serialized, "serialized"))
        if (found := dtypes.from_number(tensor.dtype)) is not out_type:
            raise ExecutionError(f"Type mismatch between parsed tensor ({found}) and dtype ({out_type})")
        return tensors.to_array(tensor)
    except FormatError as error:
        raise ExecutionError(f"Could not parse `serialized` as TensorProto: {error}") from None


@host_op("DecodeJSONExample", shapes=same_shape)
def decode_json_example(strings: Array) -> Array:
    """The same examples as TensorFlow's, though their features may be serialized in another order."""
    from google.protobuf import json_format

    try:
        examples = (json_format.Parse(text, Example()) for text in rows.items(strings))
        return rows.shaped_like(
            strings, (example.SerializeToString(deterministic=True) for example in examples)
        )
    except json_format.ParseError as error:
        raise ExecutionError(f"Error while parsing JSON: {error}") from None
