"""What a SavedModel that Keras made says of its layers."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from tfthaw.errors import TfthawError
from tfthaw.formats.ckpt.objects import KERAS_3_ATTRIBUTES
from tfthaw.formats.confinement import inside
from tfthaw.formats.wire import parse
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.naming.data_flow import Path, Step
from tfthaw.proto import MetaGraphDef

_NOTES_FILE, _OBJECTS_FIELD, _JSON_FIELD = "keras_metadata.pb", 1, 5
_COUNTER = re.compile(r"_\d+$")


def is_made_by_keras_3(meta_graph: MetaGraphDef) -> bool:
    """With `model.export`, or with `tf.saved_model.save` of the model itself."""
    roots = meta_graph.object_graph_def.nodes[:1]
    return any(child.local_name in KERAS_3_ATTRIBUTES for root in roots for child in root.children)


def is_made_by_keras(meta_graph: MetaGraphDef) -> bool:
    kinds = (node.user_object.identifier for node in meta_graph.object_graph_def.nodes)
    return is_made_by_keras_3(meta_graph) or any(kind.startswith("_tf_keras") for kind in kinds)


def layer_classes(model: BoundModel) -> dict[str, str]:
    """By the layers' names. Keras 2 notes them in the object graph or, from 2.5 on, in a file beside it."""
    notes: list[str | bytes] = [n.user_object.metadata for n in model.meta_graph.object_graph_def.nodes]
    with suppress(TfthawError):
        file = inside(model.file.folder, _NOTES_FILE)
        stored = model.file.snapshot.read(file) if file else b""
        notes += [text for item in _fields(stored, _OBJECTS_FIELD) for text in _fields(item, _JSON_FIELD)]
    classes = {}
    for text in filter(None, notes):
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            note = json.loads(text)
            classes[note["name"]] = str(note["class_name"]).rpartition(">")[2]
    return classes


def _fields(message: bytes, number: int) -> Iterator[bytes]:
    fields: Any = UnknownFieldSet(parse(Empty, message))
    return (item.data for item in fields if item.field_number == number and isinstance(item.data, bytes))


def layer_paths(steps: Sequence[Step], readers: Iterable[tuple[Step, str]]) -> dict[Step, Path]:
    """Each step's path in a Keras 3 export, with the layers' own names for their scopes.

    TensorFlow numbers a scope that is opened again, so the layer `dense` may be in `dense_1`, and `dense_1`
    in `dense_1_2`. In some releases that befalls every layer. A variable has the true names, and `readers`
    has each variable's name with a step that reads it.
    """
    true_names: dict[Path, str] = {}
    for step, variable in readers:
        owners = variable.split("/")[:-1]
        for depth, scope in enumerate(step.path[:-1], 1):
            if name := next((name for name in (scope, _COUNTER.sub("", scope)) if name in owners), None):
                true_names.setdefault(step.path[:depth], name)
    is_all_numbered = bool(true_names) and all(scope[-1] != name for scope, name in true_names.items())

    def true_name(scope: Path) -> str:
        return true_names.get(scope) or (_COUNTER.sub("", scope[-1]) if is_all_numbered else scope[-1])

    return {
        step: (*(true_name(step.path[:depth]) for depth in range(1, len(step.path))), step.path[-1])
        for step in steps
    }
