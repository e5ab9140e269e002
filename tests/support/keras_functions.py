"""The functions that Keras stores as layers, as families for a `Sweep`: expressions of its inputs."""

import numpy as np
import tensorflow as tf
from support.keras_sweeps import normal, one_of

OPERATORS = """
x + y; 2 + x; x - y; 1.5 - x; x * y; x / y; 2 / x; i / 2; i // 2; i % 3; p ** 2; 2 ** x; -x; abs(x); x > y
x <= 0; (x > 0) & (y > 0); (x > 0) | (y > 0); ~(x > 0); (x > 0) ^ (y > 0); x[:, 0]; x[:, -1, 1:3]
x[..., ::-1]; x[:, None]; x[..., None, 1]; s[:, 1:]; x @ m; x - np.float32([1, 2, 3, 4])
"""

KERAS_OPS = """
sum(x, 1); sum(x > 0); mean(x, (1, 2), True); mean(i, 1); max(s, 1); min(x, -1, True); amax(x, 2); amin(x)
prod(x, 2); any(i, 1); all(x > -1, 2); var(x, 1); std(x, (1, 2), True); argmax(x, 1); argmin(x)
argmax(x, -1, True); cumsum(x, 1); cumsum(i); cumprod(x, 2); logsumexp(x, 1); logsumexp(x, (1, 2), True)
add(i, x[..., 0]); add(i, 0.5); multiply(x > 0, x); maximum(x, 0); minimum(x, y); power(p, y); mod(x, 0.7)
floor_divide(x, 0.7); true_divide(i, 3); divide_no_nan(x, ops.floor(y)); arctan2(x, y); logical_xor(i, i > 2)
logical_not(i); round(x, 1); round(x); round(x * 99, -1); clip(x, -0.5, 0.7); where(x > 0, x, 0.0)
where(x > 0, 1, 0); where(x > 0, 1.0, y); cast(x * 3, "int32"); stop_gradient(x); copy(x); zeros_like(x)
ones_like(x, "int32"); full_like(x, 3); convert_to_tensor(x); softmax(x, 1); log_softmax(x, 1); gelu(x)
gelu(x, False); elu(x, 0.5); leaky_relu(x, 0.1); reshape(x, (-1, 2, 6)); ravel(x); transpose(x)
transpose(x, (0, 2, 1)); swapaxes(x, 1, -1); moveaxis(x, 0, -1); expand_dims(x, -1); expand_dims(x, (1, 3))
squeeze(x[:, :1], 1); concatenate([x, y], 1); stack([x, y], -1); unstack(x, axis=1); split(x, 2, -1)
split(x, [1, 3], 2); flip(x, 1); roll(x, 1, 2); roll(x, 5); sort(x, 1); top_k(x, 2); tile(x, (1, 2, 1))
tile(x, 2); repeat(x, 2, 1); repeat(x, [1, 0, 2], 1); take(x, [0, -1], 1); take(x, i, 2); tril(x); triu(x, 1)
pad(x, ((0, 0), (1, 2), (0, 1))); pad(x, ((0, 0), (1, 1), (1, 1)), "reflect"); slice(x, (0, 1, 0), (1, 2, 3))
pad(x, ((0, 0), (1, 0), (0, 0)), constant_values=2.0); one_hot(i, 5); one_hot(i, 5, 1, "int32"); matmul(x, m)
matmul(x, np.float32([1, 2, 3, 4])); dot(x, np.ones((4, 2), "float32")); tensordot(x, y, ([1, 2], [1, 2]))
einsum("bij,bjk->bik", x, m); norm(x, axis=1); norm(x, 1, -1, True); norm(x, axis=(1, 2)); norm(x, 3, 1)
normalize(x); normalize(x, 1, 1); broadcast_to(x[:1, :1], (2, 3, 4)); image.resize(picture, (3, 7))
image.resize(picture, (3, 2), "nearest", crop_to_aspect_ratio=True)
"""
KERAS_UNARY = """
exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan sinh cosh tanh erf erfinv floor ceil reciprocal arcsin
arccos arctan arcsinh arctanh isnan isinf isfinite abs absolute negative square sign relu relu6 sigmoid
softplus softsign silu selu log_sigmoid hard_sigmoid hard_silu hard_tanh tanh_shrink sparse_plus
sparse_sigmoid
"""

