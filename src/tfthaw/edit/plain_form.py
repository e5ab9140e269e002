"""A SavedModel of any part of a model. It has no object graph; both of TensorFlow's loaders take that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tfthaw import dtypes
from tfthaw.compile.compiler import Compiler
from tfthaw.compile.entry import Request
from tfthaw.dtypes import Array
from tfthaw.edit.assemble import assemble
from tfthaw.edit.cutting import Cut, chosen_ends, tensors_of
from tfthaw.edit.graph_nodes import declare_variable, free_name, make_constant, make_node, rename_nodes
from tfthaw.edit.own_files import sort_files
from tfthaw.edit.report import Report
from tfthaw.edit.saver import add_saver
from tfthaw.errors import InputError, TfthawError
from tfthaw.formats.confinement import ASSETS_FOLDER
from tfthaw.formats.meta_graphs import ancestors, node_name, spelled_as_node, tensor_name
from tfthaw.formats.model_files import built_file
from tfthaw.formats.shapes import Shape, from_shape, to_shape
from tfthaw.formats.tensors import as_strings
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.importer import PLACEHOLDERS
from tfthaw.graph.naming.tensor_names import Ends
from tfthaw.graph.restore_op import Restored, RestoreTargets
from tfthaw.graph.signatures import (
    DEFAULT_SIGNATURE,
    INIT_OP_SIGNATURE,
    PREDICT,
    TensorSpec,
    read_signatures,
    read_specs,
)
from tfthaw.graph.variables import Variable
from tfthaw.proto import MetaGraphDef, NodeDef, SignatureDef, TensorInfo
from tfthaw.proto.methods import copy
from tfthaw.wording import describe_type, quoted

_SPARSE_FIELDS = ("indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name")


def save_part(
    model: BoundModel,
    target: Path,
    signature: str | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    *,
    overwrite: bool,
) -> Report:
    """This leaves the model's messages changed."""
    model.file.require_whole()
    report = Report(str(target))
    ends = chosen_ends(model, signature, inputs, outputs)
    shapes = _shapes(model, tensors_of(ends.inputs or {}) if inputs else [])
    cut = Cut(model, ends, report)
    if unfed := cut.unfed():
        raise InputError(f"The outputs also need {quoted(unfed)}. Add that to --inputs.")
    meta_graph = MetaGraphDef(meta_info_def=model.meta_graph.meta_info_def)
    about = meta_graph.meta_info_def
    about.tags[:] = ["serve"]
    about.tensorflow_version = about.tensorflow_version.removesuffix(".head")  # TensorFlow now parses it
    stored = meta_graph.signature_def[DEFAULT_SIGNATURE]
    stored.CopyFrom(_signature(cut, ends, shapes))
    wanted = [*cut.feeds, *cut.fetches]
    setup = _setup(cut, wanted)
    nodes = ancestors(cut.nodes, [*wanted, *setup])
    cut.refuse_unheld(nodes, "The new SavedModel")
    if setup:
        init = free_name("init", nodes)
        nodes[init] = make_node(init, "NoOp", [f"^{name}" for name in setup])
        meta_graph.signature_def[INIT_OP_SIGNATURE].outputs[INIT_OP_SIGNATURE].name = init
    assets = _add_assets(meta_graph, model, nodes)
    values = _add_nodes(meta_graph, cut, nodes, set_up=set(ancestors(nodes, setup)))
    shapes = _shapes(BoundModel(built_file(meta_graph, {}, {}, model.path)), cut.fetches)
    for info in stored.outputs.values():
        if info.name and to_shape(info.tensor_shape) is None:
            info.tensor_shape.CopyFrom(from_shape(shapes.get(info.name)))
    model.saved.check_the_rest()
    assemble(target, meta_graph, values, assets, overwrite=overwrite, text=False)
    written = read_signatures(meta_graph)[DEFAULT_SIGNATURE]
    for role, specs in (("input", written.inputs), ("output", written.outputs)):
        report.changes += [f"{role} {k}: {describe_type(s.dtype, s.shape, s.kind)}" for k, s in specs.items()]
    return report


def _shapes(model: BoundModel, tensors: Sequence[str]) -> dict[str, Shape]:
    """Few graphs state the shapes of their inner tensors, so they are worked out as for a run."""
    shapes: dict[str, Shape] = {}
    with suppress(TfthawError):
        compiler = Compiler(model)
        entry = compiler.entry(Request(outputs=tuple(map(tensor_name, tensors))))
        shapes = {name: spec.shape for name, spec in entry.outputs.items() if spec.shape is not None}
        if len(shapes) < len(entry.outputs):
            for name, value in zip(entry.outputs, compiler.outline(entry).outputs, strict=True):
                if value.shape is not None:
                    shapes.setdefault(name, tuple(n if isinstance(n, int) else None for n in value.shape))
    return shapes


