"""Cuts samples into small calls: one half to calibrate on, and one to measure on."""

import hashlib
import pickle
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from tfthaw.compile.calling.function import Function
from tfthaw.compile.int8 import Samples
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, InputError
from tfthaw.wording import counted

LEAST_SAMPLES = 8
MOST_ROWS = 16  # in a call, which holds the inputs of all layers at once during calibration
ENOUGH_CALLS = 128  # for a fair split, and for the spread of the error


class Call(NamedTuple):
    arrays: Sequence[Array]
    rows: int


class Split(NamedTuple):
    calibration: list[Call]
    held_out: list[Call]
    first: Any  # the first sample, as it was given


def split(function: Function, samples: Samples) -> Split:
    given: Any = samples(function) if callable(samples) else samples
    if isinstance(given, str | bytes | PathLike) or not isinstance(given, Iterable):
        raise InputError(f"samples must be a list with the inputs of some calls, not {type(given).__name__}.")
    batches: list[Any] = [given] if hasattr(given, "keys") or hasattr(given, "shape") else list(given)
    step = min(max(sum(row_count(batch) or 1 for batch in batches) // ENOUGH_CALLS, 1), MOST_ROWS)
    distinct: dict[bytes, Call] = {}  # a sample on both sides would flatter the result
    for number, batch in enumerate(batches, 1):
        try:
            for feeds, rows in _pieces(function, batch, step):
                arrays = function._arrays(feeds)
                distinct[_digest(arrays)] = Call(arrays, rows)
        except InputError as error:
            raise InputError(f"Sample {number} does not fit. {error}") from None
    calls = list(distinct.values())
    if len(calls) < LEAST_SAMPLES:
        raise InputError(
            f"{counted(len(calls), 'different sample')} cannot show what int8 costs. Give at least "
            f"{LEAST_SAMPLES} rows or calls, and better a hundred."
        )
    random.Random(0).shuffle(calls)
    return Split(calls[::2], calls[1::2], batches[0])


def _digest(arrays: Sequence[Array]) -> bytes:
    contents = [(a.shape, a.tolist() if a.dtype.hasobject else a.tobytes()) for a in arrays]
    return hashlib.sha256(pickle.dumps(contents)).digest()


def row_count(feeds: Any) -> int | None:
    """The length that all the arrays and lists in it share."""
    if hasattr(feeds, "keys"):
        count, *others = {row_count(feeds[key]) for key in feeds.keys()} or {None}  # noqa: SIM118
        return None if others else count
    return len(feeds) if isinstance(feeds, list) or getattr(feeds, "ndim", 0) > 0 else None


def rows_of(feeds: Any, start: int, end: int) -> Any:
    if isinstance(feeds, Mapping):
        return {key: rows_of(value, start, end) for key, value in feeds.items()}
    return feeds[start:end]


def _pieces(function: Function, batch: Any, step: int) -> Iterator[tuple[Any, int]]:
    """Rows are samples of their own if the model gives a result for each."""
    rows = row_count(batch) or 1
    fixed = max((spec.shape[0] or 0 for spec in function.inputs.values() if spec.shape), default=0)
    step = fixed or step
    if rows > step and _has_batch_axis(function, rows_of(batch, 0, step), step):
        for start in range(0, rows - rows % (fixed or 1), step):
            yield rows_of(batch, start, start + step), min(step, rows - start)
    else:
        yield batch, rows if rows <= step and not fixed else 1


def _has_batch_axis(function: Function, piece: Any, rows: int) -> bool:
    try:
        results = function(piece)
    except (ExecutionError, InputError):
        return False
    return any(isinstance(r, np.ndarray) and r.shape[:1] == (rows,) for r in results.values())
