"""One measurement, in a process of its own: python benchmarks/engines.py ENGINE MODEL INPUTS RESULT [--warm]

Prints a line with the peak memory as soon as the first prediction is there, and then the warm times.
"""

import sys
import time

import numpy as np

sys.modules["jax"] = None  # TensorFlow and Keras would import it where it is installed, without need

SECONDS_PER_BATCH_SIZE = 0.6
LEAST_CALLS = 3


def tfthaw(path):
    import tfthaw

    return _by_position(tfthaw.load(path).compile())


def pickled(path):
    """A function of tfthaw's that was calibrated for int8 beforehand."""
    import pickle

    with open(path, "rb") as file:
        return _by_position(pickle.load(file))


def _by_position(function):
    (key,), (output,) = function.inputs, function.outputs
    return lambda x: function({key: x})[output]


def tensorflow(path):
    import tensorflow as tf

    model = tf.saved_model.load(path)
    function = model.signatures["serving_default"]
    (key,), (output,) = function.structured_input_signature[1], function.structured_outputs
    return lambda x, keep_alive=model: function(**{key: tf.constant(x)})[output].numpy()


def keras(path):
    import keras

    model = keras.models.load_model(path, compile=False)
    return lambda x: model(x).numpy()


def onnxruntime(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    key = session.get_inputs()[0].name
    return lambda x: session.run(None, {key: x})[0]


def openvino(path):
    return openvino_default(path, INFERENCE_PRECISION_HINT="f32")


def openvino_default(path, **config):
    """It computes in bfloat16 on a processor that can."""
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", config)
    request = compiled.create_infer_request()
    return lambda x: request.infer(x, share_inputs=True)[0]


def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) / 1024 for line in status if line.startswith("VmHWM"))


def median_seconds(call):
    times = []
    deadline = time.perf_counter() + SECONDS_PER_BATCH_SIZE
    while len(times) < LEAST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


if __name__ == "__main__":
    engine, model_path, inputs_path, result_path, *options = sys.argv[1:]
    engines = tfthaw, pickled, tensorflow, keras, onnxruntime, openvino, openvino_default
    predict = {f.__name__: f for f in engines}[engine](model_path)
    batch = np.array(np.load(inputs_path, mmap_mode="r")[:1])
    predict(batch)
    print(peak_megabytes(), flush=True)
    if options:
        single, whole = median_seconds(lambda: predict(batch)), np.load(inputs_path)
        np.save(result_path, predict(whole))
        print(single, median_seconds(lambda: predict(whole)))
