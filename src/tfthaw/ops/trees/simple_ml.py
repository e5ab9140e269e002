"""The ops with which TF-DF and YDF load and run decision forests."""

import os
from collections.abc import Sequence
from typing import NoReturn

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.formats.wire import Damage
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, PartialShape, Value
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.common.indices import concat, pick, require_shape
from tfthaw.ops.common.operands import agreeing, require_rank, size
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.ragged.ragged_export import checked_splits, rows_and_columns
from tfthaw.ops.registry import op
from tfthaw.ops.trees.evaluation import leaf_numbers, total_scores
from tfthaw.ops.trees.ydf_conditions import CODE_SHIFT, MISSING, Layout
from tfthaw.ops.trees.ydf_files import Bank
from tfthaw.ops.trees.ydf_model import Model, read_model
from tfthaw.runtime.resources import Preloaded

_POISSON_LIMIT = 19  # of the logarithm of a prediction


class Forest(Preloaded):
    content: Model | None


@op("SimpleMLCreateModelResource", ignore=["container", "shared_name"])
def create(*, context: Context) -> Value:
    return context.resource(Forest, "forest")


def _named(identifier: bytes, context: Context) -> Forest:
    forest = context.scope.resources.shared(("named forest", identifier), Forest)
    context.scope.note_use(forest)
    return forest


@op("SimpleMLLoadModelFromPath")
def load_by_name(path: Value, *, model_identifier: bytes, context: Context) -> None:
    _load(_named(model_identifier, context), path, b"", False, context)


@op("SimpleMLLoadModelFromPathWithHandle", ignore=["allow_slow_inference"])
def load(
    handle: Value, path: Value, *, output_types: Sequence[bytes], file_prefix: bytes, context: Context
) -> None:
    if set(output_types) - {b"LEAVES"}:
        raise ExecutionError(f"its output_types can only be LEAVES, not {list(output_types)}")
    _load(resolve(handle, Forest), path, file_prefix, bool(output_types), context)


def _load(forest: Forest, path: Value, prefix: bytes, gives_leaves: bool, context: Context) -> None:
    read = context.read_asset

    def fill(folder: Array) -> None:
        if folder.size != 1:
            raise ExecutionError(f"it takes one path, not {folder.size}")
        start = os.path.join(folder.item(), prefix)
        try:
            forest.content = read_model(lambda name: read(start + name.encode()), gives_leaves)
        except Damage as damage:
            raise damage.within(f"The forest {os.fsdecode(start)}*") from None

    context.scope.note_use(forest, writes=True)
    ox.host(fill, [path], [], name=context.op, effect=Effect.WRITES)


@op("SimpleMLInferenceOp")
def predict_by_name(
    *features: Value, model_identifier: bytes, dense_output_dim: int, context: Context
) -> list[Value]:
    return _predict(_named(model_identifier, context).content, features, dense_output_dim)


@op("SimpleMLInferenceOpWithHandle")
def predict(*inputs: Value, dense_output_dim: int) -> list[Value]:
    return _predict(resolve(inputs[-1], Forest).content, inputs[:-1], dense_output_dim)


@op("SimpleMLInferenceLeafIndexOpWithHandle")
def leaves(*inputs: Value) -> list[Value]:
    if (model := resolve(inputs[-1], Forest).content) is None:
        return _unloaded(inputs[:-1], (dtypes.int32, (None, None)))
    if not model.gives_leaves:
        raise ExecutionError("its model was not loaded with the output type LEAVES")
    return [ox.cast(leaf_numbers(model.forest, _table(model.layout, *inputs[:-1])), dtypes.int32)]


def _unloaded(features: Sequence[Value], *outputs: tuple[DType, PartialShape]) -> list[Value]:
    """For a lowering that only inspects the graph, and so comes before the init op."""

    def fail(*_: Array) -> NoReturn:
        raise ExecutionError("its model has not been loaded")

    return ox.host(fail, features, outputs, effect=Effect.READS)


