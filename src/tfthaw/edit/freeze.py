"""A model as one GraphDef: only what its outputs need, with constants for variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from tfthaw import dtypes
from tfthaw.edit.constants import replace_variables
from tfthaw.edit.graph_nodes import free_name, make_constant, make_node
from tfthaw.edit.inline import inline_calls
from tfthaw.edit.report import Report
from tfthaw.edit.saved_objects import keep_only
from tfthaw.errors import FormatError, InputError, LimitError, NotFoundError, UnsupportedError
from tfthaw.formats.meta_graphs import ancestors, node_name, tensor_name
from tfthaw.formats.model_files import MAX_MESSAGE_BYTES
from tfthaw.graph.bound_model import FROZEN_INIT_OP, BoundModel
from tfthaw.graph.choices import signature_name
from tfthaw.graph.control_ops import NEXT_ITERATIONS
from tfthaw.graph.library import Library
from tfthaw.graph.op_signatures import output_index
from tfthaw.graph.restore_op import IMPORT_OPS
from tfthaw.graph.variable_binding import VARIABLE_OPS
from tfthaw.graph.walks import function_names
from tfthaw.proto import FunctionDef, GraphDef, NodeDef
from tfthaw.wording import counted, quoted

_TABLE_OPS = ("HashTable", "MutableHashTable", "MutableDenseHashTable")  # and those that start so
_FILLING_OPS = ("InitializeTable", *IMPORT_OPS)
_WRITING_OPS = ("Assign", "ResourceScatter", "ResourceApply", "ResourceSparseApply", "RngReadAndSkip")


def freeze(
    model: BoundModel,
    report: Report,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> GraphDef:
    """The tensors keep their names. This works on the model's own messages, and leaves them changed."""
    source, library = model.meta_graph.graph_def, Library(model.meta_graph)
    variable_by_node, init_ops = model.variable_by_node, model.init_ops
    nodes = {node.name: node for node in source.node}
    feeds, fetches = _ends(model, signature, inputs, outputs, report)
    for tensor in (*feeds, *fetches):
        if node_name(tensor) not in nodes or output_index(tensor) is None:
            raise NotFoundError(f"{model.path} has no tensor {tensor!r}. `tfthaw show` lists likely ones.")
    _cut_at_feeds(nodes, feeds, fetches, library, report)
    wanted = [*fetches, *(name for name in map(node_name, feeds) if nodes[name].op == "Placeholder")]
    nodes = ancestors(nodes, [*wanted, *init_ops, *model.restored_tables])
    inline_calls(nodes, library)
    _drop_unseen_writes(nodes, fetches, model, report)
    wanted += _fill_tables(nodes, wanted, model, library, report)
    nodes = ancestors(nodes, wanted)
    functions = _reached_functions(nodes, library)
    _refuse_unheld(nodes, functions, model)

    variables = {name: variable_by_node[name] for name, node in nodes.items() if node.op in VARIABLE_OPS}
    model.saved.keeps_values = True
    if (size := sum(variable.view().nbytes for variable in variables.values())) > MAX_MESSAGE_BYTES:
        raise LimitError(
            f"The variables take {size:,} bytes, and a graph file holds 2 GiB. Convert to .onnx."
        )
    model.saved.check_the_rest()
    replace_variables(nodes, functions, library, variables)
    frozen = GraphDef(versions=source.versions)
    for name in _in_order(nodes):
        frozen.node.append(nodes.pop(name))
    if functions:
        frozen.library.function.extend(functions.values())
        frozen.library.gradient.extend(
            g for g in source.library.gradient if {g.function_name, g.gradient_func} <= functions.keys()
        )
    for node in (*frozen.node, *(node for function in frozen.library.function for node in function.node_def)):
        node.device = ""
        node.attr.pop("_class", None)  # it may place a node beside one that is gone
    report.changes.append(
        f"froze {counted(len(variables), 'variable')} into a graph of {counted(len(frozen.node), 'node')}"
    )
    return frozen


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


def _ends(
    model: BoundModel,
    name: str | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    report: Report,
) -> tuple[list[str], list[str]]:
    """The tensors to feed and to fetch."""
    if outputs:
        if name:
            raise InputError("Give a signature or outputs, not both.")
        return list(inputs or ()), list(outputs)
    signature = model.signatures[signature_name(model, name)]
    for role, specs in (("input", signature.inputs), ("output", signature.outputs)):
        report.changes += [f"{role} {key} is {', '.join(spec.names)}" for key, spec in specs.items()]
    if signature.defaults:
        report.notes.append(f"A graph holds no defaults, so {quoted(list(signature.defaults))} must be fed.")
    if others := [key for key, other in model.signatures.items() if other is not signature]:
        report.notes.append(f"A graph holds one signature. Left out: {quoted(others)}.")
    feeds, fetches = (
        [t for spec in s.values() for t in spec.names] for s in (signature.inputs, signature.outputs)
    )
    if not fetches:
        raise InputError("That signature has no outputs, so there is nothing to freeze. Choose another.")
    return feeds if inputs is None else list(inputs), fetches


def _cut_at_feeds(
    nodes: dict[str, NodeDef], feeds: Sequence[str], fetches: Sequence[str], library: Library, report: Report
) -> None:
    """Make each fed tensor a placeholder. It keeps its name, unless its node must still compute another."""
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
        if name in needed:
            renamed |= stand_ins
            report.changes += [f"input {old} is now {new}:0" for old, new in stand_ins.items()]
        else:
            nodes[name] = make_node(name, "IdentityN", stand_ins.values(), T=types)
    for node in nodes.values() if renamed else ():
        node.input[:] = [renamed.get(tensor_name(tensor), tensor) for tensor in node.input]


