"""Scores a folder of JPEGs with MobileNetV2: `tfthaw.predict`, and a tf.data job. Needs the `test` extra.

    python benchmarks/images.py [--images 2000] [--repeats 3] [--folder FOLDER] [--model SAVEDMODEL]

The pictures have 500 by 375 pixels and about 95 kB. Both sides decode, resize and scale them alike, and write
each file's three best classes as CSV. Each run is a new process: "job" is the time from a loaded model to a
finished file, and "process" includes the imports and the loading. The peer decodes in parallel, prefetches,
and gets the batch size that suits it best.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path
from timeit import timeit

import numpy as np
from timed_jobs import best, child_or, run

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", ORT_DISABLE_TELEMETRY="1")

PEER_BATCH_SIZES = (2, 4, 8, 16)
TRIAL_IMAGES = 128  # to choose among those
SIZE, TOP = 224, 3


def export_model(folder):
    import keras

    keras.utils.set_random_seed(0)
    keras.applications.MobileNetV2(weights=None).export(folder, verbose=False)


def write_images(folder, count):
    from PIL import Image

    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        shapes = Image.fromarray(random.integers(0, 256, (12, 16, 3), np.uint8)).resize((500, 375))
        grainy = np.asarray(shapes) + random.normal(0, 12, (375, 500, 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(folder / f"{number:05}.jpg", quality=92)


def with_tfthaw(model, images, target):
    import tfthaw
    import tfthaw.tables.job

    function = tfthaw.load(model).compile(threads=1)
    return lambda: tfthaw.predict(function, images, target, pixels="-1..1", top=TOP, overwrite=True)


def with_tensorflow(model, images, target, batch_size, count=None):
    import tensorflow as tf

    loaded = tf.saved_model.load(model)
    function = loaded.signatures["serving_default"]

    def read(path):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), [SIZE, SIZE]) / 127.5 - 1

    @tf.function(input_signature=[tf.TensorSpec([None, SIZE, SIZE, 3])])
    def rank(batch):
        return tf.math.top_k(*function(batch).values(), TOP)

    def job():
        paths = sorted(Path(images).iterdir())[:count]
        data = tf.data.Dataset.from_tensor_slices(list(map(str, paths))).map(read, tf.data.AUTOTUNE)
        results = [rank(batch) for batch in data.batch(int(batch_size)).prefetch(tf.data.AUTOTUNE)]
        scores, classes = (np.concatenate(part) for part in zip(*results, strict=True))
        with open(target, "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["file", *(f"{n}_{k + 1}" for k in range(TOP) for n in ("label", "score"))])
            for path, *row in zip(paths, classes, scores, strict=True):
                writer.writerow([path.name, *(cell for pair in zip(*row, strict=True) for cell in pair)])

    rank(tf.zeros([int(batch_size), SIZE, SIZE, 3]))  # tracing belongs to the loading
    return job


def choose_batch_size(model, images, target):
    jobs = {size: with_tensorflow(model, images, target, size, TRIAL_IMAGES) for size in PEER_BATCH_SIZES}
    Path(target).write_text(str(min(jobs, key=lambda size: timeit(jobs[size], number=1))))


def best_scores(path):
    with open(path, newline="") as file:
        return {row["file"]: float(row["score_1"]) for row in csv.DictReader(file)}


def measure(folder, model, count, repeats):
    images, ours, theirs = folder / f"images-{count}", folder / "ours.csv", folder / "theirs.csv"
    if not model.exists():
        run("export_model", model)
    if not images.exists():
        write_images(images, count)
    run("choose_batch_size", model, images, folder / "batch_size")
    size = (folder / "batch_size").read_text()
    pairs = [
        (run("with_tfthaw", model, images, ours), run("with_tensorflow", model, images, theirs, size))
        for _ in range(repeats)
    ]
    mine, peer = map(best, zip(*pairs, strict=True))
    got, want = best_scores(ours), best_scores(theirs)
    assert list(got) == list(want)
    np.testing.assert_allclose(list(got.values()), list(want.values()), rtol=1e-3)
    print("| Time of the | tfthaw, images/s | tf.data | Ratio |\n|---|---|---|---|")
    for part in ("job", "process"):
        rate, other = count / mine[part], count / peer[part]
        print(f"| {part} | {rate:.0f} | {other:.0f} | {rate / other:.1f}x |")
    print(f"\nPeak MB: {mine['megabytes']:.0f} and {peer['megabytes']:.0f}. The peer's batch size: {size}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keeps the model and the images for the next run")
    parser.add_argument("--model", type=Path, help="a MobileNetV2 that is already exported")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        measure(folder, options.model or folder / "MobileNetV2", options.images, options.repeats)


if __name__ == "__main__":
    child_or(main)
