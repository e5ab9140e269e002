"""`tfthaw.convert`: the target's suffix chooses the conversion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from tfthaw.compile.int8 import TOLERANCE, Precision, Samples, wants_int8
from tfthaw.edit.convert import GRAPH_TARGETS, convert_graph, convert_tensors, convert_to_saved_model
from tfthaw.edit.report import Report
from tfthaw.edit.save import Loaded, detached
from tfthaw.edit.tensor_files import tensor_target
from tfthaw.errors import InputError
from tfthaw.formats.ckpt.reader import Progress
from tfthaw.formats.model_files import Tags
from tfthaw.formats.storage import PathLike, as_path
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.naming.default_choice import Names, spelled
from tfthaw.loading import open_model

if TYPE_CHECKING:
    from tfthaw.api.model import Model
    from tfthaw.keras.custom import CustomLayer


def convert(
    source: PathLike | Model,
    target: PathLike,
    *,
    to: Literal["savedmodel"] | None = None,
    tags: Tags = None,
    signature: str | None = None,
    inputs: Names | None = None,
    outputs: Names | None = None,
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
    """Write a path or a `Model` as .onnx, a frozen .pb or .pbtxt, .safetensors, .npz, or else a checkpoint.

    With `to="savedmodel"` the target is a SavedModel's folder.
    That and the first three take a model, and the arguments that `load` and `Model.compile` take.
    For `opset`, `shapes`, `state`, `features` and `precision`, see `Model.export_onnx`.
    """
    given, target, inputs, outputs = target, as_path(target), spelled(inputs), spelled(outputs)
    if isinstance(source, Loaded) and (tags or checkpoint or custom_layers):
        raise InputError(
            "A loaded model has its tags, weights and layers already. Pass its path to give others."
        )
    origin = detached(source) if isinstance(source, Loaded) else as_path(source)

    def opened() -> BoundModel:
        return (
            origin if isinstance(origin, BoundModel) else open_model(origin, tags, checkpoint, custom_layers)
        )

    if to not in (None, "savedmodel"):
        raise InputError(
            f"`to` can only be 'savedmodel', not {to!r}. The target's suffix chooses the others."
        )
    suffix = to or target.suffix.lower()
    if suffix == ".onnx":
        from tfthaw.compile.compiler import Compiler
        from tfthaw.compile.export import export_onnx

        compiler = Compiler(opened())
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
    if to or suffix in GRAPH_TARGETS:
        write = convert_to_saved_model if to else convert_graph
        return write(
            opened(), target, signature=signature, inputs=inputs, outputs=outputs, overwrite=overwrite
        )
    if signature or inputs or outputs or checkpoint:
        raise InputError(
            "A signature, inputs, outputs or a checkpoint can be given only for a target ending in .onnx, "
            f".pb or .pbtxt, or with --to savedmodel. Leave them out, or rename {target}."
        )
    return convert_tensors(origin, tensor_target(given), overwrite=overwrite, progress=progress)
