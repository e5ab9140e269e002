"""Normalizing and case folding, and the way back to offsets in the source."""

from dataclasses import dataclass

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.ops.common.grouping import row_lengths, splits_of
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings import rows
from tfthaw.ops.text.batches import vectors
from tfthaw.ops.text.normal_forms import CASE_FOLD, FORMS, Form, form


@dataclass(frozen=True)
class OffsetsMap:
    """What a variant holds for one normalized string."""

    form: Form
    source: bytes

    def source_offsets(self, offsets: Array) -> Array:
        """An offset within a changed segment goes to that segment's end."""
        old_lengths, new_lengths, is_changed = self.form.changes(self.source).T
        old, new = splits_of(old_lengths), splits_of(new_lengths)
        offsets = offsets.astype(np.int32).clip(0, new[-1])
        segments = np.searchsorted(new[:-1], offsets, side="right") - 1
        inside = offsets - new[segments]
        return np.where(is_changed[segments] & (inside > 0), old[segments + 1], old[segments] + inside)


def _named(name: str) -> Form:
    if name.upper() not in FORMS:
        raise ExecutionError(f"the normalization form must be one of {', '.join(FORMS)}, not {name!r}")
    return form(name.upper())


@host_op("CaseFoldUTF8", shapes=same_shape)
def case_fold(strings: Array) -> Array:
    return rows.shaped_like(strings, map(form(CASE_FOLD).normalize, rows.items(strings)))


@host_op("NormalizeUTF8", shapes=same_shape)
def normalize(strings: Array, *, normalization_form: str) -> Array:
    return rows.shaped_like(strings, map(_named(normalization_form).normalize, rows.items(strings)))


@host_op("NormalizeUTF8WithOffsetsMap", shapes=lambda strings: [strings.shape] * 2)
def normalize_with_offsets_map(strings: Array, *, normalization_form: str) -> tuple[Array, Array]:
    maps = (OffsetsMap(_named(normalization_form), text) for text in rows.items(strings))
    return normalize(strings, normalization_form=normalization_form), rows.shaped_like(strings, maps)


@host_op("FindSourceOffsets", shapes=vectors)
def find_source_offsets(maps: Array, offsets: Array, splits: Array) -> Array:
    filled = np.flatnonzero(row_lengths(splits, offsets.size))  # an empty row takes no map
    if len(filled) != maps.size:
        raise ExecutionError("Input offset tensor dimension did not match the offset map dimension.")
    found = offsets.flatten()
    for offsets_map, start, end in zip(maps.flat, splits[filled], splits[filled + 1], strict=True):
        if not isinstance(offsets_map, OffsetsMap):
            raise ExecutionError("its first input does not hold maps of offsets")
        found[start:end] = offsets_map.source_offsets(found[start:end])
    return found
