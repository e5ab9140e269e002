"""The `checkpoint` state file, which names the latest of the checkpoints in a folder."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote

from google.protobuf import text_format

from tfthaw.errors import FormatError, LimitError
from tfthaw.formats import storage
from tfthaw.proto import CheckpointState

STATE_FILE = "checkpoint"
MAX_STATE_SIZE = 2**22

_MAX_DEPTH = 16  # of the folders between a state file and its checkpoint
_ABSOLUTE = re.compile(r"[/\\]|\w+:[/\\]")


def read_state(file: Path) -> CheckpointState:
    if storage.file_size(file) > MAX_STATE_SIZE:
        raise LimitError(f"{file} is too large for a state file. Give the checkpoint's own prefix.")
    try:
        return text_format.Parse(storage.read_file(file).decode("utf-8-sig"), CheckpointState())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise FormatError(
            f"{file} is not a valid state file ({str(error)[:200]}). Give the checkpoint's own prefix."
        ) from None


def state_with_latest(state: CheckpointState, name: str, now: float) -> bytes:
    """The text of a state file that names `name` as the latest, and keeps the other checkpoints listed."""
    paths, times = state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps
    kept = [number for number, path in enumerate(paths) if base_name(path) != name]
    updated = CheckpointState(
        model_checkpoint_path=name,
        all_model_checkpoint_paths=[*(paths[number] for number in kept), name],
        last_preserved_timestamp=state.last_preserved_timestamp,
    )
    if times and len(times) == len(paths):  # CheckpointManager needs one for each path, or none
        updated.all_model_checkpoint_timestamps.extend([*(times[number] for number in kept), now])
    return text_format.MessageToBytes(updated, as_utf8=True)


def places(named: str, folder: str) -> list[list[str]]:
    """Where in a state file's folder the path that it names may be, as names below it, the likeliest first.

    A file never leads out of its folder, so only the end of any other path counts.
    """
    names, home = storage.path_names(named), storage.path_names(folder)
    tails: list[list[str]] = [[]]
    for name in reversed(names[-_MAX_DEPTH:]):
        if ".." in storage.path_names(unquote(name)) or name[1:2] == ":" or "\0" in name:
            break
        tails.append([name, *tails[-1]])
    if not _ABSOLUTE.match(named):
        return tails[::-1]
    return sorted(tails, key=lambda tail: home + tail != names)  # if it is stale, the base name leads


def base_name(path: str) -> str:
    """The last part of a path that was written on any system."""
    return path.replace("\\", "/").rpartition("/")[2]
