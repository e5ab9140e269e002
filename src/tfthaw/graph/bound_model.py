"""One meta graph, tied to the values of its variables and to its assets."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

from tfthaw.errors import FormatError, NotFoundError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint, load_checkpoint
from tfthaw.formats.confinement import ASSETS_FOLDER, inside
from tfthaw.formats.meta_graphs import collection_names, node_name, variable_defs
from tfthaw.formats.model_files import ModelFile, Tags, read_model_file
from tfthaw.graph.assets import Asset, folder_prefix, read_assets, resolve_file
from tfthaw.graph.saved_values import SavedValues
from tfthaw.graph.signatures import INIT_OP_SIGNATURE, Signature, read_signatures
from tfthaw.graph.variable_binding import VariableBinding
from tfthaw.graph.variables import Revision, Variable, Variables

FROZEN_INIT_OP = "init_all_tables"  # a graph file has no collections, so custom fixes the name
_INIT_OP_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "serving_init_op")


class BoundModel:
    """What TensorFlow has after loading a model, short of running its init ops. Parts are made on use.

    `checkpoint` names other values than the model's own, as a graph file needs.
    """

    def __init__(
        self,
        path: storage.PathLike | ModelFile,
        tags: Tags = None,
        checkpoint: storage.PathLike | None = None,
        mmap: bool = False,
    ) -> None:
        self.file = path if isinstance(path, ModelFile) else read_model_file(path, mmap=mmap)
        self.meta_graph = self.file.select(tags)
        self.revision = Revision()
        #: By file name, until the model is saved; None removes one.
        self.new_assets: dict[str, bytes | None] = {**self.file.built_assets}
        #: Whether an asset stays once it is read, so that it no longer depends on its file.
        self.keeps_assets = False
        self.saved = SavedValues(
            self.file.weights if checkpoint is None else load_checkpoint(checkpoint, mmap=mmap)
        )
        if checkpoint is not None:  # the two may lie in one folder, which was swapped between the reads
            self.file.snapshot.check([self.file.path])
        named = []
        with suppress(FormatError):  # whoever lists the assets is told why
            named = read_assets(self.meta_graph, self.file.path)
        self.file.snapshot.add(asset.path for asset in named if asset.path)

    @property
    def path(self) -> Path:
        """The folder of a SavedModel or Hub module; otherwise the file."""
        return self.file.folder if self.file.is_folder else self.file.path

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.saved.checkpoint

    @cached_property
    def signatures(self) -> Mapping[str, Signature]:
        return read_signatures(self.meta_graph)

    @cached_property
    def binding(self) -> VariableBinding:
        return VariableBinding(self.meta_graph, self.saved, self.revision)

    @property
    def variables(self) -> Variables:
        """By a unique, readable name. A partitioned variable is listed once, as a whole."""
        return self.binding.by_name

    @property
    def variable_by_node(self) -> Mapping[str, Variable]:
        """For every top-level variable node. A part of a partitioned variable has its own."""
        return self.binding.by_node

    @property
    def variable_by_object(self) -> Mapping[int, Variable]:
        """By the id of a node of the object graph."""
        return self.binding.by_object

    @property
    def restored_tables(self) -> Mapping[str, tuple[str, str]]:
        """For each table node that the checkpoint fills, the checkpoint keys of its keys and its values."""
        return self.binding.restored.tables

    def reading_ahead(self) -> AbstractContextManager[None]:
        """Meanwhile, another thread reads the trainable variables, which a function is likely to need."""
        keys = []
        with suppress(TfthawError):  # whoever needs the variables is told why
            keys = [v.keys[0] for v in self.variable_by_node.values() if v.trainable and v.keys]
        return self.saved.reading_ahead(keys)

    @cached_property
    def assets(self) -> list[Asset]:
        return read_assets(self.meta_graph, self.file.path)

    @cached_property
    def asset_feeds(self) -> dict[str, bytes]:
        """The path to feed to each asset's tensor."""
        prefix = f"{folder_prefix(self.file.folder)}{ASSETS_FOLDER}/"
        return {asset.tensor: os.fsencode(prefix + asset.filename) for asset in self.assets}

    def read_asset(self, path: bytes) -> bytes:
        """The only way for a graph to read a file. Nothing outside the model's folder is read."""
        folder, name = self.file.folder, os.fsdecode(path)
        new = {inside(folder / ASSETS_FOLDER, key): data for key, data in self.new_assets.items()}
        data = new.get(inside(folder, name.removeprefix(folder_prefix(folder))))
        if data is None and self.file.kind == "built":
            raise NotFoundError(f"The model reads {name!r}, which is not one of its assets.")
        if data is None:
            file = resolve_file(self.file.path, name, self.file.snapshot)
            data = new.get(file)
            return self.file.snapshot.read(file, keep=self.keeps_assets) if data is None else data
        return data

    @cached_property
    def init_ops(self) -> list[str]:
        """The nodes to run once, after the variables are restored and with the assets fed."""
        meta_graph = self.meta_graph
        if INIT_OP_SIGNATURE in meta_graph.signature_def:
            outputs = meta_graph.signature_def[INIT_OP_SIGNATURE].outputs
            return list(dict.fromkeys(node_name(info.name) for info in outputs.values()))
        for key in _INIT_OP_COLLECTIONS:
            if names := collection_names(meta_graph, key):
                return list(dict.fromkeys(map(node_name, names)))
        # What a training session or Hub runs after restoring.
        names = [item.initializer_name for item in variable_defs(meta_graph, "local_variables")]
        names += collection_names(meta_graph, "table_initializer")
        if self.file.kind == "graph":
            names.append(FROZEN_INIT_OP)
        present = {node.name for node in meta_graph.graph_def.node} if names else set()
        return [name for name in dict.fromkeys(map(node_name, names)) if name in present]

    def with_file(self, file: ModelFile, position: int) -> BoundModel:
        """This model with changed messages. The variables that they still have are shared with it."""
        changed = BoundModel(file, file.tag_sets[position])
        changed.saved, changed.revision, changed.new_assets = self.saved, self.revision, dict(self.new_assets)
        changed.binding.adopt(self.binding)
        return changed

    def __repr__(self) -> str:
        return f"<BoundModel {str(self.path)!r}>"
