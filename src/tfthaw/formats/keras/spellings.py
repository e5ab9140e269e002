"""Settles what Keras's generations spell differently, or mean differently by one spelling."""

from __future__ import annotations

import copy
import re
from typing import Any

from tfthaw.formats.keras.layers import Layer, Writer, leaves

_CLASS_PATTERNS = (
    (r"^Atrous", ""),
    (r"^Deconvolution2D$", "Conv2DTranspose"),
    (r"Convolution(?=\dD)", "Conv"),
    (r"AvgPool(?=\dD)", "AveragePooling"),
    (r"MaxPool(?=\dD)", "MaxPooling"),
    (r"(?<=Normalization)V[12]$", ""),
    (r"^Unified", ""),
    (r"^TimeDistributedDense$", "Dense"),
    (r"^GroupQueryAttention$", "GroupedQueryAttention"),
)
# Of `compat.v1`, only the functions that mean the same as today's, which Keras lists under those names.
_TENSORFLOW_MODULES = (
    r"^(math|nn|linalg|image|__operators__)\.|^compat\.v1\.(nn\.|math\.)?(?=(shape|size|transpose|squeeze|gather|"
    r"gather_nd|pad|floor_div|scalar_mul|zeros_like|ones_like|depth_to_space|space_to_depth|norm)$)"
)
_KEYS = {"batch_input_shape": "batch_shape"}
# Of the preprocessing layers in tf.keras 2.1 to 2.5.
_EARLY_KEYS = {
    "CategoryEncoding": {"max_tokens": "num_tokens"},
    "Discretization": {"bins": "bin_boundaries"},
    "IntegerLookup": {"max_values": "max_tokens", "mask_value": "mask_token", "oov_value": "oov_token"},
}
_KERAS_1_KEYS = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "length": "size",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "bias": "use_bias",
    "inner_activation": "recurrent_activation",
    "output_dim": "units",
    "p": "rate",
}
_KERAS_1_MERGES = {
    "sum": "Add",
    "mul": "Multiply",
    "ave": "Average",
    "max": "Maximum",
    "concat": "Concatenate",
}
_KERAS_1_MERGES |= {"dot": "Dot", "cos": "MergeByCosine"}
_ACTIVATIONS = {
    "swish": "silu",
    "hard_swish": "hard_silu",
    "softmax_v2": "softmax",
    "log_softmax_v2": "log_softmax",
}
_CELLS = {"SimpleRNN": "simple_rnn_cell", "LSTM": "lstm_cell", "GRU": "gru_cell"}
_CELLS |= {f"ConvLSTM{rank}D": "conv_lstm_cell" for rank in (1, 2, 3)}
_LOOP_KEYS = (
    *("return_sequences", "return_state", "go_backwards", "stateful", "unroll", "time_major"),
    *("zero_output_for_mask", "batch_shape", "input_dtype"),
)
_PROJECTIONS = ("query_dense", "key_dense", "value_dense", "output_dense")


def settle(layer: Layer, writer: Writer) -> None:
    for pattern, replacement in _CLASS_PATTERNS:
        layer.kind = re.sub(pattern, replacement, layer.kind)
    keys = _KEYS | (_KERAS_1_KEYS if writer.generation == 1 else {})
    keys |= {old: new for old, new in _EARLY_KEYS.get(layer.kind, {}).items() if new not in layer.settings}
    settings = layer.settings = {keys.get(key, key): value for key, value in layer.settings.items()}
    if isinstance(policy := settings.get("dtype"), dict):
        settings["dtype"] = _policy_name(policy)
    if writer.generation == 1:
        _settle_keras_1(layer)
    for key in ("activation", "recurrent_activation"):
        if key in settings:
            settings[key] = _activation(settings[key], writer)
    if layer.kind == "LeakyReLU" and "alpha" in settings:
        settings["negative_slope"] = settings.pop("alpha")
    if layer.kind == "BatchNormalization" and settings.pop("virtual_batch_size", None):
        settings["axis"] = [axis - (axis > 0) for axis in leaves(settings["axis"])]  # it added one
    if layer.kind in ("TFOpLambda", "SlicingOpLambda"):
        layer.kind = "tf." + re.sub(_TENSORFLOW_MODULES, "", str(settings.pop("function")))
        settings.pop("dtype", None)  # the layer's policy, and not the function's argument
    if layer.kind.startswith("CuDNN"):
        layer.kind = layer.kind.removeprefix("CuDNN")
        settings |= {"activation": "tanh", "recurrent_activation": "sigmoid"}
        settings |= {"reset_after": True} if layer.kind == "GRU" else {}
    if layer.kind in _CELLS:
        _split_off_cell(layer)
    if layer.kind == "Bidirectional" and "layer" in layer.parts:
        _make_both_directions(layer, writer)
    if layer.kind in ("MultiHeadAttention", "GroupedQueryAttention"):
        _add_projections(layer)


