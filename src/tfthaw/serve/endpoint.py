"""One signature as clients see it: dense tensors in and out, of any shapes that the graph can compute."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from tfthaw import dtypes
from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
from tfthaw.compile.calling.function import Function
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, InputError, TfthawError
from tfthaw.graph.signatures import TensorSpec
from tfthaw.graph.variables import fits
from tfthaw.onnx.ir import CHECK, walk
from tfthaw.wording import describe_type

Arrays: TypeAlias = dict[str, Array]

QUICK_SECONDS = 300e-6  # about what it costs to hand a call to a thread, and to get the result back
MAX_KNOWN_SHAPES = 256


def dense_parts(specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
    """The protocols know only dense tensors, so sparse and ragged ones travel in parts."""
    return {name: part for key, spec in specs.items() for name, part in _parts(key, spec)}


def _parts(key: str, spec: TensorSpec) -> Iterator[tuple[str, TensorSpec]]:
    if spec.kind == "dense":
        yield key, spec
        return
    splits = [f"row_splits_{level}" for level in range(len(spec.names) - 1)]
    parts = ["indices", "values", "dense_shape"] if spec.kind == "sparse" else ["values", *splits]
    for part, tensor in zip(parts, spec.names, strict=True):
        dtype = spec.dtype if part == "values" else dtypes.int64
        yield f"{key}.{part}", TensorSpec(dtype, None, "dense", (tensor,))


class Endpoint:
    def __init__(self, function: Function, explain: Callable[[Exception], Exception]) -> None:
        """`explain` gives the error that a client is to see for one that the function raised."""
        self.function, self._explain = function, explain
        self.inputs, self.outputs = dense_parts(function.inputs), dense_parts(function.outputs)
        self.input_dtypes: dict[str, DType] = {k: s.dtype or dtypes.float32 for k, s in self.inputs.items()}
        self.is_dense = all(
            s.kind == "dense" for s in (*function.inputs.values(), *function.outputs.values())
        )
        self.can_batch = self.is_dense and bool(self.inputs) and not function.changes_state
        self.may_be_quick = _cost_follows_shapes(function)
        self._quick_shapes: dict[tuple[Any, ...], bool] = {}
        self._for_any_shapes: Function | None = None
        self._other_ranks: set[frozenset[tuple[str, int]]] = set()  # for which that has worked

    def is_quick(self, feeds: Arrays) -> bool:
        """Whether a call is sure to end before a thread could take it over."""
        return self._quick_shapes.get(_shapes(feeds), False)

    def may_compile(self, feeds: Arrays) -> bool:
        return self._misfit(feeds) is not None and _ranks(feeds) not in self._other_ranks

    def _misfit(self, feeds: Arrays) -> str | None:
        return next(
            (key for key, array in feeds.items() if not fits(array.shape, self.inputs[key].shape)), None
        )

    def run(self, feeds: Arrays) -> Arrays:
        try:
            if not self.is_dense:
                return self._run_in_parts(feeds)
            if (misfit := self._misfit(feeds)) is not None:
                return self._run_with_other_shapes(feeds, misfit)
            start = time.perf_counter()
            outputs = self.function(feeds)
            if self.may_be_quick and len(self._quick_shapes) < MAX_KNOWN_SHAPES:
                self._quick_shapes[_shapes(feeds)] = time.perf_counter() - start < QUICK_SECONDS
            return outputs
        except Exception as error:
            raise self._explain(error) from None

    def run_quickly(self, feeds: Arrays) -> Arrays:
        """`run`, for feeds of which `is_quick` holds."""
        try:
            return self.function(feeds)
        except Exception as error:
            raise self._explain(error) from None

    def _run_with_other_shapes(self, feeds: Arrays, key: str) -> Arrays:
        origin, spec = self.function.origin, self.inputs[key]
        try:
            if self._for_any_shapes is None:
                request = replace(origin.request, any_shapes=True)
                self._for_any_shapes = Function(origin.compiler, request, origin.settings)
            outputs = self._for_any_shapes(feeds)
        except TfthawError as error:
            cause = f" {error}" if isinstance(error, ExecutionError) else ""
            raise InputError(
                f"Input '{key}' has shape {list(feeds[key].shape)}, and the signature says "
                f"{describe_type(spec.dtype, spec.shape)}.{cause}"
            ) from None
        if len(self._other_ranks) < MAX_KNOWN_SHAPES:
            self._other_ranks.add(_ranks(feeds))
        return outputs

    def _run_in_parts(self, feeds: Arrays) -> Arrays:
        joined = {
            key: _joined(spec, [feeds[name] for name, _ in _parts(key, spec)])
            for key, spec in self.function.inputs.items()
            if spec.kind != "dense" or key in feeds
        }
        arrays = [array for value in self.function(joined).values() for array in _split(value)]
        return dict(zip(self.outputs, arrays, strict=True))

    def sample_feeds(self) -> Arrays:
        """Inputs that the function has just accepted, and that are short to write."""
        from tfthaw.compile.sampling import sample_inputs

        values = sample_inputs(self.function, 1, "brief").values()
        return dict(zip(self.inputs, (array for value in values for array in _split(value)), strict=True))

    @property
    def has_loops(self) -> bool:
        return any(node.op_type == "Loop" for node in walk(self.function.origin.lowered.block.nodes))


def _shapes(feeds: Arrays) -> tuple[Any, ...]:
    return tuple([(key, array.shape) for key, array in feeds.items()])


def _ranks(feeds: Arrays) -> frozenset[tuple[str, int]]:
    return frozenset([(key, array.ndim) for key, array in feeds.items()])


def _joined(spec: TensorSpec, parts: Sequence[Array]) -> Any:
    if spec.kind == "ragged":
        return RaggedTensor(parts[0], tuple(parts[1:]))
    if spec.kind == "sparse":
        indices, values, shape = parts  # JSON has no way to write a matrix without rows
        return SparseTensor(indices if indices.size else indices.reshape(0, shape.size), values, shape)
    return parts[0]


def _split(value: Any) -> Sequence[Array]:
    if isinstance(value, RaggedTensor):
        return [value.flat_values, *value.nested_row_splits]
    return value if isinstance(value, SparseTensor) else [value]


def _cost_follows_shapes(function: Function) -> bool:
    """False if a request's values could make a call long: by a loop, a branch, or the size of some tensor."""
    block = function.origin.lowered.block
    sizes = {size for value in block.inputs for size in value.shape or ()}
    values = [*block.inputs, *(value for node in block.nodes for value in node.outputs)]
    return not any(node.bodies or (node.kernel and node.op_type != CHECK) for node in block.nodes) and all(
        value.shape is not None and all(isinstance(size, int) or size in sizes for size in value.shape)
        for value in values
    )