TENSORFLOW = """
reduce_sum(x, 1); reduce_mean(x, axis=[1, 2], keepdims=True); reduce_max(s, axis=1); reduce_min(x)
reduce_prod(x, -1); reduce_any(x > 0, 1); reduce_all(x > -1, 2); math.reduce_variance(x, 1); argmax(x, 1)
math.reduce_std(x, -1, True); reduce_logsumexp(x, 1); argmin(x, -1, tf.int32); math.count_nonzero(i, 1)
cumsum(x, 1, True, True); math.cumprod(x, 2); nn.moments(x, [1]); add(x, 1); subtract(1.0, x); multiply(x, y)
divide(x, 2); maximum(x, 0); minimum(0.0, x); pow(p, y); math.squared_difference(x, y); atan2(x, y)
add_n([x, y]); math.divide_no_nan(x, tf.floor(y)); math.floormod(i, 2); equal(i, 1); not_equal(i, 1)
scalar_mul(2.0, x); math.multiply_no_nan(x, y); math.xlogy(x, p); realdiv(x, y); clip_by_value(x, -0.5, 0.7)
where(x > 0, x, 0.0); where(x > 0, 1, 0); cast(x * 3, tf.int32); cast(i, "float32"); identity(x)
stop_gradient(x); zeros_like(x); ones_like(x, tf.int32); convert_to_tensor(x); nn.softmax(x); nn.softmax(x, 1)
nn.log_softmax(x, 1); nn.gelu(x); nn.gelu(x, True); nn.silu(x); nn.leaky_relu(x, 0.1)
nn.bias_add(x, [1.0, 2.0, 3.0, 4.0]); norm(x, axis=1); math.l2_normalize(x, -1); math.l2_normalize(x)
norm(x, 1, -1, True); norm(x, axis=[1, 2]); matmul(x, m); linalg.normalize(x, axis=1)
matmul(x, y, transpose_b=True); matmul(x, y, adjoint_a=True); shape(s); size(s)
tensordot(x, np.ones((4, 2), "float32"), 1); tensordot(x, y, [[1, 2], [1, 2]])
multiply(x, [1.0, 2.0, 3.0, 4.0]); reshape(x, (-1, 2, 6)); reshape(s, [tf.shape(s)[0], tf.shape(s)[1] * 2])
transpose(x, [0, 2, 1]); transpose(x); expand_dims(x, -1); squeeze(x[:, :1], 1); squeeze(x[:, :1], [1])
concat([x, y], 1); concat(values=[x], axis=0); stack([x, y], -1); unstack(x, axis=1); split(x, 2, -1)
split(x, [1, 3], 2); reverse(x, [1]); roll(x, 1, 2); sort(x, 1); sort(x, direction="DESCENDING")
math.top_k(x, 2); tile(x, [1, 2, 1]); repeat(x, 2, 1); repeat(x, tf.shape(s)[1], 1); gather(x, [0, 2], axis=1)
gather(x, i, axis=2, batch_dims=1); gather_nd(x, [[0, 1]]); slice(x, [0, 1, 0], [-1, 2, 3])
pad(x, [[0, 0], [1, 2], [0, 1]], constant_values=2); one_hot(i, 5)
pad(x, [[0, 0], [1, 1], [1, 1]], "REFLECT"); one_hot(i, 5, 2, -1, 1); one_hot(i, 5, dtype=tf.int64)
zeros([tf.shape(x)[0], 2]); ones(tf.shape(s), tf.int32); fill(tf.shape(s), 2.0); range(tf.shape(s)[1])
range(1, tf.shape(s)[1], dtype=tf.float32); broadcast_to(x[:, :1], tf.shape(x)); linalg.band_part(x, -1, 0)
sequence_mask(i[:, 0], 5); sequence_mask(i[:, 0], dtype=tf.float32); ensure_shape(x, [None, 3, 4])
image.resize(picture, (3, 7)); image.resize(picture, tf.shape(s)[1:], "nearest"); image.flip_up_down(picture)
image.flip_left_right(picture); image.rgb_to_grayscale(picture); image.grayscale_to_rgb(picture[..., :1])
image.per_image_standardization(picture); nn.depth_to_space(tf.nn.space_to_depth(picture, 2) * 2, 2)
image.extract_patches(picture, [1, 2, 2, 1], [1, 2, 2, 1], [1, 1, 1, 1], "VALID")
"""
TENSORFLOW_UNARY = """
abs exp expm1 log log1p sqrt rsqrt square sin cos tan asin acos atan sinh cosh tanh erf erfc asinh atanh
sigmoid softplus floor ceil round rint sign reciprocal lgamma negative is_nan is_inf is_finite log_sigmoid
"""


def _listed(text, prefix=""):
    return [prefix + item.strip() for item in text.strip().replace("\n", ";").split(";")]


def _keep_all(s, expressions, **modules):
    names = {
        "x": s.input(3, 4),
        "y": s.input(3, 4),
        "m": s.input(4, 2),
        "s": s.input(None, 2),
        "p": s.input(3, 4, values=lambda *a: np.tanh(abs(normal(*a))) * 0.9 + 0.01),
        "i": s.input(3, dtype="int32", values=one_of(range(4))),
        "picture": s.input(4, 6, 3),
    }
    for expression in expressions:
        s.keep(eval(expression, {"np": np, **modules, **names}), expression)


def keras_ops(s):
    expressions = [*_listed(OPERATORS), *_listed(KERAS_OPS, "ops.")]
    expressions += [f"ops.{name}(p)" for name in KERAS_UNARY.split()]
    expressions += [f"keras.activations.{name}(x)" for name in ("relu", "tanh", "gelu", "softmax")]
    expressions += [
        f"keras.applications.{name}.preprocess_input(picture)" for name in ("xception", "resnet50")
    ]
    _keep_all(s, expressions, ops=s.keras.ops, keras=s.keras)


def tensorflow_ops(s):
    s.formats = [form for form in s.formats if form != "model.keras"]  # which cannot hold an ellipsis
    expressions = [*_listed(OPERATORS), *_listed(TENSORFLOW, "tf.")]
    expressions += [f"tf.math.{name}(p)" for name in TENSORFLOW_UNARY.split()]
    expressions += [f"tf.nn.{name}(x)" for name in ("relu", "relu6", "elu", "selu", "softsign")]
    expressions += [f"keras.activations.{name}(x)" for name in ("relu", "tanh", "gelu", "softmax", "swish")]
    expressions += [
        f"keras.backend.{call}" for call in _listed("mean(x, 1); sum(x, 1); batch_dot(x, m); sqrt(p)")
    ]
    expressions += [
        f"keras.applications.{name}.preprocess_input(picture)"
        for name in ("xception", "resnet50", "densenet")
    ]
    _keep_all(s, expressions, tf=tf, keras=s.keras)
