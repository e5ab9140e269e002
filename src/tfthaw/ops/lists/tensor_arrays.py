"""TF1's TensorArrays, in their three versions.

TensorFlow keeps the elements behind the handle, and orders reads and writes by a float, the flow.
Here the flow is the list itself, so loops and branches carry it like any other list.
"""

from dataclasses import dataclass, field, replace

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import Builder, current
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.list_steps import note_of
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.lists import list_access as access
from tfthaw.ops.registry import op

Sizes = tuple[int | None, ...] | None


@dataclass(eq=False)
class TensorArray:
    """What a handle holds while the graph is lowered."""

    origin: Value
    grows: bool
    _writes: dict[Value, list[tuple[Builder, Value]]] = field(default_factory=dict, repr=False)

    def contents(self, flow: Value) -> Value:
        """A flow also sees the writes that were made from it: control edges may order them first."""
        items = flow if flow.dtype is dtypes.variant else self.origin  # before V3, the first flow is a 0
        while writes := self._writes.get(items):
            if visible := [after for writer, after in writes if writer.encloses(current())]:
                items = visible[-1]
            elif any(current().encloses(writer) for writer, _ in writes):
                raise UnsupportedError("its flow leaves out writes that a loop or branch made to the array")
            else:
                break  # they are in another branch
        return items

    def changed(self, before: Value, after: Value) -> Value:
        if after is not before:
            self._writes.setdefault(before, []).append((current(), after))
        return after


def _versions(name: str) -> list[str]:
    return [f"TensorArray{name}{version}" for version in ("", "V2", "V3")]


def _open(handle: Value, flow: Value) -> tuple[TensorArray, Value]:
    array = resolve(handle, TensorArray)
    return array, array.contents(flow)


@op(*_versions(""), ignore=["clear_after_read", "tensor_array_name"])
def create(
    size: Value,
    *,
    dtype: DType,
    element_shape: Sizes,
    dynamic_size: bool,
    identical_element_shapes: bool = False,
    context: Context,
) -> list[Value]:
    hint = access.hint_from(element_shape)
    items = access.new(dtype, hint, size, writes_once=True, infers_shape=identical_element_shapes)
    items.note = replace(note_of(items), origin=items)
    return [ox.opaque(TensorArray(items, dynamic_size)), items][: len(context.output_dtypes)]


@op(*_versions("Write"))
def write(handle: Value, index: Value, item: Value, flow: Value) -> Value:
    array, items = _open(handle, flow)
    return array.changed(items, access.set_item(items, index, item, grows=array.grows))


@op(*_versions("Scatter"))
def scatter(handle: Value, indices: Value | None, tensor: Value, flow: Value) -> Value:
    array, items = _open(handle, flow)
    return array.changed(items, access.scatter(items, indices, tensor, grows=array.grows))


@op("TensorArrayUnpack")
def unpack(handle: Value, tensor: Value, flow: Value) -> Value:
    return scatter(handle, None, tensor, flow)


@op(*_versions("Split"))
def split(handle: Value, tensor: Value, lengths: Value, flow: Value) -> Value:
    array, items = _open(handle, flow)
    return array.changed(items, access.split(items, tensor, lengths, grows=array.grows))


@op(*_versions("Read"))
def read(handle: Value, index: Value, flow: Value, *, dtype: DType) -> Value:
    return access.get_item(_open(handle, flow)[1], index, access.hint_from(None), dtype)


@op(*_versions("Gather"))
def gather(handle: Value, indices: Value | None, flow: Value, *, dtype: DType, element_shape: Sizes) -> Value:
    return access.gather(_open(handle, flow)[1], indices, access.hint_from(element_shape), dtype)


@op("TensorArrayPack")
def pack(handle: Value, flow: Value, *, dtype: DType, element_shape: Sizes) -> Value:
    return gather(handle, None, flow, dtype=dtype, element_shape=element_shape)


@op(*_versions("Concat"))
def concat(handle: Value, flow: Value, *, dtype: DType, element_shape_except0: Sizes) -> list[Value]:
    hint = access.hint_from(None if element_shape_except0 is None else (None, *element_shape_except0))
    return access.concat(_open(handle, flow)[1], hint, ox.vector(), dtype)


@op(*_versions("Size"))
def size(handle: Value, flow: Value) -> Value:
    return access.length(_open(handle, flow)[1])


@op(*_versions("Close"), "StackClose", "StackCloseV2")
def close(handle: Value) -> None:
    return None
