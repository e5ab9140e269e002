"""Where a call's time goes, under TensorFlow's names."""

from __future__ import annotations

import json
import math
import statistics
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

from tfthaw.compile.calling.function import Function
from tfthaw.compile.calling.state import state_kept
from tfthaw.errors import InputError, TfthawError
from tfthaw.formats import atomic
from tfthaw.formats.storage import PathLike
from tfthaw.measure.calls import input_types, layers_of
from tfthaw.onnx.ir import Source
from tfthaw.runtime.recorder import Recorder, Span, Work

_TIMED_SECONDS, _RECORDED_SECONDS = 0.25, 0.03  # of calls; each recorded node takes a kilobyte
_FEWEST_CALLS, _MOST_CALLS = 3, 50
_TICK = 1e-6  # ONNX Runtime's profiler rounds down to this
_SESSION = Source("(session)", "")  # a segment with more nodes in a call than the profiler records

Period = tuple[float, float]


@dataclass(frozen=True)
class Cost:
    """Of a layer, a kind of op or a node, in one call. A loop or branch counts without what is inside it."""

    name: str
    seconds: float
    share: float  # of the time of all steps
    host_seconds: float  # the part that Python computes, and not ONNX Runtime
    steps: int
    ops: list[str]  # TensorFlow's, the slowest first


@dataclass(frozen=True)
class Profile:
    """Each list has the slowest first."""

    inputs: dict[str, str]  # the type and shape of each
    seconds: float  # the median call, without the profiler
    calls: int
    layers: list[Cost]
    ops: list[Cost]
    nodes: list[Cost]
    trace: list[dict[str, Any]] = field(repr=False)  # the events of one call

    def write_trace(self, path: PathLike, *, overwrite: bool = False) -> None:
        """One call, in the JSON that Perfetto and chrome://tracing open."""
        with atomic.new_file(path, overwrite=overwrite) as staged:
            staged.write_text(json.dumps({"traceEvents": self.trace}))


def profile_function(function: Function, feeds: Any, calls: int | None) -> Profile:
    """ONNX Runtime's profiler slows small nodes, so it only says how to divide each segment's time."""
    if calls is not None and calls < 1:
        raise InputError(f"The number of calls must be at least 1, not {calls}.")
    origin, twin = function.origin, function._for_trials()
    _, (start, end) = _time_calls(twin, feeds, 2)  # the first call allocates, and may compile

    def calls_within(seconds: float) -> int:
        return min(max(int(seconds / (end - start)), _FEWEST_CALLS), _MOST_CALLS)

    count = calls or calls_within(_TIMED_SECONDS)
    seconds = statistics.median(end - start for start, end in _time_calls(twin, feeds, count))
    with TemporaryDirectory(prefix="tfthaw-") as folder:
        recorder = Recorder(Path(folder))
        try:
            recorded = Function(origin.compiler, origin.request, replace(origin.settings, recorder=recorder))
            periods = _time_calls(recorded, feeds, 1 + min(count, calls_within(_RECORDED_SECONDS)))[1:]
        finally:
            spans = recorder.take()
    nodes = _usual_times(spans, periods)
    timed = _time_calls(recorded, feeds, count)
    times, layer_of = list(_divided(_usual_times(recorder.take(), timed), nodes)), _layer_finder(function)
    return Profile(
        input_types(function, feeds),
        seconds,
        count,
        layers=_costs(times, layer_of),
        ops=_costs(times, lambda source: source.op),
        nodes=_costs(times, lambda source: source.path + source.name or source.op),
        trace=list(_trace_events([span for span in spans if span.start >= periods[-1][0]], layer_of)),
    )


def _time_calls(function: Function, feeds: Any, count: int) -> list[Period]:
    periods = []
    with state_kept(function):
        for _ in range(count):
            start = perf_counter()
            function(feeds)
            periods.append((start, perf_counter()))
    return periods


