"""What an op's function can ask for beyond its inputs and attributes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.graph.nodes import Graph, Node
from tfthaw.graph.variables import Variable
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.state.local_variables import LocalVariables
from tfthaw.runtime.resources import Resources
from tfthaw.structs import struct

T = TypeVar("T")


def stored_as(dtype: DType) -> DType:
    """A quantized dtype is computed with as the integer that it is stored as."""
    return dtypes.from_numpy(dtype.numpy) if dtype in dtypes.QUANTIZED else dtype


class Scope(Protocol):
    """The graph or function that is being lowered."""

    resources: Resources
    locals: LocalVariables
    function_name: str  # empty at the top level

    def function(self, name: str) -> Graph: ...

    def call(self, name: str, arguments: Sequence[Value]) -> list[Value]: ...

    def routine(self, name: str, captured: Sequence[Value]) -> Value: ...

    def run_body(self, body: Graph, arguments: Sequence[Value]) -> list[Value]: ...

    def read(self, variable: Variable) -> Value: ...

    def is_frozen_as(self, variable: Variable, value: Value) -> bool: ...

    def note_use(self, resource: object, *, writes: bool = False) -> None: ...


@struct
class Context:
    node: Node
    scope: Scope

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def attrs(self) -> dict[str, Any]:
        return self.node.attrs

    @property
    def output_dtypes(self) -> list[DType]:
        assert self.node.signature is not None
        return [stored_as(dtype) for dtype in self.node.signature.output_dtypes(self.attrs)]

    @property
    def has_list_arguments(self) -> bool:
        signature = self.node.signature
        return signature is None or any(argument.is_list for argument in signature.inputs + signature.outputs)

    @property
    def resource_key(self) -> Hashable:
        """Nodes with equal keys make the same table or variable."""
        shared_name = self.attrs.get("shared_name")
        if not shared_name and self.attrs.get("use_node_name_sharing"):
            shared_name = self.node.name.encode()
        return (
            (self.attrs.get("container"), shared_name)
            if shared_name
            else (self.scope.function_name, self.node.name)
        )

    def resource(self, create: Callable[[], object], kind: str) -> Value:
        """A handle to the object that this node stands for, which is created once for the model."""
        item = self.scope.resources.shared((kind, self.resource_key), create)
        self.scope.note_use(item)
        return ox.opaque(item)

    @property
    def read_asset(self) -> Callable[[bytes], bytes]:
        """The one way in which a graph reads a file. It stays within the model's folder."""
        return self.scope.resources.model.read_asset


def resolve(handle: Value, kind: type[T]) -> T:
    """The variable or table behind a handle."""
    if handle.array is None:
        raise UnsupportedError(f"which {kind.__name__.lower()} it uses is decided only during the run")
    item = handle.array.flat[0] if handle.array.size == 1 else None
    if not isinstance(item, kind):
        raise ExecutionError(f"its handle is not that of a {kind.__name__.lower()}")
    return item
