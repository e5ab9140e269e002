"""Names for the weights of a Keras 3 model, whose keys only number them, and which it may store twice."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from tfthaw.errors import FormatError
from tfthaw.formats.ckpt.objects import KERAS_3_ATTRIBUTES, VARIABLE_VALUE
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY, Tensors
from tfthaw.formats.wire import parse
from tfthaw.proto import TrackableObjectGraph

_COPIES = "_all_variables/"


class WeightNames(NamedTuple):
    names: dict[str, str]  # by key
    copies: dict[str, str]  # by a copy's key, that of the tensor which it repeats


def weight_names(tensors: Tensors) -> WeightNames:
    """Both are empty for any other checkpoint."""
    keys_by_name = defaultdict[str, list[str]](list)
    for key, name in sorted(_variable_names(tensors).items(), key=lambda pair: pair[0].startswith(_COPIES)):
        keys_by_name[name].append(key)
    found = WeightNames({}, {})
    for name, keys in keys_by_name.items():
        originals = [key for key in keys if not key.startswith(_COPIES)]
        for key in keys[len(originals) :]:
            if twin := next((other for other in originals if _are_equal(tensors, key, other)), None):
                found.copies[key] = twin
        distinct = [key for key in keys if key not in found.copies]  # or they only share the name
        found.names.update({key: f"{name}:{n}" if n else name for n, key in enumerate(distinct)})
    return found


def _variable_names(tensors: Tensors) -> dict[str, str]:
    nodes: list[TrackableObjectGraph.TrackableObject] = []
    if OBJECT_GRAPH_KEY in tensors and tensors.info(OBJECT_GRAPH_KEY)[:2] == ("string", ()):
        stored = tensors[OBJECT_GRAPH_KEY].item()
        with suppress(FormatError):  # the tensors are still good under their keys
            nodes += parse(TrackableObjectGraph, stored).nodes
    if not any(child.local_name in KERAS_3_ATTRIBUTES for root in nodes[:1] for child in root.children):
        return {}
    return {
        item.checkpoint_key: item.full_name
        for node in nodes
        for item in node.attributes
        if item.name == VARIABLE_VALUE and item.full_name and item.checkpoint_key in tensors
    }


def _are_equal(tensors: Tensors, key: str, other: str) -> bool:
    """Bit for bit, so that the way back gives the same checkpoint."""
    info = tensors.info(key)
    if info[:2] != tensors.info(other)[:2] or info.dtype in ("string", "variant"):
        return False
    return bool((tensors[key].reshape(-1).view("u1") == tensors[other].reshape(-1).view("u1")).all())
