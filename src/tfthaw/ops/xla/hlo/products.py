"""Matrix products and convolutions."""

from collections.abc import Sequence
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import merge_axes
from tfthaw.ops.common.operands import Size, move_axis, sizes
from tfthaw.ops.linalg.matmul import einsum
from tfthaw.ops.nn.convolution import convolve
from tfthaw.ops.nn.windows import Slide, Window
from tfthaw.ops.xla.hlo.elementwise import converted
from tfthaw.ops.xla.hlo.moves import padded, pairs, reverse
from tfthaw.ops.xla.hlo.table import Site, hlo

Ints = Sequence[int]
_FIRST_LABEL = 0x100  # einsum takes any character


def _in_common_dtype(x: Value, y: Value, result: DType) -> tuple[Value, Value]:
    """The result's dtype, unless that would round the operands first."""
    wider = [v.dtype for v in (x, y) if v.dtype.is_float and result.is_float and v.dtype is not result]
    dtype = max([result, *wider], key=lambda dtype: dtype.itemsize)
    if dtype is dtypes.bool_ or (wider and dtype.itemsize < 4):
        dtype = dtypes.float32
    return converted(x, dtype), converted(y, dtype)


def dot(x: Value, y: Value, batch: tuple[Ints, Ints], inner: tuple[Ints, Ints], dtype: DType) -> Value:
    """Each pair has axes of `x` and of `y`. The result has the batch, then the rest of `x`, then of `y`."""
    labels = [chr(_FIRST_LABEL + axis) for axis in range(x.rank + y.rank)]
    left, right = labels[: x.rank], labels[x.rank :]
    for first, second in (*zip(*batch, strict=True), *zip(*inner, strict=True)):
        right[second] = left[first]
    free = [label for label in left + right if (label in left) != (label in right)]
    equation = f"{''.join(left)},{''.join(right)}->{''.join([*(left[axis] for axis in batch[0]), *free])}"
    return converted(einsum(list(_in_common_dtype(x, y, dtype)), equation=equation), dtype)


@hlo("dot_general")
def dot_general(
    x: Value,
    y: Value,
    *,
    lhs_batching_dimensions: Ints,
    rhs_batching_dimensions: Ints,
    lhs_contracting_dimensions: Ints,
    rhs_contracting_dimensions: Ints,
    result: Tensor,
) -> Value:
    """The attributes on precision allow a device to be less exact."""
    batch = lhs_batching_dimensions, rhs_batching_dimensions
    return dot(x, y, batch, (lhs_contracting_dimensions, rhs_contracting_dimensions), result.dtype)


@hlo("dot")
def plain_dot(x: Value, y: Value, *, result: Tensor) -> Value:
    return dot(x, y, ((), ()), ([x.rank - 1], [0]), result.dtype)


class Convolution(NamedTuple):
    input_axes: Ints  # batch, features, then the image's
    kernel_axes: Ints  # the image's, then input features, output features
    output_axes: Ints  # as for the input
    strides: Ints
    padding: Sequence[Size]  # before and after, for each axis of the image in turn
    spreads: Ints  # of the input's elements
    dilations: Ints  # of the kernel's
    feature_groups: int
    batch_groups: int

    def __call__(self, x: Value, kernel: Value, dtype: DType) -> Value:
        x, kernel = _in_common_dtype(
            ox.transpose(x, self.input_axes), ox.transpose(kernel, self.kernel_axes), dtype
        )
        if self.batch_groups > 1:  # each part of the batch is a group of features
            batch, *rest = sizes(x)
            share = batch // self.batch_groups if isinstance(batch, int) else batch / self.batch_groups
            x = merge_axes(move_axis(ox.reshape(x, [self.batch_groups, share, *rest]), 0, 1), 1, 3)
        if self.strides:
            result = self._slid(x, kernel)
        else:
            result = ox.squeeze(self._with_one_step()._slid(ox.unsqueeze(x, 2), ox.unsqueeze(kernel, 0)), 2)
        return converted(
            ox.transpose(result, [self.output_axes.index(axis) for axis in range(x.rank)]), dtype
        )

    def _with_one_step(self) -> "Convolution":
        return self._replace(strides=[1], padding=[0, 0], spreads=[1], dilations=[1])

    def _slid(self, x: Value, kernel: Value) -> Value:
        """With the features first in the input and the result."""
        groups, zero = self.feature_groups * self.batch_groups, ox.zero(x.dtype)
        taps = ox.static_shape(kernel)[:-2]
        low, high = list(self.padding[::2]), list(self.padding[1::2])
        if min(*self.strides, *self.spreads, *self.dilations, *taps, groups) < 1:
            raise ValueError("its strides, dilations and groups must be positive")
        if (
            max(self.spreads) > 1
            and max(self.strides) == groups == 1
            and x.dtype is dtypes.float32
            and 0 not in x.dims
        ):
            weights = ox.transpose(
                reverse(kernel, dimensions=range(len(taps))), [len(taps), len(taps) + 1, *range(len(taps))]
            )
            full = ox.emit(
                "ConvTranspose", x, weights, strides=list(self.spreads), dilations=list(self.dilations)
            )
            reach = [(count - 1) * dilation for count, dilation in zip(taps, self.dilations, strict=True)]
            low, high = ([0, 0, *(a - b for a, b in zip(side, reach, strict=True))] for side in (low, high))
            return padded(full, zero, low, high)
        # The kernel pads by itself where the amounts are fixed and not negative.
        own = [
            (a, b) if isinstance(a, int) and isinstance(b, int) and min(a, b) >= 0 else None
            for a, b in zip(low, high, strict=True)
        ]
        low, high = (
            [0, 0, *(0 if pair else n for n, pair in zip(side, own, strict=True))] for side in (low, high)
        )
        x = padded(x, zero, low, high, [0, 0, *(spread - 1 for spread in self.spreads)])
        slides = map(Slide, taps, self.strides, self.dilations, [pair or (0, 0) for pair in own])
        return convolve(x, kernel, Window(tuple(slides), channels_first=True), groups)


@hlo("convolution", "dynamic_conv")
def convolution(
    x: Value, kernel: Value, padding: Value | None = None, *, result: Tensor, site: Site
) -> Value:
    attrs = site.attrs

    def axes(side: str) -> list[int]:
        return [
            *(attrs[f"{side}_{name}_dimension"] for name in ("batch", "feature")),
            *attrs[f"{side}_spatial_dimensions"],
        ]

    image = attrs["kernel_spatial_dimensions"]
    flipped = [axis for axis, flag in zip(image, attrs["window_reversal"], strict=True) if flag]
    return Convolution(
        axes("input"),
        [*image, attrs["kernel_input_feature_dimension"], attrs["kernel_output_feature_dimension"]],
        axes("output"),
        attrs["window_strides"],
        attrs["padding"] if padding is None else pairs(padding),
        attrs["lhs_dilation"],
        attrs["rhs_dilation"],
        attrs["feature_group_count"],
        attrs["batch_group_count"],
    )(x, reverse(kernel, dimensions=flipped), result.dtype)
