"""Writes that either happen in full or not at all.

Each context manager yields a local path in a hidden folder beside the target. What the caller writes there
is synced and then renamed into place. After an error, a full disk or a kill, the target is as it was, or
complete.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from tfthaw.errors import FormatError, NotFoundError, TfthawError, WriteError, without_secrets
from tfthaw.formats import storage
from tfthaw.formats.ckpt import bundle
from tfthaw.formats.paths.weights import WeightSearch

_STAGE_MARK = ".tfthaw-"


@contextmanager
def new_file(target: storage.PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield the path at which to write a file. It has the target's name."""
    path = _target(target)

    def check() -> None:
        _refuse_link(path)
        if storage.is_local(path) and path.exists() and not path.is_file():
            raise WriteError(f"{path} exists and is not a regular file. Choose another name.")
        _refuse_existing(path, not overwrite and storage.is_file(path), overwrite)

    with _stage(path) as stage:
        check()
        yield stage / path.name
        _sync(stage / path.name)
        with _locked(path.parent):
            check()
            _publish(stage / path.name, path)


@contextmanager
def new_folder(target: storage.PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder to fill. With `overwrite`, it replaces the target and all that is in it."""
    path = _target(target)
    if storage.is_local(path) and path.is_symlink() and path.is_dir():
        path = path.resolve()

    def check() -> None:
        _refuse_link(path)
        if storage.is_file(path):
            raise WriteError(f"{path} is a file, and a folder is to be written. Choose another name.")
        if storage.is_local(path) and Path.cwd().is_relative_to(path.resolve()):
            raise WriteError(
                f"{path} holds the working directory, so it cannot be replaced. Name a new folder."
            )
        occupied = bool(storage.list_names(path))
        if occupied and not storage.is_local(path):
            raise WriteError(
                f"{path} exists, and a remote folder cannot be replaced in one step. Name a new one."
            )
        _refuse_existing(path, occupied, overwrite)

    with _stage(path) as stage:
        check()
        folder = stage / path.name
        folder.mkdir()
        yield folder
        # Deepest first: remote storage has no atomic rename, and a model is recognised by its top files.
        written = sorted(folder.rglob("*"), key=lambda child: -len(child.parts))
        for child in (*written, folder):
            if not child.is_symlink() and (child.is_file() or child.is_dir()):  # opening a pipe would block
                _sync(child)
        with _locked(path.parent):
            check()
            if storage.is_local(path):
                _swap_in(folder, path)
            else:
                for file in filter(Path.is_file, written):
                    _publish(file, path.joinpath(*file.relative_to(folder).parts))


@contextmanager
def new_checkpoint(prefix: storage.PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield the prefix at which to write a V2 checkpoint: its index and all its shards."""
    path = _target(prefix)

    def check() -> None:
        if storage.is_local(path) and path.is_dir():
            raise WriteError(
                f"{path} is a folder. Give a prefix for the files, such as {path / 'model.ckpt'}."
            )
        index = bundle.index_path(path)
        for file in (index, *_shards(index)) if storage.is_local(path) else ():
            _refuse_link(file)
        _refuse_existing(path, not overwrite and WeightSearch().at_prefix(path) is not None, overwrite)

    with _stage(path) as stage:
        check()
        staged = stage / path.name
        yield staged
        for file in stage.iterdir():
            _sync(file)
        with _locked(path.parent):
            check()
            _publish_checkpoint(bundle.index_path(staged), bundle.index_path(path))


def _publish_checkpoint(staged: Path, index: Path) -> None:
    """Renaming the index is the one step that switches versions, so no shard that it names is ever touched.

    Shard names hold the number of shards. If the old version has the same names as the new one, the new one
    first goes live under another number, which frees those names.
    """
    count = len(_shards(staged))
    protected = set(_shards(index))
    try:
        if _live_shard_count(index) == count:
            _publish_interim(staged, index, count)
        for number in range(count):
            _publish(bundle.shard_path(staged, number, count), bundle.shard_path(index, number, count))
        _publish(staged, index)
    except BaseException:
        with suppress(OSError, TfthawError):
            _remove_unused(index, _live_shard_count(index), protected)
        raise
    _remove_unused(index, count, set())


def _publish_interim(staged: Path, index: Path, count: int) -> None:
    """Publish a second name for each staged shard, as one of `count + 1`. The extra shard is empty."""
    spare = staged.parent / uuid4().hex
    spare.mkdir()
    spare_index = spare / "index"
    spare_index.write_bytes(bundle.with_shard_count(staged.read_bytes(), count + 1))
    shards = [spare / str(number) for number in range(count + 1)]
    shards[count].touch()
    for number in range(count):
        try:
            os.link(bundle.shard_path(staged, number, count), shards[number])
        except OSError:  # the file system has no hard links
            shutil.copyfile(bundle.shard_path(staged, number, count), shards[number])
    for file in (*shards, spare_index):
        _sync(file)
    for number, shard in enumerate(shards):
        _publish(shard, bundle.shard_path(index, number, count + 1))
    _publish(spare_index, index)


def _live_shard_count(index: Path) -> int | None:
    """None if there is no sound index, and so nothing to lose."""
    try:
        return bundle.BundleReader(index).shard_count
    except (NotFoundError, FormatError):
        return None


def _remove_unused(index: Path, live_count: int | None, protected: set[Path]) -> None:
    for shard, count in _shards(index).items():
        if count == live_count or shard in protected:
            continue
        if storage.is_local(shard):
            shard.unlink()
        else:  # `unlink` would take brackets and stars in the name for a pattern
            shard.fs.rm_file(shard.path)  # type: ignore[attr-defined]


def _shards(index: Path) -> dict[Path, int]:
    """The data files beside an index, each with the number of shards that its name gives."""
    pattern = re.compile(re.escape(index.name.removesuffix(".index")) + r"\.data-\d{5}-of-(\d{5})")
    matches = map(pattern.fullmatch, storage.list_names(index.parent))
    return {index.parent / match[0]: int(match[1]) for match in matches if match}


def _target(target: storage.PathLike) -> Path:
    path = storage.as_path(target)
    if storage.is_local(path):
        path = path.resolve() if path.name in ("", "..") else path.absolute()
    if not path.name:
        raise WriteError(f"{path} has no name to write to. Give the path of a new file or folder.")
    return path


def _refuse_link(path: Path) -> None:
    """Replacing it leaves its target stale. Writing through may spoil a cache, or split a set of files."""
    if storage.is_local(path) and path.is_symlink():
        raise WriteError(
            f"{path} is a link to {os.path.realpath(path)}. Write to that path, or remove the link."
        )


def _refuse_existing(path: Path, exists: bool, overwrite: bool) -> None:
    if exists and not overwrite:
        raise WriteError(f"{path} already exists. To replace it, use --force, or overwrite=True in Python.")


@contextmanager
def _stage(target: Path) -> Iterator[Path]:
    """A scratch folder from which a rename reaches the target, and which is removed whatever happens."""
    start = f".{target.name[:40]}{_STAGE_MARK}"
    home = target.parent if storage.is_local(target) else None
    try:
        with ExitStack() as cleanup:
            if home:
                home.mkdir(parents=True, exist_ok=True)
            with _locked(target.parent):
                if home:
                    _remove_abandoned(home, start)
                stage = Path(tempfile.mkdtemp(prefix=start, dir=home))
                cleanup.callback(shutil.rmtree, stage, ignore_errors=True)
                cleanup.enter_context(_locked(stage))
            (stage / "new").mkdir()  # not the locked folder itself, so that writers can be nested
            yield stage / "new"
    except OSError as error:
        raise WriteError(
            f"{target} cannot be written: {error.strerror or error}. Check free space and permissions."
        ) from error


def _remove_abandoned(home: Path, start: str) -> None:
    """Remove what killed writers of the same target left. A live writer holds a lock on its folder."""
    for name in os.listdir(home):
        if name.startswith(start):
            with _locked(home / name, wait=False) as is_ours:
                if is_ours:
                    shutil.rmtree(home / name, ignore_errors=True)


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Keep other writers out of a folder, where the system can. Yields whether the lock is held."""
    with ExitStack() as cleanup:
        held = False
        if sys.platform != "win32" and storage.is_local(folder):
            import fcntl

            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                cleanup.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
        yield held


def _sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync folders
            raise
    finally:
        os.close(descriptor)


def _publish(file: Path, target: Path) -> None:
    """Put a synced file in its place, for good, before anything that follows."""
    if not storage.is_local(target):
        _upload(file, target)
        return
    with suppress(OSError):
        shutil.copymode(target, file)  # a private file stays private
    os.replace(file, target)
    _sync(target.parent)


def _upload(file: Path, target: Any) -> None:
    """An object store shows an object only once all of it has arrived."""
    try:
        target.fs.put_file(str(file), target.path)
        return
    except Exception as error:  # remote drivers have no common base class for theirs
        reason = without_secrets(str(error)) or type(error).__name__
    raise OSError(reason)


def _swap_in(folder: Path, target: Path) -> None:
    with suppress(OSError):
        shutil.copymode(target, folder)
    if not os.path.lexists(target):
        os.rename(folder, target)
    elif not _exchange(folder, target):
        # Between these two renames the old version is whole, under a name that shows.
        aside = storage.with_ending(target, f".replaced-{uuid4().hex[:8]}")
        os.rename(target, aside)
        try:
            os.rename(folder, target)
        except BaseException:
            os.rename(aside, target)
            raise
        os.rename(aside, folder)
    _sync(target.parent)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step. False if the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    import ctypes

    libc = ctypes.CDLL(None)
    one, other, here, swap = os.fsencode(first), os.fsencode(second), -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(here, one, here, other, swap)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(one, other, swap)
