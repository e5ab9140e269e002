"""Running and converting: tfthaw beside TensorFlow, tf2onnx and OpenVINO, each in a fresh process.

    python benchmarks/speed.py [--folder build/benchmark] [--models MLP ...] [--chart docs/speed.svg]

Prints Markdown tables. Float32 results are checked against TensorFlow's, and the others' errors are listed.
"""

import argparse
import compileall
import math
import os
import pickle
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import engines
import numpy as np

import tfthaw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

HERE = Path(__file__).parent
ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
MODELS = ["ResNet50", "MobileNetV2", "EfficientNetB0", "Transformer", "LSTM and GRU", "MLP"]
ENGINES = {"TensorFlow": "tensorflow", "tfthaw": "tfthaw", "tf2onnx": "onnxruntime", "OpenVINO": "openvino"}
TOLERANCES = {"int8": 0.02, "int8, any error": math.inf}
INEXACT = {**dict.fromkeys(TOLERANCES, "pickled"), "OpenVINO, default": "openvino_default"}
ERROR, LAYERS = "Relative L2 error", "Layers in int8"
COLD, WARM, BATCH, MEMORY, CONVERT = MEASURES = [
    "Process start to first prediction (s)",
    "Warm, batch 1 (ms)",
    "Warm, batch 16 (ms)",
    "Peak memory to the first prediction (MB)",
    "Conversion to ONNX, whole process (s)",
]


def python(*arguments, program=sys.executable):
    command = [program, *map(str, arguments)]
    return subprocess.Popen(
        command, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )


def whole_process(*arguments, program=sys.executable):
    """Seconds, or None if it fails."""
    start = time.perf_counter()
    process = python(*arguments, program=program)
    process.communicate()
    return None if process.returncode else time.perf_counter() - start


def predict(engine, model, inputs, result, warm):
    start = time.perf_counter()
    process = python(HERE / "engines.py", engine, model, inputs, result, *["--warm"] * warm)
    memory = process.stdout.readline()
    cold = time.perf_counter() - start
    times = process.communicate()[0].split()
    if process.returncode:
        return {}
    return {
        COLD: cold,
        MEMORY: float(memory),
        **dict(zip((WARM, BATCH), (1e3 * float(t) for t in times), strict=False)),
    }


def measure_inexact(folder, name):
    """Warm times and errors. The samples for int8 are the inputs' numbers in another order."""
    model, inputs, result = folder / name, folder / f"{name}.npy", folder / "result.inexact.npy"
    batch, exact, found = np.load(inputs), np.load(folder / "result.TensorFlow.npy"), {}
    samples = np.random.default_rng(0).permuted(batch)[:, None]
    for label, engine in INEXACT.items():
        path = model
        if label in TOLERANCES:
            function = tfthaw.load(model).compile(
                precision="int8", samples=list(samples), tolerance=TOLERANCES[label]
            )
            used, left = len(function.report.int8_layers), len(function.report.float_layers)
            found[LAYERS, label] = f"{used} of {used + left}"
            (path := folder / "int8.pickle").write_bytes(pickle.dumps(function))
        if times := predict(engine, path, inputs, result, warm=True):
            found |= {(key, label): times[key] for key in (WARM, BATCH)}
            found[ERROR, label] = np.linalg.norm(np.load(result) - exact) / np.linalg.norm(exact)
    return found


def measure(folder, name, repeats, warm_repeats):
    """Medians by measure and engine. An engine that fails, or gives other numbers, has none."""
    model, inputs = folder / name, folder / f"{name}.npy"
    ours, theirs = folder / f"{name}.tfthaw.onnx", folder / f"{name}.tf2onnx.onnx"
    samples = defaultdict(list)
    samples[CONVERT, "tf2onnx"] = [
        whole_process("-m", "tf2onnx.convert", "--saved-model", model, "--output", theirs)
    ]
    samples[CONVERT, "tfthaw"] = [
        whole_process("-m", "tfthaw", "convert", model, ours, "--force") for _ in range(repeats)
    ]
    for repeat in range(repeats):  # interleaved, so that a drifting machine treats all alike
        for label, engine in ENGINES.items():
            result = folder / f"result.{label}.npy"
            if not (warm := repeat < warm_repeats) and (label == "tf2onnx" or not samples[WARM, label]):
                continue
            found = predict(engine, theirs if label == "tf2onnx" else model, inputs, result, warm)
            if found and not agrees(np.load(result), np.load(folder / "result.TensorFlow.npy")):
                print(f"{label} gives other results than TensorFlow for {name}", file=sys.stderr)
                found = {}
            for key, value in found.items():
                samples[key, label].append(value)
    samples[COLD, "tf2onnx"] = samples[MEMORY, "tf2onnx"] = []  # they would leave out the conversion
    exported = engines.onnxruntime(ours)(np.load(inputs))
    if not agrees(exported, np.load(folder / "result.TensorFlow.npy")):
        sys.exit(f"the exported {name} gives other results than TensorFlow")
    return measure_inexact(folder, name) | {
        key: statistics.median(values) for key, values in samples.items() if values and None not in values
    }


