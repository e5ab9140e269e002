"""A new SavedModel, from messages, values and assets."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfthaw.edit.save import VARIABLES, refuse_other_folder, write_assets
from tfthaw.errors import InputError, TfthawError
from tfthaw.formats import atomic, storage
from tfthaw.formats.checkpoint import load_checkpoint
from tfthaw.formats.ckpt.writer import save_checkpoint
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.model_files import DEFAULT_PRODUCER, ModelFile, serialize
from tfthaw.formats.paths.kinds import SAVED_MODEL_FILES
from tfthaw.graph.assets import asset_bytes, asset_path
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.signatures import tensor_names
from tfthaw.proto import MetaGraphDef, SavedModel


def assemble(
    target: Path,
    graph: Any,
    variables: Mapping[str, Any],
    assets: Mapping[str, storage.PathLike | bytes],
    *,
    overwrite: bool,
    text: bool,
) -> Path:
    message = _saved_model(graph)
    refuse_other_folder(target, overwrite)
    with atomic.new_folder(target, overwrite=overwrite) as folder:
        (path := folder / SAVED_MODEL_FILES[text]).write_bytes(serialize(message, text=text))
        write_assets(folder, {name: asset_bytes(content) for name, content in assets.items()})
        if variables:
            save_checkpoint(folder / VARIABLES / VARIABLES, variables, state_file=False)
        file = ModelFile(path, "saved_model", text, message, load_checkpoint(path) if variables else None)
        for tags in file.tag_sets:
            _check(BoundModel(file, tags))
    return target


def _saved_model(graph: Any) -> SavedModel:
    """A copy, with the versions, tags and shapes that loaders need where they are unset."""
    is_whole = isinstance(graph, SavedModel | SavedModel.Builder)
    built = (SavedModel if is_whole else MetaGraphDef).new_builder(graph).build()
    message = built if isinstance(built, SavedModel) else SavedModel(meta_graphs=[built])
    if not message.meta_graphs or not all(item.graph_def.node for item in message.meta_graphs):
        raise InputError("A SavedModel needs a meta graph with nodes. Add them to its graph_def.")
    message.saved_model_schema_version = message.saved_model_schema_version or 1
    for meta_graph in message.meta_graphs:
        if not meta_graph.graph_def.HasField("versions"):
            meta_graph.graph_def.versions.producer = DEFAULT_PRODUCER
        if not meta_graph.meta_info_def.tags:
            meta_graph.meta_info_def.tags.append("serve")
        for signature in meta_graph.signature_def.values():
            for info in (*signature.inputs.values(), *signature.outputs.values()):
                if not info.HasField("tensor_shape"):  # TensorFlow would take it for a scalar
                    info.tensor_shape.unknown_rank = True
    return message


def _check(model: BoundModel) -> None:
    meta_graph = model.meta_graph
    nodes = {node.name for node in meta_graph.graph_def.node}
    named = [tensor for signature in meta_graph.signature_def.values() for tensor in tensor_names(signature)]
    named += [tensor for node in meta_graph.graph_def.node for tensor in node.input]
    for tensor in (*named, *model.asset_feeds):
        if node_name(tensor) not in nodes:
            raise InputError(f"The meta graph refers to {tensor!r}, but has no such node. Add it.")
    for asset in model.assets:
        if not asset_path(model.file.folder, asset.filename).exists():
            raise InputError(f"The meta graph reads the asset {asset.filename!r}. Give it in `assets`.")
    for variable in model.variables.values():
        try:
            if variable.keys:
                variable.view()
        except TfthawError:
            raise InputError(
                f"{variable!r} is restored from {variable.keys[0]!r}. Give `variables` that key, with an "
                "array of that dtype and shape."
            ) from None
    is_restored = meta_graph.HasField("saver_def") or meta_graph.HasField("object_graph_def")
    if model.checkpoint and not is_restored and "variables" not in meta_graph.collection_def:
        raise InputError(
            "TensorFlow would restore no variable. Add their VariableDefs to the collection `variables`."
        )
