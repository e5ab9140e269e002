"""Runs one call in TensorFlow. `compare` starts a copy of this file with the interpreter that the user names.

It keeps to what Python 3.6 and TensorFlow 1.15 have, and imports nothing of tfthaw's.
"""

import base64
import contextlib
import importlib
import json
from pathlib import Path
from typing import Any

_OP_LIBRARIES = (
    "tensorflow_text",
    "tensorflow_decision_forests",
    "tensorflow_addons",
    "tensorflow.contrib.rnn",
)


def packed(value: Any) -> Any:
    """An array as JSON, which every version of NumPy reads alike."""
    import numpy as np

    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    parts = list(array.flat) if array.dtype == object else [array.tobytes()]
    return {
        "dtype": array.dtype.name,
        "shape": array.shape,
        "data": [base64.b64encode(part).decode() for part in parts],
    }


def unpacked(item: Any, dtype_named: Any) -> Any:
    import numpy as np

    parts = [base64.b64decode(part) for part in item["data"]]
    array = (
        np.array(parts, object)
        if item["dtype"] == "object"
        else np.frombuffer(parts[0], dtype_named(item["dtype"]))
    )
    return array.reshape(item["shape"])


def _by_session(tf: Any, job: Any, feeds: Any) -> Any:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.saved_model.loader.load(session, job["tags"], job["path"], clear_devices=True)
        with contextlib.suppress(tf.errors.OpError):  # the loader fills them only if there is an init op
            session.run(tf.compat.v1.tables_initializer(), job["assets"])
        return session.run(job["output_tensors"], dict(zip(job["input_tensors"], feeds)))  # noqa: B905


def _by_graph(tf: Any, job: Any, feeds: Any) -> Any:
    v1 = tf.compat.v1
    with open(job["path"], "rb") as file:
        meta_graph = v1.MetaGraphDef.FromString(file.read())
    for node in meta_graph.graph_def.node:
        node.device = ""
    with tf.Graph().as_default(), v1.Session() as session:
        v1.import_graph_def(meta_graph.graph_def, name="")
        saver = meta_graph.saver_def
        if job["checkpoint"] and saver.restore_op_name:
            session.run(saver.restore_op_name, {saver.filename_tensor_name: job["checkpoint"]})
        elif job["checkpoint"]:
            reader = tf.train.load_checkpoint(job["checkpoint"])
            for name, key in job["variables"].items():
                handle, value = session.graph.get_tensor_by_name(name + ":0"), reader.get_tensor(key)
                if handle.dtype == tf.resource:
                    session.run(tf.raw_ops.AssignVariableOp(resource=handle, value=value))
                else:
                    session.run(v1.assign(handle, value))
        session.run(job["init_ops"], job["assets"])
        return session.run(job["output_tensors"], dict(zip(job["input_tensors"], feeds), **job["assets"]))  # noqa: B905


def _by_objects(tf: Any, job: Any, feeds: Any) -> Any:
    if not tf.executing_eagerly():  # TensorFlow 1
        return _by_session(tf, job, feeds)
    try:
        root = tf.saved_model.load(job["path"], job["tags"])
    except ValueError:  # its objects need another library, and its graph may not
        return _by_session(tf, job, feeds)
    outputs = root.signatures[job["signature"]](**dict(zip(job["inputs"], map(tf.constant, feeds))))  # noqa: B905
    return [
        part.numpy()
        for key in job["outputs"]
        for part in tf.nest.flatten(outputs[key], expand_composites=True)
    ]


def _by_keras(tf: Any, job: Any, feeds: Any) -> Any:
    """Keras 3 and Keras 2 each fail on some of the other's files."""
    errors = []
    for name in ("tensorflow.keras", "tf_keras") if job["is_keras_3"] else ("tf_keras", "tensorflow.keras"):
        try:
            models = importlib.import_module(name).models
            if job["path"].endswith(".json"):
                with open(job["path"], encoding="utf-8") as file:
                    model = models.model_from_json(file.read())
            else:
                model = models.load_model(job["path"], compile=False)
            if job["checkpoint"]:
                model.load_weights(job["checkpoint"])
            break
        except Exception as error:
            errors.append(error)
    else:
        raise next((error for error in errors if not isinstance(error, ImportError)), errors[0])
    by_key = dict(zip(job["inputs"], feeds))  # noqa: B905
    names = [tensor.name.split(":")[0] for tensor in model.inputs] if len(feeds) > 1 else []
    given = [by_key[name] for name in getattr(model, "input_names", None) or names] if names else feeds
    structure = getattr(model, "input", None) if names else None
    given = tf.nest.pack_sequence_as(structure, given) if structure is not None else given[0]
    outputs = model.predict_on_batch(given)
    if not isinstance(outputs, dict):
        listed = tf.nest.flatten(outputs)
        outputs = dict(zip(job["outputs"] if len(listed) == 1 else model.output_names, listed))  # noqa: B905
    return [outputs[key] for key in job["outputs"]]


def _run(job: Any) -> Any:
    tf = importlib.import_module("tensorflow")
    feeds = [unpacked(item, lambda name: tf.as_dtype(name).as_numpy_dtype) for item in job["feeds"]]
    loaders = {"session": _by_session, "graph": _by_graph, "objects": _by_objects, "keras": _by_keras}
    try:
        outputs = loaders[job["loader"]](tf, job, feeds)
    except Exception as error:
        if "Op type not registered" not in str(error):
            raise
        for name in _OP_LIBRARIES:
            with contextlib.suppress(Exception):  # if the model needs it, TensorFlow names the op again
                importlib.import_module(name)
        outputs = loaders[job["loader"]](tf, job, feeds)
    return {"version": tf.__version__, "outputs": list(map(packed, outputs))}


if __name__ == "__main__":
    try:
        reply = _run(json.loads(Path("job.json").read_text()))
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {str(error).rpartition('(most recent call last):')[2]}"}
    Path("reply.json").write_text(json.dumps(reply))
