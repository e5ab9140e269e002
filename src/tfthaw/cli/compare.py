"""`tfthaw compare`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfthaw.cli import options
from tfthaw.cli.report import printing_notes
from tfthaw.cli.terminal import Heading, aligned, print_json, print_lines, screen_width
from tfthaw.errors import InputError
from tfthaw.wording import counted, listed

if TYPE_CHECKING:
    from tfthaw.measure.comparison import Comparison
    from tfthaw.measure.errors import Deviation


def compare(
    a: Annotated[
        str, typer.Argument(metavar="A", help="A model, an .onnx file, or outputs in .npz or .json.")
    ],
    b: Annotated[str | None, typer.Argument(metavar="[B]", help="The one to compare it with.")] = None,
    tensorflow: Annotated[
        str | None,
        typer.Option(metavar="PYTHON", help="In place of B: run A in this interpreter's TensorFlow."),
    ] = None,
    sources: options.Sources = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Rows to make up, without --input.")] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="The largest relative error; for float32, 0.001 by default."),
    ] = None,
    pair: Annotated[
        list[str] | None,
        typer.Option(metavar="A=B", help="An input or output that B names otherwise. Repeat it."),
    ] = None,
    pixels: options.Pixels = None,
    rate: options.Rate = None,
    signature: options.Signature = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    tags: options.Tags = None,
    checkpoint: options.Checkpoint = None,
    custom_layers: options.CustomLayers = None,
    as_json: options.Json = False,
) -> None:
    """Check that two models give the same outputs.

    It runs both on the same inputs, given or made up, and prints the error of each output. For two models
    that differ, it names the first layer that does. It exits with 0 if all agree, 1 if not, and 2 on trouble.

    Examples:
      tfthaw compare model model.onnx
      tfthaw compare model --tensorflow old-venv/bin/python
      tfthaw compare model recorded.npz --input features=rows.npy
    """
    import dataclasses

    from tfthaw.api import measure

    if bad := [item for item in pair or () if not all(item.partition("="))]:
        raise InputError(f"--pair {bad[0]} is not two names, as in --pair scores=output_0")
    with printing_notes():
        result = measure.compare(
            a,
            b,
            options.feeds_in(sources, pixels, rate),
            tensorflow=tensorflow,
            batch=batch,
            tolerance=tolerance,
            pairs=dict(item.split("=", 1) for item in pair or ()),
            signature=signature,
            inputs=options.split_commas(inputs),
            outputs=options.split_commas(outputs),
            tags=options.split_commas(tags),
            checkpoint=checkpoint,
            custom_layers=options.custom_layers_in(custom_layers),
        )
    if as_json:
        print_json(dataclasses.asdict(result, dict_factory=_without_infinity))
    else:
        print_lines(_lines(result))
    if not result.same:
        raise typer.Exit(1)


def _without_infinity(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: "inf" if value == float("inf") else value for name, value in fields}


def _lines(result: "Comparison") -> Iterator[str]:
    width, differing = screen_width(), sum(not output.same for output in result.outputs)
    outputs = counted(len(result.outputs), "output")
    yield Heading(f"Different: {differing:,} of {outputs}" if differing else f"Same: {outputs}")
    inputs = listed([f"{name} {kind}" for name, kind in result.inputs.items()])
    given = [("on", f"{'made-up ' * result.made_up}{inputs}")] * bool(inputs)
    yield from aligned([("A", result.a), ("B", result.b), *given], width)
    yield ""
    yield from aligned(
        [("same" if item.same else "DIFFERS", *_cells(item)) for item in result.outputs], width
    )
    if layer := result.first_layer:
        yield from ("", Heading(f"First layer that differs: {layer.name}"))
        yield from aligned([_cells(layer)[1:]], width)
        yield from [f"  from the node {result.first_node}"] * (result.first_node not in (None, layer.name))
    for note in result.notes:
        yield from (
            "",
            *(line[2:] for line in aligned([(line,) for line in f"note: {note}".splitlines()], width)),
        )


def _cells(item: "Deviation") -> tuple[str, ...]:
    if item.type_a is None or item.type_b is None:
        return item.name, item.type_a or item.type_b or "", f"only in {'A' if item.type_a else 'B'}"
    facts = [f"B has {item.type_b}"] * (item.type_a != item.type_b)
    if item.error is not None:
        facts += [f"error {item.error:.2g}", f"largest difference {item.largest_difference:.2g}"]
    if item.differing:
        facts.append(f"{item.differing:,} of {item.size:,} differ")
    return item.name, item.type_a, ", ".join(facts) or "equal"
