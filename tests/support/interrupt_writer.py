"""Stop a writer at each of its steps in turn: `python interrupt_writer.py FOLDER JOB {kill,error}`.

FOLDER/before is the state to start from. FOLDER/N gets what is left after a stop at step N, and the highest N
is a run that finished. A step is any call that opens, renames, links, makes or removes a file.
"""

import errno
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import numpy as np

from tfthaw import TfthawError, load, save_checkpoint
from tfthaw.formats import atomic

NEW = {"a": np.full(4, 2.0), "b": np.full(4, 20.0)}
STEPS = {"open", "os.rename", "os.link", "os.mkdir", "os.remove", "os.rmdir", "ctypes.dlsym"}


def write_file(folder):
    with atomic.new_file(folder / "file", overwrite=True) as file:
        file.write_text("new")


def write_folder(folder):
    with atomic.new_folder(folder / "model", overwrite=True) as model:
        (model / "graph").write_text("new")
        (model / "assets").mkdir()
        (model / "assets/words").write_text("new")


def write_model(folder):
    model = load(folder / "model")
    model.variables["b"].value = [7, 8, 9]
    model.set_asset("words.txt", b"new")
    model.save(folder / "model", overwrite=True)


JOBS = {
    "model": write_model,
    "file": write_file,
    "folder": write_folder,
    "one shard": lambda folder: save_checkpoint(folder / "ckpt", NEW, overwrite=True),
    "two shards": lambda folder: save_checkpoint(folder / "ckpt", NEW, overwrite=True, max_shard_size=32),
}


def run_until(step, job, folder, how):
    """Exits with 0 if the job ended before that step."""
    steps = count()

    def stop(event, arguments):
        if event in STEPS and next(steps) == step:
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(stop)
    try:
        job(folder)
    except TfthawError:
        os._exit(1)
    except BaseException as error:
        os.write(2, f"step {step}: {error!r}\n".encode())
        os._exit(1)
    os._exit(next(steps) > step)


if __name__ == "__main__":
    root, job, how = Path(sys.argv[1]), JOBS[sys.argv[2]], sys.argv[3]
    job(shutil.copytree(root / "before", root / "warm-up"))  # imports open files too
    for step in count():
        folder = shutil.copytree(root / "before", root / str(step))
        if not (child := os.fork()):
            run_until(step, job, folder, how)
        if not os.waitpid(child, 0)[1]:
            break
