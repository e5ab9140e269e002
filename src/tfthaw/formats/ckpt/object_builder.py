"""Building an object graph from Python data, and editing one that was read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats.ckpt.objects import (
    ATTRIBUTES,
    SLOT,
    VARIABLE_VALUE,
    ObjectGraph,
    ObjectPath,
    escape,
    holds_variable,
    no_child,
    split_path,
)
from tfthaw.formats.ckpt.overlay import Overlay
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY, StoredTensors
from tfthaw.formats.tensors import as_tensor
from tfthaw.proto import TrackableObject, TrackableObjectGraph
from tfthaw.proto.methods import copy

_SAVE_COUNTER = "save_counter"


@dataclass(eq=False, repr=False)
class _Node:
    #: What was read, for the attributes and for any fields that editing does not concern.
    message: TrackableObject = field(default_factory=lambda: TrackableObject(has_checkpoint_values={}))
    children: dict[str, _Node] = field(default_factory=dict)
    slots: dict[tuple[_Node, str], _Node] = field(default_factory=dict)  # by variable and slot name
    value: Array | None = None  # a variable's, if it is not in the source


class ObjectGraphBuilder:
    """An object graph under construction. `build` gives the tensors to pass to `save_checkpoint`.

    In `data`, mappings, lists and tuples are objects, and anything else is a variable's value. An array or
    container that appears twice is one shared object. The root gets the `save_counter` that
    `tf.train.Checkpoint.restore` looks for; remove it for `tf.train.Checkpoint.read`.
    """

    def __init__(self, data: Mapping[str, object] | ObjectGraph | None = None) -> None:
        self._source: StoredTensors | None = None
        self._stored: Mapping[str, list[str]] = {}
        self._loose: list[str] = []  # the source's tensors that belong to no object
        if not isinstance(data, ObjectGraph):
            self._root = _from_data({} if data is None else data)
            self._root.children.setdefault(_SAVE_COUNTER, _variable(np.int64(1)))
            return
        self._source, self._stored = data.checkpoint, data.keys_by_attribute
        nodes = [_Node(node.message) for node in data]
        for node in data:
            nodes[node.id].children = {name: nodes[child.id] for name, child in node.children.items()}
        for slot in data.slots:
            nodes[slot.optimizer.id].slots[nodes[slot.variable.id], slot.name] = nodes[slot.holder.id]
        self._root = nodes[0]
        attributes = [attribute for node in _Layout(self._root).ids for attribute in node.message.attributes]
        owned = {key for attribute in attributes for key in self._stored.get(attribute.checkpoint_key, ())}
        self._loose = [key for key in self._source if key not in owned and key != OBJECT_GRAPH_KEY]

    def add(self, path: ObjectPath, data: object) -> Self:
        """Add a variable, or nested data, making any objects on the way to it."""
        self._attach(path, _from_data(data))
        return self

    def link(self, path: ObjectPath, existing: ObjectPath) -> Self:
        """Make an object reachable by a second path, as tied weights are."""
        self._attach(path, self._find(split_path(existing)))
        return self

    def set_value(self, path: ObjectPath, value: object) -> Self:
        """Replace a variable's value. A Python number or list takes the variable's dtype."""
        node = self._find_variable(path)
        dtype = None
        if not hasattr(value, "dtype") and node.value is not None:
            dtype = as_tensor(node.value)[1].name
        elif not hasattr(value, "dtype") and self._source is not None:
            (key,) = (a.checkpoint_key for a in node.message.attributes if a.name == VARIABLE_VALUE)
            dtype = self._source.info(key).dtype
        node.value, _ = as_tensor(value, dtype)
        return self

    def add_slot(self, optimizer: ObjectPath, variable: ObjectPath, name: str, value: object) -> Self:
        """Give an optimizer a value for a variable, such as Adam's "m". It replaces a slot of that name."""
        self._find(split_path(optimizer)).slots[self._find_variable(variable), name] = _variable(value)
        return self

    def move(self, path: ObjectPath, new_path: ObjectPath) -> Self:
        """Move or rename an object, with all below it and their slots."""
        parent, name = self._edge(path)
        before = dict(parent.children)
        node = parent.children.pop(name)
        try:
            old, new = split_path(path), split_path(new_path)
            if new[: len(old)] == old != new:
                raise InputError(f"{path!r} cannot be moved into itself. Choose a path outside it.")
            self._attach(new, node)
        except InputError:
            parent.children = before
            raise
        return self

    def remove(self, path: ObjectPath) -> Self:
        """Remove an edge. Objects that no other path reaches go with it, and so do their slots."""
        parent, name = self._edge(path)
        del parent.children[name]
        return self

    def build(self) -> Overlay:
        """The checkpoint's tensors, still unread, with ids and keys as TensorFlow would give them."""
        layout = _Layout(self._root)
        graph = TrackableObjectGraph()
        kept = {key: key for key in self._loose}
        values: dict[str, object] = {}
        for node in layout.ids:
            message = layout.message(node)
            for attribute in message.attributes:
                old = attribute.checkpoint_key
                ending = old.rpartition(ATTRIBUTES)[2] if ATTRIBUTES in old else escape(attribute.name)
                new = attribute.checkpoint_key = layout.path(node) + ATTRIBUTES + ending
                if new in kept or new in values:
                    raise InputError(f"Two tensors would have the key {new!r}. Move one of the objects.")
                kept.update({new + key.removeprefix(old): key for key in self._stored.get(old, ())})
                if node.value is not None and attribute.name == VARIABLE_VALUE:
                    values[new] = node.value
            graph.nodes.append(message)
        values[OBJECT_GRAPH_KEY] = graph.SerializeToString()
        return Overlay(self._source, kept, values)

    def _find(self, names: tuple[str, ...]) -> _Node:
        node = self._root
        for depth, name in enumerate(names):
            if name not in node.children:
                raise no_child(names[:depth], name, list(node.children))
            node = node.children[name]
        return node

    def _find_variable(self, path: ObjectPath) -> _Node:
        node = self._find(split_path(path))
        if not holds_variable(node.message):
            raise InputError(f"{path!r} is not a variable. Give the path of one, or use add.")
        return node

    def _edge(self, path: ObjectPath) -> tuple[_Node, str]:
        names = split_path(path)
        if not names:
            raise InputError("The root cannot be moved or removed. Give the path of an object in it.")
        self._find(names)
        return self._find(names[:-1]), names[-1]

    def _attach(self, path: ObjectPath, node: _Node) -> None:
        names = split_path(path)
        parent = self._root
        for depth, name in enumerate(names):
            if holds_variable(parent.message):
                raise InputError(f"Nothing can go at {path!r}: {'/'.join(names[:depth])!r} is a variable")
            if name not in parent.children and depth == len(names) - 1:
                parent.children[name] = node
                return
            parent = parent.children.setdefault(name, _Node())
        raise InputError(f"There already is an object at {path!r}. Remove it first, or use set_value.")

    def __repr__(self) -> str:
        return f"<ObjectGraphBuilder: root {list(self._root.children)[:8]}>"