def _signature(cut: Cut, ends: Ends, shapes: Mapping[str, Shape]) -> SignatureDef:
    source = cut.model.signatures[cut.signature].proto if cut.signature else SignatureDef()
    signature = SignatureDef(method_name=source.method_name if cut.is_whole else PREDICT)
    for key, spec in cut.inputs.items():
        asked, node = (ends.inputs or cut.inputs)[key], cut.nodes[node_name(spec.names[0])]
        shape = spec.shape or shapes.get(tensor_name(asked.names[0]))
        if spec.kind == "dense" and node.op in PLACEHOLDERS:
            stated = to_shape(node.attr["shape"].shape) if "shape" in node.attr else None
            if stated is not None and (stated or not cut.library.predates_scalar_placeholders):
                shape = stated
            node.attr["shape"].shape.CopyFrom(from_shape(shape))
        signature.inputs[_key(key)].CopyFrom(_info(cut, spec, shape, source.inputs.get(key)))
        if key in source.defaults:
            signature.defaults[key].CopyFrom(source.defaults[key])
    for key, spec in cut.outputs.items():
        own_key = next(
            (k for k, other in read_specs(source.outputs).items() if other == ends.outputs[key]), key
        )
        op = cut.library.signature(cut.nodes[node_name(spec.names[0])].op)
        if op and any(output.is_ref for output in op.outputs):  # TF2's loader returns no references
            spec = cut.outputs[key] = replace(spec, names=(cut.alias(spec.names[0], key),))
        signature.outputs[_key(key)].CopyFrom(
            _info(cut, spec, spec.shape or None, source.outputs.get(own_key))
        )
    return signature


def _key(name: str) -> str:
    return name.removesuffix(":0")


def _info(cut: Cut, spec: TensorSpec, shape: Shape, original: TensorInfo | None) -> TensorInfo:
    names = [tensor_name(name) for name in spec.names]
    if original is not None and original.HasField("composite_tensor"):
        info = copy(original)
        for component, name in zip(info.composite_tensor.components, names, strict=False):
            component.name = name
        return info
    if spec.kind == "sparse":
        parts = dict(zip(_SPARSE_FIELDS, names, strict=True))
        return TensorInfo(coo_sparse=parts, dtype=cut.dtype(names[1]).number, tensor_shape=from_shape(shape))
    if spec.kind != "dense":
        raise InputError(
            "A ragged or composite input cannot get another key here. Use `tfthaw edit` for that."
        )
    dtype = spec.dtype or cut.dtype(names[0])
    return TensorInfo(name=names[0], dtype=dtype.number, tensor_shape=from_shape(shape))


def _setup(cut: Cut, wanted: Sequence[str]) -> list[str]:
    """The init steps for what the tensors use, and for what those steps use in turn."""
    setup: list[str] = []
    while True:
        resources = cut.resources(ancestors(cut.nodes, [*wanted, *setup]), lambda node: True)
        if len(found := cut.initializers(resources, lambda node: True)) == len(setup):
            return setup
        setup = found


def _add_assets(meta_graph: MetaGraphDef, model: BoundModel, nodes: dict[str, NodeDef]) -> dict[str, bytes]:
    """A graph that reads any asset gets them all, since an op may look beside the file that it is given."""
    used = [asset for asset in model.assets if node_name(asset.tensor) in nodes]
    for asset in used:
        meta_graph.asset_file_def.add(
            filename=asset.filename, tensor_info={"name": tensor_name(asset.tensor)}
        )
        name = node_name(asset.tensor)
        nodes[name] = make_constant(name, as_strings(asset.filename), dtypes.string)
    names = [*(asset.filename for asset in used), *model.new_assets]
    if used and model.file.is_folder:
        folder = model.file.folder / ASSETS_FOLDER
        names += [
            "/".join(f.relative_to(folder).parts)
            for f in sort_files(model.file)[0]
            if f.is_relative_to(folder)
        ]
    kept = [name for name in dict.fromkeys(names) if used and model.new_assets.get(name, b"") is not None]
    return {name: model.read_asset(f"{ASSETS_FOLDER}/{name}".encode()) for name in kept}


def _add_nodes(
    meta_graph: MetaGraphDef, cut: Cut, nodes: dict[str, NodeDef], set_up: set[str]
) -> dict[str, Array]:
    """With a saver for the variables and the stored tables among them. Returns the checkpoint's content."""
    model, graph = cut.model, meta_graph.graph_def
    stored = {
        name: variable
        for name, variable in model.variable_by_node.items()
        if name in nodes and (variable.keys or variable.has_value or name not in set_up)
    }
    variables = _with_own_names(nodes, stored, kept=set(map(node_name, cut.fetches)))
    values = {name: variable.view() for name, variable in variables.items()}
    kinds = {name: variable.dtype for name, variable in variables.items()}
    tables = {name: keys for name, keys in model.restored_tables.items() if name in nodes}
    for key in (key for keys in tables.values() for key in keys):
        values[key] = model.saved.view(key, key)
        assert model.checkpoint is not None
        kinds[key] = dtypes.from_name(model.checkpoint.info(key).dtype)
    for name, variable in variables.items():
        nodes |= {node.name: node for node in declare_variable(meta_graph, name, variable, nodes)}
    cut.fill(graph, nodes)
    if values:
        prefix = free_name("saver_filename", nodes)
        graph.node.append(make_constant(prefix, as_strings("model"), dtypes.string))
        meta_graph.saver_def.filename_tensor_name = f"{prefix}:0"
        targets = RestoreTargets({name: Restored(name) for name in variables}, tables)
        add_saver(meta_graph, targets, kinds.__getitem__, None)
    return values


def _with_own_names(
    nodes: dict[str, NodeDef], variables: Mapping[str, Variable], kept: set[str]
) -> dict[str, Variable]:
    """Without an object graph a variable goes by its node's name, which Keras 3 may have numbered."""
    nodes_by_name = {v.name: old for old, v in variables.items() if old not in kept and not v.part}
    renamed = {
        old: new for new, old in nodes_by_name.items() if new == spelled_as_node(new) and new not in nodes
    }
    rename_nodes(nodes, renamed)
    return {renamed.get(name, name): variable for name, variable in variables.items()}
