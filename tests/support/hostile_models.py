"""Meta graphs that are small on disk and vast, deep or endless in what they ask for."""

import zlib
from itertools import pairwise

import numpy as np

from fuzz.graph_seeds import (
    BOOL,
    FLOAT,
    INT,
    call,
    const,
    counting_body,
    counting_condition,
    function,
    ints,
    meta_graph,
    node,
    while_,
)
from tfthaw.formats.attrs import FunctionRef
from tfthaw.formats.tensors import from_shape

ONE = const("one", np.float32(1))


def claimed(name, shape, value):
    """A Const that lists fewer values than its shape has."""
    constant = const(name, value)
    tensor = constant.attr["value"].tensor
    tensor.tensor_shape.CopyFrom(from_shape(shape))
    if tensor.tensor_content:
        tensor.ClearField("tensor_content")
        tensor.float_val.extend(np.ravel(value))
    return constant


def summed(*nodes, **parts):
    """y = x + the sum of the vector or matrix `big`."""
    flat = [ints("flat_shape", [-1]), node("flat", "Reshape", "big", "flat_shape", T=FLOAT), ints("axis", 0)]
    total = node("total", "Sum", "flat", "axis", T=FLOAT)
    return meta_graph(*nodes, *flat, total, node("y", "AddV2", "x", "total", T=FLOAT), **parts)


def filled(*sizes, name="big"):
    return [ints(f"{name}/sizes", sizes), node(name, "Fill", f"{name}/sizes", "one", T=FLOAT)]


def doubled(times):
    names = ["v", *(f"v{n}" for n in range(times - 1)), "big"]
    joins = [node(b, "ConcatV2", a, a, "axis", N=2, T=FLOAT) for a, b in pairwise(names)]
    return summed(const("v", np.float32([1])), *joins)


def many(make, count):
    names = [f"c{n}" for n in range(count)]
    nodes = [item for name in names for item in make(name)]
    return summed(ONE, *nodes, node("big", "AddN", *names, N=count, T=FLOAT))


def nested_calls(depth, width=1, innermost="Neg"):
    """Each function calls the next `width` times in a row."""

    def level(n):
        results = ["a", *(f"c{i}:output:0" for i in range(width))]
        calls = [call(f"c{i}", f"f{n + 1}", results[i]) for i in range(width)]
        return function(f"f{n}", {"a": FLOAT}, [(results[-1], FLOAT)], *calls)

    last = node("n", "Neg", "a", T=FLOAT) if innermost == "Neg" else call("n", innermost, "a")
    result = "n:y:0" if innermost == "Neg" else "n:output:0"
    functions = [
        *map(level, range(depth - 1)),
        function(f"f{depth - 1}", {"a": FLOAT}, [(result, FLOAT)], last),
    ]
    return meta_graph(call("y", "f0", "x"), functions=functions)


def nested_branches(depth):
    def choice(name, value, callee):
        branches = {"then_branch": FunctionRef(callee), "else_branch": FunctionRef("keep")}
        return node(
            name,
            "If",
            "sum" + ":output:0" * (value == "a"),
            value,
            Tcond=FLOAT,
            Tin=[FLOAT],
            Tout=[FLOAT],
            **branches,
        )

    def level(n):
        test = [ints("axes", [0, 1]), node("sum", "Sum", "a", "axes:output:0", T=FLOAT)]
        return function(
            f"f{n}", {"a": FLOAT}, [("if:output:0", FLOAT)], *test, choice("if", "a", f"f{n + 1}")
        )

    last = function(f"f{depth - 1}", {"a": FLOAT}, [("n:y:0", FLOAT)], node("n", "Neg", "a", T=FLOAT))
    functions = [*map(level, range(depth - 1)), last, function("keep", {"a": FLOAT}, [("a", FLOAT)])]
    test = [ints("axes", [0, 1]), node("sum", "Sum", "x", "axes", T=FLOAT)]
    return meta_graph(*test, choice("y", "x", "f0"), functions=functions)


def _around_loop(*functions, condition="once"):
    loop = while_("loop", condition, "body0", "zero", "x")
    nodes = [ints("zero", 0), loop, node("y", "Identity", "loop:1", T=FLOAT)]
    return meta_graph(*nodes, functions=[counting_condition("once", 1), *functions])


def nested_loops(depth, *, growing=False):
    """Each runs once. If `growing`, each lengthens a vector, so that its body is lowered twice."""

    def level(n):
        if n == depth - 1:
            return counting_body(f"body{n}", "n:y:0", node("n", "Neg", "a", T=FLOAT))
        first = "row:output:0" if growing else "a"
        nodes = [ints("zero", 0), while_("loop", "once", f"body{n + 1}", "zero:output:0", first)]
        if not growing:
            return counting_body(f"body{n}", "loop:output:1", *nodes)
        longer = node("longer", "ConcatV2", "a", "loop:output:1", "zero:output:0", N=2, T=FLOAT)
        return counting_body(
            f"body{n}", "longer:output:0", *nodes, const("row", np.float32([[1, 2]])), longer
        )

    return _around_loop(*map(level, range(depth)))


