"""The weights that each built-in layer has, in the order in which Keras stores them."""

from __future__ import annotations

import re
from functools import cache
from itertools import permutations

from tfthaw.formats.keras.layers import Layer, Writer

UNTRAINED = ("moving_", "renorm_", "mean", "variance", "count", "vector_u", "summary", "vocabulary", "idf_")

# A name after a question mark is the setting that the weight depends on. It is true unless it is given.
_WITH_BIAS = "bias?use_bias"
_AFFINE = "gamma?scale beta?center"
_ROLES = {
    r"(Ternary)?Dense|Conv[123]D(Transpose)?|LocallyConnected[12]D|MaxoutDense": f"kernel {_WITH_BIAS}",
    r"EinsumDense": "kernel bias?bias_axes",
    r"DepthwiseConv[12]D": f"depthwise_kernel {_WITH_BIAS}",
    r"SeparableConv[12]D": f"depthwise_kernel pointwise_kernel {_WITH_BIAS}",
    r"(Reversible)?Embedding": "embeddings",
    r"(SimpleRNN|LSTM|GRU|ConvLSTM)Cell": f"kernel recurrent_kernel {_WITH_BIAS}",
    r"BatchNormalization|BatchStatistics|SampleNormalization": f"{_AFFINE} moving_mean moving_variance",
    r"LayerNormalization|GroupNormalization": _AFFINE,
    r"RMSNormalization": "scale",
    r"SpectralNormalization": "vector_u",
    r"LayerScale": "gamma",
    r"PReLU": "alpha",
    r"ParametricSoftplus": "alpha beta",
    r"SReLU": "left_threshold left_slope right_threshold right_slope",
    r"Highway": f"kernel carry_kernel {_WITH_BIAS} carry_bias?use_bias",
    r"Attention|AdditiveAttention": "scale?use_scale",
}
_KERAS_1_GATES = {"LSTMCell": "icfo", "ConvLSTMCell": "icfo", "GRUCell": "zrh"}


@cache
def _listed(kind: str) -> list[tuple[str, str]]:
    text = next((roles for kinds, roles in _ROLES.items() if re.fullmatch(kinds, kind)), "")
    return [(role, setting) for role, _, setting in (item.partition("?") for item in text.split())]


def conditions(layer: Layer) -> set[str]:
    """The settings that only say whether a weight is there."""
    return {setting for _, setting in _listed(layer.kind) if setting}


def roles(layer: Layer, writer: Writer) -> list[str]:
    kind, settings = layer.kind, layer.settings
    found = [role for role, setting in _listed(kind) if settings.get(setting, True)]
    if writer.generation == 1 and kind in _KERAS_1_GATES and settings.get("consume_less") != "gpu":
        return [f"{role}_{gate}" for gate in _KERAS_1_GATES[kind] for role in found]
    if kind == "LayerNormalization" and settings.get("rms_scaling"):
        return ["gamma"]
    if kind == "BatchNormalization" and settings.get("renorm"):
        return [*found, "moving_stddev", "renorm_mean", "renorm_stddev"]
    if kind == "Attention" and settings.get("score_mode") == "concat":
        return [*found, "concat_score_weight"]
    if kind == "ReversibleEmbedding" and not settings.get("tie_weights", True):
        return [*found, "reverse_embeddings"]
    if kind == "STFTSpectrogram":
        return [
            f"{part}_kernel" for part, other in permutations(("real", "imag")) if settings["mode"] != other
        ]
    if kind == "Normalization" and settings.get("mean") is None:
        return ["mean", "variance", "count"]
    return found


def is_trained(layer: Layer, role: str) -> bool:
    return layer.trainable and not role.startswith(UNTRAINED)


def is_adaptable(layer: Layer) -> bool:
    """Whether its weights, if it has any, are a vocabulary and the like."""
    return layer.kind in ("StringLookup", "IntegerLookup", "TextVectorization", "Discretization")
