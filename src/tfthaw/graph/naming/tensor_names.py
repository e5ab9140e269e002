"""Which tensors the names in `inputs` and `outputs` stand for."""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tfthaw.errors import InputError, NotFoundError
from tfthaw.formats.meta_graphs import node_name, tensor_name
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.importer import Importer
from tfthaw.graph.naming.data_flow import Output, Path
from tfthaw.graph.naming.default_choice import signature_name, signatures_by_preference
from tfthaw.graph.naming.layers import Layers
from tfthaw.graph.naming.parsed_features import parsed_features
from tfthaw.graph.signatures import TensorSpec
from tfthaw.graph.walks import full_name, reachable
from tfthaw.wording import quoted

Specs = dict[str, TensorSpec]
Side = Literal["inputs", "outputs"]

_MAX_COMPARED = 100  # characters of a name, in the search for similar ones


@dataclass(frozen=True)
class Ends:
    inputs: Specs | None  # None if they were not named, and no signature has them
    outputs: Specs
    signature: str | None  # the one that was named, or that has what the names stand for


def find_ends(
    model: BoundModel,
    importer: Importer,
    signature: str | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    *,
    keys_for_tensors: bool = False,
) -> Ends:
    """Each name is NAME or KEY=NAME. What is not named is the signature's.

    Tensors that are named in full need no signature, so they are computed from the graph's own placeholders,
    unless `keys_for_tensors` asks for those of the signature that computes them.
    """
    if signature is not None or outputs is None:
        return _Names(model, importer, signature_name(model, signature)).ends(inputs, outputs)
    given = [*(inputs or ()), *outputs]
    is_plain = all(importer.has_node(name.rpartition("=")[2]) for name in given)
    plain = _Names(model, importer, None)
    if not model.signatures or (is_plain and not keys_for_tensors and "=" not in "".join(given)):
        return plain.ends(inputs, outputs)
    errors = []
    for name in signatures_by_preference(model):
        names = _Names(model, importer, name)
        try:
            ends = names.ends(inputs, outputs, needs_all_inputs=False)
            if not is_plain or names.computes(ends.outputs):
                return ends
        except NotFoundError as error:
            errors.append(error)
    if is_plain:
        return plain.ends(inputs, outputs)
    raise errors[0]


def shortener(model: BoundModel, importer: Importer, signature: str | None) -> Callable[[str], str]:
    """Gives the shortest name that stands for a tensor: a feature's, or else a unique ending."""
    names = _Names(model, importer, signature or next(iter(signatures_by_preference(model)), None))

    def short(tensor: str) -> str:
        parts = tensor.removesuffix(":0").split("/")
        features = [key for key, spec in names.features.items() if spec.names == (tensor,)]
        for name in (*features, *("/".join(parts[-count:]) for count in range(2, len(parts) + 1))):
            with suppress(InputError, NotFoundError):
                found = [tensor_name(item) for spec in names.specs(name, "inputs") for item in spec.names]
                if found == [tensor] and not {",", "="} & set(name):
                    return name
        return tensor

    return short


