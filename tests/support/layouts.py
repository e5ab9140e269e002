"""Compares forms of an op that today's TensorFlow cannot run on a CPU with an equal form that it can."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from support.oracle import Case, assert_same

PER_AXIS = ("strides", "dilations", "ksize", "explicit_paddings")


class EditedCase(Case):
    """TensorFlow runs the graph as it was built, and tfthaw after `edit` has seen each node."""

    def __init__(self, build, inputs, shapes, edit):
        super().__init__(build, inputs, shapes)
        self._edit = edit

    def write(self, folder):
        path = Path(super().write(folder))
        meta = tf.compat.v1.MetaGraphDef.FromString(path.read_bytes())
        meta.meta_info_def.ClearField("stripped_op_list")
        for node in meta.graph_def.node:
            self._edit(node)
        path.write_bytes(meta.SerializeToString())
        return path


def check_edited(build, *inputs, edit, tolerance=None):
    case = EditedCase(build, inputs, "dynamic", edit)
    for got, want in zip(case.tfthaw(), case.tensorflow(), strict=True):
        assert_same(got, want, tolerance)


def check_layouts(build, inputs, attrs, export=False, reference=None):
    """`build(*images, **attrs)` gives one image: in both layouts, that of `reference` if there is one."""
    inputs = inputs if isinstance(inputs, list) else [inputs]
    rank = inputs[0].ndim
    order = [0, rank - 1, *range(1, rank - 1)]
    moved = {
        name: np.reshape(value, (rank, -1))[order].ravel().tolist() if name in PER_AXIS else value
        for name, value in attrs.items()
    }

    def last(*images):
        return build(*images, **attrs)

    def first(*images):
        return build(*images, **moved, data_format={4: "NCHW", 5: "NCDHW"}[rank])

    def tell_channels(node):
        if node.op == "Placeholder":
            node.attr["shape"].shape.dim[-1].size = inputs[int(node.name[-1])].shape[-1]

    (want,) = Case(reference or last, inputs, "static").tensorflow()
    tolerance = 1e-4 if want.dtype == np.float32 else None
    for case in (Case(last, inputs, "static"), EditedCase(last, inputs, "dynamic", tell_channels)):
        for way in (case.tfthaw, case.exported)[: 1 + export]:
            assert_same(way()[0], want, tolerance)
    (got,) = Case(first, [image.transpose(order) for image in inputs], "dynamic").tfthaw()
    assert_same(got, want.transpose(order), tolerance)
