"""Summary ops give TensorFlow's messages, and write nothing."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, check, check_rejects, sample

import tfthaw

raw, summary = tf.raw_ops, tf.compat.v1.summary


def test_messages():
    def build(x, counts, words):
        parts = [
            raw.ScalarSummary(tags=["a", "", "c"], values=x[0] * [1, 1, 0]),
            summary.scalar("count", counts[0]),
            *(summary.histogram("spread", values) for values in (x, counts, x[:0], x * 0)),
            *(summary.tensor_summary("whole", values) for values in (x, counts, words, x[0, 0], x > 0)),
            raw.TensorSummary(tensor=x),
            summary.audio("sound", x / 4, 8000.0, max_outputs=2),
            summary.audio("stereo", x[None] / 4, 44100.0, max_outputs=1),
        ]
        return [*parts, summary.merge(parts)]

    check(build, sample("float32", 4, 3), sample("int64", 9), sample("string", 2), shapes=["dynamic"])


@pytest.mark.parametrize(
    "images",
    [
        sample("uint8", 1, 4, 5, 1),
        sample("float32", 3, 4, 5, 3, extremes=True),
        abs(sample("float16", 2, 4, 5, 4)),
    ],
)
def test_images(images):
    def decoded(message):
        values = tf.compat.v1.Summary.FromString(np.asarray(message, object).item()).value
        sizes = [(v.tag, v.image.height, v.image.width, v.image.colorspace) for v in values]
        return sizes, [tf.io.decode_png(v.image.encoded_image_string).numpy().tolist() for v in values]

    case = Case(lambda x: summary.image("picture", x, max_outputs=2), [images], "dynamic")
    assert decoded(case.tfthaw()[0]) == decoded(case.tensorflow()[0])


def test_rejects():
    check_rejects(lambda x: summary.histogram("h", x), np.float32([np.nan]), match="NaN")
    check_rejects(lambda x: summary.merge([summary.scalar("s", x)] * 2), np.float32(1), match="the tag")
    check_rejects(lambda x: summary.merge([x]), b"\xff", match="no summary")


def test_writers_write_nothing(tmp_path):
    module = tf.Module()

    @tf.function(input_signature=[tf.TensorSpec([None])])
    def serve(x):
        writer = raw.SummaryWriter(shared_name="log")
        logs = str(tmp_path / "logs")
        raw.CreateSummaryFileWriter(
            writer=writer, logdir=logs, max_queue=0, flush_millis=0, filename_suffix=""
        )
        raw.WriteScalarSummary(writer=writer, step=1, tag="first", value=x[0])
        raw.WriteSummary(writer=writer, step=1, tag="all", tensor=x, summary_metadata="")
        raw.FlushSummaryWriter(writer=writer)
        return x * 2

    tf.saved_model.save(module, tmp_path / "model", serve)
    assert tfthaw.load(tmp_path / "model").compile()(x=[1, 2])["output_0"].tolist() == [2, 4]
    assert not (tmp_path / "logs").exists()
