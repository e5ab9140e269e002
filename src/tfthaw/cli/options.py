"""Options that several commands share. Use one as `tags: Tags = None`."""

import os
import runpy
from typing import Annotated, Any, Literal

import typer

from tfthaw.errors import InputError

Sources = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="NAME=FILE", help="An input, as for `run`. Repeat it."),
]
Threads = Annotated[
    int | None, typer.Option("--threads", metavar="N", help="Threads to use; by default all cores.")
]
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
    typer.Option("--inputs", metavar="A,KEY=B", help="Layers or tensors to feed, as `show` names them."),
]
Outputs = Annotated[
    str | None,
    typer.Option("--outputs", metavar="C,KEY=D", help="Layers or tensors to compute, as `show` names them."),
]
Checkpoint = Annotated[
    str | None,
    typer.Option("--checkpoint", metavar="PATH", help="The weights, if they are not the model's own."),
]
CustomLayers = Annotated[
    str | None,
    typer.Option(
        "--custom-layers",
        metavar="FILE",
        help="A Python file that defines `custom_layers` for a Keras model.",
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", "-c", metavar="INPUT=A,B", help="The columns for an input or feature. Repeat it."
    ),
]
Encoding = Annotated[str, typer.Option("--encoding", metavar="NAME", help="The encoding of text tables.")]
DecimalComma = Annotated[bool, typer.Option("--decimal-comma", help="Read 1,5 as one and a half.")]
EmptyRows = Annotated[
    Literal["skip", "score"] | None,
    typer.Option("--empty-rows", help="What to do with CSV rows whose cells are all empty."),
]
Pixels = Annotated[
    str | None,
    typer.Option(
        "--pixels",
        metavar="LOW..HIGH",
        help="The range that images get: 0..1, -1..1, 0..255, torch or caffe.",
    ),
]
Size = Annotated[
    str | None,
    typer.Option("--size", metavar="H,W[,C]", help="For images, if the input leaves its size open."),
]
Rate = Annotated[
    int | None, typer.Option("--rate", metavar="HZ", help="Resample sounds to the model's rate.")
]
Top = Annotated[
    int | None, typer.Option("--top", metavar="K", help="Give the K best classes in place of scores.")
]
Labels = Annotated[
    str | None, typer.Option("--labels", metavar="FILE", help="The classes' names, one on each line.")
]
Mmap = Annotated[
    bool,
    typer.Option("--mmap", help="Map the weights, for a model larger than memory. They must not change."),
]
Precision = Annotated[
    Literal["float32", "int8"],
    typer.Option("--precision", help="int8 is faster and less exact. It needs --samples."),
]
Samples = Annotated[
    list[str] | None,
    typer.Option(
        "--samples", metavar="FILE", help="Real inputs, to calibrate and measure int8 on. Repeat it."
    ),
]
Tolerance = Annotated[
    float, typer.Option("--tolerance", metavar="X", help="For int8: the largest relative error of an output.")
]
Force = Annotated[bool, typer.Option("--force", "-f", help="Replace the target if it exists.")]
All = Annotated[bool, typer.Option("--all", "-a", help="List everything, however long.")]
Json = Annotated[bool, typer.Option("--json", help="Print everything as JSON.")]


def split_commas(value: str | None) -> list[str] | None:
    """The items of --tags, --inputs or --outputs: None if it was not given, and [] if it is empty."""
    if value is None:
        return None
    return [item for item in map(str.strip, value.split(",")) if item]


def image_size(text: str | None) -> list[int | None] | None:
    sizes = split_commas(text and text.replace("x", ","))
    if sizes is not None and not (len(sizes) in (2, 3) and all(n.isdecimal() or n == "?" for n in sizes)):
        raise InputError(f"--size {text} is not a height and a width, as in --size 224,224 or --size ?,?,1")
    return None if sizes is None else [None if size == "?" else int(size) for size in sizes]


def custom_layers_in(file: str | None) -> dict[str, Any]:
    """Run the Python file that the user names, and take its functions for Keras layers."""
    if file is None:
        return {}
    if not os.path.isfile(file):
        raise InputError(f"--custom-layers {file} is not a file. Check the path.")
    layers = runpy.run_path(file).get("custom_layers")
    if not isinstance(layers, dict) or not all(map(callable, layers.values())):
        raise InputError(
            f"{file} must define `custom_layers`, a dict from layers' classes or names to functions."
        )
    return layers


def samples_in(sources: list[str] | None, *table_options: Any) -> Any:
    """What reads the --samples, once a function says which inputs it takes."""
    if not sources:
        return None
    from tfthaw.api.run_inputs import InputReader

    return lambda function: InputReader(function, *table_options).samples(sources)


def feeds_in(sources: list[str] | None, pixels: str | None, rate: int | None) -> Any:
    """What reads the --input values and makes up the others, once a function says which it takes."""
    if not sources:
        return None
    from tfthaw.api.run_inputs import InputReader, with_samples

    def read(function: Any) -> Any:
        reader = InputReader(function, pixels=pixels, rate=rate)
        first, *others = reader.calls(reader.values(sources))[1]
        if others:
            raise InputError(
                f"These files need {len(others) + 1} calls. Give one file, or files that form one batch."
            )
        return with_samples(function, first)

    return read


def column_mapping(items: list[str] | None) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for item in items or []:
        name, _, names = item.partition("=")
        if not name.strip() or not (listed := split_commas(names)):
            raise InputError(
                f"--column {item} is not an input with its columns, as in --column size=width,height"
            )
        if columns.setdefault(name.strip(), listed) is not listed:
            raise InputError(f"--column names {name} twice. To pack columns, write --column {name}=A,B")
    return columns
