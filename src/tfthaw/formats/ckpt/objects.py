"""The object graph of an object-based checkpoint: which Python object held which value."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tfthaw.dtypes import Array
from tfthaw.errors import MissingKeyError
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY, StoredTensors
from tfthaw.formats.wire import Damage, parse
from tfthaw.proto import TrackableObject, TrackableObjectGraph
from tfthaw.wording import quoted

if TYPE_CHECKING:
    from tfthaw.formats.ckpt.object_builder import ObjectGraphBuilder

#: Edge names: in a sequence as they are, or in a string joined and escaped as in keys.
ObjectPath: TypeAlias = str | int | Sequence[str | int]

ATTRIBUTES = "/.ATTRIBUTES/"
SLOT = "/.OPTIMIZER_SLOT/"
VARIABLE_VALUE = "VARIABLE_VALUE"
KERAS_3_ATTRIBUTES = ("_all_variables", "_inbound_nodes")  # of the root: of an export, and of a model


def escape(name: str) -> str:
    return name.replace(".", "..").replace("/", ".S")


def split_path(path: ObjectPath) -> tuple[str, ...]:
    if isinstance(path, int):
        return (str(path),)
    if not isinstance(path, str):
        return tuple(map(str, path))
    names = path.strip("/").split("/") if path.strip("/") else []
    return tuple(".".join(part.replace(".S", "/") for part in name.split("..")) for name in names)


def no_child(path: Sequence[str], name: str, children: Sequence[str]) -> MissingKeyError:
    parent = repr("/".join(map(escape, path))) if path else "The root"
    return MissingKeyError(f"{parent} has no object {name!r}. It has: {quoted(children, 10) or 'none'}")


def holds_variable(message: TrackableObject) -> bool:
    return any(attribute.name == VARIABLE_VALUE for attribute in message.attributes)


class Slot(NamedTuple):
    """A value that an optimizer keeps for a variable, such as its momentum."""

    optimizer: TrackedObject
    variable: TrackedObject
    name: str
    holder: TrackedObject


class TrackedObject:
    """One node. `node["a/b"]` walks down from it. A shared object is the same node by every route."""

    def __init__(self, graph: ObjectGraph, id: int, message: TrackableObjectGraph.TrackableObject) -> None:
        self.id = id
        self.message = message
        self.children: dict[str, TrackedObject] = {}
        #: The parent and the edge on the first breadth-first route to this node.
        self.route: tuple[TrackedObject, str] | None = None
        #: For a variable, its slots in every optimizer.
        self.slots: list[Slot] = []
        self._graph = graph

    @property
    def path(self) -> tuple[str, ...] | None:
        """The edge names from the root. None if no edge leads here, as for a slot's holder."""
        names = []
        node = self
        while node.route:
            node, name = node.route
            names.append(name)
        return tuple(reversed(names)) if node.id == 0 else None

    @property
    def attributes(self) -> dict[str, list[str]]:
        """The keys of the tensors behind each attribute. A table's attribute, for one, has two."""
        return {
            a.name: self._graph.keys_by_attribute.get(a.checkpoint_key, []) for a in self.message.attributes
        }

    @property
    def keys(self) -> list[str]:
        """The keys of this object's own tensors."""
        return [key for keys in self.attributes.values() for key in keys]

    @property
    def is_variable(self) -> bool:
        return holds_variable(self.message)

    @property
    def value(self) -> Array:
        """A variable's value."""
        for attribute in self.message.attributes:
            if attribute.name == VARIABLE_VALUE:
                return self._graph.checkpoint[attribute.checkpoint_key]
        raise MissingKeyError(f"{self!r} is not a variable. Look at its .children and .attributes.")

    def __getitem__(self, path: ObjectPath) -> TrackedObject:
        node = self
        for name in split_path(path):
            if name not in node.children:
                raise no_child(node.path or (), name, list(node.children))
            node = node.children[name]
        return node

    def __contains__(self, path: ObjectPath) -> bool:
        try:
            self[path]
        except MissingKeyError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(self.children)

    def __repr__(self) -> str:
        path = self.path
        where = "" if path is None else f" {'/'.join(map(escape, path))!r}"
        kind = "variable" if self.is_variable else f"{len(self.children)} children"
        return f"<TrackedObject {self.id}{where}: {kind}>"


