"""Mutations that keep a meta graph well formed, and so reach past the message parser."""

from functools import cache

import numpy as np

from fuzz.graph_seeds import const
from tfthaw import dtypes
from tfthaw.formats.attrs import FunctionRef, from_python
from tfthaw.graph.op_signatures import standard_op_defs
from tfthaw.ops.registry import all_ops
from tfthaw.proto import MetaGraphDef

NUMBERS = [0, 0, 1, 1, 1, 2, 2, 3, 4, -1, -2, 7, 100, 10**5, 2**31 - 1, -(2**31)]
WORDS = [
    "",
    "SAME",
    "VALID",
    "NCHW",
    "NHWC",
    "REFLECT",
    "UTF-8",
    "loop",
    "ab,bc->ac",
    "../up",
    "\x1b[2J",
    "^",
    "x:9",
    "a:b:c",
    "2 2 1,1:-",
]
TYPES = [*[dtypes.float32] * 4, *[dtypes.int32] * 4, dtypes.int64, dtypes.string, dtypes.bool_]
FLOW = ["Enter", "Exit", "Merge", "Switch", "NextIteration", "LoopCond", "Identity", "NoOp", "While", "If"]


@cache
def _op_defs():
    return [standard_op_defs()[name] for name in sorted(all_ops().keys() & standard_op_defs().keys())]


def _tensor(dice, dtype):
    shape = [dice.choice([0, 1, 2, 2, 2, 3]) for _ in range(dice.choice([0, 0, 0, 1, 1, 1, 2, 3, 4]))]
    if dtype.itemsize:
        with np.errstate(all="ignore"):
            return (
                np.array(dice.choices(NUMBERS, k=np.prod(shape, dtype=int)))
                .astype(dtype.numpy)
                .reshape(shape)
            )
    return np.array([w.encode() for w in dice.choices(WORDS, k=np.prod(shape, dtype=int))], object).reshape(
        shape
    )


def _value(kind, dice, graph):
    """A value for an attribute of a kind, as an op's definition spells that."""
    if kind.startswith("list("):
        return [_value(kind[5:-1], dice, graph) for _ in range(dice.choice([0, 1, 1, 2, 4, 4, 5]))]
    return {
        "int": lambda: dice.choice([*NUMBERS, 2**62]),
        "float": lambda: dice.choice([0.0, 0.5, -1.0, 1e38, np.inf, np.nan]),
        "bool": lambda: dice.random() < 0.5,
        "string": lambda: dice.choice(WORDS),
        "type": lambda: dice.choice(dice.choice([TYPES, TYPES, dtypes.ALL])),
        "shape": lambda: tuple(dice.choices([None, *NUMBERS], k=dice.randrange(4))),
        "tensor": lambda: _tensor(dice, dice.choice(TYPES)),
        "func": lambda: FunctionRef(dice.choice(["f", *(f.signature.name for f in graph.library.function)])),
    }[kind]()


def _edge(nodes, dice):
    spelled = [name for node in nodes for name in node.input]
    name = dice.choice(nodes).name
    return dice.choice(
        [name, name, f"^{name}", f"{name}:1", f"{name}:output:0", *dice.sample(spelled, min(4, len(spelled)))]
    )


def _change_edge(meta, nodes, dice):
    inputs = dice.choice(nodes).input
    start = dice.randrange(len(inputs) + 1)
    inputs[start : start + dice.choice([0, 1, 1, 1])] = [_edge(nodes, dice)] * dice.choice([0, 1, 1, 1])


def _change_op(meta, nodes, dice):
    dice.choice(nodes).op = dice.choice(
        [dice.choice(FLOW), dice.choice(nodes).op, dice.choice(_op_defs()).name]
    )


def _change_attribute(meta, nodes, dice):
    node = dice.choice(nodes)
    attrs = standard_op_defs()[node.op].attr if node.op in standard_op_defs() else []
    if attrs:
        attr = dice.choice(attrs)
        kind = (
            attr.type
            if dice.random() < 0.8
            else dice.choice(["int", "string", "func", "list(int)", "tensor"])
        )
        node.attr[attr.name].CopyFrom(from_python(_value(kind, dice, meta.graph_def)))


