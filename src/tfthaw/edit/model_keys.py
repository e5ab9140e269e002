"""Keeping a meta graph in step with a checkpoint whose tensors are dropped or renamed."""

from __future__ import annotations

from tfthaw import dtypes
from tfthaw.edit.graph_nodes import dependents, remove_nodes, with_leftovers
from tfthaw.edit.saved_objects import keep_only, move_edge, remove_saved_objects
from tfthaw.edit.saver import add_saver
from tfthaw.edit.tensor_selection import KeyPlan
from tfthaw.errors import UnsupportedError
from tfthaw.formats.ckpt.reader import Tensors
from tfthaw.formats.meta_graphs import node_name, variable_defs
from tfthaw.graph.bound_model import BoundModel
from tfthaw.graph.restore_op import RestoreTargets
from tfthaw.graph.signatures import TRAIN_OP_SIGNATURE, tensor_names
from tfthaw.graph.walks import function_names
from tfthaw.proto import MetaGraphDef, NodeDef
from tfthaw.wording import quoted

# In a TF2 graph, what the calls that save and restore are fed by.
_SAVER_HELPERS = ("Const", "ReadVariableOp", "LookupTableExportV2", "Identity")


def follow_keys(model: BoundModel, plan: KeyPlan, tensors: Tensors) -> list[str]:
    """Change the model's meta graph in place to suit the plan, and return a line for each change."""
    meta_graph, old = model.meta_graph, model.binding.restored
    stored = model.checkpoint or ()
    dropped = {key for key in stored if key not in plan.new_keys}
    holders = [
        name for name, variable in model.variable_by_node.items() if dropped.intersection(variable.keys)
    ]
    _check_restore(model, plan, dropped)
    lost = dependents(meta_graph.graph_def, holders)
    _refuse_if_needed(model, lost, holders)
    _follow_objects(model, plan)
    changes = []
    if TRAIN_OP_SIGNATURE in meta_graph.signature_def and _uses(meta_graph, TRAIN_OP_SIGNATURE, lost):
        del meta_graph.signature_def[TRAIN_OP_SIGNATURE]
        changes.append("removed the train op")
    removed = _remove(meta_graph, lost, holders)
    if holders:
        changes.append(
            f"removed {removed:,} nodes of the graph: the variables, what uses them, and the old saver"
        )
    _rename_partitioned(meta_graph, plan)
    if meta_graph.saver_def.restore_op_name:
        new_keys = plan.new_keys
        targets = RestoreTargets(
            {n: r._replace(key=new_keys[r.key]) for n, r in old.variables.items() if n not in lost},
            {n: (new_keys[keys], new_keys[values]) for n, (keys, values) in old.tables.items()},
        )
        graph = None if plan.graph is None else plan.graph.SerializeToString()
        add_saver(meta_graph, targets, lambda key: dtypes.from_name(tensors.info(key).dtype), graph)
    return changes


def _check_restore(model: BoundModel, plan: KeyPlan, dropped: set[str]) -> None:
    restored, meta_graph = model.binding.restored, model.meta_graph
    keys = [entry.key for entry in restored.variables.values()]
    table_keys = [key for pair in restored.tables.values() for key in pair]
    nodes = model.variable_by_node
    indirect = [
        entry.key for name, entry in restored.variables.items() if entry.reshaped or name not in nodes
    ]
    if absent := [key for key in keys + table_keys if key not in plan.new_keys and key not in dropped]:
        reason = f"its checkpoint lacks {quoted(absent)}. Run `tfthaw verify`"
    elif special := sorted(restored.others) + indirect:
        reason = f"it restores {quoted(special)} in a way of its own. Edit its checkpoint alone"
    elif tables := sorted(dropped.intersection(table_keys)):
        reason = f"{quoted(tables)} fill a lookup table, which would be left empty. Keep them"
    elif meta_graph.object_graph_def.nodes and plan.graph is None:
        reason = "TensorFlow cannot load it without its object graph. Keep that"
    elif not meta_graph.saver_def.restore_op_name and any(plan.new_keys.get(key, key) != key for key in keys):
        reason = "it has no saver, so its keys must be the names of its variables. Edit its checkpoint alone"
    else:
        return
    raise UnsupportedError(f"{model.path} cannot be edited so: {reason}.")


