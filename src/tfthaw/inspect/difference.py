"""What differs between two models or checkpoints, and by how much."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.formats.ckpt.reader import Progress
from tfthaw.formats.ckpt.weight_names import WeightNames, weight_names
from tfthaw.formats.model_files import Tags
from tfthaw.formats.tensors import to_array
from tfthaw.graph.bound_model import BoundModel
from tfthaw.inspect import graph_facts
from tfthaw.inspect.opening import open_path
from tfthaw.inspect.tensor_difference import measure
from tfthaw.inspect.tensors import TensorRow, constant_row, stored_row
from tfthaw.proto import TensorProto
from tfthaw.wording import describe_type

_GRAPH_SECTIONS = {
    "signatures": graph_facts.signature_facts,
    "assets": graph_facts.asset_facts,
    "ops": graph_facts.op_facts,
    "nodes": graph_facts.node_facts,
}


@dataclass(frozen=True)
class Change:
    """One difference, on the way from the first path to the second."""

    section: str  # tensors, meta graphs, constants, signatures, assets, ops or nodes
    name: str
    kind: Literal["added", "removed", "reshaped", "retyped", "changed"]
    before: str | None = None
    after: str | None = None
    differing: int | None = None  # elements, where the shapes agree
    size: int | None = None
    largest_difference: float | None = None  # None for strings and variants


class _Tensors(NamedTuple):
    rows: Mapping[str, TensorRow]
    read: Callable[[str], Array]


def diff(
    a: storage.PathLike,
    b: storage.PathLike,
    tags: Tags = None,
    *,
    tolerance: float = 0.0,
    progress: Progress | None = None,
) -> list[Change]:
    """Every difference between two models or checkpoints. The list is empty if there is none.

    Numbers count as equal if they are at most `tolerance` apart. Graphs are compared if both have one.
    """
    if not tolerance >= 0:
        raise InputError(f"The tolerance must be 0 or more, not {tolerance}.")
    first, second = open_path(a, tags), open_path(b, tags)
    stored = _stored(first.checkpoint, second.checkpoint)
    changes = list(_tensor_changes("tensors", *stored, tolerance, progress))
    if first.models and second.models:
        changes += _model_changes(first.models, second.models, tolerance)
    return changes


def _stored(a: Checkpoint | None, b: Checkpoint | None) -> tuple[_Tensors, _Tensors]:
    """Keras 3's weights go by their variables' names, and count once."""
    old, new = (WeightNames({}, {}) if side is None else weight_names(side) for side in (a, b))
    if a and b and a.keys() == b.keys():  # a model that is built again may number its layers anew
        copies = dict(old.copies.items() & new.copies.items())
        old = new = WeightNames((old if len(old.names) >= len(new.names) else new).names, copies)
    return _by_name(a, old), _by_name(b, new)


def _by_name(checkpoint: Checkpoint | None, known: WeightNames) -> _Tensors:
    if checkpoint is None:
        return _constants({})
    keys: dict[str, str] = {}
    for key in checkpoint:
        if key not in known.copies:
            name = known.names.get(key, key)
            keys[key if name in keys or name in checkpoint else name] = key
    return _Tensors(
        {n: stored_row(checkpoint, key) for n, key in keys.items()}, lambda n: checkpoint[keys[n]]
    )


def _constants(tensors: Mapping[str, TensorProto]) -> _Tensors:
    rows = {name: constant_row(name, tensor) for name, tensor in tensors.items()}
    return _Tensors(rows, lambda name: to_array(tensors[name]))


def _tensor_changes(
    section: str, a: _Tensors, b: _Tensors, tolerance: float, progress: Progress | None = None
) -> Iterator[Change]:
    names = sorted({*a.rows, *b.rows})
    for done, name in enumerate(names, 1):
        old, new = a.rows.get(name), b.rows.get(name)
        before, after = (describe_type(row["dtype"], row["shape"]) if row else None for row in (old, new))
        if old is None or new is None:
            yield Change(section, name, "added" if old is None else "removed", before, after)
        elif old["shape"] != new["shape"]:
            yield Change(section, name, "reshaped", before, after)
        else:
            values = a.read(name)
            count, largest = measure(values, b.read(name), tolerance)
            if count or before != after:
                kind: Literal["changed", "retyped"] = "changed" if before == after else "retyped"
                yield Change(section, name, kind, before, after, count, values.size, largest)
        if progress:
            progress(done, len(names))


def _model_changes(a: list[BoundModel], b: list[BoundModel], tolerance: float) -> Iterator[Change]:
    old, new = ({",".join(sorted(m.meta_graph.meta_info_def.tags)): m for m in models} for models in (a, b))
    if len(a) == len(b) == 1:
        if old.keys() != new.keys():
            yield Change("meta graphs", "tags", "changed", "".join(old) or "none", "".join(new) or "none")
        yield from _graph_changes(a[0], b[0], tolerance)
        return
    yield from _fact_changes("meta graphs", {tags: {} for tags in old}, {tags: {} for tags in new})
    for tags in filter(new.__contains__, old):
        for change in _graph_changes(old[tags], new[tags], tolerance):
            yield replace(change, name=f"[{tags}] {change.name}")


def _graph_changes(a: BoundModel, b: BoundModel, tolerance: float) -> Iterator[Change]:
    old, new = (graph_facts.constant_tensors(model.meta_graph.graph_def) for model in (a, b))
    for name in [name for name, tensor in old.items() if tensor == new.get(name)]:
        del old[name], new[name]  # no need to decode them
    yield from _tensor_changes("constants", _constants(old), _constants(new), tolerance)
    for section, facts in _GRAPH_SECTIONS.items():
        yield from _fact_changes(section, facts(a), facts(b))


def _fact_changes(section: str, a: graph_facts.Facts, b: graph_facts.Facts) -> Iterator[Change]:
    for name in a | b:
        if name not in b:
            yield Change(section, name, "removed", before=_headline(a[name]))
        elif name not in a:
            yield Change(section, name, "added", after=_headline(b[name]))
        elif a[name] != b[name]:
            aspects = [aspect for aspect in a[name] | b[name] if a[name].get(aspect) != b[name].get(aspect)]
            before, after = (
                "; ".join(f"{aspect} {facts[name].get(aspect) or 'none'}" for aspect in aspects)
                for facts in (a, b)
            )
            yield Change(section, name, "changed", before, after)


def _headline(aspects: dict[str, str]) -> str:
    return next((f"{aspect} {text}" for aspect, text in aspects.items()), "")
