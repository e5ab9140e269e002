"""From a signature to a standard ONNX file. The lowering is the one that runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfthaw.compile.compiler import Compiler
from tfthaw.compile.entry import Request, tensor_names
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
    is_int8 = wants_int8(precision, samples, tolerance)
    entry = compiler.entry(request := Request.of(signature, inputs, outputs))
    input_names, output_names = tensor_names(entry.inputs), tensor_names(entry.outputs)
    parameters = input_shapes(compiler, entry, input_names, shapes or {})
    lowered = compiler.lower(entry, parameters, Settings(), set(), is_alone=True)
    block, report = lowered.block, None
    if is_int8 and samples is not None:
        from tfthaw.compile.calling.function import Function
        from tfthaw.compile.int8.search import calibrate

        recipe = calibrate(Function(compiler, request, Settings()), samples, tolerance, for_file=lowered)
        apply_recipe(lowered, recipe)
        report = recipe.report
    with building(Block([]), evaluate):
        if features:
            input_names = features_as_inputs(block, input_names, entry.subject)
        if state:
            variables = thread_state(block)
            input_names += [f"state/{variable.name}" for variable in variables]
            output_names += [f"new_state/{variable.name}" for variable in variables]
        refuse_state(block, entry.subject)
        spell_out_newer_ops(block, opset or OPSET)
        try:
            to_plain_onnx(block)
        except (NotStaticError, *BAD_ARGUMENTS) as error:
            raise UnsupportedError(f"{entry.subject} cannot be exported: for one op, {error}") from error
        raise_host_steps(block, entry, input_names)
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
