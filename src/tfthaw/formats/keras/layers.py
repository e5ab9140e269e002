"""A model's layers, spelled the same whichever Keras wrote them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MODEL, INPUT = "Model", "InputLayer"


@dataclass(frozen=True)
class Writer:
    """The Keras that wrote a file."""

    release: tuple[int, ...]  # its major number alone, if the file does not say
    backend: str = "tensorflow"
    is_in_tensorflow: bool = False  # tf.keras, as opposed to the Keras 2 for several backends

    @property
    def generation(self) -> int:
        return self.release[0]

    def is_before(self, major: int, minor: int) -> bool:
        """A file that names no release is taken for the last of its generation."""
        return (*self.release, minor)[:2] < (major, minor)


@dataclass(frozen=True)
class Ref:
    """One output of one call of a layer."""

    layer: str
    call: int
    output: int


class Call(NamedTuple):
    """The arguments of a call, with a Ref for each tensor."""

    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(eq=False, repr=False)
class Layer:
    kind: str  # today's name for its class; `ops.` comes before that of a `keras.ops` function
    name: str
    settings: dict[str, Any]  # in today's spelling
    class_name: str = ""  # as in the file, like `config`
    config: dict[str, Any] = field(default_factory=dict)
    is_foreign: bool = False  # whether the file says that its class is not Keras's own
    trainable: bool = True
    parts: dict[str, Layer] = field(default_factory=dict)  # a model's layers; a wrapper's or an RNN's
    calls: list[Call] = field(default_factory=list)
    inputs: Any = None  # of a model: Refs, alone or in lists or dicts
    outputs: Any = None
    weights: dict[str, str] = field(default_factory=dict)  # the keys of its arrays, by their roles
    vocabulary: bytes | None = None  # a lookup layer's, where it is not among the settings
    problem: str | None = None  # why its stored weights cannot be those of a built-in layer

    def walk(self) -> Iterator[Layer]:
        """This layer, and all inside it."""
        yield self
        for part in self.parts.values():
            yield from part.walk()

    def __repr__(self) -> str:
        return f"{self.name!r} ({self.class_name or self.kind})"


def leaves(nested: Any) -> list[Any]:
    """What nested lists and dicts hold, in the order in which Keras flattens them."""
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    if isinstance(nested, slice):
        nested = [nested.start, nested.stop, nested.step]
    return (
        [leaf for item in nested for leaf in leaves(item)] if isinstance(nested, list | tuple) else [nested]
    )


def mapped(change: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: mapped(change, item) for key, item in nested.items()}
    if isinstance(nested, slice):
        return slice(*mapped(change, [nested.start, nested.stop, nested.step]))
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(mapped(change, item) for item in nested)
    return change(nested)


def refs(nested: Any) -> list[Ref]:
    return [leaf for leaf in leaves(nested) if isinstance(leaf, Ref)]
