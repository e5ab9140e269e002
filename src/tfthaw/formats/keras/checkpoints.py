"""The weights in a Keras or TensorFlow.js file, as a checkpoint's tensors."""

from pathlib import Path

from tfthaw.errors import NotFoundError
from tfthaw.formats.ckpt.in_memory import MemoryReader
from tfthaw.formats.keras.architecture import find_writer, read_architecture
from tfthaw.formats.keras.files import naming, parsing_json, read_keras_file
from tfthaw.formats.keras.weights import assign_weights


def keras_reader(kind: str, path: Path) -> MemoryReader:
    found = read_keras_file(kind, path)
    if found.weights is None:
        raise NotFoundError(f"{path} is a Keras architecture, which holds no weights. Give their file.")
    arrays, names = found.weights.arrays, {}
    if (
        found.weights.is_by_path and found.architecture is not None
    ):  # its layers' names say more than paths do
        with naming(path), parsing_json():
            writer = find_writer(found.architecture, found.version, found.backend)
            model = read_architecture(found.architecture, writer)
        keys = assign_weights(model, found.weights, writer, lambda layer: not layer.is_foreign)
        names = {key: name for name, key in keys.items()}
    return MemoryReader({names.get(key, key): array for key, array in arrays.items()}, found.files)
