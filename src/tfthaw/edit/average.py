"""The mean of several checkpoints."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.edit.report import Report
from tfthaw.edit.save import write_model
from tfthaw.edit.tensor_files import GRAPH_LEFT_OUT, tensor_target, write_tensors
from tfthaw.edit.tensors import CHUNK_ELEMENTS, describe
from tfthaw.errors import InputError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint, load_checkpoint
from tfthaw.formats.ckpt.reader import LazyTensors, Progress
from tfthaw.formats.model_files import read_model_file
from tfthaw.formats.paths.contents import identify
from tfthaw.formats.paths.kinds import is_flat
from tfthaw.wording import counted, describe_type, listed

# A sum may take this much, or as much as its tensor. A larger one is made in parts, each reading the sources.
SUM_BYTES = 2**27


def average(
    sources: Sequence[storage.PathLike],
    target: storage.PathLike,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write the mean of the sources' floats, with the last source's counters, tables and other tensors.

    If the last source is a SavedModel or a .meta file, so is the target. Otherwise it is a checkpoint.
    A target that ends in .safetensors or .npz gets the tensors alone.
    """
    if isinstance(sources, str | PathLike) or len(sources) < 2:
        raise InputError("Give two or more checkpoints to average.")
    is_model = (source := identify(sources[-1])).means_model
    model = read_model_file(source) if is_model and not is_flat(storage.as_path(target)) else None
    checkpoints = [load_checkpoint(source) for source in sources]
    last, path = checkpoints[-1], storage.as_path(target)
    infos = describe(last)
    tables = _table_keys(last)
    _check_alike(checkpoints, tables)
    floats = {key for key, info in infos.items() if dtypes.from_name(info.dtype).kind in ("float", "complex")}
    floats -= tables
    for checkpoint in checkpoints[:-1]:
        checkpoint.check(key for key in checkpoint if key not in floats)
    tensors = LazyTensors(infos, lambda key: _mean(checkpoints, key) if key in floats else last[key])
    changes = [f"averaged {counted(len(floats), 'tensor')} over {len(checkpoints)} checkpoints"]
    if others := [key for key in infos if key not in floats]:
        changes.append(f"took from the last: {listed(others)}")
    if model:
        model.snapshot.check([model.path])  # so the last checkpoint is that of this graph
        path, notes = write_model(model, path, tensors, {}, overwrite=overwrite, progress=progress)
        return Report(str(path), changes, notes)
    path = tensor_target(target)
    report = Report(str(path), changes, [GRAPH_LEFT_OUT] * is_model)
    write_tensors(tensors, path, report, overwrite=overwrite, progress=progress)
    return report


def _table_keys(checkpoint: Checkpoint) -> set[str]:
    """A lookup table stores its entries in no fixed order, so rows of two checkpoints do not correspond."""
    stems = [key.removesuffix("-keys") for key in checkpoint if key.endswith("-keys")]
    return {
        f"{stem}-{part}" for stem in stems if f"{stem}-values" in checkpoint for part in ("keys", "values")
    }


def _check_alike(checkpoints: Sequence[Checkpoint], tables: set[str]) -> None:
    *others, last = checkpoints
    for other in others:
        faults = [f"only the first has {key!r}" for key in other if key not in last]
        for key in last:
            if key not in other:
                faults.append(f"only the second has {key!r}")
                continue
            one, two = other.info(key), last.info(key)
            may_grow = key in tables or two.dtype == "variant"
            if one.dtype != two.dtype or (one.shape != two.shape and not may_grow):
                faults.append(f"{key!r} is {describe_type(*one[:2])} against {describe_type(*two[:2])}")
        if faults:
            raise InputError(
                f"{other.prefix} does not match {last.prefix}: {listed(faults)}. `tfthaw diff` lists every "
                "difference, and `tfthaw edit` can remove them."
            )


def _mean(checkpoints: Sequence[Checkpoint], key: str) -> Array:
    info = checkpoints[-1].info(key)
    result = np.empty(info.size, dtypes.from_name(info.dtype).numpy)
    means = _reals(result)
    wide = np.dtype(np.longdouble if means.itemsize == 8 else np.float64)
    step = max(SUM_BYTES, result.nbytes) // wide.itemsize
    with np.errstate(invalid="ignore"):  # infinities of both signs give NaN, as they should
        for start in range(0, len(means), step):
            part = slice(start, start + step)
            total = np.zeros(len(means[part]), wide)
            for checkpoint in checkpoints:
                _add(total, _reals(checkpoint[key].reshape(-1))[part])
            total /= len(checkpoints)
            means[part] = total
            del total  # before the next one is made
    return result.reshape(info.shape)


def _reals(flat: Array) -> Array:
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _add(total: Array, values: Array) -> None:
    for start in range(0, len(total), CHUNK_ELEMENTS):
        part = slice(start, start + CHUNK_ELEMENTS)
        total[part] += values[part].astype(total.dtype)
