"""Compiles a saved function, with the variables, tables and constants that it closes over."""

from collections.abc import Sequence

from tfthaw import dtypes
from tfthaw.compile.entry import Entry, graph_emitter
from tfthaw.compile.lowering import Scope
from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.formats.shapes import Shape
from tfthaw.formats.tensors import sharing_one_limit
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.calls import check_inlining
from tfthaw.graph.importer import Importer
from tfthaw.graph.nodes import CALL, Graph, Node
from tfthaw.graph.saved_functions import SavedFunction, trace_names
from tfthaw.graph.signatures import TensorSpec
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Value
from tfthaw.ops.context import stored_as


@sharing_one_limit()
def function_entry(model: BoundModel, importer: Importer, function: SavedFunction) -> Entry:
    subject = f"{model.path}: the function '{function.name}'"
    for key, spec in (*function.inputs.items(), *function.outputs.items()):
        if spec.kind == "composite":
            raise UnsupportedError(f"{subject}: '{key}' is a variable, a dataset or an extension type")
    _check(importer, function.function_name)
    signature = importer.function_defs[function.function_name].signature
    shapes = [shape for spec in function.inputs.values() for shape in _part_shapes(spec)]
    parameters = [
        (stored_as(dtypes.from_number(a.type)), s) for a, s in zip(signature.input_arg, shapes, strict=False)
    ]
    if len(signature.output_arg) < (count := sum(len(spec.names) for spec in function.outputs.values())):
        raise FormatError(f"{subject} returns fewer tensors than its object graph says")

    def emit(scope: Scope, values: Sequence[Value]) -> list[Value]:
        bound = [_bound_value(model, importer, scope, number) for number in function.bound_inputs]
        return scope.call(function.function_name, [*values, *bound])[:count]

    return Entry(subject, function.inputs, function.outputs, parameters, emit)


def _check(importer: Importer, name: str) -> None:
    check_inlining(Graph([], [], [], [Node(name, CALL, attrs={"f": FunctionRef(name)})]), importer.function)


def _part_shapes(spec: TensorSpec) -> list[Shape]:
    if spec.kind == "sparse":
        rank = None if spec.shape is None else len(spec.shape)
        return [(None, rank), (None,), (rank,)]
    if spec.kind == "ragged":
        depth = len(spec.names) - 1
        return [spec.shape and (None, *spec.shape[depth + 1 :]), *[(None,)] * depth]
    return [spec.shape]


def _bound_value(model: BoundModel, importer: Importer, scope: Scope, number: int) -> Value:
    nodes = model.meta_graph.object_graph_def.nodes
    if number in model.variable_by_object:
        scope.note_use(model.variable_by_object[number])
        return ox.opaque(model.variable_by_object[number])
    kind = nodes[number].WhichOneof("kind") if 0 <= number < len(nodes) else None
    if kind == "constant":
        return graph_emitter(model, importer, [], [nodes[number].constant.operation], [])(scope, [])[0]
    if kind == "asset" and 0 <= (index := nodes[number].asset.asset_file_def_index) < len(model.assets):
        return ox.constant(model.asset_feeds[model.assets[index].tensor])
    for child in nodes[number].children if kind == "resource" else ():
        if child.local_name == "_create_resource" and 0 <= child.node_id < len(nodes):
            for name in trace_names(nodes[child.node_id]):
                _check(importer, name)
                # By its shared name it is the same table that the init op and the checkpoint fill.
                if any(node.attrs.get("shared_name") for node in importer.function(name).nodes):
                    return scope.call(name, [])[0]
    raise UnsupportedError(
        f"it closes over object {number}, a {kind or 'missing object'} that cannot be rebuilt"
    )