def _variable(value: object) -> _Node:
    node = _Node()
    node.message.attributes.add(name=VARIABLE_VALUE, full_name="Variable")
    node.value, dtype = as_tensor(value)
    if not hasattr(value, "dtype"):  # Python numbers get the dtype that tf.Variable gives them
        if dtype.is_float:
            node.value, _ = as_tensor(value, "float32")
        elif dtype.is_integer and np.array_equal(narrow := node.value.astype(np.int32), node.value):
            node.value = narrow
    return node


def _from_data(data: object) -> _Node:
    top = _Node()
    seen: dict[int, tuple[object, _Node]] = {}  # holding each item keeps its id from being used again
    waiting: list[tuple[_Node, object, object]] = [(top, "", data)]
    for parent, name, item in waiting:
        if not isinstance(name, str):
            raise InputError(f"An object's name must be text, not {name!r}")
        if id(item) in seen:
            node = seen[id(item)][1]
        elif isinstance(item, Mapping | list | tuple):
            node = _Node()
            if isinstance(item, Mapping):
                waiting += ((node, key, child) for key, child in item.items())
            else:
                names = getattr(item, "_fields", map(str, range(len(item))))
                waiting += ((node, key, child) for key, child in zip(names, item, strict=True))
        else:
            try:
                node = _variable(item)
            except InputError as error:
                raise InputError(f"{name!r} cannot be a variable: {error}") from None
        if isinstance(item, Mapping | list | np.ndarray):  # Python shares equal numbers and tuples by itself
            seen[id(item)] = item, node
        parent.children[name] = node
    return top.children[""]


class _Layout:
    """The ids and paths of the nodes that the root reaches: breadth first, and then the slots."""

    def __init__(self, root: _Node) -> None:
        self.ids = {root: 0}
        self._order = [root]
        self._steps: dict[_Node, tuple[_Node, str]] = {}  # the node before, and what to add to its path
        self._parents: dict[_Node, list[_Node]] = {}
        self._descend(0)
        for optimizer in self._order:
            for (variable, name), holder in optimizer.slots.items():
                if variable in self.ids and holder not in self.ids:
                    self._place(holder, variable, f"{SLOT}{self.path(optimizer)}/{escape(name)}")
                    self._descend(self.ids[holder])
        self._with_values = self._find_those_with_values()

    def _descend(self, position: int) -> None:
        while position < len(self._order):
            parent = self._order[position]
            for name, child in parent.children.items():
                self._parents.setdefault(child, []).append(parent)
                if child not in self.ids:
                    self._place(child, parent, ("/" if position else "") + escape(name))
            position += 1

    def _place(self, node: _Node, before: _Node, step: str) -> None:
        self.ids[node] = len(self._order)
        self._order.append(node)
        self._steps[node] = before, step

    def _find_those_with_values(self) -> set[_Node]:
        waiting = [
            node
            for node in self._order
            if node.message.attributes
            or node.message.HasField("registered_saver")
            or any(variable in self.ids for variable, _ in node.slots)
        ]
        found = set(waiting)
        for node in waiting:
            parents = set(self._parents.get(node, ())) - found
            found |= parents
            waiting += parents
        return found

    def path(self, node: _Node) -> str:
        steps = []
        while node in self._steps:
            node, step = self._steps[node]
            steps.append(step)
        return "".join(reversed(steps))

    def message(self, node: _Node) -> TrackableObject:
        message = copy(node.message)
        del message.children[:], message.slot_variables[:]
        for name, child in node.children.items():
            message.children.add(node_id=self.ids[child], local_name=name)
        for (variable, name), holder in node.slots.items():
            if variable in self.ids and holder in self.ids:
                message.slot_variables.add(
                    original_variable_node_id=self.ids[variable],
                    slot_name=name,
                    slot_variable_node_id=self.ids[holder],
                )
        if message.HasField("has_checkpoint_values"):  # TensorFlow skips what this says is empty
            message.has_checkpoint_values.value = node in self._with_values
        return message
