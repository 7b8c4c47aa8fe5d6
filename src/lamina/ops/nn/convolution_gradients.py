"""Convolution under other arguments, and its gradients as functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.autocast import autocasting
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.primitives.products import Sliding
from lamina.core.tensor import Tensor
from lamina.ops.nn import convolution as c
from lamina.ops.nn.spatial import PerDimension
from lamina.ops.registry import named


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDimension,
    padding: PerDimension,
    dilation: PerDimension,
    transposed: bool,
    output_padding: PerDimension,
    groups: int,
) -> Tensor:
    """The convolution, or the transposed one, of as many dimensions as the weight has taps."""
    if not 3 <= weight.ndim <= 5:
        raise ShapeError(f"convolution: expected a weight of 3 to 5 dimensions, got shape {weight._spec.shape}")
    if transposed:
        spread = (c.conv_transpose1d, c.conv_transpose2d, c.conv_transpose3d)[weight.ndim - 3]
        return spread(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return (c.conv1d, c.conv2d, c.conv3d)[weight.ndim - 3](input, weight, bias, stride, padding, dilation, groups)


@autocasting
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Tensor:
    """`conv1d` of (time, batch, in) with filters (taps, in, out)."""
    return c.conv1d(input.permute(1, 2, 0), weight.permute(2, 1, 0), bias, padding=pad).permute(2, 0, 1).contiguous()


def _checked(name: str, rank: int, image: Shape, filters: Shape, result: Tensor, *settings: Any) -> Sliding:
    *windows, groups = settings
    sliding = c.sliding_of(name, rank, filters, *c.hashable(*windows), groups)
    fits = len(image) == rank + 2 and image[1] == filters[1] * groups
    if not fits or result._spec.shape != (image[0], filters[0], *sliding.output_size(image[2:], filters[2:])):
        raise ShapeError(f"{name}: an input of {image} and a weight of {filters} do not give {result._spec.shape}")
    return sliding


def _by_input(rank: int) -> Callable[..., Tensor]:
    def gradient(
        input_size: Sequence[int],
        weight: Tensor,
        grad_output: Tensor,
        stride: PerDimension = 1,
        padding: PerDimension = 0,
        dilation: PerDimension = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution by its input, which has `input_size`."""
        shape, settings = layout.as_shape(input_size), (stride, padding, dilation, groups)
        sliding = _checked(gradient.__name__, rank, shape, weight._spec.shape, grad_output, *settings)
        return p.convolution_to_image(grad_output, weight, sliding=sliding, size=shape[2:])

    return named(gradient, f"conv{rank}d_input")


def _by_weight(rank: int) -> Callable[..., Tensor]:
    def gradient(
        input: Tensor,
        weight_size: Sequence[int],
        grad_output: Tensor,
        stride: PerDimension = 1,
        padding: PerDimension = 0,
        dilation: PerDimension = 1,
        groups: int = 1,
    ) -> Tensor:
        """The gradient of a convolution by its weight, which has `weight_size`."""
        shape, settings = layout.as_shape(weight_size), (stride, padding, dilation, groups)
        sliding = _checked(gradient.__name__, rank, input._spec.shape, shape, grad_output, *settings)
        return p.convolution_to_filters(input, grad_output, sliding=sliding, taps=shape[2:])

    return named(gradient, f"conv{rank}d_weight")


conv1d_input, conv2d_input, conv3d_input = map(_by_input, (1, 2, 3))
conv1d_weight, conv2d_weight, conv3d_weight = map(_by_weight, (1, 2, 3))
