"""The predictions of `tf.estimator.BoostedTrees*`, whose kernels TensorFlow 2.9 and later lack."""

from dataclasses import dataclass, field

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import concat, pick
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.registry import op
from tfthaw.ops.trees.ensemble_arrays import Forest, read_forest


@dataclass(eq=False)
class Ensemble:
    """What the checkpoint holds for an ensemble, or for the quantiles of its features."""

    _tensors: tuple[Array, ...] = field(default=(), repr=False)

    def restore(self, *tensors: Array) -> None:
        self._tensors = tensors

    @property
    def tensors(self) -> tuple[Array, ...]:
        if not self._tensors:
            raise UnsupportedError(
                "no checkpoint fills it; use the SavedModel, or the .meta file's checkpoint"
            )
        return self._tensors


@op(
    *("BoostedTreesEnsembleResourceHandleOp", "BoostedTreesQuantileStreamResourceHandleOp"),
    ignore=["container", "shared_name"],
)
def restored_handle(*, context: Context) -> Value:
    return context.resource(Ensemble, context.op)


@op("BoostedTreesQuantileStreamResourceGetBucketBoundaries")
def bucket_boundaries(handle: Value, *, num_features: int) -> list[Value]:
    tensors = resolve(handle, Ensemble).tensors
    if len(tensors) != num_features:
        raise ExecutionError(f"it asks for {num_features} features of {len(tensors)}")
    return [ox.constant(tensor, dtypes.float32) for tensor in tensors]


@op("BoostedTreesBucketize")
def bucketize(features: list[Value], boundaries: list[Value]) -> list[Value]:
    """The first boundary that a value does not exceed, or else the last."""

    def buckets(x: Value, limits: Value) -> Value:
        is_above = ox.unsqueeze(x, -1) > ox.slice_axis(require_rank(limits, "boundaries", 1), 0, 0, -1)
        return ox.cast(ox.emit("ReduceSum", ox.cast(is_above, x.dtype), [-1], keepdims=0), dtypes.int32)

    return list(map(buckets, features, boundaries))


@op("BoostedTreesPredict")
def predict(handle: Value, features: list[Value], *, logits_dimension: int) -> Value:
    for feature in features:
        require_rank(feature, "features", 1, 2)
    columns = [x if x.rank == 2 else ox.unsqueeze(x, 1) for x in features]
    _, serialized = resolve(handle, Ensemble).tensors
    forest = read_forest(serialized.item(), [ox.static_size(x, 1) for x in columns], logits_dimension)
    leaves = _leaves(forest, concat(columns, 1))
    return ox.emit("ReduceSum", pick(ox.constant(forest.logits), leaves), [1], keepdims=0)


def _leaves(forest: Forest, table: Value) -> Value:
    """For each row and tree, the leaf that the row reaches. All descend together, a level at a time."""
    column, low, high, children = map(ox.constant, (forest.column, forest.low, forest.high, forest.children))

    def descend(_: Value, nodes: Value) -> list[Value]:
        buckets = ox.emit("GatherElements", table, pick(column, nodes), axis=1)
        goes_right = (buckets < pick(low, nodes)) | (buckets > pick(high, nodes))
        return [pick(children, nodes + nodes + ox.cast(goes_right, nodes.dtype))]

    roots = ox.expand(ox.constant(forest.roots[np.newaxis]), [ox.size_of(table, 0), 1])
    return ox.scan(ox.constant(forest.depth), descend, [roots])[0] if forest.depth else roots
