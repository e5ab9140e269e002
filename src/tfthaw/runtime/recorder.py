"""Times a plan's steps by the clock, and the nodes inside its segments by ONNX Runtime's profiler."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from tfthaw.onnx.ir import Block, Node, Source, walk

if TYPE_CHECKING:
    from tfthaw.runtime.segment import Segment

_KERNEL_EVENT = "_kernel_time"
_LAST_PART = re.compile(r"[_/ ][^_/ ]*$")
_PRODUCTS = ("Conv", "Gemm", "MatMul")  # they take in the few nodes behind them
_MOST_FUSED = 4


class Work(NamedTuple):
    """A host step, a call of a segment, or a node in one."""

    source: Source | None  # None for a segment
    segment: int | None = None
    kernel: str = ""  # ONNX Runtime's op, for a node


class Span(NamedTuple):
    start: float  # by `perf_counter`
    end: float
    thread: int
    work: Work


class Recorder:
    """Give it to a function in its `Settings`. Sessions record their nodes until the first `take`."""

    def __init__(self, folder: Path) -> None:
        self._folder: Path | None = folder
        self._files = 0
        self._spans: list[Span] = []
        self._segments: list[tuple[Segment, Block]] = []

    def next_file(self) -> str | None:
        """Where a new session is to write its events."""
        self._files += 1
        return str(self._folder / f"session{self._files}") if self._folder else None

    def timed_host_step(self, run: Callable[..., Any], source: Source) -> Callable[..., Any]:
        return self._timed(run, Work(source))

    def timed_segment(self, segment: Segment, block: Block) -> Callable[..., Any]:
        self._segments.append((segment, block))
        return self._timed(segment, Work(None, len(self._segments) - 1))

    def _timed(self, run: Callable[..., Any], work: Work) -> Callable[..., Any]:
        def timed(*arrays: Any) -> Any:
            start = perf_counter()
            try:
                return run(*arrays)
            finally:
                self._spans.append(Span(start, perf_counter(), threading.get_ident(), work))

        return timed

    def take(self) -> list[Span]:
        """The spans so far, each before those inside it."""
        spans, self._spans = sorted(self._spans, key=lambda span: span.start), []
        calls: dict[int | None, list[Span]] = {}
        for span in spans:
            calls.setdefault(span.work.segment, []).append(span)
        for number, (segment, block) in enumerate(self._segments if self._folder else ()):
            if segment._session is not None:
                events = json.loads(Path(segment._session.end_profiling()).read_bytes(), strict=False)
                spans += _node_spans(events, calls.get(number, []), _source_finder(segment._sources, block))
        self._folder = None
        return sorted(spans, key=lambda span: (span.start, -span.end, bool(span.work.kernel)))


def _node_spans(
    events: list[Any], calls: list[Span], find: Callable[[str, str], Source | None]
) -> Iterator[Span]:
    """The session has a clock of its own, in microseconds. Its runs are the calls, in order."""
    by_thread: dict[int, list[Any]] = {}
    runs = []
    for event in events:  # each is written when it ends, so a run follows its nodes
        if event["name"] == "model_run":
            runs.append((event["ts"], by_thread.pop(event["tid"], [])))
        elif event["name"].endswith(_KERNEL_EVENT):
            by_thread.setdefault(event["tid"], []).append(event)
    for (zero, nodes), call in zip(sorted(runs, key=lambda run: run[0]), calls, strict=False):
        kernels = [event["args"]["op_name"] for event in nodes]
        sources = list(map(find, (event["name"].removesuffix(_KERNEL_EVENT) for event in nodes), kernels))
        last = next(filter(None, sources), Source("", ""))
        for event, kernel, source in zip(nodes, kernels, sources, strict=True):
            # A node that was added, as to change a layout, counts for the layer of the one before it.
            last = source or last._replace(op=f"({kernel})")
            start = min(call.start + (event["ts"] - zero) / 1e6, call.end)
            end = min(start + event["dur"] / 1e6, call.end)
            yield Span(start, end, call.thread, Work(last, call.work.segment, kernel))


def _source_finder(by_name: Mapping[str, Source], block: Block) -> Callable[[str, str], Source | None]:
    last_nodes = {node.source: node for node in walk(block.nodes)}

    @cache
    def find(name: str, kernel: str) -> Source | None:
        """An optimiser names its node after the node or the value that it replaces."""
        name = name.removeprefix("fused ")
        while name not in by_name and (shorter := _LAST_PART.sub("", name)) != name:
            name = shorter
        node: Node | None = last_nodes.get(by_name.get(name, Source("", "")))
        found = node.source if node else None
        for _ in range(_MOST_FUSED if kernel.endswith(_PRODUCTS) else 0):
            if node is not None and node.op_type in _PRODUCTS:
                return node.source
            node = node and next((value.producer for value in node.operands() if not value.is_constant), None)
        return found

    return find
