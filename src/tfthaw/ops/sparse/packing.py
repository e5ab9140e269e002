"""Ops that pack a sparse tensor into three strings or variants, and back."""

import itertools

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.formats import tensors, wire
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import row_of_each, unravel
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op
from tfthaw.ops.sparse.layout import Sparse, check_bounds, check_order, check_sparse, positions
from tfthaw.proto import TensorProto


def _serialize(part: Array) -> bytes:
    """A TensorProto that holds even strings in `tensor_content`: their lengths, and then their bytes."""
    tensor = tensors.from_array(part, dtypes.from_numpy(part.dtype))
    if strings := list(tensor.string_val):
        tensor.ClearField("string_val")
        tensor.tensor_content = b"".join([*(wire.pack_varint(len(item)) for item in strings), *strings])
    return tensor.SerializeToString()


def _pack(rows: list[Sparse], out_type: DType) -> Array:
    packed = np.empty((len(rows), 3), object)
    for row, parts in enumerate(rows):
        for column, part in enumerate(parts):
            packed[row, column] = _serialize(part) if out_type is dtypes.string else part
    return packed


@host_op("SerializeSparse", shapes=lambda *parts: [[3]])
def serialize_sparse(indices: Array, values: Array, shape: Array, *, out_type: DType) -> Array:
    check_sparse(indices, values, shape)
    return _pack([(indices, values, shape)], out_type).reshape(3)


@host_op("SerializeManySparse", shapes=lambda *parts: [[None, 3]])
def serialize_many_sparse(indices: Array, values: Array, shape: Array, *, out_type: DType) -> Array:
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise ExecutionError(f"its input must have rank 2 or more, not {len(shape)}")
    check_bounds(indices, shape)
    check_order(indices, positions(indices, shape))
    ends = np.searchsorted(indices[:, 0], np.arange(shape[0] + 1)).tolist()
    rows = [(indices[a:b, 1:], values[a:b], shape[1:]) for a, b in itertools.pairwise(ends)]
    return _pack(rows, out_type)


def _unpack(item: object, dtype: DType) -> Array:
    try:
        part = tensors.to_array(wire.parse(TensorProto, item)) if isinstance(item, bytes) else item
    except wire.Damage as error:
        raise ExecutionError("its input is not a serialized sparse tensor") from error
    if not isinstance(part, np.ndarray) or part.dtype != dtype.numpy:
        raise ExecutionError(f"a part of its input is not a tensor of {dtype}")
    return part


def _unpacked_shapes(packed: Value) -> list[PartialShape]:
    return [[None, None], [None], [None]]


@host_op("DeserializeSparse", "DeserializeManySparse", shapes=_unpacked_shapes)
def deserialize_sparse(packed: Array, *, dtype: DType, context: Context) -> Sparse:
    if packed.shape[-1:] != (3,) or not packed.size or ("Many" in context.op and packed.ndim != 2):
        raise ExecutionError(f"an input of shape {list(packed.shape)} does not hold sparse tensors")
    kinds = dtypes.int64, dtype, dtypes.int64
    rows = [tuple(map(_unpack, row, kinds)) for row in packed.reshape(-1, 3)]
    for parts in rows:
        check_sparse(*parts)
    indices, values, shapes = zip(*rows, strict=True)
    batch = np.array(packed.shape[:-1], np.int64)
    owners = row_of_each(np.array(list(map(len, values))))

    joined = np.column_stack([unravel(owners, packed.shape[:-1]), np.concatenate(indices)])
    return joined, np.concatenate(values), np.concatenate([batch, np.max(shapes, 0)])
