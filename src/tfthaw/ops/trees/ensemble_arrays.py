"""Reads a serialized ensemble of boosted trees into flat arrays."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tfthaw.dtypes import Array
from tfthaw.errors import FormatError

_LOWEST = np.iinfo(np.int32).min
# The fields that predictions need, numbered from 1. A list stands for a repeated field.
_MESSAGES: dict[str, dict[str, Any]] = {
    "Ensemble": {"trees": ["Tree"], "weights": [float]},
    "Tree": {"nodes": ["Node"]},
    "Node": {"leaf": "Leaf", "up_to": "Split", "equal_to": "Split"},
    "Leaf": {"vector": "Vector", "sparse_vector": "Vector", "scalar": float},
    "Vector": {"values": [float]},
    "Split": dict.fromkeys(("feature", "bucket", "left", "right", "dimension"), int),
}


class Forest(NamedTuple):
    """The nodes of all trees. A row goes left if its bucket in `column` lies from `low` to `high`."""

    roots: Array
    depth: int
    column: Array
    low: Array
    high: Array
    children: Array  # left and right in turn. A leaf leads to itself.
    logits: Array  # weighted


@cache
def _ensemble_class() -> Any:
    file = FileDescriptorProto(name="forest.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (key, kind) in enumerate(fields.items(), 1):
            is_list = isinstance(kind, list)
            label = Field.LABEL_REPEATED if is_list else Field.LABEL_OPTIONAL
            added, item = (
                message.field.add(name=key, number=number, label=label),
                kind[0] if is_list else kind,
            )
            if isinstance(item, str):
                added.type_name = item
            else:
                added.type = Field.TYPE_FLOAT if item is float else Field.TYPE_INT32
    described = DescriptorPool().AddSerializedFile(file.SerializeToString())
    return GetMessageClass(described.message_types_by_name["Ensemble"])


def _expect(condition: object, fault: str) -> None:
    if not condition:
        raise FormatError(f"its ensemble of trees is damaged: {fault}")


def read_forest(serialized: bytes, widths: Sequence[int], logit_count: int) -> Forest:
    """`widths` says how many columns each feature has."""
    try:
        ensemble = _ensemble_class().FromString(serialized)
    except DecodeError as error:
        raise FormatError(f"its ensemble of trees cannot be decoded: {error}") from error
    _expect(len(ensemble.weights) == len(ensemble.trees), "trees and weights differ in number")
    starts = [0, *accumulate(widths)]
    roots: list[int] = []
    rows: list[tuple[int, ...]] = []
    logits: dict[int, Array] = {}
    depths: dict[int, int] = {}
    for tree, weight in zip(ensemble.trees, ensemble.weights, strict=True):
        _expect(tree.nodes, "a tree has no nodes")
        roots.append(root := len(rows))
        for number, node in enumerate(tree.nodes):
            here = root + number
            if node.HasField("leaf"):
                values = node.leaf.vector.values if node.leaf.HasField("vector") else [node.leaf.scalar]
                _expect(
                    len(values) == logit_count or list(values) == [0], "a leaf has too many or few logits"
                )
                logits[here] = np.float32(weight) * np.array(values, np.float32)
                rows.append((0, 0, 0, here, here))
                continue
            split = node.up_to if node.HasField("up_to") else node.equal_to
            _expect(all(number < n < len(tree.nodes) for n in (split.left, split.right)), "it is no tree")
            _expect(
                0 <= split.feature < len(widths) and 0 <= split.dimension < widths[split.feature],
                "a split reads a feature that does not exist",
            )
            low = _LOWEST if node.HasField("up_to") else split.bucket
            children = root + split.left, root + split.right
            rows.append((starts[split.feature] + split.dimension, low, split.bucket, *children))
            depths.update({child: max(depths.get(child, 0), depths.get(here, 0) + 1) for child in children})
    table = np.array(rows, np.int32).reshape(-1, 5)
    values = np.zeros((len(rows), logit_count), np.float32)
    for here, leaf in logits.items():
        values[here] = leaf
    column, lows, highs = table[:, :3].T.copy()
    depth = max(depths.values(), default=0)
    return Forest(np.array(roots, np.int32), depth, column, lows, highs, table[:, 3:].flatten(), values)
