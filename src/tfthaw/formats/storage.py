"""Reading files, on a local disk or behind an fsspec URL.

No function here leaves a file open, so whatever holds a path can be pickled, forked and shared by threads.
"""

from __future__ import annotations

import mmap
import os
import re
import stat
from collections.abc import Callable, Hashable
from io import FileIO
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

from tfthaw.errors import DeniedError, FormatError, InputError, NotFoundError, StorageError, TfthawError

PathLike: TypeAlias = "str | os.PathLike[str]"
T = TypeVar("T")

# A mapping holds a file descriptor for as long as an array points into it.
MAX_MAPPED_FILES = 64

_URL = re.compile(r"[A-Za-z][\w+.-]+(::[\w+.-]+)*://")
_LFS_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/")
_TAIL_SIZE = 4096
_LFS_POINTER_SIZE = 1024  # the most that the Git LFS specification allows

_mapped: WeakValueDictionary[tuple[int, ...], mmap.mmap] = WeakValueDictionary()


def as_path(path: PathLike) -> Path:
    """A `Path` for a local path, and for a URL a `UPath`, which has the same methods."""
    if isinstance(path, Path):
        return path
    options = getattr(path, "storage_options", None)
    if options is not None and not str(path).startswith(("http://", "https://")):
        return cast(Path, path)
    try:
        text = os.fsdecode(path) if options is None else str(path)
    except TypeError:
        raise InputError(f"Expected a path or a URL, not a {type(path).__name__}") from None
    if not _URL.match(text):
        return Path(os.path.expanduser(text))
    from tfthaw.formats.urls import remote_path

    remote = remote_path(text, dict(options or {}))
    return Path(remote.path) if remote.protocol == "file" else cast(Path, remote)


def is_local(path: object) -> bool:
    return isinstance(path, Path)


def is_same(first: Path, second: Path) -> bool:
    if is_local(first) and is_local(second):
        return first.exists() and second.exists() and first.samefile(second)
    return str(first).rstrip("/") == str(second).rstrip("/")


def with_ending(path: Path, ending: str) -> Path:
    """`model.ckpt` and `.index` give `model.ckpt.index`."""
    return path.parent / (path.name + ending)


def path_names(path: str) -> list[str]:
    """The names in a path that was written on any system."""
    return [name for name in re.split(r"[/\\]", path) if name not in ("", ".")]


def read_error(path: object, error: Exception) -> TfthawError:
    """The error to raise when storage fails. Remote drivers have no common base class for theirs."""
    if isinstance(error, FileNotFoundError) and not is_local(path):
        # The web driver turns every failure to describe a file into this one.
        error = error.__cause__ if isinstance(error.__cause__, StorageError) else error
    if isinstance(error, StorageError):
        return type(error)(*error.args)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFoundError(f"{path} does not exist. Check the path, and that the copy is complete.")
    reason = getattr(error, "strerror", None) or error
    kind = DeniedError if isinstance(error, PermissionError) and not is_local(path) else StorageError
    return kind(f"{path} cannot be read: {reason}. Check the path, and your access to it.")


def _attempt(path: Path, read: Callable[[], T]) -> T:
    failures = (OSError, ValueError, OverflowError) if is_local(path) else (Exception,)
    try:
        return read()
    except failures as error:
        failure = read_error(path, error)
        if is_local(path):
            raise failure from error
    try:
        raise failure  # without the driver's error, which may hold a URL that a redirect has signed
    finally:
        del failure  # it would keep this frame and its callers alive


def is_file(path: Path, *, is_guess: bool = False) -> bool:
    """Only "not found" means no. For a name that `is_guess`, a refusal does too."""
    try:
        # A remote `is_file` may start a download, takes a web folder for a file, and hides errors.
        return _attempt(path, path.is_file if is_local(path) else lambda: _is_remote_file(path))
    except NotFoundError:
        return False
    except DeniedError:
        if is_guess:
            return False
        raise


def _is_remote_file(path: Path) -> bool:
    info = _remote_info(path)
    return info["type"] == "file" and not info.get("url", "").partition("?")[0].endswith("/")


def _remote_info(path: Any) -> dict[str, Any]:
    path.fs.invalidate_cache(path.path)  # the driver would answer from an earlier listing for ever
    return cast("dict[str, Any]", path.fs.info(path.path))


