"""From a seed to a graph and its inputs: one pattern, with one thing changed, or at times two or none."""

import random
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from fuzz.rewrites.patterns import PATTERNS

tf.get_logger().setLevel("ERROR")  # TF1 functions warn that they are deprecated

_SIBLINGS = [
    ("AddV2", "Sub", "Mul", "RealDiv", "Maximum"),
    ("Sum", "Mean", "Max", "Min"),
    ("Less", "LessEqual", "Greater", "GreaterEqual"),
    ("Sigmoid", "Tanh", "Erf", "Erfc", "Relu", "Sqrt", "Rsqrt", "Square", "Neg"),
    ("LogicalAnd", "LogicalOr"),
]


class Parts:
    """Makes a pattern's inputs, weights and choices."""

    def __init__(self, dice, dtype, unknown_axes):
        self.dtype, self.feeds = dtype, {}
        self._dice, self._unknown_axes = dice, unknown_axes
        self._numbers = np.random.default_rng(dice.getrandbits(32))

    def choice(self, *options):
        return self._dice.choice(options)

    def number(self, value):
        return tf.constant(value, self.dtype)

    def weights(self, *shape):
        return self.number((self._numbers.normal(size=shape) / 2).astype(self.dtype))

    def input(self, *shape, scale=1):
        return self._placeholder((self._numbers.normal(size=shape) * scale).astype(self.dtype))

    def indices(self, limit, *shape):
        return self._placeholder(self._numbers.integers(limit, size=shape, dtype=np.int32))

    def integer(self, value):
        return self._placeholder(np.array(value, np.int64))

    def _placeholder(self, array):
        shape = [None if axis in self._unknown_axes else size for axis, size in enumerate(array.shape)]
        tensor = tf.compat.v1.placeholder(array.dtype, shape, f"x{len(self.feeds)}")
        self.feeds[tensor.name] = array
        return tensor


@dataclass
class Case:
    graph: tf.compat.v1.GraphDef
    feeds: dict
    outputs: list
    unknown_axes: set
    story: list  # the pattern, and what was changed

    def nodes(self):
        return [*self.graph.node, *(node for f in self.graph.library.function for node in f.node_def)]


def make_case(seed, name=None):
    """Raises what TensorFlow raises for a pattern that it cannot build in the chosen dtype."""
    dice = random.Random(seed)
    name = name or dice.choice(sorted(PATTERNS))
    changes = dice.choices(CHANGES, k=dice.choice([0, 1, 1, 1, 1, 1, 2, 2]))
    dtype = dice.choice(["float64", "float64", "float16"]) if dice.random() < 0.25 else "float32"
    is_open = other_size in changes or dice.random() < 0.4
    unknown_axes = dice.choice([{0}, {0}, {1}, {0, 1}, {0, 1, 2}]) if is_open else set()
    parts = Parts(dice, dtype, unknown_axes)
    with tf.Graph().as_default() as graph, np.errstate(all="ignore"):
        results = tf.nest.flatten(PATTERNS[name](parts))
        outputs = [tf.identity(result, f"y{position}").name for position, result in enumerate(results)]
    needed = [name.partition(":")[0] for name in (*outputs, *parts.feeds)]
    pruned = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), needed)
    case = Case(pruned, parts.feeds, outputs, unknown_axes, [name, dtype, f"unknown {sorted(unknown_axes)}"])
    with np.errstate(all="ignore"):
        case.story += [told for change in changes if (told := change(case, dice))]
    return case


def _pick(dice, items):
    return dice.choice(items) if items else None


def _normal(array):
    """Without denormal numbers, which TensorFlow takes for 0 and tfthaw does not."""
    return array * (abs(array) >= np.finfo(array.dtype).tiny) if array.dtype.kind == "f" else array


def operand_order(case, dice):
    if node := _pick(dice, [n for n in case.nodes() if len(n.input) in (2, 3) and "T" in n.attr]):
        node.input[-2:] = node.input[-2:][::-1]
        return f"swapped the operands of {node.name}"
    return None


def other_op(case, dice):
    if found := _pick(dice, [(n, family) for n in case.nodes() for family in _SIBLINGS if n.op in family]):
        node, family = found
        node.op = dice.choice(family)
        return f"{node.name} is a {node.op}"
    return None


def other_operand(case, dice):
    nodes = [n for n in case.graph.node if n.op in _SIBLINGS[0] + _SIBLINGS[3]]
    if len(nodes) < 2:
        return None
    earlier, node = (nodes[place] for place in sorted(dice.sample(range(len(nodes)), 2)))
    node.input[position := dice.randrange(len(node.input))] = dice.choice([earlier.name, *earlier.input])
    return f"{node.name} reads {node.input[position]} at {position}"


