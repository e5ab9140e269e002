"""Builds a graph with TensorFlow, runs it both ways, and compares.

    check(tf.nn.relu, np.float32([-1, np.nan, 2]))
    check(lambda x, axis: tf.raw_ops.Sum(input=x, axis=axis), sample("float32", 2, 3), np.int32([1]))

Arrays that are passed become placeholders; whatever the function closes over becomes a constant.
"""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tfthaw
from tfthaw.runtime import sessions

FLOATS = ("float16", "bfloat16", "float32", "float64")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
COMPLEX = ("complex64", "complex128")

# How much the placeholders say: every size, the rank alone, or nothing until the op itself runs.
SHAPES = ("static", "dynamic", "unranked")
TOLERANCE = {
    "bfloat16": 2e-2,
    "float16": 4e-3,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-10,
    "complex128": 1e-10,
}


def sample(dtype, *shape, seed=0, extremes=False):
    """Seeded values of both signs. `extremes` adds NaN, infinities, zeros or integer limits."""
    rng = np.random.default_rng([seed, *shape])
    if dtype == "string":
        words = np.array([b"", b"a", b"word", b"two words", "é√".encode(), b"\xff\x00\xfe"], object)
        return words[rng.integers(len(words), size=int(np.prod(shape)))].reshape(shape)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    kind = np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    if kind.kind in "iu":
        limits = np.iinfo(kind)
        values = np.array(rng.integers(max(limits.min, -9), 10, shape), kind)
        special = [limits.min, limits.max, 0, limits.max - 1, max(limits.min, -1), limits.min + 1]
    else:
        values = np.array(
            2 * rng.normal(size=shape) + (2j * rng.normal(size=shape) if kind.kind == "c" else 0)
        ).astype(kind)
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]
    if extremes:
        places = rng.permutation(values.size)[: len(special)]
        values.flat[places] = np.array(special[: len(places)], kind)
    return values


def assert_same(got, want, tolerance=None, label=""):
    want = np.asarray(want, object) if isinstance(want, bytes) else np.asarray(want)
    if want.dtype.names:  # TensorFlow wraps a quantized dtype in a record
        want = want.view(want.dtype[0])
    assert isinstance(got, np.ndarray), f"{label}: got a {type(got)}"
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if want.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    tolerance = TOLERANCE[want.dtype.name] if tolerance is None else tolerance
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(got.astype(wide), want.astype(wide), tolerance, tolerance, err_msg=label)


class Case:
    """One TensorFlow graph, with placeholders for `inputs`."""

    def __init__(self, build, inputs, shapes):
        arrays = [np.asarray(value) for value in inputs]
        arrays = [a.astype(object) if a.dtype.kind == "S" else a for a in arrays]
        self.feeds = {f"input{position}:0": array for position, array in enumerate(arrays)}
        with tf.Graph().as_default() as self.graph:
            tensors = [self._placeholder(name[:-2], array, shapes) for name, array in [*self.feeds.items()]]
            results = tf.nest.flatten(build(*tensors), expand_composites=True)
            self.outputs = [tf.identity(result, f"output{i}").name for i, result in enumerate(results)]
            self._setup = tf.compat.v1.tables_initializer()

    def _placeholder(self, name, array, shapes):
        dtype = tf.string if array.dtype == object else tf.as_dtype(array.dtype)
        declared = array.shape if shapes == "static" else [None] * array.ndim
        tensor = tf.compat.v1.placeholder(dtype, declared, name)
        if shapes != "unranked":
            return tensor
        # tfthaw compiles for the ranks of a call's inputs, so the rank is hidden behind a run-time value.
        sizes = tf.compat.v1.placeholder(tf.int64, [None], f"{name}_shape")
        self.feeds[sizes.name] = np.array(array.shape, np.int64)
        return tf.reshape(tensor, sizes)

    @contextmanager
    def session(self):
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.compat.v1.Session(graph=self.graph, config=config) as session:
            session.run(self._setup)
            yield session

    def tensorflow(self):
        with self.session() as session:
            return session.run(self.outputs, self.feeds)

    def write(self, folder):
        path = Path(folder) / "graph.meta"
        with self.graph.as_default():
            path.write_bytes(tf.compat.v1.train.export_meta_graph().SerializeToString())
        return path

    def as_written_by(self, producer, rename):
        """Turn the graph into an old one, for ops that TensorFlow no longer builds."""
        graph = self.graph.as_graph_def()
        for node in graph.node:
            rename(node)
        graph.versions.producer = producer
        with tf.Graph().as_default() as self.graph:
            tf.import_graph_def(graph, name="")
        return self

    def compile(self):
        with tempfile.TemporaryDirectory() as folder:
            return tfthaw.load(self.write(folder)).compile(inputs=list(self.feeds), outputs=self.outputs)

    def tfthaw(self):
        return list(self.compile()(self.feeds).values())

    def export(self):
        """The exported file in a default session, as a function of feeds."""
        import onnx
        import onnxruntime

        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder) / "model.onnx"
            tfthaw.convert(self.write(folder), target, inputs=list(self.feeds), outputs=self.outputs)
            onnx.checker.check_model(target, full_check=True)
            session = onnxruntime.InferenceSession(target)
        return partial(run_session, session, self.outputs)

    def exported(self):
        return self.export()(self.feeds)


