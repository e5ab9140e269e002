"""What is known of the Keras or TensorFlow.js file that a model's graph was built from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfthaw.errors import InputError, TfthawError
from tfthaw.formats.shapes import Shape


class LayerRow(NamedTuple):
    name: str
    kind: str  # its class, or else its main op
    shapes: list[Shape]  # of its outputs; none if it could not be built
    parameters: int
    tensors: list[str]  # the names of its outputs in the graph


class Origin(NamedTuple):
    container: str
    writer: str = ""
    layers: Sequence[LayerRow] = ()
    lambdas: Sequence[str] = ()  # the layers that hold bytecode
    refusal: TfthawError | None = None  # why the graph is not the whole model
    files: Sequence[Path] = ()


class NoArchitectureError(InputError):
    """A Keras file holds weights alone."""
