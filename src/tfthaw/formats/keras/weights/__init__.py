"""Finds each layer's weights in a file. Keras has stored them by order, by path, by object and by name."""

from tfthaw.formats.checkpoint import OBJECT_GRAPH_KEY
from tfthaw.formats.keras.layers import Layer, Writer
from tfthaw.formats.keras.weights.by_name import ByName
from tfthaw.formats.keras.weights.by_object import ByObject
from tfthaw.formats.keras.weights.by_order import ByOrder
from tfthaw.formats.keras.weights.by_path import ByPath
from tfthaw.formats.keras.weights.finder import Finder, IsBuiltIn, StoredWeights

__all__ = ["StoredWeights", "assign_weights"]


def assign_weights(
    model: Layer, stored: StoredWeights, writer: Writer, is_built_in: IsBuiltIn
) -> dict[str, str]:
    """Give each layer its `weights`. Returns, for each of their names, the key under which it is stored."""
    way: type[Finder] = ByName
    if stored.listed is not None:
        way = ByOrder
    elif stored.is_by_path:
        way = ByPath
    elif OBJECT_GRAPH_KEY in stored.arrays:
        way = ByObject
    finder = way(stored, writer, is_built_in)
    finder.assign(model)
    return finder.keys
