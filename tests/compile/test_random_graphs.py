"""Small graphs of ops chosen at random find the faults that lie between ops, and in the passes."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, sample

STEPS = 14


class Graph:
    """Grows a graph from float tensors. `shapes` follows their true sizes, which the graph may not know."""

    def __init__(self, seed, inputs, arrays):
        self.rng = np.random.default_rng(seed)
        self.tensors = [(tensor, array.shape) for tensor, array in zip(inputs, arrays, strict=True)]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def weights(self, *shape):
        return self.rng.normal(0, 0.5, shape).astype("float32")

    def grow(self):
        x, shape = self.pick(self.tensors[-4:])
        steps = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("step_")]
        if (found := self.pick(steps)(x, shape, int(self.rng.integers(len(shape))))) is not None:
            result, shape = found
            if 0 < len(shape) < 6 and 0 < np.prod(shape) < 2000:
                self.tensors.append((result, tuple(shape)))

    def step_unary(self, x, shape, axis):
        return self.pick([tf.nn.relu, tf.tanh, tf.sigmoid, tf.abs, tf.negative, tf.nn.gelu, tf.nn.relu6])(
            x
        ), shape

    def step_binary(self, x, shape, axis):
        partners = [tensor for tensor, other in self.tensors if other == shape]
        sizes = [size if self.rng.random() < 0.5 else 1 for size in shape[axis:]]
        other = self.pick([self.pick(partners), self.weights(*sizes), np.float32(1)])
        return self.pick([tf.add, tf.subtract, tf.multiply, tf.maximum])(
            *self.pick([(x, other), (other, x)])
        ), shape

    def step_transpose(self, x, shape, axis):
        order = self.rng.permutation(len(shape))
        return tf.transpose(x, order), [shape[i] for i in order]

    def step_reshape(self, x, shape, axis):
        sizes = tf.shape(x)
        target = [*(sizes[i] for i in range(axis)), -1, *[1] * self.pick([0, 1])]
        return tf.reshape(x, target), [*shape[:axis], np.prod(shape[axis:]), *target[axis + 1 :]]

    def step_reduce(self, x, shape, axis):
        keep, axes = self.pick([False, True]), sorted({axis, int(self.rng.integers(len(shape)))})
        reduce = self.pick([tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_sum])
        return reduce(x, axes, keep), np.zeros(shape).sum(tuple(axes), keepdims=keep).shape

    def step_slice(self, x, shape, axis):
        item = self.pick([slice(1, None), slice(None, None, -2), slice(-2, 9), -1, None])
        key = (*[slice(None)] * axis, item)
        return x[key], np.zeros(shape)[key].shape

    def step_concat(self, x, shape, axis):
        return tf.concat([x, 2 * x], axis), np.concatenate([np.zeros(shape)] * 2, axis).shape

    def step_pad(self, x, shape, axis):
        pads = self.rng.integers(2, size=(len(shape), 2))
        return tf.pad(x, pads), np.add(shape, pads.sum(1))

    def step_gather(self, x, shape, axis):
        return tf.gather(x, [tf.shape(x)[axis] - 1, 0], axis=axis), [*shape[:axis], 2, *shape[axis + 1 :]]

    def step_dense(self, x, shape, axis):
        return tf.tensordot(x, self.weights(shape[-1], 3), 1) + self.weights(3), [*shape[:-1], 3]

    def step_conv(self, x, shape, axis):
        if len(shape) != 4:
            return None
        stride = self.pick([1, 2])
        y = tf.nn.conv2d(x, self.weights(self.pick([1, 3]), 2, shape[3], 4), stride, "SAME")
        return y, [shape[0], -(-shape[1] // stride), -(-shape[2] // stride), 4]

    step_another_conv = step_conv

    def step_pool(self, x, shape, axis):
        return (
            (self.pick([tf.nn.max_pool2d, tf.nn.avg_pool2d])(x, 2, 1, "SAME"), shape)
            if len(shape) == 4
            else None
        )

    def step_normalise(self, x, shape, axis):
        mean, variance = tf.nn.moments(x, [self.pick([axis, -1])], keepdims=True)
        return self.pick([(x - mean) * tf.math.rsqrt(variance + 0.1), tf.nn.softmax(x, axis)]), shape

    def step_branch(self, x, shape, axis):
        return tf.cond(tf.shape(x)[axis] > 2, lambda: tf.reverse(x, [axis]), lambda: x * 0.5), shape

    def step_loop(self, x, shape, axis):
        steps = tf.minimum(tf.shape(x)[axis], 3)
        return tf.while_loop(lambda i, y: i < steps, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x))[1], shape

    def step_scan(self, x, shape, axis):
        return tf.scan(lambda total, row: 0.5 * total + row, x), shape


def compare(seed):
    arrays = [sample("float32", *shape, seed=seed) for shape in ((2, 5, 4, 3), (2, 5, 4, 3), (3, 1, 4))]

    def build(*inputs):
        graph = Graph(seed, inputs, arrays)
        for _ in range(STEPS):
            graph.grow()
        return [tensor for tensor, _ in graph.tensors[-3:]]

    check(build, *arrays, tolerance=5e-4, export=seed % 4 == 0)


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed):
    compare(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60, 1500))
def test_many_random_graphs(seed):
    compare(seed)
