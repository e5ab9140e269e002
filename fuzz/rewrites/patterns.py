"""The patterns, as TensorFlow code. Each takes a `Parts`, which hands out its inputs and weights."""

import math

import numpy as np
import tensorflow as tf

PATTERNS = {}


def pattern(function):
    PATTERNS[function.__name__] = function
    return function


def mean(x, axis=-1):
    return tf.reduce_mean(x, axis, keepdims=True)


def conv(p, x, size=3, channels=16, padding="SAME"):
    return tf.nn.conv2d(x, p.weights(size, size, x.shape[-1] or 16, channels) / 4, 1, padding)


def images(p):
    return p.input(2, 6, 6, 16)


def activation(p, x):
    """ONNX Runtime joins most of these to a product or a convolution."""
    return p.choice(
        tf.nn.relu,
        tf.nn.relu6,
        tf.sigmoid,
        tf.tanh,
        tf.nn.leaky_relu,
        tf.nn.elu,
        tf.nn.selu,
        tf.nn.softplus,
        tf.nn.softsign,
        tf.nn.silu,
        tf.nn.gelu,
        lambda x: tf.clip_by_value(x * 0.2 + 0.5, 0, 1),
        lambda x: x * tf.nn.relu6(x + 3) / 6,
    )(x)


# Normalisation


@pattern
def layer_norm(p, x=None):
    x = p.input(2, 8, 8) if x is None else x
    centred = x - mean(x)
    square = p.choice(lambda d: d**2, lambda d: d * d, tf.square)(centred)
    return centred / tf.sqrt(mean(square) + 1e-5) * p.weights(8) + p.weights(8)


@pattern
def layer_norm_of_keras(p):
    x = p.input(2, 8, 8)
    centre, variance = tf.nn.moments(x, [-1], keepdims=True)
    y = tf.nn.batch_normalization(x, centre, variance, p.weights(8), p.weights(8), 1e-3)
    return y * p.weights(8) + p.weights(8)


@pattern
def root_mean_square_norm(p):
    x = p.input(2, 8, 8)
    return x / tf.sqrt(mean(p.choice(lambda d: d**2, lambda d: d * d)(x)) + 1e-6) * p.weights(8)


@pattern
def layer_norm_behind_a_shortcut(p):
    x = p.input(2, 8, 8)
    return layer_norm(p, p.choice(x, x @ p.weights(8, 8) + p.weights(8)) + p.input(2, 8, 8))


@pattern
def layer_norm_of_embeddings(p):
    words, kinds = p.indices(10, 2, 8), p.indices(2, 2, 8)
    places = tf.gather(p.weights(12, 8), p.choice(tf.range(tf.shape(words)[1]), tf.range(8)[None]))
    return layer_norm(p, tf.gather(p.weights(10, 8), words) + places + tf.gather(p.weights(2, 8), kinds))


# Activations


@pattern
def gelu(p):
    x = p.input(2, 8, 8)
    x = p.choice(x, x + p.weights(8), x @ p.weights(8, 8) + p.weights(8))
    y = p.choice(
        tf.nn.gelu,
        lambda x: tf.nn.gelu(x, approximate=True),
        lambda x: x * (tf.math.erf(x / math.sqrt(2)) + 1) * 0.5,
        lambda x: x * 0.5 * (tf.math.erf(x / math.sqrt(2)) + 1),
        lambda x: x * 0.5 * (tf.tanh(x * 0.7978845608 * (x * 0.044715 * x + 1)) + 1),
        lambda x: x * tf.sigmoid(x * 1.702),
    )(x)
    return p.choice(y, y @ p.weights(8, 8) + p.weights(8))


@pattern
def gated_unit(p):
    gate, x = tf.split(p.input(2, 8, 16), 2, -1)
    return (gate * tf.sigmoid(gate) * x) @ p.weights(8, 8) + p.weights(8)  # a swish's tail is lost in the sum


@pattern
def choice_in_a_long_formula(p):
    x, y = p.input(4, 8), p.choice(p.input(4, 8), p.input(4, 1), p.weights(8), p.number(0))
    chosen = tf.where(p.choice(x > 0, x > y, y < 1), *p.choice((x, y), (y, x)))
    return p.choice(chosen, (tf.sin(chosen) * y + x, tf.math.erfc(chosen)))


