"""Look for every fault in a model or checkpoint."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from tfthaw.errors import FormatError, TfthawError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.formats.ckpt.reader import Progress
from tfthaw.formats.keras.origin import NoArchitectureError
from tfthaw.formats.paths.contents import Contents, identify
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.variables import Variable, fits
from tfthaw.graph.walks import count_nodes
from tfthaw.inspect.graph_checks import constant_problems, entry_problems, version_problems
from tfthaw.inspect.node_checks import node_problems
from tfthaw.inspect.object_checks import object_problems
from tfthaw.inspect.opening import checkpoint_with, open_checkpoint, open_models
from tfthaw.inspect.trial import trial_problems
from tfthaw.wording import counted, describe_type

_HEAD_BYTES = 128  # enough to tell a Git LFS pointer


class VerificationError(FormatError):
    """`verify` found faults. `problems` has a message for each."""

    def __init__(self, path: str, problems: list[str]) -> None:
        super().__init__(path, problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n  - ".join(
            [f"{self.args[0]} has {counted(len(self.problems), 'problem')}:", *self.problems]
        )


@dataclass
class Verified:
    """How much `verify` checked."""

    tensors: int = 0
    nodes: int = 0
    assets: int = 0


@dataclass
class _Findings:
    checked: Verified = field(default_factory=Verified)
    problems: list[str] = field(default_factory=list)


def verify(path: storage.PathLike, *, progress: Progress | None = None) -> Verified:
    """Read all of a model or checkpoint, and raise a TfthawError that lists every problem, if it has any.

    `progress` is called with the number of tensors that are done, and their total.
    """
    given, findings = identify(path), _Findings()
    if given.model is None:
        _check_checkpoint(open_checkpoint(given), findings, progress)
    else:
        _check_model(given.model.path, given, findings, progress)
    if findings.problems:
        raise VerificationError(str(storage.as_path(path)), list(dict.fromkeys(findings.problems)))
    return findings.checked


def _check_checkpoint(checkpoint: Checkpoint, findings: _Findings, progress: Progress | None) -> None:
    findings.checked.tensors = len(checkpoint)
    findings.problems += checkpoint.problems(progress)


def _check_model(file: Path, given: Contents, findings: _Findings, progress: Progress | None) -> None:
    """A fault in the graph does not keep the checkpoint from being checked, nor the other way round."""
    models: list[BoundModel] = []
    try:
        models = open_models(given)
    except NoArchitectureError:
        _check_checkpoint(open_checkpoint(given), findings, progress)
    except TfthawError as error:
        findings.problems.append(str(error))
    try:
        is_built = bool(models) and models[0].file.kind == "built"
        if (checkpoint := models[0].checkpoint if is_built else checkpoint_with(file, given)) is not None:
            _check_checkpoint(checkpoint, findings, progress)
    except TfthawError as error:
        findings.problems.append(str(error))
    start = os.times()
    for model in models:
        tags = f" [{','.join(model.meta_graph.meta_info_def.tags)}]" if len(models) > 1 else ""
        for check in _CHECKS:
            try:
                for problem in check(model):
                    findings.problems.append(f"{file.name}{tags}: {problem}.")
            except TfthawError as error:
                findings.problems.append(str(error))
        if not findings.problems and (model.init_ops or model.signatures):  # a trial would repeat them
            findings.problems += [
                f"{file.name}{tags}: {problem}." for problem in trial_problems(model, start)
            ]
        findings.checked.nodes += count_nodes(model.meta_graph.graph_def)
        with suppress(TfthawError):  # reported above
            findings.checked.assets += len(model.assets)


def _value_problems(model: BoundModel) -> Iterator[str]:
    if model.file.kind == "graph":  # a graph file is not meant to have values
        return
    saved_objects = set(model.variable_by_object.values())
    variables = [v for v in model.variables.values() if v.keys or v in saved_objects]
    checkpoint = model.checkpoint
    if checkpoint is None:
        if variables or model.restored_tables:
            yield f"its variables have no values. {model.saved.why_absent.removesuffix('.')}"
        return
    for variable in variables:
        if not variable.keys:
            yield f"the variable {variable.name!r} has no value: the checkpoint's object graph names none"
        for key in variable.keys:
            if key not in checkpoint:
                yield f"the variable {variable.name!r} has no value: the checkpoint lacks {key!r}"
            elif not _takes(variable, checkpoint, key):
                wanted, stored = describe_type(variable.dtype, variable.shape), checkpoint.info(key)[:2]
                yield f"the variable {variable.name!r} is {wanted}, but {key!r} is {describe_type(*stored)}"
    for key in sorted(model.binding.restored.others - checkpoint.keys()):
        yield f"the restore op reads {key!r}, which the checkpoint lacks"
    for table, keys in model.restored_tables.items():
        for key in keys:
            if key not in checkpoint:
                yield f"the table {table!r} has no content: the checkpoint lacks {key!r}"


def _takes(variable: Variable, checkpoint: Checkpoint, key: str) -> bool:
    stored = checkpoint.info(key)
    if stored.dtype != variable.dtype.name:
        return False
    if variable.reshapes and variable.shape is not None:
        return stored.size == prod(size or 0 for size in variable.shape)
    return fits(stored.shape, variable.shape)


def _asset_problems(model: BoundModel) -> Iterator[str]:
    for asset in model.assets:
        if asset.path is None:
            yield f"the asset {asset.filename!r} leads out of the model's folder"
        elif storage.is_file(asset.path):
            if storage.is_lfs_pointer(storage.read_range(asset.path, 0, _HEAD_BYTES)):
                yield f"the asset {asset.filename!r} is a Git LFS pointer. Run `git lfs pull` to fetch it"
        elif not storage.list_names(asset.path):  # an asset may be a whole folder
            yield f"the asset {asset.filename!r} is missing. Copy it to {asset.path.parent}"


_CHECKS: tuple[Callable[[BoundModel], Iterator[str]], ...] = (
    _value_problems,
    _asset_problems,
    entry_problems,
    object_problems,
    version_problems,
    node_problems,
    constant_problems,
)
