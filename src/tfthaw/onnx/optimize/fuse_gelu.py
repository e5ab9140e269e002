"""Finds GELU in the forms that Keras and TensorFlow write it in: with Erfc, with Erf, or with Tanh."""

import math
from functools import partial

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import ERFC, Block, Node, Value
from tfthaw.onnx.legalize.saturation import delicate_values
from tfthaw.onnx.matching import MODERATE, expect, made_by, scalar, with_constant
from tfthaw.onnx.passes import rewrite

MAX_SCALINGS = 4
_CUBIC_WEIGHT = 0.044715


def _is_near(found: float | None, wanted: float) -> bool:
    return found is not None and math.isclose(found, wanted, rel_tol=2e-7)


def _scaling(node: Node | None) -> tuple[Value, float] | None:
    """The operand and the factor of a node that multiplies by a number."""
    if node is None or node.op_type not in ("Neg", "Mul", "Div"):
        return None
    if node.op_type == "Neg":
        return next(node.operands()), -1.0
    operand, constant = with_constant(node) or (None, None)
    if operand is None or constant is None or constant.shape != () or not (number := scalar(constant)):
        return None
    if not 1 / MODERATE < abs(number) < MODERATE:
        return None
    if node.op_type == "Mul":
        return operand, number
    return (operand, 1 / number) if operand is node.inputs[0] else None


def _unscaled(value: Value) -> tuple[Value, float]:
    factor = 1.0
    for _ in range(MAX_SCALINGS):
        if (found := _scaling(made_by(value, "Neg", "Mul", "Div"))) is None:
            break
        value, factor = found[0], factor * found[1]
    return value, factor


def _argument(value: Value, op_type: str, factor: float) -> Value | None:
    """The x in `value = op(factor * x)`."""
    if (node := made_by(value, op_type)) is None:
        return None
    x, found = _unscaled(next(node.operands()))
    return x if _is_near(found, factor) else None


def _is_cubic(value: Value | None, x: Value) -> bool:
    """Whether it is x plus the usual share of its cube."""
    terms = [] if (node := made_by(value, "Add")) is None else [*node.operands()]
    if x not in terms:
        return False
    cube, weight = _unscaled(terms[1 - terms.index(x)])
    power = made_by(cube, "Pow")
    is_cube = power is not None and power.inputs[0] is x and scalar(power.inputs[1]) == 3
    return is_cube and _is_near(weight, _CUBIC_WEIGHT)


def _approximation(gate: Value, x: Value) -> str | None:
    """Gelu's attribute, if `gate` is twice the normal distribution function of x."""
    if _argument(gate, ERFC, -math.sqrt(0.5)) is x:
        return "none"
    odd, one = with_constant(made_by(gate, "Add")) or (None, None)
    if odd is None or scalar(one) != 1:
        return None
    if _argument(odd, "Erf", math.sqrt(0.5)) is x:
        return "none"
    return "tanh" if _is_cubic(_argument(odd, "Tanh", math.sqrt(2 / math.pi)), x) else None


def _fuse(delicate: set[Value], node: Node) -> Value | None:
    if node.op_type not in ("Mul", "Div") or node.outputs[0].dtype is not dtypes.float32:
        return None
    inner, outer_factor = _unscaled(node.outputs[0])
    product = expect(made_by(inner, "Mul"))
    (first, first_factor), (second, second_factor) = map(_unscaled, product.operands())
    expect(_is_near(outer_factor * first_factor * second_factor, 0.5))
    for x, gate in ((first, second), (second, first)):
        expect(not (made_by(gate, ERFC) and node.outputs[0] in delicate))  # Gelu loses the negative tail
        if x.shape is not None and gate.shape == x.shape and (form := _approximation(gate, x)):
            return ox.emit("Gelu", x, approximate=form)
    return None


def fuse_gelus(block: Block) -> None:
    rewrite(block, partial(_fuse, delicate_values(block)))
