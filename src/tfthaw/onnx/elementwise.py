"""The nodes that make each element from the like elements of their operands, whatever lies beside them."""

from tfthaw.onnx.ir import Effect, Node

# Kernels for functions such as Exp may round an element by where it lies, so they are not among these.
_EXACT = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Sign", "Max", "Min", "Clip", "Relu", "Cast", "Where"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"}
    | {"Floor", "Ceil", "Round", "IsNaN", "IsInf"}
)
# Host steps whose other inputs are settings. No value of the first makes these fail.
_TOTAL_ON_HOST = frozenset(
    {"LookupTableFind", "StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"}
    | {"AsString", "StringLower", "StringUpper", "StringStrip", "StringLength"}
)
_ON_HOST = _TOTAL_ON_HOST | {"StringToNumber", "DecodeBase64", "StaticRegexReplace", "StaticRegexFullMatch"}


def takes_any_value(node: Node) -> bool:
    """Of an elementwise node: whether it succeeds whatever the elements are."""
    return node.op_type not in {"Div", "Mod", *_ON_HOST - _TOTAL_ON_HOST}


def elementwise_operands(node: Node) -> int:
    """How many of the first inputs the node takes element by element. 0 for any other kind of node."""
    if node.effect is not Effect.NONE or len(node.outputs) != 1:
        return 0
    if node.kernel is None or node.op_type == "Equal":
        return len(node.inputs) if node.op_type in _EXACT else 0
    if node.op_type not in _ON_HOST:
        return 0
    first, *settings = node.operands()
    return int(first.shape == node.outputs[0].shape and all(value.shape == () for value in settings))