def _uses(meta_graph: MetaGraphDef, signature: str, names: set[str]) -> bool:
    return not names.isdisjoint(map(node_name, tensor_names(meta_graph.signature_def[signature])))


def _refuse_if_needed(model: BoundModel, lost: set[str], holders: list[str]) -> None:
    meta_graph = model.meta_graph
    users = [
        f"the signature {name!r}"
        for name in model.signatures
        if name in meta_graph.signature_def and _uses(meta_graph, name, lost)
    ]
    users += [f"the init op {name!r}" for name in model.init_ops if name in lost]
    if users:
        names = list(dict.fromkeys(model.variable_by_node[name].name for name in holders))
        raise UnsupportedError(
            f"{model.path} cannot do without {quoted(names)}: {users[0]} uses some of them. Keep them, "
            "or drop that signature first."
        )


def _follow_objects(model: BoundModel, plan: KeyPlan) -> None:
    objects = model.meta_graph.object_graph_def
    if not objects.nodes:
        return
    if plan.moves and any(node.user_object.identifier.startswith("_tf_keras") for node in objects.nodes):
        raise UnsupportedError(
            f"The objects of {model.path} cannot be renamed: Keras finds its layers and weights by their "
            "names. Edit its checkpoint alone."
        )
    remove_saved_objects(objects, plan.removed_objects)
    for old, new in plan.moves:
        move_edge(objects, old, new)


def _remove(meta_graph: MetaGraphDef, lost: set[str], holders: list[str]) -> int:
    """Remove the lost nodes and the saver, with the nodes and functions that served only those."""
    graph, saver = meta_graph.graph_def, meta_graph.saver_def
    roots = {node_name(saver.restore_op_name), node_name(saver.save_tensor_name)} - {""}
    scopes = {*holders, saver.restore_op_name.rpartition("/")[0]} - {""}
    objects = meta_graph.object_graph_def.nodes
    protected = {node_name(saver.filename_tensor_name), *(node.constant.operation for node in objects)}
    protected.update(node_name(t) for s in meta_graph.signature_def.values() for t in tensor_names(s))

    def is_helper(node: NodeDef) -> bool:
        parts = node.name.split("/")
        in_scope = any("/".join(parts[:end]) in scopes for end in range(1, len(parts)))
        is_state = node.op.startswith(("Variable", "VarHandle", "Mutable"))
        return (
            (in_scope or (bool(objects) and node.op in _SAVER_HELPERS))
            and not is_state
            and node.name not in protected
        )

    names = with_leftovers(graph, lost | dependents(graph, roots), is_helper)
    savers = {name for node in graph.node if node.name in roots for name in function_names(node)}
    remove_nodes(meta_graph, names)
    keep_only(graph.library.function, lambda function: function.signature.name not in savers)
    if "savers" in meta_graph.collection_def:  # they would read the keys as they were
        del meta_graph.collection_def["savers"]
    return len(names)


def _rename_partitioned(meta_graph: MetaGraphDef, plan: KeyPlan) -> None:
    """A saver that is made later takes a partitioned variable's key from its VariableDefs."""
    for key, collection in meta_graph.collection_def.items():
        is_variables = key.endswith("variables") and collection.HasField("bytes_list")
        for position, item in enumerate(variable_defs(meta_graph, key) if is_variables else ()):
            old = item.save_slice_info_def.full_name
            if plan.new_keys.get(old, old) != old:
                item.save_slice_info_def.full_name = plan.new_keys[old]
                collection.bytes_list.value[position] = item.SerializeToString()
