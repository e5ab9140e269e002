"""Many models as a table, with a row for each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tfthaw.cli.signature_text import spec_text
from tfthaw.cli.summary_text import kind_of
from tfthaw.cli.terminal import Heading, aligned, byte_size, screen_width
from tfthaw.wording import counted, listed

if TYPE_CHECKING:
    from tfthaw.inspect.model_summary import SpecSummary
    from tfthaw.inspect.survey import Overview

_COLUMNS = ("Model", "Kind", "Release", "Size", "Runs", "Exports", "Inputs -> outputs", "Hazards")
_SPECS_LISTED = 2
_OP_LINE = re.compile(r"^ *(\S+(?= \(node )|'.*?'(?: \(.*?\))?(?=: ))", re.MULTILINE)  # or a Keras layer's


def survey_lines(entries: Sequence[Overview]) -> Iterator[str]:
    shared = os.path.commonprefix([entry["path"] for entry in entries])  # noqa: RUF071  # some may be URLs
    folder = shared[: max(shared.rfind("/"), shared.rfind(os.sep)) + 1]
    names = [entry["path"].removeprefix(folder) for entry in entries]
    running, exporting = sum(entry["runs"] for entry in entries), sum(entry["exports"] for entry in entries)
    yield Heading(
        f"{counted(len(entries), 'model')}: {running:,} can run, {exporting:,} can be exported to ONNX"
    )
    if place := folder.removeprefix(os.path.join(os.getcwd(), "")):
        yield f"  in {place}"
    yield ""
    yield from _table([_COLUMNS, *map(_row, names, entries)])
    for heading, reasons in (
        ("Cannot run", ["\n".join(entry["obstacles"]) * bool(entry["meta_graphs"]) for entry in entries]),
        ("Runs, but cannot be exported", [entry["export_obstacle"] for entry in entries]),
    ):
        if rows := [(name, _gist(reason)) for name, reason in zip(names, reasons, strict=True) if reason]:
            yield from ("", Heading(heading), *aligned(rows, screen_width()))


def _table(rows: list[tuple[str, ...]]) -> Iterator[str]:
    """On a narrow screen, each model's name and types get lines of their own."""
    lines, width = list(aligned(rows)), screen_width()
    if width is None or max(map(len, lines)) <= width:
        yield from lines
        return
    for row, facts in zip(rows, aligned([row[1:6] for row in rows]), strict=True):
        hazards = row[7] if row is rows[0] else f"hazards: {row[7]}" * (row[7] != "-")
        yield from (f"  {row[0]}", f"  {facts}")
        yield from aligned([(f"  {row[6]}", hazards)] * (row[6] != "-" or bool(hazards)), width)


def _row(name: str, entry: Overview) -> tuple[str, ...]:
    no = "no" if entry["meta_graphs"] else "-"
    return (
        name,
        kind_of(entry),
        entry["release"].replace("TensorFlow ", "TF ").partition("-")[0] or "-",
        byte_size(entry["bytes"]) if entry["bytes"] else "-",
        "yes" if entry["runs"] else no,
        (" ".join(entry["export_options"]) or "yes") if entry["exports"] else no,
        f"{_side(entry['inputs'])} -> {_side(entry['outputs'])}"
        if entry["inputs"] or entry["outputs"]
        else "-",
        listed(entry["hazards"], 2) or "-",
    )


def _side(specs: Mapping[str, SpecSummary]) -> str:
    return listed([spec_text(spec).replace(", ", ",") for spec in specs.values()], _SPECS_LISTED) or "nothing"


def _gist(reason: str) -> str:
    """The ops or layers in the way, or else the first sentence."""
    return listed(dict.fromkeys(_OP_LINE.findall(reason))) or " ".join(reason.split()).partition(". ")[0]
