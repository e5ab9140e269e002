"""The passes that make a lowered block faster and easier to read, for running and exporting alike."""

from collections.abc import Callable

from tfthaw.onnx.ir import Block
from tfthaw.onnx.passes import remove_unused

PASSES: tuple[Callable[[Block], None], ...] = ()


def optimize(block: Block) -> None:
    for apply in PASSES:
        apply(block)
        remove_unused(block)
