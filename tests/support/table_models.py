"""Models for scoring tables. Each computes something that a test can write down."""

import numpy as np
import tensorflow as tf
from support.saved import floats, module, save

FEATURES = {
    "age": tf.io.FixedLenFeature([], tf.int64),
    "fare": tf.io.FixedLenFeature([], tf.float32, 0.5),
    "city": tf.io.FixedLenFeature([], tf.string, "nowhere"),
    "stops": tf.io.RaggedFeature(tf.int64),
}


def spec(name, dtype, *shape):
    return tf.TensorSpec(shape, dtype, name)


def export(folder):
    state = module(scale=tf.Variable(2.0, name="scale"), calls=tf.Variable(0.0, name="calls"))

    def mixed(code, size, count):
        return {
            "total": size * state.scale + tf.cast(count, tf.float32),
            "label": tf.strings.join([code, "!"]),
        }

    def parsed(examples):
        found = tf.io.parse_example(examples, FEATURES)
        whole = found["age"] + tf.reduce_sum(found["stops"], 1)
        return {"total": tf.cast(whole, tf.float32) + found["fare"], "place": found["city"]}

    def steps(examples):
        lists = {"clicks": tf.io.FixedLenSequenceFeature([2], tf.int64)}
        return {
            "total": tf.reduce_sum(tf.io.parse_sequence_example(examples, None, lists)[1]["clicks"], [1, 2])
        }

    def checked(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x)]):
            return {"y": tf.identity(x)}

    def doubled(x):
        return {"y": x * state.scale}

    return save(
        folder,
        state,
        serving_default=(
            mixed,
            spec("code", tf.string, None),
            floats(None, name="size"),
            spec("count", tf.int32, None),
        ),
        vector=(doubled, floats(None, 2)),
        matrix=(doubled, floats(None, 2, 2)),
        fixed=(doubled, floats(4, 2)),
        unbatched=(doubled, floats(2)),
        scalar=(doubled, floats()),
        unknown=(doubled, tf.TensorSpec(None, tf.float32, "x")),
        mean=(lambda x: {"y": tf.reduce_mean(x, 1)}, floats(None, None)),
        flagged=(lambda x, by: {"y": x * by}, floats(None), floats(name="by")),
        overall=(lambda x: {"y": tf.reduce_sum(x)}, floats(None)),
        words=(
            lambda text: {"words": tf.strings.split(text).to_tensor()[:, :1]},
            spec("text", tf.string, None),
        ),
        examples=(parsed, spec("examples", tf.string, None)),
        steps=(steps, spec("examples", tf.string, None)),
        checked=(checked, floats(None)),
        running=(lambda x: {"y": x * 0 + state.calls.assign_add(tf.reduce_sum(x))}, floats(None)),
    )


def with_vocabulary(folder):
    """`y` is a word's line in an asset, times a variable, plus what a mutable table holds for it."""
    (words := folder.parent / f"{folder.name}-words.txt").write_text("red\ngreen\nblue\n")
    lines = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
    state = module(
        lines=tf.lookup.StaticHashTable(lines, -1),
        bonus=tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0),
        weights=tf.Variable(np.full(1000, 10), name="weights"),
        file=tf.saved_model.Asset(str(words)),
    )

    def score(word):
        return {"y": state.lines.lookup(word) * state.weights[999] + state.bonus.lookup(word)}

    def reward(word):
        state.bonus.insert(word, tf.ones_like(word, tf.int64) * 7)
        return {"size": state.bonus.size()}

    def read(word):
        return {"y": tf.strings.join([word, tf.io.read_file(state.file)])}

    word = spec("word", tf.string, None)
    return save(folder, state, serving_default=(score, word), reward=(reward, word), read=(read, word))
