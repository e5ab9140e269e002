"""Keras's HDF5 files, and the JSON that describes their layers."""

import json

import tfthaw
from fuzz.keras_seeds import dense, entry, functional, write_hdf5


def fuzz_hdf5(fields, folder):
    (folder / "m.h5").write_bytes(b"".join(fields))
    tfthaw.load(folder / "m.h5")


def hdf5_seeds(folder):
    return [[write_hdf5(folder / "seed.h5", functional(dense())).read_bytes()]]


def fuzz_architecture(fields, folder):
    (folder / "m.json").write_bytes(b"".join(fields))
    tfthaw.load(folder / "m.json", checkpoint=folder / "weights.h5").compile()


def architecture_seeds(folder):
    write_hdf5(folder / "weights.h5", None)
    layers = [
        entry("Reshape", "rows", "dense", target_shape=[2, 1]),
        entry("ZeroPadding1D", "padded", "rows", padding=[1, 2]),
        entry("MaxPooling1D", "pooled", "padded", pool_size=[2], strides=[1], padding="same"),
        entry("Concatenate", "joined", "pooled", "rows", axis=1),
    ]
    return [[json.dumps(functional(dense(), *layers[:count])).encode()] for count in (0, 4)]