class ObjectGraph:
    """All the objects of a checkpoint. `graph["net/kernel"]` finds one, and iterating gives each in turn.

    References to nodes that do not exist are left out, and listed by `problems`.
    """

    def __init__(self, checkpoint: StoredTensors, message: TrackableObjectGraph | None = None) -> None:
        self.checkpoint = checkpoint
        self.message = read_object_graph(checkpoint) if message is None else message
        self.nodes = [TrackedObject(self, id, message) for id, message in enumerate(self.message.nodes)]
        self.root = self.nodes[0]
        self.slots: list[Slot] = []
        self._faults: list[str] = []
        for node in self.nodes:
            self._link(node)
        waiting = deque([self.root])
        while waiting:
            parent = waiting.popleft()
            for name, child in parent.children.items():
                if child.route is None and child is not self.root:
                    child.route = parent, name
                    waiting.append(child)

    def _link(self, node: TrackedObject) -> None:
        for edge in node.message.children:
            if edge.local_name in node.children:
                self._faults.append(f"object {node.id} has two children called {edge.local_name!r}")
            elif child := self._node(edge.node_id, f"the child {edge.local_name!r} of object {node.id}"):
                node.children[edge.local_name] = child
        for reference in node.message.slot_variables:
            role = f"the slot {reference.slot_name!r} of object {node.id}"
            variable = self._node(reference.original_variable_node_id, role)
            holder = self._node(reference.slot_variable_node_id, role)
            if variable and holder:
                self.slots.append(Slot(node, variable, reference.slot_name, holder))
                variable.slots.append(self.slots[-1])

    def _node(self, id: int, role: str) -> TrackedObject | None:
        if 0 <= id < len(self.nodes):
            return self.nodes[id]
        self._faults.append(f"{role} refers to object {id}, which does not exist")
        return None

    @cached_property
    def keys_by_attribute(self) -> dict[str, list[str]]:
        """The tensors behind each attribute's `checkpoint_key`, which may be only the start of their keys."""
        named = {a.checkpoint_key: a.name for node in self.nodes for a in node.message.attributes}
        found: dict[str, list[str]] = {}
        starts: list[str] = []  # those that the current text starts with, the longest last
        for text in sorted({*named, *self.checkpoint}):
            while starts and not text.startswith(starts[-1]):
                starts.pop()
            if text in self.checkpoint and (text in named or starts):
                found.setdefault(text if text in named else starts[-1], []).append(text)
            if named.get(text, VARIABLE_VALUE) != VARIABLE_VALUE and ATTRIBUTES in text:
                starts.append(text)
        return found

    def problems(self) -> list[str]:
        """A message for each dangling reference, and each attribute without a value."""
        faults = self._faults + [
            f"object {node.id} has no value: the tensor {attribute.checkpoint_key!r} is missing"
            for node in self.nodes
            for attribute in node.message.attributes
            if attribute.checkpoint_key not in self.keys_by_attribute
        ]
        return [f"{self.checkpoint.prefix}: in the object graph, {fault}" for fault in faults]

    def to_builder(self) -> ObjectGraphBuilder:
        """A copy to edit."""
        from tfthaw.formats.ckpt.object_builder import ObjectGraphBuilder

        return ObjectGraphBuilder(self)

    def __getitem__(self, path: ObjectPath) -> TrackedObject:
        return self.root[path]

    def __contains__(self, path: ObjectPath) -> bool:
        return path in self.root

    def __iter__(self) -> Iterator[TrackedObject]:
        return iter(self.nodes)

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"<ObjectGraph: {len(self):,} objects, {len(self.slots):,} slots, root {list(self.root)[:8]}>"


def read_object_graph(checkpoint: StoredTensors) -> TrackableObjectGraph:
    try:
        if checkpoint.info(OBJECT_GRAPH_KEY)[:2] != ("string", ()):
            raise Damage("it is not a single string")
        message = parse(TrackableObjectGraph, checkpoint.read_string(OBJECT_GRAPH_KEY))
        if not message.nodes:
            raise Damage("it has no root")
    except Damage as damage:
        raise damage.within(checkpoint.prefix, "its object graph") from None
    return message
