"""Conversions among TensorFlow's own formats and flat files of arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfthaw.edit.freeze import freeze
from tfthaw.edit.report import Report
from tfthaw.edit.tensor_files import FORMATS, open_tensor_file, write_tensor_file
from tfthaw.edit.tensors import LazyTensors, write_checkpoint
from tfthaw.errors import InputError
from tfthaw.formats import atomic
from tfthaw.formats.checkpoint import Checkpoint, load_checkpoint
from tfthaw.formats.ckpt.reader import Progress
from tfthaw.formats.model_files import serialize
from tfthaw.formats.model_paths import SAVED_MODEL_FILES, names_model
from tfthaw.graph.bound_model import BoundModel
from tfthaw.proto import GraphDef

GRAPH_TARGETS = (".pb", ".pbtxt")
# Writing a checkpoint under such a name would only mislead.
_NOT_PREFIXES = (".h5", ".hdf5", ".keras", ".tflite", ".pt", ".pth", ".npy", ".json", ".meta", ".index")


def convert_graph(
    model: BoundModel,
    target: Path,
    *,
    signature: str | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    overwrite: bool,
) -> Report:
    """A graph file is rewritten as it is, unless it is given outputs or values. Any other model is frozen."""
    if target.name in SAVED_MODEL_FILES:
        raise InputError(
            f"A graph called {target.name} would pass for a SavedModel. Choose another name. To change a "
            "SavedModel between text and binary, use model.save(path, text=...)."
        )
    report, text = Report(str(target)), target.suffix.lower() == ".pbtxt"
    graph: GraphDef = model.meta_graph.graph_def
    with atomic.new_file(target, overwrite=overwrite) as staged:
        if model.file.kind == "graph" and not (signature or inputs or outputs or model.checkpoint):
            report.changes.append(f"wrote {len(graph.node):,} nodes as {'text' if text else 'binary'}")
        else:
            graph = freeze(model, report, signature, inputs, outputs)
        staged.write_bytes(serialize(graph, text=text))
    return report


def convert_tensors(source: Path, target: Path, *, overwrite: bool, progress: Progress | None) -> Report:
    """To a .safetensors or .npz file by the target's suffix, and otherwise to a V2 checkpoint."""
    if target.suffix.lower() in _NOT_PREFIXES:
        raise InputError(
            f"tfthaw does not write {target.suffix} files. Give a target that ends in .onnx, .pb, .pbtxt, "
            ".safetensors or .npz, or the prefix of a checkpoint."
        )
    report = Report(str(target))
    with _opened(source) as tensors:
        if target.suffix.lower() in FORMATS:
            write_tensor_file(tensors, target, report, overwrite=overwrite, progress=progress)
        else:
            write_checkpoint(target, tensors, overwrite=overwrite, progress=progress)
            report.changes.append(f"wrote {len(tensors):,} tensors as a V2 checkpoint")
    if isinstance(tensors, Checkpoint) and names_model(source):
        report.notes.append(
            "The target holds the model's checkpoint, and not its graph, signatures or assets."
        )
    return report


@contextmanager
def _opened(source: Path) -> Iterator[Checkpoint | LazyTensors]:
    if source.suffix.lower() in FORMATS:
        with open_tensor_file(source) as tensors:
            yield tensors
    else:
        yield load_checkpoint(source)
