"""Ops that users supply."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.tensors import as_tensor
from tfthaw.graph.op_signatures import Argument, OpSignature
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops import registry
from tfthaw.ops.context import Context
from tfthaw.structs import struct

F = TypeVar("F", bound=Callable[..., Any])


@struct
class CustomOp(registry.Op):
    outputs: Mapping[str, str] | None = None
    stateful: bool = False

    def lower(self, context: Context, inputs: Sequence[Any]) -> list[Value]:
        if context.node.signature is None:
            raise UnsupportedError(
                "the model does not describe its outputs; pass `outputs=` to `register_op`"
            )
        attrs, wanted = self._attrs_for(context.attrs), context.output_dtypes

        def kernel(*arrays: Array) -> Any:
            results = self.function(*registry.regroup(inputs, map(_read_only, arrays)), **attrs)
            return _checked(results, wanted)

        effect = Effect.WRITES if self.stateful else Effect.NONE
        outputs = [(dtype, None) for dtype in wanted]
        return ox.host(kernel, registry.flatten(inputs), outputs, name=f"custom {context.op}", effect=effect)

    def _attrs_for(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self.function, np.ufunc):  # its keywords, such as `dtype`, are not attributes
            return {}
        parameters = inspect.signature(self.function).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return attrs
        return {p.name: attrs[p.name] for p in parameters if p.kind is p.KEYWORD_ONLY and p.name in attrs}


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False  # it may be a weight, or the caller's input
    return view


def _checked(results: Any, wanted: Sequence[DType]) -> Any:
    if len(wanted) == 1:
        return results if wanted[0].kind == "opaque" else as_tensor(results, wanted[0])[0]
    if wanted and (not isinstance(results, tuple | list) or len(results) != len(wanted)):
        raise ExecutionError(f"the function from `register_op` must return a tuple of {len(wanted)} arrays")
    return [_checked(result, [dtype]) for result, dtype in zip(results or (), wanted, strict=False)]


registered: dict[str, CustomOp] = {}


def register_op(
    name: str, *, outputs: Mapping[str, str] | None = None, stateful: bool = False
) -> Callable[[F], F]:
    """Decorate a function on NumPy arrays, to compute the op `name` in all that is compiled afterwards.

    The function takes the op's inputs by position and returns its output, or a tuple of them. It gets the
    attributes that it names as keyword-only parameters, or all of them with `**attrs`.

    `outputs` maps each output's name to a dtype's name, or to the attribute that holds its dtype. It is
    needed only for a custom op that the model does not describe. A `stateful` op runs in every call.
    """

    def decorate(function: F) -> F:
        registered[name] = CustomOp(function, outputs=outputs, stateful=stateful)
        return function

    return decorate


def unregister_op(name: str) -> None:
    """Undo `register_op`. Functions that are already compiled may keep using the op."""
    registered.pop(name, None)


def find_op(custom_ops: Mapping[str, CustomOp], name: str) -> registry.Op | None:
    return custom_ops.get(name) or registry.find(name)


def custom_signature(custom_ops: Mapping[str, CustomOp], name: str) -> OpSignature | None:
    if name not in custom_ops or (outputs := custom_ops[name].outputs) is None:
        return None
    by_name = {dtype.name: dtype for dtype in dtypes.ALL}
    arguments = tuple(
        Argument(key, by_name[kind]) if kind in by_name else Argument(key, type_attr=kind)
        for key, kind in outputs.items()
    )
    return OpSignature((), arguments, frozenset(), {}, custom_ops[name].stateful, takes_any_inputs=True)
