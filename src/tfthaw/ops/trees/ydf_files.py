"""Reads the files of a TF-DF or YDF model: its headers, and the nodes of its trees."""

import struct
import zlib
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import LimitError, UnsupportedError
from tfthaw.formats.wire import Damage
from tfthaw.ops.trees.forest import Trees
from tfthaw.ops.trees.message_arrays import PADDING, Spans
from tfthaw.ops.trees.records import split_records
from tfthaw.ops.trees.schemas import expect, parse

Read = Callable[[str], bytes]  # by a file's name without the model's prefix

MAX_NODE_BYTES = 2**32  # once expanded
MAX_NODE_EXPANSION = 100
MAX_NODE_FILES = 10_000
MAX_CATEGORIES = 2**24 - 2  # float32 holds each, with the codes that are added to it

_KINDS = {b"RANDOM_FOREST": "RandomForest", b"GRADIENT_BOOSTED_TREES": "BoostedTrees"}
_SHARD_HEADER = struct.Struct("<2sHB3x")
_GZIP = 1


class Task(IntEnum):
    CLASSIFICATION = 1
    REGRESSION = 2
    RANKING = 3
    CATEGORICAL_UPLIFT = 4
    NUMERICAL_UPLIFT = 5
    SURVIVAL_ANALYSIS = 7


class Bank(IntEnum):
    """The op's input that holds a feature."""

    NUMBER = 0
    BOOLEAN = 1
    CATEGORY = 2
    SET = 3


_BANKS = {1: Bank.NUMBER, 9: Bank.NUMBER, 7: Bank.BOOLEAN, 4: Bank.CATEGORY, 5: Bank.SET}  # by column type


class Headers(NamedTuple):
    model: Any
    columns: Any  # all that the training data had
    forest: Any
    banks: dict[int, Bank]  # of the input features, by column

    @property
    def is_boosted(self) -> bool:
        return bool(self.forest.DESCRIPTOR.name == "BoostedTrees")


def read_headers(read: Read) -> Headers:
    model, columns = parse("Header", read("header.pb")), parse("DataSpec", read("data_spec.pb")).columns
    if model.name not in _KINDS:
        raise UnsupportedError(
            f"its model is a {model.name.decode(errors='replace')!r}, and tfthaw runs only random forests "
            "and gradient boosted trees"
        )
    if model.task not in set(Task):
        raise UnsupportedError(f"its model has the unknown task {model.task}")
    if model.postprocessors:
        raise UnsupportedError("its model calibrates or otherwise processes its predictions")
    expect(all(0 <= n < len(columns) for n in (model.label, *model.features)), "a column does not exist")
    expect(len(set(model.features)) == len(model.features), "a feature is listed twice")
    for number in model.features:
        if columns[number].type not in _BANKS:
            name = columns[number].name.decode(errors="replace")
            raise UnsupportedError(f"its feature {name!r} is of a type that the op has no input for")
    if not all(0 <= columns[n].categories.count <= MAX_CATEGORIES for n in (model.label, *model.features)):
        raise LimitError(f"one of its columns has more than {MAX_CATEGORIES:,} categories")
    forest = parse(_KINDS[model.name], read(f"{model.name.decode().lower()}_header.pb"))
    return Headers(model, columns, forest, {n: _BANKS[columns[n].type] for n in model.features})


def read_nodes(read: Read, forest: Any) -> Spans:
    if not forest.node_format.startswith(b"BLOB_SEQUENCE"):
        name = forest.node_format.decode(errors="replace")
        raise UnsupportedError(f"its nodes are stored as {name!r}, and tfthaw reads only BLOB_SEQUENCE")
    expect(0 <= forest.shards <= MAX_NODE_FILES, f"it claims {forest.shards:,} files of nodes")
    parts, room = [], MAX_NODE_BYTES
    for shard in range(forest.shards):
        parts.append(_records(read(f"nodes-{shard:05}-of-{forest.shards:05}"), room))
        if (room := room - len(parts[-1])) < 0:
            raise LimitError(f"its nodes take more than {MAX_NODE_BYTES:,} bytes")
    padded = b"".join([*parts, PADDING])
    parts.clear()
    return split_records(padded)


def _records(shard: bytes, room: int) -> bytes | memoryview:
    expect(shard.startswith(b"BS") and len(shard) >= _SHARD_HEADER.size, "a file of nodes has no header")
    _, version, compression = _SHARD_HEADER.unpack_from(shard)
    if version > 1 or compression > _GZIP:
        raise UnsupportedError(f"its nodes are in version {version} of their format, or compressed otherwise")
    body = memoryview(shard)[_SHARD_HEADER.size :]
    if (version, compression) != (1, _GZIP):
        return body
    stream = zlib.decompressobj(zlib.MAX_WBITS + 16)
    limit = min(room, MAX_NODE_EXPANSION * len(shard))
    try:
        records = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise Damage(f"its nodes cannot be expanded ({error})") from None
    if len(records) > limit:
        raise LimitError(f"a file of its nodes expands to more than {limit:,} bytes")
    expect(stream.eof, "its compressed nodes are cut short")
    return records


def link(is_split: Array, count: int) -> tuple[Trees, Array]:
    """The trees and their numbers of leaves, from nodes that each come before their two subtrees."""
    # A subtree has one leaf more than it has splits. So the balance of the two falls to a new low where a
    # tree ends, and is first back at a split's own value where that split's second subtree starts.
    balance = np.concatenate([[0], np.where(is_split, 1, -1).cumsum()])
    bounds = np.flatnonzero(np.diff(np.minimum.accumulate(balance), prepend=1))
    expect(len(bounds) == count + 1 and bounds[-1] == len(is_split), f"its nodes do not form {count:,} trees")
    order = np.argsort(balance[:-1], kind="stable")
    second = np.zeros(len(is_split), np.int64)
    second[order[:-1]] = order[1:]
    numbers, splits = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum()), is_split.nonzero()[0]
    children = np.stack([numbers[splits + 1], numbers[second[splits]]], 1)
    return Trees(numbers[bounds[:-1]], children), (np.diff(bounds) + 1) // 2
