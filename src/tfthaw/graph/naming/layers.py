"""A model's layers and the tensors that they give: a Keras file's own, and else the graph's name scopes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tfthaw import dtypes
from tfthaw.formats.keras.origin import LayerRow
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.shapes import to_shape
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.naming import keras_scopes
from tfthaw.graph.naming.data_flow import DataFlow, Output, Path, Step
from tfthaw.graph.naming.default_choice import likely_outputs, signature_name, signatures_by_preference
from tfthaw.graph.variable_binding import VARIABLE_OPS

MAX_SCOPE_DEPTH = 32  # deeper scopes count as part of the one around them
_FLOATS = {dtype.number for dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)}
_MOVES = ("Identity", "Reshape", "Shape", "Cast", "ExpandDims", "Squeeze", "Transpose", "StridedSlice")


@dataclass
class _Scope:
    steps: list[Step] = field(default_factory=list)  # those that depend on the model's inputs
    outputs: dict[Output, None] = field(default_factory=dict)
    inner: dict[Path, None] = field(default_factory=dict)


class Layers:
    """Those that compute a signature: by default the likeliest one, or else the graph's likely outputs."""

    def __init__(self, model: BoundModel, signature: str | None = None) -> None:
        self._model, self._fed = model, set[str]()
        if model.signatures:
            chosen = model.signatures[signature_name(model, signature or signatures_by_preference(model)[0])]
            self._fed = {node_name(name) for spec in chosen.inputs.values() for name in spec.names}
            results = [name for spec in chosen.outputs.values() for name in spec.names]
        else:
            results = likely_outputs(model)
        self.flow = DataFlow(model.meta_graph, results, self._fed)

    @cached_property
    def rows(self) -> list[LayerRow]:
        """In the order of computation. A name here is good for `inputs` and `outputs`.

        Where the file does not give a layer's class, `kind` is its main op.
        """
        if (origin := self._model.file.origin) and origin.layers:
            return list(origin.layers)
        classes = keras_scopes.layer_classes(self._model) if self._is_keras else {}
        rows = []
        for name, path in self.listed.items():
            steps, outputs = self._scopes[path].steps, self.outputs(path)
            main = max(steps, key=lambda step: (self._weights.get(step, 0), step.node.op not in _MOVES))
            count = sum(self._weights.get(step, 0) for step in steps)
            shapes, tensors = [item.shape for item in outputs], [item.name for item in outputs]
            rows.append(LayerRow(name, classes.get(path[-1], main.node.op), shapes, count, tensors))
        return rows

    @cached_property
    def by_node(self) -> dict[str, str]:
        """The name of each node's layer, if it has one. Nodes are named as in `call/scope/node`."""
        names: dict[Path, str]
        if (origin := self._model.file.origin) and origin.layers:
            names = {(node_name(row.tensors[0]),): row.name for row in origin.layers if row.tensors}
        else:
            names = {path: name for name, path in self.listed.items()}
        return {
            step.name: names[path[:depth]]
            for step, path in self.paths.items()
            for depth in range(1, min(len(path), MAX_SCOPE_DEPTH) + 1)
            if path[:depth] in names
        }

    @cached_property
    def listed(self) -> dict[str, Path]:
        """The scopes that count as layers, each under the shortest ending that no other has."""
        order = {step: position for position, step in enumerate(self.flow.steps)}
        paths = sorted(self._layers_in(()), key=lambda path: order[self.outputs(path)[0].step])
        uses = Counter(path[start:] for path in paths for start in range(len(path)))
        uses.update(tuple(node.name.split("/")) for node in self._model.meta_graph.graph_def.node)
        endings = (next((p[n:] for n in range(len(p))[::-1] if uses[p[n:]] == 1), p) for p in paths)
        return {"/".join(ending): path for ending, path in zip(endings, paths, strict=True)}

    @cached_property
    def scopes(self) -> list[Path]:
        """All that give a tensor, whatever their depth."""
        return [path for path, scope in self._scopes.items() if scope.outputs and scope.inner]

    @cached_property
    def paths(self) -> Mapping[Step, Path]:
        if not keras_scopes.is_made_by_keras_3(self._model.meta_graph):
            return {step: step.path for step in self.flow.steps}
        variables = self._model.variable_by_node
        readers = (
            (step, variables[output.step.name].name)
            for step in self.flow.steps
            for output in step.inputs
            if output.step.name in variables
        )
        return keras_scopes.layer_paths(self.flow.steps, readers)

    def outputs(self, scope: Path) -> list[Output]:
        """What later nodes take from the scope, without the masks that travel beside its values."""
        outputs = list(self._scopes[scope].outputs)
        return [item for item in outputs if len(outputs) > 1 and not self._is_mask(item)] or outputs

    def _is_mask(self, output: Output) -> bool:
        kinds = self.flow.library.output_dtypes(output.step.node)
        return kinds[output.position : output.position + 1] == [dtypes.bool_]

    @cached_property
    def _is_keras(self) -> bool:
        return keras_scopes.is_made_by_keras(self._model.meta_graph)

    @cached_property
    def _scopes(self) -> dict[Path, _Scope]:
        """A node is a scope too, since TensorFlow gives a scope's name to its last node."""
        scopes: defaultdict[Path, _Scope] = defaultdict(_Scope)
        takers: defaultdict[Step, list[tuple[int, Path]]] = defaultdict(list)
        for step in self.flow.steps:
            for output in step.inputs:
                takers[output.step].append((output.position, self.paths[step]))
        for output in self.flow.results:
            takers[output.step].append((output.position, ()))
        for step, path in self.paths.items():
            if not step.is_fed or not step.inputs or step.name in self._fed:
                continue
            for depth in range(1, min(len(path), MAX_SCOPE_DEPTH) + 1):
                scope = scopes[path[:depth]]
                scopes[path[: depth - 1]].inner[path[:depth]] = None
                scope.steps.append(step)
                leaving = {position for position, taker in takers[step] if taker[:depth] != path[:depth]}
                scope.outputs |= {
                    Output(step, position): None for position in sorted(leaving) if not step.frames
                }
        return scopes

    @cached_property
    def _weights(self) -> dict[Step, int]:
        """How many numbers each step is the first to take from variables, or else from float constants."""
        counts, seen = Counter[Step](), set[Step]()
        has_variables = any(step.node.op in VARIABLE_OPS for step in self.flow.steps)
        for step in self.flow.steps:
            pending = list(step.inputs) if step.is_fed else []
            for source, _ in pending:
                if not source.is_fed and source not in seen:
                    seen.add(source)
                    pending += source.inputs
                    if (source.node.op in VARIABLE_OPS) if has_variables else (source.node.op == "Const"):
                        counts[step] += _float_count(source)
        return +counts

    def _layers_in(self, outer: Path) -> Iterator[Path]:
        for path in self._scopes[outer].inner:
            scope = self._scopes[path]
            if self._is_a_model(path):
                yield from self._layers_in(path)
            elif scope.outputs and self._is_a_layer(path):
                yield path

    def _is_a_layer(self, path: Path) -> bool:
        """An op with a scope for its arguments is none, unless it has weights where no layers are named."""
        scope = self._scopes[path]
        is_one_op = any(self.paths[step] == path and step.node.op != "Identity" for step in scope.steps)
        if scope.inner and not is_one_op:
            return True
        return any(step in self._weights for step in scope.steps) and (
            bool(scope.inner) or not self._is_keras
        )

    def _is_a_model(self, path: Path) -> bool:
        """Whether the scope is one around layers: a Keras model's, or one with most of the weights."""
        scope = self._scopes[path]
        if not any(self._scopes[inner].inner and self._scopes[inner].outputs for inner in scope.inner):
            return False
        weighted = {self.paths[step][:-1] for step in scope.steps if step in self._weights}
        if self._is_keras and len(path) == 1:
            largest = max(len(self._scopes[top].steps) for top in self._scopes[()].inner)
            return path not in weighted and (bool(weighted) or len(scope.steps) == largest)
        return len(weighted) >= (4 if self._is_keras else 2) and 2 * len(weighted) > self._weighted_count

    @cached_property
    def _weighted_count(self) -> int:
        return len({self.paths[step][:-1] for step in self._weights})


def _float_count(step: Step) -> int:
    """The size of a variable or of a constant that is no scalar, if it holds floats."""
    attrs, is_constant = step.node.attr, step.node.op == "Const"
    if (
        not {"dtype", "value" if is_constant else "shape"} <= attrs.keys()
        or attrs["dtype"].type not in _FLOATS
    ):
        return 0
    shape = to_shape(attrs["value"].tensor.tensor_shape if is_constant else attrs["shape"].shape)
    return 0 if shape is None or (is_constant and not shape) else math.prod(size or 0 for size in shape)
