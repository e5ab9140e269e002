"""ONNX Runtime runs only the optimisers that tfthaw allows. Its log is the one place that names them."""

import re

import pytest
import tensorflow as tf
from support.oracle import check, sample

from tfthaw.onnx.legalize import targets
from tfthaw.onnx.legalize.optimizers import LEFT_OUT
from tfthaw.runtime import sessions

ALLOWED = frozenset(
    {
        "ConstantFolding",  # of large fills, which tfthaw leaves as formulas
        "NchwcTransformer",  # the blocked layout for convolutions
        *("ConvActivationFusion", "ConvAddActivationFusion"),
        *("MatMulAddFusion", "GemmActivationFusion", "MatmulTransposeFusion"),
        *("QuickGeluFusion", "BiasGeluFusion"),  # swish, and a bias in front of Gelu
    }
)
# ONNX Runtime runs these whatever it is told. They add what a graph needs in order to run.
REQUIRED = {"EnsureUniqueDQForNodeUnit", "CastFloat16Transformer", "MemcpyTransformer"}
REQUIRED |= {"RemoveDuplicateCastTransformer"}


@pytest.fixture
def applied(monkeypatch, capfd):
    monkeypatch.setattr(sessions, "_LOG_NOTHING", 1)

    def names():
        check(tf.abs, sample("float32", 2), shapes=["static"])
        return set(re.findall(r"GraphTransformer (\w+) modified", capfd.readouterr().err))

    return names


def test_no_optimiser_runs_unless_it_is_allowed(applied):
    assert applied() - REQUIRED <= ALLOWED


def test_every_listed_optimiser_exists(applied, monkeypatch):
    monkeypatch.setattr(targets, "CPU", targets.Target(left_out_optimizers=frozenset()))
    assert (ALLOWED | LEFT_OUT) - applied() <= {"NchwcTransformer"}  # which needs wide vectors
