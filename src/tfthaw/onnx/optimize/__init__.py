"""The passes that make a lowered block faster and easier to read, for running and exporting alike."""

from collections.abc import Callable

from tfthaw.onnx.ir import Block
from tfthaw.onnx.optimize.conv1d_as_2d import sink_squeezes
from tfthaw.onnx.optimize.duplicates import merge_duplicates
from tfthaw.onnx.optimize.fold_affine import fold_into_convolutions
from tfthaw.onnx.optimize.fold_reshapes import fold_dense_reshapes
from tfthaw.onnx.optimize.fuse_gelu import fuse_gelus
from tfthaw.onnx.optimize.fuse_layer_norm import fuse_layer_norms
from tfthaw.onnx.optimize.fuse_prelu import fuse_prelus
from tfthaw.onnx.optimize.layout import sink_transposes
from tfthaw.onnx.optimize.list_scans import scan_lists
from tfthaw.onnx.optimize.loop_counts import count_loops
from tfthaw.onnx.optimize.loop_fusion import fuse_recurrent_loops
from tfthaw.onnx.optimize.python_idioms import skip_detours
from tfthaw.onnx.passes import remove_unused

PASSES: tuple[Callable[[Block], None], ...] = (
    count_loops,
    scan_lists,
    fuse_recurrent_loops,
    fuse_gelus,
    fuse_prelus,
    sink_squeezes,
    sink_transposes,
    fold_into_convolutions,
    fold_dense_reshapes,
    fuse_layer_norms,
    skip_detours,
    merge_duplicates,  # last, since the fusions want values that have one user
)


def optimize(block: Block) -> None:
    for apply in PASSES:
        apply(block)
        remove_unused(block)
