"""Mends the places where ONNX Runtime lacks a kernel, or computes something else than TensorFlow."""

from tfthaw.onnx.ir import Block


def legalize(block: Block) -> None:
    pass
