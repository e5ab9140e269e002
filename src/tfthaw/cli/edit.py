from typing import Annotated

import typer

from tfthaw.cli.options import Force
from tfthaw.cli.progress import progress_bar
from tfthaw.cli.report import print_report
from tfthaw.errors import InputError


def edit(
    source: Annotated[str, typer.Argument(metavar="SRC", help="A checkpoint, a SavedModel or a .meta file.")],
    target: Annotated[str, typer.Argument(metavar="DST", help="The prefix, folder or .meta file to write.")],
    drop_optimizer: Annotated[
        bool, typer.Option("--drop-optimizer", help="Remove the optimizer's state.")
    ] = False,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="REGEX", help="Remove the tensors whose keys contain a match.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a key, a scope or an object.")
    ] = None,
    cast: Annotated[
        str | None,
        typer.Option(
            metavar="DTYPE", help="Store a checkpoint's floats as float16, bfloat16, float32 or float64."
        ),
    ] = None,
    asset: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="Replace or add an asset of a SavedModel.")
    ] = None,
    rename_input: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename an input of the signatures.")
    ] = None,
    rename_output: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename an output of the signatures.")
    ] = None,
    signature: Annotated[
        str | None, typer.Option(metavar="NAME", help="Rename inputs and outputs in this signature only.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and write nothing.")
    ] = False,
    force: Force = False,
) -> None:
    """Write a copy with tensors dropped, renamed or cast, or with other assets or signature keys.

    A model's graph is kept in step with its variables, or the edit is refused. Options with a value can be
    repeated.

    Examples:
      tfthaw edit run/ckpt-9 small/ckpt --drop-optimizer --cast float16
      tfthaw edit model.ckpt body.ckpt --drop '^head/' --rename encoder=backbone
      tfthaw edit model new-model --asset vocabulary.txt=words.txt
      tfthaw edit model new-model --rename-input input_1=image --rename-output dense_3=scores
    """
    from tfthaw.edit.editing import edit_copy

    with progress_bar("Editing") as progress:
        report = edit_copy(
            source,
            target,
            drop_optimizer=drop_optimizer,
            drop=drop or (),
            rename=_pairs("--rename", rename),
            cast=cast,
            assets=_pairs("--asset", asset),
            rename_inputs=_pairs("--rename-input", rename_input),
            rename_outputs=_pairs("--rename-output", rename_output),
            signature=signature,
            dry_run=dry_run,
            overwrite=force,
            progress=progress,
        )
    print_report(report)


def _pairs(option: str, items: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in items or ():
        name, has_value, value = item.partition("=")
        if not has_value:
            raise InputError(f"{option} {item!r} has no `=`. Write it as {option} NAME=VALUE.")
        if pairs.setdefault(name, value) != value:
            raise InputError(f"{option} is given {name!r} twice. Keep one.")
    return pairs
