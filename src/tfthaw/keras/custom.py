"""Tells Keras's own layers from those that need a function from the user, and notes what cannot be built."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tfthaw.builder.tensors import Tensor
from tfthaw.formats.keras.layers import INPUT, MODEL, Layer
from tfthaw.keras import registry
from tfthaw.keras.wiring import needed_parts

CustomLayer = Callable[[Any, dict[str, Any], list[Tensor]], Any]


class Obstacle(NamedTuple):
    layer: Layer
    reason: str
    custom_name: str | None = None  # the key in `custom_layers` that would remove it


class BlockedError(Exception):
    """A layer cannot be built. The network has noted why."""


def custom_function(layer: Layer, custom_layers: Mapping[str, CustomLayer]) -> CustomLayer | None:
    names = (layer.name, layer.class_name, layer.class_name.rpartition(">")[2])
    return next((custom_layers[name] for name in names if name in custom_layers), None)


def is_built_in(layer: Layer, custom_layers: Mapping[str, CustomLayer]) -> bool:
    if layer.is_foreign or custom_function(layer, custom_layers):
        return False
    return layer.kind in (MODEL, INPUT) or registry.find(layer.kind) is not None


def foreign_layers(layer: Layer, custom_layers: Mapping[str, CustomLayer]) -> Iterator[Obstacle]:
    """All that the outputs need, also those behind one that cannot be built."""
    if custom_function(layer, custom_layers):
        return
    if is_built_in(layer, custom_layers):
        if layer.problem:
            yield Obstacle(layer, layer.problem, layer.class_name)
        else:
            for part in needed_parts(layer):
                yield from foreign_layers(part, custom_layers)
    elif layer.kind == "Lambda":
        yield Obstacle(layer, "its code is Python bytecode, which is never loaded", layer.name)
    elif layer.kind.startswith(("tf.", "ops.")):
        yield Obstacle(layer, f"the function {layer.kind} is not implemented", layer.name)
    else:
        yield Obstacle(layer, "its code is not in the file", layer.class_name)
