"""The older HDF5 form, which lists the weights of each of the outermost model's layers."""

from collections.abc import Iterator

from tfthaw.errors import FormatError
from tfthaw.formats.keras.layers import MODEL, Layer
from tfthaw.formats.keras.roles import is_adaptable, is_trained
from tfthaw.formats.keras.weights.finder import Finder, Place
from tfthaw.wording import counted


class ByOrder(Finder):
    def assign(self, model: Layer) -> None:
        groups = {name: keys for name, keys in (self.stored.listed or {}).items() if keys}
        layers = [model.parts[name] for name in groups if name in model.parts]
        if len(layers) < len(groups):
            layers = self._with_weights(model, len(groups))
        found = dict(zip(layers, groups.values(), strict=True))
        for layer in model.parts.values():
            self._share_out(layer, found.get(layer, []))

    def _with_weights(self, model: Layer, count: int) -> list[Layer]:
        """Another run of the same program numbers its layers differently, so names do not match."""
        sure = [layer for layer in model.parts.values() if self.has_weights(layer)]
        possible = [
            layer
            for layer in model.parts.values()
            if layer in sure or not all(map(self.is_built_in, layer.walk()))
        ]
        if count not in (len(sure), len(possible)):
            raise FormatError(
                f"its weights are for {counted(count, 'layer')}, but {len(sure)} of its layers "
                "have some. Check that the weights and the architecture belong together"
            )
        return sure if len(sure) == count else possible

    def _share_out(self, layer: Layer, keys: list[str]) -> None:
        if not self.is_built_in(layer):
            self.give_all(layer, keys)
        elif is_adaptable(layer):
            self.give_learned(layer, keys)
        else:
            places = self._places(layer)
            for custom in self._customs(layer):  # how many each has, only their names tell
                named = [key for key in keys if f"/{custom.name}/" in f"/{key}"]
                own = keys if layer.kind != MODEL and not places else named
                self.give_all(custom, own)
                keys = [key for key in keys if key not in own]
            self.give_in_order(layer, places, keys)

    def _customs(self, layer: Layer) -> Iterator[Layer]:
        for part in layer.parts.values():
            yield from self._customs(part) if self.is_built_in(part) else [part]

    def _places(self, layer: Layer) -> list[Place]:
        """A layer lists all that is trained in it first, and then the rest."""
        if self.writer.generation < 3:
            trained, untrained = self._two_lists(layer)
            return trained + untrained
        places = self._as_made(layer)
        return sorted(places, key=lambda place: not is_trained(*place)) if layer.trainable else places

    def _as_made(self, layer: Layer) -> list[Place]:
        parts = layer.parts.values() if self.is_built_in(layer) else ()
        return [*self.own_places(layer), *(place for part in parts for place in self._as_made(part))]

    def _two_lists(self, layer: Layer) -> tuple[list[Place], list[Place]]:
        """Before Keras 3, a frozen layer too lists first what would otherwise be trained."""
        own = self.own_places(layer)
        trained = [place for place in own if is_trained(*place)]
        untrained = [place for place in own if not is_trained(*place)]
        for part in layer.parts.values() if self.is_built_in(layer) else ():
            more_trained, more_untrained = self._two_lists(part)
            trained, untrained = trained + more_trained, untrained + more_untrained
        return (trained, untrained) if layer.trainable else ([], trained + untrained)
