"""Hints for glibc's malloc. With any other, they do nothing."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Fresh pages for each image that arrives as JSON would cost about as much as receiving it."""
    if _glibc is not None:
        _glibc.mallopt(_MMAP_THRESHOLD, 2**24)
        _glibc.mallopt(_TRIM_THRESHOLD, 2**26)


def return_freed_memory() -> None:
    if _glibc is not None:
        _glibc.malloc_trim(0)
