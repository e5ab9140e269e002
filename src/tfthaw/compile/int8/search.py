"""Chooses the layers for int8: as much of the work as the tolerance allows, if that is faster."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.calling.function import Function
from tfthaw.compile.compiler import Lowered
from tfthaw.compile.entry import tensor_names
from tfthaw.compile.int8 import Samples
from tfthaw.compile.int8.report import Deviation, Int8Report
from tfthaw.compile.int8.samples import Call, row_count, rows_of, split
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, InputError, UnsupportedError
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.folding import fold_constants
from tfthaw.onnx.int8.layers import Key, Layer, find_layers, stored_bytes
from tfthaw.onnx.int8.qdq import Recipe, quantize, saturates
from tfthaw.onnx.int8.rounding import LARGEST_SAFE_WEIGHT, LARGEST_WEIGHT, Statistics
from tfthaw.onnx.ir import Block, nodes_freed_with
from tfthaw.onnx.passes import copy_block
from tfthaw.runtime.plan import Run, evaluate, prepare
from tfthaw.runtime.sessions import Settings

LEAST_WEIGHTS = 2**12  # in a dense layer or a table. With fewer, rounding takes longer than it saves.
LEAST_WIDTH = 16  # of such a matrix, for the same reason
# Multiplications for each element in and out, below which a convolution gains only among others in int8.
LEAST_INTENSITY = 48
RANKING_CALLS = 2, 8  # the least and most for each layer: as many as RANKING_WORK multiplications allow
RANKING_WORK = 2e9
TIMED_SECONDS = 0.05  # for a call; a longer batch is cut
# The share of float32's time that int8 may take. Past it, the first kind stays in float32, and so on.
# Timings are on one thread, and the conversions between convolutions gain nothing from more.
_TIME_LIMITS = {"convolution": 0.9, "dense": 1.05, "embedding": 1.05}
_CLEAR_GAIN = 0.6  # above this share, convolutions are timed on the function's own threads too


class _Trial(NamedTuple):
    recipe: Recipe
    run: Run
    size: int
    deviations: list[Deviation]


def calibrate(
    function: Function, samples: Samples, tolerance: float, for_file: Lowered | None = None
) -> Recipe:
    """`function` is in float32. `for_file` is its lowering for an export."""
    if function.changes_state:
        raise UnsupportedError(
            f"{function._entry.subject} changes variables or tables, so samples cannot be run twice to "
            "measure what int8 costs. Keep it in float32."
        )
    search = _Search(function, samples, tolerance, for_file)
    with nodes_freed_with(search), np.errstate(all="ignore"):
        return search.best_recipe()


def _results(run: Run, calls: Sequence[Call]) -> list[Sequence[Array]] | None:
    """None if rounding makes the model fail a check of its own."""
    try:
        return [run(*call.arrays) for call in calls]
    except ExecutionError:
        return None


class _Search:
    def __init__(
        self, function: Function, samples: Samples, tolerance: float, for_file: Lowered | None
    ) -> None:
        self._function, self._tolerance = function, tolerance
        self._samples = split(function, samples)
        self._lowered = for_file or function._lowered_for(self._samples.calibration[0].arrays)
        self._settings = replace(function.origin.settings, threads=1)
        self._is_for_file = for_file is not None
        self._work: dict[Key, float] = {}  # multiplications, or for an embedding its elements

    def best_recipe(self) -> Recipe:
        with building(Block([]), evaluate):
            fold_constants(self._lowered.block)
            self._layers = find_layers(self._lowered.block)
            # A file may run on any processor. Where full weights need the slower kernel, either may win.
            safe = [LARGEST_SAFE_WEIGHT] if self._is_for_file or saturates() else []
            self._weight_limits = safe if self._is_for_file else [*safe, LARGEST_WEIGHT]
        self._recipe = self._observe()
        exact = best = self._exact
        left = {key: reason for key in self._layers if (reason := self._obstacle(key))}
        weighted = [key for key, layer in self._layers.items() if layer.kind != "glue"]
        arrays, rows = self._timed_call()
        for kind, time_limit in _TIME_LIMITS.items():
            keys = [key for key in weighted if key not in left]
            if not any(self._layers[key].kind == kind for key in keys):
                continue
            if not (trials := self._trials(keys)):
                break
            before, *times = _seconds([exact.run, *(trial.run for trial in trials)], arrays)
            after, trial = min(zip(times, trials, strict=True), key=lambda pair: pair[0])
            is_in_doubt = kind == "convolution" and after > before * _CLEAR_GAIN
            if after < before * time_limit and not (is_in_doubt and self._loses_on_threads(trial, arrays)):
                best = trial
                break
            left |= {key: "speed" for key in keys if self._layers[key].kind == kind}
        if best is exact:
            before = after = _seconds([exact.run], arrays)[0]
        outputs = dict(zip(tensor_names(self._function.outputs), best.deviations, strict=True))
        report = Int8Report(
            self._tolerance,
            {name: found.error for name, found in outputs.items() if found.is_float},
            {name: found.agreement for name, found in outputs.items() if found.agreement is not None},
            [_name(key) for key in weighted if key in best.recipe.chosen],
            {_name(key): left.get(key, "accuracy") for key in weighted if key not in best.recipe.chosen},
            *(exact.size, best.size),
            *(before, after),
            rows,
            sum(call.rows for call in self._samples.calibration),
            sum(call.rows for call in self._samples.held_out),
        )
        return replace(best.recipe, versions=self._lowered.versions, report=report)

    def _built(self, edit: Callable[[Block], object], settings: Settings) -> tuple[Run, int]:
        """An edited copy of the block, ready to run, and the size of its weights."""

        def run(*arrays: Array) -> Sequence[Array]:
            return prepared(*arrays)

        with nodes_freed_with(run), building(Block([]), evaluate):
            copy = copy_block(self._lowered.block)
            edit(copy)
            size, prepared = stored_bytes(copy), prepare(copy, settings)
        return run, size

    def _quantized(self, recipe: Recipe, settings: Settings) -> tuple[Run, int]:
        return self._built(lambda block: quantize(block, recipe), replace(settings, int8=recipe))

    def _observe(self) -> Recipe:
        """Run the calibration samples, and note the range of each tensor that may be rounded."""
        has_convolutions = any(layer.kind == "convolution" for layer in self._layers.values())
        axes = {"convolution": 1, "dense": -1}
        inputs = {key: axes[layer.kind] for key, layer in self._layers.items() if layer.kind in axes}
        kinds = ("convolution", "glue") if has_convolutions else ()
        outputs = [key for key, layer in self._layers.items() if layer.kind in kinds]

        def expose(block: Block) -> None:
            layers = find_layers(block)
            block.outputs = [layers[key].input for key in inputs] + [layers[key].output for key in outputs]

        found: list[Statistics] = []
        run = self._built(expose, self._settings)[0] if inputs else lambda *arrays: ()
        for call in self._samples.calibration:
            new = [*map(Statistics.of, run(*call.arrays), [*inputs.values(), *[None] * len(outputs)])]
            found = [*map(Statistics.__add__, found, new)] if found else new
        of_inputs, of_outputs = dict(zip(inputs, found, strict=False)), found[len(inputs) :]
        for key, layer in self._layers.items():
            uses = of_inputs[key].count / len(self._samples.calibration) if key in inputs else 1
            self._work[key] = layer.weights.size * max(
                uses / math.prod(layer.node.attrs.get("strides", ())), 1
            )
        grids = {key: seen.grid() for key, seen in zip(outputs, of_outputs, strict=True) if seen.is_usable}
        usable = {key: seen for key, seen in of_inputs.items() if seen.is_usable}
        return Recipe((), usable, grids, self._weight_limits[-1])

    def _obstacle(self, key: Key) -> str | None:
        kind, weights = self._layers[key].kind, self._layers[key].weights
        if kind == "convolution":
            return None if key in self._recipe.inputs and key in self._recipe.outputs else "range"
        if weights.size < LEAST_WEIGHTS or min(weights.shape) < LEAST_WIDTH:
            return "speed"
        return None if kind == "embedding" or key in self._recipe.inputs else "range"

    @cached_property
    def _exact(self) -> _Trial:
        run, size = self._built(lambda block: None, self._settings)
        self._expected = [run(*call.arrays) for call in self._samples.held_out]
        return _Trial(self._recipe, run, size, _deviations(self._expected, self._expected))

    def _try(self, chosen: Sequence[Key], largest_weight: int) -> _Trial | None:
        """None if these layers cost too much accuracy."""
        recipe = replace(self._recipe, chosen=tuple(chosen), largest_weight=largest_weight)
        run, size = self._quantized(recipe, self._settings)
        if (results := _results(run, self._samples.held_out)) is None:
            return None
        deviations = _deviations(results, self._expected)
        is_close = all(found.likely_at_most <= self._tolerance for found in _bounded(deviations))
        return _Trial(recipe, run, size, deviations) if is_close else None

    def _loses_on_threads(self, trial: _Trial, arrays: Sequence[Array]) -> bool:
        """One session at a time, since the idle threads of another would spin."""
        if (settings := self._function.origin.settings).threads == 1:  # as it has been timed
            return False
        (before,) = _seconds([self._built(lambda block: None, settings)[0]], arrays)
        (after,) = _seconds([self._quantized(trial.recipe, settings)[0]], arrays)
        return after > before

    def _trials(self, keys: list[Key]) -> list[_Trial]:
        """For each limit on the weights, the most layers that stay within the tolerance."""
        trials: list[_Trial] = []
        for limit in self._weight_limits:
            if whole := self._try(keys, limit):
                return [*trials, whole]
            trials += filter(None, [self._cheapest_part(keys, limit)])
        return trials

    def _cheapest_part(self, keys: list[Key], largest_weight: int) -> _Trial | None:
        keys = sorted(keys, key=lambda key: self._squared_errors[key] / self._work[key])
        # A layer that is too coarse by itself would end the list, however good those behind it are.
        keys = [key for key in keys if self._squared_errors[key] <= self._tolerance**2]
        keys = [key for key in keys if _gains_alone(self._layers[key])]
        best, enough, too_many = None, 0, len(keys) + 1
        while (count := (enough + too_many) // 2) > enough:
            if trial := self._try(keys[:count], largest_weight):
                best, enough = trial, count
            else:
                too_many = count
        return best

    @cached_property
    def _squared_errors(self) -> dict[Key, float]:
        """What each layer costs when it alone is in int8. One session serves for all."""
        keys = [
            key for key, layer in self._layers.items() if layer.kind != "glue" and not self._obstacle(key)
        ]
        recipe = replace(self._recipe, chosen=tuple(keys))

        def with_switch(block: Block) -> None:
            block.inputs.append(parameter(dtypes.int64, ()))
            quantize(block, recipe, switch=block.inputs[-1])

        run, _ = self._built(with_switch, replace(self._settings, int8=recipe))
        affordable = int(RANKING_WORK / sum(self._work.values()))
        calls = self._samples.calibration[: np.clip(affordable, *RANKING_CALLS)]
        expected, errors = [self._exact.run(*call.arrays) for call in calls], dict.fromkeys(keys, math.inf)
        for position, key in enumerate(keys):
            switched = [Call([*call.arrays, np.array(position, np.int64)], call.rows) for call in calls]
            if results := _results(run, switched):
                errors[key] = max((d.error for d in _bounded(_deviations(results, expected))), default=0) ** 2
        return errors

    def _timed_call(self) -> Call:
        """Speed depends on the batch, so this is as much of the first sample as is quick to run."""
        call, first = self._samples.held_out[0], self._samples.first
        rows = int(call.rows * TIMED_SECONDS / _seconds([self._exact.run], call.arrays, repeats=1)[0])
        if (rows := min(rows, row_count(first) or 1)) > call.rows:
            with suppress(InputError, ExecutionError):  # its first axis is no batch of any size
                arrays = self._function._arrays(rows_of(first, 0, rows))
                self._exact.run(*arrays)
                return Call(arrays, rows)
        return call


def _gains_alone(layer: Layer) -> bool:
    """Between float32 layers, a convolution's images change their type and their layout twice."""
    if layer.kind != "convolution":
        return True
    outputs, inputs = layer.weights.shape[:2]
    return bool(layer.weights.size >= LEAST_INTENSITY * (outputs + inputs * layer.node.attrs.get("group", 1)))


def _name(key: Key) -> str:
    return f"{key[0]} ({key[2] + 1})" if key[2] else key[0]


def _deviations(results: Sequence[Sequence[Array]], expected: Sequence[Sequence[Array]]) -> list[Deviation]:
    return [*map(Deviation, zip(*results, strict=True), zip(*expected, strict=True))]


def _bounded(deviations: list[Deviation]) -> list[Deviation]:
    """The float outputs. If there are none, the tolerance bounds the share of labels that change."""
    return [found for found in deviations if found.is_float] or deviations


def _seconds(runs: Sequence[Run], arrays: Sequence[Array], repeats: int = 7) -> list[float]:
    """The least time of each. Other processes add to the wall's clock, and other threads to the CPU's."""
    least = [math.inf] * len(runs)
    for _ in range(repeats):
        for position, run in enumerate(runs):
            for _ in range(2):  # the second call finds the weights in the cache
                wall, cpu = time.perf_counter(), time.process_time()
                run(*arrays)
                wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
                least[position] = min(least[position], wall, cpu or wall)
    return least