@pattern
def scalars_on_a_column(p):
    x = p.input(4, 8) @ p.weights(8, 1) + p.weights(1)
    return activation(p, tf.maximum(x, p.choice(p.number(0.5), p.input(1))) / 3)


@pattern
def extremes_and_picks(p):
    x, picks = p.input(4, 8), p.indices(8, 4, 3)
    picked = tf.gather(x, picks, axis=1, batch_dims=p.choice(0, 1))
    return tf.reduce_max(picked, p.choice(0, -1, None)), tf.argmin(x, 1), tf.reduce_sum((picks - 4) % 3, 1)


@pattern
def prelu(p):
    x = p.input(2, 8, 8)
    y = tf.where(x > 0, x, x * p.choice(p.weights(8), p.number(0.2)))
    return p.choice(y, 1 / y)


@pattern
def slow_activations(p):
    x = p.input(3, 16, 16)
    return p.choice(x * tf.tanh(tf.nn.softplus(x)), activation(p, x), activation(p, activation(p, x)))


@pattern
def small_probabilities(p):
    logits = p.input(4, 8) - 20
    probability = tf.sigmoid(logits)
    small = p.choice(probability, -tf.nn.silu(logits), -tf.nn.gelu(logits * 0.25 - 1))
    small = p.choice(
        small * tf.abs(p.input(4, 8)),
        probability @ tf.abs(p.weights(8, 8)),  # the tails of the other two are lost in a product
        small + 1e-12,
        small * 1e9,
        tf.nn.softmax(small * 1e9),
        small / tf.reduce_sum(small, -1, keepdims=True),
        tf.cond(tf.size(small) > 2, lambda: small, lambda: small * 2),
        tf.while_loop(lambda i, s: i < 2, lambda i, s: (i + 1, tf.sqrt(s)), (0, small))[1],
    )
    return p.choice(small, tf.math.log(small))


@pattern
def clipped_twice(p):
    return tf.clip_by_value(p.choice(tf.nn.relu, tf.nn.relu6)(p.input(4, 8)), -1, 2)


# Products


@pattern
def dense(p):
    x = p.choice(lambda: p.input(8, 8), lambda: p.input(2, 8, 8))()
    y = p.choice(tf.matmul, lambda x, w: tf.tensordot(x, w, 1))(x, p.weights(8, 8))
    return activation(p, y + p.choice(p.weights(8), p.input(8, 8), p.input(8, 1)))


@pattern
def scaled_product(p):
    x, y = p.input(2, 8, 8), p.choice(p.input(2, 8, 8), p.weights(8, 8))
    return ((x * 0.5) @ (y / 3)) * 0.25


@pattern
def product_with_balanced_scales(p):
    x, y = p.input(8, 8, scale=1e20), p.input(8, 8, scale=1e20)
    return p.choice(lambda: (x * 1e-20) @ (y * 1e-20), lambda: (x / 1e20) @ (y / 1e20) + p.weights(8))()


@pattern
def transposed_product(p):
    x, y = p.input(4, 4, 4), p.input(4, 4, 4)
    x = tf.transpose(x, p.choice([0, 2, 1], [1, 0, 2], [1, 2, 0]))
    return tf.transpose(tf.matmul(x, y, transpose_b=True), [0, 2, 1])


@pattern
def transposed_dense(p):
    y = tf.transpose(p.input(8, 8)) @ tf.transpose(p.input(8, 8))
    return tf.add_n([tf.transpose(y + p.weights(8)), p.input(8, 8)])


@pattern
def attention(p):
    x = layer_norm(p, p.input(2, 4, 8))

    def heads(perm):
        split = tf.reshape(x @ p.weights(8, 8), [-1, 4, 2, 4]) + p.weights(2, 4)
        return tf.transpose(split, perm)

    scores = heads([0, 2, 1, 3]) @ heads([0, 2, 3, 1]) / 2
    mask = (1 - tf.cast(p.indices(2, 2, 4), p.dtype))[:, None, None] * -10000
    mixed = tf.nn.softmax(scores + mask) @ heads([0, 2, 1, 3])
    return x + tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, 4, 8]) @ p.weights(8, 8)


