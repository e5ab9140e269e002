"""Files that people mistake for TensorFlow models or checkpoints, each with what to do about it."""

from __future__ import annotations

import re
from pathlib import Path

from tfthaw.errors import FormatError
from tfthaw.formats import storage

HEAD_SIZE = 512

_EXPORT = "Load it in Keras and call model.export(FOLDER) to get a SavedModel"
_KERAS_ARCHIVE = f"a Keras archive (.keras), which tfthaw does not read. {_EXPORT}"
_TORCH = "a PyTorch file or a pickle, which tfthaw does not read. Open it with the library that wrote it"
_TENSORS = "a file of tensors, with no graph. Open it with tfthaw.load_checkpoint or `tfthaw show`"
_BY_SUFFIX = {
    ".keras": _KERAS_ARCHIVE,
    ".onnx": "an ONNX model. Run it with ONNX Runtime",
    ".safetensors": _TENSORS,
    ".npz": _TENSORS,
    ".pt": _TORCH,
    ".pth": _TORCH,
    ".pkl": _TORCH,
    ".json": "JSON, as Keras and TensorFlow.js write it, which tfthaw does not read. Give the SavedModel",
}
_BY_NAME = {
    "keras_metadata.pb": "the Keras notes of a SavedModel. Give the folder that also has saved_model.pb",
    "saved_model.cpb": "a chunked SavedModel, which tfthaw does not read. Save it with the default options",
}
_BY_START = {
    rb"\x89HDF\r\n": f"an HDF5 file (Keras's .h5), which tfthaw does not read. {_EXPORT}",
    rb"....TFL3": "a TFLite model, which tfthaw does not read. Run it with LiteRT",
    rb"PK\x03\x04.{26}(metadata|config)\.json": _KERAS_ARCHIVE,
    rb"PK\x03\x04": "a zip archive. Unpack it first",
    rb"\x1f\x8b\x08": "a gzip archive. Unpack it first",
    rb".{257}ustar(\x0000|  \x00)": "a tar archive. Unpack it first",
    rb"(?i)\s*<(!doctype html|html|\?xml)": "a web page, so the download failed. Fetch the raw file",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text. Save it as UTF-8",
}


def is_flat(path: Path) -> bool:
    """Whether the name is that of a flat file of arrays, which stands in for a checkpoint."""
    return _BY_SUFFIX.get(path.suffix.lower()) is _TENSORS


def refuse_foreign(file: Path) -> None:
    """Raise an error that says what the file is, if it is of a known kind that is not TensorFlow's."""
    storage.refuse_lfs_pointer(file)
    head = storage.read_range(file, 0, HEAD_SIZE)
    by_start = (what for pattern, what in _BY_START.items() if re.match(pattern, head, re.DOTALL))
    if what := _BY_NAME.get(file.name) or _BY_SUFFIX.get(file.suffix.lower()) or next(by_start, None):
        raise FormatError(f"{file} is {what}.")
