"""Shares a host step's work among the cores. That pays for calls that release the GIL, as NumPy's do."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tfthaw.cores import usable_cores
from tfthaw.dtypes import Array

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

PART_ELEMENTS = 2**16  # enough to outweigh a call, and few enough for temporaries to stay in the cache
SHORT_AXIS = 8
_MANY_ITEMS = 16
_STRIP = 64  # columns
_WORTH_SHARING = 120e-6  # seconds

thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)  # the function's `threads`


@cache
def _helpers(process: int) -> tuple["ThreadPoolExecutor", int]:
    """One pool for all models, with the number of cores. It is by process, as no thread survives a fork."""
    from concurrent.futures import ThreadPoolExecutor

    cores = usable_cores()
    return ThreadPoolExecutor(max(cores - 1, 1), "tfthaw-host"), cores


def in_parallel(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`[work(item) for item in items]`, with the same error if any fails.

    The caller works too, and never waits for a helper that has not begun. So calls may nest or overlap.
    """
    if len(items) < 2 or thread_limit.get() == 1:
        return [*map(work, items)]
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}
    positions = iter(range(len(items)))

    def take_turns() -> None:
        while not errors and (position := next(positions, None)) is not None:
            try:
                results[position] = work(items[position])
            except BaseException as error:
                errors[position] = error

    pool, cores = _helpers(os.getpid())
    count = min(thread_limit.get() or cores, cores, len(items))
    helpers = [pool.submit(copy_context().run, take_turns) for _ in range(count - 1)]
    take_turns()
    for helper in [helper for helper in helpers if not helper.cancel()]:
        helper.result()
    if errors:
        raise errors[min(errors)]
    return results


def in_parallel_if_slow(work: Callable[[T], object], items: Sequence[T]) -> None:
    """The first items show whether the others take longer than to hand over the GIL."""
    trials = 2 if len(items) > _MANY_ITEMS else min(len(items), 1)  # the first may be slow by chance
    tried, is_slow = 0, True
    while is_slow and tried < trials:
        start = time.perf_counter()
        work(items[tried])
        tried, is_slow = tried + 1, time.perf_counter() - start > _WORTH_SHARING
    if is_slow:
        in_parallel(work, items[tried:])
    else:
        for item in items[tried:]:
            work(item)


def parts_of(count: int, width: float = 1) -> list[slice]:
    """Slices that cut `count` rows of `width` elements into parts of a good size. There is at least one."""
    step = max(int(PART_ELEMENTS / (width or 1)), 1)
    return [slice(start, start + step) for start in range(0, count or 1, step)]


def by_rows(kernel: Callable[..., Array], *arrays: Array) -> Array:
    """`kernel(*arrays)`, for a kernel that makes each row of its result from that row of each array."""
    count = len(arrays[0])
    if len(parts := parts_of(count, sum(array[:1].size for array in arrays))) == 1:
        return kernel(*arrays)
    like = kernel(*(array[:1] for array in arrays))
    result = np.empty((count, *like.shape[1:]), like.dtype)

    def fill(part: slice) -> None:
        result[part] = kernel(*(array[part] for array in arrays))

    in_parallel_if_slow(fill, parts)
    return result


def by_tiles(
    fill: Callable[[list[Array], list[Array]], object],
    results: list[Array],
    arrays: Sequence[Array],
    weight: float | None = None,
) -> None:
    """Calls `fill` with like parts of the results and of the arrays, which are broadcast unless scalar.

    With a `weight`, each element counts that many times, and the parts are shared without a trial.
    """
    shape, share, weight = results[0].shape, in_parallel if weight else in_parallel_if_slow, weight or 1
    arrays = [x if x.shape in ((), shape) else np.broadcast_to(x, shape) for x in arrays]
    tiles: list[tuple[Any, ...]] = [(...,)]
    if results[0].size * weight > PART_ELEMENTS:
        widths = [math.prod(shape[axis + 1 :]) * weight for axis in range(len(shape))]
        axis = next(axis for axis, width in enumerate(widths) if width <= PART_ELEMENTS)
        parts = parts_of(shape[axis], widths[axis])
        tiles = [(*outer, part) for outer in np.ndindex(shape[:axis]) for part in parts]
    share(lambda tile: fill([y[tile] for y in results], [x[tile] if x.ndim else x for x in arrays]), tiles)


def by_elements(kernel: Callable[..., Array], x: Array) -> Array:
    """`kernel(x)`, for an elementwise kernel. It is given vectors."""
    return by_rows(kernel, x.reshape(-1)).reshape(x.shape)


def contiguous(view: Array) -> Array:
    """`np.asarray(view, order="C")`, several times faster for a large one."""
    if view.size < PART_ELEMENTS // 8 or view.flags.c_contiguous or view.dtype == object:
        return np.asarray(view, order="C")
    copy_into(result := np.empty(view.shape, view.dtype), view)
    return result


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, for numbers of one shape and dtype."""
    weight = 1 / 4  # copying is so quick that only large parts are worth sharing
    if source.strides[-1] == target.strides[-1] == source.itemsize and 0 < source.shape[-1] <= SHORT_AXIS:
        pixel, weight = f"V{source.shape[-1] * source.itemsize}", 1  # it moves as one element
        target, source = (x.view(pixel)[..., 0] for x in (target, source))
    by_tiles(lambda results, tiles: _copy(*results, *tiles), [target], [source], weight)


def _copy(target: Array, source: Array) -> None:
    """NumPy starts a loop for each stretch of the last axis, so a short one is better taken apart.

    Columns that lie far apart are read in strips, which stay in the cache.
    """
    width = source.shape[-1]
    places: Sequence[int | slice] = range(width) if width <= SHORT_AXIS else [slice(None)]
    if source.ndim > 1 and width > _STRIP and abs(source.strides[-1]) >= _STRIP * abs(source.strides[-2]) > 0:
        places = [slice(start, start + _STRIP) for start in range(0, width, _STRIP)]
    for place in places:
        target[..., place] = source[..., place]
