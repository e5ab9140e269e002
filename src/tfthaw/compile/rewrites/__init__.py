"""Every fusion, in the order in which they apply. Running and exporting share them."""

from tfthaw.errors import InputError
from tfthaw.onnx.ir import CHECK, ERFC, Block
from tfthaw.onnx.optimize.duplicates import merge_duplicates
from tfthaw.onnx.passes import each_node
from tfthaw.onnx.pipeline import Pass, on_use, run_passes, switches

# These are offered a TensorFlow node in place of its op's function. They give its output or raise
# NoMatchError. They cannot wait for the block, since the ops behind them use the shapes that they give.
WHILE_LOWERING = (
    Pass("embedding_bags", on_use("compile.rewrites.embedding_bags.embedding_bag"), ["Select"]),
    Pass("filled_rows", on_use("compile.rewrites.row_fill.filled_rows"), ["Select"]),
    Pass(
        "dilations",
        on_use("compile.rewrites.dilation.dilated_convolution"),
        ["BatchToSpaceND", "BatchToSpace"],
    ),
)
ON_THE_BLOCK = (
    Pass("lowering", lambda block: None),  # to dump and check what the ops emitted
    Pass("loop_counts", each_node(on_use("onnx.optimize.loop_counts.count_loop")), ["Loop"]),
    Pass("list_scans", on_use("onnx.optimize.list_scans.scan_lists"), ["Loop"]),
    Pass("recurrent_cells", each_node(on_use("onnx.optimize.loop_fusion.fuse_recurrent_loop")), ["Loop"]),
    Pass("loop_draws", each_node(on_use("onnx.optimize.loop_draws.draw_ahead")), ["Loop"]),
    Pass("gelus", on_use("onnx.optimize.fuse_gelu.fuse_gelus"), [ERFC, "Erf", "Pow"]),
    Pass("prelus", on_use("onnx.optimize.fuse_prelu.fuse_prelus"), ["Where"]),
    Pass("conv1d_as_2d", each_node(on_use("onnx.optimize.conv1d_as_2d.sink_squeeze")), ["Conv"]),
    Pass("layout", on_use("onnx.optimize.layout.sink_transposes"), ["Transpose"]),
    Pass("convolution_affines", on_use("onnx.optimize.fold_affine.fold_into_convolutions"), ["Conv"]),
    Pass("dense_reshapes", on_use("onnx.optimize.fold_reshapes.fold_dense_reshapes"), ["Reshape"]),
    Pass("layer_norms", on_use("onnx.optimize.fuse_layer_norm.fuse_layer_norms"), ["ReduceMean"]),
    Pass(
        "python_idioms",
        each_node(on_use("onnx.optimize.python_idioms.skip_detour")),
        ["Gather", "Min", "Transpose", CHECK],
    ),
    Pass(
        "single_rows",
        each_node(on_use("onnx.optimize.single_rows.whole_row")),
        ["StringSplit", "StringSplitV2", "StringNGrams"],
    ),
    Pass(
        "dense_columns",
        each_node(on_use("compile.rewrites.dense_columns.keep_dense")),
        ["EmbeddingBag", "SparseToDense"],
    ),
    Pass(
        "unknown_words",
        each_node(on_use("compile.rewrites.unknown_words.hash_unknown_words")),
        ["StringToHashBucketFast", "StringToHashBucket", "StringToHashBucketStrong"],
    ),
    Pass("duplicates", merge_duplicates),  # late, since the fusions above want values that have one user
    Pass("unrolled_cells", on_use("onnx.optimize.unrolled_cells.fuse_unrolled_cells"), ["Tanh"]),
)
_NAMES = [
    *(step.name for step in WHILE_LOWERING + ON_THE_BLOCK),
    "slow_kernels",
    "large_tensors",
    "batches",
    "batched_loops",
    "onnxruntime",
]


def optimize(block: Block) -> None:
    if unknown := {*switches()} - {"dump", "check", "large", *(f"-{name}" for name in _NAMES)}:
        raise InputError(
            f"TFTHAW_PASSES has {min(unknown)!r}. Use dump, check, large or -{', -'.join(_NAMES)}"
        )
    run_passes(block, *ON_THE_BLOCK)
