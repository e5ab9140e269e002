"""Writing a set of tensors in the format that the target's name asks for."""

from __future__ import annotations

import json
import os
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import quote

from tfthaw.dtypes import Array, DType
from tfthaw.edit.report import Report
from tfthaw.edit.tensors import write_checkpoint
from tfthaw.errors import InputError, NotFoundError, UnsupportedError
from tfthaw.formats import atomic, storage
from tfthaw.formats.checkpoint import Checkpoint, load_checkpoint
from tfthaw.formats.ckpt.objects import ATTRIBUTES, SLOT, VARIABLE_VALUE
from tfthaw.formats.ckpt.overlay import Overlay
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY, LazyTensors, Progress, Tensors
from tfthaw.formats.ckpt.slices import encode_key
from tfthaw.formats.ckpt.weight_names import weight_names
from tfthaw.formats.flat import npz, safetensors
from tfthaw.formats.flat.reader import FORMATS, Manifest
from tfthaw.formats.paths.kinds import is_flat
from tfthaw.formats.tensors import from_array
from tfthaw.graph.bound_model import BoundModel
from tfthaw.wording import counted, quoted

GRAPH_LEFT_OUT = "The target holds the model's checkpoint, and not its graph, signatures or assets."
_MISTAKABLE = (".onnx", ".pb", ".pbtxt", ".safetensors", ".npz")
# Writing a checkpoint under such a name would only mislead.
_NOT_PREFIXES = (
    *(".h5", ".hdf5", ".keras", ".tflite", ".pt", ".pth", ".pkl", ".npy", ".bin", ".gguf", ".ort"),
    *(".json", ".jsonl", ".csv", ".parquet", ".txt", ".xml", ".zip", ".tar", ".gz", ".tgz"),
    *(".meta", ".onnx", ".pb", ".pbtxt"),
)
MAX_MANIFEST_TENSOR_BYTES = 2**26  # as base64, this still fits the 100 MB header of a .safetensors file


def tensor_target(target: storage.PathLike) -> Path:
    """The flat file or the checkpoint's prefix that a target stands for, as people give it."""
    path = storage.as_path(target)
    if isinstance(target, str) and target.endswith(("/", os.sep)):
        return path / "model.ckpt"
    if path.suffix == ".index":  # as it does for a source
        return path.parent / path.stem
    if path.suffix.lower() in _NOT_PREFIXES:
        raise InputError(
            f"tfthaw does not write {path.suffix} files from these tensors. Give a target that ends in "
            ".safetensors or .npz, or the prefix of a checkpoint. A model converts to .onnx, .pb or .pbtxt."
        )
    if not is_flat(path) and (meant := _suffix_meant(path)):
        raise InputError(
            f"tfthaw writes no {path.suffix} files. Did you mean {meant}? For a checkpoint with this prefix, "
            f"give {path}.index."
        )
    return path


def _suffix_meant(path: Path) -> str | None:
    """Any name can be a checkpoint's prefix, such as `model.best`, so only a near miss counts as a slip."""
    return next(iter(get_close_matches(path.suffix.lower(), _MISTAKABLE, 1, cutoff=0.65)), None)


def stored_tensors(source: Path | BoundModel) -> Checkpoint:
    if not isinstance(source, BoundModel):
        return load_checkpoint(source)
    if source.checkpoint is None:
        raise NotFoundError(f"{source.path} has no stored tensors. {source.saved.why_absent}")
    return source.checkpoint


def write_tensors(
    tensors: Checkpoint | Overlay | LazyTensors,
    target: Path,
    report: Report,
    *,
    overwrite: bool,
    progress: Progress | None,
) -> None:
    """To a .safetensors or .npz file by the target's suffix, and otherwise to a V2 checkpoint."""
    if is_flat(target):
        _write_flat(tensors, target, report, overwrite=overwrite, progress=progress)
    else:
        write_checkpoint(target, tensors, overwrite=overwrite, progress=progress)