def _predict(model: Model | None, features: Sequence[Value], width: int) -> list[Value]:
    if model is None:
        return _unloaded(features, (dtypes.float32, (None, width)), (dtypes.string, (width,)))
    if width != model.width:
        raise ExecutionError(f"its dense_output_dim is {width}, but its model predicts {model.width} values")
    if model.layout.is_plain and model.activation == "none" and model.names != {}:
        raise UnsupportedError("TensorFlow gives no valid logits for a forest that needs YDF's plain engine")
    y = total_scores(model.forest, model.scores, _table(model.layout, *features))
    if model.initial.any():
        y = y + ox.constant(model.initial)
    if model.activation == "exp":
        y = ox.emit("Exp", ox.emit("Clip", y, -_POISSON_LIMIT, _POISSON_LIMIT))
    elif model.activation == "clip":
        y = ox.emit("Clip", y, 0, 1)
    elif model.activation != "none":
        y = ox.emit(model.activation.title(), y)
    names = [b"%d" % (n + 1) if model.names is None else model.names.get(n, b"") for n in range(width)]
    return [y if model.scores.width == width else concat([1 - y, y], 1), ox.constant(object_array(names))]


def _table(layout: Layout, numbers: Value, booleans: Value, categories: Value, *sets: Value) -> Value:
    """The table that `ydf_conditions` describes. An input without features may have any number of rows."""
    widths = layout.widths.tolist()

    def checked(x: Value, bank: Bank) -> Value:
        message = (
            f"its model takes {widths[bank]} features of the kind {bank.name.lower()}, not the shape {{}}"
        )
        found = size(require_rank(x, "features", 2), 1)
        x = agreeing(x, [(found, widths[bank])], message, ox.shape_of(x))
        return ox.with_shape(x, [None, widths[bank]])

    numbers, booleans, categories = map(checked, (numbers, booleans, categories), Bank)
    parts = [numbers] if widths[Bank.NUMBER] else []
    if widths[Bank.BOOLEAN]:
        parts.append(booleans if layout.is_plain else ox.emit("Abs", booleans))
    if widths[Bank.CATEGORY]:
        codes = _codes(categories, ox.constant(layout.category_counts, dtypes.int32))
        parts.append(ox.cast(codes, dtypes.float32))
    if layout.fillers is not None:
        parts.append(ox.where(ox.emit("IsNaN", numbers), ox.constant(layout.fillers), numbers))
    if widths[Bank.SET]:
        parts.append(_flags(layout, *(require_rank(x, "sets", 1) for x in sets)))
    return concat(parts, 1) if parts else numbers


def _codes(categories: Value, counts: Value) -> Value:
    """A category that the model does not know counts as 0."""
    return ox.where((categories < MISSING) | (categories >= counts), 0, categories) + CODE_SHIFT


def _flags(layout: Layout, items: Value, set_splits: Value, row_splits: Value) -> Value:
    """For each row, 1 in the columns of the items that its sets hold."""
    count, width, height = len(layout.set_sizes), int(layout.flags.max()) + 1, ox.size_of(row_splits, 0) - 1
    is_even = ox.equal(row_splits, ox.emit("Range", 0, (height + 1) * count, count))
    set_splits = ox.checked(set_splits, is_even, f"each example must have {count} sets")
    set_splits = checked_splits(
        require_shape(set_splits, "sets' splits", height * count + 1), ox.size_of(items, 0)
    )
    sets, _ = rows_and_columns(set_splits)
    features = ox.emit("Mod", sets, count)
    items = ox.as_int64(items)
    items = ox.where(
        ox.equal(pick(items, pick(set_splits, sets)), MISSING), MISSING, items
    )  # the first decides
    offsets = pick(ox.constant(splits_of(layout.set_sizes + CODE_SHIFT + 1)), features)
    columns = pick(
        ox.constant(layout.flags), offsets + _codes(items, pick(ox.constant(layout.set_sizes), features))
    )
    zeros, ones = (
        ox.full([height * width], 0, dtypes.float32),
        ox.full(ox.shape_of(columns), 1, dtypes.float32),
    )
    flags = ox.emit("ScatterElements", zeros, sets / count * width + columns, ones)
    return ox.with_shape(ox.reshape(flags, [height, width]), [None, width])
