"""The part of a graph between some inputs and outputs, with its calls inlined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from tfthaw import dtypes
from tfthaw.edit.graph_nodes import free_name, make_node, rename_nodes
from tfthaw.edit.inline import inline_calls
from tfthaw.edit.report import Report
from tfthaw.edit.saved_objects import keep_only
from tfthaw.errors import FormatError, InputError, NotFoundError, UnsupportedError, naming_the_model
from tfthaw.formats.meta_graphs import ancestors, node_name, spelled_as_node, tensor_name
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.control_ops import NEXT_ITERATIONS
from tfthaw.graph.importer import PLACEHOLDERS, Importer
from tfthaw.graph.library import Library
from tfthaw.graph.naming.default_choice import only_output
from tfthaw.graph.naming.tensor_names import Ends, Specs, find_ends
from tfthaw.graph.op_signatures import output_index
from tfthaw.graph.signatures import TensorSpec
from tfthaw.graph.walks import function_names, reachable
from tfthaw.proto import FunctionDef, GraphDef, NodeDef
from tfthaw.wording import quoted

WRITING_OPS = ("Assign", "ResourceScatter", "ResourceApply", "ResourceSparseApply", "RngReadAndSkip")
_UPDATING_OPS = (*WRITING_OPS, "LookupTableInsert", "LookupTableRemove")
_IDLE_OPS = ("NoOp", "Const", "Identity", "IdentityN", *PLACEHOLDERS)


def chosen_ends(
    model: BoundModel, signature: str | None, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> Ends:
    if not (signature or outputs or model.signatures):
        outputs = [only_output(model)]
    with naming_the_model(model.path):
        importer = Importer(model.meta_graph, lambda op: None)
        ends = find_ends(model, importer, signature, inputs or None, outputs or None, keys_for_tensors=True)
    if not ends.outputs:
        raise InputError("That signature has no outputs, so there is nothing to convert. Choose another.")
    return ends


class Cut:
    """It works on the model's own messages, and leaves them changed.

    `inputs` and `outputs` have tensors of `nodes`, which also holds all that the init ops need.
    """

    def __init__(self, model: BoundModel, ends: Ends, report: Report) -> None:
        self.model, self.library = model, Library(model.meta_graph)
        self._importer = Importer(model.meta_graph, lambda op: None)
        self.signature, self.outputs = ends.signature, dict(ends.outputs)
        stored = model.signatures.get(ends.signature or "")
        self.is_whole = stored is not None and (stored.inputs, stored.outputs) == (ends.inputs, ends.outputs)
        self.nodes = dict(self._importer.node_defs)
        self.init_ops = model.init_ops
        self._asset_nodes = {node_name(asset.tensor) for asset in model.assets}
        _ = model.variable_by_node  # it is read from the graph as it was
        feeds = tensors_of(ends.inputs or {})
        updates = self._open_calls([*feeds, *self.fetches])
        stand_ins = _cut_at_feeds(self.nodes, feeds, self.fetches, self.library)
        self.inputs = {
            key: replace(spec, names=tuple(stand_ins.get(tensor_name(name), name) for name in spec.names))
            for key, spec in (ends.inputs or {}).items()
        }
        kept = [*self.fetches, *self.feeds, *self.init_ops, *model.restored_tables, *updates]
        self.nodes = ancestors(self.nodes, kept)
        inline_calls(self.nodes, self.library)
        self._keep_updates(updates)
        if ends.inputs is None:
            self.inputs = {
                f"{name}:0": TensorSpec(None, None, "dense", (f"{name}:0",)) for name in self.unfed()
            }
        elif not self.is_whole:
            self._drop_idle_waits()
        if self.signature and (others := [name for name in model.signatures if name != self.signature]):
            report.notes.append(f"The target holds one signature. Left out: {quoted(others)}.")

    @property
    def feeds(self) -> list[str]:
        return tensors_of(self.inputs)

    @property
    def fetches(self) -> list[str]:
        return tensors_of(self.outputs)

    def unfed(self) -> list[str]:
        """The placeholders that the outputs need, and that are no inputs."""
        return self._unfed_among(ancestors(self.nodes, self.fetches))

    def _unfed_among(self, nodes: Mapping[str, NodeDef]) -> list[str]:
        fed = {*map(node_name, self.feeds), *self._asset_nodes}
        return sorted(name for name, node in nodes.items() if node.op in PLACEHOLDERS[:2] and name not in fed)

    def _open_calls(self, tensors: Sequence[str]) -> list[str]:
        """Bring tensors inside functions to the top level. Returns the updates that those calls make."""
        calls = {call for tensor in tensors if (call := self._importer.outer_call(tensor))}
        opened = ancestors(self.nodes, calls)
        inline_calls(opened, self.library)
        updates = [
            n for n, node in opened.items() if n not in self.nodes and node.op.startswith(_UPDATING_OPS)
        ]
        self.nodes |= opened
        for tensor in tensors:
            if node_name(tensor) not in self.nodes and self._importer.outer_call(tensor):
                raise UnsupportedError(
                    f"{tensor!r} is inside a function that cannot be inlined. Convert to .onnx, or choose "
                    "a tensor outside it."
                )
            if node_name(tensor) not in self.nodes or output_index(tensor) is None:
                raise NotFoundError(
                    f"{self.model.path} has no tensor {tensor!r}. `tfthaw show` lists its names."
                )
        return updates

    def _keep_updates(self, updates: Sequence[str]) -> None:
        """A layer's state still changes with each call, although the call's own results are cut off."""
        read, needed = ancestors(self.nodes, self.fetches, control=False), ancestors(self.nodes, self.fetches)
        waits = [
            f"^{name}"
            for name in updates
            if name not in needed and not read.keys().isdisjoint(map(node_name, self.nodes[name].input[:1]))
        ]
        for key, spec in self.outputs.items() if waits else ():
            self.outputs[key] = replace(
                spec, names=tuple(self.alias(t, f"{t}/done", waits) for t in spec.names)
            )

    def _drop_idle_waits(self) -> None:
        """A call's results wait for all that it reads and checks, also in the part that is cut off."""
        computed, users = (
            ancestors(self.nodes, self.fetches, control=False),
            defaultdict[str, list[str]](list),
        )
        needed = ancestors(self.nodes, self.fetches)
        for name, node in needed.items():
            for tensor in node.input:
                users[node_name(tensor) if tensor[:1] != "^" else tensor].append(name)
        idle = reachable(self._unfed_among(needed), users.get)
        idle |= {name for name, node in needed.items() if node.op == "ReadVariableOp"}
        idle -= {
            n
            for n in idle
            if needed[n].op.startswith(_UPDATING_OPS) and node_name(needed[n].input[0]) in computed
        }
        edges = {f"^{name}" for name in idle - computed.keys()}
        for node in needed.values():
            keep_only(node.input, lambda tensor: tensor not in edges)

    def alias(self, tensor: str, wanted: str, waits: Iterable[str] = ()) -> str:
        """Another tensor with the same value. Its name is as near to `wanted` as the graph allows."""
        name = self._new_name(wanted)
        self.nodes[name] = make_node(name, "Identity", [tensor, *waits], T=self.dtype(tensor))
        return f"{name}:0"

    def rename_input(self, tensor: str, wanted: str) -> str:
        """A new placeholder feeds the old one's users."""
        old, name = node_name(tensor), self._new_name(wanted)
        self.nodes[name] = NodeDef(
            name=name, op=self.nodes[old].op, input=self.nodes[old].input, attr=self.nodes[old].attr
        )
        self.nodes[old] = make_node(old, "Identity", [name], T=self.dtype(tensor))
        return f"{name}:0"

    def _new_name(self, wanted: str) -> str:
        """An inner node that has the name gives it up."""
        name, ends = spelled_as_node(wanted), {*map(node_name, (*self.feeds, *self.fetches)), *self.init_ops}
        if name in self.nodes and self.nodes[name].input and name not in ends:
            rename_nodes(self.nodes, {name: free_name(name, self.nodes)})
        return free_name(name, self.nodes)

    def dtype(self, tensor: str) -> dtypes.DType:
        kinds, index = self.library.output_dtypes(self.nodes[node_name(tensor)]), output_index(tensor) or 0
        if index >= len(kinds):
            raise UnsupportedError(f"The dtype of {tensor!r} is unknown. Choose another tensor.")
        return kinds[index]

    def functions(self, nodes: Mapping[str, NodeDef]) -> dict[str, FunctionDef]:
        """Those that the nodes may run."""
        found: dict[str, FunctionDef] = {}
        pending = list(nodes.values())
        for node in pending:
            for name in function_names(node):
                if name in self.library.functions and name not in found:
                    found[name] = self.library.functions[name]
                    pending += found[name].node_def
        return found

    def resources(self, nodes: Mapping[str, NodeDef], is_wanted: Callable[[NodeDef], bool]) -> set[bytes]:
        """What tells apart the variables, tables and the like that the nodes or their functions make."""
        members = [*nodes.values(), *(n for f in self.functions(nodes).values() for n in f.node_def)]
        return {
            resource_identity(n) for n in members if not n.input and n.op not in _IDLE_OPS and is_wanted(n)
        }

    def initializers(self, resources: Collection[bytes], is_wanted: Callable[[NodeDef], bool]) -> list[str]:
        """The steps of the init ops that touch any of the resources."""
        steps = ancestors(self.nodes, self.init_ops)
        used = {node_name(tensor) for node in steps.values() for tensor in node.input if tensor[:1] != "^"}
        return [
            name
            for name, node in steps.items()
            if (name not in used and node.op not in _IDLE_OPS) or self.library.callee(node)
            if not self.resources(ancestors(steps, [name], control=False), is_wanted).isdisjoint(resources)
        ]

    def fill(self, graph: GraphDef, nodes: dict[str, NodeDef]) -> None:
        """Move the nodes into an empty graph, with the functions that they need."""
        source, functions = self.model.meta_graph.graph_def, self.functions(nodes)
        graph.versions.CopyFrom(source.versions)
        for name in _in_order(nodes):
            graph.node.append(nodes.pop(name))
        if functions:
            graph.library.function.extend(functions.values())
            graph.library.gradient.extend(
                g for g in source.library.gradient if {g.function_name, g.gradient_func} <= functions.keys()
            )
        for node in (
            *graph.node,
            *(node for function in graph.library.function for node in function.node_def),
        ):
            node.device = ""
            node.attr.pop("_class", None)  # it may place a node beside one that is gone

    def refuse_unheld(self, nodes: Mapping[str, NodeDef], target: str) -> None:
        if absent := [t for node in nodes.values() for t in node.input if node_name(t) not in nodes]:
            raise FormatError(
                f"{self.model.path} uses {absent[0]!r}, which it does not have. Export the model again."
            )
        if filled := [name for name in self.model.binding.restored.resources if name in nodes]:
            raise UnsupportedError(
                f"{target} cannot hold what the checkpoint puts into {quoted(filled)}. Convert to .onnx, "
                "or keep the SavedModel."
            )


