"""Small meta graphs that run, one for each way in which files hold control flow, state and structure."""

import numpy as np

from tfthaw import dtypes
from tfthaw.formats.attrs import FunctionRef, from_python
from tfthaw.proto import FunctionDef, MetaGraphDef, NodeDef, VariableDef

FLOAT, INT, BOOL, TEXT = dtypes.float32, dtypes.int32, dtypes.bool_, dtypes.string
OBJECT_KEY = "w/.ATTRIBUTES/VARIABLE_VALUE"
WEIGHTS = {"w": np.float32([[1, 2], [3, 4]]), "keys": np.array([b"a"], object), "values": np.int64([7])}


def node(name, op, *inputs, **attrs):
    return NodeDef(name=name, op=op, input=inputs, attr={k: from_python(v) for k, v in attrs.items()})


def const(name, value, *controls):
    value = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    return node(name, "Const", *controls, value=value, dtype=dtypes.from_numpy(value.dtype))


def ints(name, value, *controls):
    return const(name, np.int32(value), *controls)


def function(name, arguments, results, *nodes):
    """`arguments` has a dtype for each name; `results` has pairs of a tensor and its dtype."""
    signature = {
        "name": name,
        "input_arg": [{"name": key, "type": dtype.number} for key, dtype in arguments.items()],
        "output_arg": [{"name": f"r{n}", "type": dtype.number} for n, (_, dtype) in enumerate(results)],
    }
    return FunctionDef(
        signature=signature, node_def=nodes, ret={f"r{n}": r[0] for n, r in enumerate(results)}
    )


def call(name, callee, argument):
    return node(name, "PartitionedCall", argument, f=FunctionRef(callee), Tin=[FLOAT], Tout=[FLOAT])


def while_(name, condition, body, counter, value):
    return node(
        name, "While", counter, value, cond=FunctionRef(condition), body=FunctionRef(body), T=[INT, FLOAT]
    )


def meta_graph(*nodes, functions=(), init_op=None):
    """Its signature computes the node `y` from the placeholder `x`."""
    nodes = [node("x", "Placeholder", dtype=FLOAT, shape=(None, 2)), *nodes]
    graph = {"node": nodes, "library": {"function": functions}, "versions": {"producer": 30}}
    meta = MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=graph)
    signature = meta.signature_def["serving_default"]
    signature.inputs["x"].name, signature.outputs["y"].name = "x:0", "y:0"
    if init_op:
        meta.collection_def["saved_model_main_op"].node_list.value.append(init_op)
    return meta


def _arrays():
    return meta_graph(
        ints("one", 1),
        ints("pair", [1, 0]),
        ints("pads", [[0, 1], [1, 0]]),
        ints("image_shape", [1, -1, 2, 1]),
        const("text", np.array([b"a b", b"7"], object)),
        const("long", np.int64([0, 1])),
        const("half", np.float32(0.5)),
        const("flags", [True, False]),
        const("kernel", np.ones((1, 2, 1, 2), np.float32)),
        node("split", "Split", "one", "x", num_split=2, T=FLOAT),
        node("joined", "ConcatV2", "split:1", "split", "one", N=2, T=FLOAT),
        node("image", "Reshape", "joined", "image_shape", T=FLOAT),
        node("y", "Conv2D", "image", "kernel", strides=[1, 1, 1, 1], padding="SAME", T=FLOAT),
    )


def _branches():
    return meta_graph(
        ints("axes", [0, 1]),
        const("zero", np.float32(0)),
        node("sum", "Sum", "x", "axes", T=FLOAT),
        node("test", "Greater", "sum", "zero", T=FLOAT),
        node("outer", "Switch", "x", "test", T=FLOAT),
        node("other_test", "Less", "sum", "zero", T=FLOAT),
        node("inner_test", "Switch", "other_test", "test", T=BOOL),
        node("inner", "Switch", "outer:1", "inner_test:1", T=FLOAT),
        node("square", "Square", "inner:1", T=FLOAT),
        node("merge", "Merge", "inner", "square", N=2, T=FLOAT),
        node("y", "Merge", "outer", "merge", N=2, T=FLOAT),
    )


def _frames():
    def carried(name, first, following, dtype):
        return [
            node(f"{name}/enter", "Enter", first, frame_name="loop", T=dtype),
            node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next", N=2, T=dtype),
            node(name, "Switch", f"{name}/merge", "condition", T=dtype),
            node(f"{name}/next", "NextIteration", following, T=dtype),
            node(f"{name}/exit", "Exit", name, T=dtype),
        ]

    return meta_graph(
        ints("zero", 0),
        ints("three", 3),
        node("array", "TensorArrayV3", "three", dtype=FLOAT),
        node("handle", "Enter", "array", frame_name="loop", is_constant=True, T=dtypes.resource),
        node("limit", "Enter", "three", frame_name="loop", is_constant=True, T=INT),
        *carried("i", "zero", "more", INT),
        *carried("value", "x", "square", FLOAT),
        *carried("flow", "array:1", "write", FLOAT),
        node("less", "Less", "i/merge", "limit", T=INT),
        node("condition", "LoopCond", "less"),
        node("pivot", "Identity", "i:1", T=INT),
        ints("one", 1, "^pivot"),
        node("more", "Add", "pivot", "one", T=INT),
        node("square", "Square", "value:1", T=FLOAT),
        node("write", "TensorArrayWriteV3", "handle", "pivot", "square", "flow:1", T=FLOAT),
        node("y", "TensorArrayReadV3", "array", "zero", "flow/exit", dtype=FLOAT),
    )


