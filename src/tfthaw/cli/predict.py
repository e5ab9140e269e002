"""`tfthaw predict`"""

import re
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from tfthaw.cli import options
from tfthaw.cli.progress import progress_bar
from tfthaw.cli.terminal import printable
from tfthaw.errors import InputError
from tfthaw.wording import counted

_RAY_ADDRESS = re.compile(r"auto|local|ray://.*|[\w.\[\]:-]+:\d+")


def _mapping(items: Sequence[str]) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for item in items:
        name, _, names = item.partition("=")
        if not name.strip() or not (listed := options.split_commas(names)):
            raise InputError(
                f"--column {item} is not an input with its columns, as in --column size=width,height"
            )
        if columns.setdefault(name.strip(), listed) is not listed:
            raise InputError(f"--column names {name} twice. To pack columns, write --column {name}=A,B")
    return columns


def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A SavedModel, Hub module, graph or .meta file.")
    ],
    tables: Annotated[
        list[str],
        typer.Argument(
            metavar="TABLE...", help="Parquet, CSV, JSON Lines or TFRecord: files, folders, patterns."
        ),
    ],
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="TABLE", help="The .parquet, .csv or .jsonl file to write."),
    ],
    column: Annotated[
        list[str] | None,
        typer.Option(
            "--column", "-c", metavar="INPUT=A,B", help="The columns for an input or feature. Repeat it."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option("--keep", "-k", metavar="A,B", help="Columns to copy to the output.")
    ] = None,
    signature: options.Signature = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    tags: options.Tags = None,
    batch_size: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most rows in one call; by default it suits the model."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="Threads; by default all cores, or 1 for each Ray worker.")
    ] = None,
    ray: Annotated[
        bool,
        typer.Option(
            "--ray", help="Run on Ray Data. The ADDRESS of a cluster may follow: auto or HOST:PORT."
        ),
    ] = False,
    address: Annotated[str | None, typer.Option("--ray-address", hidden=True)] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The encoding of text files.")] = "utf-8",
    decimal_comma: Annotated[
        bool, typer.Option("--decimal-comma", help="Read 1,5 as one and a half.")
    ] = False,
    force: options.Force = False,
) -> None:
    """Run a model on every row of some tables.

    Columns feed the inputs of the same name, or the features of a model that takes tf.Example. The output has
    a row for each row, in order: the kept columns, then the model's outputs.

    Examples:
      tfthaw predict model rows.parquet --output scores.parquet --keep id
      tfthaw predict model iris.csv --column features=a,b,c,d --output scores.csv
      tfthaw predict s3://models/taxi 's3://trips/*.tfrecord.gz' --output scores.jsonl --ray auto
    """
    from tfthaw.api.predict import predict as score

    with progress_bar("Scoring") as progress, warnings.catch_warnings(record=True) as notes:
        warnings.filterwarnings("always", module=r"tfthaw\.")
        rows = score(
            model,
            tables,
            output,
            columns=_mapping(column or []),
            keep=[name for names in keep or [] for name in options.split_commas(names) or []],
            tags=options.split_commas(tags),
            signature=signature,
            inputs=options.split_commas(inputs),
            outputs=options.split_commas(outputs),
            batch_size=batch_size,
            threads=threads,
            ray=address or ray,
            encoding=encoding,
            decimal_comma=decimal_comma,
            overwrite=force,
            progress=progress,
        )
    for note in notes:
        if note.category.__module__.startswith("tfthaw."):
            print(f"note: {printable(str(note.message))}", file=sys.stderr)
    print(f"wrote {counted(rows, 'row')} to {printable(output)}")


class Command(typer.core.TyperCommand):
    """Typer has no option whose value may be left out, as that of --ray may."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled = [re.sub(r"^--ray=", "--ray-address=", argument) for argument in args]
        for position, argument in enumerate(args[:-1]):
            if argument == "--ray" and _RAY_ADDRESS.fullmatch(args[position + 1]):
                spelled[position] = "--ray-address"
        return super().parse_args(ctx, spelled)
