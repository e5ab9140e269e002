"""Ties a graph's variable nodes, its saved objects and its checkpoint keys together.

Names do not tell which belongs to which. The restore op does, as for TensorFlow's session loader; where it
leaves a variable out, the object graph does, as for `tf.saved_model.load`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property

from tfthaw import dtypes
from tfthaw.errors import FormatError
from tfthaw.formats.ckpt.objects import ATTRIBUTES, VARIABLE_VALUE, read_object_graph
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY
from tfthaw.formats.meta_graphs import node_name, variable_defs
from tfthaw.formats.tensors import to_shape
from tfthaw.graph.control_ops import CALL_OPS
from tfthaw.graph.restore_op import Restored, RestoreTargets, trace_restore_op
from tfthaw.graph.saved_values import SavedValues
from tfthaw.graph.variables import Part, PartitionedVariable, Revision, Variable, Variables
from tfthaw.graph.walks import called_function
from tfthaw.proto import MetaGraphDef, NodeDef, SavedVariable, VariableDef

VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
# The shared name that asks TensorFlow for a variable that is shared with no other.
ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"


class VariableBinding:
    """The variables of one meta graph, by node, by saved object and by name."""

    def __init__(self, meta_graph: MetaGraphDef, saved: SavedValues, revision: Revision) -> None:
        self._meta_graph, self._saved, self._revision = meta_graph, saved, revision
        self._nodes: dict[str, NodeDef] = {}
        self._handles: dict[str, NodeDef] = {}
        self._calls: list[NodeDef] = []
        self._sort_nodes()
        self.restored = self._restore_targets()
        self.by_node = self._bind_nodes()
        self.by_object: dict[int, Variable] = {}
        if meta_graph.object_graph_def.nodes:
            self._bind_objects()
        else:
            self._mark_trainable()

    @cached_property
    def by_name(self) -> Variables:
        # A TF2 graph also has variables of its own, which hold the paths of assets.
        has_objects = bool(self._meta_graph.object_graph_def.nodes)
        nodes = [variable for variable in self.by_node.values() if variable.keys or not has_objects]
        variables = self._joined(list(dict.fromkeys([*self.by_object.values(), *nodes])))
        uses, taken = Counter(variable.name for variable in variables), set[str]()
        for number, variable in enumerate(variables):
            if variable.keys and (uses[variable.name] > 1 or not variable.name):
                variable.name = variable.keys[0].removesuffix(ATTRIBUTES + VARIABLE_VALUE)
            while variable.name in taken:
                variable.name += f"_{number}"
            taken.add(variable.name)
        return Variables(variables)

    def adopt(self, earlier: VariableBinding) -> None:
        """Use the variables of an earlier version of the graph, with their values, where they still fit."""

        def identity(variable: Variable) -> tuple[object, ...]:
            return variable.keys or variable.name, variable.dtype, variable.shape, repr(variable.part)

        known = {identity(v): v for v in (*earlier.by_node.values(), *earlier.by_object.values())}
        self.by_node = {name: known.get(identity(v), v) for name, v in self.by_node.items()}
        self.by_object = {number: known.get(identity(v), v) for number, v in self.by_object.items()}

    def _sort_nodes(self) -> None:
        for node in self._meta_graph.graph_def.node:
            name, op = node.name, node.op
            self._nodes[name] = node
            if op in VARIABLE_OPS:
                self._handles[name] = node
            elif op in CALL_OPS:
                self._calls.append(node)

    def _restore_targets(self) -> RestoreTargets:
        meta_graph = self._meta_graph
        if restore_op := meta_graph.saver_def.restore_op_name:
            return trace_restore_op(meta_graph.graph_def, self._nodes, restore_op)
        if meta_graph.object_graph_def.nodes or not self._handles:
            return RestoreTargets()
        # TensorFlow makes a default saver, which goes by name.
        listed = variable_defs(meta_graph, "variables")
        if not listed and "save/restore_all" in self._nodes:
            return trace_restore_op(meta_graph.graph_def, self._nodes, "save/restore_all")
        if not listed:
            listed = [VariableDef(variable_name=name) for name in self._handles if name in self._saved]
        return RestoreTargets({node_name(item.variable_name): _restored_by_name(item) for item in listed})

    def _bind_nodes(self) -> dict[str, Variable]:
        by_node: dict[str, Variable] = {}
        shared: dict[tuple[object, ...], Variable] = {}
        for name, node in self._handles.items():
            attrs, is_resource = node.attr, node.op == "VarHandleOp"
            shared_name = _text_attr(node, "shared_name")
            identity = (is_resource, _text_attr(node, "container"), shared_name or name.encode())
            variable = None if shared_name == ANONYMOUS else shared.get(identity)
            source = self.restored.variables.get(name)
            if variable is None or (source and variable.keys and variable.keys[0] != source.key):
                if "dtype" not in attrs:
                    raise FormatError(f"The variable {name!r} has no dtype. Export the model again.")
                shape = to_shape(attrs["shape"].shape) if "shape" in attrs else None
                variable = Variable(name, dtypes.from_number(attrs["dtype"].type), shape, self._revision)
                variable.is_resource, variable.saved = is_resource, self._saved
                shared.setdefault(identity, variable)
            if source:
                variable.keys, variable.reshapes = (source.key,), source.reshaped
                variable.part = _parse_part(source) if source.slice_spec else None
                self._settle_old_shape(variable, node)
            by_node[name] = variable
        return by_node

    def _settle_old_shape(self, variable: Variable, node: NodeDef) -> None:
        """The first `Variable` op wrote an unknown shape as it wrote a scalar's."""
        if node.op == "Variable" and variable.shape == () and not variable.part:
            checkpoint = self._saved.checkpoint
            if checkpoint is not None and variable.keys[0] in checkpoint:
                variable.shape = tuple(checkpoint.info(variable.keys[0]).shape)

    def _mark_trainable(self) -> None:
        for item in variable_defs(self._meta_graph, "trainable_variables"):
            if variable := self.by_node.get(node_name(item.variable_name)):
                variable.trainable = True

    def _bind_objects(self) -> None:
        nodes = self._meta_graph.object_graph_def.nodes
        objects = {number: node.variable for number, node in enumerate(nodes) if node.HasField("variable")}
        keys = self._object_keys() if objects else {}
        restored = {v.keys[0]: v for v in self.by_node.values() if v.keys and not v.part}
        captured = self._captured_nodes(objects)
        in_use = set(captured.values())
        merged: dict[Variable, Variable] = {}
        for number, saved in objects.items():
            key = keys.get(number)
            variable = captured.get(number) or restored.get(key or "") or self._from_object(saved)
            self.by_object[number] = variable
            if key is not None and key not in variable.keys:
                # Keras 3 stores a weight that the functions capture, and may store a copy for the restore op.
                variable.keys += (key,)
                if key in restored and restored[key] not in in_use:
                    merged[restored[key]] = variable
        self.by_node = {name: merged.get(variable, variable) for name, variable in self.by_node.items()}
        for number, saved in reversed(objects.items()):
            variable = self.by_object[number]
            variable.name = saved.name.removesuffix(":0") or variable.name
            variable.trainable |= saved.trainable

    def _from_object(self, saved: SavedVariable) -> Variable:
        variable = Variable(
            saved.name, dtypes.from_number(saved.dtype), to_shape(saved.shape), self._revision
        )
        variable.saved = self._saved
        return variable

    def _object_keys(self) -> dict[int, str]:
        """Object i of the meta graph is object i of the checkpoint, which knows its key."""
        checkpoint = self._saved.checkpoint
        if checkpoint is None or OBJECT_GRAPH_KEY not in checkpoint:
            return {}
        return {
            number: attribute.checkpoint_key
            for number, node in enumerate(read_object_graph(checkpoint).nodes)
            for attribute in node.attributes
            if attribute.name == VARIABLE_VALUE
        }

    def _captured_nodes(self, objects: Mapping[int, SavedVariable]) -> dict[int, Variable]:
        """After its own arguments, a call passes the nodes of the objects that its function captures."""
        functions = self._meta_graph.object_graph_def.concrete_functions
        captured: dict[int, Variable] = {}
        for call in self._calls:
            if (name := called_function(call)) in functions:
                inputs = [tensor for tensor in call.input if not tensor.startswith("^")]
                for number, tensor in zip(functions[name].bound_inputs[::-1], inputs[::-1], strict=False):
                    if number in objects and (variable := self.by_node.get(node_name(tensor))):
                        captured.setdefault(number, variable)
        return captured

    def _joined(self, variables: list[Variable]) -> list[Variable]:
        """The same variables, with the parts of each partitioned one replaced by the whole."""
        parts: defaultdict[str, list[tuple[Part, Variable]]] = defaultdict(list)
        for variable in variables:
            if variable.part:
                parts[variable.keys[0]].append((variable.part, variable))
        wholes = {key: PartitionedVariable(group, self._revision) for key, group in parts.items()}
        return list(dict.fromkeys(wholes[v.keys[0]] if v.part else v for v in variables))


def _text_attr(node: NodeDef, name: str) -> bytes:
    return node.attr[name].s if name in node.attr else b""


def _restored_by_name(item: VariableDef) -> Restored:
    info = item.save_slice_info_def
    if not info.full_name:
        return Restored(node_name(item.variable_name))
    extents = ":".join(
        f"{start},{size}" for start, size in zip(info.var_offset, info.var_shape, strict=False)
    )
    return Restored(info.full_name, " ".join([*map(str, info.full_shape), extents]))


def _parse_part(source: Restored) -> Part:
    """`5 3 3,2:-` is rows 3 and 4 of a tensor of the shape [5, 3]."""
    try:
        *sizes, extents = source.slice_spec.split()
        full_shape, slices = tuple(map(int, sizes)), []
        for size, extent in zip(full_shape, extents.split(":"), strict=True):
            start, length = (0, size) if extent == "-" else map(int, extent.split(","))
            if not 0 <= start <= start + length <= size:
                raise ValueError
            slices.append(slice(start, start + length))
    except ValueError:
        raise FormatError(
            f"The restore op asks for {source.slice_spec!r} of {source.key!r}, which is not a slice. "
            "Export the model again."
        ) from None
    return Part(full_shape, tuple(slices))
