"""A run of ONNX nodes, as one ONNX Runtime session."""

import math
import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakSet

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx.infer.inference import tensor_message
from tfthaw.onnx.infer.shape_values import contents
from tfthaw.onnx.ir import CHECK, Block, Node, Source, Value, walk
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.onnx.library import messages
from tfthaw.onnx.serialize import Serializer, with_token_output
from tfthaw.runtime import sessions

FEW_ITERATIONS = 10_000
MAX_COPIED_BYTES = 2**26  # of the weights in one segment's bodies
WORTH_THREADS = 2**17  # elements
LITTLE_WORK = 2**14  # multiplications for each row; the host steps beside them take longer
# Threads pay off only in a segment with large tensors or one of these, or that is the whole model.
HEAVY_OPS = frozenset(
    {
        "MatMul",
        "Gemm",
        "Einsum",
        "Conv",
        "ConvTranspose",
        "LSTM",
        "GRU",
        "RNN",
        "MaxPool",
        "AveragePool",
        "Resize",
    }
)


QUICK_SECONDS = 0.1


def _refer_to(weights: dict[str, Array], tensor: messages.TensorProto, array: Array) -> None:
    location = f"weights{len(weights)}"
    weights[location] = array
    tensor.data_location = messages.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="length", value=str(array.nbytes))


class _RunSerializer(Serializer):
    def __init__(self, has_blocked_layout: bool) -> None:
        self.weights: dict[str, Array] = {}
        super().__init__(partial(_refer_to, self.weights))
        self.pools: dict[DType, list[Array]] = {}
        self._room_for_copies = MAX_COPIED_BYTES if has_blocked_layout else 0

    def pool(self, dtype: DType) -> list[Array]:
        return self.pools.setdefault(dtype, [np.array([b"" if dtype is dtypes.string else 0], dtype.numpy)])

    def element_type(self, dtype: DType) -> int:
        return dtypes.int64.onnx if dtype in POOLED else dtype.onnx

    def stored_array(self, value: Value) -> Array:
        array = super().stored_array(value)
        return _add_to_pool(self.pool(value.dtype), array) if value.dtype in POOLED else array

    def _local(self, graph: messages.GraphProto, value: Value | None) -> Value | None:
        """In a loop or branch, a convolution gets its fast layout only if the body holds the weights."""
        if value is None or value.array is None or value.array.nbytes > self._room_for_copies:
            return value
        self._room_for_copies -= value.array.nbytes
        copy = Value(value.dtype, value.shape)
        self.alias(copy, name := self.unique("weights"))
        graph.initializer.append(tensor_message(value.array))
        graph.initializer[-1].name = name
        return copy

    def write_node(self, graph: messages.GraphProto, node: Node) -> None:
        if node.op_type == "Conv" and graph.name != self.model.graph.name:
            node = replace(node, inputs=[node.inputs[0], *(self._local(graph, v) for v in node.inputs[1:])])
        if _is_usual(node):
            node = replace(node, op_type=CHECK, inputs=[*node.inputs, *node.bodies[0].outputs], bodies=())
        super().write_node(graph, node)

    def _write_block(
        self, graph: messages.GraphProto, name: str, block: Block, output_names: Sequence[str]
    ) -> None:
        quick = {node.outputs[0]: node.bodies[0].outputs[0] for node in filter(_is_usual, block.nodes)}
        outputs = [quick.get(value, value) for value in block.outputs]  # an alias would be copied
        super()._write_block(graph, name, Block(block.inputs, block.nodes, outputs), output_names)


def _is_usual(node: Node) -> bool:
    """Whether it is an If from `ox.usually`, which a session holds as a check."""
    return "is_usual" in node.attrs and not node.bodies[0].nodes


def _add_to_pool(pool: list[Array], array: Array) -> Array:
    start = sum(map(len, pool))
    pool.append(array.reshape(-1))
    return np.arange(start, start + array.size, dtype=np.int64).reshape(array.shape)


def _through_float32(block: Block) -> Block:
    """ONNX Runtime's Python API cannot pass bfloat16, which float32 holds exactly."""

    def cast(value: Value, result: Value) -> Node:
        return Node("Cast", [value], [result], Source("Cast", "bfloat16"), {"to": result.dtype})

    wide = {
        v: Value(dtypes.float32, v.shape) for v in block.inputs + block.outputs if v.dtype is dtypes.bfloat16
    }
    before = [cast(wide[value], value) for value in block.inputs if value in wide]
    after = [cast(value, wide[value]) for value in block.outputs if value in wide]
    inputs, outputs = ([wide.get(value, value) for value in side] for side in (block.inputs, block.outputs))
    return Block(inputs, before + block.nodes + after, outputs)


def _work_for_a_row(block: Block) -> float:
    """The multiplications in its dense layers. Any other heavy op, or a loop, counts as endless."""
    total = 0.0
    for node in block.nodes:
        if node.op_type in ("MatMul", "Gemm"):
            x, weights, *_ = node.operands()
            total += weights.array.size if weights.array is not None and len(x.shape or ()) == 2 else math.inf
        elif any(inner.op_type in HEAVY_OPS for inner in walk([node])):
            return math.inf
    return total


