"""Checkpoints: tfthaw beside TensorFlow, each measurement in a fresh process.

    python benchmarks/checkpoints.py [--scale 0.1] [--repeats 5] [--folder DIR]

Prints a Markdown table of medians. At full size it needs 7 GB of disk and 3 GB of memory.
TensorFlow writes the files that both read, and they are in the page cache. Checksums are on for both.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tfthaw

ENVIRONMENT = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}

OPEN = {
    "tfthaw": "import tfthaw; load = tfthaw.load_checkpoint",
    "TensorFlow": "import tensorflow as tf; load = tf.train.load_checkpoint",
}
LIST = "print(len(load(prefix).get_variable_to_shape_map()))"
# A virtual machine gives idle memory back to its host, and fetching it again takes longer than either
# library's work. So both touch and free 1.5 GiB just before the clock starts.
READ = """
import numpy, time
numpy.ones(3 << 29, numpy.uint8)
start = time.perf_counter()
reader = load(prefix)
tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
print(time.perf_counter() - start)
"""
# The kernel's own peak for this program; ru_maxrss would count the parent's too.
MEMORY = """
load(prefix).get_tensor("t7")
print(next(int(line.split()[1]) / 1024 for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
TENSORS = """
import numpy, os, time
random = numpy.random.default_rng(0)
tensors = {f"model/layer_{n}/kernel": random.random(size, numpy.float32) for n in range(count)}
"""
SAVE = {
    "tfthaw": """
from tfthaw import save_checkpoint
def save():
    save_checkpoint(prefix, tensors, state_file=False)
""",
    "TensorFlow": """
import tensorflow as tf
names, slices, values = list(tensors), [""] * count, [tf.constant(value) for value in tensors.values()]
def save():
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=values)
""",
}
WRITE = """
start = time.perf_counter()
save()
if sync:
    for ending in (".index", ".data-00000-of-00001"):
        os.fsync(os.open(prefix + ending, os.O_RDONLY))
print(time.perf_counter() - start)
"""


def run(*code, **values):
    """The last number that the program prints, and its seconds from start to exit."""
    program = "\n".join([*(f"{name} = {value!r}" for name, value in values.items()), *code])
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1]), seconds


def side_by_side(repeats, *measures):
    """The median of each measure. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def row(job, ours, theirs, unit="ms"):
    scale = 1000 if unit == "ms" else 1
    print(
        f"| {job} | {ours * scale:,.0f} {unit} | {theirs * scale:,.0f} {unit} | {theirs / ours:.1f} |",
        flush=True,
    )
    return theirs / ours


def write(library, folder, sync=False, **shape):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()
    return run(TENSORS, SAVE[library], WRITE, prefix=str(folder / "ckpt"), sync=sync, **shape)[0]


def compare_speed(label, folder, repeats, **shape):
    """Print the rows for one checkpoint, and return the ratio for reading."""
    ours, unsynced, synced = side_by_side(
        repeats,
        lambda: write("tfthaw", folder, **shape),
        lambda: write("TensorFlow", folder, **shape),
        lambda: write("TensorFlow", folder, sync=True, **shape),
    )
    row(f"Write {label}; both sync", ours, synced)
    row(f"Write {label}; only tfthaw syncs", ours, unsynced)

    def timed(job, index):
        prefix = str(folder / "ckpt")
        measures = (lambda code=code: run(code, job, prefix=prefix)[index] for code in OPEN.values())
        return side_by_side(repeats, *measures)

    row(f"List {label}, from process start", *timed(LIST, 1))
    return row(f"Read {label}", *timed(READ, 0))


def compare_memory(folder, scale):
    tensor = np.ones(int(25_000_000 * scale), np.float32)
    prefix = tfthaw.save_checkpoint(folder / "big", {f"t{n}": tensor for n in range(50)})
    peaks = [run(code, MEMORY, prefix=str(prefix))[0] for code in OPEN.values()]
    job = f"Peak memory to read one tensor of {tensor.nbytes / 2**20:,.0f} MiB from {5 * scale:g} GB"
    row(job, *peaks, unit="MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="a share of the full sizes, for a quick look")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="where the files go; it should be on a real disk")
    args = parser.parse_args()
    large, small = max(1, int(256 * args.scale)), max(1, int(20_000 * args.scale))
    print("| Job | tfthaw | TensorFlow | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch, "files")
        ratios = [
            compare_speed(
                f"{large * 4:,} MiB in {large} tensors", folder, args.repeats, count=large, size=2**20
            ),
            compare_speed(f"{small:,} tensors of 1 KiB", folder, args.repeats, count=small, size=256),
        ]
        print(f"| Read, geometric mean | | | {statistics.geometric_mean(ratios):.1f} |", flush=True)
        if sys.platform == "linux":
            compare_memory(Path(scratch), args.scale)


if __name__ == "__main__":
    main()