# Convolutions


@pattern
def convolution_with_scale_and_shift(p):
    x = tf.pad(images(p), [[0, 0], [1, 1], [0, 2], [0, 0]])
    return activation(p, conv(p, x, padding="VALID") * p.weights(16) + p.weights(16))


@pattern
def convolution_with_balanced_scales(p):
    return conv(p, p.input(2, 6, 6, 16, scale=1e-25)) * 1e25 * 1e15


@pattern
def residual_block(p):
    x = activation(p, conv(p, images(p)) + p.weights(16))
    other = p.choice(x, mean(x, [1, 2]), images(p))
    return conv(p, activation(p, conv(p, x, 1) + p.weights(16) + other), 1)


@pattern
def squeeze_and_excite(p):
    x = tf.nn.silu(tf.nn.depthwise_conv2d(images(p), p.weights(3, 3, 16, 1), [1] * 4, "SAME"))
    gate = tf.sigmoid(conv(p, tf.reshape(tf.reduce_mean(x, [1, 2]), [-1, 1, 1, 16]), 1))
    return conv(p, x * gate, 1) + p.weights(16)


@pattern
def padded_pooling(p):
    x = p.choice(lambda x: x, lambda x: conv(p, x))(images(p))
    pool = p.choice(tf.nn.max_pool2d, tf.nn.avg_pool2d)
    return pool(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, p.choice("VALID", "SAME"))


@pattern
def between_convolutions(p):
    between = p.choice(
        lambda y: tf.concat(tf.split(y, 2, 3)[::-1], 3),
        lambda y: tf.concat([y, conv(p, y)], 1)[:, 1:-2, ::2],
        lambda y: y - tf.reduce_max(y, 3, keepdims=True),
        lambda y: tf.nn.softmax(y) * p.weights(6, 1, 1),
        lambda y: tf.pad(y, [[0, 0], [1, 2], [0, 1], [0, 0]], "REFLECT"),
        lambda y: tf.tile(y, [1, 2, 1, 1]),
        lambda y: tf.cast(tf.image.resize(y, [12, 12], "nearest"), p.dtype),
        lambda y: tf.cast(tf.image.resize(y, [12, 12]), p.dtype),
        lambda y: tf.cast(tf.compat.v1.image.resize_bilinear(y, [12, 18], align_corners=True), p.dtype),
        lambda y: tf.nn.depth_to_space(tf.nn.space_to_depth(y, 2), 2),
        lambda y: tf.compat.v1.nn.fused_batch_norm(
            y, *(tf.cast(tf.abs(p.weights(16)), tf.float32) for _ in range(4)), is_training=False
        )[0],
    )
    return tf.cast(conv(p, between(conv(p, images(p)))), tf.float32)  # as precise as resizing is


@pattern
def reduction_behind_a_convolution(p):
    reduce = p.choice(tf.reduce_mean, tf.reduce_sum, tf.reduce_max)
    return reduce(conv(p, images(p)), p.choice([1, 2], [3], [0, 3], [0, 2]))


@pattern
def convolutions_of_sequences(p):
    x = tf.ensure_shape(p.input(2, 8, 8), [None, None, 8])
    x = tf.nn.relu(tf.nn.conv1d(x, p.weights(3, 8, 8), 1, "SAME") + p.weights(8))
    y = tf.nn.conv1d(tf.pad(x, [[0, 0], [2, 0], [0, 0]]), p.weights(3, 8, 8), 1, "VALID")
    return tf.reduce_mean(tf.concat([x + y, y], 2), 1)


@pattern
def dilated_convolution(p):
    x = tf.space_to_batch(images(p), [2, 2], [[2, 2], [2, 2]])
    return tf.batch_to_space(conv(p, x, padding="VALID"), [2, 2], [[0, 0], [0, 0]])


@pattern
def slices_joined_by_depth(p):
    x = p.input(2, 4, 4, 4)
    corners = p.choice([(0, 0), (0, 1), (1, 0), (1, 1)], [(0, 0), (1, 0), (0, 1), (1, 1)])
    return tf.concat([x[:, :, row::2, column::2] for row, column in corners], 1)


# Arithmetic that looks idle


