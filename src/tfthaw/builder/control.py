"""Functions, branches and loops: Python callables, traced into the graph's library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any

from tfthaw import dtypes
from tfthaw.builder.nodes import Body
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import DType
from tfthaw.errors import InputError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.formats.shapes import Shape
from tfthaw.graph.function_defs import make_function
from tfthaw.graph.variables import fits
from tfthaw.onnx.builder import parameter
from tfthaw.ops.context import stored_as

if TYPE_CHECKING:
    from tfthaw.builder.graph import Builder

Spec = tuple[DType, Shape]


@dataclass
class _Traced:
    name: str
    body: Body
    arguments: list[Tensor]
    results: list[Tensor]
    is_single: bool  # whether the callable gave one tensor, and not a list of them

    def like_results(self, tensors: list[Tensor]) -> Any:
        return tensors[0] if self.is_single else tensors


def _trace(
    graph: Builder, name: str, code: Callable[..., Any], specs: Sequence[Spec], hints: Sequence[DType] = ()
) -> _Traced:
    """`hints` are the dtypes for results that are plain Python values."""
    with graph.inside(Body(graph.body)) as body:
        arguments = [
            Tensor(graph, f"{graph.new_name('argument')}:0", dtype, parameter(stored_as(dtype), shape), body)
            for dtype, shape in specs
        ]
        given = code(*arguments)
        is_single = not isinstance(given, list | tuple) and given is not None
        results = [
            graph.tensor(item, hints[position] if position < len(hints) else None).op("Identity")
            for position, item in enumerate([given] if is_single else given or ())
        ]
    return _Traced(graph.new_name(name, scoped=False), body, arguments, results, is_single)


def _define(
    graph: Builder, traced: _Traced, captures: list[Tensor], *, passes_on: bool = False
) -> FunctionRef:
    arguments, results = [*traced.arguments, *captures], [*traced.results, *(captures if passes_on else ())]
    effects = [traced.body.last_effect] if traced.body.last_effect else []
    typed_arguments, typed_results = ([(t.name, t.dtype) for t in side] for side in (arguments, results))
    function = make_function(traced.name, traced.body.nodes, typed_arguments, typed_results, effects)
    graph.library.append(function)
    return FunctionRef(traced.name)


def _captures(*traced: _Traced) -> list[Tensor]:
    return list({name: tensor for item in traced for name, tensor in item.body.captures.items()}.values())


def _has_effects(*traced: _Traced) -> bool:
    return any(item.body.last_effect for item in traced)


def function(graph: Builder, code: Callable[..., Any]) -> Callable[..., Any]:
    traces: dict[tuple[Spec, ...], _Traced] = {}

    @wraps(code)
    def call(*given: Any) -> Any:
        tensors = [graph.tensor(item) for item in given]
        specs = tuple((tensor.dtype, tensor.shape) for tensor in tensors)
        if specs not in traces:
            traces[specs] = traced = _trace(graph, "function", code, specs)
            _define(graph, traced, _captures(traced))
        traced = traces[specs]
        attrs = {"f": FunctionRef(traced.name), "Tout": [result.dtype for result in traced.results]}
        shapes = [result.shape for result in traced.results]
        inputs = ([*tensors, *_captures(traced)],)
        return traced.like_results(
            graph.add("StatefulPartitionedCall", inputs, attrs, shapes, _has_effects(traced))
        )

    return call


def cond(graph: Builder, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    condition = graph.tensor(condition)
    _require_truth_value(condition)
    first = _trace(graph, "if_true", if_true, [])
    kinds = [result.dtype for result in first.results]
    second = _trace(graph, "if_false", if_false, [], kinds)
    if kinds != (others := [result.dtype for result in second.results]):
        raise InputError(f"The branches must give the same dtypes, not {kinds} and {others}.")
    captures = _captures(first, second)
    shapes = [_common(a.shape, b.shape) for a, b in zip(first.results, second.results, strict=True)]
    branches = {
        "then_branch": _define(graph, first, captures),
        "else_branch": _define(graph, second, captures),
    }
    attrs = {**branches, "Tout": kinds, "output_shapes": shapes}
    return first.like_results(
        graph.add("If", (condition, captures), attrs, shapes, _has_effects(first, second))
    )


def while_loop(
    graph: Builder,
    condition: Callable[..., Any],
    step: Callable[..., Any],
    initial: Sequence[Any],
    shapes: Sequence[Shape] | None,
) -> list[Tensor]:
    values = [graph.tensor(item) for item in initial]
    kinds = [value.dtype for value in values]
    shapes = [value.shape for value in values] if shapes is None else shapes
    if len(shapes) != len(values):
        raise InputError(f"The loop has {len(values)} values, but {len(shapes)} shapes.")
    specs = list(zip(kinds, shapes, strict=True))
    test, body = _trace(graph, "condition", condition, specs), _trace(graph, "step", step, specs, kinds)
    if len(test.results) != 1:
        raise InputError("A loop's condition must give one tensor.")
    _require_truth_value(test.results[0])
    if kinds != (others := [result.dtype for result in body.results]):
        raise InputError(f"A loop's step must give the dtypes that it takes: {kinds}, not {others}.")
    for tensor, shape in (*zip(values, shapes, strict=True), *zip(body.results, shapes, strict=True)):
        if tensor.dtype is not dtypes.variant and _common(tensor.shape, shape) != shape:
            raise InputError(
                f"The loop carries {tensor!r} where it has the shape {list(shape or ())}. If that can "
                "change, say so in `shapes`; if not, state it with `with_shape`."
            )
    captures = _captures(test, body)
    shapes = [*shapes, *(tensor.shape for tensor in captures)]
    attrs = {
        "cond": _define(graph, test, captures),
        "body": _define(graph, body, captures, passes_on=True),
        "output_shapes": shapes,
    }
    return graph.add("While", ([*values, *captures],), attrs, shapes, _has_effects(test, body))[: len(values)]


def _require_truth_value(tensor: Tensor) -> None:
    if tensor.dtype is not dtypes.bool_ or not fits((), tensor.shape):
        raise InputError(f"A condition must be a bool scalar, not {tensor!r}.")


def _common(first: Shape, second: Shape) -> Shape:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
