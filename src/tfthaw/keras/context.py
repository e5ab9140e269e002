"""What a layer's function can ask for beyond its inputs, settings and weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfthaw import dtypes
from tfthaw.builder.graph import Builder
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import DType
from tfthaw.errors import UnsupportedError
from tfthaw.formats.keras.layers import Call, Layer, Writer

if TYPE_CHECKING:
    from tfthaw.keras.network import Network

Activation = Callable[[Tensor], Tensor]

_POLICIES = {dtype.name: dtype for dtype in (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)}


def policy(layer: Layer) -> DType | None:
    """The float dtype that a layer computes in, if it names one. Keras 1 and early 2 name its input's."""
    name = str(layer.settings.get("dtype") or "")
    if "_from_" in name:
        raise UnsupportedError(f"it is quantized, with the policy {name!r}")
    return _POLICIES.get(name.removeprefix("mixed_"))


@dataclass(frozen=True)
class Context:
    network: Network
    layer: Layer
    dtype: DType | None  # what it computes in; None where neither its policy nor its inputs say

    @property
    def graph(self) -> Builder:
        return self.network.graph

    @property
    def writer(self) -> Writer:
        return self.network.writer

    @property
    def generation(self) -> int:
        return self.network.writer.generation

    def mask_of(self, x: Tensor) -> Tensor | None:
        return self.network.masks.get(x)

    def masked(self, y: Tensor, mask: Tensor | None) -> Tensor:
        """`y` with this mask, for the layers that follow."""
        return y if mask is None and y not in self.network.masks else self.network.masked(y, mask)

    def apply(self, part: Layer, *args: Any, **kwargs: Any) -> Any:
        """Call a layer that this one holds."""
        return self.network.apply(part, Call(list(args), kwargs))

    def weights(self, part: Layer) -> dict[str, Tensor]:
        return self.network.weights(part, self.dtype)
