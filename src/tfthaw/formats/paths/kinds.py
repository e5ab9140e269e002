"""The kinds of file. One that `holds` something has a reader in `read_model_file` or `load_checkpoint`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from tfthaw.errors import FormatError
from tfthaw.formats import storage
from tfthaw.formats.ckpt.table import MAGIC

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
HUB_MARKER = "tfhub_module.pb"
FINGERPRINT = "fingerprint.pb"
COMPANIONS = (HUB_MARKER, FINGERPRINT, "keras_metadata.pb")
GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")
KERAS_KINDS = ("hdf5", "keras", "json")

_HEAD_SIZE = 512
_MARKUP = rb"(?i)\s*<(!doctype html|html|\?xml)"
_NOT_READ = "which tfthaw does not read"


class Kind(NamedTuple):
    """A file is of the first kind whose `ending`, `start` or `test` fits it."""

    name: str
    description: str  # with advice, for a caller who cannot open it
    ending: tuple[str, ...] = ()  # of the file's name, in lower case
    start: bytes | None = None  # a pattern for its first bytes
    test: Callable[[Path], bool] | None = None
    holds: Literal["model", "weights", "both"] | None = None

    def refusal(self, file: Path) -> FormatError:
        return FormatError(f"{file} is {self.description}.")


def is_table(file: Path) -> bool:
    size = storage.file_size(file)
    return size >= len(MAGIC) and storage.read_range(file, size - len(MAGIC), len(MAGIC)) == MAGIC


def _is_zip_named_keras(file: Path) -> bool:
    return file.suffix.lower() == ".keras" and storage.read_range(file, 0, 2) == b"PK"


_NO_GRAPH = "a file of tensors, with no graph. Open it with tfthaw.load_checkpoint or `tfthaw show`"
FLAT = Kind("flat", _NO_GRAPH, (".safetensors", ".npz"), holds="weights")
V1 = Kind("v1", _NO_GRAPH, test=is_table, holds="weights")
STATE = Kind("state", "a checkpoint's state file", start=rb"(\xef\xbb\xbf)?model_checkpoint_path:")
GRAPH = Kind("graph", "not a TensorFlow checkpoint, or is cut short", holds="model")  # whatever else there is
KINDS = (
    FLAT,
    V1,
    STATE,
    Kind("notes", "a SavedModel's Keras notes. Give the folder with saved_model.pb", ("keras_metadata.pb",)),
    Kind("chunks", f"a chunked SavedModel, {_NOT_READ}. Save it with the default options", (".cpb",)),
    Kind("hdf5", "an HDF5 file", start=rb"\x89HDF\r\n", holds="both"),
    Kind(
        "keras",
        "a Keras archive",
        start=rb"PK.{28}(metadata\.json|config\.json|model\.weights\.h5)",
        holds="both",
    ),
    Kind("keras", "a Keras archive", test=_is_zip_named_keras, holds="both"),
    Kind("json", "JSON", (".json",), rb'(\xef\xbb\xbf)?(\{\s*"|"\{\\")', holds="both"),
    Kind("onnx", "an ONNX model. Run it with ONNX Runtime", (".onnx",)),
    Kind("torch", f"a PyTorch file or a pickle, {_NOT_READ}. Use its own library", (".pt", ".pth", ".pkl")),
    Kind("tflite", f"a TFLite model, {_NOT_READ}. Run it with LiteRT", start=rb"....TFL3"),
    Kind("zip", "a zip archive. Unpack it first", start=rb"PK\x03\x04"),
    Kind("gzip", "a gzip archive. Unpack it first", start=rb"\x1f\x8b\x08"),
    Kind("tar", "a tar archive. Unpack it first", start=rb".{257}ustar(\x0000|  \x00)"),
    Kind("html", "a web page, so the download failed. Fetch the raw file", start=_MARKUP),
    Kind("utf16", "UTF-16 text. Save it as UTF-8", start=rb"\xff\xfe|\xfe\xff"),
)


def is_flat(path: Path) -> bool:
    """Whether the name is that of a flat file of arrays, which stands in for a checkpoint."""
    return path.suffix.lower() in FLAT.ending


def kind_of(file: Path) -> Kind:
    storage.refuse_lfs_pointer(file)
    name, head = file.name.lower(), storage.read_range(file, 0, min(_HEAD_SIZE, storage.file_size(file)))
    for kind in KINDS:
        starts_so = kind.start and re.match(kind.start, head, re.DOTALL)
        if name.endswith(kind.ending) or starts_so or (kind.test and kind.test(file)):
            return kind
    return GRAPH
