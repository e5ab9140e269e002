"""The one way in: every kind of model file becomes a meta graph with variables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from tfthaw.formats.model_files import ModelFile, Tags, read_model_file
from tfthaw.formats.paths.contents import Given, identify
from tfthaw.formats.paths.kinds import KERAS_KINDS
from tfthaw.formats.storage import PathLike
from tfthaw.graph.bound_model import BoundModel

if TYPE_CHECKING:
    from tfthaw.keras.custom import CustomLayer

# What a Keras file with many layers is likely to need, the surest first.
_FOR_KERAS = """
    keras.opening compile.calling.function keras.layers.core keras.layers.convolution keras.layers.pooling
    keras.layers.reshaping keras.layers.normalization keras.layers.merging ops.math.arithmetic
    ops.math.reductions ops.nn.activations ops.array.slicing ops.array.gather ops.nn.convolution
    ops.nn.pooling ops.nn.normalization onnx.optimize.layout onnx.optimize.fold_affine
"""


def _likely_imports() -> Iterator[object]:
    """To fill the wait while another process reads the HDF5 data."""
    yield from (import_module(f"tfthaw.{name}") for name in _FOR_KERAS.split())
    from tfthaw.onnx.infer.inference import schema

    yield schema("Add")  # the first makes ONNX load them all


def open_model_file(
    path: Given,
    checkpoint: PathLike | None = None,
    custom_layers: Mapping[str, CustomLayer] | None = None,
    mmap: bool = False,
) -> ModelFile:
    """`checkpoint` and `custom_layers` count only for a Keras file, whose graph is built from them."""
    contents = identify(path)
    if contents.model is None or contents.model.kind not in KERAS_KINDS:
        return read_model_file(contents, mmap=mmap)
    from tfthaw.formats.keras.files import read_keras_file

    kind, file, _ = contents.model
    found = read_keras_file(kind, file, meanwhile=_likely_imports())
    from tfthaw.keras.opening import read_keras_model

    return read_keras_model(file, found, checkpoint, custom_layers or {})


def open_model(
    path: Given,
    tags: Tags = None,
    checkpoint: PathLike | None = None,
    custom_layers: Mapping[str, CustomLayer] | None = None,
    mmap: bool = False,
) -> BoundModel:
    file = open_model_file(path, checkpoint, custom_layers, mmap)
    return BoundModel(file, tags, None if file.kind == "built" else checkpoint, mmap)
