"""TensorFlow.js's weights, and its graphs. Its layers models are Keras's JSON."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from google.protobuf import json_format

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import FormatError
from tfthaw.formats.keras.tfjs_ops import spell_out
from tfthaw.formats.strings import object_array
from tfthaw.formats.tensors import from_array
from tfthaw.proto import GraphDef, MetaGraphDef, NodeDef

_LENGTH_BYTES = 4  # before each string


def read_weights(manifest: list[dict[str, Any]], read_shard: Callable[[str], bytes]) -> dict[str, Array]:
    """Each group's weights lie end to end in its shards."""
    arrays = {}
    for group in manifest:
        data, offset = b"".join(map(read_shard, dict.fromkeys(group["paths"]))), 0
        for entry in group["weights"]:
            array, offset = _weight(entry, data, offset)
            array.flags.writeable = False
            arrays[str(entry["name"])] = array
        if offset != len(data):
            raise FormatError(
                f"its shards have {len(data):,} bytes, where it lists {offset:,}. Copy them again"
            )
    return arrays


def _weight(entry: dict[str, Any], data: bytes, offset: int) -> tuple[Array, int]:
    shape, scaling = [int(size) for size in entry["shape"]], entry.get("quantization") or {}
    dtype, stored = (dtypes.from_name(source.get("dtype", "float32")) for source in (entry, scaling or entry))
    count = math.prod(shape)
    if min(shape, default=0) < 0 or offset + count * (stored.itemsize or _LENGTH_BYTES) > len(data):
        raise FormatError(f"its shards end before the weight {entry['name']!r} does. Copy them again")
    if dtype is dtypes.string:
        strings = []
        for _ in range(count):
            start = offset + _LENGTH_BYTES
            offset = start + int.from_bytes(data[offset:start], "little")
            strings.append(data[start:offset])
        return object_array(strings).reshape(shape), offset
    values = np.frombuffer(data, stored.numpy, count, offset).reshape(shape)
    end = offset + values.nbytes
    if "scale" in scaling:
        values = values * float(scaling["scale"]) + float(scaling["min"])
        values = np.floor(values + 0.5) if dtype.is_integer else values
    return np.require(values, dtype.numpy, "A"), end


def read_graph(document: dict[str, Any], weights: Mapping[str, Array]) -> MetaGraphDef:
    """The graph with its constants filled in, its signature, and the nodes that set up its tables."""
    meta_graph = MetaGraphDef(meta_info_def={"tags": ["serve"]})
    graph = _parsed(document["modelTopology"], meta_graph.graph_def)
    setup = _parsed(document.get("modelInitializer") or {}, GraphDef())
    for node in (
        *graph.node,
        *setup.node,
        *(node for item in graph.library.function for node in item.node_def),
    ):
        if node.op == "Const":
            _fill(node, weights)
    ranks = {name: array.ndim for name, array in weights.items()}
    spell_out(graph.node, ranks, is_function=False)
    for function in graph.library.function:
        spell_out(function.node_def, ranks, is_function=True)
    _add_setup(meta_graph, setup, document)
    if stated := document.get("signature") or (document.get("userDefinedMetadata") or {}).get("signature"):
        signature = _parsed(stated, meta_graph.signature_def["serving_default"])
        fed = {node.name for node in graph.node if node.op.startswith("Placeholder")}
        for key in [key for key, info in signature.inputs.items() if info.name.partition(":")[0] not in fed]:
            del signature.inputs[key]  # a table, or an input that was made a constant
    return meta_graph


def _parsed(document: Any, message: Any) -> Any:
    try:
        return json_format.ParseDict(_with_base64(document), message, ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise FormatError(f"its graph has a mistake: {str(error)[:200]}") from None


def _with_base64(item: Any, key: str = "") -> Any:
    """Early converters wrote the bytes of a string attribute as a list of numbers."""
    if isinstance(item, dict):
        return {name: _with_base64(value, name) for name, value in item.items()}
    if isinstance(item, list) and key == "s" and item and isinstance(item[0], int):
        return base64.b64encode(bytes(item)).decode()
    return [_with_base64(value, key) for value in item] if isinstance(item, list) else item


def _fill(node: NodeDef, weights: Mapping[str, Array]) -> None:
    """TensorFlow.js stores int64 as int32, and doubles as floats."""
    if node.name not in weights:
        raise FormatError(f"its manifest lacks the constant {node.name!r}")
    dtype = dtypes.from_number(node.attr["dtype"].type)
    node.attr["value"].tensor.CopyFrom(from_array(weights[node.name], dtype))


def _add_setup(meta_graph: MetaGraphDef, setup: GraphDef, document: dict[str, Any]) -> None:
    """The two graphs share a table by its node's name, or in later files by a number in their signatures."""
    graph, outputs = meta_graph.graph_def, (document.get("initializerSignature") or {}).get("outputs", {})
    tables = {info.get("resourceId"): info["name"] for info in outputs.values()}
    prefix = "initializer/" * bool(tables)
    nodes = {node.name: node for node in graph.node}
    for info in (document.get("signature") or {}).get("inputs", {}).values():
        if "resourceId" in info:
            node = nodes[info["name"].partition(":")[0]]
            node.CopyFrom(NodeDef(name=node.name, op="Identity", input=[prefix + tables[info["resourceId"]]]))
            node.attr["T"].type = dtypes.resource.number
    for node in setup.node:
        if node.op.startswith(("LookupTableImport", "InitializeTable")):
            meta_graph.collection_def["table_initializer"].node_list.value.append(prefix + node.name)
        node.name = prefix + node.name
        node.input[:] = [f"^{prefix}{edge[1:]}" if edge[0] == "^" else prefix + edge for edge in node.input]
        if node.name not in nodes:
            graph.node.append(node)
