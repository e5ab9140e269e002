"""A private file for weights that are seldom read again.

Compiling rearranges most weights, and the stored form is then needed only to compile once more. In a
temporary file without a name, nothing can change it, and the system can take its memory back.
"""

from __future__ import annotations

import os
import sys
import weakref
from contextlib import suppress
from mmap import PAGESIZE, mmap

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import TfthawError
from tfthaw.formats import storage
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.formats.tensors import raw_bytes

MIN_TOTAL_BYTES = 2**24
MAX_SPILLED_BYTES = 2**30
# Smaller tensors are not worth a write. Larger ones are tables and matrices that are used as they are.
SPILLED_SIZES = range(2**16, 2**26)


class Spill:
    """Each tensor has a fixed place, so that threads and forked processes can only write the same bytes."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._places: dict[str, tuple[int, int]] = {}  # offset and size
        self._mapping: mmap | None = None
        self._room = MAX_SPILLED_BYTES
        end = 0
        for key in () if checkpoint.is_mapped or checkpoint.is_in_memory else checkpoint:
            with suppress(TfthawError):  # whoever reads it is told why
                if (size := checkpoint.info(key).nbytes) in SPILLED_SIZES:
                    self._places[key], end = (end, size), end + size + -size % PAGESIZE
        self._is_needless = end < MIN_TOTAL_BYTES
        if self._places and not self._is_needless and hasattr(os, "pwrite"):
            with suppress(OSError):
                self._open(end)

    def _open(self, size: int) -> None:
        import tempfile

        with tempfile.TemporaryFile(prefix="tfthaw-") as file:
            file.truncate(size)  # what is never written takes no space
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, _release, self._descriptor).atexit = False
        self._mapping = storage.map_file(self._descriptor)

    def is_needless_for(self, key: str) -> bool:
        """Whether the tensor would have a place, if the checkpoint had more of its size."""
        return self._is_needless and key in self._places

    def has_room(self, key: str) -> bool:
        return self._mapping is not None and key in self._places and self._places[key][1] <= self._room

    def write(self, key: str, array: Array) -> Array | None:
        """The same values in the file. None where there is no file or no room."""
        offset, size = self._places.get(key, (0, -1))
        if self._mapping is None or size != array.nbytes or array.dtype.hasobject:
            return None
        with suppress(OSError):
            if size <= self._room and os.pwrite(self._descriptor, raw_bytes(array), offset) == size:
                self._room -= size
                return np.frombuffer(self._mapping, array.dtype, array.size, offset).reshape(array.shape)
        return None


def _release(descriptor: int) -> None:
    """A large model has gone. glibc would keep what its sessions freed, several times the weights."""
    os.close(descriptor)
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # musl has none, and needs none
            ctypes.CDLL(None).malloc_trim(0)
