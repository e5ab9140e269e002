"""The predictions of `tf.estimator.BoostedTrees*`, whose kernels TensorFlow 2.9 and later lack."""

from dataclasses import dataclass, field

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, FormatError, UnsupportedError
from tfthaw.formats.wire import Damage
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import concat
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.registry import op
from tfthaw.ops.trees.estimator_trees import read_ensemble
from tfthaw.ops.trees.evaluation import total_scores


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
    try:
        forest, scores = read_ensemble(
            serialized.item(), [ox.static_size(x, 1) for x in columns], logits_dimension
        )
    except Damage as damage:
        raise FormatError(f"its ensemble of trees is damaged: {damage}") from None
    return total_scores(forest, scores, ox.cast(concat(columns, 1), dtypes.float64))
