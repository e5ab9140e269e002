"""Scores a Parquet file with tfthaw, and with pyarrow and TensorFlow. Needs the `test` extra.

    python benchmarks/tables.py [--rows 1000000] [--repeats 3] [--folder FOLDER]

Each run is a new process. "job" is the time from a loaded model to a finished file; "process" includes the
imports and the loading. The peer reads, computes and writes at the same time, on the batch size that suits it
best, and gets the columns as tensors, so it builds and parses no tf.Example.
"""

import argparse
import os
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timed_jobs import best, child_or, run

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", ORT_DISABLE_TELEMETRY="1")

MODELS = ("mlp", "columns")
PEER_BATCH_SIZES = (2048, 8192, 32768)
WIDTH = 32
NUMBERS = [f"number{n}" for n in range(6)]
WORDS = {"country": 50, "device": 8, "channel": 20, "product": 1000, "query": 20_000, "seller": 5000}


def export_mlp(folder):
    import keras

    layers = [keras.layers.Dense(size, "relu") for size in (128, 64)]
    model = keras.Sequential(
        [keras.Input([WIDTH], name="features"), *layers, keras.layers.Dense(1, "sigmoid")]
    )
    model.export(folder, verbose=False)


def export_columns(folder):
    """Wide and deep, as an Estimator builds it. `serving_default` takes tf.Example, and `tensors` columns."""
    import tensorflow as tf

    v1, column = tf.compat.v1, tf.compat.v1.feature_column
    with tf.Graph().as_default(), v1.Session() as session:
        numbers = [column.numeric_column(name) for name in NUMBERS]
        words = [
            column.categorical_column_with_vocabulary_list(name, [f"{name}-{n}" for n in range(count)])
            if count <= 1000
            else column.categorical_column_with_hash_bucket(name, count)
            for name, count in WORDS.items()
        ]
        buckets = [column.bucketized_column(number, [-1, -0.5, 0, 0.5, 1]) for number in numbers[:2]]
        wide = [*words, *buckets, column.crossed_column(["country", "device"], 1000)]
        deep = [
            *numbers,
            *map(column.indicator_column, words[1:3]),
            *(column.embedding_column(w, 8) for w in words),
        ]

        def layer(name, x, size):
            return x @ v1.get_variable(name, [x.shape[1], size]) + v1.get_variable(f"{name}_bias", [size])

        def network(features):
            x = column.input_layer(features, deep)
            for size in (64, 32):
                x = tf.nn.relu(layer(f"hidden{size}", x, size))
            return {"score": tf.sigmoid(layer("logit", x, 1) + column.linear_model(features, wide))}

        shared = v1.make_template("model", network)
        examples = v1.placeholder(tf.string, [None])
        tensors = {
            n: v1.placeholder(tf.string if n in WORDS else tf.float32, [None]) for n in [*NUMBERS, *WORDS]
        }
        parsed = tf.io.parse_example(examples, column.make_parse_example_spec([*wide, *deep]))
        signatures = {
            "serving_default": v1.saved_model.predict_signature_def({"examples": examples}, shared(parsed)),
            "tensors": v1.saved_model.predict_signature_def(tensors, shared(tensors)),
        }
        random = np.random.default_rng(0)
        for variable in v1.global_variables():
            variable.load(random.normal(0, 0.1, variable.shape), session)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=v1.tables_initializer())
        builder.save()


def write_rows(name, path, rows):
    random, count = np.random.default_rng(1), min(rows, 250_000)
    if name == "mlp":
        values = pa.array(random.standard_normal(count * WIDTH, np.float32))
        columns = {"features": pa.FixedSizeListArray.from_arrays(values, WIDTH)}
    else:
        columns = {key: random.standard_normal(count, np.float32) for key in NUMBERS}
        for key, size in WORDS.items():
            columns[key] = pa.array([f"{key}-{n}" for n in range(size)]).take(random.zipf(1.2, count) % size)
    table = pa.table({"id": np.arange(count), **columns})
    with pq.ParquetWriter(path, table.schema, use_dictionary=list(WORDS)) as writer:
        for start in range(0, rows, count):
            writer.write_table(table.set_column(0, "id", pa.array(np.arange(count) + start))[: rows - start])


def with_tfthaw(model, source, target):
    import tfthaw
    import tfthaw.tables.job

    function = tfthaw.load(model).compile(threads=1)
    return lambda: tfthaw.predict(function, source, target, keep="id", overwrite=True)


def with_tensorflow(model, source, target, batch_size):
    import tensorflow as tf

    loaded = tf.saved_model.load(model)
    function = loaded.signatures.get("tensors", loaded.signatures["serving_default"])
    names = list(function.structured_input_signature[1])

    def tensor(column):
        if pa.types.is_fixed_size_list(column.type):
            return tf.constant(column.flatten().to_numpy().reshape(len(column), -1))
        if pa.types.is_string(column.type):  # far quicker than a Python object for each cell
            encoded = column.dictionary_encode()
            return tf.gather(tf.constant(encoded.dictionary.to_pylist()), encoded.indices.to_numpy())
        return tf.constant(column.to_numpy())

    def score(batch):
        results = function(**{name: tensor(batch[name]) for name in names})
        lists = {
            k: pa.FixedSizeListArray.from_arrays(v.numpy().ravel(), v.shape[1]) for k, v in results.items()
        }
        return pa.table({"id": batch["id"], **lists})

    def scored():
        waiting, threads = deque(), len(os.sched_getaffinity(0))
        with ThreadPoolExecutor(threads) as pool:
            for batch in pq.ParquetFile(source).iter_batches(int(batch_size), columns=["id", *names]):
                waiting.append(pool.submit(score, batch))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

    def job():
        tables = scored()
        first = next(tables)
        with pq.ParquetWriter(target, first.schema, use_dictionary=False) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)

    return job


def measure(name, folder, rows, repeats):
    model, source, larger = folder / name, folder / f"{name}-{rows}.parquet", folder / "larger.parquet"
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    if not model.exists():
        run(f"export_{name}", model)
    if not source.exists():
        write_rows(name, source, rows)
    size = min(PEER_BATCH_SIZES, key=lambda size: run("with_tensorflow", model, source, theirs, size)["job"])
    pairs = [
        (run("with_tfthaw", model, source, ours), run("with_tensorflow", model, source, theirs, size))
        for _ in range(repeats)
    ]
    mine, peer = map(best, zip(*pairs, strict=True))
    got, want = (pq.read_table(path).combine_chunks().to_batches()[0] for path in (ours, theirs))
    assert got["id"] == want["id"]
    np.testing.assert_allclose(got[1].flatten(), want[1].flatten(), atol=1e-5)
    write_rows(name, larger, 10 * rows)
    grown = run("with_tfthaw", model, larger, ours)["megabytes"]
    larger.unlink()
    cells = [
        f"{rows / mine[k]:,.0f} | {rows / peer[k]:,.0f} | {peer[k] / mine[k]:.1f}x"
        for k in ("job", "process")
    ]
    memory = f"{mine['megabytes']:.0f} | {peer['megabytes']:.0f} | {grown / mine['megabytes']:.2f}x"
    print(f"| {name} | {' | '.join(cells)} | {memory} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keeps the models and tables for the next run")
    options = parser.parse_args()
    print("| Model | Job, rows/s | TensorFlow | Ratio | Process, rows/s | TensorFlow | Ratio ", end="")
    print("| Peak MB | TensorFlow | Memory for 10x the rows |\n" + "|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in options.models:
            measure(name, folder, options.rows, options.repeats)


if __name__ == "__main__":
    child_or(main)
