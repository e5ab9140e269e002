"""The CudnnRNN ops, which TensorFlow runs only on a GPU.

Their one vector of parameters holds, for each layer and direction, a matrix [units, inputs] for each gate
and then a matrix [units, units] for each. After all matrices come the biases, in the same order.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import require_shape
from tfthaw.ops.context import Context
from tfthaw.ops.nn.rnn_cells import gates, sigmoid, tanh
from tfthaw.ops.registry import op

MAX_LAYERS = 1024
_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
# `_layout` reads the first four from the node. The others matter only in training.
_SETTINGS = ["rnn_mode", "input_mode", "direction", "num_proj", "dropout", "seed", "seed2"]


@dataclass(frozen=True)
class _Layout:
    mode: str
    layers: int
    directions: int
    units: int
    inputs: int

    @property
    def gates(self) -> int:
        return _GATES[self.mode]

    def widths(self) -> Iterator[int]:
        """Of the input and the state, for each layer and direction."""
        for cell in range(self.layers * self.directions):
            yield self.inputs if cell < self.directions else self.units * self.directions
            yield self.units

    def shapes(self, together: int = 1) -> list[tuple[int, ...]]:
        """Of the matrices and then the biases, with this many gates in each."""
        rows, repeats = self.units * together, range(self.gates // together)
        matrices = [(rows, width) for width in self.widths() for _ in repeats]
        return [*matrices, *[(rows,)] * len(matrices)]

    @property
    def size(self) -> int:
        return sum(self.gates * self.units * (width + 1) for width in self.widths())

    def unpack(self, params: Value, together: int = 1) -> list[Value]:
        params, parts, start = require_shape(params, "params", self.size), [], 0
        for shape in self.shapes(together):
            end = start + shape[0] * (shape[1:] or (1,))[0]
            parts.append(ox.reshape(ox.slice_axis(params, 0, start, end), shape))
            start = end
        return parts


def _directions(context: Context) -> int:
    return 2 if context.attrs["direction"] == b"bidirectional" else 1


def _layout(context: Context, layers: int, units: int, inputs: int) -> _Layout:
    attrs = context.attrs
    if attrs["input_mode"] != b"linear_input":
        raise UnsupportedError("only input_mode='linear_input' is supported")
    if attrs.get("num_proj"):
        raise UnsupportedError("projections (num_proj) are not supported")
    if not 0 < layers <= MAX_LAYERS or units <= 0 or inputs <= 0:
        raise ExecutionError(f"it cannot have {layers} layers of {units} units for {inputs} inputs")
    return _Layout(attrs["rnn_mode"].decode(), layers, _directions(context), units, inputs)


@op("CudnnRNNParamsSize", ignore=["T", *_SETTINGS])
def params_size(*sizes: Value, S: DType, context: Context) -> Value:
    return ox.constant([_layout(context, *map(ox.static_int, sizes)).size], S)


@op("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2", ignore=_SETTINGS)
def to_params(
    layers: Value, units: Value, inputs: Value, weights: list[Value], biases: list[Value], *, context: Context
) -> Value:
    layout = _layout(context, *map(ox.static_int, (layers, units, inputs)))
    if len(parts := weights + biases) != len(shapes := layout.shapes()):
        raise ExecutionError(f"it has {len(parts)} weights and biases, where it needs {len(shapes)}")
    pairs = zip(parts, shapes, strict=True)
    return ox.emit("Concat", *(ox.reshape(ox.reshape(part, shape), [-1]) for part, shape in pairs), axis=0)


@op("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2", ignore=_SETTINGS)
def to_canonical(
    layers: Value, units: Value, inputs: Value, params: Value, *, context: Context
) -> list[Value]:
    parts = _layout(context, *map(ox.static_int, (layers, units, inputs))).unpack(params)
    if len(parts) != len(context.output_dtypes):
        raise ExecutionError(f"it has {len(context.output_dtypes)} outputs for {len(parts)} parameters")
    return parts


def _lstm(from_input: Value, from_state: Value, h: Value, c: Value) -> list[Value]:
    i, f, candidate, o = gates(from_input + from_state, 4)
    c = sigmoid(f) * c + sigmoid(i) * tanh(candidate)
    return [sigmoid(o) * tanh(c), c]


def _gru(from_input: Value, from_state: Value, h: Value) -> list[Value]:
    (xr, xz, xh), (hr, hz, hh) = gates(from_input, 3), gates(from_state, 3)
    update = sigmoid(xz + hz)
    return [update * h + (1 - update) * tanh(xh + sigmoid(xr + hr) * hh)]


_CELLS: dict[str, Callable[..., list[Value]]] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda from_input, from_state, h: [tanh(from_input + from_state)],
    "rnn_relu": lambda from_input, from_state, h: [ox.emit("Relu", from_input + from_state)],
}


def _run_cell(
    mode: str, x: Value, states: list[Value], weights: list[Value], lengths: Value | None
) -> list[Value]:
    """The last states, and then all outputs. The fusion of loops makes one ONNX node of this."""
    kernel, recurrent = (ox.transpose(matrix, [1, 0]) for matrix in weights[:2])
    ends = None if lengths is None else ox.unsqueeze(lengths, 1)

    def step(time: Value, *before: Value) -> list[Value]:
        from_input, from_state = ox.emit("Gather", x, time) @ kernel, before[0] @ recurrent
        after = _CELLS[mode](from_input + weights[2], from_state + weights[3], *before)
        if ends is None:
            return [*after, after[0]]
        keep = partial(ox.where, time < ends)
        return [*map(keep, after, before), keep(after[0], 0)]

    *states, rows = ox.scan(ox.size_of(x, 0), step, states)
    return [*states, ox.reshape(rows, ox.vector(ox.shape_of(x, 0, 2), ox.shape_of(recurrent, 0, 1)))]


def _reversed(x: Value, lengths: Value | None) -> Value:
    if lengths is not None:
        return ox.emit("ReverseSequence", x, lengths, time_axis=0, batch_axis=1)
    return ox.with_shape(ox.emit("Slice", x, [-1], [-ox.END], [0], [-1]), x.shape)


@op("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", ignore=_SETTINGS)
def run(
    x: Value,
    h: Value,
    c: Value,
    params: Value,
    lengths: Value | None = None,
    *,
    dropout: float,
    is_training: bool,
    time_major: bool = True,
    context: Context,
) -> list[Value]:
    flip = partial(ox.transpose, perm=[] if time_major else [1, 0, 2])
    x, h = flip(x), flip(h)
    cells, directions = ox.static_size(h, 0), _directions(context)
    layout = _layout(context, cells // directions, ox.static_size(h, 2), ox.static_size(x, 2))
    if dropout and is_training and layout.layers > 1:
        raise UnsupportedError("it applies dropout for training")
    if cells > 1 and not time_major:
        raise UnsupportedError("with time_major=False, the order of several layers' states is not defined")
    batch = ox.size_of(x, 1)
    initial = [h, flip(c)] if layout.mode == "lstm" else [h]
    initial = [require_shape(s, "state", layout.layers * directions, batch, layout.units) for s in initial]
    if lengths is not None:
        lengths = ox.as_int64(require_shape(lengths, "sequence_lengths", batch))
        fits = (lengths >= 0) & (lengths <= ox.size_of(x, 0))
        lengths = ox.checked(lengths, fits, "the lengths {} do not fit {} steps", lengths, ox.size_of(x, 0))

    parts = layout.unpack(params, layout.gates)
    matrices, biases = parts[: 2 * cells], parts[2 * cells :]
    finals = []
    for layer in range(layout.layers):
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            weights = matrices[2 * cell : 2 * cell + 2] + biases[2 * cell : 2 * cell + 2]
            states = [ox.emit("Gather", state, cell) for state in initial]
            sequence = _reversed(x, lengths) if direction else x
            *states, rows = _run_cell(layout.mode, sequence, states, weights, lengths)
            finals.append([ox.unsqueeze(state, 0) for state in states])
            outputs.append(_reversed(rows, lengths) if direction else rows)
        x = ox.emit("Concat", *outputs, axis=2)
    last = [flip(ox.emit("Concat", *states, axis=0)) for states in zip(*finals, strict=True)]
    unused = [ox.constant(0, x.dtype), ox.constant([], x.dtype), ox.constant([], dtypes.int8)]
    return [flip(x), *last, *unused[len(last) - 1 :]][: len(context.output_dtypes)]
