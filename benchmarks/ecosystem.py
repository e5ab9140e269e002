"""Models that need a library beside TensorFlow: tfthaw and TensorFlow in turn, each in a fresh process.

    python benchmarks/ecosystem.py [FAMILY ...] [--folder build/benchmark] [--repeats 3] [--tensorflow PYTHON]

Prints a Markdown table. tfthaw's results are checked against TensorFlow's.

For each family, FAMILY_models.py builds the SavedModels in the folder that it is given, and calls
`ecosystem_engines.write_inputs` for each.

TF-DF pins an older TensorFlow, so `forest` needs `--tensorflow`, with the Python of another environment.
"""

import argparse
import compileall
import os
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from ecosystem_engines import read
from speed import HERE, agrees, python, whole_process

import tfthaw

# With the modules that TensorFlow needs to run their models.
FAMILIES = {"text": ["tensorflow_text"], "jax": [], "forest": ["tensorflow_decision_forests"]}
ENGINES = ("TensorFlow", "tfthaw")
COLD = "Process start to first prediction"


def run(engine, model, modules, program):
    """Seconds by measure, and the outputs for the first batch of each."""
    start = time.perf_counter()
    process = python(HERE / "ecosystem_engines.py", engine, model, *modules, program=program)
    process.stdout.readline()
    cold = time.perf_counter() - start
    process.communicate()
    if process.returncode:
        sys.exit(f"{engine} failed on {model}; run benchmarks/ecosystem_engines.py to see why")
    times, outputs = read(model, "results")
    return {COLD: cold, **times}, outputs


def is_same(got, want):
    return agrees(got, want) if want.dtype.kind == "f" else np.array_equal(got, want)


def measure(model, modules, repeats, tensorflow):
    samples, outputs = defaultdict(lambda: defaultdict(list)), {}
    for engine in ENGINES * repeats:
        times, outputs[engine] = run(
            engine, model, modules, sys.executable if engine == "tfthaw" else tensorflow
        )
        for label, seconds in times.items():
            samples[label][engine].append(seconds)
    if not all(is_same(outputs["tfthaw"][key], want) for key, want in outputs["TensorFlow"].items()):
        sys.exit(f"tfthaw gives other results than TensorFlow for {model}")
    for label, found in samples.items():
        theirs, ours = (1e3 * statistics.median(found[engine]) for engine in ENGINES)
        cells = [np.format_float_positional(x, 3, fractional=False, trim="-") for x in (ours, theirs)]
        print(f"| {model.name} | {label} | {' | '.join(cells)} | {theirs / ours:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", help=f"some of {', '.join(FAMILIES)}; by default, all")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"), help="for the models; kept")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tensorflow", default=sys.executable, help="the Python that runs TensorFlow")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(tfthaw.__file__).parent, quiet=1)  # as pip does for the others
    print("| Model | Measure | tfthaw (ms) | TensorFlow (ms) | Times faster |\n|---|---|---:|---:|---:|")
    for family in arguments.families or FAMILIES:
        folder, builder = arguments.folder / family, HERE / f"{family}_models.py"
        if not (folder / "complete").exists():
            if whole_process(builder, folder, program=arguments.tensorflow) is None:
                sys.exit(f"the models could not be built; run {builder} FOLDER to see why")
            (folder / "complete").touch()
        for file in sorted(folder.glob("*/saved_model.pb")):
            measure(file.parent, FAMILIES[family], arguments.repeats, arguments.tensorflow)
    print(f"\nLoad average over the last five minutes: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
