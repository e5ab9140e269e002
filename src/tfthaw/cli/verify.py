"""`tfthaw verify`"""

from typing import Annotated

import typer

from tfthaw.cli.progress import progress_bar
from tfthaw.cli.terminal import print_lines
from tfthaw.errors import without_secrets
from tfthaw.wording import counted


def verify(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A model or checkpoint, or any of its files.")],
) -> None:
    """Check a model or checkpoint for damage.

    It reads every tensor against its checksum, and looks for missing shards and assets, variables
    without a value, and references that lead nowhere. It lists every problem, and then exits with 1.

    Examples:
      tfthaw verify model
    """
    from tfthaw.inspect import verification

    with progress_bar("Verifying") as progress:
        checked = verification.verify(path, progress=progress)
    counts = [(checked.tensors, "stored tensor"), (checked.nodes, "node"), (checked.assets, "asset")]
    found = ", ".join(counted(*count) for count in counts if count[0])
    print_lines([f"{without_secrets(path)}: OK ({found or 'empty'})"])
