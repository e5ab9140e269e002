"""The one loop that calls each layer's function, and carries masks and dtypes between them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from tfthaw import dtypes
from tfthaw.builder.graph import Builder
from tfthaw.builder.tensors import Tensor, Variable
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, InputError, LimitError, UnsupportedError
from tfthaw.formats.keras.layers import INPUT, MODEL, Call, Layer, Ref, Writer, leaves, mapped, refs
from tfthaw.formats.keras.roles import conditions, is_trained
from tfthaw.keras import registry
from tfthaw.keras.context import Activation, Context
from tfthaw.keras.layers.activations import ACTIVATIONS
from tfthaw.keras.old_weights import in_todays_form
from tfthaw.keras.registry import BuiltIn
from tfthaw.keras.shaping import channels_first, channels_last

CustomLayer = Callable[[Any, dict[str, Any], list[Tensor]], Any]

MAX_LAYER_CALLS = 100_000
_POLICIES = {dtype.name: dtype for dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)}


class Obstacle(NamedTuple):
    layer: Layer
    reason: str
    custom_name: str | None = None  # the key in `custom_layers` that would remove it


class _BlockedError(Exception):
    """A layer cannot be built. The network has noted why."""


def custom_function(layer: Layer, custom_layers: Mapping[str, CustomLayer]) -> CustomLayer | None:
    names = (layer.name, layer.class_name, layer.class_name.rpartition(">")[2])
    return next((custom_layers[name] for name in names if name in custom_layers), None)


def is_built_in(layer: Layer, custom_layers: Mapping[str, CustomLayer]) -> bool:
    if layer.is_foreign or custom_function(layer, custom_layers):
        return False
    return layer.kind in (MODEL, INPUT) or registry.find(layer.kind) is not None


class Network:
    def __init__(
        self, writer: Writer, arrays: Mapping[str, Array], custom_layers: Mapping[str, CustomLayer]
    ) -> None:
        self.graph, self.writer, self.arrays = Builder(), writer, arrays
        self.masks: dict[Tensor, Tensor] = {}
        self.obstacles: dict[Layer, Obstacle] = {}
        self.results: dict[Layer, list[Tensor]] = {}  # of each layer's first call
        self.variables: dict[str, Variable] = {}
        self._custom_layers = custom_layers
        self._call_count = 0

    def add_variables(self, layer: Layer, is_trainable: bool = True) -> None:
        for role, name in layer.weights.items():
            if name not in self.variables and role != "vocabulary":
                trainable = is_trainable and is_trained(layer, role) and self.arrays[name].dtype.kind == "f"
                self.variables[name] = self.graph.variable(name, self.arrays[name], trainable=trainable)
        for part in layer.parts.values():
            self.add_variables(part, is_trainable and layer.trainable)

    def note_foreign_layers(self, layer: Layer) -> None:
        """All of them are named, also those behind one that cannot be built."""
        if custom_function(layer, self._custom_layers):
            return
        if not is_built_in(layer, self._custom_layers):
            reason, key = "its code is not in the file", layer.class_name
            if layer.kind == "Lambda":
                reason, key = "its code is Python bytecode, which is never loaded", layer.name
            elif layer.kind.startswith("tf."):
                reason, key = f"the function {layer.kind} is not implemented", layer.name
            self.obstacles[layer] = Obstacle(layer, reason, key)
        elif layer.problem:
            self.obstacles[layer] = Obstacle(layer, layer.problem, layer.class_name)
        else:
            for part in layer.parts.values():
                self.note_foreign_layers(part)

    def run(self, model: Layer, inputs: list[Tensor]) -> Any:
        """The model's outputs, with None for each that cannot be built."""
        starts = refs(model.inputs)
        if len(starts) != len(inputs):
            raise InputError(f"it takes {len(starts)} inputs, not {len(inputs)}")
        made: dict[tuple[str, int], list[Any] | None] = {
            (ref.layer, 0): [x] for ref, x in zip(starts, inputs, strict=True)
        }
        for name, number in _call_order(model):
            layer = model.parts[name]
            if (name, number) not in made:
                if not layer.calls:
                    raise FormatError(f"the model {model.name!r} uses {layer!r}, which has no input")
                made[name, number] = self._call(layer, layer.calls[number], made)
            self.results.setdefault(layer, made[name, number] or [])
        return mapped(lambda ref: _resolved(ref, made), model.outputs)

    def _call(
        self, layer: Layer, call: Call, made: Mapping[tuple[str, int], list[Any] | None]
    ) -> list[Any] | None:
        if any(made[ref.layer, ref.call] is None for ref in refs(call)):
            return None
        try:
            outputs = leaves(self.apply(layer, Call(*mapped(lambda item: _resolved(item, made), call))))
        except _BlockedError:
            return None
        name = (
            f"{layer.name}/output" if layer in self.results else layer.name
        )  # by which `outputs=` reaches it
        names = [name, *(f"{name}/output_{position}" for position in range(1, len(outputs)))]
        return [self.masked(y, self.masks.get(y), name) for y, name in zip(outputs, names, strict=True)]

    def masked(self, y: Tensor, mask: Tensor | None, name: str = "Identity") -> Tensor:
        result = y.op("Identity", name=name)
        if mask is not None:
            self.masks[result] = mask
        return result

    def apply(self, layer: Layer, call: Call) -> Any:
        self._call_count += 1
        if self._call_count > MAX_LAYER_CALLS:
            raise LimitError(f"its models call more than {MAX_LAYER_CALLS:,} layers")
        if layer in self.obstacles:
            raise _BlockedError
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
        raise _BlockedError

    def _custom(self, layer: Layer, function: CustomLayer, call: Call) -> Any:
        weights = [self.variables[name].read() for name in layer.weights.values()]
        given = {
            key: value
            for key, value in call.kwargs.items()
            if key != "training" and leaves(value) != [None] * len(leaves(value))
        }
        if "mask" not in given and (mask := self._mask_of(call.args[:1] and call.args[0])) is not None:
            given["mask"] = mask
        config = copy.deepcopy(layer.config) | given
        outputs = function(call.args[0] if len(call.args) == 1 else call.args, config, weights)
        if not outputs_are_tensors(outputs):
            raise InputError(
                f"The function for the layer {layer!r} must return tensors, not {outputs!r:.80}."
            )
        return outputs

    def _built_in(self, layer: Layer, call: Call) -> Any:
        kwargs = {key: value for key, value in call.kwargs.items() if value is not None}
        if kwargs.pop("training", None):
            raise UnsupportedError("it is called with training=True")
        if layer.kind == MODEL:
            return self._nested(layer, call.args or [kwargs.pop("inputs")], kwargs.get("mask"))
        known = registry.find(layer.kind)
        assert known is not None
        dtype = self._dtype(layer, known, call)
        inner = dtypes.float32 if known.is_precise and dtype and dtype.itemsize < 4 else dtype
        mask = kwargs.pop("mask", None)
        if all(item is None for item in leaves(mask)) and call.args and self._gets_mask(call):
            mask = self._mask_of(call.args[0])
        args, kwargs = mapped(lambda x: self._cast(x, inner, known), (call.args, kwargs))
        settings = {key: value for key, value in layer.settings.items() if key not in conditions(layer)}
        is_turned = known.channels_last and settings.pop("data_format", None) == "channels_first"
        offered = {**settings, **self.weights(layer, inner), **kwargs}
        offered = self._keywords(layer, known, offered) | {
            "mask": mask,
            "context": Context(self, layer, inner),
        }
        keywords = {key: value for key, value in offered.items() if key in known.signature.parameters}
        if is_turned:
            args[0] = channels_last(args[0])
        try:
            known.signature.bind(*args, **keywords)
        except TypeError as error:
            raise UnsupportedError(
                f"it is not called or set up as Keras's {layer.kind} is: {error}"
            ) from None
        result = known.function(*args, **keywords)
        if is_turned and result.rank == args[0].rank:
            result = channels_first(result)
        if inner is not dtype:
            result = result.cast(dtype)
        return self.masked(result, mask) if self.writer.generation in known.passes_mask else result

    def _gets_mask(self, call: Call) -> bool:
        """Keras 3 passes on no mask to a layer that gets tensors in several arguments."""
        arguments = [*call.args, *call.kwargs.values()]
        with_tensors = sum(any(isinstance(leaf, Tensor) for leaf in leaves(item)) for item in arguments)
        return self.writer.generation < 3 or with_tensors == 1

    def _mask_of(self, given: Any) -> Any:
        masks = mapped(lambda x: self.masks.get(x) if isinstance(x, Tensor) else None, given)
        return None if all(mask is None for mask in leaves(masks)) else masks

    def _nested(self, model: Layer, args: list[Any], mask: Any) -> Any:
        inputs = leaves(args[0])
        masks = leaves(mask) if mask is not None else [None] * len(inputs)
        for position, (ref, x, given) in enumerate(zip(refs(model.inputs), inputs, masks, strict=False)):
            stated = model.parts[ref.layer].settings
            shape = stated.get("batch_shape") or x.dims
            if len(shape) == x.rank + 1 and shape[-1] == 1:  # Keras adds or drops a last axis of size 1
                x = x[..., None]
            elif len(shape) == x.rank - 1 and x.dims[-1] == 1:
                x = x[..., 0]
            x = (
                x.cast(stated.get("dtype") or x.dtype)
                if model.class_name != "Sequential" or self.writer.generation == 3
                else x
            )
            inputs[position] = self.masked(x, self.masks.get(inputs[position]) if given is None else given)
        outputs = self.run(model, inputs)
        if any(output is None for output in leaves(outputs)):
            raise _BlockedError
        return outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs

    def _dtype(self, layer: Layer, known: BuiltIn, call: Call) -> DType | None:
        stated = self.policy(layer)
        floats = (x.dtype for x in leaves(call) if isinstance(x, Tensor) and x.dtype.is_float)
        return (stated or next(floats, dtypes.float32)) if known.casts else None

    def policy(self, layer: Layer) -> DType | None:
        """The float dtype that a layer computes in, if it names one. Keras 1 and early 2 name its input's."""
        name = str(layer.settings.get("dtype") or "")
        if "_from_" in name:
            raise UnsupportedError(f"it is quantized, with the policy {name!r}")
        return _POLICIES.get(name.removeprefix("mixed_"))

    def _cast(self, x: Any, dtype: DType | None, known: BuiltIn) -> Any:
        if not isinstance(x, Tensor) or dtype in (None, x.dtype):
            return x
        is_cast = x.dtype.is_float or (known.casts_integers and x.dtype is not dtypes.string)
        return self.masked(x.cast(dtype), self.masks.get(x)) if is_cast and dtype else x

    def weights(self, layer: Layer, dtype: DType | None) -> dict[str, Tensor]:
        if layer in self.obstacles:
            raise _BlockedError
        values = {
            role: self.variables[name].read()
            for role, name in layer.weights.items()
            if name in self.variables
        }
        values = in_todays_form(layer, values, self.writer)
        return {role: x.cast(dtype) if dtype and x.dtype.is_float else x for role, x in values.items()}

    def _keywords(self, layer: Layer, known: BuiltIn, offered: dict[str, Any]) -> dict[str, Any]:
        parameters = known.signature.parameters
        for key, value in offered.items():
            if key not in parameters and not known.ignores(key, value):
                raise UnsupportedError(f"its setting {key}={value!r:.60} is not supported")
        activations = offered.keys() & parameters.keys() & {"activation", "recurrent_activation"}
        return offered | {key: self._activation(layer, offered[key]) for key in activations}

    def _activation(self, layer: Layer, given: Layer | str) -> Activation:
        if isinstance(given, Layer):
            self.note_foreign_layers(given)
            return lambda x: self.apply(given, Call([x], {}))
        if function := self._custom_layers.get(given) or self._custom_layers.get(given.rpartition(">")[2]):
            return lambda x: function(x, {}, [])
        if given not in ACTIVATIONS:
            self.obstacles[layer] = Obstacle(layer, f"its activation {given!r} is not in the file", given)
            raise _BlockedError
        return ACTIVATIONS[given]


def outputs_are_tensors(outputs: Any) -> bool:
    return bool(leaves(outputs)) and all(isinstance(y, Tensor) for y in leaves(outputs))


def _resolved(item: Any, made: Mapping[tuple[str, int], list[Any] | None]) -> Any:
    if not isinstance(item, Ref):
        return item
    outputs = made[item.layer, item.call]
    if outputs is not None and not 0 <= item.output < len(outputs):
        raise FormatError(f"the layer {item.layer!r} has no output {item.output}")
    return outputs and outputs[item.output]


def _call_order(model: Layer) -> list[tuple[str, int]]:
    """The calls that the outputs need, each after those that it takes tensors from."""
    needs: dict[tuple[str, int], list[tuple[str, int]]] = {}
    waiting = [(ref.layer, ref.call) for ref in refs([model.inputs, model.outputs])]
    for name, number in waiting:
        if (name, number) not in needs:
            calls = model.parts[name].calls
            needs[name, number] = [(ref.layer, ref.call) for ref in refs(calls[number : number + 1])]
            waiting += needs[name, number]
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise FormatError(f"its layers form a cycle through {error.args[1][0][0]!r}") from None
