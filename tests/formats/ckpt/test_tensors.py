import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support.checkpoint_files import arrays, content, sample

from tfthaw import FormatError, InputError, LimitError, dtypes
from tfthaw.formats.strings import pack_lengths, read_lengths
from tfthaw.formats.tensors import as_strings, as_tensor, from_array, from_shape, to_array, to_shape
from tfthaw.proto import TensorProto


def parsed_by_tensorflow(proto):
    return tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(proto.dtype)).numpy()


@given(arrays)
def test_tensorflow_and_tfthaw_read_each_others_protos(array):
    assert content(parsed_by_tensorflow(from_array(array))) == content(array)
    theirs = tf.io.serialize_tensor(tf.constant(array, tf.as_dtype(array.dtype))).numpy()
    assert content(to_array(TensorProto.FromString(theirs))) == content(array)


@given(arrays)
def test_typed_fields_hold_what_tensorflow_expects(array):
    proto = from_array(array, listed=True)
    assert not proto.tensor_content
    assert content(to_array(proto)) == content(parsed_by_tensorflow(proto))


@pytest.mark.parametrize(
    ("dtype", "fields"),
    [
        (dtypes.float32, {}),
        (dtypes.string, {}),
        (dtypes.float32, {"float_val": [-0.0]}),
        (dtypes.int8, {"int_val": [1, -2]}),
        (dtypes.int64, {"int64_val": range(20)}),
        (dtypes.string, {"string_val": [b"a", b"b\0"]}),
        (dtypes.complex64, {"scomplex_val": [1, 2, 3, 4]}),
        (dtypes.bfloat16, {"half_val": [0x3F80, 0xC000]}),
    ],
)
def test_short_and_long_lists_are_filled_as_in_tensorflow(dtype, fields):
    proto = TensorProto(dtype=dtype.number, tensor_shape=from_shape([2, 3]), **fields)
    assert content(to_array(proto)) == content(parsed_by_tensorflow(proto))


@pytest.mark.parametrize("dtype", dtypes.NARROW, ids=str)
def test_narrow_dtypes_keep_their_identity(dtype):
    array = sample(dtype, (5,))
    assert from_array(array).dtype == dtype.number
    assert content(to_array(from_array(array))) == content(array)


def test_one_repeated_value_takes_no_memory_and_huge_claims_are_refused():
    def claim(size, values):
        return to_array(TensorProto(dtype=1, tensor_shape=from_shape([size]), float_val=values))

    assert claim(10**8, [2]).strides == (0,)
    for size, values in [(10**12, [2]), (10**8, [1, 2]), (2**62, [])]:
        with pytest.raises(LimitError):
            claim(size, values)


def test_content_of_the_wrong_size_is_refused():
    with pytest.raises(FormatError, match="has 3 bytes"):
        to_array(TensorProto(dtype=1, tensor_content=b"abc"))


@pytest.mark.parametrize("shape", [None, (), (None, 3), (0,)])
def test_shapes_round_trip(shape):
    assert to_shape(from_shape(shape)) == shape


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("é", b"\xc3\xa9"),
        (b"a\0", b"a\0"),
        ([["a", b"\xff\0"]], [[b"a", b"\xff\0"]]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        (np.array([b"a"]), [b"a"]),
        ([np.str_("a"), np.bytes_(b"b")], [b"a", b"b"]),
    ],
)
def test_strings_become_bytes(value, expected):
    for array in as_strings(value), as_tensor(value)[0]:
        assert array.tolist() == expected
        assert {type(item) for item in array.flat} == {bytes}


@pytest.mark.parametrize("value", [[1, "a"], [["a"], []], None, "\ud800"])
def test_what_is_not_strings_is_refused(value):
    for convert in as_strings, as_tensor:
        with pytest.raises(InputError):
            convert(value)


@pytest.mark.parametrize(
    ("value", "dtype"), [(300, "int8"), (1.5, "int32"), (1e10, "float16"), (1j, "float32")]
)
def test_a_cast_that_changes_a_value_is_refused(value, dtype):
    with pytest.raises(InputError):
        as_tensor(value, dtype)


@given(st.lists(st.integers(0, 2**41) | st.integers(0, 300)))
def test_lengths_round_trip(lengths):
    packed = pack_lengths(np.array(lengths, np.int64))
    found, end = read_lengths(packed + b"\x80rest", len(lengths))
    assert (found.tolist(), end) == (lengths, len(packed))