def _write_flat(
    source: Tensors, target: Path, report: Report, *, overwrite: bool, progress: Progress | None
) -> None:
    kind, manifest = FORMATS[target.suffix.lower()], Manifest()
    stored: dict[str, DType | None] = {key: kind.stored_dtype(source, key) for key in source}
    held = {key: dtype for key, dtype in stored.items() if dtype is not None and key != OBJECT_GRAPH_KEY}
    aside = [key for key in stored if key not in held]
    if sum(source.info(key).nbytes for key in aside) > MAX_MANIFEST_TENSOR_BYTES:
        raise UnsupportedError(
            f"A {target.suffix} file cannot hold {quoted(aside)}, and they are too large for its metadata. "
            "Remove them first, with `tfthaw edit --drop`."
        )
    for key in aside:
        tensor = from_array(source[key], source.info(key).dtype)
        manifest.tensors[key] = b64encode(tensor.SerializeToString()).decode()
    names, copies = weight_names(source)
    manifest.copies = {key: twin for key, twin in copies.items() if key in held}
    keys = _readable_names({key: names.get(key) or _shortened(key) for key in held if key not in copies})
    manifest.keys = {name: key for name, key in keys.items() if name != key}
    manifest.dtypes = {key: old for key, new in held.items() if (old := source.info(key).dtype) != new.name}
    done = 0

    def read(name: str) -> Array:
        nonlocal done
        done += 1
        if progress:
            progress(done, len(keys))
        return source[keys[name]].astype(held[keys[name]].numpy, copy=False)

    infos = {name: source.info(key)._replace(dtype=held[key].name) for name, key in keys.items()}
    # Without copies it is a manifest of version 1, which every release reads.
    fields = {name: table for name, table in asdict(manifest).items() if table or name != "copies"}
    with atomic.new_file(target, overwrite=overwrite) as staged, staged.open("wb") as stream:
        kind.write(
            stream,
            LazyTensors(infos, read),
            None if manifest == Manifest() else json.dumps(fields),
        )
    report.changes.append(f"wrote {counted(len(keys), 'tensor')}")
    if manifest.keys:
        name, key = next(iter(manifest.keys.items()))
        report.changes.append(
            f"gave {counted(len(manifest.keys), 'key')} readable names, such as {name} for {key}"
        )
    if manifest.copies:
        report.changes.append(
            f"wrote once {counted(len(manifest.copies), 'weight')} that the source has twice"
        )
    way_back = "`tfthaw convert` restores it on the way back to a checkpoint."
    report.notes += [
        f"{key} is {old}, stored as {held[key]}. {way_back}" for key, old in manifest.dtypes.items()
    ]
    report.notes += [
        f"{key} ({source.info(key).dtype}) is kept in the file's metadata, not as an array. {way_back}"
        for key in aside
    ]


def _readable_names(wanted: Mapping[str, str]) -> dict[str, str]:
    """Keys by name. Two keys that would get one name keep their own spelling."""
    names = {key: _safe(name) for key, name in wanted.items()}
    for spelling in (_safe, _quoted):
        uses = Counter(names.values())
        names = {key: name if uses[name] == 1 else spelling(key) for key, name in names.items()}
    if len(set(names.values())) < len(names):
        names = {key: _quoted(key) for key in names}
    return {name: key for key, name in names.items()}


def _shortened(key: str) -> str:
    path, is_attribute, attribute = key.rpartition(ATTRIBUTES)
    if not is_attribute:
        return key
    path = path.replace(SLOT, "/")
    return path if attribute == VARIABLE_VALUE and path else f"{path}/{attribute}".removeprefix("/")


def _safe(name: str) -> str:
    """An .npz file is a zip archive, so no name may be a path that leaves the folder it is unpacked in."""
    is_path_trick = {"", ".", ".."} & set(name.split("/")) or "\\" in name or name[1:2] == ":"
    is_reserved = name in (npz.MANIFEST, safetensors.METADATA)
    return _quoted(name) if is_path_trick or is_reserved or not name.isprintable() else name


def _quoted(name: str) -> str:
    return quote(encode_key(name), safe="").replace(".", "%2E").replace("_", "%5F")
