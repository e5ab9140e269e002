"""A model as one GraphDef: only what its outputs need, with constants for variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfthaw import dtypes
from tfthaw.edit.constants import replace_variables
from tfthaw.edit.cutting import WRITING_OPS, Cut, chosen_ends, resource_identity
from tfthaw.edit.graph_nodes import free_name, make_constant, make_node
from tfthaw.edit.report import Report
from tfthaw.edit.saved_objects import keep_only
from tfthaw.errors import LimitError, UnsupportedError
from tfthaw.formats.meta_graphs import ancestors, node_name, tensor_name
from tfthaw.formats.model_files import MAX_MESSAGE_BYTES
from tfthaw.graph.bound_model import FROZEN_INIT_OP, BoundModel
from tfthaw.graph.naming.tensor_names import Specs
from tfthaw.graph.variable_binding import VARIABLE_OPS
from tfthaw.proto import FunctionDef, GraphDef, NodeDef
from tfthaw.wording import counted, quoted

_TABLE_OPS = ("HashTable", "MutableHashTable", "MutableDenseHashTable")  # and those that start so


def freeze(
    model: BoundModel,
    report: Report,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> GraphDef:
    """The tensors keep their names. This works on the model's own messages, and leaves them changed."""
    variable_by_node, ends = model.variable_by_node, chosen_ends(model, signature, inputs, outputs)
    cut = Cut(model, ends, report)
    if inputs and ends.signature and (unfed := cut.unfed()):
        report.notes.append(f"The outputs also need {quoted(unfed)}.")
    feeds = _named(cut, "input", ends.inputs or {}, cut.inputs, bool(inputs), report)
    fetches = _named(cut, "output", ends.outputs, cut.outputs, bool(outputs), report)
    if ends.signature and (defaults := sorted(model.signatures[ends.signature].defaults.keys() & cut.inputs)):
        report.notes.append(f"A graph holds no defaults, so {quoted(defaults)} must be fed.")
    wanted = [*fetches, *(name for name in map(node_name, feeds) if cut.nodes[name].op == "Placeholder")]
    _drop_unseen_writes(cut.nodes, fetches, model, report)
    wanted += _fill_tables(cut, wanted, report)
    nodes = ancestors(cut.nodes, wanted)
    functions = cut.functions(nodes)
    cut.refuse_unheld(nodes, "A frozen graph")
    _refuse_unheld(nodes, functions, model)

    variables = {name: variable_by_node[name] for name, node in nodes.items() if node.op in VARIABLE_OPS}
    model.saved.keeps_values = True
    if (size := sum(variable.view().nbytes for variable in variables.values())) > MAX_MESSAGE_BYTES:
        raise LimitError(
            f"The variables take {size:,} bytes, and a graph file holds 2 GiB. Convert to .onnx."
        )
    model.saved.check_the_rest()
    replace_variables(nodes, functions, cut.library, variables)
    cut.fill(frozen := GraphDef(), nodes)
    report.changes.append(
        f"froze {counted(len(variables), 'variable')} into a graph of {counted(len(frozen.node), 'node')}"
    )
    return frozen


def _named(cut: Cut, role: str, asked: Specs, specs: Specs, is_chosen: bool, report: Report) -> list[str]:
    """The tensors of one side. A key or a layer that the user chose becomes the name of a node."""
    tensors = []
    for key, spec in specs.items():
        names = list(spec.names)
        is_own_name = key not in asked or asked[key].names == (key,)
        if (
            is_chosen
            and not is_own_name
            and spec.kind == "dense"
            and tensor_name(key) != tensor_name(names[0])
        ):
            names = [cut.rename_input(names[0], key) if role == "input" else cut.alias(names[0], key)]
        if names != [key]:
            report.changes.append(f"{role} {key} is {', '.join(names)}")
        elif not is_chosen:
            report.changes.append(f"{role} {key}")
        tensors += names
    return tensors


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
        if node.op.startswith(WRITING_OPS) and node.input
        if (variable := variables.get(node_name(node.input[0]))) and variable not in seen
    }
    for node in needed.values() if writes else ():
        keep_only(node.input, lambda tensor: tensor not in writes)
    if names := sorted({variable.name for variable in writes.values()}):
        report.notes.append(f"The graph no longer updates {quoted(names)}, which no output depends on.")


def _is_table(node: NodeDef) -> bool:
    return node.op.startswith(_TABLE_OPS)


def _fill_tables(cut: Cut, wanted: Sequence[str], report: Report) -> list[str]:
    """Add the op that fills the lookup tables in use, and return its name if there are any."""
    model, nodes = cut.model, cut.nodes
    needed = ancestors(nodes, wanted)
    tables = cut.resources(needed, _is_table)
    if not tables:
        return []
    fillers, checkpoint = [], model.checkpoint if model.restored_tables else None
    for name, keys in model.restored_tables.items():
        if resource_identity(nodes[name]) in tables and checkpoint is not None:
            types = [dtypes.from_name(checkpoint.info(key).dtype) for key in keys]
            parts = [free_name(f"{name}/{part}", nodes) for part in ("keys", "values", "import")]
            for part, key, dtype in zip(parts, keys, types, strict=False):
                nodes[part] = make_constant(part, checkpoint[key], dtype)
            op = "LookupTableImport" + "V2" * nodes[name].op.endswith("V2")
            nodes[parts[2]] = make_node(parts[2], op, [name, *parts[:2]], Tin=types[0], Tout=types[1])
            fillers.append(parts[2])
    fillers += cut.initializers(tables, _is_table)
    if FROZEN_INIT_OP in needed:
        raise UnsupportedError(
            f"The outputs depend on a node called {FROZEN_INIT_OP!r}. Choose other outputs."
        )
    nodes[FROZEN_INIT_OP] = make_node(FROZEN_INIT_OP, "NoOp", [f"^{name}" for name in fillers])
    report.notes.append(
        f"The graph has lookup tables: in TensorFlow, run the op {FROZEN_INIT_OP!r} once first."
    )
    return [FROZEN_INIT_OP]


def _refuse_unheld(
    nodes: Mapping[str, NodeDef], functions: Mapping[str, FunctionDef], model: BoundModel
) -> None:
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
            "A SavedModel can: convert with --to savedmodel."
        )
    members = [node for function in functions.values() for node in function.node_def]
    members += [node for name, node in nodes.items() if name not in model.variable_by_node]
    if made := [node.name for node in members if node.op in VARIABLE_OPS]:
        raise UnsupportedError(
            f"A frozen graph cannot hold variables that functions make as they run: {quoted(made)}. Keep the "
            "SavedModel."
        )
