"""`tfthaw show`"""

from typing import Annotated

import typer

from tfthaw.cli.options import All, Checkpoint, CustomLayers, Json, Tags, custom_layers_in, split_commas


def show(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A model or checkpoint, or any of its files.")],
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
    """Summarize a model or checkpoint.

    It says what each signature takes and whether it runs, and lists variables, assets, objects,
    iterators, ops, and any op with which TensorFlow would run code or touch files.

    Examples:
      tfthaw show model
      tfthaw show model --match kernel --values
      tfthaw show model --only signatures --json
    """
    from tfthaw.cli.summary_text import summary_lines
    from tfthaw.cli.terminal import print_json, print_lines
    from tfthaw.errors import FormatError
    from tfthaw.inspect.summary import summarize

    summary = summarize(
        path,
        split_commas(tags),
        only=split_commas(only),
        match=match,
        values=values,
        checkpoint=checkpoint,
        custom_layers=custom_layers_in(custom_layers),
    )
    if as_json:
        print_json(summary)
    else:
        print_lines(summary_lines(summary, in_full=bool(everything or only or match)))
    if summary["problems"]:
        raise FormatError("\n".join(summary["problems"]))
