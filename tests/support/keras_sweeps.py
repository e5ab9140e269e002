"""Packs many layers into one Keras model, saves it in each format, and compares tfthaw with Keras on it."""

import importlib
import warnings
from functools import cached_property

import numpy as np
import onnxruntime
import tensorflow as tf
from support.oracle import TOLERANCE, assert_same, run_session

import tfthaw

# A name with a plus is the architecture's JSON, and a file of weights.
FORMATS = {
    "keras": ("model.keras", "model.h5", "+.weights.h5"),
    "tf_keras": ("model.keras", "model.h5", "+.weights.h5", "+.h5", "+.ckpt"),
}
SIZES = ((4, 7), (1, 10))  # of the batch, and of the first other axis that the model leaves open


def save(model, folder, form):
    """The arguments of `tfthaw.load`."""
    with warnings.catch_warnings(action="ignore"):
        if not form.startswith("+"):
            model.save(str(folder / form))
            return {"path": folder / form}
        (folder / "model.json").write_text(model.to_json())
        model.save_weights(str(weights := folder / f"weights{form[1:]}"))
    return {"path": folder / "model.json", "checkpoint": weights}


def randomize(model):
    """Fresh biases, scales and statistics are all zeros or ones, which would hide faults."""
    rng = np.random.default_rng(0)
    for variable in model.weights:
        if not hasattr(variable, "numpy") or variable.name.split("/")[-1].startswith(("mean", "variance")):
            continue  # `adapt` has set it
        value = np.asarray(variable.numpy())
        if "float" in value.dtype.name and value.size and value.min() == value.max():
            variable.assign((value + rng.uniform(-0.4, 0.4, value.shape)).astype(value.dtype))


def normal(rng, shape):
    return rng.normal(size=shape)


def gaps(rng, shape):
    """Which steps are there: some at the start, some at the end, any, and in the fourth row none."""
    steps = np.arange(shape[1])
    length = rng.integers(2, shape[1])
    rows = [steps < length, steps >= shape[1] - length, (steps + length) % 3 > 0, steps < 0]
    return np.array(rows)[: shape[0]].reshape(*shape[:2], *[1] * (len(shape) - 2))


def one_of(values):
    return lambda rng, shape: rng.choice(np.array(values, object), shape)


class Sweep:
    """A family adds inputs and layers. Each layer's results are outputs of the model."""

    def __init__(self, generation, family):
        self.generation, self.keras = generation, importlib.import_module(generation)
        self.layers, self.is_new = self.keras.layers, generation == "keras"
        self.formats, self.sizes, self.tolerance = FORMATS[generation], SIZES, 1e-4
        self.needs_xla = False  # TensorFlow's own kernels for CPUs take few images with their channels first
        self.can_export = True  # ONNX has no state, and few ops for strings
        self._inputs, self._values, self._outputs, self._labels = {}, {}, {}, {}
        self.keras.utils.set_random_seed(0)
        with warnings.catch_warnings(action="ignore"):
            family(self)
        self.model = self.keras.Model(self._inputs, self._outputs)
        randomize(self.model)

    def input(self, *shape, dtype="float32", values=normal, batch=None):
        name = f"x{len(self._inputs):02}"
        self._inputs[name] = self.keras.Input(shape, batch, dtype=dtype, name=name)
        self._values[name] = (values, (batch, *shape), object if dtype == "string" else dtype)
        return self._inputs[name]

    def masked_input(self, *shape):
        return self.layers.Masking()(self.input(*shape, values=lambda *a: normal(*a) * gaps(*a)))

    def keep(self, result, label=""):
        for part in tf.nest.flatten(result):
            key = f"y{len(self._outputs):03}"
            self._outputs[key], self._labels[key] = part, f"{key} {label}"
        return result

    def add(self, name, inputs, *arguments, call=None, **options):
        """A layer that this generation of Keras lacks is left out."""
        if not hasattr(self.layers, name):
            return None
        layer = getattr(self.layers, name)(*arguments, **options)
        return self.keep(layer(inputs, **(call or {})), f"{name} {arguments} {options} {[*(call or ())]}")

    def keep_mask(self, sequence, label=""):
        """The mean over the steps tells which of them a mask leaves out."""
        if sequence is not None:
            source = sequence._keras_history[0]
            self.keep(self.layers.GlobalAveragePooling1D()(sequence), f"the mask of {source.name} {label}")

    def feeds(self, batch, length):
        rng, feeds = np.random.default_rng([batch, length]), {}
        for name, (values, declared, dtype) in self._values.items():
            shape = [declared[0] or batch, *(size or length + n for n, size in enumerate(declared[1:]))]
            feeds[name] = np.asarray(values(rng, shape)).astype(dtype)
        return feeds

    @cached_property
    def calls(self):
        """Feeds with Keras's results, in the order in which a stateful model must get them."""

        def predict(feeds):
            return self.model(feeds, training=False)

        run = tf.function(predict, jit_compile=True, autograph=False) if self.needs_xla else predict
        with warnings.catch_warnings(action="ignore"):
            every = [self.feeds(*size) for size in self.sizes]
            return [(feeds, tf.nest.map_structure(np.asarray, run(_tensors(feeds)))) for feeds in every]

    def load(self, folder, form):
        return tfthaw.load(**save(self.model, folder, form))

    def compare(self, run):
        faults = {}
        for feeds, wanted in self.calls:
            results = run(feeds)
            assert results.keys() == wanted.keys()
            for key, want in wanted.items():
                want = np.asarray(want, object) if want.dtype.kind == "S" else want
                try:
                    assert_same(results[key], want, max(self.tolerance, TOLERANCE.get(want.dtype.name, 0)))
                except AssertionError as error:
                    shapes = [f"{x.dtype}{list(x.shape)}" for x in (results[key], want)]
                    faults[self._labels[key]] = f"{shapes} {' '.join(str(error).split())[50:170]}"
        assert not faults, "\n".join(f"{label}: {fault}" for label, fault in faults.items())

    def compare_saved_model(self, model, folder):
        loaded = tf.saved_model.load(str(model.save(folder / "saved")))
        serve = loaded.signatures["serving_default"]
        self.compare(lambda feeds: {key: _array(y) for key, y in serve(**_tensors(feeds)).items()})

    def compare_onnx(self, model, folder):
        model.export_onnx(folder / "model.onnx")
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        keys, used = list(self._outputs), [item.name for item in session.get_inputs()]
        self.compare(
            lambda feeds: dict(
                zip(keys, run_session(session, keys, {k: feeds[k] for k in used}), strict=True)
            )
        )


def _tensors(feeds):
    return {key: tf.constant(x, tf.string if x.dtype == object else None) for key, x in feeds.items()}


def _array(tensor):
    return np.asarray(tensor.numpy(), object if tensor.dtype == tf.string else None)
