"""The built-in inference layers of Keras 3 and Keras 2, many to a SavedModel."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.keras_models import GENERATIONS, compare_export, perturb, seeded_keras
from support.oracle import sample

# Declared shapes, without the batch. A size that is None differs between the calls.
SHAPES = {
    "vector": (6,),
    "other": (6,),
    "series": (8, 4),
    "any_series": (None, 4),
    "image": (8, 10, 3),
    "any_image": (None, None, 3),
    "volume": (4, 6, 4, 2),
    "film": (2, 4, 4, 3, 2),
    "audio": (256,),
    "tokens": (None,),
    "ids": (1,),
    "words": (1,),
}
DTYPES = {"tokens": "int32", "ids": "int64", "words": "string"}
PHRASES = np.array([b"a", b"Two words!", b"", "été word".encode(), b"word"], object)
ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
log_sigmoid log_softmax mish relu relu6 selu sigmoid soft_shrink softmax softplus softsign sparse_plus
sparse_sigmoid sparsemax squareplus swish tanh tanh_shrink"""


def feed(name, batch, length):
    shape = (batch, *(size or length + axis for axis, size in enumerate(SHAPES[name])))
    if name not in DTYPES:
        return sample("float32", *shape, seed=len(name)) / 2
    numbers = abs(sample("int64", *shape))
    return PHRASES[numbers % len(PHRASES)] if name == "words" else numbers.astype(DTYPES[name])


class Sweep:
    """Collects outputs. A layer that this generation of Keras lacks is left out."""

    def __init__(self, keras):
        self.keras, self.layers, self.outputs = keras, keras.layers, {}
        inputs = {
            name: keras.Input(shape, dtype=DTYPES.get(name), name=name) for name, shape in SHAPES.items()
        }
        self.inputs = SimpleNamespace(**inputs)

    def add(self, name, inputs, *arguments, call=None, **options):
        if not hasattr(self.layers, name):
            return None
        result = getattr(self.layers, name)(*arguments, **options)(inputs, **(call or {}))
        for part in result if isinstance(result, list | tuple) else [result]:
            self.outputs[f"{name}_{len(self.outputs)}"] = part
        return result


def core(sweep, add, x):
    for name in ACTIVATIONS.split():
        if hasattr(sweep.keras.activations, name):
            add("Activation", x.vector, name)
    for name in (
        "ELU",
        "LeakyReLU",
        "PReLU",
        "ThresholdedReLU",
        "Softmax",
        "Identity",
        "ActivityRegularization",
    ):
        add(name, x.series)
    for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"):
        add(name, [x.vector, x.other])
    for name in ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "SpatialDropout1D"):
        add(name, x.series, 0.5)
    add("ReLU", x.vector, max_value=1.0, negative_slope=0.1, threshold=0.2)
    add("Softmax", x.image, axis=[1, 2])
    add("Dot", [x.vector, x.other], axes=1, normalize=True)
    add("Dot", [x.series, x.any_series], axes=2)
    add("Dense", x.vector, 3, activation="relu")
    add("Dense", x.any_series, 3)
    add("TernaryDense", x.vector, 4)
    add("EinsumDense", x.any_series, "abc,cde->abde", (None, 2, 3), bias_axes="de")
    add("Embedding", x.tokens, 10, 3)
    add("ReversibleEmbedding", x.tokens, 10, 3)
    if sweep.keras.__name__ == "keras":  # Keras 2 cannot build it while Keras 3 is installed
        add("SpectralNormalization", x.vector, sweep.layers.Dense(3))
    add("Lambda", x.vector, lambda value: value * 2 + 1)


def normalization(sweep, add, x):
    for source in (x.vector, x.any_series, x.image, x.volume):
        for name in ("BatchNormalization", "LayerNormalization", "UnitNormalization", "RMSNormalization"):
            add(name, source)
    add("BatchNormalization", x.image, axis=1, scale=False)
    add("LayerNormalization", x.image, axis=[1, 2, 3], epsilon=1e-6)
    add("LayerNormalization", x.series, axis=1, center=False)
    add("GroupNormalization", x.series, groups=2)
    add("GroupNormalization", x.image, groups=-1)
    add("Normalization", x.vector, mean=np.arange(6.0), variance=np.arange(6.0))


def attention(sweep, add, x):
    masked = add("Embedding", x.tokens, 10, 4, mask_zero=True)
    add("MultiHeadAttention", masked, 2, 3, call={"value": masked, "use_causal_mask": True})
    add(
        "MultiHeadAttention", x.series, 2, 3, 5, call={"value": x.any_series, "return_attention_scores": True}
    )
    add("MultiHeadAttention", x.image, 2, 3, attention_axes=(1, 2), call={"value": x.image})
    add("GroupQueryAttention", x.any_series, 3, 4, 2, call={"value": x.series})
    add("Attention", [x.series, x.any_series], use_scale=True)
    add("Attention", [masked, masked], score_mode="concat", call={"use_causal_mask": True})
    add("AdditiveAttention", [x.series, x.any_series])
    add("GlobalAveragePooling1D", masked)


