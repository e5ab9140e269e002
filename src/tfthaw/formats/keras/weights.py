"""Finds each layer's weights in a file. Keras has stored them by order, by path and by name."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tfthaw.dtypes import Array
from tfthaw.errors import FormatError
from tfthaw.formats.keras.layers import INPUT, MODEL, Layer, Writer
from tfthaw.formats.keras.roles import is_trained, roles
from tfthaw.wording import counted

IsBuiltIn = Callable[[Layer], bool]

_CONTAINERS = ("layers", "_layer_checkpoint_dependencies")  # the second is Keras 2.13's
_OBJECT_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


@dataclass
class StoredWeights:
    arrays: Mapping[str, Array]
    listed: dict[str, list[str]] | None = None  # in the older HDF5 form: each layer's keys, in order
    assets: dict[str, bytes] = field(default_factory=dict)  # of a .keras file, by path
    backend: str | None = None

    @property
    def is_by_path(self) -> bool:
        return bool(self.assets) or any(re.search(r"(^|/)vars/\d+$", key) for key in self.arrays)


def assign_weights(
    model: Layer, stored: StoredWeights, writer: Writer, is_built_in: IsBuiltIn
) -> dict[str, str]:
    """Give each layer its `weights`. Returns, for each of their names, the key under which it is stored."""
    finder = _Finder(stored, writer, is_built_in)
    if stored.listed is not None:
        finder.by_order(model, stored.listed)
    elif stored.is_by_path:
        finder.by_path(model, "", model.name)
    elif any(key.endswith(_OBJECT_VALUE) for key in stored.arrays):
        finder.by_object(model, "", model.name)
    else:
        finder.by_name(model)
    return finder.keys


def _snake_case(name: str) -> str:
    """As Keras does it: `Conv2DTranspose` gives `conv2d_transpose`."""
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name.rpartition(">")[2]))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def _scope_of(part: Layer, owner: Layer, scope: str) -> str:
    """A model's name is no part of its variables' names."""
    return part.name if owner.kind == MODEL else f"{scope}/{part.name}"


class _Finder:
    def __init__(self, stored: StoredWeights, writer: Writer, is_built_in: IsBuiltIn) -> None:
        self.keys: dict[str, str] = {}
        self._stored, self._writer, self._is_built_in = stored, writer, is_built_in
        self._shared: dict[object, Layer] = {}
        self._inside: defaultdict[str, list[str]] = defaultdict(list)  # the keys below each path
        for key in stored.arrays:
            for separator in re.finditer("/", key):
                self._inside[key[: separator.end()]].append(key)

    def _roles(self, layer: Layer) -> list[str]:
        return roles(layer, self._writer)

    def _is_known(self, layer: Layer) -> bool:
        return all(map(self._is_built_in, layer.walk()))

    def _give(self, layer: Layer, role: str, key: str, name: str | None = None) -> None:
        name = base = name or key
        count = 0
        while self.keys.setdefault(name, key) != key:  # nested models may have layers of one name
            name = f"{base}_{(count := count + 1)}"
        layer.weights[role] = name

    def _give_all(self, layer: Layer, keys: Sequence[str], scope: str | None = None) -> None:
        """A custom layer gets whatever is stored for it, in order."""
        for position, key in enumerate(keys):
            self._give(layer, str(position), key, scope and f"{scope}/{position}")

    def _give_in_order(
        self, layer: Layer, places: list[tuple[Layer, str]], keys: list[str], scope: str | None = None
    ) -> None:
        if len(places) == len(keys):
            for (part, role), key in zip(places, keys, strict=True):
                self._give(part, role, key, scope and f"{scope}/{role}")
        else:
            layer.problem = f"it has {counted(len(keys), 'weight')}, where Keras's own has {len(places)}"
            self._give_all(layer, keys, scope)

    # The older HDF5 form

    def by_order(self, model: Layer, listed: dict[str, list[str]]) -> None:
        groups = {name: keys for name, keys in listed.items() if keys}
        layers = [model.parts[name] for name in groups if name in model.parts]
        if len(layers) < len(groups):  # another run of the same program numbers its layers differently
            sure = [layer for layer in model.parts.values() if self._places(layer)]
            possible = [layer for layer in model.parts.values() if layer in sure or not self._is_known(layer)]
            layers = sure if len(sure) == len(groups) else possible
            if len(layers) != len(groups):
                raise FormatError(
                    f"its weights are for {counted(len(groups), 'layer')}, but {len(sure)} of its layers "
                    "have some. Check that the weights and the architecture belong together"
                )
        found = dict(zip(layers, groups.values(), strict=True))
        for layer in model.parts.values():
            self._share_out(layer, found.get(layer, []))

    def _share_out(self, layer: Layer, keys: list[str]) -> None:
        if not self._is_built_in(layer):
            self._give_all(layer, keys)
        elif layer.kind.endswith("Lookup") and not layer.parts:
            self._give_in_order(
                layer, [(layer, role) for role in ("vocabulary", "idf_weights")[: len(keys)]], keys
            )
        else:
            for custom in self._customs(layer):  # how many each has, only their names tell
                named = [key for key in keys if f"/{custom.name}/" in f"/{key}"]
                own = keys if layer.kind != MODEL and not self._places(layer) else named
                self._give_all(custom, own)
                keys = [key for key in keys if key not in own]
            self._give_in_order(layer, self._places(layer), keys)

    def _customs(self, layer: Layer) -> Iterator[Layer]:
        for part in layer.parts.values():
            yield from self._customs(part) if self._is_built_in(part) else [part]

    def _places(self, layer: Layer) -> list[tuple[Layer, str]]:
        """A layer lists all that is trained in it first, and then the rest."""
        trained, untrained = self._two_lists(layer)
        return trained + untrained

    def _two_lists(self, layer: Layer) -> tuple[list[tuple[Layer, str]], list[tuple[Layer, str]]]:
        if not self._is_built_in(layer):
            return [], []
        own = self._roles(layer)
        trained = [(layer, role) for role in own if is_trained(layer, role)]
        untrained = [(layer, role) for role in own if not is_trained(layer, role)]
        for part in layer.parts.values():
            more_trained, more_untrained = self._two_lists(part)
            trained, untrained = trained + more_trained, untrained + more_untrained
        return (trained, untrained) if layer.trainable else ([], trained + untrained)

    # .keras and .weights.h5

    def by_path(self, layer: Layer, path: str, scope: str) -> None:
        twin = self._shared.setdefault(layer.shared_id, layer) if layer.shared_id else layer
        if twin is not layer:  # stored once, where it was first met
            for part, first in zip(layer.walk(), twin.walk(), strict=False):
                part.weights, part.vocabulary, part.problem = first.weights, first.vocabulary, first.problem
            return
        if not self._is_built_in(layer):
            self._give_all(layer, sorted(self._inside[path] if path else (), key=_natural_order), scope)
            return
        own = sorted(self._inside[f"{path}vars/"], key=_natural_order)
        layer.vocabulary = self._stored.assets.get(f"{path}vocabulary.txt")
        wanted = self._roles(layer)
        if layer.kind.endswith(("Lookup", "Vectorization", "Discretization")):  # state from `adapt`
            wanted = ["idf_weights" if layer.kind != "Discretization" else "summary"][: len(own)]
        self._give_in_order(layer, [(layer, role) for role in wanted], own, scope)
        for part, place in self._paths(layer, path):
            self.by_path(part, place, _scope_of(part, layer, scope))

    def _paths(self, layer: Layer, path: str) -> Iterator[tuple[Layer, str]]:
        """The parts of a list go by their class, with a count."""
        is_early = bool(self._inside[f"{path}{_CONTAINERS[1]}/"])
        counts: Counter[str] = Counter()
        for key, part in layer.parts.items():
            if layer.kind == MODEL or "/" in key:
                container = _CONTAINERS[is_early] if layer.kind == MODEL else key.partition("/")[0]
                name = _snake_case(part.class_name)
                place = f"{path}{container}/{name}{f'_{counts[name]}' if counts[name] else ''}/"
                counts[name] += 2 if is_early and self._inside[place] else 1
                if part.kind != INPUT and not part.kind.startswith("ops."):
                    yield part, place
                else:
                    counts[name] -= part.kind != INPUT
            else:
                yield part, f"{path}_{key}/" if self._inside[f"{path}_{key}/"] else f"{path}{key}/"

    # TensorFlow's checkpoints, from Keras 2's `save_weights`

    def by_object(self, layer: Layer, path: str, scope: str) -> None:
        stored = [
            key for key in self._inside[path] if key.endswith(_OBJECT_VALUE) and ".OPTIMIZER_SLOT" not in key
        ]
        if not self._is_built_in(layer):
            self._give_all(layer, stored, scope)
            return
        wanted = self._roles(layer)
        present = [key for role in wanted if (key := f"{path}{role}{_OBJECT_VALUE}") in stored]
        self._give_in_order(layer, [(layer, role) for role in wanted], present, scope)
        count = 0
        for key, part in layer.parts.items():
            if layer.kind == MODEL:
                if not self._is_known(part):
                    raise FormatError(f"a TensorFlow checkpoint does not tell whether {part!r} has weights")
                key, count = f"layer_with_weights-{count}", count + bool(self._places(part))
            place = f"{path}_{key}/" if self._inside[f"{path}_{key}/"] else f"{path}{key}/"
            if layer.kind != MODEL or self._places(part):
                self.by_object(part, place, _scope_of(part, layer, scope))

    # TensorFlow.js, .safetensors and .npz

    def by_name(self, model: Layer) -> None:
        named: defaultdict[str, list[str]] = defaultdict(list)  # the keys that have these folders
        for key in self._stored.arrays:
            folders = key.split("/")[:-1][-16:]
            spans = (folders[start:end] for end in range(len(folders) + 1) for start in range(end))
            for span in dict.fromkeys(map("/".join, spans)):
                named[span].append(key)

        def visit(layer: Layer, keys: list[str]) -> None:
            if not self._is_built_in(layer):
                self._give_all(layer, keys)
                return
            wanted = self._roles(layer)
            found = [key for role in wanted for key in _with_role(keys, role, layer.name)]
            self._give_in_order(layer, [(layer, role) for role in wanted], found)
            for place, part in layer.parts.items():
                direction = re.match(r"(for|back)ward_", place)
                own = [key for key in keys if (direction[0] if direction else f"/{part.name}/") in f"/{key}"]
                visit(part, own or (named[part.name] if layer.kind == MODEL else keys))

        for layer in model.parts.values():
            visit(layer, named[layer.name])


def _with_role(keys: list[str], role: str, layer_name: str) -> list[str]:
    """Keras 3 calls a depthwise kernel `kernel`. A layer `a` may have a neighbour `a/b`."""
    found = [key for key in keys if key.rpartition("/")[2] in (role, role.removeprefix("depthwise_"))]
    return [key for key in found if f"/{key}".rpartition("/")[0].endswith(f"/{layer_name}")] or found


def _natural_order(key: str) -> list[tuple[bool, int, str]]:
    """A layer's own weights come before those of its parts, and 2 before 10."""
    return [(part != "vars", len(part) * part.isdecimal(), part) for part in key.split("/")]
