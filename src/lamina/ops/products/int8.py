"""Linear layers and convolutions on int8 weights. They round their input to bytes, and sum products as integers.

The rounding and the scaling are ordinary elementwise ops, so that `compile` fuses them with their neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.primitives.products import Sliding
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.nn.spatial import per_channel
from lamina.ops.products.matmul import linear
from lamina.transforms.staging.fused import fused

# An input's range spans this many steps, so that with zero on one of them, its codes go up to one more.
_STEPS = 253
# The code, in a calibrated range, of what is not finite.
_POISON = 255
# A smaller range counts as none, since its inverse would overflow.
_TINY = 1e-30


class Int8Weights(NamedTuple):
    """A weight is its code, times its output's scale, times its input's if there are `input_scales`."""

    # (panels, depth / 4, PANEL, 4). A filter's depth is its taps, and within each its channels, padded to fours.
    packed: Tensor
    scales: Tensor
    # Of each output's codes.
    sums: Tensor
    input_scales: Tensor | None
    # The least and the greatest input, after its scales, that calibration met. Otherwise each call measures them.
    input_range: Tensor | None

    def dequantized(self, inputs: int, taps: Shape = (), rows: Tensor | None = None) -> Tensor:
        """As (outputs, inputs, *taps), or the outputs that a vector of indices names."""
        panel = self.packed.shape[2]
        if rows is None:
            codes, scales = self.packed.transpose(1, 2).flatten(0, 1)[: len(self.scales)], self.scales
        else:
            codes, scales = self.packed[rows // panel, :, rows % panel], self.scales[rows]
        weights = codes.reshape(len(codes), *taps, -(-inputs // 4) * 4)[..., :inputs].float()
        weights = weights if self.input_scales is None else weights * self.input_scales
        return (weights.movedim(-1, 1) * per_channel(scales, 3 + len(taps))).contiguous()


class _Rounded(NamedTuple):
    """The input is about `(codes - zero) * step`. All are float32, and codes are from 0 to 255."""

    codes: Tensor
    zero: Tensor
    step: Tensor


def _rounded(x: Tensor, axes: Shape, known: Tensor | None) -> _Rounded:
    """With a range for each slice over `axes`, or the `known` one. NaN and infinity spoil their slice's step."""
    if known is None:
        low, high = p.minimum(p.amin(x, axes=axes), 0.0), p.maximum(p.amax(x, axes=axes), 0.0)
    else:
        low, high = known[0], known[1]
    step = high / _STEPS - low / _STEPS
    inverse = p.where(step > _TINY, 1 / step, 0.0)
    zero = p.round(-low * inverse)
    codes = p.round(x * inverse) + zero
    if known is not None:
        codes = p.where(x - x == 0, p.minimum(p.maximum(codes, 0.0), _POISON - 1.0), float(_POISON))
    return _Rounded(codes, zero, step)


def _as_bytes(x: Tensor) -> tuple[Tensor, int]:
    """Codes as the device takes them, and what was taken off them for that."""
    dtype = x.device.backend.byte_dtype
    shift = 128 if dtype is dtypes.int8 else 0
    return p.convert(x - shift if shift else x, dtype=dtype), shift


def _scaled(x: Tensor, input_scales: Tensor | None, rank: int) -> Tensor:
    x = converted(x, dtypes.float32)
    return x if input_scales is None else x * per_channel(input_scales, rank + 2)


def _finished(sums: Tensor, zero: Tensor, step: Tensor, dtype: dtypes.dtype, rank: int, *vectors: Any) -> Tensor:
    scales, of_weights, bias = (x if x is None else per_channel(x, rank + 2) for x in vectors)
    result = (p.convert(sums, dtype=dtypes.float32) - zero * of_weights) * step * scales
    return converted(result if bias is None else result + converted(bias, dtypes.float32), dtype)


@fused(widen=False)
def _int8_linear(
    x: Tensor, bias: Tensor | None, packed: Tensor, scales: Tensor, sums: Tensor, input_scales: Tensor | None
) -> Tensor:
    rounded = _rounded(_scaled(x, input_scales, 0), (x.ndim - 1,), None)
    codes, shift = _as_bytes(rounded.codes)
    products = p.int8_linear(codes, packed, features=scales.shape[0])
    return _finished(products, rounded.zero - shift, rounded.step, x.dtype, 0, scales, sums, bias)


def _axes(x: Tensor, taps: Shape, sliding: Sliding) -> Shape:
    """A pointwise convolution has a range for each pixel. Others add pixels up, and so need one for each image."""
    is_pointwise = max(*taps, *sliding.stride) == 1 and not any(map(any, sliding.padding))
    return (1,) if is_pointwise else tuple(range(1, x.ndim))


