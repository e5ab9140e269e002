"""NumPy's kernels for elementwise nodes. They write to `out`, and use wider registers than ONNX Runtime's."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.legalize.large_tensors import Sizes
from tfthaw.onnx.passes import rewrite
from tfthaw.onnx.shortcuts import SHORTCUT
from tfthaw.runtime.large.function_tables import FunctionTable

Kernel = Callable[..., Any]  # takes the operands, and then the result to fill

ELEMENTWISE = np.ufunc, FunctionTable  # the kernels of host steps that may join a chain
WORTH_A_HOST_STEP = 2**16  # elements


def _table(pairs: str) -> dict[str, np.ufunc]:
    return {
        name: getattr(np, own or name.lower()) for name, _, own in (p.partition("=") for p in pairs.split())
    }


_SAME_BITS = _table("""
    Add Sub=subtract Mul=multiply Neg=negative Abs Sign Sqrt Reciprocal Floor Ceil Round=rint IsNaN
    Equal Less LessOrEqual=less_equal Greater GreaterOrEqual=greater_equal
    And=logical_and Or=logical_or Xor=logical_xor Not=logical_not
    BitwiseAnd=bitwise_and BitwiseOr=bitwise_or BitwiseXor=bitwise_xor BitwiseNot=invert
""")
# These differ in the last digit. Log and Pow are left out: their results are often rounded to buckets.
_ROUNDED = _table("""
    Sin Cos Tan Asin=arcsin Acos=arccos Atan=arctan Sinh Cosh Asinh=arcsinh Acosh=arccosh Atanh=arctanh
""")
IN_FLOAT64 = _table("Exp Tanh")  # these too; in float32, ONNX Runtime's are as quick
_SCALAR_INSIDE = {(np.sin, dtypes.float64), (np.cos, dtypes.float64)}  # whatever NumPy reports


@cache
def _is_vectorised(ufunc: np.ufunc, dtype: DType) -> bool:
    """Most are with AVX-512 only, and are else slower than a formula."""
    from numpy.lib.introspect import opt_func_info

    loops = opt_func_info(f"^{ufunc.__name__}$").get(ufunc.__name__, {})
    current = next(
        (loop["current"] for types, loop in loops.items() if types[0] == dtype.numpy.char), "baseline"
    )
    return not current.startswith("baseline") and (ufunc, dtype) not in _SCALAR_INSIDE


def use_ufuncs(sizes: Sizes, block: Block) -> None:
    """Host steps for whole functions, before legalising spells them out. Tiles then take them in."""
    outermost = set(block.nodes)  # a host step in a body would take its loop out of ONNX Runtime

    def rule(node: Node) -> Value | None:
        is_shortcut = node.op_type == SHORTCUT
        kernel = node.attrs["kernel"] if is_shortcut else _ROUNDED.get(node.op_type)
        if not isinstance(kernel, ELEMENTWISE) or node.kernel:
            return None
        (result,), inputs = node.outputs, [*node.operands()][is_shortcut:]
        dtype = dtypes.float32 if result.dtype in (dtypes.float16, dtypes.bfloat16) else result.dtype
        is_quick = _is_vectorised(kernel, dtype) if isinstance(kernel, np.ufunc) else dtype is dtypes.float32
        is_quotient = kernel is np.tan and not is_quick and _is_vectorised(np.sin, dtype)
        is_large = node in outermost and sizes.of(result) >= WORTH_A_HOST_STEP
        if not ((is_quick or is_quotient) and dtype.is_float and is_large):
            return node.inputs[0] if is_shortcut else None
        widened, outputs = [ox.cast(x, dtype) for x in inputs], [(dtype, result.shape)]
        step = partial(ox.host, inputs=widened, outputs=outputs, name=node.op_type)
        return ox.cast(step(np.sin)[0] / step(np.cos)[0] if is_quotient else step(kernel)[0], result.dtype)

    rewrite(block, rule)


def choose(condition: Array, if_true: Array, if_false: Array, out: Array) -> None:
    """By bit masks, since `np.where` branches on each element."""
    if (count := np.count_nonzero(condition)) in (0, condition.size):
        return np.copyto(out, if_true if count else if_false)
    result, first, second = (x.view(f"i{out.itemsize}") for x in (out, if_true, if_false))
    np.bitwise_xor(first, second, result)
    np.multiply(result, condition, result)
    np.bitwise_xor(result, second, result)
    return None


def _sign(x: Array, out: Array) -> None:
    """Twice as fast as `np.sign`. Two factors lift the least number above 1, and adding 0 turns -0 into 0."""
    factor = np.finfo(x.dtype).max ** 0.75
    np.multiply(np.multiply(x, factor, out), factor, out)
    np.add(out.clip(-1, 1, out), 0, out)


def _with_scalar(extreme: np.ufunc, x: Array, y: Array, out: Array) -> None:
    """Only two whole operands are compared in vector registers."""
    if not x.ndim or not y.ndim:
        out[...] = y if x.ndim else x
        x, y = x if x.ndim else y, out
    extreme(x, y, out=out)


def _cast(x: Array, out: Array) -> None:
    np.copyto(out, x, "unsafe")


def _by_positive(is_remainder: bool, x: Array, y: Array, out: Array) -> None:
    """NumPy divides by a scalar without a division, but rounds down where ONNX rounds toward zero."""
    if is_remainder:
        np.subtract(x, np.multiply(np.floor_divide(x, y, out), y, out), out)
    else:
        np.multiply(x < 0, y - 1, out)
        np.floor_divide(np.add(out, x, out), y, out)


def kernel_of(node: Node) -> Kernel | None:
    """For a node that is legal, if NumPy's is the quicker one. Only a ufunc may write over its operand."""
    if node.kernel:
        return node.kernel
    op_type, (x, *others), (result,) = node.op_type, node.operands(), node.outputs
    if op_type == "Where":
        return choose
    if op_type == "Sign" and x.dtype.is_float:
        return _sign
    if op_type in IN_FLOAT64 and x.dtype is dtypes.float64 and _is_vectorised(IN_FLOAT64[op_type], x.dtype):
        return IN_FLOAT64[op_type]
    if op_type == "Cast":
        is_slow = dtypes.float16 in (x.dtype, result.dtype)
        return None if is_slow or (x.dtype.is_float and result.dtype.is_integer) else _cast
    scalars = [y.array for y in others if y.array is not None and not y.rank]
    if op_type in ("Div", "Mod") and x.dtype.is_integer:
        is_quick = scalars and scalars[0] > 0 and not node.attrs.get("fmod")
        return partial(_by_positive, op_type == "Mod") if is_quick else None
    if op_type in ("Max", "Min") and len(others) == 1:
        return partial(_with_scalar, np.maximum if op_type == "Max" else np.minimum)
    if op_type == "Clip" and len(scalars) == 2 and scalars[0] <= scalars[1]:
        return np.ndarray.clip
    if op_type == "BitShift":
        return np.left_shift if node.attrs["direction"] == "LEFT" else np.right_shift
    return np.divide if op_type == "Div" else _SAME_BITS.get(op_type)
