"""Store small forests with what TF-DF's ops predict, for tests/ops/trees to replay.

TF-DF pins an older TensorFlow, so run this in an environment of its own:

    pip install tensorflow_decision_forests==1.12.0 ydf==0.11.0 && python tools/record_forest_results.py
"""

import io
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_decision_forests as tfdf
import ydf
from tensorflow_decision_forests.tensorflow.ops.inference import op

TARGET = Path(__file__).parents[1] / "tests/ops/trees/recorded.tar.xz"
ROWS, WORDS = 400, 40
Task, Semantic = ydf.Task, ydf.Semantic
Boosted, Random = ydf.GradientBoostedTreesLearner, ydf.RandomForestLearner
OBLIQUE = {"split_axis": "SPARSE_OBLIQUE", "sparse_oblique_normalization": "MIN_MAX"}
LOCAL = {"missing_value_policy": "LOCAL_IMPUTATION"}
IS_MISSING = {"allow_na_conditions": True}
UPLIFT = {"uplift_treatment": "treated"}
# The learner, the label, its settings, and whether a set is among the features.
CASES = {
    "boosted binary": (Boosted, "binary", {}, False),
    "boosted classes": (Boosted, "classes", {}, False),
    "boosted integer classes": (Boosted, "integers", {}, False),
    "boosted binary logits": (Boosted, "binary", {"apply_link_function": False}, False),
    "boosted class logits": (Boosted, "classes", {"apply_link_function": False}, False),
    "boosted focal": (Boosted, "binary", {"loss": "BINARY_FOCAL_LOSS"}, False),
    "boosted dart": (Boosted, "y", {"task": Task.REGRESSION, "forest_extraction": "DART"}, False),
    "boosted absolute": (Boosted, "y", {"task": Task.REGRESSION, "loss": "MEAN_AVERAGE_ERROR"}, False),
    "boosted poisson": (Boosted, "count", {"task": Task.REGRESSION, "loss": "POISSON"}, False),
    "boosted ranking": (Boosted, "count", {"task": Task.RANKING, "ranking_group": "query"}, False),
    "boosted discretized": (Boosted, "binary", {"discretize_numerical_columns": True}, False),
    "boosted local": (Boosted, "binary", LOCAL, False),
    "boosted is missing": (Boosted, "classes", IS_MISSING, True),
    "boosted oblique": (Boosted, "classes", OBLIQUE, False),
    "boosted oblique local": (Boosted, "binary", OBLIQUE | LOCAL, False),
    "boosted sets": (Boosted, "binary", {}, True),
    "boosted oblique sets": (Boosted, "y", {"task": Task.REGRESSION, **OBLIQUE}, True),
    "random binary": (Random, "binary", {}, False),
    "random votes": (Random, "classes", {"max_depth": 9}, False),
    "random one hot": (Random, "classes", {"categorical_algorithm": "ONE_HOT"}, False),
    "random shares": (Random, "classes", {"winner_take_all": False}, False),
    "random binary shares": (Random, "binary", {"winner_take_all": False}, True),
    "random regression": (Random, "y", {"task": Task.REGRESSION}, False),
    "random local": (Random, "classes", LOCAL, False),
    "random is missing": (Random, "binary", IS_MISSING, False),
    "random oblique": (Random, "classes", OBLIQUE, True),
    "random leaves only": (Random, "classes", {"max_depth": 1}, False),
    "random some leaves": (Random, "binary", {"min_examples": 170, "num_candidate_attributes": 1}, False),
    "random uplift": (Random, "binary", {"task": Task.CATEGORICAL_UPLIFT, **UPLIFT}, False),
    "random numerical uplift": (Random, "y", {"task": Task.NUMERICAL_UPLIFT, **UPLIFT}, False),
}
dice = np.random.default_rng(0)


def training_data():
    a, b, c = dice.normal(size=(3, ROWS)).astype(np.float32)
    colour, town, flag = dice.integers(0, 5, ROWS), dice.integers(0, 45, ROWS), dice.random(ROWS) < 0.4
    words = [dice.choice(WORDS, dice.integers(0, 5), replace=False) for _ in range(ROWS)]
    no_a, no_colour = dice.random((2, ROWS)) < 0.15
    y = a + b * c + colour % 2 + (town % 3 == 0) + flag + 2 * no_a - 2 * no_colour
    y += [2 * np.any(row < 8) for row in words]
    thirds = np.digitize(y, np.quantile(y, [0.33, 0.66]))
    features = {
        "town": np.array([f"t{n}" for n in town]),
        "a": np.where(no_a, np.nan, a),
        "flag": flag,
        "b": b,
        "colour": np.where(no_colour, "", [f"c{n}" for n in colour]),
        "c": c.round(),
        "words": np.array([[f"w{n}" for n in row] for row in words], object),
    }
    labels = {
        "y": y.astype(np.float32),
        "binary": np.where(y > np.median(y), "high", "low"),
        "classes": np.array(["x", "y", "z"])[thirds],
        "integers": thirds,
        "count": thirds.astype(np.float32),
        "treated": dice.choice(["no", "yes"], ROWS),
        "query": np.arange(ROWS) // 10,
    }
    return features, labels


