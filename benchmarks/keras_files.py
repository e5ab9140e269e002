"""Keras files: tfthaw beside Keras's `load_model`, and beside the same model's SavedModel in tfthaw.

    python benchmarks/keras_files.py [--folder build/benchmark] [--models MLP ...]

Each measurement is a fresh process. Every result is checked against Keras's.
"""

import argparse
import compileall
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
from speed import BATCH, COLD, HERE, MODELS, WARM, agrees, predict, python

import tfthaw

FORMATS = (".keras", ".h5")


def measure(folder, name, repeats):
    """The best of each measure, by engine and suffix."""
    inputs, runs = folder / f"{name}.npy", defaultdict(list)
    contenders = [*((engine, suffix) for engine in ("keras", "tfthaw") for suffix in FORMATS), ("tfthaw", "")]
    for repeat in range(repeats):
        for engine, suffix in contenders:
            result, warm = folder / f"{engine}{suffix}.npy", engine == "tfthaw" or not repeat
            runs[engine, suffix].append(predict(engine, folder / f"{name}{suffix}", inputs, result, warm))
    for suffix in FORMATS:
        assert agrees(np.load(folder / f"tfthaw{suffix}.npy"), np.load(folder / "keras.keras.npy")), name
    return {
        key: {m: min(run[m] for run in found if m in run) for m in found[0]} for key, found in runs.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(tfthaw.__file__).parent, quiet=1)
    python(HERE / "keras_models.py", arguments.folder).communicate()
    print("| Model | Format | Keras (s) | tfthaw (s) | Times faster | Warm vs. SavedModel, batch 1 | 16 |")
    print("|---|---|---:|---:|---:|---:|---:|")
    ratios = []
    for name in arguments.models:
        found = measure(arguments.folder, name, arguments.repeats)
        for suffix in FORMATS:
            theirs, ours, saved = found["keras", suffix], found["tfthaw", suffix], found["tfthaw", ""]
            start = theirs.get(COLD)  # Keras cannot load every .h5 that it writes
            ratios.append(
                [start and start / ours[COLD], saved[WARM] / ours[WARM], saved[BATCH] / ours[BATCH]]
            )
            cells = (f"{number:.2f}" if number else "fails" for number in (start, ours[COLD], *ratios[-1]))
            print(f"| {name} | `{suffix}` | {' | '.join(cells)} |", flush=True)
    means = (statistics.geometric_mean(filter(None, column)) for column in zip(*ratios, strict=True))
    print(f"| Geometric mean | | | | {' | '.join(f'{mean:.2f}' for mean in means)} |")


if __name__ == "__main__":
    main()