def _policy_name(policy: dict[str, Any]) -> str:
    config = policy.get("config") or {}
    return (
        f"{config['mode']}_from_{config.get('source_name')}" if "mode" in config else config.get("name", "")
    )


def _activation(given: Any, writer: Writer) -> Any:
    if isinstance(given, dict):  # a function, by its registered name
        given = given.get("config")
    if given == "hard_sigmoid" and writer.generation < 3:
        return "steep_hard_sigmoid"
    return _ACTIVATIONS.get(given, given) if isinstance(given, str) else given or "linear"


def _settle_keras_1(layer: Layer) -> None:
    settings = layer.settings
    if ordering := settings.pop("dim_ordering", None):
        settings["data_format"] = "channels_first" if ordering == "th" else "channels_last"
    if sizes := [
        key for key in ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3") if key in settings
    ]:
        settings["kernel_size"] = [settings.pop(key) for key in sizes]
    if layer.kind == "Embedding":
        settings["output_dim"] = settings.pop("units")
    elif layer.kind == "BatchNormalization":
        # Mode 2 always takes the batch's statistics, and mode 1 each sample's.
        layer.kind = {0: layer.kind, 1: "SampleNormalization", 2: "BatchStatistics"}[settings.pop("mode", 0)]
    elif layer.kind.startswith("ZeroPadding"):
        settings["padding"] = _keras_1_padding(settings["padding"], int(layer.kind[-2]))
    elif layer.kind == "Merge" and settings.get("mode_type", "raw") == "raw":
        layer.kind = _KERAS_1_MERGES[settings["mode"]]
        kept = {"Concatenate": {"axis": "concat_axis"}, "Dot": {"axes": "dot_axes"}}
        kept["MergeByCosine"] = kept["Dot"]
        keys = {"layers": "layers"} | kept.get(layer.kind, {})
        layer.settings = {new: settings[old] for new, old in keys.items() if old in settings}


def settle_orderings(model: Layer) -> None:
    """Keras 1 stores no `dim_ordering` for these layers. It was the user's default, as for the others."""
    stated = {str(found) for layer in model.walk() if (found := layer.settings.get("data_format"))}
    for layer in model.walk():
        if (
            re.fullmatch(r"(ZeroPadding|Cropping|UpSampling)[23]D", layer.kind)
            and "data_format" not in layer.settings
        ):
            if len(stated) > 1:
                layer.problem = "the file does not say where its channels are, and the other layers differ"
            layer.settings["data_format"] = min(stated, default="channels_last")


def _keras_1_padding(padding: Any, rank: int) -> Any:
    if isinstance(padding, dict):
        sides = ("top", "bottom", "left", "right")[-2 * rank :]
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    return [padding[:2], padding[2:]] if rank == 2 and len(padding) == 4 else padding


def _split_off_cell(layer: Layer) -> None:
    """An LSTM is an RNN with an LSTMCell, and likewise for the others."""
    loop = {key: layer.settings.pop(key) for key in _LOOP_KEYS if key in layer.settings}
    kind = "ConvLSTMCell" if layer.kind.startswith("Conv") else f"{layer.kind}Cell"
    cell = Layer(kind, _CELLS[layer.kind], layer.settings, layer.class_name, trainable=layer.trainable)
    shared = {key: cell.settings[key] for key in ("dtype", "data_format") if key in cell.settings}
    cell.settings.pop("data_format", None)  # the loop puts channels last
    cell.settings["was_channels_first"] = shared.get("data_format") == "channels_first" or None
    layer.kind, layer.settings, layer.parts = "RNN", loop | shared, {"cell": cell}


def _make_both_directions(layer: Layer, writer: Writer) -> None:
    forward, backward = layer.parts["layer"], layer.parts.get("backward_layer")
    if backward is None:
        backward = copy.deepcopy(forward)
        backward.settings["go_backwards"] = not forward.settings.get("go_backwards")
    layer.parts = {"forward_layer": forward, "backward_layer": backward}
    for direction, part in (("forward_", forward), ("backward_", backward)):
        part.name = direction + part.name.removeprefix(direction)
        if writer.is_in_tensorflow:  # the Keras for several backends repeats the last output instead
            part.settings["zero_output_for_mask"] = part.settings.get("return_sequences", False)


def _add_projections(layer: Layer) -> None:
    settings = {"use_bias": layer.settings.pop("use_bias", True)}
    keys = [
        *_PROJECTIONS[:2],
        *["gate_dense"] * bool(layer.settings.pop("use_gate", False)),
        *_PROJECTIONS[2:],
    ]
    for key in keys:
        name = "attention_output" if key == "output_dense" else key.removesuffix("_dense")
        layer.parts[key] = Layer("Dense", name, dict(settings), trainable=layer.trainable)
