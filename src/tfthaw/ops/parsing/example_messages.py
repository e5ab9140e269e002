"""Reads serialized examples one by one, with the protobuf library. It takes every valid encoding."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.ops.parsing.columns import ABSENT, LIST_FIELDS, Column, FeatureSpec
from tfthaw.proto import Feature
from tfthaw.proto.pool import POOL

_LONG_LIST = 64  # numbers; protobuf hands NumPy all of a list at once

Features = dict[bytes, Any]  # Feature or FeatureList messages, by name


def _message_classes() -> dict[str, Any]:
    """Examples whose maps are declared as one entry, so that all entries merge into two parallel lists.

    That is faster to read than a map, and allows names that are not UTF-8.
    """
    file = FileDescriptorProto(name="flat.proto", package="tfthaw", dependency=[Feature.DESCRIPTOR.file.name])

    def add(name: str, label: Any, **fields: str) -> None:
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            typed: dict[str, Any] = {"type_name": kind} if kind else {"type": Field.TYPE_BYTES}
            message.field.add(name=field, number=number, label=label, **typed)

    for kind in ("Feature", "FeatureList"):
        add(f"{kind}Entries", Field.LABEL_REPEATED, keys="", values=f".tensorflow.{kind}")
        add(f"{kind}Map", Field.LABEL_OPTIONAL, entries=f".tfthaw.{kind}Entries")
    add("Example", Field.LABEL_OPTIONAL, context=".tfthaw.FeatureMap")
    add("SequenceExample", Field.LABEL_OPTIONAL, context=".tfthaw.FeatureMap", lists=".tfthaw.FeatureListMap")
    descriptors = POOL.AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: GetMessageClass(descriptor) for name, descriptor in descriptors.items()}


_CLASSES = _message_classes()


def _decode(kind: str, records: Iterable[bytes], fields: Sequence[str]) -> list[list[Features]]:
    parse = _CLASSES[kind].FromString
    maps: list[list[Features]] = [[] for _ in fields]
    for index, record in enumerate(records):
        try:
            message = parse(record)
            for field, found in zip(fields, maps, strict=True):
                entries = getattr(message, field).entries
                found.append(dict(zip(entries.keys[:], entries.values[:], strict=True)))
        except (DecodeError, ValueError):
            raise ExecutionError(
                f"Could not parse example input {index}: {record[:40]!r} is not a serialized tf.train.{kind}"
            ) from None
    return maps


def _column(spec: FeatureSpec, features: list[Any], unit: str = "Index") -> Column:
    field, numpy = LIST_FIELDS[spec.dtype], spec.dtype.numpy
    values: list[Any] = []
    long_lists: list[Array] = []
    lengths = []
    for feature in features:
        listed: Any = () if feature is None else getattr(feature, field).value
        if count := len(listed):
            lengths.append(count)
            if count == 1:
                values.append(listed[0])
            elif count < _LONG_LIST or numpy.hasobject:
                values += listed[:]
            else:
                long_lists += np.array(values, numpy), np.array(listed, numpy)
                values = []
        elif feature is None or (kind := feature.WhichOneof("kind")) is None:
            lengths.append(ABSENT)
        elif kind == field:
            lengths.append(0)
        else:
            raise ExecutionError(
                f"Key: {spec.name}, {unit}: {len(lengths)}. Data types don't match: "
                f"the example has a {kind}, but the model reads a {field}"
            )
    is_even = lengths and lengths.count(lengths[0]) == len(lengths)
    array = np.fromiter(values, numpy, len(values))
    if long_lists:
        array = np.concatenate([*long_lists, array])
    return Column(array, lengths[0] if is_even else np.array(lengths, np.int64))


def read_examples(records: list[bytes], specs: dict[bytes, FeatureSpec]) -> list[Column]:
    (examples,) = _decode("Example", records, ["context"])
    return [_column(spec, [example.get(key) for example in examples]) for key, spec in specs.items()]


def read_sequence_examples(records: list[bytes], specs: Sequence[FeatureSpec]) -> list[Column]:
    contexts, lists = _decode("SequenceExample", records, ["context", "lists"])
    columns = []
    for spec in specs:
        key = spec.key
        if spec.in_sequence:
            steps = [example[key].feature[:] if key in example else None for example in lists]
            values, lengths, _ = _column(spec, [step for row in steps for step in row or ()], unit="Step")
            counts = np.array([ABSENT if row is None else len(row) for row in steps], np.int64)
            columns.append(Column(values, lengths, counts))
        else:
            columns.append(_column(spec, [example.get(key) for example in contexts]))
    return columns
