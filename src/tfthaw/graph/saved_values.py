"""The stored values of a model's variables."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import filterfalse, takewhile
from pathlib import Path

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import DeniedError, NotFoundError, TfthawError
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.formats.spill import SPILLED_SIZES, Spill
from tfthaw.formats.storage import is_local

_NO_CHECKPOINT = "A graph file holds no values: name its checkpoint, or use the frozen graph."


class SavedValues:
    """A model's checkpoint, or the error that opening it gave, which waits until the values are needed."""

    def __init__(self, source: Checkpoint | TfthawError | None) -> None:
        self._source = source
        self.why_absent = str(source) if isinstance(source, TfthawError) else _NO_CHECKPOINT
        #: Whether a value stays once it is read, so that it no longer depends on the files.
        self.keeps_values = False
        self._kept: dict[str, Array] = {}
        self._spill: Spill | None = None
        self._needs_check: bool | None = None  # None until the checkpoint is used

    @property
    def checkpoint(self) -> Checkpoint | None:
        source = self._source
        if isinstance(source, NotFoundError | DeniedError):
            return None
        if isinstance(source, TfthawError):
            raise type(source)(*source.args)
        if self._needs_check is None and source is not None:
            self._needs_check = is_local(source.prefix)
        return source

    @property
    def files(self) -> list[Path]:
        return self._source.files if isinstance(self._source, Checkpoint) else []

    def __contains__(self, key: str) -> bool:
        return self.checkpoint is not None and key in self.checkpoint

    def view(self, key: str, variable: str) -> Array:
        if key in self._kept:
            return self._kept[key]
        if (checkpoint := self.checkpoint) is None:
            raise NotFoundError(f"The variable {variable!r} has no value. {self.why_absent}")
        if key not in checkpoint:
            raise NotFoundError(
                f"The variable {variable!r} has no value: {checkpoint.prefix} lacks {key!r}. "
                "Check that the graph and the checkpoint come from the same export."
            )
        array = checkpoint.view(key)
        if not self.keeps_values:
            return array
        if array.nbytes in SPILLED_SIZES:
            spilled = self._spill_for(checkpoint).write(key, array)
            array = array if spilled is None else spilled
        return self._kept.setdefault(key, array)

    def _spill_for(self, checkpoint: Checkpoint) -> Spill:
        self._spill = self._spill or Spill(checkpoint)
        return self._spill

    @contextmanager
    def reading_ahead(self, keys: Sequence[str]) -> Iterator[None]:
        """Only local tensors that go to the spill file, or are too few for one: a wrong guess is cheap."""
        source, has_ended, thread = self._source, threading.Event(), None
        if keys and not self._spill and isinstance(source, Checkpoint) and is_local(source.prefix):
            spill = self._spill_for(source)
            if wanted := [key for key in keys if spill.has_room(key) or spill.is_needless_for(key)]:
                work = partial(
                    self._read_ahead, source, spill, takewhile(lambda _: not has_ended.is_set(), wanted)
                )
                with suppress(RuntimeError):  # the process may have no more threads
                    (thread := threading.Thread(target=work, name="tfthaw-weights")).start()
        try:
            yield
        finally:
            has_ended.set()
            if thread and thread.is_alive():
                thread.join()

    def _read_ahead(self, source: Checkpoint, spill: Spill, keys: Iterable[str]) -> None:
        with suppress(TfthawError, MemoryError):  # whoever needs the tensor reads it again
            buffer = np.empty(SPILLED_SIZES.stop, np.uint8)  # smaller ones would stay in this thread's heap
            for key in filterfalse(self._kept.__contains__, keys):
                is_held = spill.is_needless_for(key)
                array = source.view(key) if is_held else spill.write(key, source.borrow(key, buffer))
                if array is None:
                    return
                self._kept.setdefault(key, array)

    def check_the_rest(self) -> None:
        """Damage to tensors that a job leaves alone stops it too. A remote one is not fetched for that."""
        if self._needs_check and (checkpoint := self.checkpoint) is not None:
            checkpoint.check(key for key in checkpoint if key not in self._kept)
            self._needs_check = False

    def reopen(self, source: Checkpoint | TfthawError | None) -> None:
        """Read from another copy of the checkpoint from now on."""
        self._source, self._spill = source, None
