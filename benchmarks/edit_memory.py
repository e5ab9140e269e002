"""Peak memory of `edit`, `average` and `convert`, against 300 MB plus three times the largest tensor.

    python benchmarks/edit_memory.py [--gigabytes 5] [--largest-megabytes 500] [--folder DIR]

The folder needs room for four times the checkpoint. The exit status is 1 if a job passes the bound.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BASE_BYTES = 300e6
SMALL_BYTES = 16_000_000
JOBS = {
    "edit --rename": "edit a out --rename layer=block",
    "edit --cast float16": "edit a out --cast float16",
    "average": "average a b --output out",
    "convert to a checkpoint": "convert a out",
    "convert to .safetensors": "convert a out.safetensors",
    "convert from .safetensors": "convert out.safetensors back",
    "convert to .npz": "convert a out.npz",
    "convert from .npz": "convert out.npz back",
}


def write_sources(folder: Path, total: int, largest: int) -> None:
    import numpy as np

    from tfthaw import save_checkpoint

    sizes = [largest] * 2 + [SMALL_BYTES] * ((total - 2 * largest) // SMALL_BYTES)
    for value, name in enumerate("ab", 1):
        tensors = {
            f"layer/{n}": np.broadcast_to(np.float32(value), size // 4) for n, size in enumerate(sizes)
        }
        save_checkpoint(folder / name, tensors)


def peak_bytes(arguments: str, folder: Path) -> int:
    command = [sys.executable, "-m", "tfthaw", *arguments.split()]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tfthaw {arguments} failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--largest-megabytes", type=float, default=500)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    largest = int(options.largest_megabytes * 1e6)
    bound, peaks = BASE_BYTES + 3 * largest, []
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        # In another process, because a child's peak starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_sources, folder, int(options.gigabytes * 1e9), largest).result()
        print(
            f"{options.gigabytes:g} GB, largest tensor {largest / 1e6:,.0f} MB, bound {bound / 1e6:,.0f} MB"
        )
        for job, arguments in JOBS.items():
            start = time.perf_counter()
            peaks.append(peak_bytes(arguments, folder))
            print(f"{job:28}{peaks[-1] / 1e6:8,.0f} MB{time.perf_counter() - start:8.1f} s")
            if not job.startswith("convert to ."):  # the next job reads that file
                for file in (*folder.glob("out*"), *folder.glob("back*")):
                    file.unlink()
    return max(peaks) > bound


if __name__ == "__main__":
    sys.exit(main())
