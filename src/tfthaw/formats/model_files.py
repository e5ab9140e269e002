"""SavedModels, Hub modules, meta graphs and graphs, binary or text, to messages and back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from google.protobuf.message import DecodeError, EncodeError

from tfthaw.dtypes import Array
from tfthaw.errors import (
    FormatError,
    InputError,
    LimitError,
    NotFoundError,
    StorageError,
    TfthawError,
    UnsupportedError,
)
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint, load_checkpoint
from tfthaw.formats.ckpt.in_memory import MemoryReader
from tfthaw.formats.keras.origin import Origin
from tfthaw.formats.paths.contents import Given, identify
from tfthaw.formats.paths.kinds import HUB_MARKER, KERAS_KINDS, SAVED_MODEL_FILES
from tfthaw.formats.snapshot import Snapshot
from tfthaw.proto import POOL, GraphDef, MetaGraphDef, SavedModel
from tfthaw.structs import struct

Kind: TypeAlias = Literal["saved_model", "hub_module", "meta_graph", "graph", "built"]
Tags: TypeAlias = str | Iterable[str] | None
Root: TypeAlias = SavedModel | MetaGraphDef | GraphDef

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit
# Up to 21, TensorFlow reads a scalar placeholder's shape as unknown. An unset version is 0.
DEFAULT_PRODUCER = 27

_ROOTS: tuple[type[Root], ...] = (SavedModel, MetaGraphDef, GraphDef)
_ROOT_BY_FIELD = {item.name.encode(): root for root in _ROOTS for item in root.DESCRIPTOR.fields}
# Suffixes do not tell text from binary: write_graph puts text in a .pb unless it is told otherwise.
_FIRST_TEXT_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+\n)*+(\w++)\s*+[:{<]")


@struct
class ModelFile:
    """A parsed model. A lone graph or meta graph is wrapped, so that there is always a SavedModel message."""

    path: Path  # the file that holds the graph
    kind: Kind
    is_text: bool
    saved_model: SavedModel
    #: The checkpoint that belonged to the graph when that was read, or why there was none.
    weights: Checkpoint | TfthawError | None = None
    #: The files beside the graph, as they were then.
    snapshot: Snapshot = field(default_factory=Snapshot)
    #: The assets of a model that was built in memory, by name.
    built_assets: Mapping[str, bytes] = field(default_factory=dict)
    origin: Origin | None = None

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def is_folder(self) -> bool:
        """Whether the model is its whole folder, and not one file among others."""
        return self.kind in ("saved_model", "hub_module")

    @property
    def message(self) -> Root:
        """The message that the file holds."""
        if self.is_folder:
            return self.saved_model
        meta_graph = self.saved_model.meta_graphs[0]
        return meta_graph.graph_def if self.kind == "graph" else meta_graph

    @property
    def tag_sets(self) -> list[tuple[str, ...]]:
        return [tuple(graph.meta_info_def.tags) for graph in self.saved_model.meta_graphs]

    def require_whole(self) -> None:
        """A Keras model with a layer that cannot be built opens, but only to be looked at."""
        if self.origin and (error := self.origin.refusal):
            raise type(error)(*error.args)

    def select(self, tags: Tags = None) -> MetaGraphDef:
        """The meta graph with exactly these tags. Without any: the only one, or the one for serving."""
        graphs = self.saved_model.meta_graphs
        available = [set(tags) for tags in self.tag_sets]
        if tags is None:
            if len(graphs) == 1:
                return graphs[0]
            wanted = set() if self.kind == "hub_module" else {"serve"}
        else:
            wanted = {tag.strip() for tag in (tags.split(",") if isinstance(tags, str) else tags)} - {""}
        if wanted in available:
            return graphs[available.index(wanted)]
        choices = ", ".join(repr(",".join(tags)) for tags in self.tag_sets)
        if tags is None:
            raise InputError(
                f"{self.folder} has {len(graphs)} meta graphs. Choose one by its tags: {choices}."
            )
        advice = f"Its tag sets are: {choices}" if any(available) else "It has no tags, so give none"
        raise NotFoundError(f"{self.path} has no meta graph tagged {','.join(sorted(wanted))!r}. {advice}.")

    def __repr__(self) -> str:
        return f"<ModelFile {str(self.path)!r}: {self.kind}>"


def read_model_file(path: Given, *, mmap: bool = False) -> ModelFile:
    """Parse the model that a folder, any of its files, or a parent of numbered versions stands for."""
    if (found := (contents := identify(path)).model) is None:
        raise contents.why_no_model()
    file = found.path
    if found.kind in KERAS_KINDS:
        raise UnsupportedError(
            f"{file} is a Keras file. Convert it first, with `tfthaw convert --to savedmodel`."
        )
    snapshot = Snapshot(file)
    with snapshot.reading(file):  # if the graph is the same after all this, nothing swapped the model
        model = _read_graph(file)
        inner = [file.parent / name for name in ("assets", "variables") if model.is_folder]
        snapshot.add_folders([file.parent, *inner])
        return replace(
            model, weights=None if model.kind == "graph" else _weights(file, mmap), snapshot=snapshot
        )


def built_file(
    meta_graph: MetaGraphDef, values: Mapping[str, Array], assets: Mapping[str, bytes], path: Path
) -> ModelFile:
    """A model that was made in memory. `path` is for messages."""
    meta_graph.meta_info_def.tags[:] = ["serve"]
    meta_graph.graph_def.versions.producer = meta_graph.graph_def.versions.producer or DEFAULT_PRODUCER
    weights = Checkpoint(path, MemoryReader(values, []))
    return ModelFile(
        path, "built", False, SavedModel(meta_graphs=[meta_graph]), weights, built_assets=dict(assets)
    )


def _weights(graph_file: Path, mmap: bool) -> Checkpoint | TfthawError:
    """A model whose checkpoint is missing or damaged still opens, to be looked at."""
    try:
        return load_checkpoint(graph_file, mmap=mmap)
    except TfthawError as error:
        if type(error) is StorageError:
            raise
        return type(error)(*error.args)  # without the frames that it was raised in


def _read_graph(file: Path) -> ModelFile:
    if storage.is_local(file) and storage.file_size(file) > MAX_MESSAGE_BYTES and file.suffix != ".pbtxt":
        raise LimitError(
            f"{file} is over 2 GiB, so TensorFlow cannot have written it as a graph. Check the path."
        )
    data = storage.read_file(file)
    if not data:
        raise FormatError(f"{file} is empty. Copy or download it again.")
    first_field = _FIRST_TEXT_FIELD.match(data)
    text_root = _ROOT_BY_FIELD.get(first_field[1]) if first_field else None
    root = text_root or _binary_root(file, data)
    saved_model = SavedModel()
    message: Root = saved_model
    if root is not SavedModel:
        meta_graph = saved_model.meta_graphs.add()
        message = meta_graph if root is MetaGraphDef else meta_graph.graph_def
    (_parse_text if text_root else _parse_binary)(file, data, message)
    if not any(_has_graph(meta_graph) for meta_graph in saved_model.meta_graphs):
        raise _not_a_model(file)
    return ModelFile(file, _kind(file, root), text_root is not None, saved_model)


def serialize(message: Root, *, text: bool) -> bytes:
    try:
        data = message.SerializeToString(deterministic=True)
    except EncodeError:
        data = None
    if data is None or len(data) > MAX_MESSAGE_BYTES:
        raise LimitError(
            "The graph would be over 2 GiB, which TensorFlow cannot read. Keep the values in variables."
        )
    if text:
        known = type(message).FromString(data)
        known.DiscardUnknownFields()
        if lost := len(data) - known.ByteSize():
            raise UnsupportedError(
                f"Text cannot hold {lost:,} bytes of fields that a newer TensorFlow added to this "
                f"{type(message).__name__}. Keep it binary."
            )
        from google.protobuf import text_format

        # With an empty pool, an Any stays as the bytes that it holds, so nothing in it is lost.
        return text_format.MessageToString(message, descriptor_pool=type(POOL)()).encode()
    return data


def _binary_root(file: Path, data: bytes) -> type[Root]:
    if data[0] == 0x08:  # field 1 is a number only in a SavedModel
        return SavedModel
    if file.suffix == ".meta" or _starts_with_meta_info(data):
        return MetaGraphDef
    return SavedModel if file.name in SAVED_MODEL_FILES and data[0] != 0x0A else GraphDef


def _starts_with_meta_info(data: bytes) -> bool:
    """Field 1 of a graph is a node, which starts with its name. A MetaInfoDef leaves that field empty."""
    return re.match(rb"\x0a[\x80-\xff]*[\x01-\x7f][\x12\x22\x2a]", data) is not None


def _parse_binary(file: Path, data: bytes, message: Root) -> None:
    try:
        message.MergeFromString(data)
    except DecodeError:
        raise _not_a_model(file) from None


def _parse_text(file: Path, data: bytes, message: Root) -> None:
    from google.protobuf import text_format

    try:
        text_format.Parse(data.decode("utf-8-sig"), message, descriptor_pool=POOL)
    except UnicodeDecodeError:
        raise FormatError(f"{file} is text, but not UTF-8. Save it as UTF-8.") from None
    except (text_format.Error, ValueError) as error:
        raise FormatError(
            f"{file} has a mistake at {str(error)[:200]}. Mend it, or copy the file again."
        ) from None
    except RecursionError:
        raise LimitError(
            f"{file} nests its messages deeper than any graph does. Check where it came from."
        ) from None


def _has_graph(meta_graph: MetaGraphDef) -> bool:
    graph = meta_graph.graph_def
    return bool(graph.node[0].op if graph.node else graph.versions.producer or graph.library.function)


def _kind(file: Path, root: type[Root]) -> Kind:
    if root is SavedModel:
        return "hub_module" if storage.is_file(file.parent / HUB_MARKER, is_guess=True) else "saved_model"
    return "meta_graph" if root is MetaGraphDef else "graph"


def _not_a_model(file: Path) -> FormatError:
    return FormatError(
        f"{file} is not a TensorFlow graph, meta graph or SavedModel, or it is damaged or cut short. "
        "Check the path, or copy the file again."
    )
