""".keras and .weights.h5 files, whose paths go by the layers' classes, and not by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tfthaw.formats.keras.layers import INPUT, MODEL, Layer
from tfthaw.formats.keras.roles import is_adaptable
from tfthaw.formats.keras.weights.finder import Finder, scope_of

_EARLY_CONTAINER = "_layer_checkpoint_dependencies"  # Keras 2.13's name for `layers`


class ByPath(Finder):
    def assign(self, model: Layer) -> None:
        self._inside: defaultdict[str, list[str]] = defaultdict(list)  # the keys below each path
        for key in sorted(self.stored.arrays, key=_natural_order):
            for separator in re.finditer("/", key):
                self._inside[key[: separator.end()]].append(key)
        self._met: defaultdict[str, list[Layer]] = defaultdict(list)
        self._visit(model, "", model.name)

    def _visit(self, layer: Layer, path: str, scope: str) -> None:
        self._met[layer.name].append(layer)
        if not self.is_built_in(layer):
            self.give_all(layer, self._inside[path], scope)
            return
        own = self._inside[f"{path}vars/"]
        if is_adaptable(layer):
            layer.vocabulary = self.stored.assets.get(f"{path}vocabulary.txt")
            self.give_learned(layer, own, scope)
        elif layer.kind == "SpectralNormalization":  # the inner layer's kernel may come first
            self.give_in_order(layer, self.own_places(layer), own[-1:], scope)
        else:
            self.give_in_order(layer, self.own_places(layer), own, scope)
        for part, place in self._paths(layer, path):
            self._visit(part, place, scope_of(part, layer, scope))

    def _paths(self, layer: Layer, path: str) -> Iterator[tuple[Layer, str]]:
        if layer.kind == MODEL:
            container = _EARLY_CONTAINER if self._inside[f"{path}{_EARLY_CONTAINER}/"] else "layers"
        elif layer.parts and "/" in (first := next(iter(layer.parts))):
            container = first.partition("/")[0]
        else:
            for key, part in layer.parts.items():
                yield part, f"{path}_{key}/" if self._inside[f"{path}_{key}/"] else f"{path}{key}/"
            return
        parts = [
            part for part in layer.parts.values() if part.kind != INPUT and not part.kind.startswith("ops.")
        ]
        yield from self._numbered(parts, f"{path}{container}/")

    def _numbered(self, parts: list[Layer], folder: str) -> Iterator[tuple[Layer, str]]:
        """The parts of a list go by their class, with a count.

        A layer that is in several models is stored where it is first met. The file need not say that it is
        the same layer: it shows in a class with fewer folders than layers.
        """
        folders = {key[len(folder) :].partition("/")[0] for key in self._inside[folder]}
        missing = Counter(_snake_case(part.class_name) for part in parts if self.has_weights(part))
        missing.subtract(name if name in missing else re.sub(r"_\d+$", "", name) for name in folders)
        counts: Counter[str] = Counter()
        for part in parts:
            name = _snake_case(part.class_name)
            place = f"{folder}{name}{f'_{counts[name]}' if counts[name] else ''}/"
            is_stored = bool(self._inside[place]) or f"{place}vocabulary.txt" in self.stored.assets
            twin = self._twin(part) if missing[name] > 0 or not is_stored else None
            if twin is None:
                counts[name] += 2 if is_stored and folder.endswith(f"{_EARLY_CONTAINER}/") else 1
                yield part, place
            else:
                counts[name] += not is_stored  # Keras 3 counts it, and Keras 2 does not
                missing[name] -= self.has_weights(part)
                for inner, first in zip(part.walk(), twin.walk(), strict=False):
                    inner.weights, inner.vocabulary, inner.problem = (
                        first.weights,
                        first.vocabulary,
                        first.problem,
                    )

    def _twin(self, layer: Layer) -> Layer | None:
        alike = (
            met for met in self._met[layer.name] if _without_ids(met.config) == _without_ids(layer.config)
        )
        return next(alike, None)


def _without_ids(config: object) -> object:
    """What is left of a config without the notes on which objects it shares with others."""
    if isinstance(config, dict):
        return {key: _without_ids(item) for key, item in config.items() if key != "shared_object_id"}
    return [*map(_without_ids, config)] if isinstance(config, list | tuple) else config


def _snake_case(name: str) -> str:
    """As Keras does it: `Conv2DTranspose` gives `conv2d_transpose`."""
    name = name.replace("GroupQuery", "GroupedQuery")  # its class, where the config has its public name
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name.rpartition(">")[2]))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", words).lower()


def _natural_order(key: str) -> list[tuple[bool, int, str]]:
    """A layer's own weights come before those of its parts, and 2 before 10."""
    return [(part != "vars", len(part) * part.isdecimal(), part) for part in key.split("/")]
