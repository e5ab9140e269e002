"""The cases of ops.py. Each is a function of tensors, followed by a maker for each of its inputs."""

import numpy as np
import tensorflow as tf

M = 1 << 20


def normal(*shape, dtype="float32"):
    return lambda rng: rng.standard_normal(shape, np.float32).astype(dtype)


def uniform(low, high, *shape, dtype="float32"):
    return lambda rng: rng.uniform(low, high, shape).astype(dtype)


def integers(limit, *shape, dtype="int32"):
    return lambda rng: rng.integers(limit, size=shape).astype(dtype)


def mask(*shape):
    return lambda rng: rng.random(shape) < 0.5


def then(make, change):
    return lambda rng: change(make(rng))


def weights(*shape):
    return normal(*shape)(np.random.default_rng(1))


def each(module, names, make):
    return {name: (getattr(module, name), make) for name in names.split()}


def words(count):
    return then(integers(20_000, count), lambda ids: np.array([b"Word%d" % i for i in ids], object))


def sentences(count):
    return then(words(count * 20), lambda w: np.array([b" ".join(row) for row in w.reshape(-1, 20)], object))


def encoded(encode, count):
    """Smooth pictures with some noise, which compress as photographs do."""
    coarse = then(uniform(0, 240, count, 16, 16, 3), lambda x: tf.image.resize(x, [256, 256]))
    pictures = then(coarse, lambda x: tf.cast(x + 4 * abs(weights(256, 256, 3)).clip(0, 3), tf.uint8))
    return then(pictures, lambda batch: np.array([encode(picture).numpy() for picture in batch], object))


MATRIX, POSITIVE, INTEGERS = normal(2048, 1024), uniform(0.1, 20, 2048, 1024), integers(1000, 2048, 1024)
SHARES, MASK = uniform(0.01, 0.99, 2048, 1024), mask(2048, 1024)
MAPS, PICTURES = normal(8, 64, 64, 64), uniform(0, 1, 8, 256, 256, 3)


