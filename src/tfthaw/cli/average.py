from typing import Annotated

import typer

from tfthaw.cli.options import Force
from tfthaw.cli.progress import progress_bar
from tfthaw.cli.report import print_report


def average(
    sources: Annotated[
        list[str], typer.Argument(metavar="A B...", help="Checkpoints or SavedModels, oldest first.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DST", help="The prefix or folder to write.")
    ],
    force: Force = False,
) -> None:
    """Write the mean of checkpoints.

    Floats are averaged. Counters, tables and other tensors come from the last, and so does the graph of a
    SavedModel.

    Examples:
      tfthaw average run/ckpt-8 run/ckpt-9 --output mean/ckpt
      tfthaw average run/ckpt-*.index --output mean/ckpt
    """
    from tfthaw.edit.average import average as write_mean

    with progress_bar("Averaging") as progress:
        report = write_mean(sources, output, overwrite=force, progress=progress)
    print_report(report)
