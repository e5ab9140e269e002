"""The fused cells, the CudnnRNN ops, and CTC."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops
from support.oracle import Case, assert_same, check, check_refuses, check_rejects, sample

raw = tf.raw_ops
X = sample("float32", 5, 4, 3)  # time, batch, features
STATE = sample("float32", 4, 2)


def weights(*shape, seed=0):
    return sample("float32", *shape, seed=seed) / 4


LSTM = {"w": weights(5, 8), "b": weights(8), **{f"wc{gate}": weights(2, seed=ord(gate)) for gate in "ifo"}}


@pytest.mark.parametrize("attrs", [{}, {"cell_clip": -1.0}, {"cell_clip": 0.3, "use_peephole": True}])
def test_lstm_cells(attrs):
    def build(x, h, steps):
        shared = {"cs_prev": -h, "h_prev": h, **LSTM, **attrs}
        partly = raw.BlockLSTM(seq_len_max=steps, x=x, **shared)
        return [
            raw.LSTMBlockCell(x=x[0], forget_bias=2.0, **shared),
            raw.BlockLSTM(seq_len_max=5, x=x, **shared),
            raw.BlockLSTMV2(seq_len_max=5, x=x, **shared),
            (partly.cs, partly.h),
        ]

    check(build, X, STATE, np.int64(3), export=True)


def test_bad_lstm_cells():
    check_rejects(lambda x, h: raw.LSTMBlockCell(x=x, cs_prev=h[:1], h_prev=h, **LSTM), X[0], STATE)


def test_gru_cell():
    def build(x, h):
        return raw.GRUBlockCell(
            x=x, h_prev=h, w_ru=weights(5, 4), w_c=weights(5, 2), b_ru=weights(4), b_c=weights(2)
        )

    check(build, X[0], STATE, export=True)


def keras_layer(mode, width, seed, **options):
    """A layer on the CPU, and its matrices and biases as Keras hands them to cuDNN."""
    kind = {"lstm": "LSTM", "gru": "GRU"}.get(mode, "SimpleRNN")
    activation = "relu" if mode == "rnn_relu" else "tanh"
    layer = getattr(keras.layers, kind)(2, activation, return_sequences=True, return_state=True, **options)
    layer.build((None, None, width))
    layer.set_weights([weights(*w.shape, seed=seed + i) for i, w in enumerate(layer.weights)])
    kernel, recurrent, bias = layer.get_weights()
    order = {"lstm": [0, 1, 2, 3], "gru": [1, 0, 2]}.get(mode, [0])
    biases = bias if mode == "gru" else [bias / 4, bias * 3 / 4]
    by_gate = [
        [np.split(whole, len(order))[gate] for whole in pair for gate in order]
        for pair in ((kernel.T, recurrent.T), biases)
    ]
    return layer, *by_gate


def on_the_cpu(mode, layers, directions, states, lengths):
    x, finals, matrices, biases = X.transpose(1, 0, 2), [], [], []
    mask = np.arange(len(X)) < lengths[:, None]
    for cell in range(0, layers * directions, directions):
        outputs = []
        for back in range(directions):
            layer, *parts = keras_layer(
                mode, x.shape[2], 3 * (cell + back), go_backwards=back, zero_output_for_mask=True
            )
            initial = [tf.constant(state[cell + back]) for state in states]
            rows, *last = layer(x, mask=tf.constant(mask), initial_state=initial)
            outputs.append(rows[:, ::-1] if back else rows)
            finals.append(last)
            matrices, biases = matrices + parts[0], biases + parts[1]
        x = np.concatenate(outputs, 2)
    return [x.transpose(1, 0, 2), *np.stack(finals, 1)], matrices, biases


@pytest.mark.parametrize(
    ("name", "mode", "layers", "directions", "time_major"),
    [
        ("CudnnRNN", "lstm", 1, 1, True),
        ("CudnnRNNV2", "gru", 2, 2, True),
        ("CudnnRNN", "rnn_relu", 2, 1, True),
        ("CudnnRNNV3", "lstm", 2, 2, True),
        ("CudnnRNNV3", "gru", 1, 1, False),
        ("CudnnRNNV3", "rnn_tanh", 1, 2, True),
    ],
)
def test_cudnn(name, mode, layers, directions, time_major):
    lengths = np.int32([5, 1, 3, 0] if name.endswith("V3") else [5] * 4)
    states = [weights(layers * directions, 4, 2, seed=seed) for seed in range(1 + (mode == "lstm"))]
    wanted, matrices, biases = on_the_cpu(mode, layers, directions, states, lengths)
    flip = (lambda x: x) if time_major else (lambda x: tf.transpose(x, [1, 0, 2]))
    params = np.concatenate([part.reshape(-1) for part in matrices + biases])

    def build(x, lengths, *states):
        h, *c = (flip(tf.ensure_shape(state, [layers * directions, None, 2])) for state in states)
        extra = {"sequence_lengths": lengths, "time_major": time_major} if name.endswith("V3") else {}
        results = getattr(raw, name)(
            input=flip(tf.ensure_shape(x, [None, None, 3])),
            input_h=h,
            input_c=c[0] if c else 0.0,
            params=params,
            rnn_mode=mode,
            direction=["unidirectional", "bidirectional"][directions - 1],
            **extra,
        )
        return [flip(result) for result in results[: len(wanted)]]

    case = Case(build, [X, lengths, *states], "dynamic")
    with optimized_ops() as ops:
        for results in (case.tfthaw(), case.exported()):
            for got, want in zip(results, wanted, strict=True):
                assert_same(got, want)
    assert not ops["Loop"]


@pytest.mark.parametrize("version", ["", "V2"])
def test_cudnn_parameters(version):
    _, matrices, biases = on_the_cpu("gru", 2, 1, [weights(2, 4, 2)], np.int32([5] * 4))
    shared = {"num_layers": 2, "num_units": 2, "input_size": 3, "rnn_mode": "gru"}
    counts = {"num_params_weights": 12, "num_params_biases": 12} if version else {"num_params": 12}

    def build():
        params = getattr(raw, f"CudnnRNNCanonicalToParams{version}")(
            weights=matrices, biases=biases, **shared
        )
        parts = getattr(raw, f"CudnnRNNParamsToCanonical{version}")(params=params, **counts, **shared)
        return raw.CudnnRNNParamsSize(T=tf.float32, S=tf.int32, **shared), params, parts

    flat = np.concatenate([part.reshape(-1) for part in matrices + biases])
    wanted = [np.int32([flat.size]), flat, *matrices, *biases]
    for got, want in zip(Case(build, [], "static").tfthaw(), wanted, strict=True):
        assert_same(got, want)


def test_cudnn_refuses_dropout():
    def build(x):
        h = weights(2, 4, 2)
        return raw.CudnnRNN(
            input=tf.ensure_shape(x, X.shape), input_h=h, input_c=h, params=weights(104), dropout=0.5
        )[0]

    check_refuses(build, X, match="dropout")


LOGITS, LENGTHS = sample("float32", 12, 4, 5), np.int32([12, 7, 1, 0])


@pytest.mark.parametrize(("merge", "blank"), [(True, -1), (False, 0), (True, -2)])
def test_greedy_decoding(merge, blank):
    def build(logits, lengths):
        return raw.CTCGreedyDecoder(
            inputs=logits, sequence_length=lengths, merge_repeated=merge, blank_index=blank
        )

    check(build, LOGITS.round(), LENGTHS, export=True)
    check(build, LOGITS, LENGTHS * 0)
    check_rejects(build, LOGITS, LENGTHS + 1)


@pytest.mark.parametrize(
    ("width", "paths", "merge"), [(1, 1, True), (2, 2, False), (4, 3, True), (100, 4, False)]
)
def test_beam_search(width, paths, merge):
    def build(logits, lengths):
        attrs = {"beam_width": width, "top_paths": paths, "merge_repeated": merge}
        return raw.CTCBeamSearchDecoder(inputs=logits, sequence_length=lengths, **attrs)

    check(build, sample("float32", 12, 40, 5, seed=width) / 2, np.arange(40, dtype=np.int32) % 12 + 1)
    check_rejects(build, LOGITS, LENGTHS + 1)


@pytest.mark.parametrize("collapse", [False, True])
@pytest.mark.parametrize("merge", [False, True])
def test_ctc_loss(collapse, merge):
    def build(logits, lengths, ignore=True):
        return raw.CTCLoss(
            inputs=logits,
            labels_indices=[[0, 0], [0, 1], [0, 2], [0, 3], [1, 0], [2, 0], [2, 1], [3, 0]],
            labels_values=[1, 1, 3, 0, 4, 2, 0, 1],
            sequence_length=lengths,
            preprocess_collapse_repeated=collapse,
            ctc_merge_repeated=merge,
            ignore_longer_outputs_than_inputs=ignore,
        )

    check(build, LOGITS, LENGTHS)
    check(build, LOGITS, np.int32([4, 3, 2, 1]))
    check_rejects(lambda *inputs: build(*inputs, ignore=False), LOGITS, np.int32([9, 9, 1, 9]))
