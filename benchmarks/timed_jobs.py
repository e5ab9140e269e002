"""Runs a function of the main script in a new process. If it returns a job, that is timed apart."""

import json
import subprocess
import sys
import time
from pathlib import Path


def child_or(main):
    _child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()


def _child(step, *arguments):
    job = getattr(sys.modules["__main__"], step)(*arguments)
    if pa := sys.modules.get("pyarrow"):
        pa.array([0]).to_numpy()  # Arrow imports pandas on first use, which belongs to the start-up
    start = time.perf_counter()
    if job:
        job()
    seconds = time.perf_counter() - start
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    print(json.dumps({"job": seconds, "megabytes": int(peak.split()[1]) / 1000}))


def run(*arguments):
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, sys.argv[0], "--child", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return {**json.loads(done.stdout.splitlines()[-1]), "process": time.perf_counter() - start}


def best(runs):
    return {key: min(result[key] for result in runs) for key in runs[0]}
