"""From a Keras or TensorFlow.js file to a meta graph with variables, like any other model's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import Array
from tfthaw.errors import FormatError, InputError, LimitError, TfthawError, UnsupportedError
from tfthaw.formats.checkpoint import load_checkpoint
from tfthaw.formats.keras.architecture import find_writer, read_architecture
from tfthaw.formats.keras.files import KerasFile, naming, parsing_json, read_keras_file
from tfthaw.formats.keras.layers import INPUT, MODEL, Layer, leaves, refs
from tfthaw.formats.keras.origin import LayerRow, NoArchitectureError, Origin
from tfthaw.formats.keras.weights import StoredWeights, assign_weights
from tfthaw.formats.model_files import ModelFile, built_file
from tfthaw.formats.paths.contents import identify
from tfthaw.formats.paths.kinds import KERAS_KINDS
from tfthaw.formats.storage import PathLike
from tfthaw.keras.custom import CustomLayer, Obstacle, is_built_in
from tfthaw.keras.network import Network

MAX_LAYER_CALLS = 100_000
_UNBUILT = "(not built)"  # stands in for the outputs behind a layer that cannot be built


def read_keras_model(
    path: Path, found: KerasFile, checkpoint: PathLike | None, custom_layers: Mapping[str, CustomLayer]
) -> ModelFile:
    if found.graph is not None:
        if checkpoint is not None:
            raise InputError(
                f"{path} is a TensorFlow.js graph, whose weights are constants. Give no checkpoint."
            )
        return replace(
            built_file(found.graph, {}, {}, path), origin=Origin(found.container, files=found.files)
        )
    if found.architecture is None:
        raise NoArchitectureError(
            f"{path} holds Keras weights, but no architecture, so it cannot run. Save that with "
            f"model.to_json(), and give both: tfthaw.load('model.json', checkpoint={path.name!r}), or "
            "model.json with --checkpoint on the command line."
        )
    weights = found.weights if checkpoint is None else _read_weights(checkpoint)
    with naming(path):
        return _build(found, weights, custom_layers, path)


def _read_weights(checkpoint: PathLike) -> StoredWeights:
    contents = identify(checkpoint)
    kind, path, _ = contents.weights
    weights = read_keras_file(kind, path).weights if kind in KERAS_KINDS else None
    return weights or StoredWeights(load_checkpoint(contents))


def _build(
    found: KerasFile, weights: StoredWeights | None, custom_layers: Mapping[str, CustomLayer], path: Path
) -> ModelFile:
    with parsing_json():
        writer = find_writer(
            found.architecture, found.version, (weights and weights.backend) or found.backend
        )
        model = read_architecture(found.architecture, writer)
        "".join([*_keys(model.inputs), *_keys(model.outputs)]).encode()  # JSON can spell half a character
    if _call_count(model) > MAX_LAYER_CALLS:
        raise LimitError(f"its models call more than {MAX_LAYER_CALLS:,} layers")
    arrays: dict[str, Array] = {}
    if weights is not None:
        keys = assign_weights(model, weights, writer, partial(is_built_in, custom_layers=custom_layers))
        arrays = {name: weights.arrays[key] for name, key in keys.items()}
    network = Network(writer, arrays, custom_layers)
    network.add_variables(model)
    network.note_foreign_layers(model)
    incomplete: TfthawError | None = None
    if model.kind == MODEL:
        _add_signature(network, model)
    if model.kind != MODEL:
        incomplete = UnsupportedError(
            f"{path} is a model of the class {model.class_name!r}, whose code is not in the file and "
            "which lists no layers. Export it from Keras as a SavedModel, with model.export(FOLDER)."
        )
    elif weights is None and network.obstacles:
        incomplete = InputError(
            f"{path} is an architecture without weights. Give their file as `checkpoint=` or --checkpoint."
        )
    elif network.obstacles:
        incomplete = _refusal(path, list(network.obstacles.values()))
    writer_name = f"Keras {found.version or writer.generation}" + " on Theano" * (writer.backend == "theano")
    rows = [_row(layer, network) for layer in (model.parts.values() if model.kind == MODEL else [model])]
    lambdas = [layer.name for layer in model.walk() if layer.kind == "Lambda"]
    origin = Origin(found.container, writer_name, rows, lambdas, incomplete, found.files)
    file = replace(network.graph.model_file(path), origin=origin)
    for signature in file.select().signature_def.values():
        signature.inputs.pop(_UNBUILT, None)
    return file


def _call_count(layer: Layer) -> int:
    return 1 + sum(max(len(part.calls), 1) * _call_count(part) for part in layer.parts.values())


def _add_signature(network: Network, model: Layer) -> None:
    graph, inputs = network.graph, {}
    for key, ref in zip(_keys(model.inputs), refs(model.inputs), strict=True):
        layer = model.parts.get(ref.layer, model)
        settings = layer.settings
        if layer.kind != INPUT:
            raise FormatError(f"its input {ref.layer!r} is not an InputLayer")
        with parsing_json():
            inputs[key] = graph.input(
                layer.name,
                settings.get("input_dtype") or settings.get("dtype") or "float32",
                settings.get("batch_shape"),
            )
        if settings.get("sparse") or settings.get("ragged"):
            network.obstacles[layer] = Obstacle(layer, "sparse and ragged inputs are not supported")
    outputs = dict(zip(_keys(model.outputs), leaves(network.run(model, list(inputs.values()))), strict=True))
    if any(y is None for y in outputs.values()):  # the model shows, but does not run
        inputs[_UNBUILT] = graph.input(_UNBUILT, "float32")
    graph.signature({key: inputs[_UNBUILT] if y is None else y for key, y in outputs.items()}, inputs)


def _keys(ends: Any) -> list[str]:
    """A dict's keys, or else the layers' names. Keras numbers the further outputs of one layer."""
    if isinstance(ends, dict) and len(ends) == len(refs(ends)):
        return sorted(ends)
    keys: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for ref in refs(ends):
        key = ref.layer
        while key in keys:
            counts[ref.layer] += 1
            key = f"{ref.layer}_{counts[ref.layer]}"
        keys[key] = None
    return list(keys)


def _row(layer: Layer, network: Network) -> LayerRow:
    names = {name for part in layer.walk() for name in part.weights.values()}
    outputs = [y for y in network.results.get(layer, ()) if isinstance(y, Tensor)]
    count = sum(network.arrays[name].size for name in names)
    return LayerRow(
        layer.name, layer.class_name, [y.shape for y in outputs], count, [y.name for y in outputs]
    )


def _refusal(path: Path, obstacles: list[Obstacle]) -> UnsupportedError:
    lines = [
        f"{path} cannot run, because of these layers:",
        *(f"{item.layer!r}: {item.reason}" for item in obstacles),
    ]
    if names := list(dict.fromkeys(item.custom_name for item in obstacles if item.custom_name)):
        functions = ", ".join(f"{name!r}: my_layer" for name in names[:3]) + ", ..." * (len(names) > 3)
        lines += [
            "Write each as a function of its inputs, config and weights, with GraphBuilder's ops:",
            "  def my_layer(inputs, config, weights):",
            "      return (inputs @ weights[0]).op('Relu')",
            f"  tfthaw.load({path.name!r}, custom_layers={{{functions}}})",
            "For a command, define `custom_layers` in a Python file, and give --custom-layers FILE.",
        ]
    return UnsupportedError("\n  ".join(lines))