def _append_op(meta, nodes, dice):
    """Make the output any op that tfthaw knows, with inputs of the right types."""
    op_def, nodes = dice.choice(_op_defs()), meta.graph_def.node
    attrs = {}
    for attr in op_def.attr:
        if attr.HasField("default_value") and dice.random() < 0.7:
            continue
        allowed = attr.allowed_values.list.type
        choices = [dtype for dtype in (*TYPES, *TYPES, *dtypes.ALL) if dtype.number in allowed]
        is_choice = choices and not attr.type.startswith("list")
        attrs[attr.name] = from_python(
            dice.choice(choices) if is_choice else _value(attr.type, dice, meta.graph_def)
        )
    values = {attr.name: attrs.get(attr.name, attr.default_value) for attr in op_def.attr}
    name, inputs = f"n{len(nodes)}", []
    for arg in op_def.input_arg:
        numbers = (
            values[arg.type_list_attr].list.type
            if arg.type_list_attr
            else [arg.type or values[arg.type_attr].type]
        )
        for number in list(numbers) * (min(values[arg.number_attr].i, 3) if arg.number_attr else 1):
            dtype = dtypes.from_number(number)
            if dtype.kind == "opaque" or (dtype is dtypes.float32 and dice.random() < 0.5):
                inputs.append(dice.choice(nodes).name if dtype.kind == "opaque" else "x")
            else:
                inputs.append(f"{name}/{len(inputs)}")
                nodes.append(const(inputs[-1], _tensor(dice, dtype)))
    nodes.add(name=name, op=op_def.name, input=inputs, attr=attrs)
    meta.signature_def["serving_default"].outputs["y"].name = name


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            is_map = field.message_type.GetOptions().map_entry
            for item in (
                [value[k] for k in sorted(value)] if is_map else value if field.is_repeated else [value]
            ):
                if hasattr(item, "ListFields"):
                    yield from _messages(item)


def _change_any_field(meta, nodes, dice):
    """This reaches the signatures, savers, collections and objects too."""
    outside_graph = [
        value for field, value in meta.ListFields() if field.name in ("object_graph_def", "saver_def")
    ]
    root = dice.choice(
        [meta, meta, *outside_graph, *meta.signature_def.values(), *meta.graph_def.library.function]
    )
    message = dice.choice(list(_messages(root)))
    present = [field for field, _ in message.ListFields()]
    field = dice.choice(present if present and dice.random() < 0.7 else [*message.DESCRIPTOR.fields, None])
    if field is None:
        return
    held = getattr(message, field.name)
    if dice.random() < 0.15 or (field.message_type and field.message_type.GetOptions().map_entry):
        message.ClearField(field.name)
    elif field.message_type and field.is_repeated:
        held.append(dice.choice(held)) if held and dice.random() < 0.7 else held.add()
    elif field.message_type:
        held.SetInParent()
    else:
        word = dice.choice([dice.choice(WORDS), _edge(nodes, dice), dice.choice(nodes).name])
        number = dice.choice([dice.choice(NUMBERS), dice.randrange(35)])
        number = abs(number) if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64) else number
        value = {field.TYPE_STRING: word, field.TYPE_BYTES: word.encode(), field.TYPE_BOOL: number > 1}.get(
            field.type, number
        )
        if field.is_repeated:
            held[dice.randrange(len(held) + 1) :] = [value]
        else:
            setattr(message, field.name, value)


_MUTATIONS = [_change_edge, _change_edge, _change_op, _change_attribute, _append_op, *[_change_any_field] * 3]


def mutate_graph(data, dice):
    meta = MetaGraphDef.FromString(data)
    for _ in range(dice.choice([1, 1, 2])):
        graph = meta.graph_def
        if bodies := [
            nodes for nodes in (graph.node, *(f.node_def for f in graph.library.function)) if nodes
        ]:
            dice.choice(_MUTATIONS if graph.node else [_change_any_field])(meta, dice.choice(bodies), dice)
    return meta.SerializeToString(deterministic=True)