@pattern
def neutral_numbers(p):
    x = p.input(4, 8)
    zero, one = p.choice((0, 1), (1e-50, 1 + 1e-9))
    y = p.choice(x + zero, x - zero, x * one, x / one, one / x * p.input(4, 8), (x + 1e7) - 1e7)
    return tf.abs(y), 1 / y


@pattern
def equal_branches(p):
    x = p.input(4, 8)
    return 1 / (x * 0.0), 1 / (x * -0.0), tf.nn.leaky_relu(x, 0.25) - tf.nn.leaky_relu(x, 0.5)


@pattern
def casts(p):
    x = p.input(4, 8, scale=100)
    for _ in range(2):
        x = tf.cast(x, p.choice(tf.float16, tf.float32, tf.float64, tf.int32, tf.int64, tf.bool))
    return p.choice(tf.cast(x, p.dtype) + 1, tf.shape(x))


@pattern
def negated_choice(p):
    x, y = p.input(4, 8), p.input(4, 8)
    return tf.where(~(x > y), x, y)


@pattern
def filled_rows(p):
    x = p.input(4, 8)
    flags = tf.tile(tf.reshape(p.input(4) > 0, [-1, 1]), [1, tf.shape(x)[1]])
    return tf.compat.v1.where(flags, tf.zeros_like(x), x)


# Shapes and indices


@pattern
def gather_of_a_range(p):
    x = p.input(4, 4, 4)
    size = tf.shape(x, p.choice(tf.int32, tf.int64))[1]
    return tf.gather(x, tf.range(*p.choice((0, size, 1), (size - 1, -1, -1), (1, size, 2))), axis=1)


@pattern
def gathers_of_each_part(p):
    x = tf.abs(p.input(3, 3, 3))
    parts = p.choice([0, 1, 2], [[0], [1], [2]], [0, [1], 2])
    return p.choice([tf.gather(x, part, axis=1) for part in parts], [x[:, 0:1], x[:, 1:3]], [x[0], x[1:]])


@pattern
def whole_slice(p):
    x = tf.abs(p.input(4, 4))
    return -p.choice(x[0:], x[:, ::-1], x[::1, 0:4], x[-9::-1], tf.slice(x, [0, 0], [-1, -1]))


@pattern
def reshapes(p):
    x = tf.abs(p.input(2, 4, 4))
    sizes = tf.shape(x)
    last = p.choice(-1, 16, sizes[1] * sizes[2], tf.cast(p.integer(16), tf.int32))
    y = tf.reshape(x, [sizes[0], last])
    y = p.choice(y, tf.reshape(y, [sizes[0], 2, -1]), tf.reshape(y[:, None], [-1, 4]))
    return -y, tf.shape(y)


@pattern
def transposes(p):
    x = tf.transpose(p.input(3, 3, 3), [1, 2, 0])
    between = p.choice(
        lambda: x + p.weights(3),
        lambda: x * p.input(3, 3),
        lambda: tf.cumsum(x, 1),
        lambda: tf.gather(x, [2, 0], axis=1),
        lambda: tf.squeeze(x[:, :1], 1)[None],
        lambda: tf.reshape(x, [3, 3, 3, 1])[..., 0],
        lambda: tf.tile(x, [1, 2, 1]),
        lambda: tf.nn.log_softmax(x),
        lambda: tf.argmax(x, 1)[None],
        lambda: tf.reduce_sum(x, [0], keepdims=True),
    )
    return tf.transpose(between(), [2, 0, 1])


@pattern
def broadcast(p):
    x = tf.abs(p.input(4, 1))
    return -p.choice(tf.broadcast_to(x, [tf.shape(x)[0], 1]), tf.tile(x, [1, 1]), x + p.weights(1))


@pattern
def sums_over_several_axes(p):
    return p.choice(tf.reduce_sum, tf.reduce_mean)(p.input(4, 8, 4, 8), [0, 2, 3])


@pattern
def length_of_a_range(p):
    step = p.choice(0.01, 0.1, 0.3, 1 / 3, 0.7)
    numbers = tf.range(*map(p.number, (p.choice(0, 0.1, -1), p.choice(1, 0.6, 2.1, 7), step)))
    return tf.raw_ops.Shape(input=p.input(3, 1) > numbers), numbers[-1]


