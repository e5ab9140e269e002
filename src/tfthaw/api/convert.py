"""`tfthaw.convert`: the target's suffix chooses the conversion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from tfthaw.compile.int8 import TOLERANCE, Precision, Samples, wants_int8
from tfthaw.edit.convert import GRAPH_TARGETS, convert_graph, convert_tensors
from tfthaw.edit.report import Report
from tfthaw.edit.tensor_files import tensor_target
from tfthaw.errors import InputError
from tfthaw.formats.ckpt.reader import Progress
from tfthaw.formats.model_files import Tags
from tfthaw.formats.storage import PathLike, as_path
from tfthaw.loading import open_model

if TYPE_CHECKING:
    from tfthaw.keras.custom import CustomLayer


def convert(
    source: PathLike,
    target: PathLike,
    *,
    to: Literal["savedmodel"] | None = None,
    tags: Tags = None,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    checkpoint: PathLike | None = None,
    custom_layers: Mapping[str, CustomLayer] | None = None,
    opset: int | None = None,
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    state: bool = False,
    features: bool = False,
    precision: Precision = "float32",
    samples: Samples | None = None,
    tolerance: float = TOLERANCE,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write `source` as .onnx, a frozen .pb or .pbtxt, .safetensors, .npz, or else a V2 checkpoint.

    With `to="savedmodel"` the target is a SavedModel's folder.
    That and the first three take a model, and the arguments that `load` and `Model.compile` take.
    For `opset`, `shapes`, `state`, `features` and `precision`, see `Model.export_onnx`.
    """
    source, given, target = as_path(source), target, as_path(target)
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (inputs, outputs))
    if to not in (None, "savedmodel"):
        raise InputError(
            f"`to` can only be 'savedmodel', not {to!r}. The target's suffix chooses the others."
        )
    suffix = to or target.suffix.lower()
    if suffix == ".onnx":
        from tfthaw.compile.compiler import Compiler
        from tfthaw.compile.export import export_onnx

        compiler = Compiler(open_model(source, tags, checkpoint, custom_layers))
        names = export_onnx(
            compiler,
            target,
            signature=signature,
            inputs=inputs,
            outputs=outputs,
            overwrite=overwrite,
            opset=opset,
            shapes=shapes,
            state=state,
            features=features,
            precision=precision,
            samples=samples,
            tolerance=tolerance,
        )
        return Report(
            str(target),
            changes=[
                f"inputs: {', '.join(names.inputs)}",
                f"outputs: {', '.join(names.outputs)}",
                *str(names.report or "").splitlines(),
            ],
            notes=[
                f"the rank of {name} is open, so it is an optional tensor. --shape fixes an input's."
                for name in names.unranked
            ],
        )
    if wants_int8(precision, samples, tolerance):
        raise InputError(f"The precision int8 is for a target that ends in .onnx, unlike {target}.")
    if opset or shapes or state or features:
        raise InputError(
            f"An opset, shapes, state and features are for a target that ends in .onnx, unlike {target}."
        )
    if to:
        from tfthaw.edit.object_form import save_built_model

        model = open_model(source, tags, checkpoint, custom_layers)
        if model.file.kind != "built" or signature or inputs or outputs:
            raise InputError(
                f"Only a whole Keras or TensorFlow.js model can be made a SavedModel, unlike {source}."
            )
        save_built_model(model, target, overwrite=overwrite, text=False)
        return Report(str(target), changes=[f"signatures: {', '.join(model.signatures)}"])
    if suffix in GRAPH_TARGETS:
        model = open_model(source, tags, checkpoint, custom_layers)
        return convert_graph(
            model, target, signature=signature, inputs=inputs, outputs=outputs, overwrite=overwrite
        )
    if signature or inputs or outputs or checkpoint:
        raise InputError(
            "A signature, inputs, outputs or a checkpoint can be given only for a target ending in .onnx, "
            f".pb or .pbtxt. Leave them out, or rename {target}."
        )
    return convert_tensors(source, tensor_target(given), overwrite=overwrite, progress=progress)
