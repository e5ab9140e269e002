"""Work on sets of tensors that are read one at a time."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tfthaw.formats import storage
from tfthaw.formats.ckpt.reader import Progress, StoredTensor, Tensors
from tfthaw.formats.ckpt.state import STATE_FILE
from tfthaw.formats.ckpt.writer import save_checkpoint

CHUNK_ELEMENTS = 2**20  # what to compute on at once, to keep temporary arrays small


def describe(tensors: Tensors) -> dict[str, StoredTensor]:
    return {key: tensors.info(key) for key in tensors}


def total_size(tensors: Tensors) -> int:
    return sum(tensors.info(key).nbytes for key in tensors)


def read_through(tensors: Tensors, progress: Progress | None) -> None:
    """Read every tensor, for the errors that this brings up."""
    keys = list(tensors)
    for done, key in enumerate(keys, 1):
        tensors[key]
        if progress:
            progress(done, len(keys))


def write_checkpoint(
    prefix: Path, tensors: Mapping[str, object], *, overwrite: bool, progress: Progress | None
) -> None:
    """A state file that is already there stays as it is: training must not resume from a derived copy."""
    state_file = prefix.name != STATE_FILE and not storage.is_file(prefix.parent / STATE_FILE)
    save_checkpoint(prefix, tensors, overwrite=overwrite, state_file=state_file, progress=progress)
