"""Ops that move blocks of space to and from the batch or the channels."""

import math

from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.ir import Batched
from tfthaw.ops.array.padding import pad_amounts, padded
from tfthaw.ops.common.indices import known, pick
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op


def _block_sizes(x: Value, block_shape: Value) -> list[int]:
    block = ox.static_ints(require_rank(block_shape, "block_shape", 1))
    if len(block) >= x.rank or min(block, default=1) < 1:
        raise ExecutionError(f"the block shape {block} does not fit an input of rank {x.rank}")
    return block


def _divided(x: Value, axis: int, divisor: int) -> Value:
    """If it leaves a remainder, the Reshape that it is meant for fails."""
    dim = x.dims[axis]
    if isinstance(dim, str):
        return ox.size_of(x, axis) / divisor if divisor > 1 else ox.size_of(x, axis)
    if dim % divisor:
        raise ExecutionError(f"{divisor} does not evenly divide the size {dim} of axis {axis}")
    return ox.constant(dim // divisor)


@op("SpaceToBatchND")
def space_to_batch_nd(x: Value, block_shape: Value, paddings: Value) -> Value:
    block = _block_sizes(x, block_shape)
    count, others = len(block), [0] * (x.rank - len(block) - 1)
    amounts = pad_amounts(paddings, count)
    before, after = ox.slice_axis(amounts, 0, 0, count), ox.slice_axis(amounts, 0, count)
    ends = ox.shape_of(x, 1, count + 1) + before + after
    message = f"the padded sizes {{}} are not multiples of the block shape {block}"
    x = ox.checked(x, ox.equal(ox.emit("Mod", ends, block), 0), message, ends)
    note = Batched(x, block, amounts)
    x = padded(x, ox.vector(0, before, others, 0, after, others))
    batch, rest = ox.size_of(x, 0), ox.shape_of(x, count + 1)
    sizes = [_divided(x, axis, size) for axis, size in enumerate(block, 1)]
    x = ox.reshape(
        x, ox.vector(batch, *(item for pair in zip(sizes, block, strict=True) for item in pair), rest)
    )
    end = 2 * count + 1
    x = ox.transpose(x, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.rank)])
    result = ox.reshape(x, ox.vector(batch * math.prod(block), *sizes, rest))
    if math.prod(block) > 1:
        result.note = note
    return result


@op("BatchToSpaceND")
def batch_to_space_nd(x: Value, block_shape: Value, crops: Value) -> Value:
    block = _block_sizes(x, block_shape)
    amounts = pad_amounts(crops, len(block))
    count, batch = len(block), _divided(x, 0, math.prod(block))
    sizes = ox.vector(*(ox.size_of(x, axis) * size for axis, size in enumerate(block, 1)))
    shape = ox.vector(batch, sizes, ox.shape_of(x, count + 1))
    x = ox.reshape(x, ox.vector(block, batch, ox.shape_of(x, 1)))
    pairs = (item for axis in range(count) for item in (count + 1 + axis, axis))
    x = ox.reshape(ox.transpose(x, [count, *pairs, *range(2 * count + 1, x.rank)]), shape)

    if all(amount == 0 for amount in known(amounts)):
        return x
    starts, ends = pick(amounts, list(range(count))), sizes - ox.slice_axis(amounts, 0, count)
    x = ox.checked(x, starts <= ends, "the crops {} exceed the sizes {}", crops, sizes)
    return ox.emit("Slice", x, starts, ends, list(range(1, count + 1)))


@op("SpaceToBatch", "BatchToSpace")
def square_blocks(x: Value, amounts: Value, *, block_size: int, context: Context) -> Value:
    general = space_to_batch_nd if context.op == "SpaceToBatch" else batch_to_space_nd
    return general(require_rank(x, "input", 4), ox.constant([block_size] * 2), amounts)


@op("SpaceToDepth", "DepthToSpace")
def space_and_depth(x: Value, *, block_size: int, data_format: str, context: Context) -> Value:
    if data_format not in ("NHWC", "NCHW"):
        raise UnsupportedError(f"its data format {data_format} is for GPUs only")
    if block_size < 1:
        raise ExecutionError(f"block_size cannot be {block_size}")
    require_rank(x, "input", 4)
    x = ox.transpose(x, [data_format.index(axis) for axis in "NCHW"])
    batch, channels, height, width = (ox.size_of(x, axis) for axis in range(4))
    if context.op == "SpaceToDepth":
        shape = ox.vector(
            batch, channels * block_size**2, *(_divided(x, axis, block_size) for axis in (2, 3))
        )
    else:
        shape = ox.vector(batch, _divided(x, 1, block_size**2), height * block_size, width * block_size)
    result = ox.with_shape(ox.emit(context.op, x, blocksize=block_size), known(shape))
    return ox.transpose(result, ["NCHW".index(axis) for axis in data_format])