def agrees(got, want):
    return got.shape == want.shape and np.allclose(got, want, rtol=1e-3, atol=1e-3 * np.abs(want).max())


def ratios(results, key, peer):
    return {
        name: found[key, peer] / found[key, "tfthaw"]
        for name, found in results.items()
        if (key, peer) in found
    }


def report(results):
    peers = [label for label in ENGINES if label != "tfthaw"]
    print(f"| How many times better (geometric mean) | {' | '.join(peers)} |\n|---|{'---:|' * len(peers)}")
    for key in MEASURES:
        means = [ratios(results, key, peer).values() for peer in peers]
        cells = [f"{statistics.geometric_mean(values):.2f}" if values else "" for values in means]
        print(f"| {key.split(' (')[0]} | {' | '.join(cells)} |")
    for key in MEASURES:
        labels = ["tfthaw", *(peer for peer in peers if ratios(results, key, peer))]
        table(results, key, [*labels, *INEXACT] if key in (WARM, BATCH) else labels)
    table(results, ERROR, list(INEXACT))
    table(results, LAYERS, list(TOLERANCES))
    if large := [found for name, found in results.items() if name != "MLP"]:
        report_int8(large)


def table(results, key, labels):
    print(f"\n| {key} | {' | '.join(labels)} |\n|---|{'---:|' * len(labels)}")
    for name, found in results.items():
        values = [found.get((key, label), "fails") for label in labels]
        cells = [
            value
            if isinstance(value, str)
            else np.format_float_positional(value, 3, fractional=False, trim="-")
            for value in values
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def report_int8(large):
    peers = {
        "tfthaw in float32": ["tfthaw"],
        "the faster of OpenVINO in float32 and tf2onnx": ["OpenVINO", "tf2onnx"],
        "OpenVINO at its defaults": ["OpenVINO, default"],
    }
    print(f"\n| How many times faster (geometric mean, without the MLP) | {' | '.join(peers)} |")
    print(f"|---|{'---:|' * len(peers)}")
    for key in (WARM, BATCH):
        for label in TOLERANCES:
            cells = []
            for group in peers.values():
                best = [min(found.get((key, peer), math.inf) for peer in group) for found in large]
                gains = [
                    peer / found.get((key, label), math.inf) for peer, found in zip(best, large, strict=True)
                ]
                gains = [gain for gain in gains if 0 < gain < math.inf]
                cells.append(f"{statistics.geometric_mean(gains):.2f}" if gains else "")
            print(f"| {label}: {key.split(' (')[0].lower()} | {' | '.join(cells)} |")


def chart(results, target):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tfthaw", "font.size": 9})
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
    colours = {"TensorFlow": "#e8710a", "tf2onnx": "#7f7f7f", "OpenVINO": "#1f77b4"}
    for axis, key in zip(axes, (COLD, WARM, BATCH), strict=True):
        for offset, (peer, colour) in enumerate(colours.items()):
            found = ratios(results, key, peer)
            rows = [list(results).index(name) + 0.27 * (offset - 1) for name in found]
            bars = axis.barh(rows, list(found.values()), 0.25, color=colour, label=peer)
            axis.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
        axis.axvline(1, color="black", linewidth=0.8)
        axis.set_title(key.split(" (")[0])
        axis.margins(x=0.12)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(results)), list(results))
    axes[0].invert_yaxis()
    figure.supxlabel("The other's time divided by tfthaw's. Right of the line, tfthaw is faster.", fontsize=9)
    figure.legend(*axes[1].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(target, metadata={"Date": None} if target.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"), help="for the models; kept")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--warm-repeats", type=int, default=1, help="how many of them also time warm calls")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(Path(tfthaw.__file__).parent, quiet=1)  # as pip does for the others
    if whole_process(HERE / "keras_models.py", arguments.folder) is None:
        sys.exit("the models could not be built; run benchmarks/keras_models.py to see why")
    results = {
        name: measure(arguments.folder, name, arguments.repeats, arguments.warm_repeats)
        for name in arguments.models
    }
    report(results)
    if arguments.chart:
        chart(results, arguments.chart)


if __name__ == "__main__":
    main()
