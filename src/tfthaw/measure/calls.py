"""One call of a function, in the terms that other engines share: a plain array under each name."""

from typing import Any, TypeAlias

import numpy as np

from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
from tfthaw.compile.calling.example_columns import serialized
from tfthaw.compile.calling.function import Function
from tfthaw.compile.entry import tensor_names
from tfthaw.dtypes import Array
from tfthaw.graph.naming.default_choice import signature_name
from tfthaw.graph.naming.layers import Layers
from tfthaw.ops.parsing.columns import ExampleColumns
from tfthaw.wording import describe_type

Arrays: TypeAlias = dict[str, Array]


def flat_inputs(function: Function, feeds: Any) -> Arrays:
    """With sparse and ragged tensors in parts, and features as serialized examples."""
    arrays = dict(zip(tensor_names(function.inputs), function._arrays(feeds), strict=True))
    for key, specs in function.features.items():
        if arrays[key].size and isinstance(columns := arrays[key].flat[0], ExampleColumns):
            arrays[key] = serialized(specs, columns).reshape(arrays[key].shape)
    return arrays


def flat_outputs(function: Function, outputs: dict[str, Any]) -> Arrays:
    parts: list[Array] = []
    for value in outputs.values():
        if isinstance(value, RaggedTensor):
            parts += [value.flat_values, *value.nested_row_splits]
        else:
            parts += value if isinstance(value, SparseTensor) else [value]
    return dict(zip(tensor_names(function.outputs), parts, strict=True))


def type_of(array: Array) -> str:
    return describe_type("string" if array.dtype == np.object_ else array.dtype.name, array.shape)


def input_types(function: Function, feeds: Any) -> dict[str, str]:
    return {name: type_of(array) for name, array in flat_inputs(function, feeds).items()}


def signature_of(function: Function) -> str | None:
    """The signature that the function computes, or takes its inputs from."""
    request, model = function.origin.request, function.origin.compiler.model
    if request.signature is None and request.outputs is None and model.signatures:
        return signature_name(model, None)
    return request.signature if request.signature in model.signatures else None


def layers_of(function: Function) -> Layers:
    return Layers(function.origin.compiler.model, signature_of(function))
