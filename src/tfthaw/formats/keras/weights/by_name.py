"""TensorFlow.js, .safetensors and .npz files, whose keys hold the names of layers and weights."""

import re
from collections import defaultdict

from tfthaw.formats.keras.layers import MODEL, Layer
from tfthaw.formats.keras.weights.finder import Finder

_MOST_FOLDERS = 16  # of a key that are looked at, so that the index stays small


class ByName(Finder):
    def assign(self, model: Layer) -> None:
        self._named: defaultdict[str, list[str]] = defaultdict(list)  # the keys that have these folders
        for key in self.stored.arrays:
            folders = key.split("/")[:-1][-_MOST_FOLDERS:]
            spans = (folders[start:end] for end in range(len(folders) + 1) for start in range(end))
            for span in dict.fromkeys(map("/".join, spans)):
                self._named[span].append(key)
        for layer in model.parts.values():
            self._visit(layer, self._named[layer.name])

    def _visit(self, layer: Layer, keys: list[str]) -> None:
        if not self.is_built_in(layer):
            self.give_all(layer, keys)
            return
        places = self.own_places(layer)
        self.give_in_order(
            layer, places, [key for _, role in places for key in _with_role(keys, role, layer.name)]
        )
        for place, part in layer.parts.items():
            direction = re.match(r"(for|back)ward_", place)
            own = [key for key in keys if (direction[0] if direction else f"/{part.name}/") in f"/{key}"]
            self._visit(part, own or (self._named[part.name] if layer.kind == MODEL else keys))


def _with_role(keys: list[str], role: str, layer_name: str) -> list[str]:
    """Keras 3 calls a depthwise kernel `kernel`. A layer `a` may have a neighbour `a/b`."""
    found = [key for key in keys if key.rpartition("/")[2] in (role, role.removeprefix("depthwise_"))]
    return [key for key in found if f"/{key}".rpartition("/")[0].endswith(f"/{layer_name}")] or found
