"""Every model of a corpus: tfthaw beside TensorFlow, cold, warm, and warm at a large batch.

    python benchmarks/corpus.py FOLDER [--cases 'tfx_*' ...] [--measures cold warm large] [--cpu]

Prints a Markdown table. TensorFlow's time is the better of its session and its TF2 loader. Cold is process
start to first prediction. A large batch repeats the recorded rows. Results are checked against TensorFlow's.
"""

import argparse
import compileall
import fnmatch
import json
import math
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import corpus_cases
import numpy as np
from speed import HERE, python

import tfthaw

MEASURES = {"cold": "Cold (s)", "warm": "Warm (ms)", "large": "Large batch (ms)"}
LARGE_ROWS = 256
LARGE_BYTES = 2 << 20  # where rows are big, a large batch has fewer of them
ROUNDS = 3  # the engines take turns, so that a drifting machine treats all alike


def larger(feeds):
    """The number of rows, and the feeds with their rows repeated. None without a common first axis."""
    arrays = list(feeds.values())
    triples = [arrays[start : start + 3] for start in range(0, len(arrays), 3)]
    is_sparse = bool(arrays) and all(map(is_sparse_tensor, triples))
    sizes = {int(t[2][0]) for t in triples} if is_sparse else {len(array) for array in arrays if array.ndim}
    if len(sizes) != 1:
        return None
    (rows,) = sizes
    size = sum(sum(map(len, array.flat)) if array.dtype == object else array.nbytes for array in arrays)
    times = min(math.ceil(LARGE_ROWS / rows), LARGE_BYTES // size)
    if is_sparse:
        arrays = [array for triple in triples for array in repeated_sparse(*triple, times)]
    else:
        arrays = [np.concatenate([array] * times) if array.ndim else array for array in arrays]
    return (rows * times, dict(zip(feeds, arrays, strict=True))) if times > 1 else None


def is_sparse_tensor(parts):
    return [part.ndim for part in parts] == [2, 1, 1] and parts[0].shape == (len(parts[1]), len(parts[2]))


def repeated_sparse(indices, values, shape, times):
    step = shape * (np.arange(len(shape)) == 0)
    all_indices = np.concatenate([indices + step * copy for copy in range(times)])
    return all_indices, np.tile(values, times), shape + step * (times - 1)


def agrees(got, want):
    if isinstance(want, bytes) or want.dtype == object:
        return np.array_equal(np.asarray(got, object), np.asarray(want, object))
    if (got.dtype, got.shape) != (want.dtype, want.shape) or want.dtype.kind not in "fc":
        return got.dtype == want.dtype and np.array_equal(got, want)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1e-2)
    return np.allclose(got, want, rtol=1e-3, atol=1e-3 * scale, equal_nan=True)


def tensorflow_runners(case):
    """The ways in which TensorFlow runs the case, the quickest to its first result first, and that result."""
    found = []
    for loader in (corpus_cases.tf_session, corpus_cases.tf2_loader)[: 2 if case.signature else 1]:
        start = time.perf_counter()
        try:
            predict = loader(case)
            results = predict(case.feeds)
        except Exception as error:  # some files open in only one of the two
            print(f"{case.folder.name}: no {loader.__name__}: {type(error).__name__}", file=sys.stderr)
        else:
            found.append((time.perf_counter() - start, loader.__name__, predict, results))
    found.sort(key=lambda item: item[0])
    return {name: predict for _, name, predict, _ in found}, found[0][3] if found else None


def large_batch(case, declared, predict, recorded):
    """As `larger`, with TensorFlow's results. None unless the model takes it and gives more results."""
    import tensorflow as tf

    if not (batch := larger(case.feeds)):
        return None
    if any(spec.shape and spec.shape[0] not in (None, len(batch[1][key])) for key, spec in declared.items()):
        return None
    try:
        results = predict(batch[1])
    except (tf.errors.OpError, ValueError, TypeError):
        return None
    return (*batch, results) if any(np.shape(results[k]) != np.shape(recorded[k]) for k in results) else None


