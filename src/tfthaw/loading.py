"""The one way in: every kind of model file becomes a meta graph with variables."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from tfthaw.formats.model_files import ModelFile, Tags, read_model_file
from tfthaw.formats.paths.contents import Given, identify
from tfthaw.formats.paths.kinds import KERAS_KINDS
from tfthaw.formats.storage import PathLike
from tfthaw.graph.bound_model import BoundModel

if TYPE_CHECKING:
    from tfthaw.keras.custom import CustomLayer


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
    found = read_keras_file(kind, file, meanwhile=partial(import_module, "tfthaw.keras.opening"))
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
