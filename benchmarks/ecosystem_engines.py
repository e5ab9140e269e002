"""One run, in a process of its own: python benchmarks/ecosystem_engines.py ENGINE MODEL [MODULE ...]

Prints a line as soon as the first prediction is there, and then writes the warm times and outputs.
"""

import pickle
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np


def write(model, part, value):
    Path(f"{model}.{part}.pickle").write_bytes(pickle.dumps(value))


def read(model, part):
    return pickle.loads(Path(f"{model}.{part}.pickle").read_bytes())


def write_inputs(model, first, measures):
    """A batch is a dict of arrays. `measures` has a list of them by label, each of which is timed once."""
    write(model, "first", first)
    write(model, "measures", measures)


def tfthaw(path, modules):
    import tfthaw

    return tfthaw.load(path).compile()


def tensorflow(path, modules):
    sys.modules["jax"] = None  # TensorFlow would import it where it is installed, without need
    import tensorflow as tf

    list(map(import_module, modules))
    model = tf.saved_model.load(path)
    function = model.signatures["serving_default"]

    def predict(batch, keep_alive=model):
        outputs = function(**{key: tf.constant(array) for key, array in batch.items()})
        return {key: tensor.numpy() for key, tensor in outputs.items()}

    return predict


def timed(predict, batch):
    start = time.perf_counter()
    predict(batch)
    return time.perf_counter() - start


if __name__ == "__main__":
    engine, model_path, *module_names = sys.argv[1:]
    predict = {"tfthaw": tfthaw, "TensorFlow": tensorflow}[engine](model_path, module_names)
    predict(read(model_path, "first"))
    print(flush=True)
    times, outputs = {}, {}
    for label, batches in read(model_path, "measures").items():
        times[label] = float(np.median([timed(predict, batch) for batch in batches]))
        outputs |= {(label, key): array for key, array in predict(batches[0]).items()}
    write(model_path, "results", (times, outputs))
