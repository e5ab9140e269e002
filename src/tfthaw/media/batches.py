"""Images or sounds as the inputs of calls, for `tfthaw run`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfthaw.compile.calling.function import Function
from tfthaw.dtypes import Array
from tfthaw.errors import InputError, NotFoundError
from tfthaw.formats import storage
from tfthaw.media.decoding import Decoder, warn_of_cut_sounds
from tfthaw.media.files import Expected, Kind, MediaWarning, file_kind, files_under, names_for, strays_note


class Files:
    """The images, or the sounds, at some paths. A folder's other files are left out."""

    def __init__(self, function: Function, key: str, paths: Sequence[Path], expected: Expected) -> None:
        folders = [path for path in paths if not storage.is_file(path)]
        found = [
            (file, file_kind(file))
            for path in paths
            for file in (files_under(path) if path in folders else [path])
        ]
        kinds: list[Kind] = [kind for _, kind in found if kind]
        if not kinds:
            raise NotFoundError(
                f"There is no image or sound in {paths[0]}. For tables, use `tfthaw predict`."
            )
        kind = max(sorted(set(kinds)), key=kinds.count)
        self.paths = [file for file, own in found if own == kind]
        self.names = names_for(
            [file.absolute() for file in self.paths], [path.absolute() for path in folders]
        )
        if strays := [file.name for file, own in found if own != kind]:
            warnings.warn(strays_note(strays, kind), MediaWarning, stacklevel=1)
        self._decoder = Decoder(function, key, kind, self.paths, expected)
        self.has_batch_axis = self._decoder.has_batch_axis

    def one_by_one(self) -> Iterator[Array]:
        cut = []
        for path, name in zip(self.paths, self.names, strict=True):
            value, is_cut = self._decoder(storage.read_file(path), path)
            cut += [name] * is_cut
            yield value[None] if self.has_batch_axis else value
        warn_of_cut_sounds(cut)

    def together(self) -> Array:
        values = list(self.one_by_one())
        if values[1:] and not (self.has_batch_axis and len({value.shape for value in values}) == 1):
            raise InputError(f"The files for {self._decoder.key!r} make no single batch. Give one at a time.")
        return np.concatenate(values) if values[1:] else values[0]
