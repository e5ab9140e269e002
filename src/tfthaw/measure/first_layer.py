"""Where two models begin to differ."""

from __future__ import annotations

from dataclasses import replace

from tfthaw.compile.calling.function import Function
from tfthaw.compile.calling.state import state_kept
from tfthaw.compile.entry import graph_emitter
from tfthaw.compile.int8 import apply_recipe
from tfthaw.dtypes import Array
from tfthaw.errors import UnsupportedError
from tfthaw.formats.keras.origin import LayerRow
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.tensors import as_tensor
from tfthaw.graph.naming.data_flow import DataFlow
from tfthaw.measure.calls import Arrays, layers_of
from tfthaw.measure.errors import Deviation, deviation
from tfthaw.runtime.plan import prepare

_AT_ONCE = 64  # layers, whose outputs are all in memory
_STRICTER = 10  # a difference may start small and grow

Pair = tuple[str, str, str]  # a layer's name, and one of its tensors in each model


def first_difference(
    a: Function, feeds_a: Arrays, b: Function, feeds_b: Arrays, tolerance: float | None
) -> tuple[Deviation | None, str | None]:
    """The first layer that differs, and the first node that does since the layer before it."""

    def search(pairs: list[Pair]) -> tuple[int, Deviation | None]:
        for start in range(0, len(pairs), _AT_ONCE):
            names, tensors_a, tensors_b = zip(*pairs[start : start + _AT_ONCE], strict=True)
            fetched = zip(names, _fetch(a, feeds_a, tensors_a), _fetch(b, feeds_b, tensors_b), strict=True)
            for position, (name, x, y) in enumerate(fetched, start):
                if x is not None and y is not None:
                    usual = deviation(name, x, y, tolerance).tolerance
                    if not (found := deviation(name, x, y, usual and usual / _STRICTER)).same:
                        return position, found
        return len(pairs), None

    layers, nodes = _paired_layers(a, b), _paired_nodes(a, b)
    if not layers and not nodes:
        raise UnsupportedError("The two models have no layer or node of the same name.")
    position, layer = search(layers or nodes)
    if layer is None or not layers:
        return layer, layer.name if layer else None
    order = {name: number for number, (name, _, _) in enumerate(nodes)}
    first = order.get(node_name(layers[position - 1][1]), -1) if position else -1
    last = order.get(node_name(layers[position][1]), -1)
    node = search(nodes[first + 1 : last + 1])[1]
    return layer, node.name if node else None


def _computed(function: Function) -> list[str]:
    """The first tensor of each node between the function's inputs and outputs that can be fetched."""
    fed = {node_name(name) for spec in function.inputs.values() for name in spec.names}
    results = [name for spec in function.outputs.values() for name in spec.names]
    flow = DataFlow(function.origin.compiler.model.meta_graph, results, fed)
    return [step.name for step in flow.steps if step.is_fed and not step.frames and step.name not in fed]


def _layers(function: Function) -> list[LayerRow]:
    computed = set(_computed(function))
    return [
        row
        for row in layers_of(function).rows
        if row.tensors and computed >= set(map(node_name, row.tensors))
    ]


def _paired_layers(a: Function, b: Function) -> list[Pair]:
    """By position if the two are built alike, since Keras numbers its layers anew each time. Else by name."""
    rows, others = _layers(a), _layers(b)
    if [row.parameters for row in rows] == [row.parameters for row in others] and (
        {row.name for row in rows} != {row.name for row in others}
    ):
        matched = list(zip(rows, others, strict=True))
    else:
        by_name = {row.name: row for row in others}
        matched = [(row, by_name[row.name]) for row in rows if row.name in by_name]
    return [
        (row.name, *pair) for row, other in matched for pair in zip(row.tensors, other.tensors, strict=False)
    ]


def _paired_nodes(a: Function, b: Function) -> list[Pair]:
    others = set(_computed(b))
    return [(name, f"{name}:0", f"{name}:0") for name in _computed(a) if name in others]


def _fetch(function: Function, feeds: Arrays, tensors: tuple[str, ...]) -> list[Array | None]:
    """None for a list or a resource."""
    compiler, settings, entry = function.origin.compiler, function.origin.settings, function._entry
    fed = [name for spec in entry.inputs.values() for name in spec.names]
    entry = replace(entry, emit=graph_emitter(compiler.model, compiler.importer, fed, tensors, []))
    arrays = [
        as_tensor(array, dtype)[0] for array, (dtype, _) in zip(feeds.values(), entry.parameters, strict=True)
    ]
    with state_kept(function):
        lowered = function._lowered_for(arrays, entry)
        is_opaque = [value.dtype.kind == "opaque" for value in lowered.block.outputs]
        if settings.int8 and not apply_recipe(lowered, settings.int8):
            settings = replace(settings, int8=None)
        results = prepare(lowered.block, settings)(*arrays)
    return [None if opaque else array for array, opaque in zip(results, is_opaque, strict=True)]
