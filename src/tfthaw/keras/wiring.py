"""The order of a model's calls, and the tensors that join them."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tfthaw.errors import FormatError
from tfthaw.formats.keras.layers import MODEL, Layer, Ref, refs

# The outputs of each call so far, by its layer's name and its number. None stands for those not built.
Made = Mapping[tuple[str, int], list[Any] | None]


def resolved(item: Any, made: Made) -> Any:
    if not isinstance(item, Ref):
        return item
    outputs = made[item.layer, item.call]
    if outputs is not None and not 0 <= item.output < len(outputs):
        raise FormatError(f"the layer {item.layer!r} has no output {item.output}")
    return outputs and outputs[item.output]


def call_order(model: Layer) -> list[tuple[str, int]]:
    """The calls that the outputs need, in Keras's order: the farthest from the outputs first."""
    needs: dict[tuple[str, int], list[tuple[str, int]]] = {}
    waiting = [(ref.layer, ref.call) for ref in refs([model.inputs, model.outputs])]
    for name, number in waiting:
        if (name, number) not in needs:
            calls = model.parts[name].calls
            needs[name, number] = [(ref.layer, ref.call) for ref in refs(calls[number : number + 1])]
            waiting += needs[name, number]
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise FormatError(f"its layers form a cycle through {error.args[1][0][0]!r}") from None
    depths = dict.fromkeys(order, 0)
    for call in reversed(order):
        for needed in needs[call]:
            depths[needed] = max(depths[needed], depths[call] + 1)
    positions = {name: position for position, name in enumerate(model.parts)}
    return sorted(order, key=lambda call: (-depths[call], positions[call[0]], call[1]))


def needed_parts(layer: Layer) -> list[Layer]:
    """A model may have further layers, which compute losses and metrics for training."""
    names = {name for name, _ in call_order(layer)} if layer.kind == MODEL else layer.parts.keys()
    return [part for name, part in layer.parts.items() if name in names]
