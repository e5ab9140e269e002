"""Lowers a node during the run, when it needs a rank, size or value that is not known sooner."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tfthaw import dtypes
from tfthaw.compile.refusals import to_keep
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, TfthawError, UnsupportedError
from tfthaw.locks import new_lock
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, current, parameter
from tfthaw.onnx.ir import DEFERRED, Block, Effect, NotStaticError, Source, Value, nodes_freed_with, producers
from tfthaw.onnx.passes import remove_unused
from tfthaw.ops.context import Context
from tfthaw.ops.registry import Op, flatten, regroup
from tfthaw.runtime.plan import BAD_ARGUMENTS, Run, evaluate, prepare_step
from tfthaw.runtime.sessions import Settings

KEPT_FORMS = 64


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
        attrs={"cause": to_keep(cause)},
    )
    return flat[:1] if returns_handle else results


class _Needs(NamedTuple):
    """What an op must know beyond the ranks of its inputs."""

    sizes: frozenset[tuple[int, int]] = frozenset()  # by input and axis
    values: frozenset[int] = frozenset()  # by input

    def key(self, arrays: Sequence[Array]) -> Hashable:
        key: list[Hashable] = [array.ndim for array in arrays]
        key += [arrays[position].shape[axis : axis + 1] for position, axis in self.sizes]
        for position in self.values:
            array = arrays[position]
            key += array.shape, tuple(array.flat) if array.dtype == object else array.tobytes()
        return tuple(key)


class _Form:
    run: Run


class _Forms(NamedTuple):
    needs: _Needs
    by_key: dict[Hashable, _Form]


class _Specializer:
    """Lowers a node for the ranks of its inputs, and for only those sizes and values that its op asks for.

    The first form gets a session. Others run node by node, so requests cannot multiply threads or weights.
    """

    def __init__(
        self, op: Op, context: Context, inputs: Sequence[Any], source: Source, settings: Settings
    ) -> None:
        self._op, self._context, self._source, self._settings = op, context, source, settings
        self._inputs = inputs
        self._originals: list[Value] = flatten(inputs)
        self._forms = _Forms(_Needs(), {})
        self._lock = new_lock()  # only for adding a form

    def __call__(self, *arrays: Array) -> Any:
        results = (self._find(arrays) or self._add(arrays)).run(*arrays)
        return results[0] if len(results) == 1 else results

    def _find(self, arrays: Sequence[Array]) -> _Form | None:
        needs, by_key = self._forms
        return by_key.get(needs.key(arrays))

    def _add(self, arrays: Sequence[Array]) -> _Form:
        with self._lock:
            if form := self._find(arrays):
                return form
            with nodes_freed_with(form := _Form()):
                block = self._lower(arrays)
                needs, by_key = self._forms
                form.run = prepare_step(block, self._settings, is_stepwise=bool(by_key))
            if len(by_key) >= KEPT_FORMS:
                del by_key[list(by_key)[1]]  # the oldest but for the one with the session
            by_key[needs.key(arrays)] = form
            return form

    def _lower(self, arrays: Sequence[Array]) -> Block:
        while True:
            block = Block([self._parameter(position, array) for position, array in enumerate(arrays)])
            try:
                with building(block, evaluate):
                    current().source = self._source
                    block.outputs = self._op.lower(self._context, self._arguments(block, arrays))
                break
            except NotStaticError as error:
                self._forms = _Forms(self._greater_needs(error, block.inputs), {})
            except TfthawError as error:
                raise type(error)(f"{self._source}: {error}") from error
            except BAD_ARGUMENTS as error:
                raise ExecutionError(f"{self._source}: {error}") from error
        remove_unused(block)
        return block

    def _parameter(self, position: int, array: Array) -> Value:
        original, sizes = self._originals[position], self._forms.needs.sizes
        dims = original.shape if original.shape and len(original.shape) == array.ndim else [None] * array.ndim
        shape = [array.shape[axis] if (position, axis) in sizes else dim for axis, dim in enumerate(dims)]
        return parameter(original.dtype, shape)

    def _arguments(self, block: Block, arrays: Sequence[Array]) -> list[Any]:
        flat = list(block.inputs)
        for position, (original, array) in enumerate(zip(self._originals, arrays, strict=True)):
            if original.is_constant:
                flat[position] = ox.constant(array, original.dtype)
            elif position in self._forms.needs.values:
                flat[position] = ox.constant(array.copy(), original.dtype)
        return regroup(self._inputs, flat)

    def _greater_needs(self, error: NotStaticError, inputs: list[Value]) -> _Needs:
        """The least addition that may settle the missing fact. Sizes and values of data come last."""
        needs = self._forms.needs
        origins = {error.value, *(v for n in producers([error.value], lambda _: False) for v in n.operands())}
        found = {position for position, value in enumerate(inputs) if value in origins}
        arguments = {i for i in found if inputs[i].dtype.is_integer and inputs[i].rank <= 1}
        unknown = {
            (i, axis): dim for i in found for axis, dim in enumerate(inputs[i].dims) if isinstance(dim, str)
        }
        for sizes, values in (
            ({place for place, dim in unknown.items() if dim == error.dim}, set[int]()),
            ({(i, axis) for i, axis in unknown if i in arguments}, set()),
            (set(), arguments if error.what == "value" else set()),
            (set(unknown), set()),
            (set(), found),
        ):
            if (greater := _Needs(needs.sizes | sizes, needs.values | values)) != needs:
                return greater
        raise UnsupportedError(f"{self._source}: {error}")
