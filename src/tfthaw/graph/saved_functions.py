"""The `tf.function`s that a TF2 SavedModel keeps on its objects, besides its signatures."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfthaw import dtypes
from tfthaw.formats.shapes import to_shape
from tfthaw.graph.signatures import TensorSpec
from tfthaw.proto import MetaGraphDef, SavedObject, SavedObjectGraph, StructuredValue, TypeSpecProto

# Keras hangs thousands of functions on its layers for its own use.
_SKIPPED_EDGES = frozenset(
    {"signatures", "keras_api", "_create_resource", "_initialize", "_destroy_resource"}
)
MAX_PATH_LENGTH = 8

Path = tuple[str, ...]


@dataclass(frozen=True)
class SavedFunction:
    """One trace of a function. `fixed` holds the Python arguments that it was traced with."""

    name: str
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    fixed: dict[str, Any]
    function_name: str = field(repr=False)
    bound_inputs: tuple[int, ...] = field(repr=False)


def saved_functions(meta_graph: MetaGraphDef) -> dict[str, SavedFunction]:
    """By attribute path. Traces are `path[0]`, `path[1]`, …; `path` alone is the only one for inference."""
    objects = meta_graph.object_graph_def
    found: dict[str, SavedFunction] = {}
    for path, node in _by_path(objects.nodes):
        label = ".".join(path) or "__call__"  # the root may itself be a function
        traces = [
            _trace(objects, node, label, name)
            for name in trace_names(node)
            if name in objects.concrete_functions
        ]
        for_inference = [trace for trace in traces if trace.fixed.get("training") is not True]
        if len(traces) == 1 or len(for_inference) == 1:
            found[label] = (for_inference or traces)[0]
        if len(traces) > 1:
            found.update({f"{trace.name}[{number}]": trace for number, trace in enumerate(traces)})
    return found


def trace_names(node: SavedObject) -> list[str]:
    if node.HasField("bare_concrete_function"):
        return [node.bare_concrete_function.concrete_function_name]
    return list(node.function.concrete_functions)


def _by_path(nodes: Sequence[SavedObject]) -> Iterator[tuple[Path, SavedObject]]:
    seen = {0}
    pending: deque[tuple[Path, int]] = deque([((), 0)] if nodes else [])
    while pending:
        path, number = pending.popleft()
        yield path, nodes[number]
        is_function = nodes[number].HasField("function")  # its children are its own traces
        for child in nodes[number].children if len(path) < MAX_PATH_LENGTH and not is_function else ():
            if (
                0 <= child.node_id < len(nodes)
                and child.node_id not in seen
                and child.local_name not in _SKIPPED_EDGES
            ):
                seen.add(child.node_id)
                pending.append(((*path, child.local_name), child.node_id))


def _trace(objects: SavedObjectGraph, node: SavedObject, name: str, function_name: str) -> SavedFunction:
    trace = objects.concrete_functions[function_name]
    spec = (node.function if node.HasField("function") else node.bare_concrete_function).function_spec
    fields = {pair.key: pair.value for pair in spec.fullargspec.named_tuple_value.values}
    declared = [item.string_value for item in fields["args"].list_value.values] if "args" in fields else []
    parameters = dict(enumerate(declared[spec.is_method :]))
    inputs, fixed = {}, {}
    for (group, *path), leaf in _leaves(trace.canonicalized_input_signature, ()):
        if group == "0" and path:  # the positional arguments
            path[0] = parameters.get(int(path[0]) if path[0].isdecimal() else -1, f"args_{path[0]}")
        if tensor := _spec(leaf):
            inputs["/".join(path)] = tensor
        elif (kind := leaf.WhichOneof("kind")) in (
            "bool_value",
            "int64_value",
            "float64_value",
            "string_value",
        ):
            fixed["/".join(path)] = getattr(leaf, kind)
    results = [
        (path, tensor) for path, leaf in _leaves(trace.output_signature, ()) if (tensor := _spec(leaf))
    ]
    is_named = trace.output_signature.WhichOneof("kind") in ("dict_value", "named_tuple_value")
    outputs = {
        "/".join(path) if is_named else f"output_{i}": tensor for i, (path, tensor) in enumerate(results)
    }
    return SavedFunction(name, inputs, outputs, fixed, function_name, tuple(trace.bound_inputs))


def _leaves(value: StructuredValue, path: Path) -> Iterator[tuple[Path, StructuredValue]]:
    """In the order in which TensorFlow flattens a structure."""
    kind = value.WhichOneof("kind")
    if kind in ("list_value", "tuple_value"):
        items = [(str(position), item) for position, item in enumerate(getattr(value, kind).values)]
    elif kind == "dict_value":
        items = [(key, value.dict_value.fields[key]) for key in sorted(value.dict_value.fields)]
    elif kind == "named_tuple_value":
        items = [(pair.key, pair.value) for pair in value.named_tuple_value.values]
    else:
        yield path or ("",), value
        return
    for key, item in items:
        yield from _leaves(item, (*path, key))


def _spec(leaf: StructuredValue) -> TensorSpec | None:
    kind = leaf.WhichOneof("kind")
    if kind in ("tensor_spec_value", "bounded_tensor_spec_value"):
        dense = getattr(leaf, kind)
        return TensorSpec(dtypes.from_number(dense.dtype), to_shape(dense.shape), "dense", (dense.name,))
    if kind != "type_spec_value":
        return None
    composite, state = (
        leaf.type_spec_value.type_spec_class,
        leaf.type_spec_value.type_state.tuple_value.values,
    )
    if composite == TypeSpecProto.SPARSE_TENSOR_SPEC and len(state) == 2:
        names = ("indices", "values", "dense_shape")
        return TensorSpec(
            dtypes.from_number(state[1].tensor_dtype_value),
            to_shape(state[0].tensor_shape_value),
            "sparse",
            names,
        )
    if composite == TypeSpecProto.RAGGED_TENSOR_SPEC and len(state) == 4 and 0 <= state[2].int64_value < 64:
        parts = ("flat_values", *["row_splits"] * state[2].int64_value)
        return TensorSpec(
            dtypes.from_number(state[1].tensor_dtype_value),
            to_shape(state[0].tensor_shape_value),
            "ragged",
            parts,
        )
    return TensorSpec(None, None, "composite", ())