def _drop_unseen_writes(
    nodes: Mapping[str, NodeDef], fetches: Sequence[str], model: BoundModel, report: Report
) -> None:
    """Updates of a variable that no output is computed from, such as a call counter, can go."""
    variables = model.variable_by_node
    seen = {variables[name] for name in ancestors(nodes, fetches, control=False) if name in variables}
    needed = ancestors(nodes, fetches)
    writes = {
        f"^{name}": variable
        for name, node in needed.items()
        if node.op.startswith(_WRITING_OPS) and node.input
        if (variable := variables.get(node_name(node.input[0]))) and variable not in seen
    }
    for node in needed.values() if writes else ():
        keep_only(node.input, lambda tensor: tensor not in writes)
    if names := sorted({variable.name for variable in writes.values()}):
        report.notes.append(f"The graph no longer updates {quoted(names)}, which no output depends on.")


def _fill_tables(
    nodes: dict[str, NodeDef], wanted: Sequence[str], model: BoundModel, library: Library, report: Report
) -> list[str]:
    """Add the op that fills the lookup tables in use, and return its name if there are any."""

    def identity(table: NodeDef) -> bytes:
        return (table.attr["shared_name"].s if "shared_name" in table.attr else b"") or table.name.encode()

    needed = ancestors(nodes, wanted)
    members = [
        *needed.values(),
        *(n for f in _reached_functions(needed, library).values() for n in f.node_def),
    ]
    tables = {identity(node) for node in members if node.op.startswith(_TABLE_OPS)}
    if not tables:
        return []
    fillers, checkpoint = [], model.checkpoint if model.restored_tables else None
    for name, keys in model.restored_tables.items():
        if identity(nodes[name]) in tables and checkpoint is not None:
            types = [dtypes.from_name(checkpoint.info(key).dtype) for key in keys]
            parts = [free_name(f"{name}/{part}", nodes) for part in ("keys", "values", "import")]
            for part, key, dtype in zip(parts, keys, types, strict=False):
                nodes[part] = make_constant(part, checkpoint[key], dtype)
            op = "LookupTableImport" + "V2" * nodes[name].op.endswith("V2")
            nodes[parts[2]] = make_node(parts[2], op, [name, *parts[:2]], Tin=types[0], Tout=types[1])
            fillers.append(parts[2])
    for name, node in ancestors(nodes, model.init_ops).items():
        # A call that could not be inlined may fill a table too.
        if node.op.startswith(_FILLING_OPS) or library.callee(node):
            sources = ancestors(nodes, node.input, control=False).values()
            if any(source.op.startswith(_TABLE_OPS) and identity(source) in tables for source in sources):
                fillers.append(name)
    if FROZEN_INIT_OP in needed:
        raise UnsupportedError(
            f"The outputs depend on a node called {FROZEN_INIT_OP!r}. Choose other outputs."
        )
    nodes[FROZEN_INIT_OP] = make_node(FROZEN_INIT_OP, "NoOp", [f"^{name}" for name in fillers])
    report.notes.append(
        f"The graph has lookup tables: in TensorFlow, run the op {FROZEN_INIT_OP!r} once first."
    )
    return [FROZEN_INIT_OP]


def _reached_functions(nodes: Mapping[str, NodeDef], library: Library) -> dict[str, FunctionDef]:
    found: dict[str, FunctionDef] = {}
    pending = list(nodes.values())
    for node in pending:
        for name in function_names(node):
            if name in library.functions and name not in found:
                found[name] = library.functions[name]
                pending += found[name].node_def
    return found


def _refuse_unheld(
    nodes: Mapping[str, NodeDef], functions: Mapping[str, FunctionDef], model: BoundModel
) -> None:
    if absent := [
        tensor for node in nodes.values() for tensor in node.input if node_name(tensor) not in nodes
    ]:
        raise FormatError(f"{model.path} uses {absent[0]!r}, which it does not have. Export the model again.")
    stores = [
        n.input for n in model.meta_graph.graph_def.node if n.op.startswith("Assign") and len(n.input) > 1
    ]
    holders = {node_name(inputs[1]): node_name(inputs[0]) for inputs in stores}
    files = [
        asset.filename
        for asset in model.assets
        if (name := node_name(asset.tensor)) in nodes or holders.get(name) in nodes
    ]
    if files:
        raise UnsupportedError(
            f"A frozen graph cannot hold the assets that these outputs read: {quoted(sorted({*files}))}. "
            "Choose other outputs, convert to .onnx, or keep the SavedModel."
        )
    if filled := [name for name in model.binding.restored.resources if name in nodes]:
        raise UnsupportedError(
            f"A frozen graph cannot hold what the checkpoint puts into {quoted(filled)}. Convert to .onnx, "
            "or keep the SavedModel."
        )
    members = [node for function in functions.values() for node in function.node_def]
    members += [node for name, node in nodes.items() if name not in model.variable_by_node]
    if made := [node.name for node in members if node.op in VARIABLE_OPS]:
        raise UnsupportedError(
            f"A frozen graph cannot hold variables that functions make as they run: {quoted(made)}. Keep the "
            "SavedModel."
        )
