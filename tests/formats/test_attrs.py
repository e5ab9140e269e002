import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfthaw import InputError, dtypes
from tfthaw.formats.attrs import AttrPlaceholder, FunctionRef, from_python, to_python
from tfthaw.proto import AttrValue

KINDS = [
    st.binary(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(width=32, allow_nan=False),
    st.booleans(),
    st.sampled_from(dtypes.ALL),
    st.none() | st.lists(st.none() | st.integers(0, 9)).map(tuple),
    st.builds(FunctionRef, st.text(), st.dictionaries(st.text(), st.lists(st.integers(0, 9)), max_size=2)),
]


@given(st.one_of(*KINDS, *map(st.lists, KINDS), st.builds(AttrPlaceholder, st.text())))
def test_values_survive_the_wire(value):
    back = to_python(AttrValue.FromString(from_python(value).SerializeToString()))
    assert (back, type(back)) == (value, type(value))


def test_attributes_mean_what_they_mean_to_tensorflow():
    import tensorflow as tf

    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float16, [None, 4, 4, 1])
        pool = tf.nn.max_pool2d(x, 2, 1, "SAME").op
        constant = tf.constant([[1, 2]]).op

    def read(op, name):
        return to_python(AttrValue.from_tensorflow(op.node_def.attr[name]))

    assert read(x.op, "shape") == (None, 4, 4, 1)
    assert [read(pool, name) for name in ("ksize", "padding", "T")] == [[1, 2, 2, 1], b"SAME", dtypes.float16]
    assert read(pool, "explicit_paddings") == []
    assert read(constant, "value").tolist() == [[1, 2]]


def test_an_empty_list_stays_a_list():
    assert from_python([]).WhichOneof("value") == "list"


def test_tensors_in_a_list():
    first, second = to_python(from_python([np.arange(3), np.array(b"a\0", object)]))
    assert (first.tolist(), second.item()) == ([0, 1, 2], b"a\0")


@pytest.mark.parametrize("value", [[1, b"a"], [[1]], {"a": 1}, 2**63, [AttrPlaceholder("T")]])
def test_what_no_attribute_can_hold(value):
    with pytest.raises(InputError):
        from_python(value)
