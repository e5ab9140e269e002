"""The wrapping of a computation that was meant for a TPU. The computation itself runs as it is."""

from collections.abc import Sequence
from math import prod

from tfthaw import dtypes
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.attrs import FunctionRef
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op


@op("TPUPartitionedCall", ignore=["autotuner_thresh"])
def call(arguments: list[Value], core: Value, *, f: FunctionRef, context: Context) -> list[Value]:
    return context.scope.call(f.name, arguments)


@op("TPUOrdinalSelector")
def select_core() -> Value:
    return ox.constant([0], dtypes.int32)


@op(
    "TPUReplicateMetadata",
    ignore=[
        *("num_replicas", "num_cores_per_replica", "topology", "use_tpu", "device_assignment"),
        *("computation_shape", "host_compute_core", "padding_map", "step_marker_location"),
        *("allow_soft_placement", "use_spmd_for_xla_partitioning", "use_shardy_partitioner"),
        "tpu_compile_options_proto",
    ],
)
def placement() -> None:
    return None


@op("TPUCompilationResult")
def compilation_result() -> Value:
    """An empty message reports success."""
    return ox.constant(b"")


@op("TPUCompileSucceededAssert", "ShutdownDistributedTPU")
def nothing(status: Value | None = None) -> None:
    return None


@op("TPUReplicatedInput", ignore=["is_mirrored_variable", "index", "is_packed"])
def replicated_input(inputs: list[Value]) -> Value:
    """That of the first replica. `graph/replicas.py` has given the others theirs."""
    return inputs[0]


@op("TPUReplicatedOutput")
def replicated_output(x: Value, *, num_replicas: int) -> Value:
    if num_replicas != 1:
        raise UnsupportedError("the graph does not mark which nodes its replicas run")
    return x


@op("CrossReplicaSum")
def cross_replica_sum(x: Value, groups: Value) -> Value:
    if groups.shape is None or groups.shape[1:] != (1,):
        raise UnsupportedError("its replicas exchange values; export the model for one replica")
    return x


def _cuts(partition_dim: int, partition_dims: Sequence[int], count: int) -> Sequence[int]:
    """The number of parts along each of the first axes. There are none if each core has the whole."""
    cuts = [1] * partition_dim + [count] if partition_dim >= 0 else partition_dims
    if cuts and prod(cuts) != count:
        raise UnsupportedError(f"it has {count} parts for the partitioning {cuts}")
    return cuts


@op("TPUPartitionedInput", "TPUPartitionedInputV2", ignore=["is_packed"])
def join_parts(parts: list[Value], *, partition_dim: int = -1, partition_dims: Sequence[int] = ()) -> Value:
    for axis, count in reversed(list(enumerate(_cuts(partition_dim, partition_dims, len(parts))))):
        if count > 1 and parts[0].dtype is dtypes.resource:
            raise UnsupportedError("it spreads a variable over several cores")
        if count > 1:
            starts = range(0, len(parts), count)
            parts = [ox.emit("Concat", *parts[start : start + count], axis=axis) for start in starts]
    return parts[0]


@op("TPUPartitionedOutput", "TPUPartitionedOutputV2")
def cut_into_parts(
    x: Value,
    *,
    num_splits: int,
    partition_dim: int = -1,
    partition_dims: Sequence[int] = (),
) -> list[Value]:
    parts = [x]
    for axis, count in enumerate(_cuts(partition_dim, partition_dims, num_splits)):
        if count > 1 and ox.static_size(x, axis) % count:
            raise ExecutionError(f"its axis {axis} does not make {count} equal parts")
        if count > 1:
            parts = [
                p
                for whole in parts
                for p in ox.emit_many("Split", count, whole, axis=axis, num_outputs=count)
            ]
    return parts * (num_splits // len(parts))
