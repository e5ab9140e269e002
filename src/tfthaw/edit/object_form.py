"""Gives a plain graph the form of a TF2 SavedModel, which both of TensorFlow's loaders take.

Each signature becomes a function. Variables, tables and assets stay at the top level, where the session
loader finds them, and get the objects from which `tf.saved_model.load` makes its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.edit.assemble import assemble
from tfthaw.edit.graph_nodes import declare_variable, free_name, make_constant, make_node
from tfthaw.edit.saver import add_saver
from tfthaw.errors import InputError
from tfthaw.formats.attrs import FunctionRef, from_python
from tfthaw.formats.ckpt.objects import ATTRIBUTES, VARIABLE_VALUE
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY
from tfthaw.formats.meta_graphs import ancestors, node_name, tensor_name
from tfthaw.formats.shapes import from_shape, to_shape
from tfthaw.formats.tensors import as_strings
from tfthaw.graph.assets import asset_file_defs
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.function_defs import Typed, make_function
from tfthaw.graph.importer import Importer
from tfthaw.graph.op_signatures import standard_signature
from tfthaw.graph.restore_op import Restored, RestoreTargets
from tfthaw.graph.signatures import INIT_OP_SIGNATURE
from tfthaw.graph.variables import Variable
from tfthaw.proto import (
    MetaGraphDef,
    NodeDef,
    SavedObject,
    SignatureDef,
    StructuredValue,
    TensorInfo,
    TrackableObjectGraph,
)
from tfthaw.proto.methods import copy


def save_built_model(model: BoundModel, target: Path, *, overwrite: bool, text: bool) -> Path:
    model.file.require_whole()
    if not model.signatures:
        raise InputError(f"{model.path} has no signature, so a SavedModel of it would compute nothing.")
    form, importer = _Form(model), Importer(model.meta_graph, lambda op: None)
    for name, variable in model.variable_by_node.items():
        form.add_variable(name, variable)
    for asset in asset_file_defs(model.meta_graph):
        form.add_asset(asset.filename, node_name(asset.tensor_info.name))
    for name, node in form.source.items():
        if name not in form.objects and _makes_resource(node):
            form.add_resource(node)
    for name, signature in sorted(model.meta_graph.signature_def.items()):
        form.add_signature(name, _typed(signature, importer))
    assets = {name: data for name, data in model.new_assets.items() if data is not None}
    return assemble(target, *form.finish(), assets, overwrite=overwrite, text=text)


def _typed(signature: SignatureDef, importer: Importer) -> SignatureDef:
    """TensorFlow.js may give a tensor's name alone."""
    typed = copy(signature)
    for info in (*typed.inputs.values(), *typed.outputs.values()):
        if not info.dtype:
            dtype, shape = importer.tensor_type(info.name)
            info.MergeFrom(TensorInfo(dtype=dtype.number, tensor_shape=from_shape(shape)))
    return typed


def _makes_resource(node: NodeDef) -> bool:
    signature = standard_signature(node.op)
    return signature is not None and [a.dtype for a in signature.outputs] == [dtypes.resource]