def flag(case, dice):
    """Such as keep_dims or transpose_a."""
    flags = [(n, key) for n in case.nodes() for key in sorted(n.attr) if n.attr[key].HasField("b")]
    if found := _pick(dice, [(node, key) for node, key in flags if not key.startswith(("_", "grad_"))]):
        node, key = found
        node.attr[key].b ^= True
        return f"flipped {key} of {node.name}"
    return None


def _change_constant(case, dice, kind, change):
    constants = [(n, tf.make_ndarray(n.attr["value"].tensor)) for n in case.nodes() if n.op == "Const"]
    if found := _pick(dice, [(node, a) for node, a in constants if a.dtype.kind == kind and a.size]):
        node, old = found
        new = np.asarray(_normal(np.asarray(change(old.copy())).astype(old.dtype)))
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(new))
        return f"{node.name} is {new.tolist() if new.size < 9 else [new.flat[0].item(), '...']} {new.shape}"
    return None


def integer_constant(case, dice):
    """Such as an axis, a bound or an amount of padding."""

    def change(array):
        place = dice.randrange(array.size)
        array.flat[place] = dice.choice([0, 1, -1, 2, -2, array.flat[place] + 1, array.flat[place] - 1])
        return array

    return _change_constant(case, dice, "i", change)


def float_constant(case, dice):
    def change(array):
        near = [array * factor for factor in (-1, 2, 1.001, 1 + 1e-6, 1 + 1e-9, 1e-20, 1e20)]
        return dice.choice([*near, array + 1e-50, *(array * 0 + n for n in (0, 1, 3, np.inf))])

    return _change_constant(case, dice, "f", change)


def shape_of_a_constant(case, dice):
    def change(array):
        shapes = [array[None], array[..., None], array[None, None, None, None], array.flat[0]]
        return dice.choice([*shapes, array * np.linspace(1, 2, dice.choice([1, *(array.shape[-1:] or [8])]))])

    return _change_constant(case, dice, "f", change)


def constant_as_an_input(case, dice):
    constants = [
        n for n in case.graph.node if n.op == "Const" and tf.as_dtype(n.attr["dtype"].type).is_floating
    ]
    if node := _pick(dice, constants):
        case.feeds[f"{node.name}:0"] = tf.make_ndarray(node.attr["value"].tensor)
        node.op = "Placeholder"
        node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
        del node.attr["value"]
        return f"{node.name} is an input"
    return None


def second_reader(case, dice):
    if node := _pick(dice, [n for n in case.graph.node if "T" in n.attr and n.op != "Identity"]):
        case.outputs.append(f"{node.name}:0")
        case.outputs[:] = dict.fromkeys(case.outputs)
        return f"{node.name} is an output too"
    return None


def extreme_values(case, dice):
    if (name := _pick(dice, [n for n, a in case.feeds.items() if a.size and a.dtype != np.int32])) is None:
        return None
    array = case.feeds[name]
    if array.dtype.kind == "i":
        array[...] = dice.choice([0, -1, 2**31 - 2, 2**32 + 1, 2**63 - 1, 2**63 - 3, -(2**63)])
        return f"{name} is {array}"
    if dice.random() < 0.5:
        array.flat[dice.randrange(array.size)] = item = dice.choice([np.nan, np.inf, -np.inf, 0.0, -0.0])
        return f"{name} holds {item}"
    scale, shift = dice.choice(
        [(1e-6, 0), (1e-20, 0), (30, 0), (1e4, 0), (1e15, 0), (0, 0), (1, 1e3), (1, -20)]
    )
    if array.dtype == np.float16:  # TensorFlow's sums of halves overflow, and those of tfthaw do not
        scale, shift = min(scale, 3), min(shift, 3)
    array[...] = _normal(array * scale + shift)
    return f"{name} times {scale} plus {shift}"


def other_size(case, dice):
    axis, size = dice.choice(sorted(case.unknown_axes)), dice.choice([0, 0, 1, 1, 3])
    names = [name for name, array in case.feeds.items() if array.ndim > axis and array.shape[axis]]
    names = dice.choice([names, names, names[:1], names[-1:]])
    for name in names:
        case.feeds[name] = case.feeds[name].take(np.arange(size), axis, mode="wrap")
    return f"axis {axis} of {names} has size {size}"


CHANGES = [
    *(operand_order, other_op, other_operand, flag, second_reader, shape_of_a_constant, constant_as_an_input),
    *(integer_constant, float_constant, extreme_values, other_size) * 2,
]
