"""The passes that make a lowered block faster and easier to read, for running and exporting alike."""

from collections.abc import Callable

from tfthaw.onnx.detours import skip_detours
from tfthaw.onnx.duplicates import merge_duplicates
from tfthaw.onnx.fold_affine import fold_into_convolutions
from tfthaw.onnx.fold_reshapes import fold_dense_reshapes
from tfthaw.onnx.fuse_gelu import fuse_gelus
from tfthaw.onnx.fuse_layer_norm import fuse_layer_norms
from tfthaw.onnx.fuse_prelu import fuse_prelus
from tfthaw.onnx.ir import Block
from tfthaw.onnx.layout import sink_transposes
from tfthaw.onnx.list_scans import scan_lists
from tfthaw.onnx.loop_counts import count_loops
from tfthaw.onnx.loop_fusion import fuse_recurrent_loops
from tfthaw.onnx.passes import remove_unused
from tfthaw.onnx.sequences import sink_squeezes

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
