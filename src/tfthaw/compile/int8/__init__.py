"""`precision="int8"`: calibrates on samples, chooses the layers, and says what they cost."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfthaw.errors import InputError

if TYPE_CHECKING:
    from tfthaw.compile.compiler import Lowered
    from tfthaw.onnx.int8.qdq import Recipe

Precision: TypeAlias = Literal["float32", "int8"]
# The inputs of one call or of several, or what makes them from the float32 function.
Samples: TypeAlias = Mapping[str, Any] | Iterable[Any] | Callable[[Any], Any]

TOLERANCE = 0.02


def wants_int8(precision: str, samples: object, tolerance: float) -> bool:
    """Checks the options, before any work is done."""
    if precision not in ("float32", "int8"):
        raise InputError(f"The precision must be 'float32' or 'int8', not {precision!r}.")
    if precision == "float32" and (samples is not None or tolerance != TOLERANCE):
        raise InputError("Samples and a tolerance are for the precision int8. Ask for it, or leave them out.")
    if precision == "int8" and samples is None:
        raise InputError("The precision int8 needs samples: real inputs to calibrate and measure on.")
    if not isinstance(tolerance, int | float) or not tolerance > 0:
        raise InputError(f"The tolerance must be a number above 0, such as {TOLERANCE}, not {tolerance!r}.")
    return precision == "int8"


def apply_recipe(lowered: Lowered, recipe: Recipe) -> bool:
    """False if the block stays in float32, since it is not the one that was measured."""
    from tfthaw.onnx.builder import building
    from tfthaw.onnx.folding import fold_constants
    from tfthaw.onnx.int8.qdq import quantize
    from tfthaw.onnx.ir import Block
    from tfthaw.runtime.plan import evaluate

    if not recipe.chosen:
        return False
    if not recipe.versions.items() <= lowered.versions.items():
        message = "A variable has changed since int8 was calibrated, so the function now runs in float32."
        warnings.warn(f"{message} Compile it again.", stacklevel=1)
        return False
    with building(Block([]), evaluate):
        fold_constants(lowered.block)
        return quantize(lowered.block, recipe)
