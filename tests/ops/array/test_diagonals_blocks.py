import numpy as np
import onnx
import pytest
import tensorflow as tf
from support.oracle import SHAPES, Case, check, check_rejects, sample

import tfthaw

raw = tf.raw_ops
ALIGNMENTS = ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")


def unranked(x):
    """TensorFlow's shape inference turns down valid diagonals whose sizes it knows in part."""
    return tf.compat.v1.placeholder_with_default(x, None)


@pytest.mark.parametrize("shape", [(2, 3, 5), (4, 3), (0, 3, 3)])
@pytest.mark.parametrize("k", [1, -2, (-2, 1), (1, 2), (-2, -1)])
def test_bands(shape, k):
    def build(x):
        results = []
        for align in ALIGNMENTS if isinstance(k, tuple) else ALIGNMENTS[:1]:
            part = unranked(tf.linalg.diag_part(x, k=k, padding_value=7.0, align=align))
            rows, columns = shape[-2:]
            results += [
                part,
                tf.linalg.set_diag(x, -part, k=k, align=align),
                tf.linalg.diag(part, k=k, padding_value=9.0, align=align),
                tf.linalg.diag(part, k=k, num_rows=rows, num_cols=columns, align=align),
            ]
        return results

    check(build, sample("float32", *shape), shapes=["dynamic"] if len(shape) == 3 else ["static"])


@pytest.mark.parametrize("dtype", ["float32", "int32", "complex64"])
def test_main_diagonals(dtype):
    def build(x, n):
        part, zero = raw.MatrixDiagPart(input=x), tf.zeros([], x.dtype)
        band = unranked(raw.MatrixDiagPartV2(input=x, k=[-1, 1], padding_value=zero))
        return [
            part,
            tf.linalg.diag(part),
            raw.MatrixDiag(diagonal=part),
            raw.MatrixSetDiag(input=x, diagonal=-part),
            raw.MatrixSetDiagV2(input=x, diagonal=-band, k=[-1, 1]),
            raw.MatrixDiagV2(diagonal=band, k=[-1, 1], num_rows=-1, num_cols=n + 4, padding_value=zero),
            raw.Diag(diagonal=part),
            raw.DiagPart(input=x[:, :, None, None, 0] * x[:, :, 1]),
            *(tf.linalg.band_part(x, *band) for band in ((-1, 0), (0, -1), (1, 2), (n, -n), (-1, -1))),
        ]

    check(build, sample(dtype, 2, 3, 4), np.int32(1), export=dtype == "float32")


def test_old_names_for_batches():
    def build(x):
        part = raw.MatrixDiagPart(input=x)
        return [
            part,
            raw.MatrixDiag(diagonal=part),
            raw.MatrixSetDiag(input=x, diagonal=-part),
            tf.linalg.band_part(x, np.int64(1), np.int64(0)),
        ]

    case = Case(build, [sample("float32", 2, 3, 3)], "static")
    wanted = case.tensorflow()
    graph = case.graph.as_graph_def()
    for node in graph.node:
        node.op = f"Batch{node.op}" if node.op.startswith("Matrix") else node.op
        node.attr.pop("Tindex", None)
    graph.versions.producer = 13  # later ones do not allow these names
    with tf.Graph().as_default() as case.graph:
        tf.import_graph_def(graph, name="")
    for got, want in zip(case.tfthaw(), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("batch", [2, 0])
def test_blocks(dtype, batch):
    def build(x):
        amounts, crops = tf.required_space_to_batch_paddings(tf.shape(x)[1:3], [3, 4], [[1, 1], [0, 2]])
        spread, deep = tf.space_to_batch(x, [3, 4], amounts), tf.nn.space_to_depth(x, 2)
        square = raw.SpaceToBatch(input=x, paddings=[[1, 1], [0, 0]], block_size=2)
        return [
            spread,
            tf.batch_to_space(spread, [3, 4], crops),
            tf.space_to_batch(x, [2], [[0, 0]]),
            square,
            raw.BatchToSpace(input=square, crops=[[0, 1], [2, 0]], block_size=2),
            deep,
            tf.nn.depth_to_space(deep * 2, 2),
        ]

    check(
        build,
        sample(dtype, batch, 4, 6, 3),
        shapes=SHAPES if batch else SHAPES[:2],
        export=dtype == "float32",
    )


def with_blocks(x, rates, padding, convolve, filters):
    def plain(x, *_):
        return convolve(x, filters, [1] * (1 if filters.ndim == 3 else 4), "VALID")

    return tf.nn.with_space_to_batch(x, rates, padding, plain, filter_shape=filters.shape)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(
    ("convolve", "rates"), [(tf.nn.conv1d, [4]), (tf.nn.conv2d, [2, 3]), (tf.nn.depthwise_conv2d, [3, 1])]
)
def test_dilated_convolution_is_one_node(convolve, rates, padding, mode, tmp_path):
    x, filters = sample("float32", 2, *[11] * len(rates), 3), sample("float32", *(3, 2)[: len(rates)], 3, 2)

    def build(x):
        x = tf.ensure_shape(x, [*[None] * (len(rates) + 1), 3])
        return with_blocks(x, rates, padding, convolve, filters)

    check(build, x, shapes=[mode])
    source = Case(build, [x], mode).write(tmp_path)
    tfthaw.convert(source, tmp_path / "model.onnx", inputs=["input0:0"], outputs=["output0:0"])
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    (conv,) = (node for node in nodes if node.op_type == "Conv")
    assert onnx.helper.get_node_attr_value(conv, "dilations")[-len(rates) :] == rates


@pytest.mark.parametrize(
    ("stride", "padding", "block", "crops"),
    [(2, "VALID", [2, 2], 0), (1, "SAME", [2, 2], 0), (1, "VALID", [4, 1], 0), (1, "VALID", [2, 2], 2)],
)
def test_convolutions_between_blocks(stride, padding, block, crops):
    def build(x):
        spread = tf.space_to_batch(x, [2, 2], [[1, 1], [0, 0]])
        result = tf.nn.conv2d(spread, sample("float32", 2, 2, 3, 2), stride, padding)
        return tf.batch_to_space(result, block, [[crops, 0], [0, crops]])

    check(build, sample("float32", 1, 8, 8, 3))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("move", [tf.nn.space_to_depth, tf.nn.depth_to_space])
def test_channels_first(dtype, move):
    """TensorFlow has this layout on GPUs only."""
    x = sample(dtype, 2, 4, 6, 8)
    (got,) = Case(lambda x: move(x, 2, data_format="NCHW"), [x.transpose(0, 3, 1, 2)], "dynamic").tfthaw()
    np.testing.assert_array_equal(got.transpose(0, 2, 3, 1), move(x, 2))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.space_to_batch(x, [3, 1], [[0, 0], [0, 0]]),
        lambda x: tf.batch_to_space(x, [3], [[0, 0]]),
        lambda x: tf.batch_to_space(x, [2], [[5, 4]]),
        lambda x: tf.nn.space_to_depth(x, 3),
        lambda x: tf.nn.depth_to_space(x, 2),
        lambda x: tf.linalg.diag_part(x, k=3),
        lambda x: tf.linalg.set_diag(x, x[:, :, 0, :1]),
        lambda x: tf.linalg.diag(unranked(x), num_rows=4, num_cols=4),
        lambda x: tf.linalg.band_part(x, 0, 4),
        lambda x: raw.DiagPart(input=x),
    ],
)
def test_rejected(build):
    check_rejects(build, sample("float32", 2, 4, 6, 3))
