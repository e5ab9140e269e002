"""Reads a model's JSON into layers and the calls that join them. Nothing that it names is imported."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from tfthaw.errors import FormatError, LimitError
from tfthaw.formats.keras.layers import INPUT, MODEL, Call, Layer, Ref, Writer, mapped, refs
from tfthaw.formats.keras.spellings import settle, settle_orderings

MAX_MODEL_NESTING = 32

_MODEL_CLASSES = ("Model", "Functional", "Sequential")
_KERAS_MODULE = re.compile(r"(tensorflow\.python\.|tf_)?keras(\.|$)")
_REGISTERED_BY_KERAS = "Custom>CustomScaleLayer"  # of InceptionResNetV2, under a name like a user's
_NESTED = ("layer", "backward_layer", "cell")
_CONTAINERS = {"StackedRNNCells": "cells", "Pipeline": "layers"}
# Layers that Keras 3 saves without `trainable`, as it does all ops.
_BARE_LAYERS = re.compile(r"InputLayer|Discretization|HashedCrossing|Pipeline|SpatialDropout[123]D")


def find_writer(config: Any, version: str | None, backend: str | None) -> Writer:
    """An architecture file may not say who wrote it. Its keys then tell the generation."""
    if version and (numbers := re.match(r"(\d+)\.(\d+)", version)):
        release = (int(numbers[1]), int(numbers[2]))
        return Writer(release, backend or "tensorflow", version.endswith("tf") or release >= (2, 4))
    keys, waiting, notes_defaults = set[str](), [config], False
    for item in waiting:
        if isinstance(item, dict):
            keys.update(item)
            notes_defaults |= item.get("training") is False
        waiting += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    if keys & {"init", "input_dtype", "border_mode"}:
        return Writer((1,), backend or "tensorflow")
    if "batch_shape" not in keys:
        return Writer((2,), backend or "tensorflow", True)
    # Up to 3.15, each call notes training=False. Initializers have `input_axes` from that release.
    is_latest = {"inbound_nodes", "input_axes"} <= keys and not notes_defaults
    return Writer((3, 16 if is_latest else 15), backend or "tensorflow", True)


def read_architecture(entry: Any, writer: Writer) -> Layer:
    if isinstance(entry, dict) and "class_name" not in entry and "layers" in entry:
        raise FormatError("it is from Keras 0.3 or earlier. Load it in Keras 1.0, and save it again")
    model = _layer(plain(entry), writer, 0, "model")
    if writer.generation == 1:
        settle_orderings(model)
    if not any(layer.settings.get("stateful") for layer in model.walk()):
        _free_batch_size(model)
    return model


def _free_batch_size(model: Layer) -> None:
    """Keras takes a batch of any size. The one in a file is often just that of the first batch it saw."""
    for layer in model.parts.values():
        if layer.kind == INPUT and (shape := layer.settings.get("batch_shape")):
            layer.settings["batch_shape"] = [None, *shape[1:]]


def plain(item: Any) -> Any:
    """Keras's JSON wrappers for tuples, arrays, slices and tensors, as Python values."""
    if isinstance(item, list):
        return [plain(element) for element in item]
    if not isinstance(item, dict):
        return item
    config: Any = item.get("config")
    match item.get("class_name"):
        case "__keras_tensor__":
            return _ref(config["keras_history"])
        case "__tuple__" | "TensorShape":
            return tuple(plain(item["items"] if "items" in item else config["value"]))
        case "__tensor__" | "__numpy__":
            return config["value"]
        case "__bytes__":
            return config["value"].encode()
        case "__slice__":
            return slice(*(plain(config[part]) for part in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
    return {key: plain(value) for key, value in item.items()}


def _layer(entry: dict[str, Any], writer: Writer, depth: int, default_name: str) -> Layer:
    if depth > MAX_MODEL_NESTING:
        raise LimitError(f"its layers are nested more than {MAX_MODEL_NESTING} deep")
    class_name, config, module = str(entry["class_name"]), entry.get("config", {}), entry.get("module")
    if isinstance(config, list):  # a Sequential up to Keras 2.2.2
        config = {"layers": config}
    settings = dict(config)
    own_name = settings.pop("name", None)
    name = str(entry.get("name") or own_name or default_name)
    layer = Layer(class_name.rpartition(">")[2], name, settings, class_name, config)
    layer.trainable = bool(settings.pop("trainable", True))
    is_registered = ">" in class_name and class_name != _REGISTERED_BY_KERAS
    layer.is_foreign = is_registered or ("module" in entry and not _KERAS_MODULE.match(module or ""))
    if class_name in _MODEL_CLASSES or {"layers", "input_layers", "output_layers"} <= settings.keys():
        layer.kind, layer.is_foreign = MODEL, False  # a subclass that lists its layers is only those
        (_wire_functional if "input_layers" in settings else _wire_sequential)(layer, writer, depth)
        return layer
    is_bare = writer.generation == 3 and "trainable" not in config and not _BARE_LAYERS.fullmatch(class_name)
    if ".ops." in f"{module}." or (is_bare and "module" not in entry and "inbound_nodes" in entry):
        layer.kind = f"ops.{layer.kind}"
        return layer
    nested = {key: settings[key] for key in _NESTED if _is_entry(settings.get(key))}
    if container := _CONTAINERS.get(layer.kind):
        nested = {f"{container}/{n}": item for n, item in enumerate(settings.pop(container))}
    for key, item in nested.items():
        settings.pop(key, None)
        layer.parts[key] = _layer(item, writer, depth + 1, key)
    if _is_entry(settings.get("activation")) and isinstance(settings["activation"]["config"], dict):
        settings["activation"] = _layer(settings["activation"], writer, depth + 1, "activation")
    settle(layer, writer)
    return layer


def _is_entry(item: Any) -> bool:
    return isinstance(item, dict) and {"class_name", "config"} <= item.keys()


def _add(model: Layer, layer: Layer) -> Layer:
    if model.parts.setdefault(layer.name, layer) is not layer:
        raise FormatError(f"the model {model.name!r} has two layers named {layer.name!r}")
    return layer


def _wire_sequential(model: Layer, writer: Writer, depth: int) -> None:
    model.inputs = []
    model.outputs = _chain(model, model.settings, writer, depth)


def _chain(model: Layer, config: dict[str, Any], writer: Writer, depth: int) -> Ref:
    """Add a Sequential's layers to the model, each called on the one before."""
    last: Any = None
    for position, entry in enumerate(config["layers"]):
        layer = _layer(entry, writer, depth + 1, f"layer_{position}")
        if branches := layer.settings.pop("layers", None) if entry["class_name"] == "Merge" else None:
            last = [_chain(model, {"layers": branch["config"]}, writer, depth + 1) for branch in branches]
        if last is None:
            first = layer if layer.kind == INPUT else _add(model, _implied_input(layer, config, writer))
            model.inputs.append(last := Ref(first.name, 0, 0))
        if layer.name in model.parts and layer.config == model.parts[layer.name].config:
            layer = model.parts[layer.name]  # added twice
        if _add(model, layer).kind != INPUT:
            layer.calls.append(Call([last], {}))
            last = Ref(layer.name, len(layer.calls) - 1, 0)
    if last is None:
        raise FormatError(f"the model {model.name!r} has no layers")
    return last  # type: ignore[no-any-return]


def _implied_input(first: Layer, config: dict[str, Any], writer: Writer) -> Layer:
    """Without an InputLayer, the shape is on the first layer, or else the Sequential may have noted it."""
    stating = [layer.settings for layer in first.walk() if layer.settings.get("batch_shape")]
    stated = stating[0] if stating else {}
    shape = stated.get("batch_shape") or config.get("build_input_shape") or _usual_shape(first)
    dtype = stated.get("input_dtype") or str(stated.get("dtype") or "float32")
    name = "input_layer" if writer.generation == 3 else f"{first.name}_input"
    settings = {"batch_shape": shape, "dtype": "float32" if dtype.startswith("mixed") else dtype}
    return Layer(INPUT, name, settings, INPUT)


def _usual_shape(first: Layer) -> list[None]:
    """For a model that was saved before its first call. An input of another rank is then refused."""
    axes = [int(layer.kind[-2]) for layer in first.walk() if re.search(r"[123]D$", layer.kind)]
    is_sequence = first.kind in ("RNN", "Bidirectional", "TimeDistributed", "Masking")
    return [None] * (2 + sum(axes) + is_sequence)


def _wire_functional(model: Layer, writer: Writer, depth: int) -> None:
    entries = model.settings["layers"]
    layers = [_add(model, _layer(entry, writer, depth + 1, "layer")) for entry in entries]
    for layer, entry in zip(layers, entries, strict=True):
        layer.calls = [_call(node) for node in entry.get("inbound_nodes") or ()]
    model.inputs, model.outputs = (_tensors(model.settings[key]) for key in ("input_layers", "output_layers"))
    if writer.generation == 3:  # it counts a nested model's own definition as a call here, but not elsewhere
        is_nested = {layer.name: layer.kind == MODEL and layer.class_name != "Sequential" for layer in layers}
        model.outputs = mapped(lambda ref: replace(ref, call=ref.call - is_nested[ref.layer]), model.outputs)
    _renumber_calls(model, writer)


def _renumber_calls(model: Layer, writer: Writer) -> None:
    """Count each layer's calls from 0. Keras 1 and 2 begin a nested model's at 1, if it has an input."""
    used: defaultdict[str, list[int]] = defaultdict(list)
    for ref in refs([model.outputs, [layer.calls for layer in model.parts.values()]]):
        if ref.layer not in model.parts:
            raise FormatError(
                f"the model {model.name!r} refers to a layer {ref.layer!r} that it does not have"
            )
        used[ref.layer].append(ref.call)
    first = {name: min(calls) for name, calls in used.items()}

    def renumbered(ref: Any) -> Any:
        if not isinstance(ref, Ref):
            return ref
        layer = model.parts[ref.layer]
        if len(layer.calls) <= 1:
            return replace(ref, call=0)
        call = ref.call - (writer.generation < 3 and layer.kind == MODEL and first[ref.layer] > 0)
        if not 0 <= call < len(layer.calls):
            raise FormatError(f"the model {model.name!r} refers to a call of {layer!r} that it does not make")
        return replace(ref, call=call)

    model.outputs = mapped(renumbered, model.outputs)
    for layer in model.parts.values():
        layer.calls = [Call(*mapped(renumbered, call)) for call in layer.calls]


def _ref(triple: Any) -> Ref:
    return Ref(str(triple[0]), int(triple[1]), int(triple[2]))


def _is_tensor(item: Any) -> bool:
    """Before Keras 3, a tensor is a list: its layer, call and output, and in a call the keyword arguments."""
    if not isinstance(item, list | tuple) or len(item) not in (3, 4) or not isinstance(item[0], str):
        return False
    return isinstance(item[1], int) and (item[0] == "_CONSTANT_VALUE" or isinstance(item[2], int))


def _tensors(item: Any, kwargs: dict[str, Any] | None = None) -> Any:
    if _is_tensor(item):
        if kwargs is not None and len(item) == 4:
            kwargs.update(_tensors(item[3]))
        return item[2] if item[0] == "_CONSTANT_VALUE" else _ref(item)
    if isinstance(item, dict):
        return {key: _tensors(value, kwargs) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(_tensors(value, kwargs) for value in item)
    return item


def _call(node: Any) -> Call:
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        return Call(list(node["args"]), dict(node["kwargs"]))
    kwargs: dict[str, Any] = {}
    given = _tensors(node, kwargs)
    return Call([given[0] if isinstance(given, list) and len(given) == 1 else given], kwargs)
