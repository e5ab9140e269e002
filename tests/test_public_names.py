"""What users may rely on. A change to this list is a change of the interface."""

import inspect

import numpy as np
import pytest
import tensorflow as tf
from support.tiny_models import write_saved_model

import tfthaw
from tfthaw import dtypes

FUNCTIONS = """average compare convert diff edit_copy load load_checkpoint predict profile
    register_op run save_checkpoint save_model summarize survey unregister_op verify"""
CLASSES = "Checkpoint Function GraphBuilder Model ObjectGraphBuilder RaggedTensor SparseTensor"
ERRORS = """ExecutionError FormatError InputError LimitError MissingExtraError MissingKeyError NotFoundError
    TfthawError UnsupportedError VerificationError WriteError"""


def test_the_public_names():
    assert dir(tfthaw) == sorted(f"{FUNCTIONS} {CLASSES} {ERRORS}".split())
    assert all(issubclass(getattr(tfthaw, name), tfthaw.TfthawError) for name in ERRORS.split())
    assert all(inspect.isfunction(getattr(tfthaw, name)) for name in FUNCTIONS.split())


@pytest.mark.parametrize("name", tfthaw.__all__)
def test_each_has_a_docstring_and_so_has_each_member(name):
    public = getattr(tfthaw, name)
    members = vars(public) if inspect.isclass(public) else {}
    assert public.__doc__
    assert not [key for key, member in members.items() if key[0] != "_" and not member.__doc__]


@pytest.mark.parametrize("name", CLASSES.split())
def test_each_class_has_a_repr(name):
    assert getattr(tfthaw, name).__repr__ is not object.__repr__


@pytest.mark.parametrize("dtype", [dtypes.float32, dtypes.bfloat16, dtypes.int64, dtypes.bool_])
def test_a_dtype_equals_its_other_spellings(dtype):
    for spelling in (dtype.name, dtype.numpy, dtype.numpy.type, tf.as_dtype(dtype.name)):
        assert (dtype == spelling, spelling == dtype, dtypes.float64 == spelling) == (True, True, False)
    assert np.zeros(1, dtype).dtype is dtype.numpy
    assert dtypes.qint8 != dtypes.int8


def test_numpy_takes_a_variable_for_its_value(tmp_path):
    variables = tfthaw.load(write_saved_model(tmp_path / "model")).variables
    np.asarray(variables["w"])[...] = -7
    saved = tfthaw.load_checkpoint(tfthaw.save_checkpoint(tmp_path / "copy", variables))
    np.testing.assert_array_equal(saved["w"], tfthaw.load_checkpoint(tmp_path / "model")["w"], strict=True)
