"""Ops that today's TensorFlow has no kernel for. The expected values are worked out by hand, or recorded."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from support.oracle import assert_same, sample

import tfthaw

raw = tf.raw_ops


def results(folder, source, feeds, output):
    """From a run, and from an exported file."""
    ends = {"inputs": list(feeds), "outputs": [output]}
    tfthaw.convert(source, folder / "model.onnx", **ends)
    exported = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feeds)[0]
    return tfthaw.load(source).compile(**ends)(feeds)[output], exported


def run_op(folder, op, inputs, **attrs):
    with tf.Graph().as_default() as graph:
        feeds = {tf.compat.v1.placeholder(x.dtype, [None] * x.ndim).name: x for x in inputs}
    graph_def = graph.as_graph_def()
    node = graph_def.node.add(name="y", op=op, input=list(feeds))
    for key, value in attrs.items():
        if isinstance(value, bytes):
            node.attr[key].s = value
        else:
            node.attr[key].type = value.as_datatype_enum
    (folder / "graph.pb").write_bytes(graph_def.SerializeToString())
    return results(folder, folder / "graph.pb", feeds, "y:0")


TOKENS = np.int32([[[1, 2, 3]] * 3, [[4, 5, 9]] * 3, [[7, 8, 6]] * 3])
PARENTS = np.int32([[[0, 0, 0]] * 3, [[0, 1, 1]] * 3, [[2, 1, 0]] * 3])


@pytest.mark.parametrize("op", ["GatherTree", "Addons>GatherTree"])
def test_beams_are_traced_back_and_end_at_the_end_token(tmp_path, op):
    wanted = [[[2, 2, 1], [9, 5, 4], [9, 8, 6]], [[1, 2, 2], [4, 5, 9], [9, 9, 9]], [[9] * 3] * 3]
    for got in run_op(
        tmp_path, op, [TOKENS, PARENTS, np.int32([7, 2, 0]), np.array(9, np.int32)], T=tf.int32
    ):
        assert_same(got, np.int32(wanted).transpose(1, 0, 2))


@pytest.mark.parametrize("op", ["Resampler", "Addons>Resampler"])
def test_samples_fade_to_zero_outside_the_image(tmp_path, op):
    images = np.float32([[[1, 2], [3, 4]], [[10, 20], [30, 40]]])[..., None]
    warp = np.float32([[[0.5, 0], [0.25, 0.5], [-0.5, 1], [1.5, 1.5], [2, 0], [np.nan, 0]]] * 2)
    for got in run_op(tmp_path, op, [images, warp], T=tf.float32):
        assert_same(got[..., 0], np.float32([[1], [10]]) * np.float32([1.5, 2.25, 1.5, 1, 0, 0]))


def test_the_first_projective_transform_keeps_the_size(tmp_path):
    images, moves = sample("float32", 2, 4, 5, 3), np.float32([[0.9, 0.2, -0.5, -0.1, 1.1, 0.3, 0, 0]])
    wanted = raw.ImageProjectiveTransformV2(
        images=images, transforms=moves, output_shape=[4, 5], interpolation="BILINEAR"
    )
    attrs = {"dtype": tf.float32, "interpolation": b"BILINEAR"}
    for got in run_op(tmp_path, "ImageProjectiveTransform", [images, moves], **attrs):
        assert_same(got, wanted.numpy())


@pytest.mark.parametrize(
    ("op", "key", "wanted"),
    [("SparseFeatureCross", None, [928, 112, 417, 872]), ("SparseFeatureCrossV2", 7, [879, 460, 631, 761])],
)
def test_crosses_hash_as_in_tensorflow_1(tmp_path, op, key, wanted):
    with tf.Graph().as_default() as graph:
        columns = [tf.constant([["a", "é"], ["b", "c"]]), tf.constant([[3], [-4]], tf.int64)]
        tf.sparse.cross_hashed(columns, 1000, key, name="y")
    graph_def = graph.as_graph_def()
    node = graph_def.node[-1]
    node.op = op
    if key is None:
        del node.attr["hash_key"]
    (tmp_path / "graph.pb").write_bytes(graph_def.SerializeToString())
    assert_same(tfthaw.load(tmp_path / "graph.pb").compile(outputs=["y:1"])()["y:1"], np.int64(wanted))


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def leaf(value):
    return field(1, field(1, b"\x1d" + np.float32(value).tobytes()))


def split(kind, *numbers):
    """Kind 2 goes left up to a bucket, and kind 3 for that bucket alone. Then: feature, bucket, children."""
    return field(1, field(kind, b"".join(bytes([i << 3, n]) for i, n in enumerate(numbers, 1))))


def save_trees(folder, trees):
    """A graph and a checkpoint like those of BoostedTreesRegressor."""
    weights = field(2, np.float32([1, 0.5, 2][: len(trees)]).tobytes())
    stored = {
        "limits": np.float32([0, 1, 2]),
        "stamp": np.int64(1),
        "trees": b"".join(field(1, b"".join(nodes)) for nodes in trees) + weights,
    }
    tfthaw.save_checkpoint(folder / "model", stored)
    with tf.Graph().as_default():
        ensemble = raw.BoostedTreesEnsembleResourceHandleOp(shared_name="trees")
        stream = raw.BoostedTreesQuantileStreamResourceHandleOp(shared_name="quantiles")
        limits = raw.BoostedTreesQuantileStreamResourceGetBucketBoundaries(
            quantile_stream_resource_handle=stream, num_features=1
        )
        x, kind = (
            tf.compat.v1.placeholder(*spec) for spec in [("float32", [None], "x"), ("int32", [None], "kind")]
        )
        features = [*raw.BoostedTreesBucketize(float_values=[x], bucket_boundaries=limits), kind]
        raw.BoostedTreesPredict(
            tree_ensemble_handle=ensemble, bucketized_features=features, logits_dimension=1, name="y"
        )
        path = tf.constant("model")
        limits, stamp, serialized = raw.RestoreV2(
            prefix=path,
            tensor_names=list(stored),
            shape_and_slices=[""] * 3,
            dtypes=["float32", "int64", "string"],
        )
        restore = tf.group(
            raw.BoostedTreesDeserializeEnsemble(
                tree_ensemble_handle=ensemble, stamp_token=stamp, tree_ensemble_serialized=serialized
            ),
            raw.BoostedTreesQuantileStreamResourceDeserialize(
                quantile_stream_resource_handle=stream, bucket_boundaries=[limits]
            ),
        )
        saver = tf.compat.v1.train.SaverDef(filename_tensor_name=path.name, restore_op_name=restore.name)
        tf.compat.v1.train.export_meta_graph(str(folder / "model.meta"), saver_def=saver)
    return folder / "model.meta"


FEEDS = {"x:0": np.float32([0, 0.5, 1, 1.5, 9, np.nan]), "kind:0": np.int32([0, 1, 2, 1, 0, 1])}


def test_boosted_trees(tmp_path):
    deep = [split(2, 0, 0, 1, 2), leaf(1), split(2, 0, 1, 3, 4), leaf(2), leaf(3)]
    source = save_trees(tmp_path, [deep, [split(3, 1, 1, 1, 2), leaf(20), leaf(40)], [leaf(50)]])
    for got in results(tmp_path, source, FEEDS, "y:0"):
        assert_same(got, np.float32([[121], [112], [122], [113], [123], [111]]))
    with pytest.raises(tfthaw.UnsupportedError, match="cannot hold what the checkpoint puts into"):
        tfthaw.convert(source, tmp_path / "frozen.pb", outputs=["y:0"])


@pytest.mark.parametrize("tree", [[split(2, 0, 0, 0, 1), leaf(1)], [split(2, 2, 0, 1, 1), leaf(1)], []])
def test_damaged_trees(tmp_path, tree):
    with pytest.raises(tfthaw.FormatError, match="damaged"):
        tfthaw.load(save_trees(tmp_path, [tree])).compile(outputs=["y:0"])
