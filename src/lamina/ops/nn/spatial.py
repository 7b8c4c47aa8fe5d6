"""Signals, images and volumes, which lie as (batch, channels, *size), and their settings for each dimension."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import layout, memory_formats
from lamina.core import primitives as p
from lamina.core.autocast import is_under_transform
from lamina.core.dispatch import state
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, Tracer, alias
from lamina.ops.placement import copy_in_format, in_format

PerDimension: TypeAlias = int | Sequence[int]


def per_dimension(name: str, argument: str, value: PerDimension, rank: int, least: int) -> Shape:
    """One integer for each spatial dimension."""
    values = tuple(map(operator.index, value if isinstance(value, Sequence) else (value,)))
    if len(values) not in (1, rank) or min(values) < least:
        raise ShapeError(f"{name}: {argument} must be one integer or {rank}, each at least {least}; got {value}")
    return values * (rank // len(values))


def is_batched(name: str, input: Tensor, rank: int) -> bool:
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"{name}: expected {rank + 1} dimensions, or {rank + 2} with a batch; got {input._spec.shape}")
    return input.ndim == rank + 2


def per_channel(values: Tensor, rank: int) -> Tensor:
    """A vector, shaped to line up with dimension 1 of a tensor of this rank."""
    return p.reshape(values, shape=(*values._spec.shape, *[1] * (rank - 2))) if rank > 2 else values


def laid_out(
    result: Tensor, *images: Tensor, format: memory_formats.memory_format = memory_formats.contiguous_format
) -> Tensor:
    """A new result with PyTorch's strides: channels last if any of the images has them so, and else in `format`."""
    spec = result._spec
    for x in images:
        if not x._spec.is_row_major and format is memory_formats.contiguous_format:
            format = memory_formats.suggested(x._spec.shape, x._spec.strides)
    if (spec.is_row_major and format is memory_formats.contiguous_format) or isinstance(result, Tracer):
        return result
    strides = layout.dense_strides(spec.shape, memory_formats.dimension_order("laid_out", format, len(spec.shape)))
    if not spec.lies_like(wanted := intern(spec.dtype, spec.device, spec.shape, strides)):
        result = copy_in_format("laid_out", result, format)
    result._spec = wanted  # the next op reads the format from the strides of dimensions of size 1 too
    return result


def laid_out_by_rank(result: Tensor, input: Tensor, rank: int) -> Tensor:
    """`laid_out` for an op on `rank` dimensions, whose input is an image only if it has a batch."""
    return laid_out(result, input) if input.ndim == rank + 2 else laid_out(result)


def with_gradient_laid_out(input: Tensor, rank: int) -> Tensor:
    """An op's operand. If it is an image with its channels last, so will be the gradient that the op gives it."""
    spec = input._spec
    if spec.is_row_major or input.ndim != rank + 2 or is_under_transform():
        return input
    format = memory_formats.suggested(spec.shape, spec.strides)
    if format is memory_formats.contiguous_format or not (state.grad_enabled and input.requires_grad):
        return input

    def identity(_: Any, x: Tensor) -> Any:
        return (alias(x),), lambda cotangents, _: [in_format("backward", cotangents[0], format)]

    return with_direct_vjp("channels_last", None, identity, [input])[0]
