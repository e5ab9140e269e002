"""Changes to a loaded model's meta graph, signatures and assets. A refused change leaves it as it was."""

from __future__ import annotations

from dataclasses import replace

from tfthaw.edit.saved_objects import keep_only, remove_saved_objects
from tfthaw.errors import InputError, MissingKeyError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.attrs import from_python
from tfthaw.formats.meta_graphs import ancestors, collection_names, node_name, tensor_name
from tfthaw.formats.model_files import ModelFile
from tfthaw.formats.tensors import as_strings
from tfthaw.graph.assets import ASSET_COLLECTIONS, asset_bytes, asset_file_defs, asset_path
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.restore_op import ASSIGN_OPS
from tfthaw.graph.signatures import PSEUDO_SIGNATURES, tensor_names
from tfthaw.proto import DT_STRING, AssetFileDef, MetaGraphDef, SavedObject
from tfthaw.proto.methods import copy
from tfthaw.wording import quoted


def with_meta_graph(model: BoundModel, meta_graph: MetaGraphDef) -> BoundModel:
    file, position = _copied(model)
    file.saved_model.meta_graphs[position].CopyFrom(meta_graph)
    if sum(set(tags) == set(file.tag_sets[position]) for tags in file.tag_sets) > 1:
        raise InputError(f"Another meta graph has the tags {list(file.tag_sets[position])}. Choose others.")
    return model.with_file(file, position)


def with_asset(
    model: BoundModel, name: str, content: storage.PathLike | bytes, tensor: str | None
) -> BoundModel:
    asset_path(model.file.folder, name)  # refuses a name that leads elsewhere
    data = asset_bytes(content)
    file, position = _copied(model)
    if tensor is not None:
        _feed_asset(file.saved_model.meta_graphs[position], name, tensor)
    changed = model.with_file(file, position)
    changed.new_assets[name] = data
    return changed


def without_asset(model: BoundModel, name: str) -> BoundModel:
    """The file is shared by all the meta graphs, so it goes from each."""
    is_file = (
        model.new_assets.get(name, storage.is_file(asset_path(model.file.folder, name)) or None) is not None
    )
    names = [asset.filename for asset in model.assets]
    if not is_file and name not in names:
        raise MissingKeyError(f"The model has no asset {name!r}. It has: {quoted(names) or 'none'}.")
    file, position = _copied(model)
    for tags in file.tag_sets:
        _unfeed_asset(BoundModel(file, tags), name)
    changed = model.with_file(file, position)
    changed.new_assets[name] = None
    return changed


def _copied(model: BoundModel) -> tuple[ModelFile, int]:
    """A copy of the model's messages, and the position of its meta graph among them."""
    file = model.file
    position = file.tag_sets.index(tuple(model.meta_graph.meta_info_def.tags))
    return replace(file, saved_model=copy(file.saved_model)), position


def rename_signature(model: BoundModel, old: str, new: str) -> None:
    meta_graph = model.meta_graph
    check_signature(meta_graph, old)
    if not new or new in meta_graph.signature_def or new in PSEUDO_SIGNATURES:
        raise InputError(f"{new!r} cannot be the new name of {old!r}: it is empty or taken. Choose another.")
    meta_graph.signature_def[new].CopyFrom(meta_graph.signature_def[old])
    del meta_graph.signature_def[old]
    vars(model).pop("signatures", None)
    for holder in signature_holders(meta_graph):
        for edge in (*holder.children, *holder.dependencies):
            if edge.local_name == old:
                edge.local_name = new


def drop_signature(model: BoundModel, name: str) -> None:
    meta_graph = model.meta_graph
    check_signature(meta_graph, name)
    del meta_graph.signature_def[name]
    vars(model).pop("signatures", None)
    for holder in signature_holders(meta_graph):
        keep_only(holder.children, lambda edge: edge.local_name != name)
    remove_saved_objects(meta_graph.object_graph_def, set())


def check_signature(meta_graph: MetaGraphDef, name: str) -> None:
    names = sorted(set(meta_graph.signature_def).difference(PSEUDO_SIGNATURES))
    if name not in names:
        raise MissingKeyError(f"The model has no SignatureDef {name!r}. It has: {quoted(names) or 'none'}.")


