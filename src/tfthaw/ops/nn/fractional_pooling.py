"""Pooling over regions of random sizes. The same seeds give the same regions as in TensorFlow."""

import secrets
from collections.abc import Sequence
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, PartialShape, Value
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.random import philox
from tfthaw.ops.random.philox import Bits, Philox
from tfthaw.ops.registry import op
from tfthaw.runtime.parallel import by_rows


@op("FractionalMaxPool", "FractionalAvgPool")
def fractional_pool(
    x: Value,
    *,
    pooling_ratio: Sequence[float],
    pseudo_random: bool,
    overlapping: bool,
    deterministic: bool,
    seed: int,
    seed2: int,
    context: Context,
) -> list[Value]:
    require_rank(x, "input", 4)
    if len(pooling_ratio) != 4 or min(pooling_ratio) < 1 or (pooling_ratio[0], pooling_ratio[3]) != (1, 1):
        raise ExecutionError("its pooling_ratio must be [1, rows, columns, 1], with nothing below 1")
    if deterministic and not (seed or seed2):
        seed = context.scope.resources.shared(("regions", context.resource_key), lambda: secrets.randbits(64))
    is_seeded, is_max = bool(seed or seed2), "Max" in context.op

    def kernel(image: Array) -> list[Array]:
        counter, edges = philox.join(0, seed2), []
        for length, ratio in zip(image.shape[1:3], pooling_ratio[1:3], strict=True):
            count = int(np.float32(length) / np.float32(ratio))
            if count < 1 or not image.size:
                raise ExecutionError(f"its input of shape {list(image.shape)} is too small")
            bits = Philox(philox.join(seed), counter) if is_seeded else philox.fresh_bits
            edges.append((_even_edges if pseudo_random else _shuffled_edges)(bits, length, count))
            counter += 1 if pseudo_random else -(-count // 4)
        pool = partial(_pooled, np.fmax if is_max else np.add, edges, overlapping)
        if is_max:
            return [by_rows(pool, image), *edges]
        total, area = by_rows(pool, image), pool(np.ones_like(image[:1, ..., :1]))
        mean = total / area if x.dtype.is_float else np.sign(total) * (np.abs(total) // area)
        return [mean, *edges]

    shapes: list[PartialShape] = [[x.dims[0], None, None, x.dims[3]], [None], [None]]
    outputs = list(zip(context.output_dtypes, shapes, strict=True))
    return ox.host(kernel, [x], outputs, name=context.op, effect=Effect.NONE if is_seeded else Effect.READS)


def _even_edges(bits: Bits, length: int, count: int) -> Array:
    """Multiples of the ratio, from a random offset."""
    ratio, least = length / count, length // count
    limit = min((least + 2) / ratio - 1, (length + 1 - least) / ratio - (count - 1))
    inner = np.ceil(ratio * (np.arange(1, count) + philox.uniform(bits, 1, dtypes.float64) * limit)) - 1
    return np.array([0, *inner, length], np.int64)


def _shuffled_edges(bits: Bits, length: int, count: int) -> Array:
    widths = length // count + (np.arange(count) < length % count)
    return np.cumulative_sum(philox.shuffled(bits, widths), dtype=np.int64, include_initial=True)


def _pooled(combine: np.ufunc, edges: list[Array], overlapping: bool, x: Array) -> Array:
    """Line by line, which is far quicker than `reduceat`. An overlap is the first line of the next region."""
    for axis, bounds in enumerate(edges, 1):
        starts, ends = bounds[:-1], np.minimum(bounds[1:] + overlapping, bounds[-1])
        result = x.take(starts, axis)
        for offset in range(1, (ends - starts).max()):
            lines = x.take(np.minimum(starts + offset, ends - 1), axis)
            if combine is np.add:
                lines.swapaxes(0, axis)[starts + offset >= ends] = 0
            combine(result, lines, out=result)
        x = result
    return x
