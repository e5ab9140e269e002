"""Makes up inputs for a function: it guesses from the graph, and tries each guess."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from tfthaw.compile.calling.state import state_kept
from tfthaw.compile.sampling.shapes import Layout, layouts
from tfthaw.compile.sampling.values import Style, make_feeds
from tfthaw.errors import ExecutionError, InputError, UnsupportedError
from tfthaw.onnx.ir import walk
from tfthaw.runtime.stopping import Stopper

if TYPE_CHECKING:
    from tfthaw.compile.calling.function import Function

MAX_TRIES = 80
TRIES_FOR_BETTER = 4  # after a guess that runs, but gives NaN or nothing
LOOP_SECONDS = 20  # made-up values may keep a loop going for ever
_ENDLESS = f"a loop was still running after {LOOP_SECONDS} s"


def sample_inputs(function: Function, batch: int, style: Style = "varied") -> dict[str, Any]:
    if not isinstance(batch, int | np.integer) or batch < 1:
        raise InputError(f"The batch must be a whole number of at least 1, not {batch!r}.")
    has_loops = any(node.op_type == "Loop" for node in walk(function.origin.lowered.block.nodes))
    accepted: list[dict[str, Any]] = []
    failures: list[str] = []
    for guess in islice(_guesses(function, batch, style), MAX_TRIES):
        feeds = make_feeds(function, *guess)
        try:
            outputs = (_call_with_time_limit if has_loops else _call)(function, feeds)
            if has_loops or all(map(_is_telling, outputs.values())):
                return feeds
            accepted.append(feeds)
        except (ExecutionError, InputError, UnsupportedError) as error:
            failures.append(str(error))
        except TimeoutError:
            failures.append(_ENDLESS)
        if len(accepted) > TRIES_FOR_BETTER or failures.count(_ENDLESS) > 1:
            break
    if accepted:
        return accepted[0]
    raise InputError(
        f"{function._entry.subject} accepts none of the inputs that tfthaw made up, so give real ones. "
        f"The first try ended so: {failures[0]}"
    )


def _guesses(function: Function, batch: int, style: Style) -> Iterator[tuple[Layout, Style]]:
    """The likeliest shapes with each style of values, then other shapes."""
    remaining = layouts(function, batch)
    first = next(remaining)
    for values in dict.fromkeys((style, "varied", "ones", "zeros")):
        yield first, values
    others = []
    for layout in remaining:
        others.append(layout)
        yield layout, style
    yield from ((layout, "ones") for layout in others)


def _call(function: Function, feeds: dict[str, Any]) -> dict[str, Any]:
    with state_kept(function):
        return function._for_trials()(feeds)


def _call_with_time_limit(function: Function, feeds: dict[str, Any]) -> dict[str, Any]:
    stopper = Stopper()
    with ThreadPoolExecutor(1, "tfthaw-sample") as pool:
        try:
            return pool.submit(stopper.run, lambda: _call(function, feeds)).result(LOOP_SECONDS)
        finally:
            stopper.stop()


def _is_telling(output: Any) -> bool:
    if not isinstance(output, np.ndarray):
        return True
    return bool(output.size) and (output.dtype.kind != "f" or not np.isnan(output).all())
