"""Peak memory to the first prediction of a 2.5 GB model: python benchmarks/large_model.py [FOLDER]

It also converts the model, to check an export with external data. Needs 8 GB of disk and 12 GB of memory.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from speed import COLD, MEMORY, agrees, predict, whole_process

WIDTH, LAYERS = 8192, 10
BUILD = f"""
import sys, keras
keras.utils.set_random_seed(0)
layers = [keras.layers.Dense({WIDTH}, activation="relu") for _ in range({LAYERS})]
keras.Sequential([keras.Input(({WIDTH},)), *layers]).export(sys.argv[1])
"""

with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as name:
    folder = Path(name)
    whole_process("-c", BUILD, folder / "model")
    np.save(folder / "x.npy", np.random.default_rng(0).random((1, WIDTH), np.float32))
    seconds = whole_process("-m", "tfthaw", "convert", folder / "model", folder / "model.onnx")
    weights = LAYERS * WIDTH * (WIDTH + 1) * 4 / 2**20
    print(f"{weights:.0f} MB of weights, converted to ONNX in {seconds:.1f} s\n")
    print("| | First prediction (s) | Peak memory (MB) | Times the weights |\n|---|---:|---:|---:|")
    for engine, model in (("tensorflow", "model"), ("tfthaw", "model"), ("onnxruntime", "model.onnx")):
        found = predict(engine, folder / model, folder / "x.npy", folder / f"{engine}.npy", warm=True)
        if not agrees(np.load(folder / f"{engine}.npy"), np.load(folder / "tensorflow.npy")):
            sys.exit(f"{engine} gives other results than TensorFlow")
        print(f"| {engine} | {found[COLD]:.1f} | {found[MEMORY]:.0f} | {found[MEMORY] / weights:.2f} |")
