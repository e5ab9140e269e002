"""Runs two sides on the same inputs, and sets their outputs side by side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfthaw.compile.calling.function import Function
from tfthaw.compile.calling.state import state_kept
from tfthaw.dtypes import Array
from tfthaw.errors import InputError, TfthawError
from tfthaw.measure.calls import Arrays, flat_inputs, type_of
from tfthaw.measure.errors import Deviation, deviation
from tfthaw.measure.first_layer import first_difference
from tfthaw.measure.sides import FunctionSide, OnnxSide, Recorded, Side
from tfthaw.wording import quoted

ROWS = 4  # that are made up. Recorded outputs get one, as from `run --sample`.


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    same: bool
    inputs: dict[str, str]  # the type and shape of each
    made_up: bool  # whether the inputs were
    outputs: list[Deviation]
    first_layer: Deviation | None  # that differs, if both sides are models
    first_node: str | None  # in that layer or just before it, if the two name their nodes alike
    notes: list[str]


def compare_sides(
    a: Side,
    b: Side,
    lead: Function | None,
    feeds: Any,
    batch: int | None,
    tolerance: float | None,
    pairs: Mapping[str, str],
) -> Comparison:
    """`lead` says how to read the inputs and how to make them up. It is None if neither side takes any."""
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"The tolerance must be at least 0, not {tolerance}.")
    recorded = [side for side in (a, b) if isinstance(side, Recorded)]
    if lead is not None and recorded:
        stored = _take_inputs(recorded[0], lead)
        feeds = stored if feeds is None else feeds
    made_up = lead is not None and feeds is None and bool(lead.inputs)
    arrays: Arrays = {}
    if lead is not None:
        arrays = flat_inputs(
            lead, _samples(lead, batch or (1 if recorded else None)) if feeds is None else feeds
        )
    feeds_a, feeds_b = (_feeds_for(side, arrays, lead, pairs) for side in (a, b))
    got_a, got_b = a.run(feeds_a), b.run(feeds_b)
    partners = _paired(got_a, got_b, pairs, lambda name, other: got_a[name].shape == got_b[other].shape)
    if not partners:
        raise InputError(
            f"No output of {a.label} ({quoted(got_a)}) goes with one of {b.label} ({quoted(got_b)}). "
            "Say which do, as --pair NAME_IN_A=NAME_IN_B."
        )
    outputs = []
    for name, other in partners.items():
        x, y = got_a[name], got_b[other]
        x, y = (_as_type_of(x, y) if a in recorded else x), (_as_type_of(y, x) if b in recorded else y)
        outputs.append(deviation(name, x, y, tolerance))
    only_a, only_b = [n for n in got_a if n not in partners], [n for n in got_b if n not in partners.values()]
    notes = []
    if len(recorded) == 1 and (unrecorded := only_b if a in recorded else only_a):
        notes.append(f"Not recorded, and so not compared: {quoted(unrecorded)}")
        unrecorded.clear()
    outputs += [deviation(name, got_a[name], None, tolerance) for name in only_a]
    outputs += [deviation(name, None, got_b[name], tolerance) for name in only_b]
    layer, node, same = None, None, all(output.same for output in outputs)
    if not same:
        for side, given, got in ((a, feeds_a, got_a), (b, feeds_b, got_b)):
            if isinstance(side, FunctionSide) and (unsteady := _unsteady(side, given, got, tolerance)):
                notes.append(
                    f"{side.label} draws random numbers: it differs from itself in {quoted(unsteady)}"
                )
        if made_up and recorded:
            notes.append(
                "The inputs were made up. Give those that the outputs were recorded for, with --input."
            )
    # Made-up inputs may saturate a softmax, or leave a class as it is, and so hide a difference.
    if isinstance(a, FunctionSide) and isinstance(b, FunctionSide) and (made_up or not same):
        try:
            layer, node = first_difference(a.function, feeds_a, b.function, feeds_b, tolerance)
        except TfthawError as error:
            notes += [f"The layers cannot be compared. {error}"] * (not same)
        if same and layer:
            notes.append(
                "A layer differs, though these inputs give the same outputs. Try real ones, with --input."
            )
    types = {name: type_of(array) for name, array in arrays.items()}
    return Comparison(
        a.label, b.label, same, types, made_up, outputs, layer, node, list(dict.fromkeys(notes))
    )


def _samples(function: Function, batch: int | None) -> Any:
    if batch is None:
        with suppress(InputError):  # some models take a single row, whatever they declare
            return function.sample_inputs(ROWS)
    return function.sample_inputs(1 if batch is None else batch)


def _take_inputs(recorded: Recorded, function: Function) -> Arrays | None:
    """Move the inputs out of a record that has them all."""
    names = {
        key: next((n for n in recorded.arrays if _stem(n) == _stem(key)), None) for key in function.inputs
    }
    if not names or None in names.values() or names.keys() & function.outputs.keys():
        return None
    return {key: recorded.arrays.pop(name) for key, name in names.items() if name is not None}


def _feeds_for(side: Side, arrays: Arrays, lead: Function | None, pairs: Mapping[str, str]) -> Arrays:
    if isinstance(side, OnnxSide) and lead is not None and not arrays.keys() >= set(side.inputs):
        arrays = arrays | _added_by_export(lead, arrays, side.inputs)
    both_ways = {**{other: name for name, other in pairs.items()}, **pairs}
    partners = _paired(side.inputs, arrays, both_ways, lambda *_: False)
    if missing := [name for name in side.inputs if name not in partners]:
        unused = [name for name in arrays if name not in partners.values()]
        raise InputError(
            f"{side.label} takes {quoted(missing)}, which the other side does not"
            + (
                f": that has {quoted(unused)}. Say which go together, as --pair NAME_IN_A=NAME_IN_B."
                if unused
                else "."
            )
        )
    return {name: arrays[partners[name]] for name in side.inputs}


def _added_by_export(function: Function, arrays: Arrays, wanted: list[str]) -> Arrays:
    """The inputs that a file has after `convert --state` or `--features`."""
    variables = function.origin.compiler.model.variables
    added = {f"state/{name}": variables[name].value for name in variables if f"state/{name}" in wanted}
    if function.features and not function.features.keys() <= set(wanted):
        from tfthaw.compile.export.features import parsed_values

        with state_kept(function):
            added |= parsed_values(function._lowered_for([*arrays.values()]).block, arrays)
    return added


def _stem(name: str) -> str:
    return name.removesuffix(":0").removeprefix("serving_default_").removesuffix("_output")


def _paired(
    names: Collection[str],
    others: Collection[str],
    pairs: Mapping[str, str],
    is_alike: Callable[[str, str], bool],
) -> dict[str, str]:
    """As the user says, else by name, else if each is the only one that is left and is like the other."""
    found: dict[str, str] = {}
    rules: list[Callable[[str, str], bool]] = [
        lambda name, other: pairs.get(name) == other,
        lambda name, other: name == other,
        lambda name, other: _stem(name) == _stem(other),
        lambda name, other: len(names) == len(others) == 1,
        is_alike,
    ]
    for fits in rules:
        free = [other for other in others if other not in found.values()]
        fitting = {
            name: [other for other in free if fits(name, other)] for name in names if name not in found
        }
        claims = Counter(other for options in fitting.values() for other in options)
        found |= {name: fit[0] for name, fit in fitting.items() if len(fit) == 1 and claims[fit[0]] == 1}
    return {name: found[name] for name in names if name in found}


def _as_type_of(recorded: Array, other: Array) -> Array:
    """JSON has neither dtypes nor the shapes of empty arrays."""
    if not recorded.size and not other.size:
        return other
    if recorded.dtype == object or other.dtype == object:
        return recorded
    with np.errstate(all="ignore"):
        cast = recorded.astype(other.dtype) if recorded.dtype.kind != "c" else recorded
    return cast if other.dtype.kind not in "biu" or np.array_equal(cast, recorded) else recorded


def _unsteady(side: FunctionSide, feeds: Arrays, first: Arrays, tolerance: float | None) -> list[str]:
    return [
        name
        for name, array in side.run(feeds).items()
        if not deviation(name, array, first[name], tolerance).same
    ]
