"""Finds the function for an op.

An op's function takes the op's inputs in TensorFlow's order, with a list where TensorFlow has one. It names
the attributes that it needs as keyword-only parameters; one annotated `str` is decoded. It may also name
`context`. It returns its outputs in order, singly or in lists.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from importlib import import_module
from typing import Any, TypeVar

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, PartialShape, Value
from tfthaw.onnx.ir import named_shape
from tfthaw.ops.context import Context
from tfthaw.structs import struct

F = TypeVar("F", bound=Callable[..., Any])
ShapeRule = Callable[..., Sequence[PartialShape]]

# Modules of tfthaw.ops. They load in this order until an op is found, so common ones come first.
FAMILIES = (
    "array.basic",
    "math.arithmetic",
    "math.unary",
    "math.logic",
    "array.casts",
    "math.reductions",
    "array.ranges",
    "control.flow",
    "state.variables",
    "linalg.matmul",
    "nn.activations",
    "array.shapes",
    "array.slicing",
    "array.gather",
    "array.padding",
    "nn.convolution",
    "nn.pooling",
    "nn.normalization",
    "lists.tensor_lists",
    "array.blocks",
    "array.ordering",
    "array.scatter",
    "array.diagonals",
    "lists.tensor_arrays",
    "images.resize",
    "random.draws",
    "random.stateless",
    "control.stacks_and_optionals",
    "nn.rnn_cells",
    "nn.cudnn_rnn",
    "nn.ctc",
    "state.lookup",
    "strings.numbers",
    "parsing.examples",
    "strings.hashing",
    "strings.joining",
    "strings.splitting",
    "strings.regex",
    "strings.unicode",
    "strings.encodings",
    "math.segments",
    "math.scans",
    "ragged.rearranging",
    "array.counting",
    "text.normalization",
    "text.regex_split",
    "text.wordpiece",
    "text.sentencepiece",
    "text.sequences",
    "text.fast_normalizer",
    "text.fast_wordpiece",
    "text.splitting",
    "parsing.csv",
    "strings.formatting",
    "math.bitwise",
    "math.special",
    "images.codecs",
    "images.sampling",
    "images.suppression",
    "images.colour",
    "signal.complex_numbers",
    "signal.fourier",
    "signal.audio",
    "quantized.quantization",
    "nn.fused",
    "linalg.solvers",
    "linalg.decompositions",
    "training.optimizers",
    "nn.fractional_pooling",
    "sparse.rearranging",
    "sparse.arithmetic",
    "sparse.sets",
    "sparse.packing",
    "math.bessel",
    "nn.decoded_sequences",
    "training.gradients",
    "training.resize_gradients",
    "training.summaries",
    "control.tpu",
    "datasets.sequences",
    "datasets.batches",
    "datasets.mapping",
    "datasets.consumers",
    "xla.call_module",
    "xla.graph_ops",
    "quantized.eight_bit",
    "text.fast_sentencepiece",
    "text.sentences",
    "text.phrases",
    "text.span_tags",
    "text.decoding",
    "trees.boosted_trees",
    "trees.simple_ml",
)
# By how an op's name starts: the families to try first. Models with these ops need few of those before them.
_LIKELY_FAMILIES = {
    "HashTable": "state.lookup",
    "StaticRegex": "strings.regex",
    "Xla": "xla.",
    "SimpleML": "trees.simple_ml",
    "BoostedTrees": "trees.",
    "TFText>FastSentencepiece": "text.fast_sentencepiece",
}


@struct
class Op:
    function: Callable[..., Any]
    ignored: Collection[str] = ()  # attributes that do not change the result

    @cached_property
    def keywords(self) -> tuple[str, ...]:
        code = self.function.__code__
        return code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]

    @cached_property
    def attrs(self) -> frozenset[str]:
        """The attributes that are accounted for. A node that sets another one is refused."""
        return frozenset((*self.keywords, *self.ignored))

    def arguments(self, context: Context) -> dict[str, Any]:
        found = {name: context.attrs[name] for name in self.keywords if name in context.attrs}
        for name, value in found.items():
            if isinstance(value, bytes) and self.function.__annotations__.get(name) in (str, "str"):
                found[name] = value.decode(errors="replace")
        return {**found, "context": context} if "context" in self.keywords else found

    def lower(self, context: Context, inputs: Sequence[Any]) -> list[Value]:
        return flatten(self.function(*inputs, **self.arguments(context)))


@struct
class HostOp(Op):
    shapes: ShapeRule | None = None
    effect: Effect = Effect.NONE
    export: Callable[..., Any] | None = None

    def lower(self, context: Context, inputs: Sequence[Any]) -> list[Value]:
        attrs = self.arguments(context)
        dtypes = context.output_dtypes
        shapes = [None] * len(dtypes)
        if self.shapes is not None:
            rule = Op(self.shapes)
            shapes = self.shapes(*inputs, **rule.arguments(context))  # type: ignore[assignment]

        def regrouped(function: Callable[..., Any], keywords: dict[str, Any], *flat: Any) -> Any:
            results = flatten(function(*regroup(inputs, flat), **keywords))
            return results[0] if len(dtypes) == 1 else results

        is_plain = not context.has_list_arguments
        kernel = partial(self.function, **attrs) if is_plain else partial(regrouped, self.function, attrs)
        export = self.export and partial(regrouped, self.export, Op(self.export).arguments(context))
        outputs = list(zip(dtypes, shapes, strict=True))
        values = ox.host(
            kernel,
            flatten(inputs),
            outputs,
            name=context.op,
            effect=self.effect,
            export=export,
            attrs=context.attrs,
        )
        for value, shape in zip(values, shapes, strict=True):
            if isinstance(shape, VectorOfSizes):
                value.contents = shape.sizes
        return values


class VectorOfSizes(list[ox.Dim | None]):
    """For `shapes`: the shape of an output that holds these sizes, such as a sparse tensor's dense shape."""

    def __init__(self, *sizes: ox.Dim | None) -> None:
        super().__init__([len(sizes)])
        self.sizes = named_shape(sizes)