def list_names(folder: Path) -> list[str]:
    """The names in a folder, sorted. There are none if it is not a folder."""
    try:
        if not is_local(folder):
            folder.fs.invalidate_cache()  # type: ignore[attr-defined]
        return _attempt(folder, lambda: sorted(child.name for child in folder.iterdir()))
    except NotFoundError:
        return []
    except DeniedError:
        if str(folder).startswith("http"):  # most web servers list no folders
            return []
        raise


def file_size(path: Path) -> int:
    """The size of a regular file. Anything else is refused: a pipe or a device may never end."""
    if not is_local(path):
        return _attempt(path, lambda: _remote_info(path))["size"] or 0
    status = _attempt(path, path.stat)
    if not stat.S_ISREG(status.st_mode):
        raise FormatError(f"{path} is not a regular file. Give the path of a file.")
    return status.st_size


def version(path: Path) -> Hashable:
    """What tells a file from any other content that it may get."""
    if is_local(path):
        # A copy can keep the size and the time of modification, but not the time of the change itself.
        status = _attempt(path, path.stat)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    info = _attempt(path, lambda: _remote_info(path))
    size = info["size"] or 0
    if tag := info.get("ETag") or info.get("etag"):
        return size, tag
    # A remote time may count whole seconds, or be left out.
    times = [str(info.get(key)) for key in ("Last-Modified", "mtime", "modify", "created")]
    return size, *times, read_range(path, max(size - _TAIL_SIZE, 0), min(size, _TAIL_SIZE))


def read_file(path: Path) -> bytes:
    """A whole file. A Git LFS pointer is refused."""
    if is_local(path):
        file_size(path)
    data = _attempt(path, path.read_bytes if is_local(path) else lambda: _fetch(path))
    if is_lfs_pointer(data):
        raise _lfs_error(path)
    return data


def read_range(path: Path, offset: int, size: int) -> bytes:
    """`size` bytes from `offset` on, or fewer if the file ends first. Only those bytes are fetched."""

    def read() -> bytes:
        if not is_local(path):
            return _fetch(path, start=offset, end=offset + size)
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    data = _attempt(path, read) if size else b""
    return data[offset : offset + size] if len(data) > size else data  # a web server may ignore the range


def _fetch(path: Any, **bounds: int) -> bytes:
    return cast(bytes, path.fs.cat_file(path.path, **bounds))


def read_into(path: Path, offset: int, buffer: memoryview) -> None:
    """Fill a buffer of bytes from `offset` on."""
    if is_local(path):
        try:
            with FileIO(path) as file:
                file.seek(offset)
                done = 0
                while done < len(buffer) and (count := file.readinto(buffer[done:])):
                    done += count
        except OSError as error:
            raise read_error(path, error) from error
    else:
        data = read_range(path, offset, len(buffer))
        done = len(data)
        buffer[:done] = data
    if done < len(buffer):
        raise FormatError(
            f"{path} is cut short: it ends before byte {offset + len(buffer):,}. Copy it again."
        )


def map_file(source: Path | int) -> mmap.mmap | None:
    """A read-only mapping of a local file or a descriptor, shared while it lives, if there can be one."""
    if not isinstance(source, Path | int):
        return None
    try:
        with FileIO(source, closefd=is_local(source)) as file:
            status = os.fstat(file.fileno())
            identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
            mapping = _mapped.get(identity)
            if mapping is None and len(_mapped) < MAX_MAPPED_FILES:
                mapping = _mapped[identity] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return mapping
    except (OSError, ValueError):
        return None


def release_mapped_pages() -> None:
    """Stop holding what has been read of mapped files. A page that is used again comes from the cache."""
    for mapping in list(_mapped.values()) if hasattr(mmap, "MADV_DONTNEED") else ():
        mapping.madvise(mmap.MADV_DONTNEED)


def is_lfs_pointer(data: bytes) -> bool:
    """Whether a file that starts with `data` is the note that Git LFS leaves in place of the content."""
    return _LFS_POINTER.match(data) is not None


def refuse_lfs_pointer(path: Path) -> None:
    if file_size(path) <= _LFS_POINTER_SIZE and is_lfs_pointer(read_range(path, 0, _LFS_POINTER_SIZE)):
        raise _lfs_error(path)


def _lfs_error(path: Path) -> FormatError:
    return FormatError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull` to fetch it.")
