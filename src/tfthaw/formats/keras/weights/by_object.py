"""TensorFlow's checkpoints from Keras 2's `save_weights`, which hold a graph of the model's objects."""

from google.protobuf.message import DecodeError

from tfthaw.errors import FormatError
from tfthaw.formats.checkpoint import OBJECT_GRAPH_KEY
from tfthaw.formats.keras.layers import INPUT, MODEL, Layer
from tfthaw.formats.keras.roles import is_adaptable
from tfthaw.formats.keras.weights.finder import Finder, scope_of
from tfthaw.proto import TrackableObjectGraph

_ABSENT = -1  # the number of an object that the checkpoint lacks


class ByObject(Finder):
    def assign(self, model: Layer) -> None:
        try:
            self._nodes = dict(
                enumerate(TrackableObjectGraph.FromString(self.stored.arrays[OBJECT_GRAPH_KEY].item()).nodes)
            )
        except (DecodeError, TypeError, ValueError):
            raise FormatError("its checkpoint's graph of objects cannot be read") from None
        self._named: dict[int, str] = {}  # a layer in several models has one set of variables
        holders = (node for node in (0, *self._children(0).values()) if "layer-0" in self._children(node))
        self._visit(model, next(holders, 0), model.name)  # tf.train.Checkpoint has the model as a child

    def _children(self, node: int) -> dict[str, int]:
        return (
            {child.local_name: child.node_id for child in self._nodes[node].children}
            if node in self._nodes
            else {}
        )

    def _keys(self, node: int) -> list[str]:
        saved = self._nodes[node].attributes if node in self._nodes else ()
        return [
            item.checkpoint_key
            for item in saved
            if item.name == "VARIABLE_VALUE" and item.checkpoint_key in self.stored.arrays
        ]

    def _keys_below(self, node: int) -> list[str]:
        """An object's own variables come before those of its parts."""
        found, seen, waiting = dict[str, None](), {node}, [node]
        while waiting:
            children = [child for child in self._children(waiting.pop()).values() if child not in seen]
            found |= dict.fromkeys(key for child in children for key in self._keys(child))
            seen.update(children)
            waiting += reversed(children)
        return list(found)

    def _visit(self, layer: Layer, node: int, scope: str) -> None:
        scope = scope if node == _ABSENT else self._named.setdefault(node, scope)
        if not self.is_built_in(layer):
            self.give_all(layer, self._keys_below(node), scope)
            return
        children = self._children(node)
        if is_adaptable(layer):
            self.give_learned(layer, self._learned(children), scope)
            return
        places = self.own_places(layer)
        keys = [key for _, role in places for key in self._keys(children.get(role, _ABSENT))]
        self.give_in_order(layer, places, keys, scope)
        nodes = (
            self._layers(layer, children)
            if layer.kind == MODEL
            else [self._part(node, key) for key in layer.parts]
        )
        for part, child in zip(layer.parts.values(), nodes, strict=True):
            self._visit(part, child, scope_of(part, layer, scope))

    def _part(self, node: int, path: str) -> int:
        for name in path.split("/"):
            children = self._children(node)
            node = children.get(name, children.get(f"_{name}", _ABSENT))
        return node

    def _layers(self, model: Layer, children: dict[str, int]) -> list[int]:
        """A Sequential does not count its input."""
        first = -int(model.class_name == "Sequential" and next(iter(model.parts.values())).kind == INPUT)
        return [children.get(f"layer-{number}", _ABSENT) for number in range(first, first + len(model.parts))]

    def _learned(self, children: dict[str, int]) -> list[str]:
        children = self._children(children.get("_lookup_layer", _ABSENT)) or children
        return [key for name in ("summary", "idf_weights") for key in self._keys(children.get(name, _ABSENT))]
