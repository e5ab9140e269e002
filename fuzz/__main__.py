"""Runs fuzz targets under atheris, one after another, and goes on past crashes and hangs."""

import argparse
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from fuzz.targets import TARGETS

BOUNDS = ["-timeout=20", "-rss_limit_mb=1000", "-max_len=32768", "-report_slow_units=20"]


def fuzz(name, folder, seconds):
    """Returns the numbers of processes and of executions."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + seconds
    with (folder / "log").open("wb") as log:
        while (left := int(deadline - time.monotonic())) > 0:
            options = [*BOUNDS, "-print_final_stats=1", f"-max_total_time={left}"]
            subprocess.run([sys.executable, "-m", "fuzz.worker", name, folder, *options], stderr=log)
            if b"INITED" not in (folder / "log").read_bytes():
                sys.exit(f"{name} did not get through its seeds: see {folder / 'log'}")
    shutil.rmtree(folder / "scratch")
    counts = re.findall(rb"number_of_executed_units: (\d+)", (folder / "log").read_bytes())
    return len(counts), sum(map(int, counts))


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(TARGETS)}; by default, all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for inputs and findings")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)!r}")
    failed = False
    for name in arguments.targets or TARGETS:
        folder = arguments.folder / name
        processes, executions = fuzz(name, folder, arguments.seconds)
        findings = [file for file in (folder / "findings").iterdir() if not file.suffix]
        print(
            f"{name}: {executions:,} executions in {processes} processes, {len(findings)} findings",
            flush=True,
        )
        failed |= bool(findings)
    return failed


sys.exit(main())
