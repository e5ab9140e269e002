"""Builds forests of 300 trees with TF-DF: python benchmarks/forest_models.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_decision_forests as tfdf
from ecosystem_engines import write_inputs

TREES, TRAINING_ROWS = 300, 5000
dice = np.random.default_rng(0)


def table(rows):
    """Ten numbers and four strings, and a noisy label that depends on most of them."""
    numbers, codes = dice.normal(size=(10, rows)).astype(np.float32), dice.integers(0, 12, (4, rows))
    score = numbers[:4].sum(0) + numbers[4] * numbers[5] + np.sin(3 * numbers[6]) + (codes[:3] % 3).sum(0) - 3
    columns = {f"number_{i}": column for i, column in enumerate(numbers)}
    columns |= {f"string_{i}": column.astype("S").astype(object) for i, column in enumerate(codes)}
    return columns, np.int64(score + dice.normal(size=rows) > 0)


def save(path, model):
    model.fit(tf.data.Dataset.from_tensor_slices(table(TRAINING_ROWS)).batch(1000), verbose=0)
    model.save(str(path))
    measures = {f"Warm, batch {rows}": [table(rows)[0] for _ in range(200)] for rows in (1, 256)}
    write_inputs(path, table(1)[0], measures)


if __name__ == "__main__":
    folder, common = Path(sys.argv[1]), {"num_trees": TREES, "verbose": 0}
    boosted = {"early_stopping": "NONE", **common}
    save(folder / "Boosted trees", tfdf.keras.GradientBoostedTreesModel(**boosted))
    save(
        folder / "Oblique trees", tfdf.keras.GradientBoostedTreesModel(split_axis="SPARSE_OBLIQUE", **boosted)
    )
    save(folder / "Random forest", tfdf.keras.RandomForestModel(compute_oob_performances=False, **common))