def signature_holders(meta_graph: MetaGraphDef) -> list[SavedObject]:
    """`tf.saved_model.load` finds the signatures as the children of the root's `signatures`."""
    nodes = meta_graph.object_graph_def.nodes
    edges = nodes[0].children if nodes else ()
    return [nodes[e.node_id] for e in edges if e.local_name == "signatures" and 0 <= e.node_id < len(nodes)]


def _feed_asset(meta_graph: MetaGraphDef, name: str, tensor: str) -> None:
    """Have the loader feed `tensor` the path of the asset `name`."""
    tensor = tensor_name(tensor)
    if not any(node.name == node_name(tensor) for node in meta_graph.graph_def.node):
        raise InputError(f"The graph has no tensor {tensor!r} to feed. Add it to the meta graph first.")
    items = asset_file_defs(meta_graph)
    for item in items:
        if item.tensor_info.name == tensor:
            item.filename = name
            break
    else:
        items.append(AssetFileDef(filename=name, tensor_info={"name": tensor}))
    _store_assets(meta_graph, items)


def _unfeed_asset(model: BoundModel, name: str) -> None:
    """Remove an asset's entries. It is refused while anything that the model runs reads the file."""
    meta_graph = model.meta_graph
    items = asset_file_defs(meta_graph)
    positions = [position for position, item in enumerate(items) if item.filename == name]
    if not positions:
        return
    fed = {node_name(items[position].tensor_info.name) for position in positions}
    _refuse_if_read(model, name, fed)
    objects = meta_graph.object_graph_def
    holders = {number: node.asset for number, node in enumerate(objects.nodes) if node.HasField("asset")}
    remove_saved_objects(
        objects, {n for n, asset in holders.items() if asset.asset_file_def_index in positions}
    )
    for node in objects.nodes:
        if node.HasField("asset"):
            node.asset.asset_file_def_index -= sum(p < node.asset.asset_file_def_index for p in positions)
    for placeholder in meta_graph.graph_def.node:
        if placeholder.name in fed and placeholder.op == "Placeholder":  # the init op still stores its value
            placeholder.op = "Const"
            placeholder.ClearField("attr")
            placeholder.attr["dtype"].type = DT_STRING
            placeholder.attr["value"].CopyFrom(from_python(as_strings(b"")))
    if paths := collection_names(meta_graph, "asset_filepaths"):
        kept = [path for path in paths if node_name(path) not in fed]
        meta_graph.collection_def["asset_filepaths"].node_list.value[:] = kept
    _store_assets(meta_graph, [item for item in items if item.filename != name])


def _refuse_if_read(model: BoundModel, name: str, fed: set[str]) -> None:
    meta_graph = model.meta_graph
    wanted = [tensor for signature in meta_graph.signature_def.values() for tensor in tensor_names(signature)]
    needed = ancestors({node.name: node for node in meta_graph.graph_def.node}, wanted + model.init_ops)
    stores = [
        n for n in needed.values() if n.op in ASSIGN_OPS and fed.intersection(map(node_name, n.input[1:2]))
    ]
    carriers = fed | {node_name(store.input[0]) for store in stores}
    readers = [tensor for tensor in wanted if node_name(tensor) in carriers] + [
        node.name
        for node in needed.values()
        if node not in stores and any(t[:1] != "^" and node_name(t) in carriers for t in node.input)
    ]
    if readers:
        raise UnsupportedError(
            f"The asset {name!r} cannot be removed: {quoted(readers)} reads it. Replace it instead."
        )


def _store_assets(meta_graph: MetaGraphDef, items: list[AssetFileDef]) -> None:
    """Write the entries wherever this model keeps them. Early releases look only in the collection."""
    keys = [key for key in ASSET_COLLECTIONS if key in meta_graph.collection_def]
    stored = [item.SerializeToString() for item in items]
    if meta_graph.asset_file_def or not keys:
        del meta_graph.asset_file_def[:]
        meta_graph.asset_file_def.extend(map(AssetFileDef.FromString, stored))
    for key in keys:
        values = meta_graph.collection_def[key].any_list.value
        type_url = values[0].type_url if values else "type.googleapis.com/tensorflow.AssetFileDef"
        del values[:]
        for data in stored:
            values.add(type_url=type_url, value=data)
        if not stored:
            del meta_graph.collection_def[key]
