"""Every fusion, in the order in which they apply. Running and exporting share them."""

from tfthaw.compile.rewrites.dilation import dilated_convolution
from tfthaw.compile.rewrites.embedding_bags import embedding_bag
from tfthaw.compile.rewrites.row_fill import filled_rows
from tfthaw.errors import InputError
from tfthaw.onnx.ir import CHECK, ERFC, Block
from tfthaw.onnx.optimize.conv1d_as_2d import sink_squeeze
from tfthaw.onnx.optimize.duplicates import merge_duplicates
from tfthaw.onnx.optimize.fold_affine import fold_into_convolutions
from tfthaw.onnx.optimize.fold_reshapes import fold_dense_reshapes
from tfthaw.onnx.optimize.fuse_gelu import fuse_gelus
from tfthaw.onnx.optimize.fuse_layer_norm import fuse_layer_norms
from tfthaw.onnx.optimize.fuse_prelu import fuse_prelus
from tfthaw.onnx.optimize.layout import sink_transposes
from tfthaw.onnx.optimize.list_scans import scan_lists
from tfthaw.onnx.optimize.loop_counts import count_loop
from tfthaw.onnx.optimize.loop_fusion import fuse_recurrent_loop
from tfthaw.onnx.optimize.python_idioms import skip_detour
from tfthaw.onnx.passes import each_node
from tfthaw.onnx.pipeline import Pass, run_passes, switches

# These are offered a TensorFlow node in place of its op's function. They give its output or raise
# NoMatchError. They cannot wait for the block, since the ops behind them use the shapes that they give.
WHILE_LOWERING = (
    Pass("embedding_bags", embedding_bag, ["Select"]),
    Pass("filled_rows", filled_rows, ["Select"]),
    Pass("dilations", dilated_convolution, ["BatchToSpaceND", "BatchToSpace"]),
)
ON_THE_BLOCK = (
    Pass("lowering", lambda block: None),  # to dump and check what the ops emitted
    Pass("loop_counts", each_node(count_loop), ["Loop"]),
    Pass("list_scans", scan_lists, ["Loop"]),
    Pass("recurrent_cells", each_node(fuse_recurrent_loop), ["Loop"]),
    Pass("gelus", fuse_gelus, [ERFC, "Erf", "Pow"]),
    Pass("prelus", fuse_prelus, ["Where"]),
    Pass("conv1d_as_2d", each_node(sink_squeeze), ["Conv"]),
    Pass("layout", sink_transposes, ["Transpose"]),
    Pass("convolution_affines", fold_into_convolutions, ["Conv"]),
    Pass("dense_reshapes", fold_dense_reshapes, ["Reshape"]),
    Pass("layer_norms", fuse_layer_norms, ["ReduceMean"]),
    Pass("python_idioms", each_node(skip_detour), ["Gather", "Transpose", CHECK]),
    Pass("duplicates", merge_duplicates),  # last, since the fusions want values that have one user
)
_NAMES = [*(step.name for step in WHILE_LOWERING + ON_THE_BLOCK), "slow_kernels", "onnxruntime"]


def optimize(block: Block) -> None:
    if unknown := {*switches()} - {"dump", "check", *(f"-{name}" for name in _NAMES)}:
        raise InputError(f"TFTHAW_PASSES has {min(unknown)!r}. Use dump, check or -{', -'.join(_NAMES)}")
    run_passes(block, *ON_THE_BLOCK)