def loops_in_conditions(depth):
    """A condition is lowered before its loop, and again inside it."""

    def level(n):
        loop = while_("loop", f"test{n + 1}" if n < depth - 1 else "once", "body0", "i", "a")
        less = node("less", "Less", "loop:output:0", "limit:output:0", T=INT)
        return function(
            f"test{n}", {"i": INT, "a": FLOAT}, [("less:z:0", BOOL)], loop, ints("limit", 2), less
        )

    return _around_loop(*map(level, range(depth)), counting_body("body0", "a"), condition="test0")


def endless_loop(*, on_host=False):
    text = [node("text", "AsString", "a", T=FLOAT), node("n", "StringToNumber", "text:output:0")]
    nodes, result = (text, "n:output:0") if on_host else ([node("n", "Neg", "a", T=FLOAT)], "n:y:0")
    return _around_loop(counting_body("body0", result, *nodes, step=0))


def looping_init_op(*, doubling):
    """It never ends. If `doubling`, so does the size of a vector each time."""
    join = [ints("axis", 0), node("n", "ConcatV2", "a", "a", "axis:output:0", N=2, T=FLOAT)]
    body = (
        counting_body("body", "n:output:0", *join, step=0) if doubling else counting_body("body", "a", step=0)
    )
    return meta_graph(
        ints("zero", 0),
        const("start", np.float32([1])),
        while_("loop", "once", "body", "zero", "start"),
        node("v", "VariableV2", dtype=FLOAT, shape=None),
        node("count", "Cast", "loop", SrcT=INT, DstT=FLOAT),
        node("last", "AddV2", "loop:1", "count", T=FLOAT),
        node("init", "Assign", "v", "last", T=FLOAT, validate_shape=False),
        node("y", "Identity", "x", T=FLOAT),
        functions=[counting_condition("once", 1), body],
        init_op="init",
    )


def compression_bomb():
    """Two rounds of compression make 1 GB of a few kilobytes."""
    packer = zlib.compressobj()
    first = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    more = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return summed(
        const("packed", zlib.compress(first + more * 1000)),
        node("once", "DecodeCompressed", "packed", compression_type="ZLIB"),
        node("twice", "DecodeCompressed", "once", compression_type="ZLIB"),
        node("big", "DecodeRaw", "twice", out_type=FLOAT),
    )


def restoring(keys):
    meta = meta_graph(
        node("w", "VariableV2", dtype=FLOAT, shape=(2, 2)),
        keys,
        node("read", "RestoreV2", "keys", "keys", "keys", dtypes=[FLOAT]),
        node("assign", "Assign", "w", "read", T=FLOAT),
        node("y", "MatMul", "x", "w", T=FLOAT),
    )
    meta.saver_def.restore_op_name = "assign"
    return meta


def repeated_text():
    lengths = node("lengths", "StringLength", "texts")
    cast = node("big", "Cast", "lengths", SrcT=INT, DstT=FLOAT)
    return summed(claimed("texts", [10**6], b"a" * 10**4), lengths, cast)


def chain(length):
    names = ["x", *(f"n{n}" for n in range(length - 1)), "y"]
    ops = ("Neg", "Identity", "Abs", "Identity")
    return meta_graph(*(node(b, ops[n % 4], a, T=FLOAT) for n, (a, b) in enumerate(pairwise(names))))


def long_arithmetic():
    names = [*(f"m{n}" for n in range(2000)), "y"]
    products = [node(b, "MatMul", a, a, T=FLOAT) for a, b in pairwise(names)]
    return meta_graph(ints("n", [1024, 512]), node("m0", "Tile", "x", "n", T=FLOAT), *products)


def nested_cases(depth, width):
    """A choice among many branches is lowered to several levels of choices between two."""

    def choice(name, index, value, callee):
        branches = [FunctionRef(callee), *[FunctionRef("keep")] * (width - 1)]
        return node(name, "Case", index, value, branches=branches, Tin=[FLOAT], Tout=[FLOAT])

    def level(n):
        nodes = [node("size", "Size", "a", T=FLOAT), ints("two", 2)]
        nodes.append(node("index", "Sub", "size:output:0", "two:output:0", T=INT))
        inner = choice("case", "index:z:0", "a", f"f{n + 1}")
        return function(f"f{n}", {"a": FLOAT}, [("case:output:0", FLOAT)], *nodes, inner)

    last = function(f"f{depth - 2}", {"a": FLOAT}, [("n:y:0", FLOAT)], node("n", "Neg", "a", T=FLOAT))
    functions = [*map(level, range(depth - 2)), last, function("keep", {"a": FLOAT}, [("a", FLOAT)])]
    return meta_graph(call("y", "f0", "x"), functions=functions)


def many_init_ops(count):
    """Each of them runs all of a graph that is just within the limits."""
    meta = nested_calls(12, width=2)
    meta.graph_def.node[0].CopyFrom(node("x", "PlaceholderWithDefault", "one", dtype=FLOAT, shape=(None, 2)))
    meta.graph_def.node.extend([ONE, *(node(f"init{n}", "NoOp", "^y") for n in range(count))])
    meta.collection_def["table_initializer"].node_list.value.extend(f"init{n}" for n in range(count))
    return meta