def tensors_of(specs: Specs) -> list[str]:
    return [name for spec in specs.values() for name in spec.names]


def resource_identity(node: NodeDef) -> bytes:
    return (node.attr["shared_name"].s if "shared_name" in node.attr else b"") or node.name.encode()


def _cut_at_feeds(
    nodes: dict[str, NodeDef], feeds: Sequence[str], fetches: Sequence[str], library: Library
) -> dict[str, str]:
    """Make each fed tensor a placeholder. Returns those that are new, since a node has several outputs."""
    fed = {
        tensor_name(tensor) for tensor in feeds if not nodes[node_name(tensor)].op.startswith("Placeholder")
    }
    needed: set[str] = set()
    pending = list(fetches) if fed else []
    for tensor in pending:
        name = node_name(tensor)
        if tensor[:1] != "^" and tensor_name(tensor) not in fed and name not in needed and name in nodes:
            needed.add(name)
            pending += nodes[name].input
    outputs: dict[str, set[int]] = {}
    for tensor in sorted(fed):
        outputs.setdefault(node_name(tensor), set()).add(output_index(tensor) or 0)
    renamed: dict[str, str] = {}
    placeholders: dict[str, str] = {}
    for name, indices in outputs.items():
        types = library.output_dtypes(nodes[name])[: max(indices) + 1]
        if max(indices) >= len(types):
            raise InputError(f"{name}:{max(indices)} cannot be fed: tfthaw knows no such output of its op.")
        if name not in needed and len(types) == 1:
            nodes[name] = make_node(name, "Placeholder", dtype=types[0], shape=None)
            continue
        stand_ins = {}
        for index in sorted(indices) if name in needed else range(len(types)):
            stand_in = stand_ins[f"{name}:{index}"] = free_name(f"{name}_{index}", nodes)
            nodes[stand_in] = make_node(stand_in, "Placeholder", dtype=types[index], shape=None)
        placeholders |= {old: f"{new}:0" for old, new in stand_ins.items()}
        if name in needed:
            renamed |= stand_ins
        else:
            nodes[name] = make_node(name, "IdentityN", stand_ins.values(), T=types)
    for node in nodes.values() if renamed else ():
        node.input[:] = [renamed.get(tensor_name(tensor), tensor) for tensor in node.input]
    return placeholders


def _in_order(nodes: Mapping[str, NodeDef]) -> list[str]:
    """Each node after its inputs, as the many tools that read a frozen graph in one pass expect."""
    inputs = {
        name: [source for source in map(node_name, node.input) if nodes[source].op not in NEXT_ITERATIONS]
        for name, node in nodes.items()
    }
    try:
        return list(TopologicalSorter(inputs).static_order())
    except CycleError as error:
        raise FormatError(
            f"The graph has a cycle through {error.args[1][0]!r}. Export the model again."
        ) from None
