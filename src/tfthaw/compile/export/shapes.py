"""The shapes of an exported file's inputs."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tfthaw.compile.compiler import Compiler
from tfthaw.compile.entry import Entry, Request
from tfthaw.compile.ranks import only_rank
from tfthaw.dtypes import DType
from tfthaw.errors import InputError, LimitError, TfthawError
from tfthaw.onnx.ir import DEFERRED, NotStaticError, PartialShape
from tfthaw.runtime.sessions import Settings

ShapeOverrides: TypeAlias = Mapping[str, Sequence[int | str | None]]


def input_shapes(
    compiler: Compiler, entry: Entry, names: Sequence[str], overrides: ShapeOverrides
) -> list[tuple[DType, PartialShape]]:
    for name in overrides:
        if name not in names and f"{name}:0" not in names:
            raise InputError(
                f"{entry.subject} has no input {name!r} to give a shape. It has: {', '.join(names)}"
            )
    parameters: list[tuple[DType, PartialShape]] = []
    for name, (dtype, declared) in zip(names, entry.parameters, strict=True):
        wanted = overrides.get(name, overrides.get(name.removesuffix(":0")))
        parameters.append((dtype, declared if wanted is None else _narrowed(name, declared, wanted)))
    tensors = [tensor for spec in entry.inputs.values() for tensor in spec.names]
    for position, (dtype, shape) in enumerate(parameters):
        if shape is None:
            inferred = _shape_in_graph(compiler, tensors[position])
            found = _only_rank(compiler, entry, parameters, position) if inferred is None else inferred
            parameters[position] = dtype, found
    return [
        (dtype, shape and [f"{name}_dim{axis}" if dim is None else dim for axis, dim in enumerate(shape)])
        for name, (dtype, shape) in zip(names, parameters, strict=True)
    ]


def _narrowed(name: str, declared: PartialShape, wanted: Sequence[int | str | None]) -> PartialShape:
    sizes = [None if isinstance(size, int) and size < 0 else size for size in wanted]
    if declared is None:
        return sizes
    pairs = list(zip(declared, sizes, strict=False))
    if len(declared) != len(sizes) or any(old is not None and new not in (old, None) for old, new in pairs):
        raise InputError(
            f"The input {name!r} has the shape {list(declared)}, which {list(wanted)} does not fit"
        )
    return [new if old is None else old for old, new in pairs]


def _shape_in_graph(compiler: Compiler, tensor: str) -> PartialShape:
    """The shape of an inner tensor, from the nodes that compute it when it is not fed."""
    try:
        entry = compiler.entry(Request(outputs=(tensor,)))
        (value,) = compiler.lower(entry, entry.parameters, Settings(), set()).block.outputs
    except TfthawError:
        return None
    return value.shape and [dim if isinstance(dim, int) else None for dim in value.shape]


def _only_rank(
    compiler: Compiler, entry: Entry, parameters: list[tuple[DType, PartialShape]], position: int
) -> PartialShape:
    """A graph that leaves an input's rank open often works for only one."""

    def is_possible(rank: int) -> bool:
        trial = list(parameters)
        trial[position] = trial[position][0], [None] * rank
        try:
            block = compiler.lower(entry, trial, Settings(), set()).block
        except LimitError:
            raise  # no rank would do better, and each takes long to fail
        except TfthawError:
            return False
        return all(isinstance(n.attrs["cause"], NotStaticError) for n in block.nodes if n.op_type == DEFERRED)

    rank = only_rank(is_possible)
    return None if rank is None else [None] * rank
