"""Which tensors an edit drops, and what the others are called afterwards."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tfthaw.edit.optimizers import optimizer_keys, optimizer_objects
from tfthaw.edit.saved_objects import cut, keep_only, move_edge, reached
from tfthaw.errors import InputError
from tfthaw.formats.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfthaw.formats.ckpt.objects import ATTRIBUTES, VARIABLE_VALUE, ObjectGraph
from tfthaw.formats.ckpt.overlay import Overlay
from tfthaw.formats.ckpt.reader import StoredTensors
from tfthaw.proto import TrackableObjectGraph
from tfthaw.proto.methods import copy
from tfthaw.wording import quoted

T = TypeVar("T")


@dataclass(frozen=True)
class KeyEdits:
    """Drops are matched against the source's keys. Renames follow."""

    drop_optimizer: bool = False
    drop: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.drop_optimizer or self.drop or self.rename)


@dataclass
class KeyPlan:
    new_keys: dict[str, str]  # for each of the source's keys that stays
    graph: TrackableObjectGraph | None = None
    removed_objects: set[int] = field(default_factory=set)
    moves: list[tuple[str, str]] = field(default_factory=list)  # of objects, by path

    def tensors(self, source: Checkpoint) -> Overlay:
        values = {} if self.graph is None else {OBJECT_GRAPH_KEY: self.graph.SerializeToString()}
        return Overlay(source, {new: old for old, new in self.new_keys.items()}, values)


def plan_keys(source: Checkpoint, edits: KeyEdits, *, keep_ids: bool = False) -> KeyPlan:
    """`keep_ids` keeps every object's id, as the checkpoint of a SavedModel must."""
    dropped = _matching(source, edits.drop)
    if edits and source.objects and OBJECT_GRAPH_KEY not in dropped:
        plan = _plan_objects(source.objects, dropped, edits, keep_ids)
    else:
        if edits.drop_optimizer:
            dropped |= _required(optimizer_keys(source), source)
        plan = KeyPlan(_renamed([key for key in source if key not in dropped], edits.rename))
    if len(source) and not plan.new_keys.keys() - {OBJECT_GRAPH_KEY}:
        raise InputError(f"That would drop every tensor of {source.prefix}. Narrow the pattern.")
    return plan


def _required(optimizer_state: set[T], source: StoredTensors) -> set[T]:
    if optimizer_state:
        return optimizer_state
    raise InputError(
        f"{source.prefix} holds no optimizer state that tfthaw recognises. `tfthaw show` lists its keys, and "
        "--drop removes any by pattern."
    )


def _matching(source: Checkpoint, patterns: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for pattern in patterns:
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise InputError(
                f"{pattern!r} is not a regular expression: {error}. Put a backslash before a literal bracket."
            ) from None
        # The object graph goes only when it is asked for by name, and not for a pattern such as `_`.
        keys = {key for key in source if search(key) and (key != OBJECT_GRAPH_KEY or key in pattern)}
        if not keys:
            raise InputError(f"{pattern!r} matches no key of {source.prefix}. `tfthaw show` lists them.")
        found |= keys
    return found


def _renamed(keys: Sequence[str], renames: Mapping[str, str]) -> dict[str, str]:
    """Each OLD is a key or a scope. The longest that fits a key wins, and all apply at once."""
    scopes = {old.rstrip("/"): new.rstrip("/") for old, new in renames.items()}
    new_keys, unused = {key: key for key in keys}, set(scopes)
    for key in keys if scopes else ():
        scope = key
        while scope and scope not in scopes:
            scope = scope.rpartition("/")[0]
        if scope in scopes:
            unused.discard(scope)
            rest = key.removeprefix(scope).removeprefix("/")
            new_keys[key] = "/".join(filter(None, (scopes[scope], rest)))
    if unused:
        raise InputError(
            f"No key is {min(unused)!r} or starts with {min(unused) + '/'!r}, so there is nothing to rename. "
            "`tfthaw show` lists the keys."
        )
    owners: dict[str, str] = {}
    for old, new in new_keys.items():
        if not new:
            raise InputError(f"Renaming would leave {old!r} without a name. Give it one.")
        if owners.setdefault(new, old) != old:
            raise InputError(
                f"Renaming collides: {owners[new]!r} and {old!r} would both be {new!r}. Choose another name."
            )
    return new_keys


def _plan_objects(objects: ObjectGraph, dropped: set[str], edits: KeyEdits, keep_ids: bool) -> KeyPlan:
    source = objects.checkpoint
    graph = copy(objects.message)
    removed = _drop_attributes(objects, graph, dropped)
    if edits.drop_optimizer:
        removed |= _required(optimizer_objects(objects), source)
    gone = reached(objects.message) - reached(graph, removed)
    dropped = dropped.union(*(objects.nodes[number].keys for number in gone))
    cut(graph, gone)
    ending = ATTRIBUTES + VARIABLE_VALUE
    moves = [(old.removesuffix(ending), new.removesuffix(ending)) for old, new in edits.rename.items()]
    for old, new in moves if keep_ids else ():
        move_edge(graph, old, new)
    builder = ObjectGraph(source, graph).to_builder()
    for old, new in () if keep_ids else moves:
        builder.move(old, new)
    built = builder.build()
    new_keys = {old: new for new, old in built.kept.items() if old not in dropped}
    new_keys[OBJECT_GRAPH_KEY] = OBJECT_GRAPH_KEY
    if not keep_ids:
        return KeyPlan(new_keys, TrackableObjectGraph.FromString(built[OBJECT_GRAPH_KEY].item()))
    for node in graph.nodes:
        for attribute in node.attributes:
            for key in objects.keys_by_attribute.get(attribute.checkpoint_key, [])[:1]:
                suffix = key.removeprefix(attribute.checkpoint_key)
                attribute.checkpoint_key = new_keys[key].removesuffix(suffix)
    return KeyPlan(new_keys, graph, gone, moves)


def _drop_attributes(objects: ObjectGraph, graph: TrackableObjectGraph, dropped: set[str]) -> set[int]:
    """Remove the attributes whose tensors are dropped. Returns the variables that this leaves empty."""
    stored, emptied = objects.keys_by_attribute, set()
    for keys in stored.values():
        if dropped.intersection(keys) and not dropped.issuperset(keys):
            raise InputError(f"{quoted(keys)} make one value together. Drop all of them, or none.")
    for node in objects if dropped else ():
        attributes = graph.nodes[node.id].attributes
        keep_only(attributes, lambda a: dropped.isdisjoint(stored.get(a.checkpoint_key, ())))
        if node.is_variable and not attributes:
            emptied.add(node.id)
    return emptied
