"""The built-in layers of Keras 3 and tf_keras with their settings, as families for a `Sweep`."""

from importlib import import_module
from itertools import product

import numpy as np
from support.keras_sweeps import gaps, normal

FIRST = {"data_format": "channels_first"}
SEQUENCES = {"return_sequences": True}
ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh
leaky_relu linear log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus
softsign sparse_plus sparse_sigmoid sparsemax squareplus swish tanh tanh_shrink"""


def tokens(rng, shape):
    return rng.integers(1, 9, shape) * gaps(rng, shape)


def pixels(rng, shape):
    return rng.integers(20, 230, shape)


def core(s):
    add, x, series = s.add, s.input(6), s.input(None, 4)
    ids, float_ids = s.input(None, dtype="int32", values=tokens), s.input(5, values=tokens)
    add("Dense", x, 3, "tanh")
    add("Dense", series, 3, use_bias=False)
    add("Dense", s.input(3, dtype="int32", values=pixels), 2)
    add("Dense", s.input(2, 3, 4, dtype="float64"), 2, trainable=False)
    add("Dense", x, 3, activation=s.layers.LeakyReLU(0.1))
    add("Dense", x, 3, kernel_regularizer="l2", activity_regularizer="l1", kernel_constraint="non_neg")
    add("EinsumDense", series, "abc,cde->abde", (None, 2, 3), "relu", bias_axes="de")
    add("EinsumDense", series, "abc,cde->abde", (None, 2, 3), bias_axes="d")
    add("EinsumDense", series, "...x,xy->...y", 3)
    add("TernaryDense", series, 3, activation="tanh")
    add("TernaryDense", x, 3, 0.3, use_bias=False)
    for given in (ids, float_ids):
        add("Embedding", given, 9, 3)
    for name in ("Dropout", "SpatialDropout1D", "AlphaDropout", "GaussianDropout", "GaussianNoise"):
        add(name, series, 0.5)
    add("Identity", x)
    add("ActivityRegularization", x, 0.1)
    if s.is_new:
        add("SpectralNormalization", x, s.layers.Dense(3))
        for options in ({}, {"tie_weights": False, "logit_soft_cap": 0.05, "mask_zero": True}):
            layer = s.layers.ReversibleEmbedding(9, 4, **options)
            s.keep_mask(s.keep(layer(ids)))
            s.keep(layer(series, reverse=True))


def parts_of_applications(s):
    convnext, inception = (
        import_module(f"{s.generation}.src.applications.{name}")
        for name in ("convnext", "inception_resnet_v2")
    )
    x = s.input(3, 3, 3)
    s.keep(convnext.PreStem(name="stem")(x))
    s.keep(convnext.LayerScale(0.5, 3)(x))
    s.keep(convnext.StochasticDepth(0.5)(x))
    s.keep(inception.CustomScaleLayer(0.2)([x, s.input(3, 3, 3)]))
    s.keep(import_module(f"{s.generation}.src.applications.mobilenet_v3").hard_swish(x))


def activations(s):
    add, x = s.add, s.input(3, 4, values=lambda *a: 3 * normal(*a))
    for name in ACTIVATIONS.split():
        if hasattr(s.keras.activations, name):
            add("Activation", x, name)
    for most, slope, threshold in product((None, 6, 1.5), (0, 0.1), (0, 0.5)):
        add("ReLU", x, most, slope, threshold)
    add("LeakyReLU", x)
    add("LeakyReLU", x, 0.05)
    add("ELU", x, 0.3)
    add("ThresholdedReLU", x, 0.7)
    add("PReLU", x)
    add("PReLU", x, shared_axes=[1])
    for axis in (-1, 1, (1, 2)):
        add("Softmax", x, axis)
    add("Softmax", x, call={"mask": s.input(3, 4, dtype="bool", values=lambda *a: normal(*a) > 0.3)})


def convolutions(s, **form):
    add = s.add
    shapes = [(None,), (None, 9), (5, 6, 7)]
    for rank, shape in enumerate(shapes, 1):
        x = s.input(*((4, *shape) if form else (*shape, 4)))
        sizes, steps = (3, 2, 2)[:rank], (2, 1, 3)[:rank]
        for padding in ("valid", "same", "causal")[: 2 + (rank == 1)]:
            options = {"padding": padding, **form}
            add(f"Conv{rank}D", x, 3, sizes, strides=steps, activation="relu", **options)
            add(f"Conv{rank}D", x, 2, sizes, dilation_rate=2, use_bias=False, **options)
            if padding == "causal":
                continue
            add(f"Conv{rank}DTranspose", x, 3, sizes, strides=steps, **options)
            add(f"Conv{rank}DTranspose", x, 2, sizes, strides=3, output_padding=1, **options)
            add(f"DepthwiseConv{rank}D", x, sizes, strides=2, depth_multiplier=2, **options)
            add(f"DepthwiseConv{rank}D", x, sizes, dilation_rate=2, use_bias=False, **options)
            add(f"DepthwiseConv{rank}D", x, sizes, dilation_rate=(2, 1)[:rank], activation="relu", **options)
            add(f"SeparableConv{rank}D", x, 3, sizes, strides=2, depth_multiplier=2, **options)
            add(f"SeparableConv{rank}D", x, 3, sizes, dilation_rate=2, activation="tanh", **options)
        add(f"Conv{rank}D", x, 6, 2, groups=2, **form)
    if not s.is_new:
        add("SeparableConv1D", s.input(*((3, 8) if form else (8, 3))), 2, 3, padding="causal", **form)


def dilated_transposed(s):
    s.needs_xla = True
    for rank, padding in product((1, 2), ("valid", "same")):
        s.add(f"Conv{rank}DTranspose", s.input(*(5, 6)[:rank], 2), 3, 3, dilation_rate=2, padding=padding)


def locally_connected(s):
    for implementation, form in product((1, 2, 3), ({}, FIRST)):
        options = {"implementation": implementation, **form}
        s.add("LocallyConnected1D", s.input(7, 5), 2, 3, strides=2, **options)
        s.add("LocallyConnected2D", s.input(4, 5, 6), 3, (2, 3), strides=(2, 1), **options)
    s.add("LocallyConnected1D", s.input(7, 5), 2, 3, padding="same", implementation=2)
    s.add("LocallyConnected2D", s.input(5, 4, 2), 2, (2, 3), padding="same", implementation=2)


def pooling_and_reshaping(s, **form):
    add = s.add
    for rank, shape in enumerate([(None,), (None, 9), (5, 6, 7)], 1):
        x, fixed = (s.input(*((3, *dims) if form else (*dims, 3))) for dims in (shape, (7, 5, 8)[:rank]))
        for kind in ("Max", "Average"):
            add(f"{kind}Pooling{rank}D", x, 2, **form)
            add(f"{kind}Pooling{rank}D", x, (3, 2, 2)[:rank], (2, 1, 3)[:rank], "same", **form)
            add(f"Global{kind}Pooling{rank}D", x, **form)
            add(f"Global{kind}Pooling{rank}D", x, keepdims=True, **form)
            add(f"Adaptive{kind}Pooling{rank}D", fixed, (3, 3, 4)[:rank], **form)
            add(f"Adaptive{kind}Pooling{rank}D", fixed, 4, **form)
        own = form if rank > 1 else {}
        sides = ((1, 2), (0, 1), (2, 0))[:rank] if rank > 1 else (1, 2)
        add(f"ZeroPadding{rank}D", x, sides, **own)
        add(f"Cropping{rank}D", fixed, sides if own or not form else 1, **own)
        add(f"UpSampling{rank}D", fixed if rank > 2 else x, (2, 3, 2)[:rank] if rank > 1 else 3, **own)
        add("Flatten", x, **form)
    for method in ("bilinear", "bicubic", "lanczos3")[: 1 if s.needs_xla else 3]:
        add("UpSampling2D", s.input(3, 4, 2), (2, 3), interpolation=method, **form)
    add("Reshape", s.input(None, 6), (-1, 2))
    add("Reshape", x, (3, -1, 5))
    add("Permute", x, (2, 4, 1, 3))
    add("RepeatVector", s.input(4), 3)
    add("Flatten", s.input())
    if s.is_new:
        add("ZeroPadding1D", s.input(4, 3), 2, **form)


def channels_first(s):
    s.needs_xla, s.sizes = True, s.sizes[:1]
    convolutions(s, **FIRST)
    pooling_and_reshaping(s, **FIRST)


def normalization(s):
    add, x, image = s.add, s.input(6), s.input(4, None, 6)
    for given in (x, image):
        add("BatchNormalization", given)
        add("LayerNormalization", given)
        add("GroupNormalization", given if given is x else s.input(3, 5, 6), 3)
        add("UnitNormalization", given)
        add("RMSNormalization", given)
    for name, (scale, center) in product(("Batch", "Layer"), ((True, False), (False, True), (False, False))):
        add(f"{name}Normalization", image, axis=1, scale=scale, center=center, epsilon=0.1)
    fixed = s.input(4, 3, 6)
    add("BatchNormalization", x, trainable=False)
    add("BatchNormalization", x, synchronized=True)
    add("LayerNormalization", fixed, axis=[1, 3])
    add("LayerNormalization", fixed, axis=[-2, -1])
    add("GroupNormalization", fixed, 2, axis=1, scale=False)
    add("GroupNormalization", fixed, -1, center=False)
    add("UnitNormalization", fixed, (1, 2))
    add("RMSNormalization", fixed, axis=[-2, -1], epsilon=0.1)
    if s.is_new:
        add("LayerNormalization", x, rms_scaling=True)
    else:
        add("BatchNormalization", fixed, axis=[1, 3])
        add("BatchNormalization", fixed, virtual_batch_size=1)
    add("BatchNormalization", x, renorm=True)


def merging(s):
    add, a, b, c, row = s.add, s.input(3, 4), s.input(3, 4), s.input(1, 4), s.input(4)
    for name in ("Add", "Multiply", "Average", "Maximum", "Minimum"):
        add(name, [a, b, c])
        add(name, [a, row])
    add("Add", [a])
    add("Subtract", [a, b])
    add("Concatenate", [a, b])
    add("Concatenate", [a, c, b], 1)
    for axes, normalize in product((1, -1, (2, 2)), (False, True)):
        add("Dot", [a, b], axes, normalize)
    add("Dot", [row, s.input(4)], 1, True)
    add("Dot", [a, row], (2, 1))
    add("Dot", [row, a], (1, 2))
    add("Dot", [s.input(2, 4, 3), a], (2, 2))


def masks(s):
    """Which layers hand a mask on, and which use it."""
    add, layers = s.add, s.layers
    a, b, plain = s.masked_input(6, 4), s.masked_input(6, 4), s.input(6, 4)
    one_input = [
        *[(name, 0.5) for name in ("Dropout", "SpatialDropout1D", "GaussianNoise", "AlphaDropout")],
        *[(name,) for name in ("ReLU", "LeakyReLU", "ELU", "PReLU", "ThresholdedReLU", "Identity")],
        *[(f"{name}Normalization",) for name in ("Batch", "Layer", "Unit", "RMS")],
        *[("Dense", 3), ("TernaryDense", 3), ("Activation", "tanh"), ("ActivityRegularization",)],
        *[("Conv1D", 2, 1), ("MaxPooling1D", 1), ("Reshape", (6, 4)), ("Permute", (1, 2)), ("Masking", 1)],
        *[("Rescaling", 2.0), ("Normalization", -1, 1.0, 2.0), ("EinsumDense", "abc,cd->abd", (6, 2))],
        *[("ZeroPadding1D", 0), ("UpSampling1D", 1), ("Cropping1D", 0), ("DepthwiseConv1D", 1)],
        ("TimeDistributed", layers.Dense(2)),
        *([("GroupNormalization", 2), ("SpectralNormalization", layers.Dense(2))] if s.is_new else []),
    ]
    for name, *arguments in one_input:
        s.keep_mask(add(name, a, *arguments))
    for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"):
        for label, pair in (("both", [a, b]), ("first", [a, plain]), ("second", [plain, b])):
            s.keep_mask(add(name, pair), label)
    s.keep_mask(add("Concatenate", [a, b], 1))
    s.keep_mask(add("Dot", [a, b], 2))
    for label, y in (("+", a + b), ("*", a * 2), ("[]", a[:, :, :2]), ("-", plain - a), ("neg", -a)):
        s.keep_mask(y, label)
    ids = s.input(None, dtype="int32", values=tokens)
    s.keep_mask(add("Embedding", ids, 9, 3, mask_zero=True))
    s.keep_mask(add("Masking", s.input(5, 2, values=lambda *a: np.where(gaps(*a), normal(*a), -1)), -1.0))
    s.keep_mask(s.keep(s.keras.Sequential([s.keras.Input((6, 4)), layers.Dense(2)])(a)))
    inner = s.keras.Input((6, 4))
    s.keep_mask(s.keep(s.keras.Model(inner, layers.Dense(2)(inner))(a)))
    s.keep(layers.GlobalAveragePooling1D()(plain, mask=s.input(6, dtype="bool", values=gaps)))
    s.keep(layers.GlobalMaxPooling1D()(a))
    words = layers.Embedding(9, 3, mask_zero=True)(s.input(3, 5, dtype="int32", values=_nested_tokens))
    sentences = add("TimeDistributed", words, layers.SimpleRNN(2))
    if not s.is_new:  # Keras 3 hands on the words' mask, which fits nothing
        s.keep_mask(sentences)


def _nested_tokens(rng, shape):
    return rng.integers(0, 3, shape) * gaps(rng, shape)


def recurrent(s):
    add, layers, x = s.add, s.layers, s.input(None, 3)
    h, c = s.input(2), s.input(2)
    for name in ("SimpleRNN", "LSTM", "GRU"):
        add(name, x, 2)
        add(name, x, 2, "relu", use_bias=False, go_backwards=True, return_state=True, **SEQUENCES)
        add(name, x, 2, dropout=0.2, call={"initial_state": [h, c] if name == "LSTM" else h})
    for name in ("LSTM", "GRU"):
        add(name, x, 2, recurrent_activation="hard_sigmoid", **SEQUENCES)
    add("GRU", x, 2, reset_after=False)
    add("GRU", s.input(3, 2), 2, reset_after=False, use_bias=False, unroll=True)
    add("RNN", x, layers.LSTMCell(2), return_state=True)
    add("RNN", x, [layers.GRUCell(3), layers.LSTMCell(2), layers.SimpleRNNCell(4)], return_state=True)
    for mode in ("concat", "sum", "mul", "ave", None):
        add("Bidirectional", x, layers.GRU(2, return_sequences=mode != "sum"), mode)
    both = layers.LSTM(2, return_state=True, **SEQUENCES)
    add("Bidirectional", x, both, call={"initial_state": [h, c, c, h]})
    add("Bidirectional", x, layers.LSTM(2), backward_layer=layers.GRU(3, go_backwards=True))
    _, *states = layers.LSTM(2, return_state=True)(x)
    add("LSTM", x, 2, call={"initial_state": states})
    if not s.is_new:
        add("Bidirectional", x, layers.SimpleRNN(2, go_backwards=True, **SEQUENCES))
        add("LSTM", x, 2, time_major=True, **SEQUENCES)
        add("Bidirectional", x, layers.GRU(2, time_major=True, **SEQUENCES))


def masked_recurrent(s):
    add, layers, x, h = s.add, s.layers, s.masked_input(None, 3), s.input(2)
    for name, backwards in product(("SimpleRNN", "LSTM", "GRU"), (False, True)):
        add(name, x, 2, go_backwards=backwards, return_state=True)
        s.keep_mask(add(name, x, 2, go_backwards=backwards, **SEQUENCES))
    for name, options in product(("SimpleRNN", "GRU"), ({}, SEQUENCES)):
        add(name, x, 2, call={"initial_state": h}, **options)
        add(name, x, 2, zero_output_for_mask=True, **options)
    add("LSTM", x, 2, call={"initial_state": [h, h]}, **SEQUENCES)
    add("LSTM", s.masked_input(4, 3), 2, unroll=True, **SEQUENCES)
    add("GRU", s.input(None, 3), 2, call={"mask": s.input(None, dtype="bool", values=gaps)})
    add("RNN", x, [layers.GRUCell(3), layers.LSTMCell(2)], **SEQUENCES)
    add("Bidirectional", x, layers.LSTM(2))
    s.keep_mask(add("Bidirectional", x, layers.LSTM(2, **SEQUENCES)))
    s.keep_mask(add("Bidirectional", x, layers.GRU(2, return_state=True, **SEQUENCES), None)[1])
    add("Bidirectional", x, layers.GRU(2), call={"initial_state": [h, h]})
    add("LSTM", layers.LSTM(3, **SEQUENCES)(x), 2)


def stateful(s):
    s.sizes, s.can_export = ((2, 3), (2, 5), (2, 4)), False
    x = s.input(None, 3, batch=2)
    for name in ("SimpleRNN", "LSTM", "GRU"):
        s.add(name, x, 2, stateful=True, return_sequences=name == "GRU")
    s.add("Bidirectional", x, s.layers.LSTM(2, stateful=True))
    s.add("ConvLSTM1D", s.input(None, 4, 2, batch=2), 2, 2, stateful=True)
    shared = s.layers.GRU(2, stateful=True)
    s.keep(shared(s.layers.Dense(3)(s.layers.RepeatVector(2)(shared(x)))), "shared")


def convolutional_recurrent(s):
    add, film = s.add, s.input(3, 5, 6, 2)
    add("ConvLSTM1D", s.input(None, 6, 2), 2, 3, strides=2, return_state=True)
    add("ConvLSTM2D", film, 2, (3, 2), padding="same", go_backwards=True, **SEQUENCES)
    add("ConvLSTM2D", film, 2, 2, dilation_rate=2, use_bias=False, recurrent_activation="hard_sigmoid")
    add("ConvLSTM3D", s.input(2, 3, 4, 3, 2), 2, 2, **SEQUENCES)
    add("Bidirectional", film, s.layers.ConvLSTM2D(2, 2, **SEQUENCES))
    add("ConvLSTM2D", film, 2, 1, call={"initial_state": [s.input(5, 6, 2), s.input(5, 6, 2)]})
    add("ConvLSTM2D", film, 3, 2, return_state=True, **SEQUENCES, **FIRST)
    add("TimeDistributed", film, s.layers.Conv2D(2, 2))
    add("TimeDistributed", s.input(None, 4, 2), s.layers.Flatten())
    inner = s.keras.Sequential([s.keras.Input((5, 6, 2)), s.layers.BatchNormalization(), s.layers.Dense(2)])
    add("TimeDistributed", film, inner)


def attention(s):
    add, layers = s.add, s.layers
    allowed = s.input(5, 5, dtype="bool", values=lambda *a: normal(*a) > 0.5)
    scores, causal = {"return_attention_scores": True}, {"use_causal_mask": True}
    for source in (s.input, s.masked_input):
        first, second = source(5, 4), source(None, 4)

        def pair(first=first, second=second):
            """Of its own for each layer, as Keras 3's MultiHeadAttention takes its inputs' masks away."""
            return layers.Activation("tanh")(first), layers.Activation("tanh")(second)

        def attend(name, *arguments, itself=False, call=(), **options):
            q, v = pair()
            return add(name, q, *arguments, call={"value": q if itself else v, **dict(call)}, **options)

        q, v = pair()
        s.keep_mask(add("Attention", [q, v]))
        add("Attention", [q, v, layers.Dense(4)(v)], use_scale=True, call=scores)
        add("Attention", [q, q], score_mode="concat", use_scale=True, call=causal)
        add("AdditiveAttention", [q, v], call=scores)
        add("AdditiveAttention", [q, q], use_scale=False, call=causal)
        s.keep_mask(attend("MultiHeadAttention", 2, 3))
        attend("MultiHeadAttention", 2, 3, dropout=0.1)
        attend("MultiHeadAttention", 2, 3, 2, use_bias=False, itself=True, call=scores | causal)
        attend("MultiHeadAttention", 1, 2, output_shape=(2, 3), itself=True, call={"attention_mask": allowed})
        s.keep_mask(attend("GroupQueryAttention", 3, 4, 2))
        attend("GroupQueryAttention", 3, 2, 1, use_bias=False, itself=True, call=scores | causal)
        if s.is_new:
            attend("MultiHeadAttention", 2, 3, use_gate=True, sliding_window=2, itself=True)
            attend("GroupQueryAttention", 3, 4, 2, use_gate=True, sliding_window=2, itself=True)
        else:
            attend("MultiHeadAttention", 2, 3, softmax_robust_masking=True)
        q, v = pair()
        s.keep(layers.MultiHeadAttention(2, 2)(q, v, layers.Dense(3)(v)), "by position")
        q, v = pair()
        s.keep(layers.MultiHeadAttention(2, 2)(query=q, value=v, key=v), "by keyword")
        x = pair()[0]
        for _ in range(2):
            x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)]))
        s.keep_mask(s.keep(x, "a transformer"))
    image = s.input(3, 2, 4)
    for axes in (None, (1,), (2,), (1, 2)):
        add("MultiHeadAttention", image, 2, 3, attention_axes=axes, call={"value": image, **scores})


def images(s):
    add, image, any_image = s.add, s.input(8, 11, 3, values=pixels), s.input(None, None, 3, values=pixels)
    s.tolerance = 1e-3
    add("Rescaling", s.input(4, 4, 3, dtype="uint8", values=pixels), 1 / 255, -0.5)
    add("Rescaling", image, [1.0, 2.0, 3.0], [0.5, 0.0, 1.0])
    add("Normalization", image, mean=[1.0, 2.0, 3.0], variance=[4.0, 0.5, 2.0])
    add("Normalization", image, axis=None, mean=2.0, variance=3.0, invert=True)
    for axis in (-1, None, (1, 3)):
        layer = s.layers.Normalization(axis)
        layer.adapt(normal(np.random.default_rng(0), (5, 8, 11, 3)).astype("float32"))
        s.keep(layer(image), f"adapted {axis}")
    for method in ("bilinear", "nearest", "bicubic", "lanczos3", "lanczos5"):
        add("Resizing", any_image, 5, 13, method)
    for given, size in product((image, any_image), ((4, 6), (6, 3))):
        add("Resizing", given, *size, crop_to_aspect_ratio=True)
        add("CenterCrop", given, *size)
    add("CenterCrop", image, 12, 5)
    add("RandomCrop", image, 4, 5)
    add("RandomCrop", image, 12, 5)
    add("RandomFlip", image)
    for name in ("Rotation", "Zoom", "Contrast", "Brightness", "Height", "Width"):
        add(f"Random{name}", image, 0.2)
    add("RandomTranslation", image, 0.2, 0.2)


def images_in_keras_3(s):
    add, image, any_image = s.add, s.input(8, 11, 3, values=pixels), s.input(None, None, 3, values=pixels)
    s.tolerance, s.formats = 1e-3, ("model.keras", "+.weights.h5")
    add("Resizing", image, 5, 4, antialias=True)
    add("Resizing", image, 5, 4, **FIRST)
    for size in ((4, 9), (9, 4)):
        add("Resizing", image, *size, pad_to_aspect_ratio=True, fill_value=3.0)
    add("CenterCrop", image, 4, 2, **FIRST)
    add("AutoContrast", image)
    add("AutoContrast", s.input(3, 3, 2, values=lambda *a: normal(*a) * [0, 1]), (-1, 1))
    add("ContrastLimitedAdaptiveHistogramEqualization", image, tile_grid_size=(2, 3))
    add("ContrastLimitedAdaptiveHistogramEqualization", any_image, (0, 510), 0, (3, 2))
    add("Pipeline", image, [s.layers.Rescaling(0.5), s.layers.Equalization(), s.layers.CenterCrop(3, 3)])
    idle = "Solarization AugMix CutMix MixUp Mosaic RandAugment RandomColorJitter RandomErasing"
    idle += " RandomElasticTransform RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective"
    for name in [*idle.split(), "RandomShear"]:
        add(name, image)
    for name in ("ColorDegeneration", "Hue", "Saturation", "Sharpness"):
        add(f"Random{name}", image, 0.3)
    add("RandomPosterization", image, 3)


def audio(s):
    add, sound, channels = s.add, s.input(200), s.input(50, 2)
    s.tolerance = 2e-3
    add("MelSpectrogram", sound, 64, 16, num_mel_bins=8)
    add("MelSpectrogram", sound, 64, 20, 41, "hamming", 8000, 6, max_freq=3000, top_db=10.0, ref_power=2.0)
    add("MelSpectrogram", sound, 32, 32, window=None, num_mel_bins=4, power_to_db=False, mag_exp=1.0)
    for mode in ("log", "magnitude", "psd", "real", "imag", "stft"):
        add("STFTSpectrogram", channels, mode, 12)
    for expands, form in product((False, True), ({}, FIRST)):
        given = s.input(2, 50) if form else channels
        add("STFTSpectrogram", given, "stft", 8, 3, 16, padding="same", expand_dims=expands, **form)


def policies(s):
    x, image, series = s.input(6), s.input(5, 5, 2), s.masked_input(5, 3)
    ids = s.input(4, dtype="int32", values=tokens)
    s.tolerance = 1e-2
    for policy in ("mixed_float16", "float16", "mixed_bfloat16", "float64"):
        own = {"dtype": policy}
        y = s.add("Dense", x, 4, "gelu", **own)
        s.add("Dense", y, 2, "softmax")
        s.add("Add", [y, s.layers.Dense(4)(x)], **own)
        s.add("Embedding", ids, 9, 2, **own)
        s.add("Rescaling", x, 0.5, **own)
        s.add("BatchNormalization", s.add("Conv2D", image, 2, 2, **own), **own)
        s.add("LayerNormalization", x, **own)
        s.add("Dropout", x, 0.1, **own)
        s.add("Flatten", image, **own)
        s.add("LSTM", series, 2, "softsign", **own)
        s.add("MultiHeadAttention", series, 2, 2, call={"value": series}, **own)
    s.can_export = False  # ONNX Runtime hands no bfloat16 to NumPy


def nesting(s):
    keras, layers, x, other = s.keras, s.layers, s.input(4), s.input(4)

    def block(*first, **options):
        return keras.Sequential(
            [*first, layers.Dense(4), layers.BatchNormalization(), layers.Dense(4)], **options
        )

    def functional(*parts):
        y = given = keras.Input((4,))
        for part in parts:
            y = part(y)
        return keras.Model(given, y)

    shared = layers.Dense(4, "tanh")
    s.keep([shared(x), shared(shared(other))], "shared")
    for label, model in (
        ("sequential", block(keras.Input((4,)))),
        ("sequential without an input", block()),
        ("functional", functional(layers.BatchNormalization(), layers.Dense(4))),
        ("deep", functional(block(), layers.Dense(4), functional(block(keras.Input((4,)))))),
    ):
        s.keep([model(x), model(model(other))], label)
    frozen, partly = block(keras.Input((4,))), functional(layers.Dense(4), block(), layers.Dense(4))
    frozen.trainable = partly.layers[1].trainable = partly.layers[2].layers[1].trainable = False
    s.keep([frozen(x), partly(x)], "frozen")
    thawed = functional(layers.Dense(4), layers.BatchNormalization(), layers.Dense(4))
    thawed.trainable = False
    thawed.layers[-1].trainable = True
    s.keep(thawed(x, training=False), "frozen, but for its last layer")
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    pair = keras.Model([b, a], [layers.Dense(2)(a), layers.Subtract()([a, b])])
    s.keep([pair([x, other]), pair([other, x])], "two inputs")
    named = keras.Model({"q": a, "p": b}, {"z": layers.Dense(2)(a), "y": layers.Dense(3)(b)})
    s.keep(named({"p": x, "q": other}), "dicts")
    early = layers.Dense(4)
    early(keras.Input((4,)))
    s.keep(early(x), "first called elsewhere")
    s.keep(x, "an input")


def sharing_between_models(s):
    keras, layers, x = s.keras, s.layers, s.input(4)
    shared, given = layers.Dense(4), keras.Input((4,))
    first = keras.Sequential([keras.Input((4,)), shared, layers.Dense(4)])
    second = keras.Model(given, layers.Dense(2)(shared(layers.Dense(4)(given))))
    s.keep([first(x), second(x), shared(x), layers.Dense(3)(x)])


def in_training(s):
    """What `training=True` at a layer's call means for a prediction."""
    x, on = s.input(3, 4), {"training": True}
    s.add("BatchNormalization", x, call=on)
    s.add("BatchNormalization", x, trainable=False, call=on)
    s.add("Dropout", x, 0.0, call=on)
    s.add("LSTM", x, 2, call=on)
