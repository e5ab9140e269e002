"""From a signature to a standard ONNX file. The lowering is the one that runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tfthaw.compile.compiler import Compiler
from tfthaw.compile.entry import Request, tensor_names
from tfthaw.compile.export.advice import Choice, Refusal, advice
from tfthaw.compile.export.features import features_as_inputs
from tfthaw.compile.export.forms import raise_host_steps, to_plain_onnx
from tfthaw.compile.export.shapes import ShapeOverrides, input_shapes
from tfthaw.compile.export.state import refuse_state, thread_state
from tfthaw.compile.int8 import TOLERANCE, Precision, Samples, apply_recipe, wants_int8
from tfthaw.errors import UnsupportedError
from tfthaw.formats.storage import PathLike
from tfthaw.onnx.builder import building
from tfthaw.onnx.export.fences import fence_off_misfires
from tfthaw.onnx.export.files import write_model
from tfthaw.onnx.export.older_opsets import spell_out_newer_ops
from tfthaw.onnx.folding import fold_constants
from tfthaw.onnx.ir import OPSET, Block, NotStaticError, Value
from tfthaw.onnx.pipeline import Pass, run_passes
from tfthaw.runtime.plan import BAD_ARGUMENTS, evaluate
from tfthaw.runtime.sessions import Settings

if TYPE_CHECKING:
    from tfthaw.compile.int8.report import Int8Report


@dataclass(frozen=True)
class Exported:
    """The names in the file that was written."""

    inputs: list[str]
    outputs: list[str]
    unranked: list[str]  # declared as optional tensors, which alone may leave their rank open
    report: Int8Report | None = None


def export_onnx(
    compiler: Compiler,
    target: PathLike,
    *,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    overwrite: bool = False,
    opset: int | None = None,
    shapes: ShapeOverrides | None = None,
    state: bool = False,
    features: bool = False,
    precision: Precision = "float32",
    samples: Samples | None = None,
    tolerance: float = TOLERANCE,
) -> Exported:
    request = Request.of(signature, inputs, outputs)
    given = Choice(request.inputs, request.outputs, shapes or {}, state, features)
    calibration = (
        (samples, tolerance) if wants_int8(precision, samples, tolerance) and samples is not None else None
    )
    try:
        return write_onnx(compiler, target, signature, given, opset, overwrite, calibration)
    except Refusal as refusal:
        from tfthaw.graph.naming.tensor_names import shortener

        with TemporaryDirectory(prefix="tfthaw-") as folder:
            attempt = partial(
                write_onnx, compiler, Path(folder, "trial.onnx"), signature, opset=opset, overwrite=True
            )
            fixes = advice(refusal, given, attempt, shortener(compiler.model, compiler.importer, signature))
        raise UnsupportedError("\n".join([str(refusal), *fixes])) from None


def write_onnx(
    compiler: Compiler,
    target: PathLike,
    signature: str | None,
    choice: Choice,
    opset: int | None = None,
    overwrite: bool = False,
    calibration: tuple[Samples, float] | None = None,
) -> Exported:
    """Raises a `Refusal` where another choice may do. `calibration` has int8's samples and tolerance."""
    entry = compiler.entry(request := Request(signature, choice.inputs, choice.outputs))
    input_names, output_names = tensor_names(entry.inputs), tensor_names(entry.outputs)
    parameters = input_shapes(compiler, entry, input_names, choice.shapes)
    lowered = compiler.lower(entry, parameters, Settings(), set(), is_alone=True)
    block, report = lowered.block, None
    if calibration:
        from tfthaw.compile.calling.function import Function
        from tfthaw.compile.int8.search import calibrate

        recipe = calibrate(Function(compiler, request, Settings()), *calibration, for_file=lowered)
        apply_recipe(lowered, recipe)
        report = recipe.report
    with building(Block([]), evaluate):
        if choice.features:
            is_cut = choice.inputs is not None
            input_names = features_as_inputs(block, input_names, entry.subject, is_cut)
        own_count = len(input_names)
        if choice.state:
            _ = compiler.model.variables  # listing them makes their names unique
            variables = thread_state(block)
            input_names += [f"state/{variable.name}" for variable in variables]
            output_names += [f"new_state/{variable.name}" for variable in variables]
        refuse_state(block, entry.subject)
        spell_out_newer_ops(block, opset or OPSET)
        try:
            to_plain_onnx(block)
        except (NotStaticError, *BAD_ARGUMENTS) as error:
            raise UnsupportedError(f"{entry.subject} cannot be exported: for one op, {error}") from error
        raise_host_steps(block, entry, input_names, set(block.inputs[own_count:]))
        fold_constants(block)
        run_passes(block, Pass("export", fence_off_misfires))
    output_names = _apart_from(dict(zip(input_names, block.inputs, strict=True)), output_names, block.outputs)
    write_model(block, input_names, output_names, target, opset or OPSET, overwrite, entry.subject)
    ends = zip([*input_names, *output_names], block.inputs + block.outputs, strict=True)
    return Exported(input_names, output_names, [name for name, value in ends if value.shape is None], report)


def _apart_from(inputs: Mapping[str, Value], names: Sequence[str], values: Sequence[Value]) -> list[str]:
    """In ONNX a name stands for one value, whereas a signature's input and output may share a key."""
    taken = {*inputs, *names}
    distinct = []
    for name, value in zip(names, values, strict=True):
        if inputs.get(name, value) is not value:
            while name in taken:
                name += "_output"
            taken.add(name)
        distinct.append(name)
    return distinct
