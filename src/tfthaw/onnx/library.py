"""The parts of the `onnx` package that compiling needs: its messages, its schemas and their inference.

Importing the package takes a sixth of a small model's start, mostly for its tools and for looking up its own
version. So these two of its modules are loaded alone, and a later `import onnx` is handed the same ones.
"""

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any


class _Loaded:
    """Finds and loads one module that has run already. An extension cannot run twice."""

    def __init__(self, module: ModuleType, spec: ModuleSpec) -> None:
        self._module, self._spec = module, spec

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self._spec.origin) if name == self._spec.name else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._spec


def _without_the_package(name: str) -> ModuleType:
    package = None if "onnx" in sys.modules else find_spec("onnx")
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if spec is None or spec.loader is None or "onnx" in sys.modules:
        return import_module(name)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.meta_path.insert(0, _Loaded(module, spec))
    return module


if TYPE_CHECKING:
    import onnx as extension
    import onnx as messages
else:
    extension = _without_the_package("onnx.onnx_cpp2py_export")
    messages = _without_the_package("onnx.onnx_ml_pb2")

__all__ = ["INFERENCE_ERRORS", "extension", "infer_node_outputs", "messages"]

INFERENCE_ERRORS = (extension.shape_inference.InferenceError, extension.checker.ValidationError)


def infer_node_outputs(
    schema: extension.defs.OpSchema,
    node: messages.NodeProto,
    types: dict[str, messages.TypeProto],
    data: dict[str, messages.TensorProto],
    opset: tuple[str, int],
) -> Mapping[str, messages.TypeProto]:
    """What `onnx.shape_inference.infer_node_outputs` gives."""
    stored = [{name: item.SerializeToString() for name, item in given.items()} for given in (types, data)]
    arguments: list[Any] = [node.SerializeToString(), *stored, {}, dict([opset]), messages.IR_VERSION]
    try:
        outputs = schema._infer_node_outputs(*arguments)
    except (AttributeError, TypeError):  # a later release may change its private method
        from onnx import helper, shape_inference

        return shape_inference.infer_node_outputs(
            schema, node, types, data, None, [helper.make_opsetid(*opset)]
        )
    return {name: messages.TypeProto.FromString(output) for name, output in outputs.items()}
