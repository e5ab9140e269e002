"""Options that several commands share. Use one as `tags: Tags = None`."""

from typing import Annotated

import typer

Tags = Annotated[
    str | None,
    typer.Option("--tags", metavar="A,B", help="The tag set of the meta graph, if the model has several."),
]
Signature = Annotated[
    str | None,
    typer.Option("--signature", metavar="NAME", help="The signature, if not the default or only one."),
]
Inputs = Annotated[
    str | None,
    typer.Option("--inputs", metavar="A:0,B:0", help="Tensors to feed, in place of a signature."),
]
Outputs = Annotated[
    str | None,
    typer.Option("--outputs", metavar="C:0,D:0", help="Tensors to compute, in place of a signature."),
]
Force = Annotated[bool, typer.Option("--force", "-f", help="Replace the target if it exists.")]
All = Annotated[bool, typer.Option("--all", "-a", help="List everything, however long.")]
Json = Annotated[bool, typer.Option("--json", help="Print everything as JSON.")]


def split_commas(value: str | None) -> list[str] | None:
    """The items of --tags, --inputs or --outputs: None if it was not given, and [] if it is empty."""
    if value is None:
        return None
    return [item for item in map(str.strip, value.split(",")) if item]
