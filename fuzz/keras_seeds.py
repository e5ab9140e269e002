"""Small Keras files, written without Keras, so that tests can damage any part of them."""

import io
import json
import zipfile

import h5py
import numpy as np

KERNEL = np.arange(6, dtype="float32").reshape(3, 2) - 2
BIAS = np.float32([0.5, -0.5])
X = np.float32([[1, 2, 3], [-1, 0, 2]])
Y = np.maximum(X @ KERNEL + BIAS, 0)


def entry(kind, name, *sources, **config):
    calls = [[[source, 0, 0, {}] for source in sources]] if sources else []
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": calls}


def functional(*layers, name="model"):
    layers = [entry("InputLayer", "x", batch_input_shape=[None, 3], dtype="float32"), *layers]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    return {"class_name": "Functional", "name": name, "config": {"name": name, "layers": layers, **ends}}


def dense(source="x"):
    return entry("Dense", "dense", source, units=2, activation="relu")


def write_hdf5(target, architecture, weights=None):
    """`weights` has each layer's arrays by role. Without an architecture, it is a file of weights alone."""
    weights = {"dense": {"kernel": KERNEL, "bias": BIAS}} if weights is None else weights
    with h5py.File(target, "w") as file:
        file.attrs.update(keras_version="2.8.0", backend="tensorflow")
        if architecture:
            file.attrs["model_config"] = json.dumps(architecture)
        top = file.create_group("model_weights") if architecture else file
        top.attrs["layer_names"] = list(weights)
        for layer, arrays in weights.items():
            top.create_group(layer).attrs["weight_names"] = [f"{layer}/{role}:0" for role in arrays]
            top[layer].update({f"{layer}/{role}:0": array for role, array in arrays.items()})
    return target


def write_archive(target, compression=zipfile.ZIP_STORED, **extra):
    with h5py.File(weights := io.BytesIO(), "w") as file:
        file.update({"layers/dense/vars/0": KERNEL, "layers/dense/vars/1": BIAS, "optimizer/vars/0": BIAS})
    with zipfile.ZipFile(target, "w", compression) as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps(functional(dense())))
        archive.writestr("model.weights.h5", weights.getvalue())
        for name, data in extra.items():
            archive.writestr(name, data)
    return target


def write_tfjs(folder, topology, weights, **more):
    """`weights` are pairs of a manifest's entry and its bytes. They are spread over two shards."""
    data = b"".join(stored for _, stored in weights)
    folder.mkdir(exist_ok=True)
    (folder / "shard1").write_bytes(data[:5])
    (folder / "shard2").write_bytes(data[5:])
    manifest = [{"paths": ["shard1", "shard2"], "weights": [listed for listed, _ in weights]}]
    (folder / "model.json").write_text(
        json.dumps({"modelTopology": topology, "weightsManifest": manifest, **more})
    )
    return folder / "model.json"


def listed(name, array):
    return {"name": name, "shape": array.shape, "dtype": array.dtype.name}, array.tobytes()
