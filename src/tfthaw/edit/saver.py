"""The save and restore ops of a graph, made anew from what they are to restore."""

from __future__ import annotations

from collections.abc import Callable

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.edit.graph_nodes import free_name, make_constant, make_node
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY
from tfthaw.formats.ckpt.slices import encode_key
from tfthaw.formats.tensors import as_strings
from tfthaw.graph.restore_op import Restored, RestoreTargets
from tfthaw.proto import MetaGraphDef, SaverDef


def add_saver(
    meta_graph: MetaGraphDef,
    targets: RestoreTargets,
    dtype_of: Callable[[str], DType],
    object_graph: bytes | None,
) -> None:
    """Add ops that save and restore the targets, and name them in the SaverDef, whose file name stays."""
    nodes, saver = meta_graph.graph_def.node, meta_graph.saver_def
    ops = {node.name: node.op for node in nodes}
    scope = free_name("save", {name.partition("/")[0] for name in ops})
    entries: list[Restored] = []
    saved: list[str] = []
    assignments: list[str] = []

    def add(op: str, *inputs: str, **attrs: object) -> str:
        nodes.append(make_node(f"{scope}/{op}_{len(nodes)}", op, inputs, **attrs))
        return nodes[-1].name

    def strings(values: object) -> str:
        nodes.append(make_constant(f"{scope}/Const_{len(nodes)}", as_strings(values), dtypes.string))
        return nodes[-1].name

    def restored(entry: Restored, tensor_to_save: str) -> str:
        entries.append(entry)
        saved.append(tensor_to_save)
        return f"{scope}/RestoreV2:{len(entries) - 1}"

    for name, entry in targets.variables.items():
        dtype = dtype_of(entry.key)
        if ops[name] == "VarHandleOp":
            value = restored(entry, add("ReadVariableOp", name, dtype=dtype))
            assignments.append(add("AssignVariableOp", name, value, dtype=dtype))
        else:
            assignments.append(add("Assign", name, restored(entry, name), T=dtype, validate_shape=False))
    for name, keys in targets.tables.items():
        version, (key_type, value_type) = "V2" * ops[name].endswith("V2"), map(dtype_of, keys)
        export = add(f"LookupTableExport{version}", name, Tkeys=key_type, Tvalues=value_type)
        values = [restored(Restored(key), f"{export}:{index}") for index, key in enumerate(keys)]
        assignments.append(add(f"LookupTableImport{version}", name, *values, Tin=key_type, Tout=value_type))
    if object_graph is not None:
        restored(Restored(OBJECT_GRAPH_KEY), strings(object_graph))

    prefix, after = saver.filename_tensor_name, []
    if entries:
        names, specs = strings([encode_key(e.key) for e in entries]), strings([e.slice_spec for e in entries])
        types = [dtype_of(entry.key) for entry in entries]
        nodes.append(make_node(f"{scope}/RestoreV2", "RestoreV2", [prefix, names, specs], dtypes=types))
        after.append("^" + add("SaveV2", prefix, names, specs, *saved, dtypes=types))
    nodes.append(make_node(f"{scope}/restore_all", "NoOp", [f"^{name}" for name in assignments]))
    saver.restore_op_name = nodes[-1].name
    saver.save_tensor_name = add("Identity", prefix, *after, T=dtypes.string) + ":0"
    saver.sharded, saver.version = False, SaverDef.V2
