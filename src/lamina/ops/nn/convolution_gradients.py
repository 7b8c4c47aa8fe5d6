"""The gradients of a convolution as functions, for `nn.grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.primitives.products import Sliding
from lamina.core.tensor import Tensor
from lamina.ops.nn import convolution as c
from lamina.ops.nn.spatial import PerDimension
from lamina.ops.registry import named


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
