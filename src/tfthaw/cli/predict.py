"""`tfthaw predict`"""

import re
from typing import Annotated, Any

import typer

from tfthaw.cli import options
from tfthaw.cli.progress import progress_bar
from tfthaw.cli.report import print_cost, printing_notes
from tfthaw.cli.terminal import printable
from tfthaw.compile.int8 import TOLERANCE
from tfthaw.wording import counted

_RAY_ADDRESS = re.compile(r"auto|local|ray://.*|[\w.\[\]:-]+:\d+")


def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A SavedModel, graph, Keras file or any other model.")
    ],
    tables: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="Tables, .txt, images or WAV files; or folders or patterns of those."
        ),
    ],
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="TABLE", help="The .parquet, .csv or .jsonl file to write."),
    ],
    column: options.Columns = None,
    keep: Annotated[
        list[str] | None, typer.Option("--keep", "-k", metavar="A,B", help="Columns to copy to the output.")
    ] = None,
    pixels: options.Pixels = None,
    size: options.Size = None,
    rate: options.Rate = None,
    top: options.Top = None,
    labels: options.Labels = None,
    skip_unreadable: Annotated[
        bool,
        typer.Option("--skip-unreadable", help="Name the images or sounds that cannot be read, and go on."),
    ] = False,
    signature: options.Signature = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    tags: options.Tags = None,
    checkpoint: options.Checkpoint = None,
    custom_layers: options.CustomLayers = None,
    batch_size: Annotated[
        int | None,
        typer.Option(metavar="N", help="The most rows in one call; by default it suits the model."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="Threads; by default all cores, or 1 for each Ray worker.")
    ] = None,
    precision: options.Precision = "float32",
    samples: options.Samples = None,
    tolerance: options.Tolerance = TOLERANCE,
    ray: Annotated[
        bool,
        typer.Option(
            "--ray", help="Run on Ray Data. The ADDRESS of a cluster may follow: auto or HOST:PORT."
        ),
    ] = False,
    address: Annotated[str | None, typer.Option("--ray-address", hidden=True)] = None,
    encoding: options.Encoding = "utf-8",
    decimal_comma: options.DecimalComma = False,
    empty_rows: options.EmptyRows = None,
    as_they_are: Annotated[
        bool, typer.Option("--no-escape-formulas", help="In CSV, put no ' before text such as =1+1.")
    ] = False,
    mmap: options.Mmap = False,
    force: options.Force = False,
) -> None:
    """Run a model on every row of some tables, or on every image or sound.

    Tables are Parquet, CSV, JSON Lines or TFRecord. Columns feed the inputs of the same name, or the features
    of a model that takes tf.Example. The output has a row for each row, line or file, in order: the kept
    columns or the file's name, then the model's outputs.

    Examples:
      tfthaw predict model rows.parquet --output scores.parquet --keep id
      tfthaw predict model iris.csv --column features=a,b,c,d --output scores.csv
      tfthaw predict model photos --pixels 0..1 --top 3 --labels labels.txt --output tags.csv
      tfthaw predict model clips --rate 16000 --output scores.jsonl
      tfthaw predict s3://models/taxi 's3://trips/*.tfrecord.gz' --output scores.jsonl --ray auto
    """
    from tfthaw.api.predict import predict as score

    with printing_notes(), progress_bar("Scoring") as progress:
        rows = score(
            model,
            tables,
            output,
            columns=options.column_mapping(column),
            keep=[name for names in keep or [] for name in options.split_commas(names) or []],
            pixels=pixels,
            size=options.image_size(size),
            rate=rate,
            top=top,
            labels=labels,
            skip_unreadable=skip_unreadable,
            tags=options.split_commas(tags),
            signature=signature,
            inputs=options.split_commas(inputs),
            outputs=options.split_commas(outputs),
            batch_size=batch_size,
            threads=threads,
            checkpoint=checkpoint,
            custom_layers=options.custom_layers_in(custom_layers),
            mmap=mmap,
            precision=precision,
            samples=samples,
            tolerance=tolerance,
            on_report=print_cost,
            ray=address or ray,
            encoding=encoding,
            decimal_comma=decimal_comma,
            empty_rows=empty_rows,
            escape_formulas=not as_they_are,
            overwrite=force,
            progress=progress,
        )
    print(f"wrote {counted(rows, 'row')} to {printable(output)}")


class Command(typer.core.TyperCommand):
    """Typer has no option whose value may be left out, as that of --ray may."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled = [re.sub(r"^--ray=", "--ray-address=", argument) for argument in args]
        for position, argument in enumerate(args[:-1]):
            if argument == "--ray" and _RAY_ADDRESS.fullmatch(args[position + 1]):
                spelled[position] = "--ray-address"
        return super().parse_args(ctx, spelled)
