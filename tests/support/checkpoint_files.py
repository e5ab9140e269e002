"""Checkpoints for tests: sample tensors, TensorFlow's reading and writing, and files put together by hand."""

from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from tfthaw import dtypes
from tfthaw.formats.ckpt.table import build_table
from tfthaw.formats.strings import object_array
from tfthaw.formats.tensors import from_shape
from tfthaw.formats.wire import crc32c, masked
from tfthaw.proto import BundleEntryProto, BundleHeaderProto

PLAIN = [d for d in dtypes.ALL if d.kind != "opaque" and d not in dtypes.NARROW + dtypes.QUANTIZED]


def sample(dtype, shape, seed=0):
    """Random bits, so floats include NaN, infinities and denormals."""
    random = np.random.default_rng(seed)
    count = int(np.prod(shape, dtype=int))
    if dtype is dtypes.string:
        return object_array([random.bytes(random.choice([0, 1, 5, 200])) for _ in range(count)]).reshape(
            shape
        )
    top = 2 if dtype is dtypes.bool_ else 4 if dtype in dtypes.NARROW else 256
    return random.integers(0, top, count * dtype.itemsize, np.uint8).view(dtype.numpy).reshape(shape)


shapes = st.lists(st.integers(0, 5), max_size=3).map(tuple)
arrays = st.builds(sample, st.sampled_from(PLAIN), shapes, st.integers(0, 99))
mappings = st.dictionaries(st.text("ab/.é \n", min_size=1, max_size=6), arrays, min_size=1, max_size=6)


def content(array):
    """All that makes two tensors the same, in a form that == can compare."""
    array = np.asarray(array, object) if isinstance(array, bytes) else np.asarray(array)
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def contents(mapping):
    return {key: content(value) for key, value in mapping.items()}


def read_with_tensorflow(prefix):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(prefix))
    return {key: content(reader.get_tensor(key)) for key in reader.get_variable_to_shape_map()}


def write_with_tensorflow(prefix, tensors, version=2):
    import tensorflow as tf

    names, values = (
        list(tensors),
        [tf.constant(value, tf.as_dtype(value.dtype)) for value in tensors.values()],
    )
    if version == 2:
        whole = [""] * len(names)
        tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=whole, tensors=values)
    else:
        tf.raw_ops.Save(filename=str(prefix), tensor_names=names, data=values)
    return prefix


def entry(dtype, shape, data=b"", **fields):
    """An index entry for `data`, with any field overridden."""
    fields = {"size": len(data), "crc32c": masked(crc32c(data)), **fields}
    return BundleEntryProto(dtype=dtype.number, shape=from_shape(shape), **fields).SerializeToString()


def write_by_hand(prefix, entries, data=b"", **header):
    header = BundleHeaderProto(**{"num_shards": 1, **header}).SerializeToString()
    Path(f"{prefix}.index").write_bytes(build_table({b"": header, **entries}.items()))
    Path(f"{prefix}.data-00000-of-00001").write_bytes(data)
    return prefix
