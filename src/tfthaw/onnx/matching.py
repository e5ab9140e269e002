"""What passes ask about a value when they look for a pattern."""

import math
from typing import TypeVar

from tfthaw.onnx.builder import static
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value

MODERATE = 2**16
T = TypeVar("T")


class NoMatchError(Exception):
    """The graph computes something else than the pattern."""


def expect(found: T | None) -> T:
    if not found:
        raise NoMatchError
    return found


def made_by(value: Value | None, *op_types: str) -> Node | None:
    """The node that computes a value in each run, if it is one of these ONNX ops."""
    if value is None or value.is_constant or (node := value.producer) is None:
        return None
    return node if node.op_type in op_types and node.kernel is None else None


def scalar(value: Value | None) -> float | None:
    """The number in a constant of one element."""
    shape = integers(value.shape) if value is not None and value.is_constant else None
    if (
        value is None
        or shape is None
        or math.prod(shape) != 1
        or not (value.dtype.is_float or value.dtype.is_integer)
    ):
        return None
    return float(static(value).item())


def is_moderate(constant: Value, op_type: str = "Add") -> bool:
    """Whether this operand can be folded into weights, with no overflow, underflow or lost rounding."""
    largest = float(abs(static(constant)).max(initial=0))
    return largest <= MODERATE and (op_type == "Add" or largest >= 1 / MODERATE)


def constant_ints(value: Value | None) -> list[int] | None:
    return static(value).reshape(-1).tolist() if value is not None and value.is_constant else None


def with_constant(node: Node | None) -> tuple[Value, Value] | None:
    """The operands of a binary node that has just one constant: the other one first."""
    if node is None:
        return None
    first, second = node.operands()
    if first.is_constant == second.is_constant:
        return None
    return (second, first) if first.is_constant else (first, second)


def varies_along(value: Value, axis: int, like: Value) -> bool:
    """Whether `value` broadcasts onto `like` without growing it, and differs along `axis` at most."""
    if value.shape is None or like.shape is None or len(value.shape) > len(like.shape):
        return False
    first = len(like.shape) - len(value.shape)
    return all(
        size == 1 or (position == axis % len(like.shape) and size == like.shape[position])
        for position, size in enumerate(value.shape, first)
    )
