"""A summary as lines of text, cut to fit a screen unless all of it is wanted."""

from __future__ import annotations

import os
from bisect import bisect
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from textwrap import wrap
from typing import TYPE_CHECKING, Any, NamedTuple

from tfthaw.cli.signature_text import Row, endpoint_rows, signature_rows
from tfthaw.cli.terminal import Heading, aligned, byte_size, screen_width
from tfthaw.inspect.tensors import TensorRow, total
from tfthaw.wording import counted, describe_type, listed

if TYPE_CHECKING:
    from tfthaw.inspect.hazards import Hazard
    from tfthaw.inspect.model_summary import AssetSummary, MetaGraphSummary
    from tfthaw.inspect.object_tree import ObjectRow
    from tfthaw.inspect.summary import CheckpointSummary, Summary

SCREEN_LINES = 48
_WIDTH = 80
_MAX_SHORT_CELL = 450
_FEWEST_ROWS = 2
_MAX_INDENT = 20
_LARGE_CONSTANT = 100  # elements
_KINDS = {"saved_model": "SavedModel", "hub_module": "Hub module", "meta_graph": "Meta graph"}


class _Section(NamedTuple):
    name: str  # as --only takes it
    heading: str
    rows: Sequence[Row] = ()
    weight: int = 1  # its share of a full screen; 0 if it is never cut
    ranks: Sequence[int] = ()  # for each row; if some must go, the lowest ranks stay. By default, the first.


def summary_lines(summary: Summary, *, in_full: bool) -> Iterator[str]:
    """A full listing that goes to a pipe has each row on one line, for grep."""
    width = screen_width() or (None if in_full else _WIDTH)
    sections = list(_sections(summary, in_full, width or _WIDTH))
    share = None if in_full else _share(sections, width)
    for number, section in enumerate(sections):
        if number:
            yield ""
        yield Heading(section.heading)
        yield from _section_lines(section, share, width)
    if not any(section.name for section in sections):
        yield from ("", "Nothing to list.")


def _section_lines(section: _Section, share: int | None, width: int | None) -> list[str]:
    rows = section.rows
    if share is None:
        return list(aligned(rows, width))
    count = share * section.weight
    if not section.weight or len(rows) <= count + 1:
        return list(aligned([tuple(map(_shortened, row)) for row in rows], width))
    order = (
        nsmallest(count, range(len(rows)), key=section.ranks.__getitem__) if section.ranks else range(count)
    )
    kept = [tuple(map(_shortened, rows[index])) for index in sorted(order)]
    return [*aligned(kept, width), f"  ... {counted(len(rows) - count, 'more line')} (--only {section.name})"]


def _share(sections: list[_Section], width: int | None) -> int:
    """The most rows for each unit of weight with which all the sections fit a screen."""

    def is_too_high(share: int) -> bool:
        return sum(len(_section_lines(section, share, width)) + 2 for section in sections) > SCREEN_LINES

    return _FEWEST_ROWS + bisect(range(_FEWEST_ROWS + 1, SCREEN_LINES + 1), False, key=is_too_high)


def _shortened(cell: str) -> str:
    """The middle goes, since a name's last part and a message's advice are at the end."""
    third = _MAX_SHORT_CELL // 3
    return cell if len(cell) <= _MAX_SHORT_CELL else f"{cell[:third]} ... {cell[-2 * third :]}"


