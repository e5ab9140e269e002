"""Train the demo model and export it to examples/model. Needs TensorFlow: python examples/make_demo_model.py

The data is generated: three overlapping clouds of points in four dimensions, one for each class.
"""

import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

CENTRES = np.float32([[2, 0, 0, 1], [0, 2, 1, 0], [-1, -1, 2, 2]])
POINTS = 3000


def train() -> keras.Model:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    classes = rng.integers(len(CENTRES), size=POINTS)
    points = CENTRES[classes] + rng.normal(scale=0.8, size=(POINTS, 4))
    model = keras.Sequential(
        [
            keras.Input((4,), name="features"),
            keras.layers.Dense(16, activation="relu", name="hidden"),
            keras.layers.Dense(len(CENTRES), activation="softmax", name="classes"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    history = model.fit(points, classes, epochs=12, validation_split=0.2, verbose=0)
    print(f"accuracy on held-out points: {history.history['val_accuracy'][-1]:.3f}")
    return model


def export(model: keras.Model, folder: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec([None, 4], tf.float32, name="features")
    archive.add_endpoint("serve", lambda features: {"probabilities": model(features)}, [spec])
    shutil.rmtree(folder, ignore_errors=True)
    archive.write_out(str(folder), verbose=False)


if __name__ == "__main__":
    export(train(), Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("model"))