def _layer_finder(function: Function) -> Callable[[Source], str]:
    by_node: Mapping[str, str] = {}
    with suppress(TfthawError):
        by_node = layers_of(function).by_node

    @cache
    def layer(source: Source) -> str:
        """A node in a function goes with its loop or branch. One in no layer goes by its outermost scope."""
        name = source.path + source.name
        while name and name not in by_node:
            name = name.rpartition("/")[0]
        outermost = next((part for part in source.path.split("/") if "PartitionedCall" not in part), "")
        return by_node.get(name) or outermost or source.name.partition("/")[0] or _SESSION.op

    return layer


class _Time(NamedTuple):
    work: Work
    seconds: float
    steps: int


def _usual_times(spans: list[Span], periods: list[Period]) -> list[_Time]:
    """The median over the calls, without the time of the spans inside."""
    starts = [start for start, _ in periods]
    seconds: defaultdict[Work, list[float]] = defaultdict(lambda: [0.0] * len(periods))
    steps: defaultdict[Work, int] = defaultdict(int)
    open_spans: defaultdict[int, list[Span]] = defaultdict(list)  # by thread
    for span in (span for span in spans if span.start >= starts[0]):
        call, around = bisect(starts, span.start) - 1, open_spans[span.thread]
        while around and around[-1].end <= span.start:
            around.pop()
        if around:
            seconds[around[-1].work][call] -= min(span.end, around[-1].end) - span.start
        around.append(span)
        seconds[span.work][call] += span.end - span.start
        steps[span.work] += 1
    return [
        _Time(work, max(statistics.median(times), 0), math.ceil(steps[work] / len(periods)))
        for work, times in seconds.items()
    ]


def _divided(steps: list[_Time], recorded: list[_Time]) -> Iterator[_Time]:
    """The steps, with each segment's nodes in its place."""
    inside: defaultdict[int | None, list[_Time]] = defaultdict(list)
    for node in (item for item in recorded if item.work.kernel):
        inside[node.work.segment].append(node._replace(seconds=node.seconds + node.steps * _TICK / 2))
    for step in steps:
        nodes = inside[step.work.segment]
        total = sum(node.seconds for node in nodes)
        yield from [node._replace(seconds=step.seconds * node.seconds / total) for node in nodes] or [step]


def _costs(times: list[_Time], name_of: Callable[[Source], str]) -> list[Cost]:
    groups: defaultdict[str, list[_Time]] = defaultdict(list)
    for item in sorted(times, key=lambda item: -item.seconds):
        groups[name_of(item.work.source or _SESSION)].append(item)
    total, costs = sum(item.seconds for item in times) or 1, []
    for name, group in groups.items():
        seconds = sum(item.seconds for item in group)
        on_host = sum(item.seconds for item in group if item.work.segment is None)
        ops = list(dict.fromkeys((item.work.source or _SESSION).op for item in group))
        costs.append(Cost(name, seconds, seconds / total, on_host, sum(item.steps for item in group), ops))
    return sorted(costs, key=lambda cost: -cost.seconds)


def _trace_events(spans: list[Span], layer_of: Callable[[Source], str]) -> Iterator[dict[str, Any]]:
    """A track of layers, above one of ops for each thread."""
    steps = [(span, span.work.source) for span in spans if span.work.source]
    tracks = {thread: n for n, thread in enumerate(dict.fromkeys(span.thread for span in spans), 2)}
    for track, name in {1: "layers", **dict.fromkeys(tracks.values(), "ops")}.items():
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}

    def event(name: str, start: float, end: float, track: int, **facts: str) -> dict[str, Any]:
        first, last = (round((time - spans[0].start) * 1e9) for time in (start, end))
        times = {"ts": first / 1e3, "dur": (last - first) / 1e3}
        return {"ph": "X", "name": name, **times, "pid": 1, "tid": track, "args": facts}

    reached, outermost = 0.0, []
    for span, source in steps:
        layer, kernel = layer_of(source), span.work.kernel or "Python"
        track = tracks[span.thread]
        yield event(
            source.op, span.start, span.end, track, node=source.path + source.name, layer=layer, kernel=kernel
        )
        if span.start >= reached:
            reached = span.end
            outermost.append((layer, span))
    for layer, group in groupby(outermost, lambda item: item[0]):
        run = [span for _, span in group]
        yield event(layer, run[0].start, run[-1].end, 1)