class _Form:
    def __init__(self, model: BoundModel) -> None:
        original = model.meta_graph
        self.source = {node.name: node for node in original.graph_def.node}
        self.objects: dict[str, int] = {}  # by the name of the node that each stands for
        self._init_ops = model.init_ops
        self._meta_graph = MetaGraphDef(meta_info_def=original.meta_info_def)
        self._graph, self._saved = self._meta_graph.graph_def, self._meta_graph.object_graph_def
        self._graph.versions.CopyFrom(original.graph_def.versions)
        self._graph.library.CopyFrom(original.graph_def.library)
        self._taken = {name.partition("/")[0] for name in self.source}
        self._passed: dict[str, tuple[str, DType]] = {}  # what a call gives in place of each object's node
        self._setup: list[str] = []
        self._variables: dict[str, tuple[Variable, str]] = {}  # with the checkpoint key, by node
        self._add_object(None, "", **_container("_generic_user_object"))
        lists = ("variables", "trainable_variables", "assets", "resources")
        self._lists = {
            name: self._add_object(0, name, **_container("trackable_list_wrapper")) for name in lists
        }
        self._signatures = self._add_object(0, "signatures", **_container("signature_map"))

    def add_variable(self, name: str, variable: Variable) -> None:
        dtype, shape = variable.dtype, variable.shape
        saved = {"dtype": dtype.number, "shape": from_shape(shape), "trainable": variable.trainable}
        key = f"variables/{len(self._variables)}{ATTRIBUTES}{VARIABLE_VALUE}"
        self._variables[name] = variable, key
        self._capture("variables", name, name, dtypes.resource, variable={**saved, "name": variable.name})
        self._graph.node.extend([self.source[name], *declare_variable(self._meta_graph, name, variable, ())])
        if variable.trainable:
            trainable = self._saved.nodes[self._lists["trainable_variables"]].children
            trainable.add(node_id=self.objects[name], local_name=str(len(trainable)))

    def add_asset(self, filename: str, name: str) -> None:
        """Loaders feed an asset's path to the init op alone, so a variable keeps it for the signatures."""
        string = dtypes.string
        self._graph.node.append(make_constant(name, as_strings(filename), string))
        holder = self._add_node("asset_path", "VarHandleOp", [], dtype=string, shape=(), shared_name=name)
        store = self._add_node("store_path", "AssignVariableOp", [holder, name], dtype=string)
        path = self._add_node("read_path", "ReadVariableOp", [holder], dtype=string)
        self._setup.append(store)
        self._capture(
            "assets", name, path, string, asset={"asset_file_def_index": len(self._meta_graph.asset_file_def)}
        )
        self._meta_graph.asset_file_def.add(filename=filename, tensor_info={"name": f"{name}:0"})

    def add_resource(self, node: NodeDef) -> None:
        needed = ancestors(self.source, [node.name])
        create = self._function("create", [], [(node.name, dtypes.resource)], [], needed)
        self._graph.node.extend(
            item for item in needed.values() if item.name == node.name or item.name not in self._present()
        )
        self._capture("resources", node.name, node.name, dtypes.resource, resource={})
        self._expose(
            self.objects[node.name],
            "_create_resource",
            create,
            {},
            _spec("", dtypes.resource.number, from_shape(())),
        )
        ours = [name for name in self._init_ops if node.name in ancestors(self.source, [name])]
        initialize = self._function("initialize", [], [], ours, self._between(ours))
        self._expose(self.objects[node.name], "_initialize", initialize, {}, StructuredValue(none_value={}))
        self._setup.append(self._call("initialize", initialize, [], [], is_init=True))

    def add_signature(self, name: str, signature: SignatureDef) -> None:
        inputs, outputs = dict(sorted(signature.inputs.items())), dict(sorted(signature.outputs.items()))
        arguments, results = (
            [(tensor_name(info.name), dtypes.from_number(info.dtype)) for info in side.values()]
            for side in (inputs, outputs)
        )
        nodes = self._between([tensor for tensor, _ in results], [tensor for tensor, _ in arguments])
        function = self._function("signature", arguments, results, [], nodes)
        specs = (
            {k: _spec(k, i.dtype, i.tensor_shape) for k, i in side.items()} for side in (inputs, outputs)
        )
        self._expose(
            self._signatures, name, function, next(specs), StructuredValue(dict_value={"fields": next(specs)})
        )
        saved = self._meta_graph.signature_def[name]
        saved.CopyFrom(signature)
        for (key, info), (tensor, dtype) in zip(inputs.items(), arguments, strict=True):
            shape = to_shape(info.tensor_shape)
            saved.inputs[key].name = (
                self._add_node(f"input_{node_name(tensor)}", "Placeholder", [], dtype=dtype, shape=shape)
                + ":0"
            )
        call = self._call(
            "call",
            function,
            [(saved.inputs[key].name, dtype) for key, (_, dtype) in zip(inputs, arguments, strict=True)],
            results,
        )
        shapes = [to_shape(info.tensor_shape) for info in outputs.values()]
        self._graph.node[-1].attr["_output_shapes"].CopyFrom(from_python(shapes))
        for position, key in enumerate(outputs):
            saved.outputs[key].name = f"{call}:{position}"

    def finish(self) -> tuple[MetaGraphDef, dict[str, object]]:
        meta_graph = self._meta_graph
        init = self._add_node("init", "NoOp", [f"^{name}" for name in self._setup])
        meta_graph.signature_def[INIT_OP_SIGNATURE].outputs[INIT_OP_SIGNATURE].CopyFrom(TensorInfo(name=init))
        objects = TrackableObjectGraph(nodes=[{"children": node.children} for node in self._saved.nodes])
        for name, (variable, key) in self._variables.items():
            attributes = objects.nodes[self.objects[name]].attributes
            attributes.add(name=VARIABLE_VALUE, full_name=variable.name, checkpoint_key=key)
        variables = {key: variable for variable, key in self._variables.values()}
        prefix = self._add_node("saver_filename", "Placeholder", [], dtype=dtypes.string, shape=())
        meta_graph.saver_def.filename_tensor_name = f"{prefix}:0"
        targets = RestoreTargets({name: Restored(key) for name, (_, key) in self._variables.items()})
        stored = objects.SerializeToString()
        add_saver(
            meta_graph,
            targets,
            lambda key: variables[key].dtype if key in variables else dtypes.string,
            stored,
        )
        return meta_graph, {key: variable.view() for key, variable in variables.items()} | {
            OBJECT_GRAPH_KEY: stored
        }

    def _present(self) -> set[str]:
        return {node.name for node in self._graph.node}

    def _add_node(self, name: str, op: str, inputs: list[str], **attrs: object) -> str:
        self._taken.add(name := free_name(name.replace("/", "_"), self._taken))
        self._graph.node.append(make_node(name, op, inputs, **attrs))
        return name

    def _add_object(self, parent: int | None, name: str, **kind: Any) -> int:
        nodes = self._saved.nodes
        if parent is not None:
            nodes[parent].children.add(node_id=len(nodes), local_name=name)
        nodes.append(SavedObject(**kind))
        return len(nodes) - 1

    def _capture(self, group: str, node: str, passed: str, dtype: DType, **kind: Any) -> None:
        """Make an object of a node. Functions take it after their own arguments."""
        parent = self._lists[group]
        self.objects[node] = self._add_object(parent, str(len(self._saved.nodes[parent].children)), **kind)
        self._passed[node] = passed, dtype

    def _between(self, ends: Sequence[str], fed: Sequence[str] = ()) -> dict[str, NodeDef]:
        """What `ends` need. Objects and fed tensors come as nodes without inputs."""
        edges = {name: NodeDef(name=name) for name in (*self.objects, *map(node_name, fed))}
        found = ancestors(self.source | edges, ends)
        return {name: found[name] for name in self.source if name in found}

    def _function(
        self, name: str, arguments: Typed, results: Typed, effects: list[str], nodes: Mapping[str, NodeDef]
    ) -> str:
        library = self._graph.library.function
        name = free_name(f"__{name}_{len(library)}", {function.signature.name for function in library})
        captured = [node for node in nodes if node in self.objects]
        arguments = [*arguments, *((node, self._passed[node][1]) for node in captured)]
        library.append(make_function(name, [n for n in nodes.values() if n.op], arguments, results, effects))
        self._saved.concrete_functions[name].bound_inputs.extend(self.objects[node] for node in captured)
        return name

    def _call(self, name: str, function: str, given: Typed, results: Typed, is_init: bool = False) -> str:
        passed = {
            number: (node if is_init else self._passed[node][0], self._passed[node][1])
            for node, number in self.objects.items()
        }
        arguments = [
            *given,
            *(passed[number] for number in self._saved.concrete_functions[function].bound_inputs),
        ]
        edges = [tensor for tensor, _ in arguments]
        types = {"Tin": [dtype for _, dtype in arguments], "Tout": [dtype for _, dtype in results]}
        return self._add_node(name, "StatefulPartitionedCall", edges, f=FunctionRef(function), **types)

    def _expose(
        self,
        parent: int,
        name: str,
        function: str,
        inputs: dict[str, StructuredValue],
        outputs: StructuredValue,
    ) -> None:
        concrete = self._saved.concrete_functions[function]
        positional, by_keyword = (
            StructuredValue(tuple_value={}),
            StructuredValue(dict_value={"fields": inputs}),
        )
        concrete.canonicalized_input_signature.tuple_value.values.extend([positional, by_keyword])
        concrete.output_signature.CopyFrom(outputs)
        bare = {"concrete_function_name": function, "argument_keywords": list(inputs)}
        self._add_object(
            parent,
            name,
            bare_concrete_function={**bare, "allowed_positional_arguments": int(len(inputs) == 1)},
        )


def _container(identifier: str) -> dict[str, Any]:
    return {"user_object": {"identifier": identifier, "version": {"producer": 1, "min_consumer": 1}}}


def _spec(name: str, dtype: int, shape: Any) -> StructuredValue:
    return StructuredValue(tensor_spec_value={"name": name, "dtype": dtype, "shape": shape})