def flatten(items: Any) -> list[Any]:
    if isinstance(items, list | tuple):
        return [leaf for item in items for leaf in flatten(item)]
    return [] if items is None else [items]


def regroup(like: Sequence[Any], flat: Iterable[Any]) -> list[Any]:
    """The reverse of `flatten`, for an op's inputs."""
    items = iter(flat)
    return [[next(items) for _ in group] if isinstance(group, list) else next(items) for group in like]


_OPS: dict[str, Op] = {}


def register(names: Sequence[str], make: Callable[[Any], Op]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for name in names:
            if name in _OPS:
                raise ValueError(f"the op {name} has two functions")
            _OPS[name] = make(function)
        return function

    return decorate


def op(*names: str, ignore: Collection[str] = ()) -> Callable[[F], F]:
    """Register a function that takes values and emits what computes the op."""
    return register(names, partial(Op, ignored=ignore))


def host_op(
    *names: str,
    ignore: Collection[str] = (),
    shapes: ShapeRule | None = None,
    effect: Effect = Effect.NONE,
    export: Callable[..., Any] | None = None,
) -> Callable[[F], F]:
    """Register a function that computes the op on NumPy arrays, between ONNX segments.

    `shapes` and `export` are called like an op's function, with values. The first gives what is known of each
    output's shape; without it, ops further on are lowered during the run. The second emits an ONNX form
    for `convert`.
    """
    return register(names, partial(HostOp, ignored=ignore, shapes=shapes, effect=effect, export=export))


def same_shape(x: Value, *others: Any) -> list[PartialShape]:
    """For `shapes`: the one output is shaped like the first input."""
    return [x.shape]


def _load_families(name: str = "") -> Iterator[None]:
    likely = tuple(start for prefix, start in _LIKELY_FAMILIES.items() if name.startswith(prefix))
    for family in (*(family for family in FAMILIES if family.startswith(likely)), *FAMILIES):
        import_module(f"tfthaw.ops.{family}")
        yield


def find(name: str) -> Op | None:
    if name not in _OPS:
        any(name in _OPS for _ in _load_families(name))
    return _OPS.get(name)


def all_ops() -> dict[str, Op]:
    list(_load_families())
    return dict(_OPS)
