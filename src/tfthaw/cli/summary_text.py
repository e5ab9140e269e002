"""A summary as lines of text, cut to fit a screen unless all of it is wanted."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import wrap
from typing import TYPE_CHECKING, NamedTuple

from tfthaw.cli.terminal import Heading, aligned, byte_size
from tfthaw.inspect.tensors import TensorRow, total
from tfthaw.wording import counted, describe_type, listed

if TYPE_CHECKING:
    from tfthaw.graph.endpoints import Endpoint
    from tfthaw.inspect.hazards import Hazard
    from tfthaw.inspect.model_summary import AssetSummary, MetaGraphSummary, SignatureSummary
    from tfthaw.inspect.object_tree import ObjectRow
    from tfthaw.inspect.summary import CheckpointSummary, LayerSummary, Summary

SCREEN_LINES = 48
_WIDTH = 100
_MAX_SHORT_CELL = 150
_FEWEST_ROWS = 2
_MAX_INDENT = 20
_LARGE_CONSTANT = 100  # elements
_KINDS = {"saved_model": "SavedModel", "hub_module": "Hub module", "meta_graph": "Meta graph"}

Row = tuple[str, ...]


class _Section(NamedTuple):
    name: str  # as --only takes it
    heading: str
    rows: Sequence[Row] = ()
    weight: int = 1  # its share of a full screen; 0 if it is never cut
    ranks: Sequence[int] = ()  # for each row; if some must go, the lowest ranks stay. By default, the first.


def summary_lines(summary: Summary, *, in_full: bool) -> Iterator[str]:
    sections = list(_sections(summary, in_full))
    share = None if in_full else _share(sections)
    for number, section in enumerate(sections):
        if number:
            yield ""
        yield Heading(section.heading)
        count = len(section.rows) if share is None else _rows_within(section, share)
        rows = _kept_rows(section, count)
        yield from aligned(rows if in_full else [tuple(map(_shortened, row)) for row in rows])
        if count < len(section.rows):
            yield f"  ... {counted(len(section.rows) - count, 'more line')} (--only {section.name})"
    if not any(section.name for section in sections):
        yield from ("", "Nothing to list.")


def _kept_rows(section: _Section, count: int) -> list[Row]:
    """Where a run of rows with one label is cut, as a signature's inputs may be, its last row says so."""
    order = sorted(range(len(section.rows)), key=section.ranks.__getitem__ if section.ranks else None)
    kept = set(order[:count])
    rows: list[Row] = []
    for _, group in groupby(enumerate(section.rows), lambda item: item[1][0]):
        run = dict(group)
        shown = [row for index, row in run.items() if index in kept]
        if 0 < len(shown) < len(run):
            shown[-1] += (f"... and {len(run) - len(shown):,} more",)
        rows += shown
    return rows


def _rows_within(section: _Section, share: int) -> int:
    limit = share * section.weight
    return limit if section.weight and len(section.rows) > limit + 1 else len(section.rows)


def _share(sections: list[_Section]) -> int:
    """The most rows for each unit of weight with which all the sections fit a screen."""

    def height(share: int) -> int:
        return sum(min(len(s.rows), _rows_within(s, share) + 1) + 2 for s in sections)

    return next((n for n in range(SCREEN_LINES, _FEWEST_ROWS, -1) if height(n) <= SCREEN_LINES), _FEWEST_ROWS)


def _shortened(cell: str) -> str:
    """The middle goes, since a name's last part and a message's advice are at the end."""
    third = _MAX_SHORT_CELL // 3
    return cell if len(cell) <= _MAX_SHORT_CELL else f"{cell[:third]} ... {cell[-2 * third :]}"


