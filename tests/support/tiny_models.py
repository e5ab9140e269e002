"""Small models made from messages alone, so that a test can damage any part of one."""

import numpy as np

import tfthaw
from tfthaw import dtypes
from tfthaw.formats.attrs import from_python
from tfthaw.proto import (
    DT_FLOAT,
    GraphDef,
    MetaGraphDef,
    NodeDef,
    SavedModel,
    TrackableObjectGraph,
    VariableDef,
)

WEIGHTS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.ones(3, np.float32)}


def node(name, op, *inputs, **attrs):
    return NodeDef(name=name, op=op, input=inputs, attr={k: from_python(v) for k, v in attrs.items()})


def placeholder(name, shape=(None, 2)):
    return node(name, "Placeholder", dtype=dtypes.float32, shape=shape)


def const(name, value):
    return node(name, "Const", value=np.asarray(value), dtype=dtypes.from_numpy(np.asarray(value).dtype))


def write_graph(path, *nodes, functions=()):
    graph = GraphDef(node=nodes, versions={"producer": 30}, library={"function": functions})
    path.write_bytes(graph.SerializeToString())
    return path


def meta_graph(tags=("serve",)):
    """y = x, beside the variables of WEIGHTS and the asset words.txt."""
    nodes = [
        placeholder("x"),
        node("y", "Identity", "x", T=dtypes.float32),
        const("path", np.array(b"", object)),
    ]
    nodes += [node(name, "VariableV2", dtype=dtypes.float32, shape=w.shape) for name, w in WEIGHTS.items()]
    meta = MetaGraphDef(meta_info_def={"tags": tags}, graph_def={"node": nodes, "versions": {"producer": 30}})
    listed = [VariableDef(variable_name=f"{name}:0").SerializeToString() for name in WEIGHTS]
    meta.collection_def["variables"].bytes_list.value.extend(listed)
    meta.collection_def["trainable_variables"].bytes_list.value.extend(listed[:1])
    meta.asset_file_def.add(filename="words.txt", tensor_info={"name": "path:0"})
    signature = meta.signature_def["serving_default"]
    for info, name in ((signature.inputs["in"], "x:0"), (signature.outputs["out"], "y:0")):
        info.MergeFrom(
            type(info)(name=name, dtype=DT_FLOAT, tensor_shape={"dim": [{"size": -1}, {"size": 2}]})
        )
    return meta


def write_saved_model(folder, *meta_graphs, weights=WEIGHTS):
    for name in ("assets", "variables"):
        (folder / name).mkdir(parents=True)
    (folder / "assets" / "words.txt").write_text("a\nb\n")
    model = SavedModel(saved_model_schema_version=1, meta_graphs=meta_graphs or [meta_graph()])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    tfthaw.save_checkpoint(folder / "variables" / "variables", weights)
    return folder


def write_checkpoint(prefix, tensors):
    tfthaw.save_checkpoint(prefix, tensors)
    return prefix


def write_objects(prefix, nodes, tensors=None):
    """An object-based checkpoint. Each node is a dict of TrackableObject's fields."""
    graph = TrackableObjectGraph(nodes=nodes).SerializeToString()
    return write_checkpoint(
        prefix, {**(tensors or {}), "_CHECKPOINTABLE_OBJECT_GRAPH": np.array(graph, object)}
    )


def export_with_tensorflow(folder, scale=1.0):
    """A TF2 SavedModel: y = x * v + 2."""
    import tensorflow as tf

    module = tf.Module()
    module.layer = tf.Module()
    module.layer.v = tf.Variable([scale, 2.0], name="v")
    module.f = tf.function(
        lambda x: {"y": x * module.layer.v + 2}, input_signature=[tf.TensorSpec([None, 2])]
    )
    tf.saved_model.save(module, str(folder), signatures=module.f)
    return folder
