"""`tfthaw diff`"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tfthaw.cli.options import All, Json, Tags, split_commas
from tfthaw.cli.progress import progress_bar
from tfthaw.cli.terminal import Heading, aligned, print_json, print_lines

if TYPE_CHECKING:
    from tfthaw.inspect.difference import Change

_MARKS = {"added": "+", "removed": "-"}
_LONG_SECTIONS = ("constants", "nodes")
_ROWS_OF_A_LONG_SECTION = 20


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help="A model or checkpoint.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The one to compare it with.")],
    tags: Tags = None,
    tolerance: Annotated[
        float, typer.Option(metavar="X", help="Numbers that are at most this far apart count as equal.")
    ] = 0.0,
    everything: All = False,
    as_json: Json = False,
) -> None:
    """Compare two models or checkpoints.

    It lists added, removed and reshaped tensors, the largest difference in each of the others, and what
    changed in signatures, assets, ops and nodes. It exits with 0 if nothing differs, 1 if something
    does, and 2 on trouble.

    Examples:
      tfthaw diff model model
      tfthaw diff model/variables/variables model --tolerance 1e-6
    """
    from tfthaw.inspect import difference

    with progress_bar("Comparing") as progress:
        changes = difference.diff(a, b, split_commas(tags), tolerance=tolerance, progress=progress)
    if as_json:
        print_json([_as_data(change) for change in changes])
    else:
        print_lines(_lines(changes, everything))
    if changes:
        raise typer.Exit(1)


def _as_data(change: "Change") -> dict[str, object]:
    largest = str(change.largest_difference)  # JSON has no such numbers as these two
    return vars(change) | ({"largest_difference": largest} if largest in ("nan", "inf") else {})


def _lines(changes: list["Change"], in_full: bool) -> Iterator[str]:
    sections: dict[str, list[Change]] = {}
    for change in changes:
        sections.setdefault(change.section, []).append(change)
    for section, members in sections.items():
        kinds = Counter(change.kind for change in members)
        yield Heading(f"{section.capitalize()}: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items())}")
        shown = members if in_full or section not in _LONG_SECTIONS else members[:_ROWS_OF_A_LONG_SECTION]
        yield from aligned([(f"{_MARKS.get(c.kind, '~')} {c.name}", _detail(c)) for c in shown])
        if len(shown) < len(members):
            yield f"  ... {len(members) - len(shown):,} more (--all)"


def _detail(change: "Change") -> str:
    parts = [" -> ".join(dict.fromkeys(filter(None, (change.before, change.after))))]
    if change.differing is not None:
        parts.append(f"{change.differing:,} of {change.size:,} differ")
    if change.largest_difference:
        parts.append(f"largest difference {change.largest_difference:.6g}")
    return ", ".join(parts)
