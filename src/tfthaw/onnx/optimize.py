"""The passes that make a lowered block faster and easier to read, for running and exporting alike."""

from collections.abc import Callable

from tfthaw.onnx.fold_affine import fold_into_convolutions
from tfthaw.onnx.ir import Block
from tfthaw.onnx.layout import sink_transposes
from tfthaw.onnx.passes import remove_unused

PASSES: tuple[Callable[[Block], None], ...] = (
    sink_transposes,
    fold_into_convolutions,
)


def optimize(block: Block) -> None:
    for apply in PASSES:
        apply(block)
        remove_unused(block)
