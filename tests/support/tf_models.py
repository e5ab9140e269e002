"""Small models that TensorFlow writes, and its two ways of loading one."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
X = np.array([[1.0, -2.0], [0.5, 3.0]], np.float32)


def by_objects(path, signature="serving_default", **feeds):
    """The outputs after `tf.saved_model.load`."""
    loaded = tf.saved_model.load(str(path), ["serve"])
    outputs = loaded.signatures[signature](**{key: tf.constant(value) for key, value in feeds.items()})
    return {key: value.numpy() for key, value in outputs.items()}


def by_session(path, signature="serving_default", **feeds):
    """The outputs after loading as TensorFlow Serving does."""
    with tf.Graph().as_default(), v1.Session() as session:
        ends = v1.saved_model.load(session, ["serve"], str(path)).signature_def[signature]
        fetches = {key: info.name for key, info in ends.outputs.items()}
        return session.run(fetches, {ends.inputs[key].name: value for key, value in feeds.items()})


def assert_loaders_give(path, want, signature="serving_default", **feeds):
    for load in (by_objects, by_session):
        (got,) = load(path, signature, **feeds).values()
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, err_msg=load.__name__)


def run_graph(path, fetch, feeds, first=None):
    with tf.Graph().as_default(), v1.Session() as session:
        graph = v1.GraphDef()
        if path.suffix == ".pbtxt":
            from google.protobuf import text_format

            text_format.Parse(path.read_text(), graph)
        else:
            graph.ParseFromString(path.read_bytes())
        tf.import_graph_def(graph, name="")
        if first:
            session.run(first)
        return session.run(fetch, feeds)


def export(path, module, function, *specs, **more_signatures):
    specs = specs or (tf.TensorSpec([None, 2], name="x"),)
    functions = {"serving_default": function, **more_signatures}
    signatures = {
        name: tf.function(f, autograph=False).get_concrete_function(*specs) for name, f in functions.items()
    }
    tf.saved_model.save(module, str(path), signatures=signatures)
    return path


def export_tf2(path):
    """y = x * layer.w + 1, with an optimizer. The signature `plain` is x + 1, and `spare` goes unused."""
    root = tf.Module()
    root.layer = tf.Module()
    root.layer.w = tf.Variable([2.0, 3.0], name="w")
    root.spare = tf.Variable(5, name="spare")
    root.optimizer = tf.Module()
    root.optimizer.iterations, root.optimizer.learning_rate = tf.Variable(1), tf.Variable(0.1)
    return export(path, root, lambda x: {"y": x * root.layer.w + 1}, plain=lambda x: {"y": x + 1})


def export_tf1(path, resource=False):
    """y = x @ [[1, 2], [3, 4]], with the matrix in two parts, and Adam. Writes `model` and `ckpt.meta`."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        w = v1.get_variable("net/w", [2, 2], partitioner=v1.fixed_size_partitioner(2), use_resource=resource)
        y = tf.identity(tf.matmul(x, w), "y")
        v1.get_variable("seen", initializer=0, collections=["local_variables"], use_resource=resource)
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y), v1.train.get_or_create_global_step())
        session.run(v1.global_variables_initializer())
        session.run([part.assign([row]) for part, row in zip(w, [[1.0, 2], [3, 4]], strict=True)])
        v1.train.Saver().save(session, str(path / "ckpt"))
        v1.saved_model.simple_save(session, str(path / "model"), {"x": x}, {"y": y})
    return path


def export_lookup(path, words):
    """The position of a word in the asset words.txt. The asset note.txt goes unused."""
    for name, text in (("note.txt", "hello"), ("words.txt", words)):
        (path.parent / name).write_text(text)
    root = tf.Module()
    root.note = tf.saved_model.Asset(str(path.parent / "note.txt"))
    lines = tf.lookup.TextFileInitializer(str(path.parent / "words.txt"), tf.string, -2, tf.int64, -1)
    root.table = tf.lookup.StaticHashTable(lines, -1)
    return export(
        path, root, lambda x: {"y": root.table.lookup(x)}, tf.TensorSpec([None], tf.string, name="x")
    )


def keras_model():
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input([2], name="x"), keras.layers.Dense(3, name="dense")])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def export_keras_directly(path):
    """Here only the object graph binds the weights, and their keys are under the optimizer."""
    model = keras_model()
    export(path, model, lambda x: {"y": model(x)})
    return model