def run_session(session, outputs, feeds):
    """With strings as bytes, as TensorFlow has them."""
    decode, encode = np.frompyfunc(bytes.decode, 1, 1), np.frompyfunc(str.encode, 1, 1)
    feeds = {k: np.asarray(decode(v), object) if v.dtype == object else v for k, v in feeds.items()}
    return [np.asarray(encode(r), object) if r.dtype == object else r for r in session.run(outputs, feeds)]


def failing_session():
    """The context of a run that ONNX Runtime must fail."""
    return pytest.raises(Exception, match="Non-zero status code returned while running")


def check(build, *inputs, shapes=("static", "dynamic"), tolerance=None, export=False):
    """tfthaw gives what TensorFlow gives for `build(*inputs)`; with `export`, so does the ONNX file."""
    for mode in shapes:
        case = Case(build, inputs, mode)
        wanted = case.tensorflow()
        assert wanted, "the graph has no outputs to compare"
        for way in (case.tfthaw, case.exported)[: 1 + (export and mode != "unranked")]:
            for position, (got, want) in enumerate(zip(way(), wanted, strict=True)):
                assert_same(got, want, tolerance, f"output {position}, {mode} shapes, {way.__name__}")


def check_rejects(build, *inputs, match=None, shapes=("dynamic",), export=True):
    """TensorFlow fails while running `build(*inputs)`. So do tfthaw and, if it can be made, the ONNX file.

    tfthaw must give the reason in `match`. Without one, it must blame the node that TensorFlow does, and by
    a check of its own or of ONNX Runtime's: an exception that Python or NumPy raised could be a slip.
    """
    for mode in shapes:
        case = Case(build, inputs, mode)
        with pytest.raises(tf.errors.OpError) as wanted:
            case.tensorflow()
        with pytest.raises(tfthaw.ExecutionError, match=match) as got:
            case.tfthaw()
        if match is None:
            assert f"node '{wanted.value.node_def.name}'" in str(got.value)
            cause = got.value
            while cause.__cause__ is not None:
                cause = cause.__cause__
            assert isinstance(cause, (tfthaw.ExecutionError, *sessions.ERRORS)), repr(cause)
        if export and mode != "unranked":
            try:
                run = case.export()
            except tfthaw.TfthawError:
                continue
            with failing_session():
                run(case.feeds)


def check_refuses(build, *inputs, match):
    """tfthaw says that it cannot compute `build(*inputs)`."""
    with pytest.raises(tfthaw.UnsupportedError, match=match):
        Case(build, inputs, "dynamic").tfthaw()