def _relative(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def kind_of(summary: Summary) -> str:
    return summary.get("container") or _KINDS.get(summary["kind"], summary["kind"].capitalize())


def _sections(summary: Summary, in_full: bool, width: int) -> Iterator[_Section]:
    graphs, checkpoint = summary["meta_graphs"], summary["checkpoint"]
    facts = [("graph", _graph_facts(graph)) for graph in graphs]
    if writer := summary.get("written_by"):
        facts = [("written", f"by {writer}")]
    if checkpoint and "container" not in summary:
        facts.append(("stored", _checkpoint_facts(checkpoint)))
    if summary["graph_file"] and not graphs:
        facts.append(("graph", f"in {_relative(summary['graph_file'])}"))
    yield _Section("", f"{kind_of(summary)} {_relative(summary['path'])}", facts, weight=0)
    for graph in graphs:
        yield from _labelled(_entry_sections(graph, in_full, width), graph, graphs)
    if layers := summary.get("layers"):
        yield _Section("layers", f"Layers: {len(layers):,}", list(map(_layer_row, layers)), weight=3)
    for graph in graphs if in_full else graphs[:1]:  # a later meta graph mostly repeats the first
        sections = _labelled(_content_sections(graph, in_full, width), graph, graphs)
        yield from (section for section in sections if in_full or not layers or section.name != "objects")
    if checkpoint:
        # A model's variables and objects already tell what its checkpoint holds.
        if checkpoint.get("tensors") and (not graphs or in_full):
            yield _tensor_section("tensors", checkpoint["tensors"])
        if checkpoint.get("objects") and not any(graph.get("objects") for graph in graphs):
            yield _object_section(checkpoint["objects"])
        for state in checkpoint.get("iterators", ()):
            heading = f"Iterator {state['key']}: {counted(len(state['values']), 'value')}"
            yield _Section("iterators", heading, list(state["values"].items()))


def _labelled(
    sections: Iterator[_Section], graph: MetaGraphSummary, graphs: list[MetaGraphSummary]
) -> Iterator[_Section]:
    label = f" [{','.join(graph['tags'])}]" if len(graphs) > 1 else ""
    for section in sections:
        title, colon, rest = section.heading.partition(":")
        yield section._replace(heading=f"{title}{label}{colon}{rest}")


def _layer_row(layer: dict[str, Any]) -> Row:
    shapes = ", ".join(describe_type(" ", shape).strip() for shape in layer["shapes"])
    return (
        layer["name"],
        layer["kind"],
        shapes or "?",
        counted(layer["parameters"], "parameter") if layer["parameters"] else "",
    )


def _graph_facts(graph: MetaGraphSummary) -> str:
    facts = [f"tags {','.join(graph['tags'])}"] if graph["tags"] else []
    version = graph["tensorflow_version"]
    facts.append(f"TensorFlow {version}" if version else f"GraphDef version {graph['producer']}")
    facts.append(counted(graph["node_count"], "node"))
    return ", ".join(facts + [counted(graph["function_count"], "function")] * bool(graph["function_count"]))


def _checkpoint_facts(checkpoint: CheckpointSummary) -> str:
    version = checkpoint["version"]
    form = f"V{version}" if version else os.path.splitext(checkpoint["prefix"])[1]
    return (
        f"{counted(checkpoint['tensor_count'], 'tensor')}, {counted(checkpoint['parameters'], 'number')}, "
        f"{byte_size(checkpoint['bytes'])}, format {form}, "
        f"{counted(len(checkpoint['files']), 'file')}"
    )


def _entry_sections(graph: MetaGraphSummary, in_full: bool, width: int) -> Iterator[_Section]:
    if signatures := graph.get("signatures") or graph.get("functions"):
        heading = f"Signatures: {len(signatures):,}"
        if not graph.get("signatures"):
            heading = "Functions: there is no signature, so name one with --signature"
        yield _Section(
            "signatures", heading, signature_rows(signatures, None if in_full else width), weight=0
        )
    elif graph.get("likely_outputs") or graph.get("likely_inputs"):
        rows = endpoint_rows(graph)
        heading = "Signatures: none, so name tensors with --inputs and --outputs"
        yield _Section("signatures", heading, rows, weight=0 if len(rows) < SCREEN_LINES else 6)
    elif not in_full:
        yield _Section("signatures", "Signatures: none")
    if hazards := [hazard for hazard in graph.get("hazards", ()) if in_full or not hazard["is_saver"]]:
        heading = "Hazards: ops that reach outside the model when TensorFlow runs them"
        yield _Section("hazards", heading, list(map(_hazard_row, hazards)), weight=0)


def _content_sections(graph: MetaGraphSummary, in_full: bool, width: int) -> Iterator[_Section]:
    if variables := graph.get("variables"):
        if "why_no_values" in graph:
            yield _Section("variables", "No values", [(graph["why_no_values"],)], weight=0)
        yield _tensor_section("variables", variables)
    # Beside variables, constants are mostly shapes and axes. In a frozen graph they are the weights.
    constants = graph.get("constants", [])
    weights = total(
        row for row in constants if "float" in row["dtype"] or row["parameters"] > _LARGE_CONSTANT
    )
    least = max(total(variables or ())[0], _LARGE_CONSTANT if graph.get("objects") else 0)
    if constants and (in_full or weights[0] > least):
        yield _tensor_section("constants", constants)
    for forest in graph.get("forests", ()):
        heading = f"Forest: {forest['kind']} for {forest['task']}, {counted(forest['trees'], 'tree')}"
        yield _Section("forests", heading, list(forest["features"].items()))
    if assets := graph.get("assets"):
        yield _Section("assets", f"Assets: {len(assets):,}", list(map(_asset_row, assets)))
    if objects := graph.get("objects"):
        yield _object_section(objects)
    if ops := graph.get("ops"):
        text = " ".join(f"{op}({count})" for op, count in ops.items())
        lines = wrap(text, width - 2, break_long_words=False, break_on_hyphens=False)
        yield _Section("ops", f"Ops: {counted(len(ops), 'kind')}", [(line,) for line in lines])
    if nodes := graph.get("nodes"):
        rows = [(node["name"], node["op"], ", ".join(node["inputs"])) for node in nodes]
        yield _Section("nodes", f"Nodes: {len(nodes):,}", rows)


def _hazard_row(hazard: Hazard) -> Row:
    users = f"used by {', '.join(hazard['used_by'])}" if hazard["used_by"] else "in no signature"
    return hazard["op"], hazard["effect"], f"{users}: {listed(hazard['nodes'], 1)}"


def _asset_row(asset: AssetSummary) -> Row:
    size = "MISSING" if asset["bytes"] is None else byte_size(asset["bytes"])
    return asset["filename"], size, f"feeds {asset['tensor']}"


def _tensor_section(name: str, tensors: list[TensorRow]) -> _Section:
    parameters, size = total(tensors)
    heading = f"{name.capitalize()}: {len(tensors):,}, with {counted(parameters, 'parameter')}"
    if trainable := total(row for row in tensors if row.get("trainable"))[0]:
        heading += f" ({trainable:,} trainable)"
    return _Section(name, f"{heading}, {byte_size(size)}", list(map(_tensor_row, tensors)), weight=2)


def _tensor_row(row: TensorRow) -> Row:
    notes = ["trainable"] * row.get("trainable", False) + ["no value"] * (not row.get("has_value", True))
    if row.get("slices", 0) > 1:
        notes.append(f"{row['slices']} slices")
    described = describe_type(row["dtype"], row["shape"])
    return row["name"], described, byte_size(row["bytes"]), ", ".join(notes), row.get("value", "")


def _object_section(objects: list[ObjectRow]) -> _Section:
    below: dict[int | None, list[tuple[int, ObjectRow]]] = {}
    for place, row in enumerate(objects):
        below.setdefault(row["parent"], []).append((place, row))
    rows: list[Row] = []
    ranks = []
    pending = [(0, *item) for item in reversed(below.get(0, []))]
    while pending:
        depth, place, row = pending.pop()
        children = below.get(row["id"], [])
        indent = "  " * min(depth, _MAX_INDENT) + f"({depth} deep) " * (depth > _MAX_INDENT)
        size = counted(row["parameters"], "parameter") if children and row["parameters"] else ""
        rows.append((indent + row["name"], ", ".join(filter(None, (row["kind"], size)))))
        # A parent always outranks its children: it comes earlier, and has at least their parameters.
        ranks.append(place + len(objects) * (not row["parameters"]))
        pending += [(depth + 1, *item) for item in reversed(children)]
    return _Section("objects", f"Objects: {len(objects):,}", rows, 2, ranks)