class _Names:
    def __init__(self, model: BoundModel, importer: Importer, signature: str | None) -> None:
        self._model, self._importer, self._signature = model, importer, signature
        stored = model.signatures[signature] if signature is not None else None
        self._keys: Mapping[Side, Specs] = {
            "inputs": stored.inputs if stored else {},
            "outputs": stored.outputs if stored else {},
        }

    @cached_property
    def _layers(self) -> Layers:
        return Layers(self._model, self._signature)

    @cached_property
    def features(self) -> Specs:
        return parsed_features(self._layers.flow)

    def ends(
        self, inputs: Sequence[str] | None, outputs: Sequence[str] | None, needs_all_inputs: bool = True
    ) -> Ends:
        fetched = self._keys["outputs"] if outputs is None else self._chosen(outputs, "outputs")
        if inputs is not None or self._signature is None:
            return Ends(None if inputs is None else self._chosen(inputs, "inputs"), fetched, self._signature)
        fed = self._keys["inputs"]
        if not needs_all_inputs and (unused := self._unused_inputs(fetched)):
            fed = {key: spec for key, spec in fed.items() if key not in unused}
        return Ends(fed, fetched, self._signature)

    def computes(self, outputs: Specs) -> bool:
        known = {step.name for step in self._layers.flow.steps}
        known.update(node_name(name) for spec in self._keys["outputs"].values() for name in spec.names)
        return all(node_name(name) in known for spec in outputs.values() for name in spec.names)

    def _unused_inputs(self, outputs: Specs) -> set[str]:
        steps = {step.name: step for step in self._layers.flow.steps}
        ends = [node_name(name) for spec in outputs.values() for name in spec.names]
        if not steps.keys() >= set(ends):
            return set()
        before = reachable(map(steps.__getitem__, ends), lambda step: [item.step for item in step.inputs])
        used = {step.name for step in before}
        return {
            key for key, spec in self._keys["inputs"].items() if used.isdisjoint(map(node_name, spec.names))
        }

    def _chosen(self, items: Sequence[str], side: Side) -> Specs:
        chosen: Specs = {}
        for item in dict.fromkeys(items):
            key, _, name = (item, "", item) if item in self._keys[side] else item.rpartition("=")
            key, name = key.strip() or name, name.strip()
            for position, spec in enumerate(self.specs(name, side)):
                own_key = f"{key}/output_{position}" if position else key
                if chosen.setdefault(own_key, spec) != spec:
                    raise InputError(
                        f"two {side} are called {own_key!r}. Give each its own key, as KEY=NAME."
                    )
        return chosen

    def specs(self, name: str, side: Side) -> list[TensorSpec]:
        """One, or one for each output of a layer that has several."""
        if name in self._keys[side]:
            return [self._keys[side][name]]
        tensors = self._variable(name) if side == "outputs" else None
        if not tensors and self._importer.has_node(name):
            tensors = [name]
        if not tensors and (spec := (self._keys["inputs"] | self._keys["outputs"]).get(name)):
            return [spec]
        if (
            not tensors
            and not any(row.name == name for row in self._layers.rows)
            and (spec := self.features.get(name))
        ):
            return [spec]
        return [TensorSpec(None, None, "dense", (tensor,)) for tensor in tensors or self._tensors(name)]

    def _variable(self, name: str) -> list[str] | None:
        """A variable's name stands for its value, and not for its handle."""
        if name not in self._model.variables:
            return None
        variable, nodes = self._model.variables[name], self._importer.node_defs
        holders = [node for node, other in self._model.variable_by_node.items() if other is variable]
        reads = [
            node.name
            for node in nodes.values()
            if node.op == "ReadVariableOp" and node.input[:] == holders[:1]
        ]
        return (reads or [node for node in holders if nodes[node].op != "VarHandleOp"])[:1]

    def _tensors(self, name: str) -> list[str]:
        layers = self._layers
        rows = {row.name: row for row in layers.rows if row.tensors}
        if name in rows:
            return rows[name].tensors
        stem, _, position = name.rpartition("/output_")
        if stem in rows and position.isdecimal() and int(position) < len(rows[stem].tensors):
            return [rows[stem].tensors[int(position)]]
        matches = defaultdict[tuple[str, ...], list[Path]](list)
        for path, tensors in self._with_ending(name):
            matches[tuple(tensors)].append(path)
        if len(matches) > 1:
            choices = [
                tensors[0] if len(tensors) == 1 else "/".join(paths[0]) for tensors, paths in matches.items()
            ]
            shown = quoted(_without_common_start(choices))
            raise InputError(f"{name!r} is the ending of several names: {shown}. Choose one.")
        if not matches:
            raise NotFoundError(f"it has no layer, key or tensor {name!r}. {self._advice(name)}")
        return list(next(iter(matches)))

    def _with_ending(self, name: str) -> Iterator[tuple[Path, list[str]]]:
        layers, (stem, _, index) = self._layers, name.partition(":")
        ending, position = tuple(stem.split("/")), index or "0"

        def fits(path: Sequence[str]) -> bool:
            return tuple(path[-len(ending) :]) == ending

        scopes = [] if index else [path for path in layers.scopes if fits(path)]
        yield from ((path, [output.name for output in layers.outputs(path)]) for path in scopes)
        if scopes or not position.isdecimal():
            return
        steps = [
            step
            for step, path in layers.paths.items()
            if fits(path)
            or fits(step.path)
            or fits(step.name.split("/"))
            or full_name(step.function, step.node.name) == stem
        ]
        yield from ((step.path, [Output(step, int(position)).name]) for step in steps)
        for node in () if steps else self._importer.node_defs:  # those that no output needs
            if fits(path := tuple(node.split("/"))):
                yield path, [f"{node}:{position}"]

    def _advice(self, name: str) -> str:
        layers, depth = self._layers, name.count("/") + 1
        printed = [
            *(row.name for row in layers.rows),
            *self._keys["outputs"],
            *self._keys["inputs"],
            *self.features,
        ]
        endings = ["/".join(path[-depth:]) for path in (*layers.scopes, *layers.paths.values())]
        by_spelling = {known.lower()[-_MAX_COMPARED:]: known for known in (*endings, *printed)}
        close = difflib.get_close_matches(node_name(name).lower()[-_MAX_COMPARED:], by_spelling)
        guess = f"Did you mean {' or '.join(repr(by_spelling[item]) for item in close)}? " if close else ""
        return f"{guess}`tfthaw show` lists its layers, inputs and outputs"


def _without_common_start(names: list[str]) -> list[str]:
    paths = [name.split("/") for name in names]
    while all(len(path) > 2 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    return ["/".join(path) for path in paths]
