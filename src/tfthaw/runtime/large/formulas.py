"""Runs an op's own formula from a host step, on parts of a large tensor."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.ir import Block, Value, new_dim
from tfthaw.onnx.legalize.large_tensors import LARGE_SIZES
from tfthaw.runtime.large.function_tables import FunctionTable
from tfthaw.runtime.parallel import by_tiles
from tfthaw.runtime.plan import Run, evaluate, prepare_step
from tfthaw.runtime.sessions import Settings

Formula = Callable[..., Value]

_WEIGHT = 8  # it has many temporaries in float64


@cache
def _plan(formula: Formula, dtype: DType, *ranks: int) -> Run:
    """For vectors of one length, and scalars. It has one thread and no weights, so all models share it."""
    length = new_dim()
    with building(Block([parameter(dtype, [length] * rank) for rank in ranks]), evaluate) as block:
        block.outputs = [formula(*block.inputs)]
    return prepare_step(block, Settings(threads=1, sizes=LARGE_SIZES), is_stepwise=False)


@cache
def table_of(formula: Formula) -> FunctionTable:
    return FunctionTable(lambda x: _plan(formula, dtypes.float64, 1)(x)[0])


def in_parts(formula: Formula, *arrays: Array) -> Array:
    """For an elementwise formula. Each part stays in the cache, and its loops stop when it has converged."""

    def fill(results: list[Array], tiles: list[Array]) -> None:
        vectors = [tile.ravel() if tile.ndim else tile for tile in tiles]
        run = _plan(formula, dtypes.from_numpy(result.dtype), *(x.ndim for x in vectors))
        results[0][...] = run(*vectors)[0].reshape(results[0].shape)

    result = np.empty(np.broadcast_shapes(*(x.shape for x in arrays)), arrays[0].dtype)
    if result.size:
        by_tiles(fill, [result], arrays, _WEIGHT)
    return result
