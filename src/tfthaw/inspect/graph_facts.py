"""What `diff` compares in a model, as texts by name. Equal texts mean an equal part."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache

from google.protobuf import text_format

from tfthaw.formats import storage
from tfthaw.formats.meta_graphs import functions_by_name
from tfthaw.graph.assets import Asset
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.signatures import TensorSpec
from tfthaw.graph.walks import bodies, constants, count_ops, full_name, function_references
from tfthaw.proto import AttrValue, GraphDef, NodeDef, TensorProto
from tfthaw.wording import describe_type

Facts = dict[str, dict[str, str]]  # name, then aspect

_SERIAL_NUMBER = re.compile(r"(.*?)(?:_(\d{1,18}))?", re.DOTALL)
_MAX_ATTR_BYTES = 60


def signature_facts(model: BoundModel) -> Facts:
    return {
        name: {
            **{f"input {key}": _spec(spec) for key, spec in signature.inputs.items()},
            **{f"output {key}": _spec(spec) for key, spec in signature.outputs.items()},
            **{
                f"default of {key}": _digest(tensor.SerializeToString())
                for key, tensor in sorted(signature.proto.defaults.items())
            },
            "method": signature.method_name,
        }
        for name, signature in model.signatures.items()
    }


def _spec(spec: TensorSpec) -> str:
    return f"{describe_type(spec.dtype, spec.shape, spec.kind)} at {', '.join(spec.names)}"


def op_facts(model: BoundModel) -> Facts:
    return {
        op: {"count": f"{count:,}"} for op, count in sorted(count_ops(model.meta_graph.graph_def).items())
    }


def asset_facts(model: BoundModel) -> Facts:
    return {asset.filename: {"content": _content(asset), "feeds": asset.tensor} for asset in model.assets}


def _content(asset: Asset) -> str:
    if asset.path is None or not storage.is_file(asset.path):
        return "missing"
    return _digest(storage.read_file(asset.path))


def _digest(data: bytes) -> str:
    return f"({len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()[:16]})"


def constant_tensors(graph: GraphDef) -> dict[str, TensorProto]:
    stable = _stable_function_names(graph)
    return {full_name(stable.get(scope, scope), name): tensor for scope, name, tensor in constants(graph)}


def node_facts(model: BoundModel) -> Facts:
    """Each node's op, inputs and attributes, without constants' values and what varies between exports."""
    graph = model.meta_graph.graph_def
    stable = _stable_function_names(graph)
    functions = functions_by_name(graph)
    facts: Facts = {"(loading)": {"init ops": ", ".join(model.init_ops)}}
    facts["(loading)"]["restore op"] = model.meta_graph.saver_def.restore_op_name
    for scope, nodes in bodies(graph):
        arguments: dict[str, str] = {}
        if function := functions.get(scope):
            arguments = {arg.name: f"argument {n}" for n, arg in enumerate(function.signature.input_arg)}
            results = [function.ret.get(arg.name, "") for arg in function.signature.output_arg]
            results += sorted(f"^{name}" for name in function.control_ret.values())
            facts[full_name(stable[scope], "(results)")] = {"inputs": _inputs(results, arguments)}
        for node in nodes:
            facts[full_name(stable.get(scope, scope), node.name)] = _node(node, arguments, stable)
    return facts


def _node(node: NodeDef, arguments: Mapping[str, str], stable: Mapping[str, str]) -> dict[str, str]:
    if node.op == "Const":
        return {"op": "Const", "inputs": _inputs(node.input, arguments)}
    if any(function_references(node)):
        node = node.to_builder().build()
        for reference in function_references(node):
            reference.name = stable.get(reference.name, reference.name)
    # Attributes that start with an underscore are notes for TensorFlow's optimizers.
    attrs = {name: _attr(attr) for name, attr in sorted(node.attr.items()) if not name.startswith("_")}
    attrs.pop("config_proto", None)
    return {
        "op": stable.get(node.op, node.op),
        "inputs": _inputs(node.input, arguments),
        **{f"attribute {name}": text for name, text in attrs.items()},
    }


def _inputs(tensors: Sequence[str], arguments: Mapping[str, str]) -> str:
    data = [arguments.get(name, name.removesuffix(":0")) for name in tensors if not name.startswith("^")]
    return ", ".join([*data, *sorted(name for name in tensors if name.startswith("^"))])


def _attr(attr: AttrValue) -> str:
    data = attr.SerializeToString(deterministic=True)
    return _attr_text(data) if len(data) <= _MAX_ATTR_BYTES else _digest(data)


@lru_cache(4096)
def _attr_text(data: bytes) -> str:
    return text_format.MessageToString(
        AttrValue.FromString(data), as_one_line=True, print_unknown_fields=True
    )


def _stable_function_names(graph: GraphDef) -> dict[str, str]:
    """TensorFlow numbers functions with a counter of its process. Only their order is the model's own."""
    numbered = []
    for function in graph.library.function:
        match = _SERIAL_NUMBER.fullmatch(function.signature.name)
        assert match
        numbered.append((int(match[2] or -1), match[1], match[0]))
    seen: Counter[str] = Counter()
    names = {}
    for _, stem, name in sorted(numbered):
        seen[stem] += 1
        names[name] = stem if seen[stem] == 1 else f"{stem}#{seen[stem]}"
    return names
