"""Removing and moving nodes of an object graph, a checkpoint's or a SavedModel's, without changing any id.

The two graphs of a SavedModel are matched by id, and keras_metadata.pb refers to the same ids.
So a removed node stays in the list, as an empty object that nothing leads to.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, MutableSequence
from typing import TypeAlias, TypeVar

from tfthaw.errors import FormatError, InputError, UnsupportedError
from tfthaw.formats.ckpt.objects import no_child, split_path
from tfthaw.proto import SavedObject, SavedObjectGraph, TrackableObjectGraph

AnyGraph: TypeAlias = SavedObjectGraph | TrackableObjectGraph
T = TypeVar("T")

_EMPTY_OBJECT = SavedObject(
    user_object={"identifier": "_generic_user_object", "version": {"producer": 1, "min_consumer": 1}}
)


def keep_only(items: MutableSequence[T], wanted: Callable[[T], object]) -> None:
    """Filter a repeated field in place."""
    if not all(map(wanted, items)):
        kept = list(filter(wanted, items))
        del items[:]
        items.extend(kept)


def reached(graph: AnyGraph, without: Collection[int] = ()) -> set[int]:
    """The nodes that the root leads to by way of none of `without`, with the slots of those variables."""
    nodes = graph.nodes
    order, found = [0] * bool(nodes), {0}
    for number in order:
        for edge in nodes[number].children:
            if not 0 <= edge.node_id < len(nodes):
                raise FormatError(f"Object {number} refers to one that does not exist. Run `tfthaw verify`.")
            if edge.node_id not in found and edge.node_id not in without:
                found.add(edge.node_id)
                order.append(edge.node_id)
    return found | {
        slot.slot_variable_node_id
        for number in order
        for slot in nodes[number].slot_variables
        if slot.original_variable_node_id in found and slot.slot_variable_node_id not in without
    }


def cut(graph: AnyGraph, gone: Collection[int]) -> None:
    """Empty the nodes, and remove every reference to them."""
    for number in range(len(graph.nodes)):
        node = graph.nodes[number]
        if number in gone:
            node.Clear()
        keep_only(node.children, lambda edge: edge.node_id not in gone)
        keep_only(
            node.slot_variables,
            lambda slot: (
                slot.original_variable_node_id not in gone and slot.slot_variable_node_id not in gone
            ),
        )


def remove_saved_objects(graph: SavedObjectGraph, numbers: Collection[int]) -> None:
    """Remove the objects, and all that no longer has a path. Refused if a remaining function uses one."""
    if not graph.nodes:
        return
    kept = reached(graph, numbers)
    pending = list(kept)
    for number in pending:  # TensorFlow attaches the constants that a function captures to no parent
        for name, needed in _needs(graph, number):
            if needed in kept or not 0 <= needed < len(graph.nodes):
                continue
            if needed in numbers:
                what = graph.nodes[needed].variable.name or f"object {needed}"
                raise UnsupportedError(
                    f"{what!r} cannot be removed: the saved function {name!r} uses it. Keep it, or drop the "
                    "signature that needs it first."
                )
            kept.add(needed)
            pending.append(needed)
    gone = set(range(len(graph.nodes))) - kept
    cut(graph, gone)
    for number, node in enumerate(graph.nodes):
        if number in gone:
            node.CopyFrom(_EMPTY_OBJECT)
        keep_only(node.dependencies, lambda edge: edge.node_id not in gone)
    for name in [name for name, f in graph.concrete_functions.items() if gone.intersection(f.bound_inputs)]:
        del graph.concrete_functions[name]


def _needs(graph: SavedObjectGraph, number: int) -> list[tuple[str, int]]:
    """The objects that loading this one takes, each with the name of the function that it is for."""
    node = graph.nodes[number]
    names = [*node.function.concrete_functions, node.bare_concrete_function.concrete_function_name]
    functions = graph.concrete_functions
    return [
        (name, bound) for name in names if name in functions for bound in functions[name].bound_inputs
    ] + [
        (name, function)
        for name, saveable in node.saveable_objects.items()
        for function in (saveable.save_function, saveable.restore_function)
    ]


def move_edge(graph: AnyGraph, old: str, new: str) -> None:
    """Rename an object, or move it under another that exists."""
    old_names, new_names = split_path(old), split_path(new)
    if not old_names or not new_names or new_names[: len(old_names)] == old_names:
        raise InputError(f"{old!r} cannot be moved to {new!r}. Give the new path of the object.")
    moved = _find(graph, old_names)
    source, target = (graph.nodes[_find(graph, names[:-1])] for names in (old_names, new_names))
    if any(edge.local_name == new_names[-1] for edge in target.children):
        raise InputError(f"Renaming {old!r} collides with {new!r}, which exists. Choose another name.")
    keep_only(source.children, lambda edge: edge.local_name != old_names[-1])
    target.children.add(node_id=moved, local_name=new_names[-1])


def _find(graph: AnyGraph, names: tuple[str, ...]) -> int:
    number = 0
    for depth, name in enumerate(names):
        children = {edge.local_name: edge.node_id for edge in graph.nodes[number].children}
        if name not in children:
            raise no_child(names[:depth], name, list(children))
        number = children[name]
    return number
