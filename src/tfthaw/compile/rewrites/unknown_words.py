"""A vocabulary with buckets for unknown words hashes every word. Only the unknown ones need it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import expect, made_by, with_constant
from tfthaw.runtime.packed import Strings, takes_packed


def hash_unknown_words(node: Node) -> Value | None:
    """`where(ids != missing, ids, hash(words) + offset)`"""
    if node.op_type != "Where" or node.kernel:
        return None
    is_known, ids, shifted = node.operands()
    tested, missing = expect(with_constant(made_by(expect(made_by(is_known, "Not")).inputs[0], "Equal")))
    buckets, offset = expect(with_constant(made_by(shifted, "Add")))
    hashing = expect(buckets.producer)
    expect(
        hashing.op_type.startswith("StringToHashBucket")
        and tested is ids
        and missing.shape == offset.shape == ()
    )
    words = next(hashing.operands())
    expect(len(hashing.inputs) == 1 and words.shape == ids.shape is not None)

    def in_onnx(words: Value, ids: Value, missing: Value, offset: Value) -> Value:
        return ox.where(ox.equal(ids, missing), expect(hashing.export)(words) + offset, ids)

    kernel, inputs = partial(_on_host, expect(hashing.kernel)), [words, ids, missing, offset]
    outputs = [(ids.dtype, ids.shape)]
    current().source = hashing.source  # which a file that cannot hold the hash will blame
    return ox.host(kernel, inputs, outputs, name=hashing.op_type, export=in_onnx)[0]


@takes_packed
def _on_host(hashed: Callable[..., Any], words: Strings, ids: Array, missing: Array, offset: Array) -> Array:
    if not len(unknown := (ids == missing).ravel().nonzero()[0]):
        return ids
    filled = ids.flatten()
    filled[unknown] = hashed(words.ravel()[unknown]) + offset
    return filled.reshape(ids.shape)