@pattern
def range_of_large_integers(p):
    dtype = p.choice(np.int32, np.int64)
    large = int(np.iinfo(dtype).max) // 4 + 1
    start = p.choice(tf.constant(0, dtype), tf.cast(p.integer(0), dtype))
    numbers = tf.range(start, dtype(large * 2 + 1), dtype(large))
    return numbers, tf.raw_ops.Size(input=numbers)


@pattern
def sum_of_lookups(p):
    return tf.reduce_sum(tf.gather(p.weights(10, 8), p.indices(10, 4, 3)), 1)


@pattern
def embedding_bag(p):
    ids = tf.sparse.from_dense(p.indices(5, 4, 3))
    combiner = p.choice("sum", "mean", "sqrtn")
    return tf.nn.safe_embedding_lookup_sparse(
        p.weights(5, 4), ids.with_values(ids.values - 2), None, combiner
    )


# Feature columns


@pattern
def column_of_ids(p):
    x = tf.cast(p.indices(9, 6), tf.int64)[:, None] - 3
    places = tf.where(tf.not_equal(x, -1))
    ids = tf.gather_nd(x, places)
    ids = tf.where((ids < 0) | (ids >= 4), tf.fill(tf.shape(ids), np.int64(2)), ids)
    column = tf.SparseTensor(places, ids, tf.shape(x, tf.int64))
    return p.choice(
        lambda: tf.nn.safe_embedding_lookup_sparse([p.weights(4, 3)], column),
        lambda: tf.sparse.to_dense(column, -1),
    )()


@pattern
def z_score(p):
    x, variance = p.input(4, 2), p.number(np.array(p.choice(0, 4), p.dtype))
    return tf.where(tf.cast(tf.zeros_like(x) + variance, tf.bool), x / tf.sqrt(variance), x)


# Loops


@pattern
def counting_loop(p):
    start = p.choice(p.integer(0), tf.constant(0, tf.int64), tf.constant(-3, tf.int64))
    count, limit = p.integer(5), p.choice(p.integer(7), p.integer(2**63 - 1), p.integer(-(2**63)))
    narrow = p.choice(lambda i: i, lambda i: tf.cast(i, tf.int32))

    def goes_on(i, k, total):
        return (i < tf.minimum(count, 9)) & (narrow(k) <= narrow(limit))

    def step(i, k, total):
        return i + 1, k + 1, total * 2 + tf.cast(i, p.dtype)

    return tf.while_loop(goes_on, step, (np.int64(0), start, p.input(4)))


@pattern
def loop_that_fills_a_list(p):
    x, shift = p.input(4, 8), p.input(8)
    return p.choice(
        lambda: tf.map_fn(lambda row: row + tf.exp(shift), x),
        lambda: tf.scan(lambda total, row: total * 0.5 + row, x, shift),
        lambda: tf.scan(lambda total, row: total * 0.5 + row, x),
    )()


@pattern
def recurrent_cell(p):
    x, first = p.input(3, 2, 4), p.input(2, 4)

    def gates(row, h, count):
        mixed = row @ p.weights(4, 4 * count) + h @ p.weights(4, 4 * count) + p.weights(4 * count)
        return tf.split(mixed, count, 1)

    def lstm(states, row):
        i, f, g, o = gates(row, states[0], 4)
        c = tf.sigmoid(f) * states[1] + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(c), c

    def gru(h, row):
        z, r = map(tf.sigmoid, gates(row, h, 2))
        return z * h + (1 - z) * tf.tanh(gates(row, r * h, 1)[0])

    def simple(h, row):
        return tf.tanh(gates(row, h, 1)[0])

    cell = p.choice(lstm, gru, simple)
    return tf.nest.flatten(tf.scan(cell, x, (first, first * 2) if cell is lstm else first))[0]


@pattern
def unrolled_cell(p):
    x, h, kernel = p.input(6, 2, 4), p.input(2, 4), p.weights(8, 16)
    c = h * 2
    for row in tf.unstack(x, 6):
        i, f, g, o = tf.split(tf.concat([row, h], 1) @ kernel, 4, 1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
    return h
