"""Finds out what can run. That takes folding constants and running the init op, so it is kept in bounds."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from os import times_result
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, TypeVar

from tfthaw.contained import CAN_CONTAIN, Allowance, contained
from tfthaw.errors import LimitError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.shapes import Shape
from tfthaw.graph.bound_model import BoundModel

if TYPE_CHECKING:
    from tfthaw.compile.compiler import Compiler
    from tfthaw.compile.entry import Entry
    from tfthaw.onnx.ir import Block

T = TypeVar("T")

FREE_SECONDS = 3
SECONDS_PER_MB = 30  # of the graph and the assets; weights get a hundredth of that
MAX_SECONDS = 600
FREE_MEMORY = 160 * 2**20
MEMORY_PER_BYTE = 100  # of the graph and the assets; weights get a tenth of that


class FeatureSummary(TypedDict):
    dtype: str
    shape: Shape  # in one example, or in one step of a feature list
    kind: str  # dense, sparse or ragged
    in_sequence: bool
    required: bool
    default: list[Any] | None


class Trial(NamedTuple):
    obstacles: list[str]
    features: dict[str, dict[str, FeatureSummary]]  # by the input that takes the tf.Example records
    types: dict[str, tuple[str, Shape]]  # of the tensors that the request names, where they are known


def try_requests(
    model: BoundModel, requests: Sequence[Mapping[str, Any]], start: times_result, is_loaded: bool
) -> list[Trial]:
    """A request holds the arguments of `Compiler.obstacles`.

    The meta graphs of one file share the time, which counts from `start`.
    """
    from tfthaw.compile.compiler import Compiler  # it loads ONNX, which no other section needs

    def work() -> list[Trial]:
        compiler = Compiler(model)
        return [_try(compiler, request) for request in requests]

    try:
        return _within_bounds(work, model, start, is_loaded)
    except LimitError as error:
        reason = f"{error}, which is out of proportion to its files. Run it only if you trust it."
        return [Trial([reason], {}, {}) for _ in requests]


def _try(compiler: Compiler, request: Mapping[str, Any]) -> Trial:
    from tfthaw.compile.entry import Request, tensor_names

    subject = f"{compiler.model.path} "
    lines = compiler.obstacles(**request)
    trial = Trial(
        [f"it {line.removeprefix(subject)}" if line.startswith(subject) else line for line in lines], {}, {}
    )
    with suppress(TfthawError):  # the obstacles say why
        entry = compiler.entry(Request.of(*map(request.get, ("signature", "inputs", "outputs"))))
        takes_strings = any(dtype.kind == "string" for dtype, _ in entry.parameters)
        if takes_strings or "outputs" in request:
            block = compiler.outline(entry)
            names = [*tensor_names(entry.inputs), *(() if trial.obstacles else tensor_names(entry.outputs))]
            for name, value in zip(names, block.inputs + block.outputs, strict=False):
                sizes = [dim if isinstance(dim, int) else None for dim in value.shape or ()]
                trial.types[name] = value.dtype.name, None if value.shape is None else tuple(sizes)
            trial.features.update(_features(entry, block) if takes_strings else {})
    return trial


def _features(entry: Entry, block: Block) -> dict[str, dict[str, FeatureSummary]]:
    from tfthaw.compile.calling.examples import ExampleInputs, feature_defaults

    defaults = {
        name: [item.decode(errors="backslashreplace") for item in array.flat]
        if array.dtype == object
        else list(map(_number, array.flat))
        for name, array in feature_defaults(block).items()
    }
    return {
        key: {
            name: FeatureSummary(
                dtype=spec.dtype.name,
                shape=spec.shape,
                kind=spec.kind,
                in_sequence=spec.in_sequence,
                required=not spec.has_default,
                default=defaults.get(name) if spec.has_default else None,
            )
            for name, spec in specs.items()
        }
        for key, specs in ExampleInputs(entry, block).features.items()
    }


def _number(item: Any) -> Any:
    """As JSON can hold it, in its fewest digits."""
    return item.item() if item.dtype.kind == "i" else float(str(item)) if math.isfinite(item) else str(item)


def try_export(model: BoundModel, request: Mapping[str, Any], is_loaded: bool) -> tuple[list[str], str]:
    """The options with which `convert` writes an ONNX file, or else why it does not."""
    from tempfile import TemporaryDirectory

    from tfthaw.compile.compiler import Compiler
    from tfthaw.compile.export import write_onnx
    from tfthaw.compile.export.advice import Choice
    from tfthaw.graph.naming.default_choice import spelled

    def work() -> tuple[list[str], str]:
        compiler, flags = Compiler(model), dict[str, Any]()
        while True:
            choice = Choice(spelled(request.get("inputs")), spelled(request.get("outputs")), **flags)
            try:
                write_onnx(compiler, Path(folder, "model.onnx"), request.get("signature"), choice)
                return [f"--{name}" for name in flags], ""
            except TfthawError as error:
                offered = {name for fix in getattr(error, "fixes", ()) for name in fix.changes}
                if not (added := sorted(offered & {"features", "state"} - flags.keys())):
                    return [], str(error).removeprefix(f"{model.path}: ")
                flags |= dict.fromkeys(added, True)

    with TemporaryDirectory(prefix="tfthaw-") as folder:
        try:
            return _within_bounds(work, model, os.times(), is_loaded)
        except LimitError as error:
            return [], f"{error}, which is out of proportion to its files"


def trial_problems(model: BoundModel, start: times_result) -> list[str]:
    from tfthaw.compile.defects import find_defects

    try:
        defects = _within_bounds(lambda: find_defects(model), model, start)
    except LimitError as error:
        return [f"{error}, which is out of proportion to its files"]
    return [defect.replace(f"{model.path}: ", "").removesuffix(".") for defect in defects]


def _within_bounds(
    work: Callable[[], T], model: BoundModel, start: times_result, is_loaded: bool = False
) -> T:
    if is_loaded:
        with ExitStack() as stack:  # the init op runs once more, and must not reset what calls have changed
            for variable in model.variable_by_node.values() if model.init_ops else ():
                if variable.is_assigned:
                    stack.callback(variable.restorer())
            return work()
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
