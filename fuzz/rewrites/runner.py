"""Compares TensorFlow, `compile` and the export on graphs in and beside the patterns that get rewritten."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
os.environ.setdefault("TFTHAW_PASSES", "check")

PATIENCE = 120  # seconds for one stage of one case
CASES_IN_A_PROCESS = 3000  # TensorFlow's memory grows with each graph


def work(pipe, first_seed, pattern, folder):
    from fuzz.rewrites.compare import RejectedError, findings

    for seed in count(first_seed):
        try:
            pipe.send(("compared", findings(seed, folder, pattern, lambda stage: pipe.send((stage, None)))))
        except RejectedError:
            pipe.send(("rejected", []))


def outcomes(first_seed, pattern, folder):
    """For each seed in turn, what became of it and its findings. Ends after a case that kills the process."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(
        target=work, args=(theirs, first_seed, pattern, folder), daemon=True
    )
    child.start()
    theirs.close()
    seed, stage = first_seed, None
    try:
        with suppress(EOFError):
            while ours.poll(PATIENCE):
                stage, found = ours.recv()
                if found is not None:
                    yield stage, found
                    seed += 1
                if seed - first_seed == CASES_IN_A_PROCESS:
                    return
        if stage is None:
            sys.exit("The fuzzer's process did not start.")
        lost = [f"seed {seed}, {stage}: the process died or hung"]
        yield ("rejected", []) if stage == "tensorflow" else ("compared", lost)
    finally:
        child.kill()
        child.join()


def main():
    parser = argparse.ArgumentParser("python -m fuzz.rewrites", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="0 runs one case")
    parser.add_argument("--seed", type=int, default=0, help="of the first case; the others count up from it")
    parser.add_argument("--pattern", help="one function of patterns.py; by default, all")
    parser.add_argument("--folder", type=Path, help="keeps the last graph and its export")
    arguments = parser.parse_args()
    if arguments.folder:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    start, seed, tally = time.monotonic(), arguments.seed, Counter()

    def has_time():
        return seed == arguments.seed or time.monotonic() - start < arguments.seconds

    with tempfile.TemporaryDirectory() as scratch:
        while has_time():
            for outcome, found in outcomes(seed, arguments.pattern, arguments.folder or Path(scratch)):
                seed += 1
                tally.update({outcome: 1, "findings": len(found)})
                for line in found:
                    print(line, flush=True)
                if not has_time():
                    break
    print(
        f"Seeds {arguments.seed} to {seed - 1}: {tally['compared']:,} compared, {tally['rejected']:,} "
        f"rejected by TensorFlow, {tally['findings']} findings, in "
        f"{time.monotonic() - start:.0f} s ({sum(os.times()[:4]):.0f} s of processor time)"
    )
    return bool(tally["findings"])
