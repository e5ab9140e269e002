"""Single ops and short pipelines on large inputs: tfthaw beside a tf.function.

    python benchmarks/ops.py ['segments/*' '*softmax*' ...] [--static] [--cpu]

Prints a Markdown table of the cases in op_cases.py, and one of their families. Results are checked against
TensorFlow's. TensorFlow takes and leaves numbers as tensors, so that it pays for no copy; strings are
Python's bytes at both ends, for both.
"""

import argparse
import fnmatch
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
import tensorflow as tf
from corpus import agrees, number, print_row
from op_cases import FAMILIES

import tfthaw

ROUNDS = 3  # the engines take turns, so that a drifting machine treats both alike
SECONDS_PER_ROUND = 0.04


def runners(build, arrays, is_static):
    """The case in tfthaw and in TensorFlow, as functions that give a list of results."""
    names = [f"x{position}" for position in range(len(arrays))]
    specs = [
        tf.TensorSpec(
            a.shape if is_static or not a.ndim else [None, *a.shape[1:]], tf.as_dtype(a.dtype), name
        )
        for name, a in zip(names, arrays, strict=True)
    ]
    module = tf.Module()
    module.function = tf.function(
        lambda *xs: tf.nest.flatten(build(*xs), expand_composites=True),
        input_signature=specs,
        autograph=False,
    )
    function = module.function.get_concrete_function()
    module.held = [cell.cell_contents for cell in getattr(build, "__closure__", None) or ()]  # tables, say
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=function)
        compiled = tfthaw.load(folder).compile()
    feeds = dict(zip(names, arrays, strict=True))
    tensors = [array if array.dtype == object else tf.constant(array) for array in arrays]

    def ours():
        results = compiled(feeds)
        return [results[f"output_{position}"] for position in range(len(results))]

    def theirs():
        return [
            y.numpy() if y.dtype == tf.string else y for y in function(*map(tf.convert_to_tensor, tensors))
        ]

    return ours, theirs


def milliseconds(runs, clock):
    """For each function, the best of its rounds' median times."""
    medians = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, found in zip(runs, medians, strict=True):
            times, deadline = [], time.perf_counter() + SECONDS_PER_ROUND
            while time.perf_counter() < deadline:
                start = clock()
                run()
                times.append(1e3 * (clock() - start))
            found.append(statistics.median(times))
    return map(min, medians)


def measure(name, case, is_static, clock):
    build, *makers = case
    rng = np.random.default_rng(0)
    ours, theirs = runners(build, [make(rng) for make in makers], is_static)
    for got, want in zip(ours(), theirs(), strict=True):
        if not agrees(got, want.numpy() if tf.is_tensor(want) else want):
            sys.exit(f"tfthaw gives other results than TensorFlow for {name}")
    return milliseconds([ours, theirs], clock)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of FAMILY/CASE")
    parser.add_argument("--static", action="store_true", help="declare the size of the first axis too")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu else time.perf_counter
    ratios = defaultdict(dict)
    print_row("Case", "tfthaw (ms)", "TensorFlow (ms)", "Times faster")
    print("|---|---:|---:|---:|")
    for family, cases in FAMILIES.items():
        for label, case in cases().items():
            name = f"{family}/{label}"
            if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns):
                ours, theirs = measure(name, case, arguments.static, clock)
                ratios[family][label] = theirs / ours
                print_row(name, number(ours), number(theirs), f"{theirs / ours:.2f}")
    if not ratios:
        sys.exit("no case has such a name")
    ratios["all"] = {f"{f}/{label}": ratio for f, found in ratios.items() for label, ratio in found.items()}
    print("\n| Family | Cases | Times faster (geometric mean) | Least |\n|---|---:|---:|---|")
    for family, found in ratios.items():
        worst, mean = min(found, key=found.get), statistics.geometric_mean(found.values())
        print_row(family, str(len(found)), f"{mean:.2f}", f"{found[worst]:.2f}, {worst}")


if __name__ == "__main__":
    main()
