"""Writes a block as an ONNX file."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import onnx

from tfthaw.dtypes import Array
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.formats import atomic, storage
from tfthaw.onnx.ir import OPSET, Block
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
    for value in (*model.graph.input, *model.graph.output):
        if not value.type.tensor_type.HasField("shape"):
            vague = next(
                (v.name for v in model.graph.input if not v.type.tensor_type.HasField("shape")), None
            )
            advice = f"Give it, as in --shape {vague}=batch,4" if vague else "Choose other --outputs"
            raise UnsupportedError(
                f"{subject}: ONNX needs the rank of '{value.name}', which is open. {advice}"
            )
    try:
        if opset != OPSET:
            model = onnx.version_converter.convert_version(model, opset)
            model.ir_version = max(onnx.helper.find_min_ir_version_for(model.opset_import), 8)
        onnx.checker.check_model(model, full_check=True)
    except _ONNX_ERRORS as error:
        reason = str(error).rpartition("failed: ")[2].strip()  # without the converter's source line
        advice = f" Opset {OPSET} has all that tfthaw uses." if opset != OPSET else ""
        raise UnsupportedError(f"{subject} does not fit ONNX opset {opset}: {reason}.{advice}") from error
    return model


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
