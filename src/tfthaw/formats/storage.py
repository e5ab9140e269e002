"""Reading files, on a local disk or behind an fsspec URL.

No function here leaves a file open, so whatever holds a path can be pickled, forked and shared by threads.
"""

from __future__ import annotations

import mmap
import os
import re
import stat
from io import FileIO
from pathlib import Path
from typing import TypeAlias, cast
from weakref import WeakValueDictionary

from tfthaw.errors import FormatError, InputError, MissingExtraError, NotFoundError, TfthawError

PathLike: TypeAlias = "str | os.PathLike[str]"

# A mapping holds a file descriptor for as long as an array points into it.
MAX_MAPPED_FILES = 64

_URL = re.compile(r"[A-Za-z][\w+.-]+(::[\w+.-]+)*://")
_LFS_POINTER = re.compile(rb"version https://(git-lfs|hawser)\.github\.com/spec/")
_LFS_POINTER_SIZE = 1024  # the most that the Git LFS specification allows

_mapped: WeakValueDictionary[tuple[int, ...], mmap.mmap] = WeakValueDictionary()


def as_path(path: PathLike) -> Path:
    """A `Path` for a local path, and for a URL a `UPath`, which has the same methods."""
    if isinstance(path, Path) or hasattr(path, "storage_options"):
        return cast(Path, path)
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise InputError(f"Expected a path or a URL, not a {type(path).__name__}") from None
    if not _URL.match(text):
        return Path(os.path.expanduser(text))
    try:
        from upath import UPath
    except ImportError:
        raise MissingExtraError("remote", f"Opening {text}") from None
    try:
        remote = UPath(text)
        remote.fs  # noqa: B018  # loads the driver, so that a missing one is reported here
    except ImportError as error:
        raise MissingExtraError("remote", f"Opening {text} ({error})") from None
    except ValueError as error:
        raise InputError(f"{text}: {error}. Give a local path, or a URL that fsspec knows.") from None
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
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFoundError(f"{path} does not exist. Check the path, and that the copy is complete.")
    reason = getattr(error, "strerror", None) or error
    return InputError(f"{path} cannot be read: {reason}. Check the path, and your access to it.")


def is_file(path: Path) -> bool:
    try:
        # A remote `is_file` may start a download, takes a web folder for a file, and hides errors.
        return path.is_file() if is_local(path) else stat.S_ISREG(path.stat().st_mode)
    except (FileNotFoundError, PermissionError) as error:
        if is_local(path):
            raise read_error(path, error) from error
        return False  # a bucket that may not be listed denies access to what it lacks
    except Exception as error:
        raise read_error(path, error) from error


def list_names(folder: Path) -> list[str]:
    """The names in a folder, sorted. There are none if it is not a folder."""
    try:
        names = sorted(child.name for child in folder.iterdir())
        if not is_local(folder):  # the driver would answer from this listing for ever
            folder.fs.invalidate_cache()  # type: ignore[attr-defined]
        return names
    except (FileNotFoundError, NotADirectoryError):
        return []
    except Exception as error:
        if getattr(error, "status", None) == 403:  # a web server that lists no folders
            return []
        raise read_error(folder, error) from error


def file_size(path: Path) -> int:
    """The size of a regular file. Anything else is refused: a pipe or a device may never end."""
    try:
        status = path.stat()
    except Exception as error:
        raise read_error(path, error) from error
    if is_local(path) and not stat.S_ISREG(status.st_mode):
        raise FormatError(f"{path} is not a regular file. Give the path of a file.")
    return status.st_size


def read_file(path: Path) -> bytes:
    """A whole file. A Git LFS pointer is refused."""
    if is_local(path):
        file_size(path)
    try:
        data = path.read_bytes()
    except Exception as error:
        raise read_error(path, error) from error
    if is_lfs_pointer(data):
        raise _lfs_error(path)
    return data


def read_range(path: Path, offset: int, size: int) -> bytes:
    """`size` bytes from `offset` on, or fewer if the file ends first. Only those bytes are fetched."""
    if not size:
        return b""
    try:
        if is_local(path):
            with open(path, "rb") as file:
                file.seek(offset)
                return file.read(size)
        data: bytes = path.fs.cat_file(path.path, start=offset, end=offset + size)  # type: ignore[attr-defined]
    except Exception as error:
        raise read_error(path, error) from error
    return data[offset : offset + size] if len(data) > size else data  # a web server may ignore the range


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


def map_file(path: Path) -> mmap.mmap | None:
    """A read-only mapping of a local file, shared while it lives, or None if the file cannot be mapped."""
    if not is_local(path):
        return None
    try:
        with FileIO(path) as file:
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
