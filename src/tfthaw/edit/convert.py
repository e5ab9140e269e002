"""Conversions among TensorFlow's own formats and flat files of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tfthaw.edit.freeze import freeze
from tfthaw.edit.object_form import save_built_model
from tfthaw.edit.report import Report
from tfthaw.edit.save import changed_tensors, write_model
from tfthaw.edit.tensor_files import GRAPH_LEFT_OUT, stored_tensors, write_tensors
from tfthaw.errors import InputError
from tfthaw.formats import atomic
from tfthaw.formats.ckpt.reader import Progress
from tfthaw.formats.model_files import serialize
from tfthaw.formats.paths.contents import identify
from tfthaw.formats.paths.kinds import SAVED_MODEL_FILES, is_flat
from tfthaw.graph.bound_model import BoundModel
from tfthaw.proto import GraphDef
from tfthaw.wording import counted

GRAPH_TARGETS = (".pb", ".pbtxt")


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
    model.file.require_whole()
    if target.name in SAVED_MODEL_FILES:
        raise InputError(
            f"A graph called {target.name} would pass for a SavedModel. Choose another name. To change a "
            "SavedModel between text and binary, use model.save(path, text=...)."
        )
    report, text = Report(str(target)), target.suffix.lower() == ".pbtxt"
    graph: GraphDef = model.meta_graph.graph_def
    with atomic.new_file(target, overwrite=overwrite) as staged:
        if model.file.kind == "graph" and not (signature or inputs or outputs or model.checkpoint):
            report.changes.append(
                f"wrote {counted(len(graph.node), 'node')} as {'text' if text else 'binary'}"
            )
        else:
            graph = freeze(model, report, signature, inputs, outputs)
        staged.write_bytes(serialize(graph, text=text))
    return report


def convert_to_saved_model(
    model: BoundModel,
    target: Path,
    *,
    signature: str | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    overwrite: bool,
) -> Report:
    """A SavedModel or a Keras file stays whole, unless it is given a signature, inputs or outputs."""
    if signature or inputs or outputs or model.file.kind not in ("built", "saved_model"):
        from tfthaw.edit.plain_form import save_part

        return save_part(model, target, signature, inputs, outputs, overwrite=overwrite)
    report = Report(str(target), changes=[f"signatures: {', '.join(model.signatures)}"])
    if model.file.kind == "built":
        save_built_model(model, target, overwrite=overwrite, text=False)
    else:
        tensors = changed_tensors(model, {})
        report.notes += write_model(model.file, target, tensors, model.new_assets, overwrite=overwrite)[1]
    return report


def convert_tensors(
    source: Path | BoundModel, target: Path, *, overwrite: bool, progress: Progress | None
) -> Report:
    report, tensors = Report(str(target)), stored_tensors(source)
    write_tensors(tensors, target, report, overwrite=overwrite, progress=progress)
    if not is_flat(target):
        report.changes.append(f"wrote {counted(len(tensors), 'tensor')} as a V2 checkpoint")
    if isinstance(source, BoundModel) or identify(source).means_model:
        report.notes.append(GRAPH_LEFT_OUT)
    return report