def op_inputs(has_flag, has_sets, rows=150):
    """With missing, infinite and unknown values."""
    numbers = dice.normal(size=(rows, 3)).astype(np.float32)
    numbers[::2] = (numbers[::2] * 2).round() / 2
    odd = dice.random(numbers.shape) < 0.2
    numbers[odd] = dice.choice([np.nan] * 6 + [np.inf, -np.inf], odd.sum())
    booleans = dice.choice(np.float32([0, 0, 1, 1, np.nan, 0.3, -2]), (rows, 1) if has_flag else (0, 0))
    categories = np.int32(np.stack([dice.integers(-3, 50, rows), dice.integers(-2, 8, rows)], 1))
    sets = [np.sort(dice.choice(WORDS, dice.integers(0, 5), replace=False)) for _ in range(rows * has_sets)]
    if has_sets:
        sets[:12] = [[-1]] * 8 + [[-1, 3], [999], [-5], [2, 2]]
    splits = np.cumsum([0, *map(len, sets)])
    return [
        numbers,
        booleans,
        categories,
        np.int32(np.concatenate([[], *sets])),
        splits,
        np.arange(len(splits)),
    ]


def run(folder, inputs, width, output_types):
    """In a session of its own, as a kernel keeps the first model that it is given."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        handle, inputs = op.SimpleMLCreateModelResource(), list(map(tf.constant, inputs))
        session.run(op.simple_ml_load_model_from_path_with_handle(handle, str(folder), output_types))
        if output_types:
            return session.run(op.simple_ml_inference_leaf_index_op_with_handle(*inputs, handle))
        outputs = op.simple_ml_inference_op_with_handle(*inputs, handle, dense_output_dim=width)
        predictions, names = session.run(outputs)
        return predictions, names.astype("S")


def record(folder, learner, label, settings, has_sets):
    features, labels = training_data()
    columns = [name for name in features if name != "words"] + [
        ("words", Semantic.CATEGORICAL_SET)
    ] * has_sets
    if "uplift_treatment" in settings:  # that learner takes no booleans
        columns.remove("flag")
    common = {"num_trees": 4, "max_depth": 5, "pure_serving_model": True, "min_vocab_frequency": 1}
    model = learner(label=label, features=columns, **common | settings).train(features | labels, verbose=0)
    model.save(str(folder))
    width = len(model.label_classes()) if model.task() == Task.CLASSIFICATION else 1
    width -= width == 2 and "apply_link_function" in settings
    inputs = op_inputs("flag" in columns, has_sets)
    predictions, names = run(folder, inputs, width, [])
    leaves = run(folder, inputs, width, ["LEAVES"])
    np.savez(folder / "results.npz", *inputs, predictions=predictions, names=names, leaves=leaves)


def record_saved_model(folder):
    features, labels = training_data()
    inputs = {key: features[key] for key in ("a", "colour")}
    model = tfdf.keras.GradientBoostedTreesModel(num_trees=3, verbose=0)
    model.fit(tf.data.Dataset.from_tensor_slices((inputs, labels["integers"])).batch(ROWS), verbose=0)
    model.save(str(folder))
    (folder / "keras_metadata.pb").unlink()
    inputs = {key: values[:20] for key, values in inputs.items()}
    predictions = model({key: tf.constant(values) for key, values in inputs.items()})
    np.savez(folder / "results.npz", **inputs, predictions=predictions.numpy())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            print(name, file=sys.stderr)
            record(Path(scratch, name), *case)
        record_saved_model(Path(scratch, "saved model"))
        with tarfile.open(TARGET, "w:xz") as archive:
            for file in sorted(path for path in Path(scratch).rglob("*") if path.is_file()):
                entry = tarfile.TarInfo(file.relative_to(scratch).as_posix())
                entry.size = file.stat().st_size
                archive.addfile(entry, io.BytesIO(file.read_bytes()))
