"""Weights as Keras 1, Theano and cuDNN lay them out, turned into today's. The variables stay as stored."""

from tfthaw.builder.tensors import Tensor
from tfthaw.formats.keras.layers import Layer, Writer
from tfthaw.keras.shaping import concat, reshape, split, transpose

Weights = dict[str, Tensor]

_CELL_ROLES = ("kernel", "recurrent_kernel", "bias")
_GATES = {"LSTMCell": "ifco", "ConvLSTMCell": "ifco", "GRUCell": "zrh"}


def in_todays_form(layer: Layer, weights: Weights, writer: Writer) -> Weights:
    kind, gates = layer.kind, _GATES.get(layer.kind, "")
    if writer.generation == 1 and kind.startswith(("Conv", "SeparableConv")):
        weights = {role: _keras_1_kernel(layer, x) if x.rank > 2 else x for role, x in weights.items()}
    if gates and f"kernel_{gates[0]}" in weights:
        weights = {role: concat([weights[f"{role}_{gate}"] for gate in gates], -1) for role in _CELL_ROLES}
    if writer.backend == "theano" and kind.startswith("Conv"):  # it convolves, where the others correlate
        weights = {
            role: x.op("ReverseV2", [*range(x.rank - 2)]) if x.rank > 2 else x for role, x in weights.items()
        }
    if gates and kind != "ConvLSTMCell" and "bias" in weights:
        width = weights["kernel"].dims[1] or 0
        if weights["bias"].shape == (2 * width,):
            return _from_cudnn(weights, len(gates))
    return weights


def _keras_1_kernel(layer: Layer, kernel: Tensor) -> Tensor:
    if layer.kind == "Conv1D":
        is_early = kernel.dims[1] != 1 or kernel.dims[0] != layer.settings["kernel_size"]
        return transpose(kernel[..., 0], 2, 1, 0) if is_early and kernel.dims[3] == 1 else kernel[:, 0]
    if layer.settings.get("data_format") == "channels_first" or layer.settings.get("was_channels_first"):
        kernel = transpose(kernel, *range(2, kernel.rank), 1, 0)
    return transpose(kernel, 0, 1, 3, 2) if layer.kind == "Conv2DTranspose" else kernel


def _from_cudnn(weights: Weights, gates: int) -> Weights:
    """cuDNN has each gate's matrices with the units first, and a second bias for the recurrent part."""

    def converted(matrix: Tensor) -> Tensor:
        parts = split(matrix, gates, 1)
        return concat([transpose(reshape(part, part.dims[::-1]), 1, 0) for part in parts], 1)

    bias = reshape(weights["bias"], [2, -1])
    return {
        "kernel": converted(weights["kernel"]),
        "recurrent_kernel": converted(weights["recurrent_kernel"]),
        "bias": bias if gates == 3 else bias[0] + bias[1],
    }
