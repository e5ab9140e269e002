"""`tfthaw run`"""

from typing import Annotated

import typer

from tfthaw.cli import options
from tfthaw.cli.report import print_cost, printing_notes
from tfthaw.cli.terminal import printable
from tfthaw.compile.int8 import TOLERANCE


def run(
    path: Annotated[
        str, typer.Argument(metavar="MODEL", help="A SavedModel, graph, Keras file or any other model.")
    ],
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

    Values come from .npy or .json files, or from a table as `predict` reads it. For a string input, any other
    file is one string. Without NAME=, a file holds the only input, or all inputs by name.

    Examples:
      tfthaw run model --sample
      tfthaw run model --input features=rows.npy
      tfthaw run model --input 'features=[[5.1, 3.5, 1.4, 0.2]]' --json
      tfthaw run frozen.pb --input image:0=cat.jpg --outputs scores:0 --output scores.npz
    """
    import json

    import numpy as np

    from tfthaw import load

    layers = options.custom_layers_in(custom_layers)
    model = load(path, options.split_commas(tags), checkpoint=checkpoint, custom_layers=layers, mmap=mmap)
    table_options = options.column_mapping(column), encoding, decimal_comma, empty_rows
    with printing_notes():
        function = model.compile(
            signature,
            inputs=options.split_commas(inputs),
            outputs=options.split_commas(outputs),
            threads=threads,
            precision=precision,
            samples=options.samples_in(samples, *table_options),
            tolerance=tolerance,
        )
        # This imports the compiler, which `compile` does while it reads the weights.
        from tfthaw.cli.run_files import InputReader, plain, with_samples, write_outputs

        print_cost(function.report)
        feeds = InputReader(function, *table_options).feeds(sources or [])
        results = function(with_samples(function, feeds) if sample else feeds)
    if output is not None:
        write_outputs(results, output, overwrite=force)
    if as_json:
        print(json.dumps({key: plain(value) for key, value in results.items()}))
        return
    for key, value in results.items():
        spec = function.outputs[key]
        print(f"{printable(key)}: {spec.dtype} {list(value.shape) if spec.kind == 'dense' else spec.kind}")
        if output is None:
            print(np.array2string(value, separator=", ") if spec.kind == "dense" else value)
