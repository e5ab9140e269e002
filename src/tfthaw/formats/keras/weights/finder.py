"""What the ways of finding weights share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tfthaw.dtypes import Array
from tfthaw.formats.keras.layers import MODEL, Layer, Writer
from tfthaw.formats.keras.roles import roles
from tfthaw.wording import counted

IsBuiltIn = Callable[[Layer], bool]
Place = tuple[Layer, str]  # a layer, and the role of one of its weights


@dataclass
class StoredWeights:
    arrays: Mapping[str, Array]
    listed: dict[str, list[str]] | None = None  # in the older HDF5 form: each layer's keys, in order
    assets: dict[str, bytes] = field(default_factory=dict)  # of a .keras file, by path
    backend: str | None = None

    @property
    def is_by_path(self) -> bool:
        return bool(self.assets) or any(re.search(r"(^|/)vars/\d+$", key) for key in self.arrays)


def scope_of(part: Layer, owner: Layer, scope: str) -> str:
    """A model's name is no part of its variables' names."""
    return part.name if owner.kind == MODEL else f"{scope}/{part.name}"


class Finder(ABC):
    def __init__(self, stored: StoredWeights, writer: Writer, is_built_in: IsBuiltIn) -> None:
        self.stored, self.writer, self.is_built_in = stored, writer, is_built_in
        self.keys: dict[str, str] = {}

    @abstractmethod
    def assign(self, model: Layer) -> None: ...

    def own_places(self, layer: Layer) -> list[Place]:
        return [(layer, role) for role in roles(layer, self.writer)] if self.is_built_in(layer) else []

    def has_weights(self, layer: Layer) -> bool:
        """Whether it surely has some. A custom layer may have some, too."""
        return any(map(self.own_places, layer.walk()))

    def give(self, layer: Layer, role: str, key: str, name: str | None = None) -> None:
        name = base = name or key
        count = 0
        while self.keys.setdefault(name, key) != key:  # nested models may have layers of one name
            name = f"{base}_{(count := count + 1)}"
        layer.weights[role] = name

    def give_all(self, layer: Layer, keys: Sequence[str], scope: str | None = None) -> None:
        """A custom layer gets whatever is stored for it, in order."""
        for position, key in enumerate(keys):
            self.give(layer, str(position), key, scope and f"{scope}/{position}")

    def give_in_order(
        self, layer: Layer, places: list[Place], keys: list[str], scope: str | None = None
    ) -> None:
        if len(places) == len(keys):
            for (part, role), key in zip(places, keys, strict=True):
                self.give(part, role, key, scope and f"{scope}/{role}")
        else:
            layer.problem = f"it has {counted(len(keys), 'weight')}, where Keras's own has {len(places)}"
            self.give_all(layer, keys, scope)

    def give_learned(self, layer: Layer, keys: list[str], scope: str | None = None) -> None:
        """What `adapt` has found. Which arrays a release stores varies, so their dtypes tell their roles."""
        for key in keys:
            is_float = self.stored.arrays[key].dtype.kind == "f"
            role = (
                "summary" if layer.kind == "Discretization" else "idf_weights" if is_float else "vocabulary"
            )
            self.give(layer, role, key, scope and f"{scope}/{role}")
