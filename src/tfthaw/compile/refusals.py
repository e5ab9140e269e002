"""Nodes that cannot run. They are lowered to markers, so that one error lists all that outputs depend on."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

from tfthaw import dtypes
from tfthaw.errors import InputError, TfthawError, UnsupportedError
from tfthaw.graph.op_signatures import standard_signature
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import CHECK, UNSUPPORTED, Block, Effect, Node, Value, walk
from tfthaw.ops.context import Context
from tfthaw.ops.registry import flatten

E = TypeVar("E", bound=Exception)

NODES_NAMED = 3

_PYTHON = "it calls Python code that is not in the file; feed its outputs as inputs instead"
_FILES = "a model may not touch files outside its folder; feed or fetch the data instead"
_PIPELINE = "it belongs to an input pipeline; feed its outputs as inputs instead"
_SHUFFLE = "it shuffles a dataset, which is for training; export the model without that step"
_TPU = "it describes a TPU, and there is none"
_REASONS = {
    **dict.fromkeys(("ConfigureDistributedTPU", "ConfigureAndInitializeGlobalTPU"), _TPU),
    **dict.fromkeys(("TextLineDataset", "TFRecordDataset", "TFRecordDatasetV2", "CSVDatasetV2"), _FILES),
    **dict.fromkeys(
        ("ShuffleDataset", "ShuffleDatasetV2", "ShuffleDatasetV3", "DummySeedGenerator"), _SHUFFLE
    ),
    "GeneratorDataset": _PYTHON,
    **dict.fromkeys(("PyFunc", "PyFuncStateless", "EagerPyFunc"), _PYTHON),
    **dict.fromkeys(
        ("WriteFile", "MatchingFiles", "Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints"), _FILES
    ),
    **dict.fromkeys(("Restore", "RestoreV2", "RestoreSlice", "ImmutableConst"), _FILES),
    **dict.fromkeys(
        (
            "IteratorGetNext",
            "IteratorGetNextSync",
            "IteratorGetNextAsOptional",
            "OneShotIterator",
            "QueueDequeueV2",
            "QueueDequeueManyV2",
            "QueueDequeueUpToV2",
        ),
        _PIPELINE,
    ),
}


def why_missing(op: str) -> str:
    kind = "it is not implemented" if standard_signature(op) else "it is a custom op"
    return _REASONS.get(op, f"{kind}; `tfthaw.register_op` can supply it")


def to_keep(error: E) -> E:
    """The error without its tracebacks, which would keep alive all that the callers' frames hold."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def refuse(context: Context, inputs: Sequence[Any], error: TfthawError) -> list[Value]:
    signature = context.node.signature
    output_dtypes = context.output_dtypes if signature else [dtypes.variant]
    # Such an op may change state, unless all that it does is hand out a handle.
    matters = signature is None or (signature.is_stateful and output_dtypes != [dtypes.resource])
    # A function that was cut from a graph may keep a pipeline that nothing reads, or set up a TPU.
    matters = matters and _REASONS.get(context.op) not in (_PIPELINE, _TPU)

    def fail(*arrays: Any) -> None:
        raise error

    return ox.host(
        fail,
        flatten(inputs),
        [(dtype, None) for dtype in output_dtypes],
        name=UNSUPPORTED,
        effect=Effect.WRITES if matters else Effect.READS,
        attrs={"error": to_keep(error)},
    )


def drop_checks_of_missing_inputs(nodes: list[Node]) -> None:
    """A function that is cut open still holds the assertions about the inputs that were cut off."""
    missing: set[Value] = set()
    kept = []
    for node in nodes:
        if isinstance(node.attrs.get("error"), InputError) or not missing.isdisjoint(node.operands()):
            missing.update(node.outputs)
            if node.op_type == CHECK and not node.outputs:
                continue
            for body in node.bodies:
                body.nodes = [inner for inner in body.nodes if inner.op_type != CHECK or inner.outputs]
        kept.append(node)
    nodes[:] = kept


def list_by_op(nodes: Sequence[tuple[Node, str]]) -> list[str]:
    """One line for each op and reason."""
    groups: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for node, reason in nodes:
        groups[node.source.op, reason][node.source.name] = None
    lines = []
    for (op, reason), names in sorted(groups.items()):
        shown = ", ".join(f"'{name}'" for name in list(names)[:NODES_NAMED])
        more = f" and {len(names) - NODES_NAMED} more" if len(names) > NODES_NAMED else ""
        lines.append(f"{op} (node {shown}{more}): {reason}")
    return lines


def obstacles(block: Block) -> list[str]:
    return list_by_op(
        [(node, str(node.attrs["error"])) for node in walk(block.nodes) if node.op_type == UNSUPPORTED]
    )


def raise_obstacles(block: Block, subject: str) -> None:
    if lines := obstacles(block):
        errors = [node.attrs["error"] for node in walk(block.nodes) if node.op_type == UNSUPPORTED]
        kind = InputError if all(isinstance(error, InputError) for error in errors) else UnsupportedError
        raise kind("\n  ".join([f"{subject} cannot run:", *lines]))