def _relative(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _sections(summary: Summary, in_full: bool) -> Iterator[_Section]:
    graphs, checkpoint = summary["meta_graphs"], summary["checkpoint"]
    kind = summary.get("container") or _KINDS.get(summary["kind"], summary["kind"].capitalize())
    facts = [("graph", _graph_facts(graph)) for graph in graphs]
    if writer := summary.get("written_by"):
        facts = [("written", f"by {writer}")]
    if checkpoint and "container" not in summary:
        facts.append(("stored", _checkpoint_facts(checkpoint)))
    if summary["graph_file"] and not graphs:
        facts.append(("graph", f"in {_relative(summary['graph_file'])}"))
    yield _Section("", f"{kind} {_relative(summary['path'])}", facts, weight=0)
    # A later meta graph mostly repeats the first, so a short summary has only its entry points.
    for number, graph in enumerate(graphs):
        label = f" [{','.join(graph['tags'])}]" if len(graphs) > 1 else ""
        for section in _graph_sections(graph, in_full):
            if in_full or not number or section.name in ("signatures", "hazards"):
                title, colon, rest = section.heading.partition(":")
                yield section._replace(heading=f"{title}{label}{colon}{rest}")
    if layers := summary.get("layers"):
        yield _Section("layers", f"Layers: {len(layers):,}", list(map(_layer_row, layers)), weight=3)
    if checkpoint:
        # A model's variables and objects already tell what its checkpoint holds.
        if checkpoint.get("tensors") and (not graphs or in_full):
            yield _tensor_section("tensors", checkpoint["tensors"])
        if checkpoint.get("objects") and not any(graph.get("objects") for graph in graphs):
            yield _object_section(checkpoint["objects"])
        for state in checkpoint.get("iterators", ()):
            heading = f"Iterator {state['key']}: {counted(len(state['values']), 'value')}"
            yield _Section("iterators", heading, list(state["values"].items()))


def _layer_row(layer: LayerSummary) -> Row:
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


def _graph_sections(graph: MetaGraphSummary, in_full: bool) -> Iterator[_Section]:
    if signatures := graph.get("signatures"):
        yield _signature_section(f"Signatures: {len(signatures):,}", signatures)
    elif functions := graph.get("functions"):
        yield _signature_section("Functions: there is no signature, so name one with --signature", functions)
    elif not in_full and not graph.get("likely_outputs"):
        yield _Section("signatures", "Signatures: none")
    for role, endpoints in (("inputs", graph.get("likely_inputs")), ("outputs", graph.get("likely_outputs"))):
        if endpoints:
            heading = f"Likely {role}: there is no signature, so name them with --{role}"
            yield _Section("signatures", heading, list(map(_endpoint_row, endpoints)), weight=2)
    if obstacles := graph.get("obstacles"):
        yield _Section("signatures", "Cannot run: the likely outputs", _obstacle_rows(obstacles, ""))
    if hazards := [hazard for hazard in graph.get("hazards", ()) if in_full or not hazard["is_saver"]]:
        heading = "Hazards: ops that reach outside the model when TensorFlow runs them"
        yield _Section("hazards", heading, list(map(_hazard_row, hazards)), weight=0)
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
        lines = wrap(text, _WIDTH - 2, break_long_words=False, break_on_hyphens=False)
        yield _Section("ops", f"Ops: {counted(len(ops), 'kind')}", [(line,) for line in lines])
    if nodes := graph.get("nodes"):
        rows = [(node["name"], node["op"], ", ".join(node["inputs"])) for node in nodes]
        yield _Section("nodes", f"Nodes: {len(nodes):,}", rows)


def _signature_section(heading: str, signatures: dict[str, SignatureSummary]) -> _Section:
    rows: list[Row] = []
    ranks: list[int] = []
    for name, signature in sorted(signatures.items(), key=lambda item: item[0] != "serving_default"):
        rows.append((f"{name}: {'runs' if signature['runs'] else 'cannot run'}",))
        rows += _obstacle_rows(signature["obstacles"], "  ")
        first = len(ranks)
        ranks += [0, *range(1, len(rows) - first)]
        for role, specs in (("in", signature["inputs"]), ("out", signature["outputs"])):
            for rank, (key, spec) in enumerate(specs.items(), 1):
                described = describe_type(spec["dtype"], spec["shape"], spec["kind"])
                rows.append((f"  {role}", key, described, listed(spec["tensors"], 1)))
                ranks.append(rank)
    return _Section("signatures", heading, rows, 4, ranks)


def _obstacle_rows(obstacles: list[str], indent: str) -> list[Row]:
    return [(f"{indent}! {line}",) for obstacle in obstacles for line in obstacle.split("\n  ")]


def _endpoint_row(endpoint: Endpoint) -> Row:
    dtype, shape = endpoint["dtype"], endpoint["shape"]
    described = "" if dtype is None and shape is None else describe_type(dtype, shape).removeprefix("unknown")
    return endpoint["tensor"], endpoint["op"], described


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
