"""Calls the function of a built-in layer with the settings, weights, mask and dtype that it asks for."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import DType
from tfthaw.errors import UnsupportedError
from tfthaw.formats.keras.layers import Call, Layer, leaves, mapped
from tfthaw.formats.keras.roles import conditions
from tfthaw.keras.context import Context, policy
from tfthaw.keras.registry import BuiltIn
from tfthaw.keras.shaping import channels_first, channels_last

if TYPE_CHECKING:
    from tfthaw.keras.network import Network

_CHANGED_BY_TRAINING = re.compile(r"Dropout|Noise|Random|Stochastic|(Batch|Spectral)Normalization")


def call_built_in(network: Network, layer: Layer, known: BuiltIn, call: Call) -> Any:
    dtype = _compute_dtype(layer, call) if known.casts else None
    inner = dtypes.float32 if known.is_precise and dtype and dtype.itemsize < 4 else dtype
    context = Context(network, layer, inner)
    mask = call.kwargs.pop("mask", None)
    if all(item is None for item in leaves(mask)) and call.args and _gets_mask(call, context):
        mask = network.masks_of(call.args[0])
    args, kwargs = mapped(lambda x: _cast(x, known, context), (call.args, call.kwargs))
    if context.generation < 3 and args and args[0] is not call.args[0] and isinstance(args[0], Tensor):
        network.masks.pop(args[0], None)  # lost in the cast, for the layers that look for it on the tensor
    settings = {key: value for key, value in layer.settings.items() if key not in conditions(layer)}
    is_turned = known.channels_last and settings.pop("data_format", None) == "channels_first"
    if is_turned:
        args[0] = channels_last(args[0])
    keywords = _keywords(known, {**settings, **context.weights(layer), **kwargs}, mask, context)
    try:
        known.signature.bind(*args, **keywords)
    except TypeError as error:
        raise UnsupportedError(f"it is not called or set up as Keras's {layer.kind} is: {error}") from None
    result = known.function(*args, **keywords)
    if is_turned and result.rank == args[0].rank:
        result = channels_first(result)
    if inner is not dtype:
        result = result.cast(dtype)
    return context.masked(result, mask) if context.generation in known.passes_mask else result


def require_same_in_training(layer: Layer) -> None:
    for part in layer.walk():
        has_dropout = part.settings.get("dropout") or part.settings.get("recurrent_dropout")
        if has_dropout or _CHANGED_BY_TRAINING.search(part.kind):
            raise UnsupportedError(f"it is called with training=True, which changes what {part!r} does")


def _compute_dtype(layer: Layer, call: Call) -> DType:
    floats = (x.dtype for x in leaves(call) if isinstance(x, Tensor) and x.dtype.is_float)
    return policy(layer) or next(floats, dtypes.float32)


def _gets_mask(call: Call, context: Context) -> bool:
    """Keras 3 passes on no mask to a layer that gets tensors in several arguments."""
    arguments = [*call.args, *call.kwargs.values()]
    with_tensors = sum(any(isinstance(leaf, Tensor) for leaf in leaves(item)) for item in arguments)
    return context.generation < 3 or with_tensors == 1


def _cast(x: Any, known: BuiltIn, context: Context) -> Any:
    if not isinstance(x, Tensor) or context.dtype is None or context.dtype is x.dtype:
        return x
    is_cast = x.dtype.is_float or (known.casts_integers and x.dtype is not dtypes.string)
    return context.masked(x.cast(context.dtype), context.mask_of(x)) if is_cast else x


def _keywords(known: BuiltIn, offered: dict[str, Any], mask: Any, context: Context) -> dict[str, Any]:
    """Those that the function names. Any other must be one that cannot change the result."""
    parameters = known.signature.parameters
    if "training" not in parameters and offered.pop("training", False):
        require_same_in_training(context.layer)
    if "keywords" in parameters:  # it hands them all to an op, which checks them
        return {key: value for key, value in offered.items() if not known.ignores(key, value)}
    for key, value in offered.items():
        if key not in parameters and not known.ignores(key, value):
            raise UnsupportedError(f"its setting {key}={value!r:.60} is not supported")
    for key in offered.keys() & parameters.keys() & {"activation", "recurrent_activation"}:
        offered[key] = context.network.activation(context.layer, offered[key])
    if context.layer.kind.startswith("ops."):  # there, None asks for the default
        offered = {key: value for key, value in offered.items() if value is not None}
    offered |= {"mask": mask, "context": context}
    return {key: value for key, value in offered.items() if key in parameters}