@fused(widen=False)
def _int8_convolution(
    x: Tensor,
    bias: Tensor | None,
    packed: Tensor,
    scales: Tensor,
    sums: Tensor,
    input_scales: Tensor | None,
    input_range: Tensor | None,
    taps: tuple[int, ...],
    sliding: Sliding,
) -> Tensor:
    rounded = _rounded(_scaled(x, input_scales, len(taps)), _axes(x, taps, sliding), input_range)
    (codes, shift), (zero, _), step = _as_bytes(rounded.codes), _as_bytes(rounded.zero), rounded.step
    if input_range is not None:  # through a view, which keeps this search out of the kernel that writes the codes
        pixels = p.permute(codes, order=(0, *range(2, x.ndim), 1))
        step = p.where(p.amax(pixels, axes=tuple(range(1, x.ndim))) == _POISON - shift, math.nan, step)
    products = p.int8_convolution(codes, packed, zero, features=scales.shape[0], taps=taps, sliding=sliding)
    return _finished(products, rounded.zero - shift, step, x.dtype, len(taps), scales, sums, bias)


def _as_floats(x: Tensor, weights: Int8Weights, axes: Shape, rank: int) -> Tensor:
    """The rounded input, whose derivative is the identity."""
    x = converted(x, dtypes.float32)
    codes, zero, step = _rounded(_scaled(x.detach(), weights.input_scales, rank), axes, weights.input_range)
    rounded = (codes - zero) * step
    rounded = rounded if weights.input_scales is None else rounded / per_channel(weights.input_scales, rank + 2)
    return rounded + (x - x.detach())


def _straight_through(
    name: str,
    x: Tensor,
    bias: Tensor | None,
    plain: Callable[..., Tensor],
    fast: Callable[..., Tensor],
    transpose: Callable[[Tensor], Tensor],
    channels: int,
) -> Tensor:
    """Devices without byte products, and transforms, multiply the same rounded numbers as floats."""
    dtypes.require(name, x.dtype, (dtypes.FLOATING,))

    def in_floats(x: Tensor, bias: Tensor | None) -> tuple[Tensor]:
        return (converted(plain(x, bias if bias is None else converted(bias, dtypes.float32)), x.dtype),)

    def backward(cotangents: Any, wanted: tuple[bool, ...]) -> list[Tensor | None]:
        wide = converted(cotangents[0], dtypes.float32)
        rows = wide.movedim(channels, -1).reshape(-1, wide.shape[channels])
        of_bias = converted(rows.sum(0), bias.dtype) if bias is not None and wanted[1] else None
        return [converted(transpose(wide), cotangents[0].dtype) if wanted[0] else None, of_bias]

    if x.device.backend.byte_dtype is None or 0 in x._spec.shape:
        return in_floats(x, bias)[0]
    return with_direct_vjp(name, in_floats, lambda _, x, bias: ((fast(x, bias),), backward), [x, bias])[0]


def int8_linear(x: Tensor, weights: Int8Weights, inputs: int, bias: Tensor | None = None) -> Tensor:
    """`x @ weights.T + bias`, with each row of `x` rounded in its own range. The result has the dtype of `x`."""
    if x._spec.shape[-1:] != (inputs,):
        raise ShapeError(
            f"int8 linear of {x._spec.shape} with weight {(len(weights.scales), inputs)}: the sizes differ"
        )
    return _straight_through(
        "int8_linear",
        x,
        bias,
        lambda x, bias: linear(_as_floats(x, weights, (x.ndim - 1,), 0), weights.dequantized(inputs), bias),
        lambda x, bias: _int8_linear(x, bias, *weights[:4]),
        lambda cotangent: cotangent @ weights.dequantized(inputs),
        x.ndim - 1,
    )


def int8_convolution(
    x: Tensor, weights: Int8Weights, inputs: int, taps: Shape, sliding: Sliding, bias: Tensor | None = None
) -> Tensor:
    """A convolution of a batch of images with one group of filters. The result has the dtype of `x`."""
    if x._spec.shape[1] != inputs:
        raise ShapeError(f"int8 convolution of {x._spec.shape}: expected {inputs} channels, but it has {x.shape[1]}")
    filters, size = partial(weights.dequantized, inputs, taps), x._spec.shape[2:]

    def plain(x: Tensor, bias: Tensor | None) -> Tensor:
        result = p.convolution(_as_floats(x, weights, _axes(x, taps, sliding), len(taps)), filters(), sliding=sliding)
        return result if bias is None else result + per_channel(bias, x.ndim)

    return _straight_through(
        "int8_convolution",
        x,
        bias,
        plain,
        lambda x, bias: _int8_convolution(x, bias, *weights, taps, sliding),
        lambda cotangent: p.convolution_to_image(cotangent, filters(), sliding=sliding, size=size),
        1,
    )