def elementwise():
    return {
        "add": (tf.add, MATRIX, MATRIX),
        "scale and shift": (lambda x: x * weights(1024) + 1, MATRIX),
        "maximum": (tf.maximum, MATRIX, MATRIX),
        "clip": (lambda x: tf.clip_by_value(x, -1, 1), MATRIX),
        "compare": (lambda x, y: (x > y) & (x != 0), MATRIX, MATRIX),
        "where": (tf.where, MASK, MATRIX, MATRIX),
        "where, threshold": (lambda x: tf.where(x > 0, x, 0.0), MATRIX),
        "where, int32": (tf.where, MASK, INTEGERS, INTEGERS),
        "divide_no_nan": (tf.math.divide_no_nan, MATRIX, MATRIX),
        "floormod": (lambda x: x % 3, POSITIVE),
        "floordiv, int32": (lambda x: x // 7, INTEGERS),
        "pow": (tf.pow, POSITIVE, MATRIX),
        "atan2": (tf.atan2, MATRIX, MATRIX),
        "bitwise": (lambda x, y: tf.bitwise.left_shift(x, 3) ^ y, INTEGERS, INTEGERS),
        "cast": (lambda x: tf.cast(x, tf.int32), MATRIX),
        "is_finite": (tf.math.is_finite, MATRIX),
        "multiply, float16": (tf.multiply, *[normal(2048, 1024, dtype="float16")] * 2),
        "multiply, complex64": (tf.multiply, *[normal(2048, 512, dtype="complex64")] * 2),
        "exp, float64": (tf.exp, normal(2048, 1024, dtype="float64")),
        "add, bfloat16": (tf.add, *[normal(2048, 1024, dtype=tf.bfloat16.as_numpy_dtype)] * 2),
        "sigmoid, float64": (tf.sigmoid, normal(1024, 1024, dtype="float64")),
        "erf, float64": (tf.math.erf, normal(1024, 1024, dtype="float64")),
        "divide, complex64": (tf.divide, *[normal(2048, 512, dtype="complex64")] * 2),
        "fake quantization": (tf.quantization.fake_quant_with_min_max_args, MATRIX),
        "cross": (tf.linalg.cross, *[normal(M // 4, 3)] * 2),
        "huber": (lambda x: tf.where(abs(x) < 1, 0.5 * x * x, abs(x) - 0.5), MATRIX),
        **each(tf.math, "exp log log1p expm1 rsqrt sin tan atan asinh", SHARES),
        **each(tf.math, "tanh sigmoid erf erfc round sign", MATRIX),
    }


def special():
    x, shares = uniform(0.1, 20, M // 2), uniform(0.01, 0.99, M // 2)
    few = uniform(0.1, 20, M // 16)
    return {
        "lgamma": (tf.math.lgamma, x),
        "digamma": (tf.math.digamma, x),
        "erfinv": (tf.math.erfinv, shares),
        "bessel_i0e": (tf.math.bessel_i0e, x),
        "igamma": (tf.math.igamma, few, few),
        "betainc": (tf.math.betainc, few, few, uniform(0, 1, M // 16)),
    }


def reductions():
    return {
        "sum": (tf.reduce_sum, MATRIX),
        "sum of rows": (lambda x: tf.reduce_sum(x, 1), MATRIX),
        "sum of columns": (lambda x: tf.reduce_sum(x, 0), MATRIX),
        "sum, int32": (lambda x: tf.reduce_sum(x, 1), INTEGERS),
        "mean of maps": (lambda x: tf.reduce_mean(x, [1, 2]), MAPS),
        "mean of colours": (lambda x: tf.reduce_mean(x, [0, 1, 2]), PICTURES),
        "min, int64": (lambda x: tf.reduce_min(x, 1), integers(M, 1024, 1024, dtype="int64")),
        "l2_loss": (tf.nn.l2_loss, MATRIX),
        "max": (tf.reduce_max, MATRIX),
        "max of rows": (lambda x: tf.reduce_max(x, 1), MATRIX),
        "min of columns": (lambda x: tf.reduce_min(x, 0), MATRIX),
        "prod": (lambda x: tf.reduce_prod(x, 1), uniform(0.9, 1.1, 2048, 1024)),
        "any": (lambda x: tf.reduce_any(x > 3, 1), MATRIX),
        "count_nonzero": (lambda x: tf.math.count_nonzero(x, 1), INTEGERS),
        "argmax": (lambda x: tf.argmax(x, 1), MATRIX),
        "logsumexp": (lambda x: tf.reduce_logsumexp(x, 1), MATRIX),
        "moments": (lambda x: tf.nn.moments(x, [0]), MATRIX),
        "l2_normalize": (lambda x: tf.math.l2_normalize(x, 1), MATRIX),
        "cumsum": (lambda x: tf.cumsum(x, 1), MATRIX),
        "cumprod": (lambda x: tf.math.cumprod(x, 1), uniform(0.9, 1.1, 2048, 1024)),
    }


def segments():
    rows, ids = normal(50_000, 32), integers(1000, 50_000)
    in_order, places = then(ids, np.sort), integers(1000, M // 4, 2)
    return {
        "sum": (tf.math.segment_sum, rows, in_order),
        "max": (tf.math.segment_max, rows, in_order),
        "unsorted sum": (lambda x, i: tf.math.unsorted_segment_sum(x, i, 1000), rows, ids),
        "unsorted max": (lambda x, i: tf.math.unsorted_segment_max(x, i, 1000), rows, ids),
        "unsorted mean of a vector": (
            lambda x, i: tf.math.unsorted_segment_mean(x, i, 1000),
            *(normal(M), integers(1000, M)),
        ),
        "sparse mean": (tf.sparse.segment_mean, rows, integers(50_000, 50_000), in_order),
        "scatter_nd": (lambda i, x: tf.scatter_nd(i, x, [1000, 1000]), places, normal(M // 4)),
        "scatter rows": (tf.tensor_scatter_nd_add, rows, integers(50_000, 20_000, 1), normal(20_000, 32)),
        "scatter update": (tf.tensor_scatter_nd_update, MATRIX, places, then(normal(M // 4), np.ones_like)),
        "bincount": (tf.math.bincount, integers(1000, M)),
        "scatter max": (tf.tensor_scatter_nd_max, rows, integers(50_000, 20_000, 1), normal(20_000, 32)),
        "histogram": (lambda x: tf.histogram_fixed_width(x, [-3.0, 3.0]), MATRIX),
    }


def arrays():
    return {
        "transpose": (tf.transpose, MATRIX),
        "transpose heads": (lambda x: tf.transpose(x, [0, 2, 1, 3]), MAPS),
        "transpose, float64": (tf.transpose, normal(1024, 1024, dtype="float64")),
        "shuffle channels": (lambda x: tf.transpose(tf.reshape(x, [-1, 2, 32]), [0, 2, 1]), MAPS),
        "concat": (lambda x, y: tf.concat([x, y], 1), MATRIX, MATRIX),
        "stack last": (lambda x, y: tf.stack([x, y], -1), MATRIX, MATRIX),
        "split": (lambda x: tf.split(x, 4, 1), MATRIX),
        "strided slice": (lambda x: x[:, ::2, 1::2], MAPS),
        "reverse": (lambda x: tf.reverse(x, [1]), MATRIX),
        "roll": (lambda x: tf.roll(x, 5, 1), MATRIX),
        "tile": (lambda x: tf.tile(x, [2, 4]), normal(1024, 256)),
        "repeat": (lambda x: tf.repeat(x, 4, 0), normal(2048, 256)),
        "pad": (lambda x: tf.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]]), MAPS),
        "pad colours": (lambda x: tf.pad(x, [[0, 0], [0, 0], [0, 0], [0, 1]]), PICTURES),
        "space_to_batch": (lambda x: tf.space_to_batch(x, [2, 2], [[0, 0], [0, 0]]), MAPS),
        "mirror pad": (lambda x: tf.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]], "REFLECT"), PICTURES),
        "depth_to_space": (lambda x: tf.nn.depth_to_space(x, 2), MAPS),
        "gather rows": (tf.gather, normal(50_000, 64), integers(50_000, 256, 128)),
        "gather columns": (lambda x, i: tf.gather(x, i, axis=1), MATRIX, integers(1024, 512)),
        "gather in batches": (lambda x, i: tf.gather(x, i, batch_dims=1), MATRIX, integers(1024, 2048, 256)),
        "gather_nd": (tf.gather_nd, MATRIX, integers(1024, M // 2, 2)),
        "boolean_mask": (tf.boolean_mask, normal(M), mask(M)),
        "positions": (tf.where, MASK),
        "one_hot": (lambda i: tf.one_hot(i, 256), integers(256, 8192)),
        "sequence_mask": (lambda n: tf.sequence_mask(n, 512, tf.float32), integers(512, 4096)),
        "band_part": (lambda x: tf.linalg.band_part(x, -1, 0), normal(8, 512, 512)),
        "set_diag": (tf.linalg.set_diag, normal(128, 128, 128), normal(128, 128)),
        "dynamic_partition": (lambda x, i: tf.dynamic_partition(x, i, 4), MATRIX, integers(4, 2048)),
    }


def ordering():
    edges = np.linspace(-3, 3, 50).tolist()
    return {
        "top_k": (lambda x: tf.math.top_k(x, 10), MATRIX),
        "sort": (tf.sort, normal(256, 1024)),
        "argsort": (lambda x: tf.argsort(x, stable=True), normal(M // 4)),
        "searchsorted": (tf.searchsorted, then(normal(10_000), np.sort), normal(M // 4)),
        "searchsorted in rows": (tf.searchsorted, then(normal(1024, 256), np.sort), normal(1024, 256)),
        "bucketize": (lambda x: tf.raw_ops.Bucketize(input=x, boundaries=edges), normal(M)),
        "unique": (tf.unique, integers(50_000, M // 2, dtype="int64")),
        "median": (lambda x: tf.raw_ops.NthElement(input=x, n=512), MATRIX),
        "invert_permutation": (tf.math.invert_permutation, lambda rng: rng.permutation(M)),
        "in_top_k": (lambda i, x: tf.math.in_top_k(i, x, 5), integers(1024, 2048), MATRIX),
    }


def layers():
    maps, volumes = normal(4, 32, 32, 64), normal(2, 16, 16, 16, 16)

    def doubled(x):
        return tf.nn.conv2d_transpose(x, weights(3, 3, 32, 64), [tf.shape(x)[0], 64, 64, 32], 2)

    def attention(q, k, v):
        return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8) @ v

    return {
        "conv2d": (lambda x: tf.nn.conv2d(x, weights(3, 3, 64, 64), 1, "SAME"), maps),
        "conv1d": (lambda x: tf.nn.conv1d(x, weights(5, 64, 64), 1, "SAME"), normal(8, 1024, 64)),
        "conv3d": (lambda x: tf.nn.conv3d(x, weights(3, 3, 3, 16, 16), [1] * 5, "SAME"), volumes),
        "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 64, 1), [1] * 4, "SAME"), MAPS),
        "conv2d_transpose": (doubled, maps),
        "max_pool": (lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), MAPS),
        "max_pool, overlapping": (lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), MAPS),
        "dilation2d": (
            lambda x: tf.nn.dilation2d(x, weights(3, 3, 64), [1] * 4, "SAME", "NHWC", [1] * 4),
            maps,
        ),
        "avg_pool": (lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"), MAPS),
        "avg_pool1d": (lambda x: tf.nn.avg_pool1d(x, 4, 2, "SAME"), normal(32, 1024, 64)),
        "avg_pool3d": (lambda x: tf.nn.avg_pool3d(x, 2, 2, "VALID"), normal(4, 32, 32, 32, 16)),
        "batch norm, training": (lambda x: tf.compat.v1.nn.fused_batch_norm(x, *weights(2, 64))[0], MAPS),
        "lrn": (tf.nn.local_response_normalization, MAPS),
        "batch norm": (lambda x: tf.nn.batch_normalization(x, *abs(weights(4, 64)), 1e-3), MAPS),
        "attention": (attention, *[normal(32, 128, 64)] * 3),
        "cross entropy": (tf.nn.sparse_softmax_cross_entropy_with_logits, integers(1024, 2048), MATRIX),
        **each(tf.nn, "softmax log_softmax relu leaky_relu elu softplus gelu silu", MATRIX),
    }


def linear_algebra():
    squares = then(normal(64, 64, 64), lambda x: x @ x.mT + 64 * np.eye(64, dtype=x.dtype))
    return {
        "matmul": (tf.matmul, *[normal(512, 512)] * 2),
        "matmul, float64": (tf.matmul, *[normal(512, 512, dtype="float64")] * 2),
        "matmul, int32": (tf.matmul, *[integers(100, 256, 256)] * 2),
        "lu": (tf.linalg.lu, squares),
        "small matmuls": (tf.matmul, *[normal(8192, 8, 8)] * 2),
        "einsum": (lambda x, y: tf.einsum("bqhd,bkhd->bhqk", x, y), *[normal(8, 128, 8, 64)] * 2),
        "inverse": (tf.linalg.inv, squares),
        "solve": (tf.linalg.solve, squares, normal(64, 64, 16)),
        "qr": (tf.linalg.qr, squares),
        "triangular_solve": (tf.linalg.triangular_solve, squares, normal(64, 64, 16)),
        "cholesky": (tf.linalg.cholesky, squares),
        "singular values": (lambda x: tf.linalg.svd(x, compute_uv=False), squares),
    }


def signal():
    sound = normal(16, 32_000)
    return {
        "fft": (tf.signal.fft, normal(512, 1024, dtype="complex64")),
        "rfft": (tf.signal.rfft, normal(1024, 1024)),
        "irfft": (tf.signal.irfft, normal(1024, 513, dtype="complex64")),
        "rfft2d": (tf.signal.rfft2d, normal(16, 256, 256)),
        "frame": (lambda x: tf.signal.frame(x, 400, 160), sound),
        "stft": (lambda x: abs(tf.signal.stft(x, 400, 160)), sound),
        "dct": (tf.signal.dct, normal(4096, 128)),
    }


def images():
    boxes = then(uniform(0, 0.7, 2000, 2), lambda corners: np.hstack([corners, corners + 0.2]))

    def crops(x, boxes):
        return tf.image.crop_and_resize(x, boxes[:128], tf.range(128) % 8, [14, 14])

    def decoded(decode):
        return lambda files: tf.map_fn(
            lambda file: tf.image.resize(decode(file, 3), [128, 128]), files, fn_output_signature=tf.float32
        )

    return {
        "resize": (lambda x: tf.image.resize(x, [224, 224]), PICTURES),
        "resize maps": (lambda x: tf.image.resize(x, [128, 128]), MAPS),
        "resize, nearest": (lambda x: tf.image.resize(x, [128, 128], "nearest"), MAPS),
        "resize, bicubic": (lambda x: tf.image.resize(x, [224, 224], "bicubic"), PICTURES),
        "resize, antialias": (lambda x: tf.image.resize(x, [96, 96], antialias=True), PICTURES),
        "crop_and_resize": (crops, MAPS, boxes),
        "adjust_contrast": (lambda x: tf.image.adjust_contrast(x, 1.5), PICTURES),
        "rot90": (tf.image.rot90, PICTURES),
        "rgb_to_hsv": (tf.image.rgb_to_hsv, PICTURES),
        "hsv_to_rgb": (tf.image.hsv_to_rgb, PICTURES),
        "adjust_hue": (lambda x: tf.image.adjust_hue(x, 0.1), PICTURES),
        "normalize": (lambda x: (x - [0.4, 0.5, 0.6]) / [0.2, 0.3, 0.4], PICTURES),
        "scale a grey picture": (lambda x: x / 255 - 0.5, uniform(0, 255, 32, 256, 256, 1)),
        "unstack colours": (lambda x: tf.unstack(x, axis=-1), PICTURES),
        "grayscale": (tf.image.rgb_to_grayscale, PICTURES),
        "standardize": (tf.image.per_image_standardization, PICTURES),
        "flip": (tf.image.flip_left_right, PICTURES),
        "patches": (lambda x: tf.image.extract_patches(x, *[[1, 8, 8, 1]] * 2, [1] * 4, "VALID"), PICTURES),
        "suppression": (lambda b, s: tf.image.non_max_suppression(b, s, 200), boxes, uniform(0, 1, 2000)),
        "combined suppression": (
            lambda b, s: tf.image.combined_non_max_suppression(b[None, :, None], s[None], 100, 100),
            *(boxes, uniform(0, 1, 2000, 80)),
        ),
        "map over JPEGs": (decoded(tf.io.decode_jpeg), encoded(tf.io.encode_jpeg, 32)),
        "map over PNGs": (decoded(tf.io.decode_png), encoded(tf.io.encode_png, 16)),
    }


def sparse_and_ragged():
    def sparse(places, values):
        return tf.SparseTensor(places, values, [4096, 1024])

    def ragged(values, ids):
        return tf.RaggedTensor.from_value_rowids(values, ids, validate=False)

    def spread(numbers):
        return np.stack(np.divmod(np.arange(len(numbers)) * 32 + numbers, 1024), 1)

    entries = then(integers(32, M // 8), spread), normal(M // 8)
    rows = normal(M // 4), then(integers(10_000, M // 4, dtype="int64"), np.sort)
    return {
        "to_dense": (lambda *x: tf.sparse.to_dense(sparse(*x)), *entries),
        "sparse matmul": (lambda *x: tf.sparse.sparse_dense_matmul(sparse(*x), weights(1024, 32)), *entries),
        "sparse transpose": (lambda *x: tf.sparse.transpose(sparse(*x)), *entries),
        "sparse add": (lambda *x: tf.sparse.add(sparse(*x), sparse(*x)), *entries),
        "to_tensor": (lambda *x: ragged(*x).to_tensor(), *rows),
        "ragged mean": (lambda *x: tf.reduce_mean(ragged(*x), 1), *rows),
    }


def random():
    seed = integers(1000, 2)
    return {
        "uniform": (lambda seed: tf.random.stateless_uniform([M], seed), seed),
        "normal": (lambda seed: tf.random.stateless_normal([M], seed), seed),
        "truncated normal": (lambda seed: tf.random.stateless_truncated_normal([M], seed), seed),
        "integers": (lambda seed: tf.random.stateless_uniform([M], seed, 0, 100, tf.int32), seed),
    }


def strings():
    vocabulary = tf.lookup.KeyValueTensorInitializer([b"Word%d" % i for i in range(15_000)], range(15_000))
    table, many, texts = tf.lookup.StaticHashTable(vocabulary, -1), words(100_000), sentences(5000)
    numbers = then(normal(100_000), lambda x: x.astype(bytes).astype(object))
    ids = np.arange(15_000)
    by_id = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(ids * 7919, ids), -1)
    hashed = tf.strings.to_hash_bucket_fast
    return {
        "hash": (lambda x: hashed(x, 1000), many),
        "hash of integers": (lambda x: hashed(tf.strings.as_string(x), 1000), integers(M, 100_000)),
        "lookup of integers": (lambda x: by_id.lookup(x * 7919), integers(20_000, M // 2, dtype="int64")),
        "lookup": (lambda x: table.lookup(x), many),
        "split": (tf.strings.split, texts),
        "lower, split and look up": (lambda x: table.lookup(tf.strings.split(tf.strings.lower(x))), texts),
        "regex_replace": (lambda x: tf.strings.regex_replace(x, "[0-4]+", ""), texts),
        "regex_replace, any pattern": (lambda x: tf.strings.regex_replace(x, r"\bW\w+[05]\b", "#"), texts),
        "regex_full_match": (lambda x: tf.strings.regex_full_match(x, ".*d1[0-4].*"), texts),
        "keyed hash": (lambda x: tf.strings.to_hash_bucket_strong(x, 1000, [1, 2]), many),
        "hashed bigrams": (lambda x: hashed(tf.strings.ngrams(tf.strings.split(x), 2).values, 1000), texts),
        "join": (lambda x, y: tf.strings.join([x, y], "_"), many, many),
        "substr": (lambda x: tf.strings.substr(x, 1, 4), many),
        "length": (tf.strings.length, many),
        "to_number": (tf.strings.to_number, numbers),
        "base64": (tf.io.decode_base64, then(texts, lambda x: tf.io.encode_base64(x).numpy())),
        "as_string": (tf.strings.as_string, integers(M, 100_000)),
        "unicode_decode": (lambda x: tf.strings.unicode_decode(x, "UTF-8"), texts),
    }


def parsing():
    def example(row):
        message = tf.train.Example()
        message.features.feature["numbers"].float_list.value.extend(row)
        message.features.feature["ids"].int64_list.value.extend(np.flatnonzero(row > 0) * 50)
        message.features.feature["word"].bytes_list.value.append(b"%.1f" % row[0])
        return message.SerializeToString()

    def sequence(row):
        message = tf.train.SequenceExample()
        for number in row[row > -1]:
            message.feature_lists.feature_list["numbers"].feature.add().float_list.value.append(number)
        return message.SerializeToString()

    def records(write):
        return then(normal(5000, 16), lambda rows: np.array([*map(write, rows)], object))

    lists = {"numbers": tf.io.FixedLenSequenceFeature([], tf.float32)}
    features = {
        "numbers": tf.io.FixedLenFeature([16], tf.float32),
        "ids": tf.io.VarLenFeature(tf.int64),
        "word": tf.io.FixedLenFeature([], tf.string),
    }
    return {
        "examples": (lambda x: tf.io.parse_example(x, features), records(example)),
        "sequences": (lambda x: tf.io.parse_sequence_example(x, None, lists), records(sequence)),
        "csv": (lambda x: tf.io.decode_csv(x, [0.0] * 16), records(lambda row: b",".join(row.astype(bytes)))),
        "raw": (lambda x: tf.io.decode_raw(x, tf.float32), records(lambda row: row.tobytes() * 16)),
    }


def pipelines():
    """Steps that models put before and after their networks."""
    tokens = normal(16, 256, 512)

    def boxes(deltas, anchors):
        centres = deltas[..., :2] * 0.1 * anchors[..., 2:] + anchors[..., :2]
        halves = tf.exp(deltas[..., 2:] * 0.2) * anchors[..., 2:] / 2
        return tf.clip_by_value(tf.concat([centres - halves, centres + halves], -1), 0, 1)

    def detections(x):
        scores = tf.sigmoid(x[..., 4:5]) * tf.sigmoid(x[..., 5:])
        return tf.reduce_max(scores, -1), tf.argmax(x[..., 5:], -1)

    def rotary(x):
        (even, odd), angles = tf.split(x, 2, -1), weights(256, 256)
        cos, sin = np.cos(angles), np.sin(angles)
        return tf.concat([even * cos - odd * sin, odd * cos + even * sin], -1)

    def group_norm(x):
        groups = tf.reshape(x, [-1, 64, 64, 8, 8])
        mean, variance = tf.nn.moments(groups, [1, 2, 4], keepdims=True)
        return tf.reshape((groups - mean) * tf.math.rsqrt(variance + 1e-5), tf.shape(x))

    def log_mel(x):
        power = abs(tf.signal.stft(x, 400, 160)) ** 2
        return tf.math.log(power @ tf.signal.linear_to_mel_weight_matrix(64, 257, 16_000) + 1e-6)

    def masked_mean(x, kept):
        kept = tf.cast(kept, tf.float32)[..., None]
        return tf.reduce_sum(x * kept, 1) / tf.maximum(tf.reduce_sum(kept, 1), 1)

    def overlaps(a, b):
        sides = tf.minimum(a[:, None, 2:], b[:, 2:]) - tf.maximum(a[:, None, :2], b[:, :2])
        return tf.reduce_prod(tf.nn.relu(sides), -1)

    def neighbours(x, y):
        scores = tf.matmul(tf.math.l2_normalize(x, 1), tf.math.l2_normalize(y, 1), transpose_b=True)
        return tf.math.top_k(scores, 10).values

    return {
        "decode boxes": (boxes, normal(16, 20_000, 4), uniform(0, 1, 16, 20_000, 4)),
        "best class of each box": (detections, normal(2, 10_000, 85)),
        "overlaps of boxes": (overlaps, *[uniform(0, 1, 1000, 4)] * 2),
        "rotary positions": (rotary, tokens),
        "rms norm": (lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, True) + 1e-6), tokens),
        "group norm": (group_norm, MAPS),
        "log mel": (log_mel, normal(16, 32_000)),
        "masked mean": (masked_mean, tokens, mask(16, 256)),
        "embedding bag": (
            lambda ids: tf.reduce_mean(tf.gather(weights(20_000, 64), ids), 1),
            integers(20_000, 1024, 32),
        ),
        "nearest neighbours": (neighbours, normal(64, 64), normal(20_000, 64)),
        "nucleus": (
            lambda x: tf.cumsum(tf.nn.softmax(tf.sort(x, direction="DESCENDING")), 1),
            normal(8, 32_000),
        ),
        "masked softmax": (lambda x, kept: tf.nn.softmax(tf.where(kept, x, -1e9)), MATRIX, MASK),
    }


FAMILIES = {
    cases.__name__: cases
    for cases in (
        *(elementwise, special, reductions, segments, arrays, ordering, layers, linear_algebra),
        *(signal, images, sparse_and_ragged, random, strings, parsing, pipelines),
    )
}
