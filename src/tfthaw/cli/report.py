"""How commands say what they did."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfthaw.cli.terminal import printable

if TYPE_CHECKING:
    from tfthaw.edit.report import Report


def print_report(report: Report) -> None:
    for line in report.changes:
        print(printable(line))
    for note in report.notes:
        print(f"note: {printable(note)}")
    before, after = report.size_before, report.size_after
    if before and after is not None:
        from rich.filesize import decimal

        change = f"{decimal(abs(before - after))} {'saved' if after <= before else 'more'}"
        share = abs(1 - after / before)
        print(f"tensors: {decimal(before)} before, {decimal(after)} after, {change} ({share:.0%})")
    print(f"wrote {printable(report.target)}" if report.is_written else "dry run: nothing was written")


def print_cost(report: object) -> None:
    """Of int8, if that was asked for. Standard output is for the results."""
    for line in str(report or "").splitlines():
        print(printable(line), file=sys.stderr)


@contextmanager
def printing_notes() -> Iterator[None]:
    """Print tfthaw's warnings once the work has succeeded."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.filterwarnings("always", module=r"tfthaw\.")
        yield
    for note in notes:
        if note.category.__module__.startswith("tfthaw."):
            print(f"note: {printable(str(note.message))}", file=sys.stderr)
