"""Writes a block as an ONNX file."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from tfthaw.dtypes import Array
from tfthaw.errors import InputError, LimitError, UnsupportedError
from tfthaw.formats import atomic, storage
from tfthaw.onnx.ir import MAX_ONNX_NESTING, OPSET, Block, nesting
from tfthaw.onnx.serialize import Serializer

OPSETS = range(15, 26)
MAX_EMBEDDED_BYTES = 2**31 - 2**26  # a protobuf message ends at 2 GiB, and the graph needs room too
ALIGNMENT = 4096  # of external data, so that it can be mapped

_ONNX_ERRORS = (RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


class _FileSerializer(Serializer):
    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        super().__init__(lambda tensor, array: self.weights.__setitem__(tensor.name, array))

    def dim_name(self, dim: str) -> str | None:
        return None if dim.startswith("?") else dim


def write_model(
    block: Block,
    input_names: Sequence[str],
    output_names: Sequence[str],
    target: storage.PathLike,
    opset: int,
    overwrite: bool,
    subject: str,
) -> None:
    if opset not in OPSETS:
        raise InputError(f"The opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset}")
    if not block.outputs:
        raise UnsupportedError(f"{subject} has no outputs, and an ONNX file needs one")
    if nesting(block.nodes) > MAX_ONNX_NESTING:
        raise LimitError(
            f"{subject} has loops and branches nested more than {MAX_ONNX_NESTING} deep, which no ONNX "
            "file can hold. Run it with tfthaw instead."
        )
    serializer = _FileSerializer()
    model = serializer.write(block, input_names, output_names)

    # While the model is converted and checked, its weights stand aside as inputs.
    graph = model.graph
    large = [
        onnx.TensorProto.FromString(t.SerializeToString())
        for t in graph.initializer
        if t.name in serializer.weights
    ]
    graph.initializer.sort(key=lambda tensor: tensor.name in serializer.weights)
    del graph.initializer[len(graph.initializer) - len(large) :]
    graph.input.extend(onnx.helper.make_tensor_value_info(t.name, t.data_type, list(t.dims)) for t in large)
    model = _checked(model, opset, subject)
    del model.graph.input[len(input_names) :]
    model.graph.initializer.extend(large)

    path = storage.as_path(target)
    tensors = [
        (t, serializer.weights[t.name]) for t in model.graph.initializer if t.name in serializer.weights
    ]
    data_name = None
    with atomic.new_file(path, overwrite=overwrite) as staged:
        if sum(array.nbytes for _, array in tensors) > MAX_EMBEDDED_BYTES:
            data_name = _write_external_data(tensors, path)
        else:
            for tensor, array in tensors:
                tensor.raw_data = array.tobytes()
        staged.write_bytes(model.SerializeToString())
    for name in storage.list_names(path.parent) if data_name and overwrite else ():
        if name != data_name and re.fullmatch(re.escape(path.name) + r"(\.\d+)?\.data", name):
            (path.parent / name).unlink()


def _checked(model: onnx.ModelProto, opset: int, subject: str) -> onnx.ModelProto:
    try:
        if opset != OPSET:
            # The converter cannot take If and Loop below opset 16, which only added to what 15 allows.
            model = onnx.version_converter.convert_version(model, max(opset, 16))
            next(entry for entry in model.opset_import if not entry.domain).version = opset
            model.ir_version = max(onnx.helper.find_min_ir_version_for(model.opset_import), 8)
        _allow_open_ranks(model.graph)
        onnx.checker.check_model(model, full_check=True)
    except _ONNX_ERRORS as error:
        reason = str(error).rpartition("failed: ")[2].strip()  # without the converter's source line
        advice = f" Opset {OPSET} has all that tfthaw uses." if opset != OPSET else ""
        raise UnsupportedError(f"{subject} does not fit ONNX opset {opset}: {reason}.{advice}") from error
    return model


def _allow_open_ranks(graph: onnx.GraphProto) -> None:
    """A graph's tensor inputs and outputs must state a rank. Optional ones need not."""
    inputs, outputs = (
        [v for v in side if not v.type.tensor_type.HasField("shape")] for side in (graph.input, graph.output)
    )
    inner = {value.name: f"{value.name}/as_tensor" for value in (*inputs, *outputs)}
    if not inner:
        return
    _rename(graph, inner)
    fed = {value.name for value in inputs}
    nodes = [onnx.helper.make_node("OptionalGetElement", [name], [inner[name]]) for name in sorted(fed)]
    for position, node in enumerate(nodes):
        graph.node.insert(position, node)
    graph.node.extend(
        onnx.helper.make_node("Optional", [inner[v.name]], [v.name]) for v in outputs if v.name not in fed
    )
    for value in (*inputs, *outputs):
        tensor = onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, None)
        value.type.CopyFrom(onnx.helper.make_optional_type_proto(tensor))


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in graph.node:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


def _write_external_data(tensors: Sequence[tuple[onnx.TensorProto, Array]], model_path: Path) -> str:
    """The file gets a new name, so that an older model keeps its data until it is replaced."""
    endings = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(1)))
    path = next(p for p in (storage.with_ending(model_path, ending) for ending in endings) if not p.exists())
    with atomic.new_file(path) as staged, staged.open("wb") as file:
        for tensor, array in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", path.name), ("offset", file.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.reshape(-1).view("uint8").data)
    return path.name
