"""Checkpoints that ten releases of TensorFlow, and other people, wrote. They are not part of the project."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support.checkpoint_files import content, contents

from tfthaw import dtypes, load_checkpoint, save_checkpoint
from tfthaw.formats.ckpt.state import read_state
from tfthaw.proto import GraphDef

CORPUS = Path(__file__).parents[4] / "shared" / "corpus"
CASES = {
    file.parent: json.loads(file.read_text())
    for part in ("history", "real")
    for file in sorted((CORPUS / part).glob("*/case.json"))
}


def cases(wanted):
    """A test for each case that has a field or a fact. Without the corpus there is none, and it skips."""
    found = [
        (f / c["path"], c, c.get("facts"))
        for f, c in CASES.items()
        if {**c, **c.get("facts", {})}.get(wanted)
    ]
    ids = [path.relative_to(CORPUS).parts[1] for path, _, _ in found]
    return pytest.mark.parametrize(("path", "case", "facts"), found, ids=ids)


def digest(array):
    pieces = (
        (len(s).to_bytes(8, "little") + s for s in array.flat) if array.dtype == object else [array.tobytes()]
    )
    return hashlib.sha256(b"".join(pieces)).hexdigest()


def as_json(value):
    if isinstance(value, np.ndarray):
        return as_json(value.tolist())
    if isinstance(value, list):
        return list(map(as_json, value))
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return {"hex": value.hex()}


@cases("tensors")
def test_tensors_are_as_recorded_and_survive_a_save(tmp_path, path, case, facts):
    source = load_checkpoint(path)
    copy = load_checkpoint(save_checkpoint(tmp_path / "copy", source))
    assert source.problems() == []
    assert contents(copy) == contents(source)
    assert set(copy) == set(case["tensors"])
    for key, recorded in case["tensors"].items():
        info = copy.info(key)
        assert (info.dtype, list(info.shape)) == (recorded["dtype"], recorded["shape"])
        assert info.slices == source.info(key).slices
        if recorded["sha256"]:
            assert digest(source.view(key)) == recorded["sha256"]
            dtype = tf.as_dtype(dtypes.from_name(info.dtype).number)
            (theirs,) = tf.raw_ops.RestoreV2(
                prefix=str(copy.prefix), tensor_names=[key], shape_and_slices=[""], dtypes=[dtype]
            )
            assert content(theirs.numpy())[1:] == content(source[key])[1:]


@cases("object_graph")
def test_object_graph(path, case, facts):
    checkpoint = load_checkpoint(path)
    graph = checkpoint.objects
    for node, recorded in zip(graph, facts["object_graph"]["nodes"], strict=True):
        assert (node.id, node.path) == (
            recorded["id"],
            None if recorded["path"] is None else tuple(recorded["path"]),
        )
        assert {name: child.id for name, child in node.children.items()} == recorded.get("children", {})
        for attribute, fields in zip(node.message.attributes, recorded.get("attributes", []), strict=True):
            assert {name: getattr(attribute, name) for name in fields} == fields
    slots = [[list(s.optimizer.path), list(s.variable.path), s.name, *s.holder.keys] for s in graph.slots]
    fields = ("optimizer", "variable", "slot_name", "checkpoint_key")
    assert slots == [[slot[field] for field in fields] for slot in facts["object_graph"]["slots"]]
    assert contents(graph.to_builder().build()) == contents(checkpoint)


def check_entries(component, recorded):
    for (key, (array, dtype)), entry in zip(component.entries.items(), recorded, strict=True):
        assert (key, dtype.name, list(array.shape)) == (entry["key"], entry["dtype"], entry["shape"])
        if "graph_ops" in entry:
            assert [node.op for node in GraphDef.FromString(array.item()).node] == entry["graph_ops"]
        else:
            assert as_json(array) == entry["value"]


@cases("iterators")
def test_iterators(path, case, facts):
    checkpoint = load_checkpoint(path)
    assert set(checkpoint.iterators) == set(facts["iterators"])
    for key, state in checkpoint.iterators.items():
        for component, recorded in zip(state.components, facts["iterators"][key]["components"], strict=True):
            assert (component.name, component.version) == (recorded.get("name"), recorded.get("version"))
            assert component.compressed == recorded["compressed"]
            check_entries(component, recorded["entries"])
        assert content(state.tensors()[key]) == content(checkpoint[key])
        if not state.components[0].compressed:  # compressors may differ in their choices
            assert content(state.replace(state).tensors()[key]) == content(checkpoint[key])


@cases("entries")
def test_an_iterator_in_a_bundle_of_its_own(path, case, facts):
    (state,) = load_checkpoint(path).iterators.values()
    check_entries(state.components[0], facts["entries"])


@cases("state_file")
def test_state_file(path, case, facts):
    state = read_state(path.parent / "checkpoint")
    assert {name: getattr(state, name) for name in facts["state_file"]} == facts["state_file"]
    assert load_checkpoint(path.parent).files == load_checkpoint(path).files


@cases("slices")
def test_slices(path, case, facts):
    checkpoint = load_checkpoint(path)
    found = [
        [key, " ".join([*map(str, checkpoint.info(key).shape), ":".join(f"{a},{n}" for a, n in extents)])]
        for key in checkpoint
        for extents in checkpoint.info(key).slices
    ]
    assert sorted(found) == sorted(facts["slices"])


@cases("saved_values")
def test_values_behind_the_shifted_offsets_of_1_5(path, case, facts):
    checkpoint = load_checkpoint(path)
    assert {key: checkpoint[key] for key in facts["saved_values"]} == facts["saved_values"]
    assert checkpoint.problems()


@cases("values")
def test_values(path, case, facts):
    checkpoint = load_checkpoint(path)
    for key, values in facts["values"].items():
        assert checkpoint[key].astype(float).tolist() == values