def convolution(sweep, add, x):
    for rank, sources in enumerate([(x.series, x.any_series), (x.image, x.any_image), (x.volume,)], 1):
        for source in sources:
            add(f"Conv{rank}D", source, 4, 3, strides=2, padding="same", activation="relu")
            add(f"Conv{rank}D", source, 4, 2, dilation_rate=2)
            add(f"Conv{rank}DTranspose", source, 2, 3, strides=2, padding="same")
            add(f"Conv{rank}DTranspose", source, 2, 2, strides=3)
            add(f"DepthwiseConv{rank}D", source, 3, depth_multiplier=2)
            add(f"SeparableConv{rank}D", source, 4, 3, dilation_rate=2, padding="same")
    add("Conv1D", x.any_series, 4, 3, padding="causal", dilation_rate=2)
    add("Conv2D", x.image, 6, 3, groups=3)
    add("LocallyConnected1D", x.series, 2, 3)
    add("LocallyConnected2D", x.image, 2, 3, strides=3)


def pooling_and_shapes(sweep, add, x):
    for rank, sources in enumerate([(x.series, x.any_series), (x.image, x.any_image), (x.volume,)], 1):
        for source in sources:
            for kind in ("Max", "Average"):
                add(f"{kind}Pooling{rank}D", source, 2)
                add(f"{kind}Pooling{rank}D", source, 3, 2, "same")
                add(f"Global{kind}Pooling{rank}D", source)
            for name in ("Cropping", "ZeroPadding", "UpSampling"):
                add(f"{name}{rank}D", source, 1 if name == "Cropping" else 2)
        for kind in ("Max", "Average"):
            add(f"Adaptive{kind}Pooling{rank}D", sources[0], 3)
    add("Flatten", x.image)
    add("Reshape", x.any_series, (-1, 2))
    add("Permute", x.image, (3, 1, 2))
    add("RepeatVector", x.vector, 3)


def recurrent(sweep, add, x):
    layers = sweep.layers
    masked = add("Embedding", x.tokens, 10, 4, mask_zero=True)
    for name in ("SimpleRNN", "GRU", "LSTM"):
        add(name, x.any_series, 3, return_sequences=True, return_state=True)
        add(name, masked, 3, go_backwards=True)
    add("GRU", x.series, 3, reset_after=False, unroll=True)
    add("Bidirectional", add("Masking", x.series), layers.LSTM(2, return_sequences=True))
    add("RNN", x.series, [layers.LSTMCell(3), layers.GRUCell(2), layers.SimpleRNNCell(2)])
    add("TimeDistributed", x.image, layers.Conv1D(2, 2))
    for rank, source in enumerate([x.image, x.volume, x.film], 1):
        add(f"ConvLSTM{rank}D", source, 2, 2, padding="same")


def categories(sweep, add, x):
    for mode in ("int", "one_hot", "multi_hot", "count"):
        add("StringLookup", x.words, vocabulary=["a", "word"], num_oov_indices=2, output_mode=mode)
        add("IntegerLookup", x.ids, vocabulary=[3, 5, 7], output_mode=mode)
        add("Hashing", x.words, 5, output_mode=mode)
    for mode in ("multi_hot", "count"):
        add("CategoryEncoding", x.tokens, 10, mode)
    add("StringLookup", x.ids, vocabulary=["a", "word"], invert=True)
    add("Hashing", x.ids, 7, salt=3)
    add("HashedCrossing", (x.words, x.ids), 11)
    add("Discretization", x.vector, [-1.0, 0.0, 0.5])
    add("TextVectorization", x.words, vocabulary=["a", "word", "two"], output_sequence_length=3)
    add("TextVectorization", x.words, vocabulary=["a", "two words"], ngrams=2, output_mode="count")


def images_and_audio(sweep, add, x):
    for method in ("bilinear", "nearest", "bicubic", "lanczos3"):
        add("Resizing", x.any_image, 5, 7, method)
        add("UpSampling2D", x.image, 2, interpolation=method)
    add("Resizing", x.image, 5, 3, crop_to_aspect_ratio=True)
    add("CenterCrop", x.image, 4, 5)
    # Keras 2 exports its random layers in training mode unless told otherwise.
    inference = {"training": False} if sweep.keras.__name__ == "tf_keras" else None
    pixels = add("Rescaling", x.image, 30.0, 120.0)
    for name in ("AutoContrast", "Solarization", "RandomFlip"):
        add(name, pixels, call=inference)
    for name in ("Brightness", "Contrast", "Rotation", "Zoom", "Grayscale", "Invert", "Sharpness"):
        add(f"Random{name}", pixels, 0.2, call=inference)
    if hasattr(sweep.layers, "Equalization"):  # on its own, it makes a cycle in a functional model
        equalize = sweep.layers.Equalization(bins=8)
        add("Lambda", pixels, lambda value: equalize(value), SHAPES["image"])
    add("RandomCrop", x.image, 4, 5, call=inference)
    add("MelSpectrogram", x.audio, 64, 32, num_mel_bins=8)
    add("STFTSpectrogram", add("Reshape", x.audio, (256, 1)), "magnitude", 32, 16, window=None)


QUICK = (core, attention, normalization)
SLOW = (convolution, pooling_and_shapes, recurrent, categories, images_and_audio)


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("group", [*QUICK, *(pytest.param(group, marks=pytest.mark.slow) for group in SLOW)])
def test_layers(group, generation, tmp_path):
    keras = seeded_keras(generation)
    sweep = Sweep(keras)
    group(sweep, sweep.add, sweep.inputs)
    inputs = {
        name: tensor
        for name, tensor in vars(sweep.inputs).items()
        if tensor._keras_history[0]._outbound_nodes
    }
    model = keras.Model(inputs, sweep.outputs)
    perturb(model)
    batches = [{name: feed(name, *sizes) for name in inputs} for sizes in ((3, 7), (1, 10))]
    compare_export(model, tmp_path, batches, tolerance=2e-4)
