from typing import Annotated

import typer

from tfthaw.cli.options import Force, Inputs, Outputs, Signature, Tags, split_commas
from tfthaw.cli.progress import progress_bar
from tfthaw.cli.report import print_report


def convert(
    source: Annotated[
        str, typer.Argument(metavar="SRC", help="A model, a checkpoint, .safetensors or .npz.")
    ],
    target: Annotated[str, typer.Argument(metavar="DST", help="The file or checkpoint prefix to write.")],
    tags: Tags = None,
    signature: Signature = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="PATH", help="The values of the variables, if not the model's own.")
    ] = None,
    force: Force = False,
) -> None:
    """Convert a model or a checkpoint to the format that DST's suffix names.

    DST can end in .onnx, .pb or .pbtxt (a frozen graph), .safetensors or .npz. Any other name is the prefix
    of a V2 checkpoint.

    Examples:
      tfthaw convert model model.onnx
      tfthaw convert model.ckpt.meta frozen.pb --outputs logits:0
      tfthaw convert run/ckpt-9 weights.safetensors
    """
    from tfthaw.api.convert import convert as write_converted

    with progress_bar("Converting") as progress:
        report = write_converted(
            source,
            target,
            tags=split_commas(tags),
            signature=signature,
            inputs=split_commas(inputs),
            outputs=split_commas(outputs),
            checkpoint=checkpoint,
            overwrite=force,
            progress=progress,
        )
    print_report(report)
