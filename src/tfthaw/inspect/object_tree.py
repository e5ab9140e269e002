"""The object graph of a checkpoint or SavedModel, as a tree: each object under its first route."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from tfthaw.inspect.tensors import TensorRow, variable_row
from tfthaw.wording import describe_type

if TYPE_CHECKING:
    from tfthaw.formats.ckpt.objects import ObjectGraph
    from tfthaw.graph.bound_model import BoundModel
    from tfthaw.proto import SavedObject, TrackableObject


class ObjectRow(TypedDict):
    """A row has no full path, since those of a deep graph would take quadratic space."""

    id: int
    parent: int | None  # for a slot, its optimizer
    name: str
    kind: str
    keys: Sequence[str]
    children: dict[str, int]  # shared objects and cycles show here
    parameters: int  # with those of the objects below it


def checkpoint_tree(graph: ObjectGraph, tensors: Mapping[str, TensorRow]) -> list[ObjectRow]:
    def fill(row: ObjectRow) -> None:
        node = graph.nodes[row["id"]]
        row["keys"] = node.keys
        own = [tensors[key] for key in row["keys"]]
        row["parameters"] = sum(tensor["parameters"] for tensor in own)
        if node.is_variable and own:
            row["kind"] = describe_type(own[0]["dtype"], own[0]["shape"])
        else:
            row["kind"] = ", ".join(node.attributes)

    return _tree(graph.message.nodes, fill)


def model_tree(model: BoundModel) -> list[ObjectRow]:
    nodes = model.meta_graph.object_graph_def.nodes

    def fill(row: ObjectRow) -> None:
        node = nodes[row["id"]]
        if variable := model.variable_by_object.get(row["id"]):
            row["keys"], row["parameters"] = variable.keys, variable_row(variable)["parameters"]
            row["kind"] = describe_type(variable.dtype, variable.shape)
        else:
            kind = node.user_object.identifier or node.WhichOneof("kind") or ""
            row["kind"] = "function" if kind == "bare_concrete_function" else kind.lstrip("_")

    return _tree(nodes, fill) if nodes else []


def _tree(
    nodes: Sequence[SavedObject] | Sequence[TrackableObject], fill: Callable[[ObjectRow], None]
) -> list[ObjectRow]:
    """The objects that the root reaches, breadth first, and then the slots."""
    rows: list[ObjectRow] = []
    by_id: dict[int, ObjectRow] = {}

    def add(id: int, parent: int | None, name: str) -> None:
        if id not in by_id and 0 <= id < len(nodes):
            children = {edge.local_name: edge.node_id for edge in nodes[id].children}
            row = by_id[id] = ObjectRow(
                id=id, parent=parent, name=name, kind="", keys=(), children=children, parameters=0
            )
            fill(row)
            rows.append(row)

    add(0, None, "")
    for row in rows:  # it grows as it is read
        for name, child in row["children"].items():
            add(child, row["id"], name)
    for row in rows[:]:
        for slot in nodes[row["id"]].slot_variables:
            variable = by_id.get(slot.original_variable_node_id)
            owner = (
                variable["keys"][0].partition("/.ATTRIBUTES/")[0] if variable and variable["keys"] else "?"
            )
            add(slot.slot_variable_node_id, row["id"], f"slot {slot.slot_name} of {owner}")
    for row in reversed(rows):
        if row["parent"] is not None:
            by_id[row["parent"]]["parameters"] += row["parameters"]
    return rows


def matching_objects(rows: list[ObjectRow], matches: Callable[[str], object]) -> list[ObjectRow]:
    """Those whose name or key matches, with the objects above them."""
    kept: set[int | None] = set()
    for row in reversed(rows):
        if row["id"] in kept or any(map(matches, (row["name"], *row["keys"]))):
            kept |= {row["id"], row["parent"]}
    return [row for row in rows if row["id"] in kept]
