"""`tfthaw run`"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfthaw.cli import options
from tfthaw.cli.report import print_cost, printing_notes
from tfthaw.cli.terminal import printable
from tfthaw.compile.int8 import TOLERANCE

if TYPE_CHECKING:
    from tfthaw.graph.signatures import TensorSpec


def run(
    path: Annotated[
        str, typer.Argument(metavar="MODEL", help="A SavedModel, graph, Keras file or any other model.")
    ],
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="Inputs, as for --input.", show_default=False),
    ] = None,
    sources: Annotated[
        list[str] | None,
        typer.Option(
            "--input", "-i", metavar="NAME=FILE", help="An input: a file, or a JSON value. Repeat it."
        ),
    ] = None,
    sample: Annotated[bool, typer.Option("--sample", help="Make up the inputs that are not given.")] = False,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write the results to .npz or .json.")
    ] = None,
    pixels: options.Pixels = None,
    size: options.Size = None,
    rate: options.Rate = None,
    top: options.Top = None,
    labels: options.Labels = None,
    signature: options.Signature = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    tags: options.Tags = None,
    checkpoint: options.Checkpoint = None,
    custom_layers: options.CustomLayers = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="Threads to use; by default all cores.")
    ] = None,
    precision: options.Precision = "float32",
    samples: options.Samples = None,
    tolerance: options.Tolerance = TOLERANCE,
    column: options.Columns = None,
    encoding: options.Encoding = "utf-8",
    decimal_comma: options.DecimalComma = False,
    empty_rows: options.EmptyRows = None,
    as_json: options.Json = False,
    mmap: options.Mmap = False,
    force: options.Force = False,
) -> None:
    """Make one prediction.

    Values come from .npy or .json files, TensorFlow Serving's request bodies, images, WAV files, folders of
    those, .txt with a row on each line, or a table as `predict` reads it. For a string input, any other file
    is one string. Without NAME=, a file holds the only input, or all inputs by name.

    Examples:
      tfthaw run model --sample
      tfthaw run model --input features=rows.npy
      tfthaw run model --input 'features=[[5.1, 3.5, 1.4, 0.2]]' --json
      tfthaw run model cat.jpg dog.png --pixels 0..1 --top 3 --labels labels.txt
      tfthaw run model request.json --json
      tfthaw run frozen.pb --input image:0=cat.jpg --outputs scores:0 --output scores.npz
    """
    from tfthaw.api.model import load
    from tfthaw.api.run import choice
    from tfthaw.api.run import run as predict

    given, columns = [*(files or ()), *(sources or ())], options.column_mapping(column)
    layers = options.custom_layers_in(custom_layers)
    model = load(path, options.split_commas(tags), checkpoint=checkpoint, custom_layers=layers, mmap=mmap)
    with printing_notes():
        function = model.compile(
            **choice(
                model, given, signature, options.split_commas(inputs), options.split_commas(outputs), sample
            ),
            threads=threads,
            precision=precision,
            samples=options.samples_in(
                samples, columns, encoding, decimal_comma, empty_rows, pixels, rate, options.image_size(size)
            ),
            tolerance=tolerance,
        )
        print_cost(function.report)
        results = predict(
            function,
            given,
            sample=sample,
            pixels=pixels,
            size=options.image_size(size),
            rate=rate,
            top=top,
            labels=labels,
            columns=columns,
            encoding=encoding,
            decimal_comma=decimal_comma,
            empty_rows=empty_rows,
        )
    if output is not None or as_json:
        from tfthaw.cli import run_files

        if output is not None:
            run_files.write_outputs(results, output, overwrite=force)
        if as_json:
            print(run_files.as_json(results))
            return
    _print_results(results, function.outputs, with_values=output is None)


def _print_results(results: Mapping[str, Any], specs: Mapping[str, "TensorSpec"], with_values: bool) -> None:
    """File names and labels come first, with a line for each row."""
    import numpy as np

    columns = {key: np.atleast_1d(value) for key, value in results.items() if key not in specs}
    if columns and with_values:
        from tfthaw.cli.run_files import table_lines

        print(*map(printable, table_lines(columns)), sep="\n")
    for key, value in results.items():
        if spec := specs.get(key):
            print(
                f"{printable(key)}: {spec.dtype} {list(value.shape) if spec.kind == 'dense' else spec.kind}"
            )
        if spec and with_values:
            print(np.array2string(value, separator=", ") if spec.kind == "dense" else value)
