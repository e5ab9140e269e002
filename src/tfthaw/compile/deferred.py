"""Lowers a node during the run, when it needs a rank, size or value that is not known sooner."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, TfthawError, UnsupportedError
from tfthaw.locks import new_lock
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, current, parameter
from tfthaw.onnx.ir import DEFERRED, Block, Effect, NotStaticError, Source, Value, producers
from tfthaw.onnx.passes import remove_unused
from tfthaw.ops.context import Context
from tfthaw.ops.registry import Op, flatten, regroup
from tfthaw.runtime.plan import BAD_ARGUMENTS, Run, evaluate, prepare
from tfthaw.runtime.sessions import Settings

KEPT_VARIANTS = 64


def defer(
    op: Op, context: Context, inputs: Sequence[Any], cause: Exception, settings: Settings
) -> list[Value]:
    signature, flat = context.node.signature, flatten(inputs)
    assert signature is not None
    returns_handle = any(argument.is_ref for argument in signature.outputs)
    writes = returns_handle or not signature.outputs
    for value in flat if writes else ():
        if value.dtype is dtypes.resource and value.array is not None:
            context.scope.note_use(value.array.item(), writes=True)
    results = ox.host(
        _Specializer(op, context, inputs, current().source, settings),
        flat,
        [(dtypes.resource if returns_handle else dtype, None) for dtype in context.output_dtypes],
        name=DEFERRED,
        effect=Effect.WRITES if writes else Effect.READS if signature.is_stateful else Effect.NONE,
        attrs={"cause": cause},
    )
    return flat[:1] if returns_handle else results


class _Specializer:
    """Keeps one lowered form of a node for each combination of input shapes and needed values."""

    def __init__(
        self, op: Op, context: Context, inputs: Sequence[Any], source: Source, settings: Settings
    ) -> None:
        self._op, self._context, self._source, self._settings = op, context, source, settings
        self._inputs = inputs
        self._originals: list[Value] = flatten(inputs)
        self._constant = {position for position, value in enumerate(self._originals) if value.is_constant}
        self._needed: set[int] = set()
        self._variants: OrderedDict[Hashable, Run] = OrderedDict()
        self._lock = new_lock()

    def __call__(self, *arrays: Array) -> Any:
        with self._lock:
            run = self._variants.get(self._key(arrays))
            if run is None:
                run = self._variants[self._key(arrays)] = self._lower(arrays)
                if len(self._variants) > KEPT_VARIANTS:
                    self._variants.popitem(last=False)
        results = run(*arrays)
        return results[0] if len(results) == 1 else results

    def _key(self, arrays: Sequence[Array]) -> Hashable:
        needed = [arrays[position] for position in sorted(self._needed)]
        values = tuple(tuple(a.flat) if a.dtype == object else a.tobytes() for a in needed)
        return tuple(array.shape for array in arrays), values

    def _lower(self, arrays: Sequence[Array]) -> Run:
        while True:
            block = Block([parameter(v.dtype, a.shape) for v, a in zip(self._originals, arrays, strict=True)])
            try:
                with building(block, evaluate):
                    current().source = self._source
                    block.outputs = self._op.lower(self._context, self._arguments(block, arrays))
                break
            except NotStaticError as error:
                self._learn(error, block)
            except TfthawError as error:
                raise type(error)(f"{self._source}: {error}") from error
            except BAD_ARGUMENTS as error:
                raise ExecutionError(f"{self._source}: {error}") from error
        remove_unused(block)
        return prepare(block, self._settings)

    def _arguments(self, block: Block, arrays: Sequence[Array]) -> list[Any]:
        flat = list(block.inputs)
        for position in self._constant:
            flat[position] = ox.constant(arrays[position], flat[position].dtype)
        for position in self._needed:
            flat[position] = ox.constant(arrays[position].copy(), flat[position].dtype)
        return regroup(self._inputs, flat)

    def _learn(self, error: NotStaticError, block: Block) -> None:
        """Treat the inputs that the missing fact comes from as constants."""
        origins = {
            error.value,
            *(v for node in producers([error.value], lambda _: False) for v in node.operands()),
        }
        found = {position for position, value in enumerate(block.inputs) if value in origins}
        if not found:
            raise UnsupportedError(f"{self._source}: {error}")
        self._needed |= found
        self._variants.clear()
