"""Convolution, and its transpose."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_low_precision
from lamina.core.device import multiplies_in_pairs
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.primitives.products import Sliding
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.nn.spatial import PerDimension, is_batched, laid_out, per_channel, per_dimension, with_gradient_laid_out
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused


def _biased(primitive: Primitive, image: Tensor, filters: Tensor, bias: Tensor | None, **params: Any) -> Tensor:
    """16-bit floats are rounded once, after the bias. As in `linear`, a GPU keeps its quicker product of them."""
    dtype, factors = image.dtype, (image, filters)
    if dtype is filters.dtype and dtypes.widened(dtype) is not dtype and not image.device.is_accelerator:
        if not multiplies_in_pairs(image.device, dtype):  # then each pixel is better widened once than for each tap
            factors = widened(image), widened(filters)
        elif bias is not None:
            params["unrounded"] = True
    result = _by_parts(primitive, *factors, **params)
    if bias is None:
        return converted(result, dtype)
    if bias._spec.shape != result._spec.shape[1:2]:
        raise ShapeError(f"convolution: expected a bias for each of {result.shape[1]} channels, got {bias._spec.shape}")
    if bias.dtype is not image.dtype:
        raise DTypeError(f"convolution: the bias is {bias.dtype}, but the input is {image.dtype}")
    return converted(result + per_channel(bias, result.ndim), image.dtype)


def _by_parts(primitive: Primitive, image: Tensor, filters: Tensor, **params: Any) -> Tensor:
    """The primitive itself on real operands, and four of it on complex ones."""
    if not image.dtype.is_complex or image.dtype is not filters.dtype:
        return primitive(image, filters, **params)
    (a, b), (c, d), convolve = (image.real, image.imag), (filters.real, filters.imag), partial(primitive, **params)
    return p.complex(convolve(a, c) - convolve(b, d), convolve(a, d) + convolve(b, c))


@in_low_precision
@fused(widen=False)
def _convolution(image: Tensor, filters: Tensor, bias: Tensor | None, sliding: Sliding) -> Tensor:
    return _biased(p.convolution, image, filters, bias, sliding=sliding)


@in_low_precision
@fused(widen=False)
def _conv_transpose(input: Tensor, filters: Tensor, bias: Tensor | None, sliding: Sliding, extra: Shape) -> Tensor:
    size = tuple(
        (positions - 1) * stride - sum(padding) + dilation * (taps - 1) + more + 1
        for positions, taps, more, stride, padding, dilation in zip(
            input.shape[2:], filters.shape[2:], extra, *sliding[:3]
        )
    )
    return _biased(p.convolution_to_image, input, filters, bias, sliding=sliding, size=size)


@lru_cache(maxsize=1024)
def sliding_of(
    name: str,
    rank: int,
    shape: Shape,
    stride: PerDimension,
    padding: PerDimension | str,
    dilation: PerDimension,
    groups: int,
) -> Sliding:
    if len(shape) != rank + 2 or groups < 1:
        raise ShapeError(f"{name}: expected a weight of {rank + 2} dimensions and groups > 0, got {shape} and {groups}")
    strides, gaps = per_dimension(name, "stride", stride, rank, 1), per_dimension(name, "dilation", dilation, rank, 1)
    if padding == "same" and max(strides) == 1:
        totals = [gap * (operator.index(taps) - 1) for gap, taps in zip(gaps, shape[2:])]
    elif isinstance(padding, str) and padding != "valid":
        raise ShapeError(
            f"{name}: padding={padding!r} with stride {stride}; it can be 'valid', or 'same' with stride 1"
        )
    else:
        totals = [2 * n for n in per_dimension(name, "padding", 0 if isinstance(padding, str) else padding, rank, 0)]
    return Sliding(strides, tuple([(total // 2, total - total // 2) for total in totals]), gaps, groups)


def hashable(*arguments: PerDimension | str) -> list[PerDimension | str]:
    return [tuple(argument) if type(argument) is list else argument for argument in arguments]


def _conv(rank: int) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerDimension = 1,
        padding: PerDimension | str = 0,
        dilation: PerDimension = 1,
        groups: int = 1,
    ) -> Tensor:
        """Correlate (batch, in, *size) with filters (out, in / groups, *taps). The batch dimension is optional."""
        sliding = sliding_of(conv.__name__, rank, weight._spec.shape, *hashable(stride, padding, dilation), groups)
        if is_batched(conv.__name__, input, rank):
            input = with_gradient_laid_out(input, rank)
            return laid_out(_convolution(input, weight, bias, sliding), input, weight)
        return _convolution(input[None], weight, bias, sliding)[0]

    return shortcut(named(conv, f"conv{rank}d"))


def _transposed(rank: int) -> Callable[..., Tensor]:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerDimension = 1,
        padding: PerDimension = 0,
        output_padding: PerDimension = 0,
        groups: int = 1,
        dilation: PerDimension = 1,
    ) -> Tensor:
        """The transpose of a convolution with filters (in, out / groups, *taps). The batch dimension is optional."""
        name = conv.__name__
        sliding = sliding_of(name, rank, weight._spec.shape, *hashable(stride, padding, dilation), groups)
        extra = per_dimension(name, "output_padding", output_padding, rank, 0)
        if any(more >= max(limits) for more, *limits in zip(extra, sliding.stride, sliding.dilation)):
            raise ShapeError(f"{name}: output_padding {extra} must be less than the stride or the dilation")
        if is_batched(name, input, rank):
            input = with_gradient_laid_out(input, rank)
            return laid_out(_conv_transpose(input, weight, bias, sliding, extra), input, weight)
        return _conv_transpose(input[None], weight, bias, sliding, extra)[0]

    return shortcut(named(conv, f"conv_transpose{rank}d"))


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))
