"""`tfthaw edit`: a copy of a checkpoint or a model with tensors dropped, renamed or cast."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.edit.model_keys import follow_keys
from tfthaw.edit.object_form import save_built_model
from tfthaw.edit.report import Report
from tfthaw.edit.save import Loaded, changed_tensors, detached, write_model
from tfthaw.edit.signature_keys import rename_keys
from tfthaw.edit.tensor_files import GRAPH_LEFT_OUT, stored_tensors, tensor_target, write_tensors
from tfthaw.edit.tensor_selection import KeyEdits, KeyPlan, plan_keys
from tfthaw.edit.tensors import CHUNK_ELEMENTS, describe, read_through, total_size
from tfthaw.errors import InputError, NotFoundError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.formats.ckpt.reader import LazyTensors, Progress, Tensors
from tfthaw.formats.paths.contents import identify
from tfthaw.formats.paths.kinds import KERAS_KINDS, is_flat
from tfthaw.formats.tensors import as_tensor
from tfthaw.graph.assets import asset_bytes, asset_path
from tfthaw.graph.bound_model import BoundModel
from tfthaw.loading import open_model_file

CASTABLE = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def edit_copy(
    source: storage.PathLike | Loaded,
    target: storage.PathLike,
    *,
    drop_optimizer: bool = False,
    drop: str | Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    cast: str | None = None,
    assets: Mapping[str, storage.PathLike | bytes] | None = None,
    rename_inputs: Mapping[str, str] | None = None,
    rename_outputs: Mapping[str, str] | None = None,
    signature: str | None = None,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Write an edited copy of a checkpoint, a SavedModel, a .meta file with its checkpoint, or a `Model`.

    `drop` has regular expressions to search keys with. `rename` maps keys, scopes or object paths to new
    ones. `cast` is the dtype for a checkpoint's floats. `assets` maps file names to their new content.
    `rename_inputs` and `rename_outputs` change the keys of `signature`, or of all signatures that have them.
    A target that ends in .safetensors or .npz gets the tensors alone.
    """
    path, keys = storage.as_path(target), (rename_inputs or {}, rename_outputs or {})
    edits = KeyEdits(drop_optimizer, [drop] if isinstance(drop, str) else drop, rename or {})
    if not (edits or cast or assets or any(keys)):
        raise InputError(
            "Nothing to change. Give --drop-optimizer, --drop, --rename, --cast, --asset, --rename-input or "
            "--rename-output."
        )
    if signature is not None and not any(keys):
        raise InputError("A signature is named only for --rename-input and --rename-output.")
    given = detached(source) if isinstance(source, Loaded) else storage.as_path(source)
    contents = None if isinstance(given, BoundModel) else identify(given)
    is_keras = contents is not None and contents.model is not None and contents.model.kind in KERAS_KINDS
    is_model = contents is None or contents.means_model or (is_keras and any(keys))
    if is_model and not is_flat(path):
        models = _all_meta_graphs(given)
        if cast:
            raise _cannot_cast(models[0], cast)
        report = Report(str(path), is_written=not dry_run)
        report.changes += rename_keys(models, *keys, signature)
        _edit_model(models, path, edits, assets or {}, report, overwrite, progress)
        return report
    checkpoint, path = stored_tensors(given), tensor_target(target)
    if assets or any(keys):
        lacking = "assets" if assets else "signatures"
        raise InputError(
            f"A checkpoint has no {lacking}. Give a SavedModel, and a folder in place of {path}."
        )
    report = Report(str(path), notes=[GRAPH_LEFT_OUT] * is_model, is_written=not dry_run)
    plan = plan_keys(checkpoint, edits)
    kept = plan.tensors(checkpoint)
    report.changes += _key_changes(checkpoint, plan)
    tensors = _cast(kept, cast, report) if cast else kept
    report.size_before, report.size_after = total_size(checkpoint), total_size(tensors)
    if not dry_run:
        write_tensors(tensors, path, report, overwrite=overwrite, progress=progress)
    elif cast:
        read_through(tensors, progress)  # an overflow shows only in the values
    return report


def _all_meta_graphs(source: Path | BoundModel) -> list[BoundModel]:
    file = source.file if isinstance(source, BoundModel) else open_model_file(source)
    models = [BoundModel(file, tags) for tags in file.tag_sets]
    if isinstance(source, BoundModel):
        models[0].new_assets = source.new_assets
    return models


