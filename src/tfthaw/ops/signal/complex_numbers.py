"""Complex numbers from their parts, and back."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.export.complex_parts import Parts, joined, magnitude, parts
from tfthaw.ops.common.elementwise import conjugate
from tfthaw.ops.context import Context
from tfthaw.ops.math.arithmetic import atan2
from tfthaw.ops.registry import op
from tfthaw.runtime.parallel import by_elements

_MEASURES: dict[str, tuple[Callable[[Array], Array], Callable[[Parts], Value]]] = {
    "Real": (lambda z: z.real.copy(), lambda z: z[0]),
    "Imag": (lambda z: z.imag.copy(), lambda z: z[1]),
    "ComplexAbs": (partial(by_elements, np.abs), magnitude),
    "Angle": (partial(by_elements, np.angle), lambda z: atan2(z[1], z[0])),
}

op("Complex")(joined)
op("Conj")(conjugate)


def _from_parts(formula: Callable[[Parts], Value], z: Value) -> Value:
    return formula(parts(z))


@op(*_MEASURES)
def measure(z: Value, *, context: Context) -> list[Value]:
    kernel, formula = _MEASURES[context.op]
    outputs = [(context.output_dtypes[0], z.shape)]
    return ox.host(kernel, [z], outputs, name=context.op, export=partial(_from_parts, formula))
