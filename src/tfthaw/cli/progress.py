"""A progress bar for long jobs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tfthaw.cli.terminal import printable

Report = Callable[[int, int | None], None]

_QUIET_SECONDS = 0.3  # a job that ends sooner draws nothing, and does not wait for rich to load


@contextmanager
def progress_bar(description: str) -> Iterator[Report]:
    """Yield `progress(done, total)`, which draws on standard error if that is a terminal.

    `total` is None while it is unknown. The bar is erased when the job ends.
    """
    start = time.monotonic()
    draw: Report | None = None

    def progress(done: int, total: int | None) -> None:
        nonlocal draw
        if draw is None and on_terminal and time.monotonic() - start >= _QUIET_SECONDS:
            draw = cleanup.enter_context(_bar(description))
        if draw is not None:
            draw(done, total)

    on_terminal = sys.stderr.isatty()
    with ExitStack() as cleanup:
        yield progress


@contextmanager
def _bar(description: str) -> Iterator[Report]:
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(text_format_no_percentage="{task.completed:,}"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
