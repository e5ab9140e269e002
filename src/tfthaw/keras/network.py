"""The one loop that calls each layer's function, and carries masks between them."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from tfthaw.builder.graph import Builder
from tfthaw.builder.tensors import Tensor, Variable
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, InputError, UnsupportedError
from tfthaw.formats.keras.layers import MODEL, Call, Layer, Writer, leaves, mapped, refs
from tfthaw.formats.keras.roles import is_trained
from tfthaw.keras import registry
from tfthaw.keras.built_in import call_built_in, require_same_in_training
from tfthaw.keras.context import Activation
from tfthaw.keras.custom import BlockedError, CustomLayer, Obstacle, custom_function, foreign_layers
from tfthaw.keras.layers.activations import ACTIVATIONS
from tfthaw.keras.old_weights import in_todays_form
from tfthaw.keras.wiring import Made, call_order, resolved


class Network:
    def __init__(
        self, writer: Writer, arrays: Mapping[str, Array], custom_layers: Mapping[str, CustomLayer]
    ) -> None:
        self.graph, self.writer, self.arrays = Builder(), writer, arrays
        self.masks: dict[Tensor, Tensor] = {}
        self.obstacles: dict[Layer, Obstacle] = {}
        self.results: dict[Layer, list[Tensor]] = {}  # of each layer's first call
        self.variables: dict[str, Variable] = {}
        self.states: dict[Layer, list[Variable]] = {}  # of stateful layers
        self._custom_layers = custom_layers

    def add_variables(self, layer: Layer, is_trainable: bool = True) -> None:
        for role, name in layer.weights.items():
            if name not in self.variables and role != "vocabulary":
                trainable = is_trainable and is_trained(layer, role) and self.arrays[name].dtype.kind == "f"
                self.variables[name] = self.graph.variable(name, self.arrays[name], trainable=trainable)
        for part in layer.parts.values():
            self.add_variables(part, is_trainable and layer.trainable)

    def note_foreign_layers(self, layer: Layer) -> None:
        self.obstacles |= {item.layer: item for item in foreign_layers(layer, self._custom_layers)}

    def run(self, model: Layer, inputs: list[Tensor]) -> Any:
        """The model's outputs, with None for each that cannot be built."""
        starts = refs(model.inputs)
        if len(starts) != len(inputs):
            raise InputError(f"it takes {len(starts)} inputs, not {len(inputs)}")
        made: dict[tuple[str, int], list[Any] | None] = {
            (ref.layer, 0): [x] for ref, x in zip(starts, inputs, strict=True)
        }
        for name, number in call_order(model):
            layer = model.parts[name]
            if (name, number) not in made:
                if not layer.calls:
                    raise FormatError(f"the model {model.name!r} uses {layer!r}, which has no input")
                made[name, number] = self._outputs(layer, layer.calls[number], made)
            self.results.setdefault(layer, made[name, number] or [])
        return mapped(lambda ref: resolved(ref, made), model.outputs)

    def _outputs(self, layer: Layer, call: Call, made: Made) -> list[Any] | None:
        """The first call's first output is a node with the layer's name, by which `outputs=` reaches it."""
        if any(made[ref.layer, ref.call] is None for ref in refs(call)):
            return None
        try:
            outputs = leaves(self.apply(layer, Call(*mapped(lambda item: resolved(item, made), call))))
        except BlockedError:
            return None
        name = f"{layer.name}/output" if layer in self.results else layer.name
        names = [name, *(f"{name}/output_{position}" for position in range(1, len(outputs)))]
        return [self.masked(y, self.masks.get(y), name) for y, name in zip(outputs, names, strict=True)]

    def masked(self, y: Tensor, mask: Tensor | None, name: str = "Identity") -> Tensor:
        result = y.op("Identity", name=name)
        if mask is not None:
            self.masks[result] = mask
        return result

    def masks_of(self, given: Any) -> Any:
        """In the structure of `given`, or None if no tensor in it has one."""
        masks = mapped(lambda x: self.masks.get(x) if isinstance(x, Tensor) else None, given)
        return None if all(mask is None for mask in leaves(masks)) else masks

    def apply(self, layer: Layer, call: Call) -> Any:
        if layer in self.obstacles:
            raise BlockedError
        with self.graph.name_scope(layer.name):
            if function := custom_function(layer, self._custom_layers):
                return self._custom(layer, function, call)
            try:
                return self._built_in(layer, call)
            except (InputError, UnsupportedError) as error:
                reason = str(error)
            except (TypeError, ValueError, LookupError, ArithmeticError) as error:
                reason = f"either its settings are invalid or tfthaw has a bug here: {error!r}"
        self.obstacles.setdefault(layer, Obstacle(layer, reason))
        raise BlockedError

    def _custom(self, layer: Layer, function: CustomLayer, call: Call) -> Any:
        weights = [self.variables[name].read() for name in layer.weights.values()]
        given = {
            key: value
            for key, value in call.kwargs.items()
            if key != "training" and any(leaf is not None for leaf in leaves(value))
        }
        if "mask" not in given and (mask := self.masks_of(call.args[:1] and call.args[0])) is not None:
            given["mask"] = mask
        config = copy.deepcopy(layer.config) | given
        outputs = function(call.args[0] if len(call.args) == 1 else call.args, config, weights)
        if not leaves(outputs) or not all(isinstance(y, Tensor) for y in leaves(outputs)):
            raise InputError(
                f"The function for the layer {layer!r} must return tensors, not {outputs!r:.80}."
            )
        return outputs

    def _built_in(self, layer: Layer, call: Call) -> Any:
        kwargs = {key: value for key, value in call.kwargs.items() if value is not None}
        if self.writer.generation == 3 and self.writer.is_before(3, 16):  # `predict` overrules it
            kwargs.pop("training", None)
        args = call.args or ([kwargs.pop("inputs")] if "inputs" in kwargs else [])
        if layer.kind != MODEL:
            known = registry.find(layer.kind)
            assert known is not None
            return call_built_in(self, layer, known, Call(args, kwargs))
        if kwargs.get("training"):
            require_same_in_training(layer)
        return self._nested(layer, args[0], kwargs.get("mask"))

    def _nested(self, model: Layer, given: Any, mask: Any) -> Any:
        starts = refs(model.inputs)
        if isinstance(given, dict) and not isinstance(model.inputs, dict):  # by the names of its inputs
            given, mask = ([item[ref.layer] for ref in starts] if item else None for item in (given, mask))
        inputs = leaves(given)
        masks = leaves(mask) if mask is not None else [None] * len(inputs)
        for position, (ref, x, own) in enumerate(zip(starts, inputs, masks, strict=False)):
            stated = model.parts[ref.layer].settings
            y = _with_rank_of(x, stated.get("batch_shape") or x.dims)
            if model.class_name != "Sequential" or self.writer.generation == 3:
                y = y.cast(stated.get("dtype") or y.dtype)
            inputs[position] = self.masked(y, self.masks.get(x) if own is None else own)
        outputs = self.run(model, inputs)
        if any(output is None for output in leaves(outputs)):
            raise BlockedError
        return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs

    def weights(self, layer: Layer, dtype: DType | None) -> dict[str, Tensor]:
        if layer in self.obstacles:
            raise BlockedError
        names = {role: name for role, name in layer.weights.items() if name in self.variables}
        stored = {role: self.variables[name].read() for role, name in names.items()}
        values = in_todays_form(layer, stored, self.writer)
        return {role: x.cast(dtype) if dtype and x.dtype.is_float else x for role, x in values.items()}

    def activation(self, layer: Layer, given: Layer | str) -> Activation:
        if isinstance(given, Layer):
            self.note_foreign_layers(given)
            return lambda x: self.apply(given, Call([x], {}))
        if function := self._custom_layers.get(given) or self._custom_layers.get(given.rpartition(">")[2]):
            return lambda x: function(x, {}, [])
        if given not in ACTIVATIONS:
            self.obstacles[layer] = Obstacle(layer, f"its activation {given!r} is not in the file", given)
            raise BlockedError
        return ACTIVATIONS[given]


def _with_rank_of(x: Tensor, shape: Any) -> Tensor:
    """A model adds or drops a last axis of size 1, where its input then fits."""
    if len(shape) == x.rank + 1 and shape[-1] == 1:
        return x[..., None]
    return x[..., 0] if len(shape) == x.rank - 1 and x.dims[-1] == 1 else x
