"""What a function computes: a signature, or some tensors from some others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tfthaw.compile.lowering import Scope
from tfthaw.compile.refusals import drop_checks_of_missing_inputs
from tfthaw.dtypes import Array, DType
from tfthaw.errors import NotFoundError, UnsupportedError
from tfthaw.formats.meta_graphs import tensor_name
from tfthaw.formats.shapes import Shape
from tfthaw.formats.tensors import sharing_one_limit
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.calls import check_inlining
from tfthaw.graph.importer import Importer
from tfthaw.graph.naming.default_choice import Names, only_output, signature_name, spelled
from tfthaw.graph.signatures import TensorSpec
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.ir import Value
from tfthaw.onnx.list_steps import is_flow
from tfthaw.ops.context import stored_as
from tfthaw.structs import struct

Emit = Callable[[Scope, Sequence[Value]], list[Value]]


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.compile` that choose what to compute."""

    signature: str | None = None
    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    any_shapes: bool = False  # as in a TensorFlow session, the inputs' declared shapes are not checked

    @classmethod
    def of(cls, signature: str | None, inputs: Names | None, outputs: Names | None) -> "Request":
        return cls(signature, spelled(inputs), spelled(outputs))


@struct
class Entry:
    subject: str  # for messages
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    parameters: list[tuple[DType, Shape]]  # one for each of the inputs' tensors, in order
    emit: Emit  # takes a value for each parameter; gives one for each of the outputs' tensors
    defaults: Mapping[str, Array] = field(default_factory=dict)


@sharing_one_limit()
def graph_emitter(
    model: BoundModel,
    importer: Importer,
    inputs: Sequence[str],
    outputs: Sequence[str],
    targets: Sequence[str],
) -> Emit:
    inputs, outputs = ([tensor_name(name) for name in names] for names in (inputs, outputs))
    calls = {name: call for name in (*inputs, *outputs) if (call := importer.outer_call(name))}
    assets = {tensor_name(name): path for name, path in model.asset_feeds.items()}
    outer_inputs = [name for name in dict.fromkeys([*inputs, *assets]) if name not in calls]
    outer_outputs = [name for name in outputs if name not in calls]
    inner_outputs = [name for name in outputs if name in calls]
    graph = importer.graph(outer_inputs, outer_outputs, [*targets, *map(calls.__getitem__, inner_outputs)])
    check_inlining(graph, importer.function)

    def emit(scope: Scope, values: Sequence[Value]) -> list[Value]:
        fed = {name: ox.constant(path) for name, path in assets.items()} | dict(
            zip(inputs, values, strict=True)
        )
        lowering = scope.lowering
        lowering.inner_feeds = {name: value for name, value in fed.items() if name in calls}
        lowering.inner_fetches = dict.fromkeys(inner_outputs)
        results = scope.run(graph, [fed[name] for name in outer_inputs])
        found = lowering.inner_fetches | dict(zip(outer_outputs, results, strict=True))
        if calls:
            drop_checks_of_missing_inputs(current().nodes)
        return [_reached(name, found[name]) for name in outputs]

    return emit


def _reached(name: str, value: Value | None) -> Value:
    if value is None:
        raise NotFoundError(f"'{name}' is not computed: nothing in its function uses it")
    return ox.constant(0.0) if is_flow(value) else value


def graph_entry(model: BoundModel, importer: Importer, request: Request) -> Entry:
    model.file.require_whole()
    name: str | None
    inputs: Mapping[str, TensorSpec] | None
    if request.signature is None and request.outputs is None and not model.signatures:
        request = replace(request, outputs=(only_output(model),))
    if request.inputs is None and request.outputs is None:
        name = signature_name(model, request.signature)
        inputs, outputs = model.signatures[name].inputs, model.signatures[name].outputs
    else:
        from tfthaw.graph.naming.tensor_names import find_ends

        ends = find_ends(model, importer, request.signature, request.inputs, request.outputs)
        name, inputs, outputs = ends.signature, ends.inputs, ends.outputs
    defaults = {} if name is None else model.signatures[name].defaults
    subject = f"{model.path}: the graph" if name is None else f"{model.path}: the signature '{name}'"

    for key, spec in (*(inputs or {}).items(), *outputs.items()):
        if spec.kind == "composite":
            raise UnsupportedError(
                f"{subject}: '{key}' is of an extension type. Name its tensors: {spec.names}"
            )

    # A node without outputs, such as a training step, is run for its effect.
    targets = {key: s.names[0] for key, s in outputs.items() if not importer.has_outputs(s.names[0])}
    outputs = {key: spec for key, spec in outputs.items() if key not in targets}
    fetched = [name for spec in outputs.values() for name in spec.names]
    if inputs is None:
        nodes = [importer.outer_call(name) or name for name in (*fetched, *targets.values())]
        graph = importer.graph(list(model.asset_feeds), [], nodes)
        needed = [node.name for node in graph.nodes if node.op in ("Placeholder", "PlaceholderV2")]
        inputs = {f"{name}:0": TensorSpec(None, None, "dense", (f"{name}:0",)) for name in needed}

    inputs = {key: _typed(spec, importer) for key, spec in inputs.items()}
    outputs = {key: spec if spec.dtype else _typed(spec, importer) for key, spec in outputs.items()}
    if request.any_shapes:
        inputs = {
            k: replace(spec, shape=None) if spec.kind == "dense" else spec for k, spec in inputs.items()
        }
    parameters = []
    for spec in inputs.values():
        for name in spec.names:
            dtype, shape = importer.tensor_type(name)
            parameters.append((stored_as(dtype), spec.shape if spec.kind == "dense" else shape))
    fed = [name for spec in inputs.values() for name in spec.names]
    emit = graph_emitter(model, importer, fed, fetched, list(targets.values()))
    return Entry(subject, dict(inputs), dict(outputs), parameters, emit, defaults)


def _typed(spec: TensorSpec, importer: Importer) -> TensorSpec:
    """The graph has the last word. Old signatures have an empty shape where they know none."""
    if spec.kind != "dense":
        return spec
    dtype, shape = importer.tensor_type(spec.names[0])
    return replace(spec, dtype=dtype, shape=(spec.shape or None) if shape is None else shape)


def tensor_names(specs: Mapping[str, TensorSpec]) -> list[str]:
    """A dense tensor is named by its key, and the parts of others after it."""
    names = []
    for key, spec in specs.items():
        if spec.kind == "dense":
            names.append(key)
        elif spec.kind == "sparse":
            names += [f"{key}/indices", f"{key}/values", f"{key}/dense_shape"]
        else:
            names += [f"{key}/flat_values", *(f"{key}/row_splits_{i}" for i in range(len(spec.names) - 1))]
    return names