def cold_seconds(loader, case):
    start = time.perf_counter()
    process = python(HERE / "corpus_cases.py", loader, case.folder)
    is_done = process.stdout.readline()
    seconds = time.perf_counter() - start
    process.kill()
    process.communicate()
    return seconds if is_done else math.nan


def warm_milliseconds(predicts, feeds, clock, seconds):
    """The median time of the first function, and the best such time of the others."""
    samples = [[] for _ in predicts]
    for _ in range(ROUNDS):
        for predict, times in zip(predicts, samples, strict=True):
            deadline = time.perf_counter() + seconds
            while time.perf_counter() < deadline:
                start = clock()
                predict(feeds)
                times.append(1e3 * (clock() - start))
    ours, *theirs = map(statistics.median, samples)
    return ours, min(theirs)


def measure(case, measures, timed):
    """Our time and TensorFlow's by measure, and the rows of the large batch."""
    runners, wanted = tensorflow_runners(case)
    if not runners:
        return {}, None
    predicts = [corpus_cases.tfthaw(case), *runners.values()]
    batches, rows = {"warm": (case.feeds, wanted)}, None
    if "large" in measures and (large := large_batch(case, predicts[0].inputs, predicts[1], wanted)):
        rows, *batches["large"] = large
    for feeds, results in batches.values():  # before any timing, which may change the model's state
        got = predicts[0](feeds)
        if not all(agrees(got[key], results[key]) for key in results):
            sys.exit(f"tfthaw gives other results than TensorFlow for {case.folder.name}")
    found = {k: timed(predicts, feeds) for k, (feeds, _) in batches.items() if k in measures}
    if "cold" in measures:
        found["cold"] = cold_seconds("tfthaw", case), cold_seconds(next(iter(runners)), case)
    return found, rows


def number(value):
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def report(cases, measures, timed):
    print_row("Model", *(f"{MEASURES[key]}: tfthaw / TensorFlow | Ratio" for key in measures), "Rows")
    print(f"|---|{'---:|' * (2 * len(measures) + 1)}")
    ratios = {key: [] for key in measures}
    for case in cases:
        found, rows = measure(case, measures, timed)
        cells = dict.fromkeys(measures, "|")
        for key, (ours, theirs) in found.items():
            ratios[key].append(theirs / ours)
            cells[key] = f"{number(ours)} / {number(theirs)} | {theirs / ours:.2f}"
        print_row(
            case.folder.name + ("" if found else " (TensorFlow cannot load it)"),
            *cells.values(),
            str(rows or ""),
        )
    means = [f"| {statistics.geometric_mean(found):.2f}" if found else "|" for found in ratios.values()]
    print_row("Geometric mean", *means, "")
    if warm := [ratio for key in ("warm", "large") for ratio in ratios.get(key, ())]:
        mean, slow = statistics.geometric_mean(warm), sum(ratio < 0.9 for ratio in warm)
        print(f"\n{len(warm)} warm timings: mean {mean:.2f}, least {min(warm):.2f}, {slow} below 0.9")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds a folder with a case.json for each model")
    parser.add_argument("--cases", nargs="+", default=["*"], help="names or patterns")
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--cpu", action="store_true", help="warm times in CPU time, for a busy machine")
    parser.add_argument("--seconds", type=float, default=0.05, help="of each engine's turn in a warm timing")
    arguments = parser.parse_args()
    cases = [
        corpus_cases.Case(file.parent)
        for file in sorted(arguments.folder.rglob("case.json"))
        if any(fnmatch.fnmatch(file.parent.name, pattern) for pattern in arguments.cases)
        and json.loads(file.read_text()).get("runs")
    ]
    if not cases:
        sys.exit(f"{arguments.folder} has no such case with recorded runs")
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    compileall.compile_dir(Path(tfthaw.__file__).parent, quiet=1)  # as pip does for TensorFlow
    clock = time.process_time if arguments.cpu else time.perf_counter
    report(cases, arguments.measures, partial(warm_milliseconds, clock=clock, seconds=arguments.seconds))


if __name__ == "__main__":
    main()
