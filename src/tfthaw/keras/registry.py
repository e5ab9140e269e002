"""Finds the function for a kind of layer.

A layer's function takes the arguments of its call by position. As keyword-only parameters it names the
settings, weights and keyword arguments that it reads. A layer that has any other setting is refused. It may
also name `mask`, the mask of its first argument, and `context`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from inspect import Signature, signature
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

ALWAYS = (1, 2, 3)
# Modules of tfthaw.keras. They load in this order until a layer is found, so common ones come first.
FAMILIES = (
    "layers.core",
    "layers.activations",
    "layers.convolution",
    "layers.pooling",
    "layers.reshaping",
    "layers.normalization",
    "layers.merging",
    "layers.recurrent",
    "layers.attention",
    "layers.images",
    "functions.keras_math",
    "functions.keras_arrays",
    "functions.tensorflow_math",
    "functions.tensorflow_arrays",
    "layers.categories",
    "layers.lookup",
    "layers.text",
    "layers.locally_connected",
    "layers.audio",
    "layers.contrast",
)

# Settings for training or for building, which no result depends on.
_FOR_TRAINING = re.compile(
    r"(\w+_)?(initializer|init|regularizer|constraint)|(recurrent_)?dropout(_[UW])?|seed|rng_type"
    r"|dtype|dynamic|batch_shape|input_(dtype|dim|length)|lora_(rank|alpha)"
)
_FOR_OTHER_TENSORS = ("sparse", "ragged")


@dataclass(frozen=True)
class BuiltIn:
    function: Callable[..., Any]
    ignored: Collection[str] | None = ()  # settings that do not change the result; None for all
    passes_mask: Collection[int] = ()  # the generations in which its output keeps its input's mask
    channels_last: bool = False  # whether it is to get, and give, images with their channels last
    casts_integers: bool = False  # whether integer inputs become floats, too
    is_precise: bool = False  # whether it computes in float32 under a half-precision policy
    casts: bool = True  # whether float inputs take the layer's dtype

    @cached_property
    def signature(self) -> Signature:
        return signature(self.function)

    def ignores(self, setting: str, value: object) -> bool:
        if value is None or (setting in _FOR_OTHER_TENSORS and not value):
            return True
        return self.ignored is None or setting in self.ignored or bool(_FOR_TRAINING.fullmatch(setting))


_LAYERS: dict[str, BuiltIn] = {}


def layer(*kinds: str, ignore: Collection[str] | None = (), **traits: Any) -> Callable[[F], F]:
    """`{N}` in a kind stands for 1, 2 and 3. The traits are the fields of `BuiltIn`."""

    def decorate(function: F) -> F:
        for kind in {kind.format(N=rank) for kind in kinds for rank in (1, 2, 3)}:
            if kind in _LAYERS:
                raise ValueError(f"the layer {kind} has two functions")
            _LAYERS[kind] = BuiltIn(function, ignore, **traits)
        return function

    return decorate


def find(kind: str) -> BuiltIn | None:
    for family in FAMILIES:
        if kind in _LAYERS:
            break
        import_module(f"tfthaw.keras.{family}")
    return _LAYERS.get(kind)
