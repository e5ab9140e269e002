"""ParseExample and its relatives. They differ in where they name their features."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, Literal

from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Dim, PartialShape, Value, new_dim
from tfthaw.ops.context import Context
from tfthaw.ops.parsing.columns import LIST_FIELDS, FeatureSpec
from tfthaw.ops.parsing.example_parser import ExampleParser
from tfthaw.ops.registry import op

Keys = Value | Sequence[Value] | Sequence[bytes]
Shapes = Sequence[tuple[int | None, ...] | None]

SCALAR, VECTOR = 0, 1


def _names(keys: Keys) -> list[str]:
    listed = [keys] if isinstance(keys, Value) else keys
    found = [item for key in listed for item in (ox.static(key).flat if isinstance(key, Value) else [key])]
    return [key.decode(errors="surrogateescape") for key in found]


def _typed(keys: Keys, types: Sequence[DType]) -> list[tuple[str, DType]]:
    names = _names(keys)
    if len(names) != len(types) or not LIST_FIELDS.keys() >= set(types):
        raise ExecutionError(f"it names {len(names)} features for the dtypes {list(types)}")
    return list(zip(names, types, strict=True))


def _dense(
    keys: Keys, types: Sequence[DType], shapes: Shapes, optional: Sequence[bool], in_sequence: bool = False
) -> Iterator[FeatureSpec]:
    for (name, dtype), shape, has_default in zip(_typed(keys, types), shapes, optional, strict=True):
        if shape is None or None in shape[0 if in_sequence else 1 :]:
            raise ExecutionError(f"the shape of the feature {name!r} is not known")
        yield FeatureSpec(name, dtype, "dense", shape, has_default, in_sequence)


def _with_defaults(keys: Keys, defaults: Sequence[Value], shapes: Shapes) -> Iterator[FeatureSpec]:
    optional = [0 not in (default.shape or ()) for default in defaults]
    return _dense(keys, [default.dtype for default in defaults], shapes, optional)


def _varying(
    kind: Literal["sparse", "ragged"], keys: Keys, types: Sequence[DType], in_sequence: bool = False
) -> Iterator[FeatureSpec]:
    return (FeatureSpec(name, dtype, kind, (None,), True, in_sequence) for name, dtype in _typed(keys, types))


def _parse(
    serialized: Value,
    defaults: Sequence[Value],
    features: list[FeatureSpec],
    ranks: Sequence[int],
    context: Context,
) -> list[Value]:
    assert context.node.signature is not None
    outputs: list[tuple[int, str]] = []
    for argument in context.node.signature.outputs:  # named like `feature_list_sparse_indices`
        in_sequence = argument.name.startswith("feature_list_")
        kind, part = argument.name.removeprefix("feature_list_").removeprefix("context_").split("_", 1)
        group = [i for i, spec in enumerate(features) if (spec.kind, spec.in_sequence) == (kind, in_sequence)]
        outputs += zip(group, repeat(part))
    batch = serialized.shape
    if batch is None or len(batch) not in ranks:
        batch = (new_dim(),) * ranks[0] if len(ranks) == 1 else None
    counts = [new_dim() for _ in features]
    shapes = [_shape(features[position], part, batch, counts[position]) for position, part in outputs]
    parser = ExampleParser(features, outputs, ranks, "Sequence" in context.op)
    results = list(zip(context.output_dtypes, shapes, strict=True))
    values = ox.host(parser, [serialized, *defaults], results, name=context.op)
    for value, (position, part) in zip(values, outputs, strict=True):
        if part == "shapes" and batch is not None:
            value.contents = (*batch, *(new_dim() for _ in range(1 + features[position].in_sequence)))
    return values


def _shape(spec: FeatureSpec, part: str, batch: tuple[Dim, ...] | None, count: Dim) -> PartialShape:
    if spec.kind == "dense":
        steps = [None] * spec.in_sequence
        return batch if batch is None or part == "lengths" else (*batch, *steps, *spec.shape)
    rank = None if batch is None else len(batch) + 1 + spec.in_sequence
    return {"values": (count,), "indices": (count, rank), "shapes": (rank,)}.get(part, (None,))


@op("ParseExample")
def parse_example(
    serialized: Value,
    names: Value,
    sparse_keys: list[Value],
    dense_keys: list[Value],
    defaults: list[Value],
    *,
    sparse_types: list[DType],
    dense_shapes: Shapes,
    context: Context,
) -> list[Value]:
    features = [
        *_with_defaults(dense_keys, defaults, dense_shapes),
        *_varying("sparse", sparse_keys, sparse_types),
    ]
    return _parse(serialized, defaults, features, [VECTOR], context)


@op("ParseExampleV2")
def parse_example_v2(
    serialized: Value,
    names: Value,
    sparse_keys: Value,
    dense_keys: Value,
    ragged_keys: Value,
    defaults: list[Value],
    *,
    sparse_types: list[DType],
    ragged_value_types: list[DType],
    dense_shapes: Shapes,
    context: Context,
) -> list[Value]:
    features = [
        *_with_defaults(dense_keys, defaults, dense_shapes),
        *_varying("sparse", sparse_keys, sparse_types),
        *_varying("ragged", ragged_keys, ragged_value_types),
    ]
    return _parse(serialized, defaults, features, [SCALAR, VECTOR], context)


@op("ParseSingleExample")
def parse_single_example(
    serialized: Value,
    defaults: list[Value],
    *,
    sparse_keys: list[bytes],
    dense_keys: list[bytes],
    sparse_types: list[DType],
    dense_shapes: Shapes,
    context: Context,
) -> list[Value]:
    features = [
        *_with_defaults(dense_keys, defaults, dense_shapes),
        *_varying("sparse", sparse_keys, sparse_types),
    ]
    return _parse(serialized, defaults, features, [SCALAR], context)


_SEQUENCE_KEYS = [
    "context_sparse_keys",
    "context_dense_keys",
    "feature_list_sparse_keys",
    "feature_list_dense_keys",
]
_MAY_BE_MISSING = "feature_list_dense_missing_assumed_empty"


@op(
    "ParseSingleSequenceExample",
    "ParseSequenceExample",
    "ParseSequenceExampleV2",
    ignore=[*_SEQUENCE_KEYS, _MAY_BE_MISSING, "Ncontext_dense", "Nfeature_list_dense"],  # `given` has them
)
def parse_sequence_example(
    *inputs: Any,
    context_dense_shapes: Shapes,
    context_sparse_types: list[DType],
    context_ragged_value_types: Sequence[DType] = (),
    feature_list_dense_shapes: Shapes,
    feature_list_dense_types: list[DType],
    feature_list_sparse_types: list[DType],
    feature_list_ragged_value_types: Sequence[DType] = (),
    context: Context,
) -> list[Value]:
    assert context.node.signature is not None
    given = context.attrs | {
        arg.name: item for arg, item in zip(context.node.signature.inputs, inputs, strict=True)
    }
    defaults, list_keys = given["context_dense_defaults"], given["feature_list_dense_keys"]
    if context.op.endswith("V2"):
        ranks, optional = [SCALAR, VECTOR], ox.static(given[_MAY_BE_MISSING]).ravel().tolist()
    else:
        named = set(_names(given[_MAY_BE_MISSING]))
        ranks, optional = (
            [SCALAR if "Single" in context.op else VECTOR],
            [n in named for n in _names(list_keys)],
        )
    features = [
        *_with_defaults(given["context_dense_keys"], defaults, context_dense_shapes),
        *_varying("sparse", given["context_sparse_keys"], context_sparse_types),
        *_varying("ragged", given.get("context_ragged_keys", ()), context_ragged_value_types),
        *_dense(list_keys, feature_list_dense_types, feature_list_dense_shapes, optional, True),
        *_varying("sparse", given["feature_list_sparse_keys"], feature_list_sparse_types, True),
        *_varying("ragged", given.get("feature_list_ragged_keys", ()), feature_list_ragged_value_types, True),
    ]
    return _parse(given["serialized"], defaults, features, ranks, context)
