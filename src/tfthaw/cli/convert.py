from typing import Annotated, Literal

import typer

from tfthaw.cli.options import (
    Checkpoint,
    CustomLayers,
    Force,
    Inputs,
    Outputs,
    Precision,
    Samples,
    Signature,
    Tags,
    Tolerance,
    custom_layers_in,
    samples_in,
    split_commas,
)
from tfthaw.cli.progress import progress_bar
from tfthaw.cli.report import print_report
from tfthaw.compile.int8 import TOLERANCE
from tfthaw.errors import InputError


def _parse_shape(text: str) -> tuple[str, list[int | str | None]]:
    name, _, sizes = text.rpartition("=")
    items = split_commas(sizes.strip(" []()")) or []
    is_open = {"?", "-1", "None"}.__contains__
    if not name or not all(item.isdecimal() or item.isidentifier() or is_open(item) for item in items):
        raise InputError(f"--shape {text} is not a name with its sizes, as in --shape image=batch,224,224,3")
    return name, [None if is_open(item) else int(item) if item.isdecimal() else item for item in items]


def convert(
    source: Annotated[
        str, typer.Argument(metavar="SRC", help="A model, a checkpoint, .safetensors or .npz.")
    ],
    target: Annotated[str, typer.Argument(metavar="DST", help="The file or checkpoint prefix to write.")],
    to: Annotated[Literal["savedmodel"] | None, typer.Option(help="A format that has no suffix.")] = None,
    tags: Tags = None,
    signature: Signature = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    checkpoint: Checkpoint = None,
    custom_layers: CustomLayers = None,
    opset: Annotated[int | None, typer.Option(metavar="N", help="For .onnx: the opset, if not 21.")] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="For .onnx: an input's sizes, as numbers or names. Repeat it."),
    ] = None,
    state: Annotated[
        bool, typer.Option("--state", help="For .onnx: pass the variables that change in and out.")
    ] = False,
    features: Annotated[
        bool, typer.Option("--features", help="For .onnx: take the features of tf.Example as inputs.")
    ] = False,
    precision: Precision = "float32",
    samples: Samples = None,
    tolerance: Tolerance = TOLERANCE,
    force: Force = False,
) -> None:
    """Convert a model or a checkpoint to the format that DST's suffix names.

    DST can end in .onnx, .pb or .pbtxt (a frozen graph), .safetensors or .npz. Any other name is the prefix
    of a V2 checkpoint.

    Examples:
      tfthaw convert model model.onnx
      tfthaw convert model model.onnx --opset 17 --shape features=batch,4
      tfthaw convert model small.onnx --precision int8 --samples rows.npy
      tfthaw convert model.ckpt.meta frozen.pb --outputs logits:0
      tfthaw convert model.h5 exported --to savedmodel
      tfthaw convert model embedder --to savedmodel --outputs embedding=dense
      tfthaw convert frozen.pb servable --to savedmodel --inputs image=x --outputs scores=Softmax
      tfthaw convert run/ckpt-9 weights.safetensors
    """
    from tfthaw.api.convert import convert as write_converted

    with progress_bar("Converting") as progress:
        report = write_converted(
            source,
            target,
            to=to,
            tags=split_commas(tags),
            signature=signature,
            inputs=split_commas(inputs),
            outputs=split_commas(outputs),
            checkpoint=checkpoint,
            custom_layers=custom_layers_in(custom_layers),
            opset=opset,
            shapes=dict(map(_parse_shape, shape or [])),
            state=state,
            features=features,
            precision=precision,
            samples=samples_in(samples),
            tolerance=tolerance,
            overwrite=force,
            progress=progress,
        )
    print_report(report)