def _cannot_cast(model: BoundModel, dtype: str) -> UnsupportedError:
    source, stored = model.path, model.checkpoint
    if stored is None:
        return UnsupportedError(
            f"{source} has no checkpoint to cast. The constants of a graph must keep the dtype of its ops."
        )
    alone = stored.files[0] if stored.files else "its checkpoint"
    return UnsupportedError(
        f"The variables of {source} cannot be cast: its graph would still expect their old dtype, and "
        f"TensorFlow would not load it. For the values alone in {dtype}, give {alone} as the "
        "source, or a target that ends in .safetensors or .npz."
    )


def _edit_model(
    models: list[BoundModel],
    target: Path,
    edits: KeyEdits,
    assets: Mapping[str, storage.PathLike | bytes],
    report: Report,
    overwrite: bool,
    progress: Progress | None,
) -> None:
    file, source = models[0].file, models[0].path
    if file.kind == "built":
        if edits or assets:
            raise UnsupportedError(f"{source} is no SavedModel yet. First convert it, with --to savedmodel.")
        if report.is_written:
            save_built_model(models[0], target, overwrite=overwrite, text=False)
        return
    tensors, checkpoint = changed_tensors(models[0], {}), models[0].checkpoint
    for name in assets:
        exists = storage.is_file(asset_path(file.folder, name))
        if exists or any(asset.filename == name for model in models for asset in model.assets):
            report.changes.append(f"replaced the asset {name}")
        else:
            report.changes.append(f"added the asset {name}")
            report.notes.append(f"The graph does not read {name!r}: no asset had that name.")
    contents = models[0].new_assets | {name: asset_bytes(content) for name, content in assets.items()}
    if edits:
        if checkpoint is None:
            raise NotFoundError(f"{source} has no tensors to edit. {models[0].saved.why_absent}")
        plan = plan_keys(checkpoint, edits, keep_ids=True)
        tensors = kept = plan.tensors(checkpoint)
        report.changes += _key_changes(checkpoint, plan)
        for model in models:
            report.changes += follow_keys(model, plan, kept)
        report.size_before, report.size_after = total_size(checkpoint), total_size(kept)
    if report.is_written:
        written, notes = write_model(file, target, tensors, contents, overwrite=overwrite, progress=progress)
        report.target = str(written)
        report.notes += notes


def _key_changes(source: Checkpoint, plan: KeyPlan) -> list[str]:
    dropped = [f"dropped {key}" for key in source if key not in plan.new_keys]
    moved = [f"moved {old} to {new}" for old, new in plan.moves]
    return dropped + moved + [f"renamed {old} to {new}" for old, new in plan.new_keys.items() if old != new]


def _cast(tensors: Tensors, name: str, report: Report) -> LazyTensors:
    by_name = {dtype.name: dtype for dtype in CASTABLE}
    if name not in by_name:
        raise InputError(f"Floats cannot be cast to {name!r}. Choose from: {', '.join(by_name)}.")
    dtype, infos = by_name[name], describe(tensors)
    floats = {key: info for key, info in infos.items() if info.dtype in by_name}
    if not floats:
        raise InputError("There is no floating-point tensor to cast. `tfthaw show` lists the dtypes.")
    report.changes += [
        f"cast {k} from {info.dtype} to {name}" for k, info in floats.items() if info.dtype != name
    ]
    infos |= {
        key: info._replace(dtype=name, nbytes=info.size * dtype.itemsize) for key, info in floats.items()
    }
    return LazyTensors(
        infos, lambda key: _cast_array(key, tensors[key], dtype) if key in floats else tensors[key]
    )


def _cast_array(key: str, array: Array, dtype: DType) -> Array:
    if array.dtype == dtype.numpy:
        return array
    flat, result = array.reshape(-1), np.empty(array.size, dtype.numpy)
    for start in range(0, array.size, CHUNK_ELEMENTS):
        chunk = flat[start : start + CHUNK_ELEMENTS]
        try:
            result[start : start + CHUNK_ELEMENTS] = as_tensor(chunk, dtype)[0]
        except InputError:
            largest = float(np.abs(chunk[np.isfinite(chunk)]).max())
            raise InputError(
                f"Casting {key!r} to {dtype} overflows: it holds a value of size {largest:g}. Choose a dtype "
                "with a wider range, or drop that tensor."
            ) from None
    return result.reshape(array.shape)
