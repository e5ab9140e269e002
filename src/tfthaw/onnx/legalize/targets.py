"""Where a block will run, and what ONNX Runtime lacks or gets wrong there."""

from collections.abc import Callable, Mapping
from dataclasses import field

from tfthaw.dtypes import DType, string
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize import deviations, guards, kernels, optimizers, slow_kernels
from tfthaw.onnx.pipeline import Pass
from tfthaw.structs import struct


@struct
class Target:
    mends: Mapping[str, Callable[[Node], Value | None]] = field(default_factory=deviations.MENDS.copy)
    pooled: frozenset[DType] = kernels.POOLED
    has_host: bool = True  # whether NumPy may stand in for a kernel that is inexact or checks too little
    speedups: tuple[Pass, ...] = slow_kernels.PASSES
    guards: tuple[Pass, ...] = guards.passes(is_for_run=True)
    left_out_optimizers: frozenset[str] = optimizers.LEFT_OUT
    has_blocked_layout: bool = True  # for convolutions, as long as their own graph holds the weights


CPU = Target()
# Another provider leaves the nodes that it lacks to the CPU's kernels, so only their tuning goes.
OTHER_PROVIDER = Target(speedups=(), has_blocked_layout=False)
FILE = Target(
    pooled=kernels.POOLED - {string},
    has_host=False,
    speedups=(),
    guards=guards.passes(is_for_run=False),
    left_out_optimizers=frozenset(),
)
