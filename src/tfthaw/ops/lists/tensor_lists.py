"""TensorList ops, which TF2 builds its TensorArrays from."""

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.list_steps import note_of
from tfthaw.ops.common.operands import row_count
from tfthaw.ops.lists import list_access as access
from tfthaw.ops.lists.list_access import unpack
from tfthaw.ops.registry import host_op, op, same_shape


def _empty(dtype: DType, hint: Value, capacity: Value | None = None) -> Value:
    return access.new(dtype, hint, ox.constant(0, dtypes.int32), capacity)


@op("EmptyTensorList")
def empty(hint: Value, capacity: Value, *, element_dtype: DType) -> Value:
    return _empty(element_dtype, hint, capacity)


@op("TensorListReserve")
def reserve(hint: Value, count: Value, *, element_dtype: DType) -> Value:
    return access.new(element_dtype, hint, count)


@op("TensorListFromTensor")
def from_tensor(tensor: Value, hint: Value) -> Value:
    return access.scatter(_empty(tensor.dtype, hint), None, tensor, grows=True)


@op("TensorListScatter", "TensorListScatterV2")
def scatter(tensor: Value, indices: Value, hint: Value, count: Value | None = None) -> Value:
    if count is None:
        return access.scatter(_empty(tensor.dtype, hint), indices, tensor, grows=True)
    fits = ox.equal(count, -1) | (indices < count)
    indices = ox.checked(indices, fits, "the indices {} do not fit a list of {} elements", indices, count)
    items = access.new(tensor.dtype, hint, ox.where(ox.equal(count, -1), 0, count))
    return access.scatter(items, indices, tensor, grows=True)


@op("TensorListScatterIntoExistingList")
def scatter_into(items: Value, tensor: Value, indices: Value) -> Value:
    return access.scatter(items, indices, tensor, grows=True)


@op("TensorListSplit")
def split(tensor: Value, hint: Value, lengths: Value) -> Value:
    return access.split(_empty(tensor.dtype, hint), tensor, lengths, grows=True)


@op("TensorListSetItem")
def set_item(items: Value, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool) -> Value:
    return access.set_item(items, index, item, grows=resize_if_index_out_of_bounds)


@op("TensorListGetItem")
def get_item(items: Value, index: Value, hint: Value, *, element_dtype: DType) -> Value:
    return access.get_item(items, index, hint, element_dtype)


@op("TensorListPushBack")
def push_back(items: Value, item: Value) -> Value:
    return access.set_item(items, None, item, grows=True)


@op("TensorListPopBack")
def pop_back(items: Value, hint: Value, *, element_dtype: DType) -> list[Value]:
    last = access.length(items) - 1
    return [access.resize(items, last), access.get_item(items, last, hint, element_dtype)]


@op("TensorListStack")
def stack(items: Value, hint: Value, *, element_dtype: DType, num_elements: int) -> Value:
    stacked = access.gather(items, None, hint, element_dtype)
    if num_elements == -1:
        return stacked
    count = access.length(items)
    message = f"it expects {num_elements} elements, but the list has {{}}"
    stacked = ox.checked(stacked, ox.equal(count, num_elements), message, count)
    return ox.with_shape(stacked, stacked.shape and (num_elements, *stacked.shape[1:]))


@op("TensorListGather")
def gather(items: Value, indices: Value, hint: Value, *, element_dtype: DType) -> Value:
    return access.gather(items, indices, hint, element_dtype)


@op("TensorListConcat")
def concat(
    items: Value, *, element_dtype: DType, element_shape: tuple[int | None, ...] | None
) -> list[Value]:
    return access.concat(items, access.hint_from(element_shape), ox.vector(), element_dtype)


@op("TensorListConcatV2")
def concat_v2(items: Value, hint: Value, first_sizes: Value, *, element_dtype: DType) -> list[Value]:
    return access.concat(items, hint, first_sizes, element_dtype)


op("TensorListResize")(access.resize)
op("TensorListLength")(access.length)


@op("TensorListElementShape")
def element_shape(items: Value, *, shape_type: DType) -> Value:
    def kernel(items: Array) -> Array:
        sizes = unpack(items).sizes
        return np.array(-1 if sizes is None else sizes)

    hint = note_of(items).hint
    return ox.host(kernel, [items], [(shape_type, None)])[0] if hint is None else ox.cast(hint, shape_type)


@host_op("TensorListConcatLists", shapes=same_shape)
def concat_lists(first: Array, second: Array, *, element_dtype: DType) -> Array:
    if first.shape != second.shape:
        raise ExecutionError(f"its inputs have the shapes {list(first.shape)} and {list(second.shape)}")
    result = np.empty(first.shape, object)
    for at in np.ndindex(first.shape):
        result[at] = unpack(first[(*at, ...)], element_dtype).joined(
            unpack(second[(*at, ...)], element_dtype)
        )
    return result


@host_op("TensorListPushBackBatch", shapes=same_shape)
def push_back_batch(batch: Array, tensor: Array, *, element_dtype: DType) -> Array:
    if batch.shape != (row_count(tensor, "tensor"),):
        raise ExecutionError(f"it has lists of shape {list(batch.shape)} for {len(tensor)} rows")
    result = np.empty(batch.shape, object)
    for row in range(len(batch)):
        result[row] = unpack(batch[row, ...], element_dtype).appended(tensor[row, ...])
    return result
