"""Finds out what can run. That takes folding constants and running the init op, so it is kept in bounds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from os import times_result
from pathlib import Path
from typing import Any, TypeVar

from tfthaw.contained import CAN_CONTAIN, Allowance, contained
from tfthaw.errors import LimitError, TfthawError
from tfthaw.formats import storage
from tfthaw.graph.bound_model import BoundModel

T = TypeVar("T")

FREE_SECONDS = 3
SECONDS_PER_MB = 30  # of the graph and the assets; weights get a hundredth of that
MAX_SECONDS = 600
FREE_MEMORY = 160 * 2**20
MEMORY_PER_BYTE = 100  # of the graph and the assets; weights get a tenth of that


def find_obstacles(
    model: BoundModel, requests: Sequence[Mapping[str, Any]], start: times_result
) -> list[list[str]]:
    """Why each request cannot run. A request holds the arguments of `Compiler.obstacles`.

    The meta graphs of one file share the time, which counts from `start`.
    """
    from tfthaw.compile.compiler import Compiler  # it loads ONNX, which no other section needs

    def work() -> list[list[str]]:
        compiler = Compiler(model)
        return [compiler.obstacles(**request) for request in requests]

    try:
        return _within_bounds(work, model, start)
    except LimitError as error:
        reason = f"{error}, which is out of proportion to its files. Run it only if you trust it."
        return [[reason] for _ in requests]


def trial_problems(model: BoundModel, start: times_result) -> list[str]:
    from tfthaw.compile.defects import find_defects

    try:
        defects = _within_bounds(lambda: find_defects(model), model, start)
    except LimitError as error:
        return [f"{error}, which is out of proportion to its files"]
    return [defect.replace(f"{model.path}: ", "").removesuffix(".") for defect in defects]


def _within_bounds(work: Callable[[], T], model: BoundModel, start: times_result) -> T:
    if not (CAN_CONTAIN and storage.is_local(model.path)):  # fsspec's drivers do not survive a fork
        return work()
    return contained(work, _allowance(model), start)


def _allowance(model: BoundModel) -> Allowance:
    parsed = _size(lambda: [model.file.path]) + _size(lambda: [a.path for a in model.assets if a.path])
    weights = _size(lambda: model.checkpoint.files if model.checkpoint else [])
    seconds = FREE_SECONDS + SECONDS_PER_MB * (parsed + weights / 100) / 1e6
    return Allowance(min(seconds, MAX_SECONDS), FREE_MEMORY + MEMORY_PER_BYTE * (parsed + weights // 10))


def _size(files: Callable[[], Iterable[Path]]) -> int:
    with suppress(TfthawError):  # the trial itself reports damage
        return sum(map(storage.file_size, filter(storage.is_file, set(files()))))
    return 0