def counting_condition(name, limit):
    less = node("less", "Less", "i", "limit:output:0", T=INT)
    return function(name, {"i": INT, "a": FLOAT}, [("less:z:0", BOOL)], ints("limit", limit), less)


def counting_body(name, result, *nodes, step=1):
    more = node("more", "AddV2", "i", "step:output:0", T=INT)
    results = [("more:z:0", INT), (result, FLOAT)]
    return function(name, {"i": INT, "a": FLOAT}, results, ints("step", step), more, *nodes)


def _functions():
    negate, keep = FunctionRef("negate"), FunctionRef("keep")
    types = {"Tin": [FLOAT], "Tout": [FLOAT]}
    choice = node("if", "If", "i", "a", then_branch=negate, else_branch=keep, Tcond=INT, **types)
    return meta_graph(
        ints("zero", 0),
        while_("loop", "condition", "body", "zero", "x"),
        node("case", "Case", "loop", "loop:1", branches=[negate, keep], **types),
        node("old_call", "keep", "case"),
        call("y", "negate", "old_call"),
        functions=[
            function("negate", {"a": FLOAT}, [("neg:y:0", FLOAT)], node("neg", "Neg", "a", T=FLOAT)),
            function("keep", {"a": FLOAT}, [("a", FLOAT)]),
            counting_condition("condition", 3),
            counting_body("body", "if:output:0", choice),
        ],
    )


def _lists():
    types = {"element_dtype": FLOAT, "shape_type": INT}
    return meta_graph(
        ints("row", [2]),
        ints("zero", 0),
        node("list", "TensorListFromTensor", "x", "row", **types),
        node("item", "TensorListGetItem", "list", "zero", "row", element_dtype=FLOAT),
        node("longer", "TensorListPushBack", "list", "item", element_dtype=FLOAT),
        node("y", "TensorListStack", "longer", "row", element_dtype=FLOAT),
    )


def _saver_and_tables():
    table = {"key_dtype": TEXT, "value_dtype": dtypes.int64}
    meta = meta_graph(
        node("w", "VariableV2", dtype=FLOAT, shape=(2, 2)),
        node("stored", "MutableHashTableV2", shared_name="stored", **table),
        const("file", b"model"),
        const("names", np.array([b"w", b"keys", b"values"], object)),
        const("slices", np.array([b"2 2 0,2:-", b"", b""], object)),
        node("read", "RestoreV2", "file", "names", "slices", dtypes=[FLOAT, TEXT, dtypes.int64]),
        node("assign", "Assign", "w", "read", T=FLOAT),
        node("import", "LookupTableImportV2", "stored", "read:1", "read:2", Tin=TEXT, Tout=dtypes.int64),
        node("restore", "NoOp", "^assign", "^import"),
        node("words", "HashTableV2", shared_name="words", **table),
        const("path", b"words.txt"),
        node("init", "InitializeTableFromTextFileV2", "words", "path", key_index=-2, value_index=-1),
        const("missing", np.int64(-1)),
        node("id", "LookupTableFindV2", "words", "names", "missing", Tin=TEXT, Tout=dtypes.int64),
        node("count", "LookupTableFindV2", "stored", "names", "missing", Tin=TEXT, Tout=dtypes.int64),
        node("product", "MatMul", "x", "w", T=FLOAT),
        node("y", "IdentityN", "product", "id", "count", T=[FLOAT, dtypes.int64, dtypes.int64]),
        init_op="init",
    )
    meta.saver_def.filename_tensor_name, meta.saver_def.restore_op_name = "file:0", "restore"
    meta.saver_def.save_tensor_name = "file:0"
    meta.asset_file_def.add(filename="words.txt", tensor_info={"name": "path:0"})
    listed = VariableDef(variable_name="w:0", initializer_name="assign").SerializeToString()
    meta.collection_def["variables"].bytes_list.value.append(listed)
    return meta


def _objects():
    body = [
        node("add", "AssignAddVariableOp", "w", "a", dtype=FLOAT),
        node("read", "ReadVariableOp", "w", "^add", dtype=FLOAT),
    ]
    types = {"Tin": [FLOAT, dtypes.resource], "Tout": [FLOAT]}
    meta = meta_graph(
        node("w", "VarHandleOp", dtype=FLOAT, shape=(2, 2), shared_name="w"),
        node("y", "StatefulPartitionedCall", "x", "w", f=FunctionRef("f"), **types),
        functions=[function("f", {"a": FLOAT, "w": dtypes.resource}, [("read:value:0", FLOAT)], *body)],
    )
    square = {"dtype": FLOAT.number, "shape": {"dim": [{"size": 2}] * 2}}
    spec = {"tensor_spec_value": {"name": "a", **square}}
    arguments = {"tuple_value": {"values": [{"tuple_value": {"values": [spec]}}, {"dict_value": {}}]}}
    concrete = {"bound_inputs": [1], "canonicalized_input_signature": arguments, "output_signature": spec}
    root = {"children": [{"node_id": 1, "local_name": "w"}, {"node_id": 2, "local_name": "f"}]}
    root["user_object"] = {"identifier": "_generic_user_object"}
    bare = {"bare_concrete_function": {"concrete_function_name": "f", "argument_keywords": ["a"]}}
    nodes = [root, {"variable": {"name": "w", **square}}, bare]
    meta.MergeFrom(MetaGraphDef(object_graph_def={"nodes": nodes, "concrete_functions": {"f": concrete}}))
    return meta


def seed_graphs():
    return [make() for make in (_arrays, _branches, _frames, _functions, _lists, _saver_and_tables, _objects)]
