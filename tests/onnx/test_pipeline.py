"""The switch that dumps, checks and leaves out passes."""

import re

import pytest
import tensorflow as tf
from support.compiled import optimized_ops
from support.oracle import check, sample

import tfthaw
from tfthaw import dtypes
from tfthaw.compile.rewrites import ON_THE_BLOCK, WHILE_LOWERING
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.ir import Block
from tfthaw.onnx.pipeline import Pass, as_text, run_passes
from tfthaw.runtime.plan import evaluate

IMAGES, FILTERS = sample("float32", 1, 6, 6, 4), sample("float32", 3, 3, 4, 4)


def network(x):
    x = tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), None, None, 1e-3)
    return tf.nn.atrous_conv2d(x, FILTERS, 2, "SAME")


def ops_with(monkeypatch, switches):
    monkeypatch.setenv("TFTHAW_PASSES", f"check,{switches}")
    with optimized_ops() as counts:
        check(network, IMAGES, shapes=["static"], tolerance=1e-4)
    return counts


def test_a_pass_can_be_left_out(monkeypatch):
    usual = ops_with(monkeypatch, "")
    assert (usual["LayerNormalization"], usual["Pad"]) == (1, 0)
    assert not ops_with(monkeypatch, "-layer_norms")["LayerNormalization"]
    assert ops_with(monkeypatch, "-dilations")["Pad"]


def test_no_result_depends_on_a_pass(monkeypatch):
    names = [*(step.name for step in WHILE_LOWERING + ON_THE_BLOCK), "slow_kernels", "onnxruntime"]
    assert ops_with(monkeypatch, ",".join(f"-{name}" for name in names))["ReduceMean"]


def test_a_mistyped_name_is_an_error(monkeypatch):
    with pytest.raises(tfthaw.InputError, match=r"'-layer_norm'.*-layer_norms"):
        ops_with(monkeypatch, "-layer_norm")


def test_a_dump_shows_which_pass_made_a_node(monkeypatch, capsys):
    ops_with(monkeypatch, "dump")
    dumps = re.findall(r"# after (\w+)\n(.*?)  return", capsys.readouterr().err, re.S)
    assert dumps[0][0] == "lowering"
    assert next(name for name, text in dumps if "LayerNormalization" in text) == "layer_norms"


@pytest.fixture
def block():
    x, flag = parameter(dtypes.float32, [2]), parameter(dtypes.bool_, [])
    with building(Block([x, flag]), evaluate) as block:
        doubled = x * 2
        block.outputs = ox.branch(flag, lambda: [-doubled], lambda: [x])
    return block


def test_a_block_as_text(block):
    assert as_text(block, {}).replace("  # ''", "").splitlines() == [
        "(%0<float32[2]>, %1<bool[]>):",
        "  %2<float32[2]> = Mul(%0, 2.0)",
        "  %3<float32[2]> = If(%1)",
        "    ():",
        "      %4<float32[2]> = Neg(%2)",
        "      return %4",
        "    ():",
        "      return %0",
        "  return %3",
    ]


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda block: block.nodes.reverse(), "not computed before it"),
        (lambda block: block.nodes.insert(0, block.nodes[0]), "not the one producer"),
        (lambda block: block.nodes.pop(), "does not compute"),
        (lambda block: setattr(block.nodes[1].bodies[1], "outputs", block.inputs[1:]), "a body that gives"),
    ],
)
def test_a_pass_that_breaks_a_block_is_named(block, damage, fault, monkeypatch):
    monkeypatch.setenv("TFTHAW_PASSES", "check")
    with pytest.raises(AssertionError, match=f"after careless, .*{fault}"):
        run_passes(block, Pass("careless", damage))
