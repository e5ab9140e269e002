"""Keras's layers reach ONNX Runtime's fused kernels. The sweeps check their results."""

from collections import Counter
from unittest import mock

import keras
import pytest
import tf_keras
from support.keras_sweeps import randomize, save

import tfthaw
from tfthaw.compile import compiler
from tfthaw.onnx.ir import walk

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")

SEQUENCES = {"return_sequences": True}


def compiled_ops(library, shape, stack, folder):
    """Counts the ops that each call runs. Those on weights alone run once."""
    model = library.Sequential([library.Input(shape), *stack])
    randomize(model)
    loaded = tfthaw.load(**save(model, folder, "model.h5"))
    ops, optimize = Counter(), compiler.optimize

    def record(block):
        optimize(block)
        varying = set(block.inputs)
        for node in block.nodes:
            if varying.intersection(node.operands()):
                varying.update(node.outputs)
                ops.update(inner.op_type for inner in walk([node]))

    with mock.patch.object(compiler, "optimize", record):
        loaded.compile()
    return ops


RECURRENT = {
    "plain": lambda kind, layers: [kind(3)],
    "sequences backwards": lambda kind, layers: [kind(3, go_backwards=True, use_bias=False, **SEQUENCES)],
    "masked and stacked": lambda kind, layers: [layers.Masking(), kind(3, **SEQUENCES), kind(2)],
    "bidirectional": lambda kind, layers: [layers.Bidirectional(kind(3, **SEQUENCES))],
    "masked bidirectional": lambda kind, layers: [
        layers.Masking(),
        layers.Bidirectional(kind(3, **SEQUENCES)),
    ],
    "masked bidirectional last": lambda kind, layers: [layers.Masking(), layers.Bidirectional(kind(3))],
}


@pytest.mark.parametrize("form", RECURRENT)
@pytest.mark.parametrize(("name", "op"), [("LSTM", "LSTM"), ("GRU", "GRU"), ("SimpleRNN", "RNN")])
def test_recurrent_layers(name, op, form, tmp_path):
    ops = compiled_ops(keras, (None, 4), RECURRENT[form](getattr(keras.layers, name), keras.layers), tmp_path)
    assert ops[op] and not ops["Loop"], ops


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_older_gates(library, tmp_path):
    layers, own = library.layers, {"recurrent_activation": "hard_sigmoid", **SEQUENCES}
    stack = [layers.LSTM(3, **own), layers.GRU(3, **own), layers.GRU(3, reset_after=False, **own)]
    ops = compiled_ops(library, (6, 4), stack, tmp_path)
    assert (ops["LSTM"], ops["GRU"], ops["Loop"]) == (1, 2, 0), ops


def test_stacked_cells(tmp_path):
    cells = [keras.layers.LSTMCell(3), keras.layers.GRUCell(2), keras.layers.LSTMCell(2)]
    ops = compiled_ops(keras, (None, 4), [keras.layers.RNN(cells)], tmp_path)
    assert (ops["LSTM"], ops["GRU"], ops["Loop"]) == (2, 1, 0), ops


def test_layer_norm_and_gelu(tmp_path):
    stack = [keras.layers.LayerNormalization(), keras.layers.Dense(4, "gelu"), keras.layers.Dense(2)]
    ops = compiled_ops(keras, (None, 4), stack, tmp_path)
    assert ops["LayerNormalization"] and ops["Gelu"] and not ops.keys() & {"Erfc", "Sqrt", "Mul"}, ops


@pytest.mark.parametrize("name", ["Conv1D", "Conv2D", "Conv3D", "DepthwiseConv2D", "SeparableConv2D"])
@pytest.mark.parametrize("rate", [1, 2])
def test_batch_norm_folds_into_a_convolution(name, rate, tmp_path):
    sizes = (3,) if name.startswith("Depthwise") else (4, 3)
    layer = getattr(keras.layers, name)(*sizes, padding="same", dilation_rate=rate)
    stack = [layer, keras.layers.BatchNormalization(), keras.layers.ReLU()]
    ops = compiled_ops(keras, (*[8] * int(name[-2]), 2), stack, tmp_path)
    assert ops["Conv"] and not ops.keys() & {"Mul", "Add", "BatchNormalization", "Pad", "Gather"}, ops
