"""Saved positions of tf.data iterators, in each layout that TensorFlow has used."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, InputError, MissingKeyError, UnsupportedError
from tfthaw.formats.ckpt.reader import StoredTensors
from tfthaw.formats.shapes import checked_shape, from_shape
from tfthaw.formats.strings import object_array, split
from tfthaw.formats.tensors import as_tensor, from_array, from_content, raw_bytes, to_array
from tfthaw.formats.wire import Bytes, Damage, parse, snappy, unsnappy
from tfthaw.proto import CompressedElement, IteratorStateMetadata, TensorProto, VariantTensorDataProto
from tfthaw.proto.methods import copy
from tfthaw.wording import listed

#: 1.4 made a checkpoint of the pieces. 1.5 to 1.13 list their keys in a message, and 1.14 to 2.1 in text.
#: From 2.2 on there is a component for each stage of the pipeline.
Layout: TypeAlias = Literal["bundle", "metadata", "delimited", "components"]
Tensor: TypeAlias = tuple[Array, DType]

_ITERATOR_TYPE = "tensorflow::Iterator"
_COMPRESSED_TYPE = "tensorflow.data.CompressedElement"
_DELIMITER = "@@"
_FULL_NAME_MARK = "60d899aa0d8ce4351e7c3b419e92d25b|"
_BUNDLE_KEY = "Iterator"


@dataclass(frozen=True, eq=False, repr=False)
class Component:
    """One variant of a state: a pipeline stage, a buffered element, or in old layouts all."""

    name: str | None
    #: Each value with its dtype, under its key as stored and in stored order.
    entries: Mapping[str, Tensor]
    message: VariantTensorDataProto | None = None
    compressed: bool = False
    version: str | None = None

    def full_name(self, key: str) -> str:
        if self.name is None or key.startswith(_FULL_NAME_MARK):
            return key.removeprefix(_FULL_NAME_MARK)
        return f"{self.name}:{key}"

    def with_values(self, changes: Mapping[str, Tensor]) -> Component:
        entries = {**self.entries, **changes}
        if self.message is None:
            return replace(self, entries=entries)
        message = copy(self.message)
        if self.compressed:
            message.tensors[0].variant_val[0].metadata = _compress(list(entries.values()))
        else:
            for key, tensor in zip(entries, message.tensors, strict=True):
                if key in changes:
                    tensor.CopyFrom(from_array(*changes[key], listed=True))
        return replace(self, entries=entries, message=message)

    def __repr__(self) -> str:
        return f"<Component {self.name!r}: {len(self.entries)} values>"


class IteratorState(Mapping[str, Array]):
    """The values of one saved iterator, named `STAGES:field` in every layout. It never changes.

    The end of a name will do if only one has it: `state["Range:next"]`.
    """

    def __init__(self, key: str, layout: Layout, components: Sequence[Component]) -> None:
        self.key = key
        self.layout = layout
        self.components = tuple(components)
        self._places = {part.full_name(key): (part, key) for part in components for key in part.entries}

    def replace(self, changes: Mapping[str, object]) -> IteratorState:
        """A state with other values. Each keeps its dtype."""
        changed: dict[Component, dict[str, Tensor]] = {}
        for name, value in changes.items():
            component, key = self._place(name)
            old, dtype = component.entries[key]
            try:
                array, _ = as_tensor(value, dtype)
            except InputError as error:
                raise InputError(f"Cannot set {name!r}: {error}") from None
            if array.ndim != old.ndim:  # TensorFlow would abort the process
                raise InputError(f"Cannot set {name!r}: it has {old.ndim} axes, and the value {array.ndim}")
            changed.setdefault(component, {})[key] = _frozen(array.copy(), dtype)
        parts = [part.with_values(changed[part]) if part in changed else part for part in self.components]
        return IteratorState(self.key, self.layout, parts)

    def without_prefetched(self) -> IteratorState:
        """A state whose prefetch buffers are empty, so that the next element comes from the stages before."""
        sizes = [name for name in self if name.endswith("::Prefetch:buffer_size")]
        return self.replace(dict.fromkeys(sizes, 0))

    def tensors(self) -> dict[str, Array]:
        """The checkpoint's tensors that hold this state, in its own layout."""
        if self.layout == "bundle":
            return dict(self)
        variants = object_array([component.message for component in self.components])
        return {self.key: variants if self.layout == "components" else variants.reshape(())}

    def _place(self, name: str) -> tuple[Component, str]:
        if name in self._places:
            return self._places[name]
        matches = [full for full in self._places if full.endswith(f":{name}")]
        if len(matches) == 1:
            return self._places[matches[0]]
        choices = listed(matches or self._places, 20)
        raise MissingKeyError(
            f"{self.key!r} has {len(matches) or 'no'} values called {name!r}. Choose from: {choices}"
        )

    def __getitem__(self, name: str) -> Array:
        component, key = self._place(name)
        return component.entries[key][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __repr__(self) -> str:
        return f"<IteratorState {self.key!r}: {len(self):,} values, {self.layout} layout>"


def read_iterators(checkpoint: StoredTensors) -> Mapping[str, IteratorState]:
    if checkpoint and all(key.startswith(("Iterator:", "_DATASET_GRAPH")) for key in checkpoint):
        stored = {key: dtypes.from_name(checkpoint.info(key).dtype) for key in checkpoint}
        if dtypes.variant not in stored.values():
            entries = {key: _frozen(checkpoint[key], dtype) for key, dtype in stored.items()}
            return {_BUNDLE_KEY: IteratorState(_BUNDLE_KEY, "bundle", [Component(None, entries)])}
    found = {}
    for key in checkpoint:
        if checkpoint.info(key).dtype != "variant":
            continue
        variants = checkpoint[key]
        if variants.size and all(variant.type_name == _ITERATOR_TYPE for variant in variants.flat):
            try:
                found[key] = _decode_state(key, variants)
            except FormatError as error:
                raise Damage(error).within(checkpoint.prefix, f"the iterator {key!r}") from None
    return found


def _decode_state(key: str, variants: Array) -> IteratorState:
    if variants.ndim > 1:
        raise Damage(f"it has {variants.ndim} axes")
    layout: Layout = "components"
    if variants.ndim == 0:
        layout = "delimited" if variants.item().metadata.startswith(_DELIMITER.encode()) else "metadata"
    return IteratorState(key, layout, [_decode_component(variant, layout) for variant in variants.flat])


def _decode_component(message: VariantTensorDataProto, layout: Layout) -> Component:
    name = version = None
    if layout == "metadata":
        metadata = parse(IteratorStateMetadata, message.metadata)
        version, keys = metadata.version, list(metadata.keys)
    else:
        first, *keys = message.metadata.decode(errors="surrogateescape").split(_DELIMITER)
        name = first if layout == "components" else None
    inner = message.tensors[0].variant_val[:] if len(message.tensors) == 1 else []
    compressed = layout == "components" and len(inner) == 1 and inner[0].type_name == _COMPRESSED_TYPE
    values = _decompress(inner[0].metadata) if compressed else list(map(_decode_tensor, message.tensors))
    if not len(keys) == len(set(keys)) == len(values):
        raise Damage(f"{len(set(keys))} different keys name {len(values)} values")
    return Component(name, dict(zip(keys, values, strict=True)), message, compressed, version)


def _decode_tensor(tensor: TensorProto) -> Tensor:
    # TensorFlow lists every value here. A short list would let a small file take any amount of memory.
    if prod(checked_shape(tensor.tensor_shape)) > tensor.ByteSize():
        raise Damage("a tensor has fewer values than its shape needs")
    return _frozen(to_array(tensor), dtypes.from_number(tensor.dtype))


def _frozen(array: Array, dtype: DType) -> Tensor:
    """Writing into a value would not change the stored form, so it must fail."""
    array.flags.writeable = False
    return array, dtype


def _decompress(data: bytes) -> list[Tensor]:
    element = parse(CompressedElement, data)
    if element.version:
        raise UnsupportedError("An iterator is compressed in a newer way than tfthaw knows. Upgrade tfthaw.")
    sizes = [size for part in element.component_metadata for size in part.uncompressed_bytes]
    pieces = iter(split(unsnappy(element.data), 0, np.array(sizes, np.uint64)))
    values = []
    for part in element.component_metadata:
        dtype, shape = dtypes.from_number(part.dtype), checked_shape(part.tensor_shape)
        own = list(islice(pieces, len(part.uncompressed_bytes)))
        if dtype.itemsize:
            values.append(_frozen(from_content(b"".join(own), dtype, prod(shape)).reshape(shape), dtype))
        elif dtype is not dtypes.string:
            values.append(_decode_tensor(parse(TensorProto, b"".join(own))))
        elif len(own) == prod(shape):
            values.append(_frozen(object_array(own).reshape(shape), dtype))
        else:
            raise Damage(f"a tensor of the shape {list(shape)} has {len(own)} strings")
    return values


def _compress(values: list[Tensor]) -> bytes:
    element = CompressedElement()
    pieces: list[Bytes] = []
    for array, dtype in values:
        own: list[Bytes]
        if dtype.itemsize:
            own = [raw_bytes(array)]
        elif dtype is dtypes.string:
            own = array.ravel().tolist()
        else:
            own = [from_array(array, dtype).SerializeToString()]
        element.component_metadata.add(
            dtype=dtype.number, tensor_shape=from_shape(array.shape), uncompressed_bytes=map(len, own)
        )
        pieces += own
    element.data = snappy(b"".join(pieces))
    return element.SerializeToString()
