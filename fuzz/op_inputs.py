"""Calls each op on small random inputs and attributes, most of which it must reject with a TfthawError.

    python -m fuzz.op_inputs [TRIALS [OP...]]

A case that gives a new message is kept and changed further, so the search gets past one check after another.
"""

import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np

import tfthaw
from fuzz.graph_seeds import FLOAT, INT, TEXT, const, ints, node
from tfthaw import dtypes
from tfthaw.formats.attrs import to_python
from tfthaw.graph.op_signatures import standard_op_defs, standard_signature
from tfthaw.ops.registry import all_ops
from tfthaw.proto import GraphDef

COMMON = [FLOAT, INT, dtypes.int64, TEXT]
RARELY = 0.03
WORDS = np.array([b"", b"1", b"a b", b"a"], object)
HOLDERS = [
    const("rows", np.ones((2, 2), np.float32)),
    ints("two", 2),
    ints("any", -1),
    node("List", "TensorListFromTensor", "rows", "any", element_dtype=FLOAT, shape_type=INT),
    node("Table", "MutableHashTableV2", key_dtype=INT, value_dtype=FLOAT),
    node("TensorArray", "TensorArrayV3", "two", dtype=FLOAT),
    node("Stack", "StackV2", "two", elem_type=FLOAT),
    node("v", "VarHandleOp", dtype=FLOAT, shape=(2, 2), shared_name=b"v"),
    node("fill", "AssignVariableOp", "v", "rows", dtype=FLOAT),
    node("Variable", "Identity", "v", "^fill", T=dtypes.resource),
]


def ops():
    """Those that have inputs, and need neither a function nor a TF1 reference."""
    return sorted(
        name
        for name, op in standard_op_defs().items()
        if name in all_ops()
        and op.input_arg
        and not any(argument.is_ref for argument in op.input_arg)
        and not any("func" in attr.type for attr in op.attr)
    )


def _attribute(dice, attr):
    allowed = attr.allowed_values.list
    types = [dtype for dtype in COMMON if not allowed.type or dtype.number in allowed.type]
    least = attr.minimum if attr.has_minimum and dice.random() > RARELY else 0
    draw = {
        "type": lambda: dice.choice(types or [dtypes.from_number(allowed.type[0])]),
        "int": lambda: dice.randint(least - (not attr.has_minimum), least + 2),
        "float": lambda: dice.choice([0.0, 0.5, 1.0, 2.0]),
        "bool": lambda: dice.random() < 0.5,
        "string": lambda: dice.choice(allowed.s) if allowed.s and dice.random() > RARELY else b"a",
        "shape": lambda: tuple(dice.choices(range(3), k=dice.randrange(3))),
        "tensor": lambda: np.zeros(1, np.float32),
    }
    if attr.HasField("default_value") and dice.random() < 0.8:
        return to_python(attr.default_value)
    if attr.type in draw:
        return draw[attr.type]()
    if attr.type == "list(int)" and dice.random() < 0.7:
        return [1] * max(least, 4)
    return [draw[attr.type[5:-1]]() for _ in range(dice.randint(least, least + 1))]


def _array(dice, dtype):
    rank = dice.choice([0, 0, 1, 1, 1, 2, 2, 3, 4])
    shape = dice.choices([2, 1, 0, 3], [12, 2, 1, 1], k=rank)
    numbers = np.int64(dice.choices([0, 1, 2, 3, -1], [6, 6, 4, 1, 1], k=int(np.prod(shape))))
    numbers = np.sort(numbers) if dice.random() < 0.5 else numbers
    return (WORDS[numbers] if dtype is TEXT else numbers.astype(dtype.numpy)).reshape(shape)


def _input(op, dice, dtype):
    """An array, or the name of a node that holds something."""
    if dice.random() < RARELY:
        dtype = dice.choice(COMMON)
    if dtype.kind != "opaque":
        return _array(dice, dtype)
    holders = ["List"] if dtype is dtypes.variant else ["Table", "TensorArray", "Stack", "Variable"]
    fitting = [name for name in holders if name in op and dice.random() > RARELY]
    return dice.choice(fitting or [*holders, *holders[-1:] * 9])


def _run(op, seeds, is_static, path):
    """`seeds` has a number for each attribute and for each input that is not drawn in the first way."""
    definition, signature = standard_op_defs()[op], standard_signature(op)

    def dice(key):
        return random.Random(f"{op} {key} {seeds.setdefault(key, seeds['first'])}")

    attrs = {attr.name: _attribute(dice(attr.name), attr) for attr in definition.attr}
    inputs = [_input(op, dice(i), dtype) for i, dtype in enumerate(signature.input_dtypes(attrs))]
    outputs = [f"y:{position}" for position in range(len(signature.output_dtypes(attrs)))]
    feeds = {f"x{i}": array for i, array in enumerate(inputs) if not isinstance(array, str)}
    nodes = [
        node(
            name,
            "Placeholder",
            dtype=dtypes.from_numpy(x.dtype),
            shape=x.shape if is_static else (None,) * x.ndim,
        )
        for name, x in feeds.items()
    ]
    names = [item if isinstance(item, str) else f"x{i}" for i, item in enumerate(inputs)]
    kept = {name: value for name, value in attrs.items() if dice(f"{name} is there").random() > RARELY}
    graph = GraphDef(node=[*HOLDERS, *nodes, node("y", op, *names, **kept)], versions={"producer": 30})
    path.write_bytes(graph.SerializeToString())
    tfthaw.load(path).compile(inputs=list(feeds), outputs=outputs or ["y"], threads=1)(feeds)


def findings(op, trials):
    """For each line that raised something else than a TfthawError, one case that shows it."""
    dice, cases, found = random.Random(op), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for trial in range(trials):
            seeds = {"first": trial}
            if cases and trial % 8:
                seeds = dict(dice.choice(list(cases.values())[-4:]))
                seeds[dice.choice([key for key in seeds if "there" not in str(key)])] = trial
            try:
                _run(op, seeds, trial % 2, Path(folder) / "graph.pb")
                cases[trial] = seeds
            except tfthaw.TfthawError as error:
                cases.setdefault(re.sub(r"[^a-zA-Z]", "", str(error)), seeds)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                found.setdefault(f"{last.filename}:{last.lineno}", f"{op}, trial {trial}: {error!r}")
    return found


if __name__ == "__main__":
    for name in sys.argv[2:] or ops():
        for place, case in findings(name, int((sys.argv[1:] or [100])[0])).items():
            print(place, case, flush=True)
