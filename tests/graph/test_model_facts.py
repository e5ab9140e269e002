"""The models that old releases wrote, against what those releases said of them."""

import json

import numpy as np
import pytest
from support.corpus_models import cases

from tfthaw.formats.attrs import FunctionRef, to_python
from tfthaw.formats.meta_graphs import variable_defs
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.signatures import PSEUDO_SIGNATURES
from tfthaw.graph.walks import count_ops
from tfthaw.proto import FingerprintDef

RENAMED_FIELDS = {"graph_def_checksum": "saved_model_checksum"}  # after 2.11


def plain(value):
    """An attribute's item as the corpus spells it."""
    if isinstance(value, bytes):
        return value.decode() if value.isascii() else {"hex": value.hex()}
    if isinstance(value, tuple):
        return [-1 if size is None else size for size in value]
    if isinstance(value, np.ndarray):
        return json.loads(json.dumps(value.tolist(), default=bytes.decode))
    return value.name if isinstance(value, FunctionRef) or hasattr(value, "onnx") else value


def recorded(kind, item):
    field = {"func": "name", "tensor": "value"}.get(kind)
    return item[field] if field else item.removesuffix("_ref") if kind == "type" else item


def check_fields(message, fields):
    for name, value in fields.items():
        found = getattr(message, RENAMED_FIELDS.get(name, name))
        if isinstance(value, dict):
            check_fields(found, value)
        else:
            assert found == value, name


def check_messages(model, facts):
    meta_graph = model.meta_graph
    assert sorted(meta_graph.meta_info_def.tags) == sorted(facts.get("tags", ()))
    assert meta_graph.meta_info_def.stripped_default_attrs == facts.get("stripped_default_attrs", False)
    kinds = {name: collection.WhichOneof("kind") for name, collection in meta_graph.collection_def.items()}
    assert kinds == facts.get("collections", {})
    check_fields(meta_graph.saver_def, facts.get("saver") or {})
    if "ops" in facts:
        assert sorted(count_ops(meta_graph.graph_def)) == facts["ops"].split()
    for key in {"variables", "local_variables"} & {key for key in kinds if kinds[key] == "bytes_list"}:
        for item, fields in zip(variable_defs(meta_graph, key), facts.get(key, ()), strict=True):
            check_fields(item, fields)
    if "fingerprint" in facts:
        stored = (model.path / "fingerprint.pb").read_bytes()
        check_fields(FingerprintDef.FromString(stored), facts["fingerprint"])


def check_variables(model, facts):
    trainable = facts.get("trainable_variables", ())
    for item in facts.get("variables", ()):
        variable = model.variable_by_node[item["variable_name"].removesuffix(":0")]
        assert variable.has_value
        assert variable.trainable == (item["variable_name"] in trainable)
        assert variable.is_resource == item.get("is_resource", False)
        if part := item.get("save_slice_info_def"):
            extents = zip(part["var_offset"], part["var_shape"], strict=True)
            assert variable.slices == (tuple(slice(start, start + size) for start, size in extents),)
            assert list(model.variables[part["full_name"]].shape) == part["full_shape"]
    for item in facts.get("local_variables", ()):
        assert not model.variables[item["variable_name"]].keys
    for name, key in facts.get("checkpoint_keys", {}).items():
        assert model.variables[name].keys == (key,)
    for name, keys in facts.get("keys_of_weights", {}).items():
        assert sorted(model.variables[name].keys) == sorted(keys)
    for item in facts.get("saved_variables", ()):
        variable = model.variable_by_object[item["id"]]
        assert variable.has_value
        assert variable.trainable == item["trainable"] or len(variable.keys) > 1


@pytest.mark.parametrize(("path", "case"), cases("history", "saved_model", "meta_graph", "graph"))
def test_facts(path, case):
    for own in case["facts"].get("meta_graphs", [{}]):
        facts = case["facts"] | own
        model = BoundModel(path, facts.get("tags"))
        assert list(model.signatures) == sorted(
            set(facts.get("signatures", ())).difference(PSEUDO_SIGNATURES)
        )
        assets = [(item["filename"], item["tensor"]) for item in facts.get("assets", ())]
        assert [(asset.filename, asset.tensor) for asset in model.assets] == assets
        assert all(map(model.read_asset, model.asset_feeds.values()))
        if init_op := facts.get("init_op"):
            assert model.init_ops == [init_op["name"].removesuffix(":0")]
        check_messages(model, facts)
        check_variables(model, facts)
        nodes = {node.name: node for node in model.meta_graph.graph_def.node}
        for node, attrs in facts.get("list_attrs", {}).items():
            for name, lists in attrs.items():
                want = [recorded(kind, item) for kind, items in lists.items() for item in items]
                assert list(map(plain, to_python(nodes[node].attr[name]))) == want
