"""From a GraphDef and its functions to graphs that hold only what the outputs need."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from tfthaw.dtypes import DType
from tfthaw.errors import FormatError, NotFoundError, TfthawError, UnsupportedError
from tfthaw.formats.attrs import FunctionRef, to_python
from tfthaw.formats.meta_graphs import node_name
from tfthaw.formats.shapes import Shape
from tfthaw.graph.branches import structure_branches
from tfthaw.graph.frames import forward_dependencies, structure_frames
from tfthaw.graph.library import Library
from tfthaw.graph.nodes import ARGUMENT, CALL, CALLS, Graph, Node, Port, in_order
from tfthaw.graph.op_signatures import OpSignature, output_index, standard_signature
from tfthaw.graph.replicas import copy_for_replicas
from tfthaw.proto import FunctionDef, MetaGraphDef, NodeDef

MAX_CALL_NAME = 4096  # characters, for a call whose inner tensors are fed or fetched
SEEDING_OP = "StatelessRandomGetKeyCounter"
PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")


def split_tensor_name(name: str) -> tuple[str, int]:
    index = output_index(name)
    return (name, 0) if index is None else (name.partition(":")[0], index)


class Importer:
    """Decodes the nodes and functions of one meta graph as they are asked for."""

    def __init__(
        self, meta_graph: MetaGraphDef, custom_signature: Callable[[str], OpSignature | None]
    ) -> None:
        self._meta_graph, self._library = meta_graph, Library(meta_graph)
        self.function_defs = self._library.functions
        self._custom_signature = custom_signature
        self._functions: dict[str, Graph] = {}

    @cached_property
    def node_defs(self) -> dict[str, NodeDef]:
        return _by_name(self._meta_graph.graph_def.node)

    def graph(self, inputs: Sequence[str], outputs: Sequence[str], targets: Sequence[str] = ()) -> Graph:
        """The nodes that compute the tensors `outputs` and run `targets` when `inputs` are fed."""
        fed = {split_tensor_name(name): Node(name, ARGUMENT) for name in inputs}
        scope = _Scope(self, self.node_defs)
        for (name, _), argument in fed.items():
            if name in self.node_defs and self.node_defs[name].op in PLACEHOLDERS:
                scope.nodes[name] = argument  # a control edge to it must not ask for its value again

        def port(name: str) -> Port:
            node, output = key = split_tensor_name(name)
            return Port(fed[key], 0) if key in fed else Port(scope.node(node), output)

        arguments = [fed[split_tensor_name(name)] for name in inputs]
        roots = [scope.node(split_tensor_name(name)[0]) for name in targets]
        return scope.complete(Graph(arguments, [port(name) for name in outputs], roots), port)

    def function(self, name: str) -> Graph:
        if name not in self._functions:
            if name not in self.function_defs:
                raise FormatError(f"the graph calls the function '{name}', which it does not hold")
            self._functions[name] = self._import_function(self.function_defs[name])
        return self._functions[name]

    def _import_function(self, function: FunctionDef) -> Graph:
        scope = _Scope(self, _by_name(function.node_def))
        arguments = {arg.name: Node(arg.name, ARGUMENT) for arg in function.signature.input_arg}
        scope.nodes.update(arguments)

        def port(text: str) -> Port:
            node = scope.node(node_name(text))
            # Nothing is known of a custom op's outputs, but it cannot run either.
            index = output_index(text, node.signature, node.attrs) if node.signature else 0
            if index is None or (node.signature and text.count(":") != 2):
                raise FormatError(f"{node.op} node '{node.name}' has no output '{text.partition(':')[2]}'")
            return Port(node, index)

        missing = [arg.name for arg in function.signature.output_arg if arg.name not in function.ret]
        if missing:
            raise FormatError(f"function '{function.signature.name}' does not return '{missing[0]}'")
        outputs = [port(function.ret[arg.name]) for arg in function.signature.output_arg]
        # TensorFlow runs a function's stateful nodes whether or not anything waits for them.
        stateful = [name for name, node_def in scope.node_defs.items() if self._is_stateful(node_def.op)]
        # Even where no draw is used, these show which variables are random seeds.
        seeding = [name for name, node_def in scope.node_defs.items() if node_def.op == SEEDING_OP]
        targets = [scope.node(name) for name in (*sorted(function.control_ret.values()), *stateful, *seeding)]
        return scope.complete(Graph(list(arguments.values()), outputs, targets), port)

    def _is_stateful(self, op: str) -> bool:
        signature = self.signature(op)
        return signature is not None and signature.is_stateful

    def signature(self, op: str) -> OpSignature | None:
        is_known = standard_signature(op) or op in self.function_defs
        return (None if is_known else self._custom_signature(op)) or self._library.signature(op)

    def decode(self, node_def: NodeDef) -> Node:
        """The node without its edges."""
        op, stored = node_def.op, node_def.attr
        if "." in op:
            raise FormatError(f"node '{node_def.name}' has an op with the invalid name '{op}'")
        signature = self.signature(op)
        attrs: dict[str, Any] = dict(signature.defaults) if signature else {}
        try:
            for key in stored:
                if not key.startswith("_"):
                    attrs[key] = value = to_python(stored[key])
                    if signature:
                        signature.check_attr(key, value)
        except TfthawError as error:
            raise type(error)(f"{op} node '{node_def.name}': {error}") from error
        if op == "Placeholder" and attrs["shape"] == () and self._library.predates_scalar_placeholders:
            attrs["shape"] = None
        if standard_signature(op) is None and op in self.function_defs:
            op, attrs = CALL, {"f": FunctionRef(op, attrs)}  # old graphs name the function as the op
        return Node(node_def.name, op, attrs=attrs, signature=signature)

    def _node_def(self, tensor: str) -> NodeDef:
        """Inside a function, a node is named after the calls that lead to it: `call/inner_call/node`."""
        node_defs, name = self.node_defs, split_tensor_name(tensor)[0]
        while name not in node_defs:
            call = self._call_around(name, node_defs)
            if call is None:
                raise NotFoundError(
                    f"the graph has no tensor '{tensor}'. `tfthaw show` lists likely inputs and outputs"
                )
            node_defs = _by_name(self.function_defs[call.attrs["f"].name].node_def)
            name = name.removeprefix(f"{call.name}/")
        return node_defs[name]

    def has_node(self, tensor: str) -> bool:
        try:
            self._node_def(tensor)
        except NotFoundError:
            return False
        return True

    def _call_around(self, name: str, node_defs: Mapping[str, NodeDef]) -> Node | None:
        head = name[:MAX_CALL_NAME]  # trying every prefix of a vast name would take quadratic time
        prefixes = (head[:position] for position, character in enumerate(head) if character == "/")
        nodes = (self.decode(node_defs[prefix]) for prefix in prefixes if prefix in node_defs)
        calls = (node for node in nodes if node.op in CALLS and isinstance(node.attrs.get("f"), FunctionRef))
        return next((call for call in calls if call.attrs["f"].name in self.function_defs), None)

    def outer_call(self, tensor: str) -> str | None:
        """For a tensor inside a function, the top-level node that calls it."""
        name, _ = split_tensor_name(tensor)
        call = None if name in self.node_defs else self._call_around(name, self.node_defs)
        return call.name if call else None

    def has_outputs(self, name: str) -> bool:
        node = self.decode(self._node_def(name))
        return node.signature is None or bool(node.signature.output_dtypes(node.attrs))

    def tensor_type(self, name: str) -> tuple[DType, Shape]:
        """The dtype of a tensor, and as much of its shape as the graph states."""
        node_def, (_, output) = self._node_def(name), split_tensor_name(name)
        node = self.decode(node_def)
        if node.signature is None:
            raise UnsupportedError(f"the dtype of '{name}' is unknown, because {node.op} is a custom op")
        output_dtypes = node.signature.output_dtypes(node.attrs)
        if output >= len(output_dtypes):
            raise NotFoundError(f"there is no tensor '{name}': its node has {len(output_dtypes)} outputs")
        shapes = to_python(node_def.attr["_output_shapes"]) if "_output_shapes" in node_def.attr else []
        shape = shapes[output] if isinstance(shapes, list) and output < len(shapes) else None
        if node.op == "Const":
            shape = getattr(node.attrs.get("value"), "shape", None)
        elif node.op in PLACEHOLDERS and node.attrs.get("shape") is not None:
            shape = node.attrs["shape"]
        return output_dtypes[output], shape if isinstance(shape, tuple) else None


class _Scope:
    """The nodes of one graph or function, decoded when an edge first leads to them."""

    def __init__(self, importer: Importer, node_defs: Mapping[str, NodeDef]) -> None:
        self.node_defs = node_defs
        self.nodes: dict[str, Node] = {}
        self._importer = importer
        self._unwired: list[Node] = []

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            if name not in self.node_defs:
                raise NotFoundError(f"the graph has no node '{name}'")
            self.nodes[name] = self._importer.decode(self.node_defs[name])
            self._unwired.append(self.nodes[name])
        return self.nodes[name]

    def complete(self, graph: Graph, port: Callable[[str], Port]) -> Graph:
        while self._unwired:
            node = self._unwired.pop()
            for name in self.node_defs[node.name].input:
                if name.startswith("^"):
                    node.controls.append(self.node(name[1:]))
                else:
                    node.inputs.append(port(name))
        # Where edges leave the order open, reads and writes keep the order in which they were written.
        as_written = [self.nodes[name] for name in self.node_defs if name in self.nodes]
        as_written += copy_for_replicas(as_written, self.node_defs)
        graph.nodes = [node for node in in_order(as_written, forward_dependencies) if node.op != ARGUMENT]
        structure_frames(graph)
        structure_branches(graph)
        return graph


def _by_name(node_defs: Iterable[NodeDef]) -> dict[str, NodeDef]:
    found: dict[str, NodeDef] = {}
    for node_def in node_defs:
        if found.setdefault(node_def.name, node_def) is not node_def:
            raise FormatError(f"the graph has two nodes named '{node_def.name}'")
    return found
