"""One measurement, in a process of its own: python benchmarks/engines.py ENGINE MODEL INPUTS RESULT [--warm]

Prints a line with the peak memory as soon as the first prediction is there, and then the warm times.
"""

import sys
import time

import numpy as np

SECONDS_PER_BATCH_SIZE = 1.0
LEAST_CALLS = 3


def tfthaw(path):
    import tfthaw

    function = tfthaw.load(path).compile()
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
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    return lambda x: request.infer(x, share_inputs=True)[0]


def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) / 1024 for line in status if line.startswith("VmHWM"))


def median_seconds(call):
    call()
    times = []
    deadline = time.perf_counter() + SECONDS_PER_BATCH_SIZE
    while len(times) < LEAST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


if __name__ == "__main__":
    engine, model_path, inputs_path, result_path, *options = sys.argv[1:]
    predict = {f.__name__: f for f in (tfthaw, tensorflow, keras, onnxruntime, openvino)}[engine](model_path)
    batch = np.array(np.load(inputs_path, mmap_mode="r")[:1])
    predict(batch)
    print(peak_megabytes(), flush=True)
    if options:
        whole = np.load(inputs_path)
        np.save(result_path, predict(whole))
        print(median_seconds(lambda: predict(batch)), median_seconds(lambda: predict(whole)))
