"""`tfthaw show`"""

from collections.abc import Sequence
from itertools import chain
from typing import Annotated, Any

import typer

from tfthaw.cli.options import All, Checkpoint, CustomLayers, Json, Tags, custom_layers_in, split_commas


def show(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Models or checkpoints, or folders of them.")
    ],
    tags: Tags = None,
    checkpoint: Checkpoint = None,
    custom_layers: CustomLayers = None,
    everything: All = False,
    only: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="List these sections in full: signatures, hazards, layers, variables, constants, assets, "
            "objects, ops, nodes, tensors, iterators.",
        ),
    ] = None,
    match: Annotated[
        str, typer.Option(metavar="REGEX", help="List all names that contain this.", show_default=False)
    ] = "",
    values: Annotated[bool, typer.Option("--values", help="Add a preview of each tensor's values.")] = False,
    as_json: Json = False,
) -> None:
    """Summarize a model or checkpoint, or list many.

    It says what each signature takes and whether it runs, and lists layers, variables, assets, objects,
    iterators, ops, and any op with which TensorFlow would run code or touch files.

    For several models, or a folder of them, it prints a row for each, with whether it runs and exports.

    Examples:
      tfthaw show model
      tfthaw show model --match kernel --values
      tfthaw show model --only signatures --json
      tfthaw show models/ old.pb
    """
    from tfthaw.cli.summary_text import summary_lines
    from tfthaw.cli.terminal import print_json, print_lines
    from tfthaw.errors import FormatError, InputError
    from tfthaw.inspect.finding import models_at
    from tfthaw.inspect.summary import Summary, summarize

    in_full, sections = bool(everything or only or match), split_commas(only)
    options: dict[str, Any] = {
        "match": match,
        "values": values,
        "custom_layers": custom_layers_in(custom_layers),
    }
    found = [model for path in paths for model in models_at(path)]
    summaries: Sequence[Summary]
    if len(found) == 1:
        summary = summarize(found[0], split_commas(tags), only=sections, checkpoint=checkpoint, **options)
        summaries, lines = [summary], summary_lines(summary, in_full=in_full)
    elif checkpoint:
        raise InputError(f"--checkpoint is for one model, but there are {len(found)}. Give that one alone.")
    else:
        from tfthaw.cli.progress import progress_bar
        from tfthaw.cli.survey_text import survey_lines
        from tfthaw.inspect.survey import survey

        sections = sections if in_full or as_json else ["signatures", "hazards"]
        with progress_bar("Trying the models") as progress:
            summaries = entries = survey(
                found, split_commas(tags), only=sections, progress=progress, **options
            )
        lines = survey_lines(entries)
        for entry in entries if in_full else ():
            lines = chain(lines, [""], summary_lines(entry, in_full=True))
    if as_json:
        print_json(summaries[0] if len(found) == 1 else summaries)
    else:
        print_lines(lines)
    if problems := [problem for summary in summaries for problem in summary["problems"]]:
        raise FormatError("\n".join(problems))
