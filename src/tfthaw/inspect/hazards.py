"""Ops with which TensorFlow would run code, touch files or use the network."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING, TypedDict

from tfthaw.formats.meta_graphs import node_name
from tfthaw.graph.walks import TOP_LEVEL, bodies, full_name, function_names, reachable

if TYPE_CHECKING:
    from tfthaw.graph.bound_model import BoundModel
    from tfthaw.proto import NodeDef

# Op names without the prefix Experimental and without a suffix such as V2.
_OPS_BY_EFFECT = {
    "runs Python code": "PyFunc PyFuncStateless EagerPyFunc",
    "runs an embedded program": """XlaCallModule XlaCustomCall DatasetFromGraph TRTEngineOp
        RemoteFusedGraphExecute""",
    "writes files": """WriteFile Save SaveSlices MergeV2Checkpoints SaveDataset SnapshotDataset CacheDataset
        DatasetToTFRecord CreateSummaryFileWriter CreateSummaryDbWriter SerializeTRTResource""",
    "reads files": """ReadFile Restore RestoreSlice ImmutableConst InitializeTableFromTextFile RecordInput
        GenerateVocabRemapping LoadAndRemapMatrix TextLineDataset TFRecordDataset FixedLengthRecordDataset
        CSVDataset SqlDataset LMDBDataset LoadDataset SnapshotDatasetReader SnapshotChunkDataset
        WholeFileReader TextLineReader TFRecordReader FixedLengthRecordReader LMDBReader
        InitializeTRTResource SimpleMLLoadModelFromPath SimpleMLLoadModelFromPathWithHandle""",
    "lists files": "MatchingFiles MatchingFilesDataset ListSnapshotChunksDataset",
    "uses the network": """Rpc TryRpc RpcClient RpcCall RpcServer DataServiceDataset RegisterDataset
        DistributedSave GetElementSpec""",
    "can write files or use the network": """DebugIdentity DebugNanCount DebugNumericSummary
        FileSystemSetConfiguration""",
    "ends the process": "Abort",
}
_EFFECTS = {op: effect for effect, ops in _OPS_BY_EFFECT.items() for op in ops.split()}
_SAVE_OP, _RESTORE_OP, _INIT_OP = "the save op", "the restore op", "the init op"
_SAVER_OPS = {
    **dict.fromkeys(("Save", "SaveSlices", "MergeV2Checkpoints"), _SAVE_OP),
    **dict.fromkeys(("Restore", "RestoreSlice"), _RESTORE_OP),
}


class Hazard(TypedDict):
    op: str
    effect: str
    nodes: list[str]
    used_by: list[str]
    is_saver: bool  # it only saves or restores the variables, as in every model


def find_hazards(model: BoundModel) -> list[Hazard]:
    """One entry for each such op, in functions too."""
    graph = model.meta_graph.graph_def
    # A function counts as one vertex, (name, ""): a call may run any of its nodes.
    users: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    found: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    family = cache(lambda op: re.sub(r"^Experimental|V\d$", "", op))
    for function, nodes in bodies(graph):
        for node in nodes:
            op, name = node.op, node.name
            if effect := _EFFECTS.get(family(op)) or _other_effect(node):
                found[op, effect].append((function, name))
            user = _vertex(function, name)
            for callee in function_names(node):
                users[callee, ""].append(user)
            for tensor in () if function else node.input:
                users[TOP_LEVEL, node_name(tensor)].append(user)
    entry_points = _entry_points(model)
    hazards = []
    for (op, effect), places in sorted(found.items()):
        above = reachable([_vertex(*place) for place in places], users.get)
        used_by = [
            user for user, names in entry_points.items() if any((TOP_LEVEL, n) in above for n in names)
        ]
        is_saver = family(op) in _SAVER_OPS and set(used_by) <= {_SAVER_OPS[family(op)]}
        names = [full_name(*place) for place in places]
        hazards.append(Hazard(op=op, effect=effect, nodes=names, used_by=used_by, is_saver=is_saver))
    if (origin := model.file.origin) and origin.lambdas:
        users_of_all = [f"signature {name}" for name in model.signatures]
        hazards.append(
            Hazard(
                op="Lambda",
                effect="runs Python code",
                nodes=[*origin.lambdas],
                used_by=users_of_all,
                is_saver=False,
            )
        )
    return hazards


def _vertex(function: str, node: str) -> tuple[str, str]:
    return function, "" if function else node


def _other_effect(node: NodeDef) -> str | None:
    op = node.op
    if op == "PrintV2" and "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file:"):
        return "writes files"
    return "may touch files or the network (TensorFlow I/O)" if op.startswith("IO>") else None


def _entry_points(model: BoundModel) -> dict[str, list[str]]:
    saver = model.meta_graph.saver_def
    return {
        **{
            f"signature {name}": [node_name(t) for spec in signature.outputs.values() for t in spec.names]
            for name, signature in model.signatures.items()
        },
        _INIT_OP: model.init_ops,
        _RESTORE_OP: [node_name(saver.restore_op_name)],
        _SAVE_OP: [node_name(saver.save_tensor_name)],
    }