def ends_soon(node: Node) -> bool:
    """True also of a loop that counts to a small number or to a tensor's size, like any op on that tensor."""
    if node.op_type != "Loop":
        return True
    is_innermost = all(inner.op_type != "Loop" for inner in walk(node.bodies[0].nodes))
    (trips,) = contents(node.inputs[0]) or (None,)
    return is_innermost and trips is not None and (isinstance(trips, str) or trips <= FEW_ITERATIONS)


class Segment:
    def __init__(self, block: Block, settings: sessions.Settings, is_alone: bool) -> None:
        self._has_outputs = bool(block.outputs)
        block = block if block.outputs else with_token_output(block)
        self._input_names = [f"input{position}" for position in range(len(block.inputs))]
        self._output_names = [f"output{position}" for position in range(len(block.outputs))]
        self._input_dtypes = [value.dtype for value in block.inputs]
        self._output_dtypes = [value.dtype for value in block.outputs]
        ends = {*self._input_dtypes, *self._output_dtypes}
        self._converts = dtypes.bfloat16 in ends or not ends.isdisjoint(POOLED)

        serializer = _RunSerializer(settings.target.has_blocked_layout)
        model = serializer.write(_through_float32(block), self._input_names, self._output_names)
        self._pools = {dtype: np.concatenate(serializer.pool(dtype)) for dtype in ends & POOLED}
        self._sources = serializer.sources
        self._weights = serializer.weights
        op_types = {node.op_type for node in walk(block.nodes)}
        is_heavy = not op_types.isdisjoint(HEAVY_OPS) and _work_for_a_row(block) > LITTLE_WORK
        self._may_be_endless = "Loop" in op_types and not all(map(ends_soon, walk(block.nodes)))
        is_large = settings.sizes.of(*block.inputs, *block.outputs) >= WORTH_THREADS
        is_light = not (is_alone and block.inputs) and not is_heavy and not is_large
        self._is_watched = self._may_be_endless or not is_light
        self._create_session = partial(
            sessions.create_session,
            model.SerializeToString(),
            self._weights,
            settings,
            is_light=is_light,
            is_alone=is_alone,
        )
        self._session: sessions.Session | None = None
        self._open()

    def _open(self) -> sessions.Session:
        try:
            session = self._create_session()
        except sessions.ERRORS as error:
            raise UnsupportedError(f"ONNX Runtime cannot load {self._explain(error)}") from error
        self._run_directly, self._session = sessions.direct_run(session), session
        _open_segments.add(self)
        return session

    def forget_session(self) -> None:
        """The next call opens another."""
        if self._session is not None:
            sessions.abandon(self._session)
        self._session, self._is_watched = None, True

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        results = self._run_converted(arrays) if self._converts else self._run(arrays)
        return results if self._has_outputs else ()

    def _run_converted(self, arrays: Sequence[Array]) -> Sequence[Array]:
        pools = {dtype: [constants] for dtype, constants in self._pools.items()}
        feeds = [
            _add_to_pool(pools[dtype], array) if dtype in pools
            else array.astype(np.float32) if dtype is dtypes.bfloat16
            else array
            for array, dtype in zip(arrays, self._input_dtypes, strict=True)
        ]  # fmt: skip
        joined = {dtype: np.concatenate(pools[dtype]) for dtype in pools.keys() & self._output_dtypes}
        return [
            joined[dtype].take(array.reshape(-1)).reshape(array.shape) if dtype in joined
            else array.astype(dtype.numpy, copy=False)
            for array, dtype in zip(self._run(feeds), self._output_dtypes, strict=True)
        ]  # fmt: skip

    def _run(self, arrays: Sequence[Array]) -> Any:
        feeds = dict(zip(self._input_names, arrays, strict=True))
        try:
            if self._is_watched:
                return self._run_watched(feeds)
            return self._run_directly(self._output_names, feeds, None)
        except sessions.ERRORS as error:
            raise ExecutionError(self._explain(error)) from error

    def _run_watched(self, feeds: dict[str, Array]) -> Any:
        """Listening for Ctrl-C takes a second thread, so a segment that has proved quick goes without."""
        session, start = self._session or self._open(), time.monotonic()
        results = sessions.run_interruptibly(session, self._output_names, feeds)
        self._is_watched = self._may_be_endless or time.monotonic() - start > QUICK_SECONDS
        return results

    def _explain(self, error: Exception) -> str:
        """ONNX Runtime's message, with the TensorFlow node in place of its own names and source lines."""
        names = re.findall(r"(?:Name:|name )'(.*?)'|Node \((.*?)\)", str(error))
        sources = [self._sources[name] for pair in names for name in pair if name in self._sources]
        return f"{sources[-1] if sources else 'the graph'}: {reason_for(error)}"


def reason_for(error: BaseException | None) -> str:
    """The part of an error of ONNX Runtime's that speaks of the inputs."""
    reason = re.sub(r"^.*(Status Message: |\[ONNXRuntimeError\] : \d+ : \w+ : )", "", str(error), flags=re.S)
    reason = re.sub(r"^.*was false\. *(?=\w)", "", reason, flags=re.S).strip()
    # ONNX allows negative indices, and TensorFlow does not.
    return re.sub(r"^indices .*idx=(\d+) .*\[-(\d+),-?\d+\]$", r"index \1 is not in [0, \2)", reason)


_open_segments: WeakSet[Segment] = WeakSet()


def _forget_sessions() -> None:
    """A session's threads do not survive a fork, and one of them may have held a lock."""
    for segment in _open_segments:
        segment.forget_session()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_sessions)
