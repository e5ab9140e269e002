"""Fuzz targets for the checkpoint parsers. An input is a list of fields, around which sound checksums go."""

import struct
from contextlib import suppress

import numpy as np

from tfthaw import ObjectGraphBuilder, TfthawError, dtypes, load_checkpoint, save_checkpoint
from tfthaw.formats import tensors, wire
from tfthaw.formats.ckpt import iterators, objects, slices, table
from tfthaw.formats.ckpt.overlay import Overlay
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY
from tfthaw.formats.strings import object_array
from tfthaw.proto import IteratorStateMetadata, SavedTensorSlices, TensorProto, VariantTensorDataProto

VALUES = {
    "f": np.arange(6, dtype=np.float32).reshape(2, 3),
    "h": np.float16([1, 2]),
    "c": np.complex64([1j]),
    "t": np.array(b"text", object),
    "i": np.array(7),
    "s": np.array([b"", b"ab", b"c" * 130], object),
    "v": object_array([VariantTensorDataProto(type_name="t", metadata=b"m")]),
}


def sealed(block, compression=0):
    block += bytes([compression])
    return block + struct.pack("<I", wire.masked(wire.crc32c(block)))


def block_of(*entries):
    """Entries are (shared, key, value)."""
    sizes = (b"".join(map(wire.pack_varint, (n, len(k), len(v)))) + k + v for n, k, v in entries)
    return b"".join(sizes) + struct.pack("<II", 0, 1)


def handle(offset, size):
    return wire.pack_varint(offset) + wire.pack_varint(size)


def table_of(block, compression=0, index=None):
    """A table file, with sound checksums, around one data block."""
    index = block_of((0, b"\xff", handle(0, len(block)))) if index is None else index
    start = sealed(block, compression) + sealed(block_of())
    footer = handle(len(block) + 5, 8) + handle(len(start), len(index))
    return start + sealed(index) + footer.ljust(40, b"\0") + table.MAGIC


def table_items(file):
    return table.Table(lambda offset, size: file[offset : offset + size], len(file)).items()


def fuzz_table(fields, folder):
    block, compression, index, *_ = *fields, b"", None
    items = table_items(table_of(block, len(compression) % 3, index or None))
    assert list(items) == sorted(items)
    assert table_items(table.build_table(items.items())) == items


def table_seeds(folder):
    block = block_of((0, b"", b"head"), (0, b"ab", b"1" * 200), (1, b"c", b""))
    index = block_of((0, b"b", handle(0, len(block))))
    return [[block], [wire.snappy(block), b"x"], [block, b"", index]]


def read_all(checkpoint):
    checkpoint.problems()
    for key in checkpoint:
        with suppress(TfthawError):
            info, array, view = checkpoint.info(key), checkpoint[key], checkpoint.view(key)
            assert array.shape == view.shape == info.shape
            assert info[:2] != ("string", ()) or checkpoint.read_string(key) == array.item()
            assert array.dtype == view.dtype == dtypes.from_name(info.dtype).numpy


def as_table(fields):
    return table.build_table(dict(zip(fields[::2], fields[1::2], strict=False)).items())


def fuzz_bundle(fields, folder):
    (folder / "b.data-00000-of-00001").write_bytes(fields[0])
    (folder / "b.index").write_bytes(as_table(fields[1:]))
    read_all(load_checkpoint(folder / "b", verify=False))


def bundle_seeds(folder):
    seeds = []
    for key, value in VALUES.items():
        for partitions in (None, {key: value.shape}):
            save_checkpoint(folder / "seed", {key: value, "z": 1}, partitions=partitions, overwrite=True)
            items = table_items((folder / "seed.index").read_bytes()).items()
            seeds.append([(folder / "seed.data-00000-of-00001").read_bytes(), *(x for i in items for x in i)])
    return seeds


def fuzz_v1(fields, folder):
    (folder / "v1").write_bytes(as_table(fields))
    read_all(load_checkpoint(folder / "v1"))


def v1_seeds(folder):
    seeds = []
    for key, value in VALUES.items():
        listing, fields = SavedTensorSlices(), []
        dtype = tensors.as_tensor(value)[1].number
        meta = listing.meta.tensor.add(name=key, shape=tensors.from_shape(value.shape), type=dtype)
        for index in np.ndindex(value.shape):
            meta.slice.append(slices.from_extents([(start, 1) for start in index]))
            data = {"data": tensors.from_array(value[*index, ...], listed=True)}
            fields += slices.slice_key(key, meta.slice[-1]), SavedTensorSlices(data=data).SerializeToString()
        seeds.append([b"", listing.SerializeToString(), *fields])
    return seeds


def in_memory(values):
    checkpoint = Overlay(None, {}, values)
    checkpoint.prefix = "memory"
    checkpoint.read_string = lambda key: checkpoint[key].item()
    return checkpoint


def fuzz_iterator(fields, folder):
    variants = object_array([wire.parse(VariantTensorDataProto, field) for field in fields])
    for stored in (variants, variants[0, ...]):
        with suppress(TfthawError):
            for state in iterators.read_iterators(in_memory({"it": stored})).values():
                again = iterators.read_iterators(in_memory(state.replace(state).tensors()))
                assert list(again["it"]) == list(state)


def iterator_seeds(folder):
    listed = [tensors.from_array(value, listed=True) for value in VALUES.values()]
    packed = iterators._compress([tensors.as_tensor(value) for value in VALUES.values()])
    compressed = VariantTensorDataProto(type_name="tensorflow.data.CompressedElement", metadata=packed)
    names = "@@".join(["", *VALUES]).encode()
    layouts = [
        (IteratorStateMetadata(keys=list(VALUES)).SerializeToString(), listed),
        (names, listed),
        (b"Iterator::Range" + names, [tensors.from_array(compressed)]),
    ]
    return [
        [VariantTensorDataProto(type_name="tensorflow::Iterator", metadata=m, tensors=t).SerializeToString()]
        for m, t in layouts
    ]


def fuzz_objects(fields, folder):
    keys = {field.decode(errors="surrogateescape"): 1 for field in fields[1:]}
    graph = objects.ObjectGraph(in_memory({**keys, OBJECT_GRAPH_KEY: fields[0]}))
    graph.problems()
    assert all(graph[node.path] is node for node in graph if node.path is not None)
    rebuilt = graph.to_builder().build()
    assert len(objects.ObjectGraph(in_memory(dict(rebuilt)))) <= len(graph)


def objects_seeds(folder):
    shared = np.zeros(1)
    builder = ObjectGraphBuilder({"a": [shared, {"b.c": shared}], "o": {}}).link("a/2", "a")
    built = builder.add_slot("o", "a/0", "m", 1.0).build()
    return [[built[OBJECT_GRAPH_KEY].item(), *map(str.encode, built)]]


def fuzz_tensor(fields, folder):
    tensor = wire.parse(TensorProto, fields[0])
    array = tensors.to_array(tensor)
    assert array.shape == tuple(dim.size for dim in tensor.tensor_shape.dim)
    assert array.dtype == dtypes.from_number(tensor.dtype).numpy


def tensor_seeds(folder):
    protos = [
        tensors.from_array(value, listed=listed) for value in VALUES.values() for listed in (False, True)
    ]
    protos.append(TensorProto(dtype=7, tensor_shape=tensors.from_shape([2]), tensor_content=b"\1\2abc"))
    return [[proto.SerializeToString()] for proto in protos]
