"""`tfthaw profile`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tfthaw.cli import options
from tfthaw.cli.report import printing_notes
from tfthaw.cli.terminal import Heading, aligned, print_json, print_lines, screen_width
from tfthaw.wording import counted, listed

if TYPE_CHECKING:
    from tfthaw.measure.profiling import Cost, Profile

_ROWS = 15
_SECTIONS = ("layers", "ops", "nodes")


def profile(
    path: Annotated[
        str, typer.Argument(metavar="MODEL", help="A SavedModel, graph, Keras file or any other model.")
    ],
    sources: options.Sources = None,
    batch: Annotated[int, typer.Option(metavar="N", help="Rows to make up, without --input.")] = 1,
    calls: Annotated[int | None, typer.Option(metavar="N", help="Calls to time; by default 3 to 50.")] = None,
    threads: options.Threads = None,
    trace: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write one call as JSON, for Perfetto.")
    ] = None,
    pixels: options.Pixels = None,
    rate: options.Rate = None,
    signature: options.Signature = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    tags: options.Tags = None,
    checkpoint: options.Checkpoint = None,
    custom_layers: options.CustomLayers = None,
    everything: options.All = False,
    as_json: options.Json = False,
    force: options.Force = False,
) -> None:
    """Show where a prediction's time goes.

    It lists the time by layer and by op, under TensorFlow's names, with the steps that Python computes.

    Examples:
      tfthaw profile model
      tfthaw profile model --batch 64 --threads 1 --trace trace.json
      tfthaw profile model --input features=rows.npy --all
    """
    from tfthaw.api import measure

    with printing_notes():
        result = measure.profile(
            path,
            options.feeds_in(sources, pixels, rate),
            batch=batch,
            calls=calls,
            threads=threads,
            signature=signature,
            inputs=options.split_commas(inputs),
            outputs=options.split_commas(outputs),
            tags=options.split_commas(tags),
            checkpoint=checkpoint,
            custom_layers=options.custom_layers_in(custom_layers),
        )
    if as_json:
        costs = {name: list(map(vars, getattr(result, name))) for name in _SECTIONS}
        print_json({"inputs": result.inputs, "seconds": result.seconds, "calls": result.calls, **costs})
    else:
        print_lines(_lines(result, everything))
    if trace is not None:
        result.write_trace(trace, overwrite=force)


def _lines(result: "Profile", in_full: bool) -> Iterator[str]:
    width = screen_width()
    total, on_host = sum(cost.seconds for cost in result.ops), sum(cost.host_seconds for cost in result.ops)
    yield Heading(f"{_milliseconds(result.seconds)} for a call, the median of {result.calls:,}")
    inputs = listed([f"{name} {kind}" for name, kind in result.inputs.items()]) or "none"
    steps = f"{_milliseconds(total)} in all, {on_host / (total or 1):.0%} of it in Python"
    yield from aligned([("inputs", inputs), ("steps", steps)], width)
    for section in _SECTIONS if in_full else _SECTIONS[:2]:
        costs: list[Cost] = getattr(result, section)
        shown, rest = (costs, []) if in_full else (costs[:_ROWS], costs[_ROWS:])
        yield from ("", Heading(f"By {section.removesuffix('s')}"))
        rows: list[tuple[str, ...]] = [
            (*_time_cells(cost.seconds, cost.share), cost.name, _detail(cost, section)) for cost in shown
        ]
        if rest:
            sums = sum(cost.seconds for cost in rest), sum(cost.share for cost in rest)
            rows.append((*_time_cells(*sums), f"... {len(rest):,} more (--all)"))
        yield from aligned(rows, width)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f} ms"


def _time_cells(seconds: float, share: float) -> tuple[str, str]:
    return f"{_milliseconds(seconds):>12}", f"{share:6.1%}"


def _detail(cost: "Cost", section: str) -> str:
    text = (
        counted(cost.steps, "step") if section == "ops" else listed(cost.ops, 2) * (cost.ops != [cost.name])
    )
    return ", ".join(filter(None, (text, "in Python" * (2 * cost.host_seconds > cost.seconds))))
