"""Moving the pixels of images into the channels and back, and the channels among themselves."""

from __future__ import annotations

import math

from lamina.autodiff.shortcuts import shortcut
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor
from lamina.ops.array.views import along
from lamina.ops.nn.padding import pad
from lamina.ops.nn.pooling.max_avg import Window, Windows
from lamina.ops.nn.spatial import (
    PerDimension,
    is_batched,
    laid_out,
    laid_out_by_rank,
    per_dimension,
    with_gradient_laid_out,
)


def _regrouped(input: Tensor, order: tuple[int, ...], shape: Shape) -> Tensor:
    """A row-major copy in `shape`, of the input with its last dimensions in another order."""
    kept = input.ndim - len(order)
    moved = p.permute(input, order=(*range(kept), *[kept + dim for dim in order]))
    return p.reshape(p.fill(moved, dtype=input.dtype, shape=moved._spec.shape, device=input.device), shape=shape)


def _patches(
    name: str, sizes: Shape, taps: PerDimension, dilation: PerDimension, padding: PerDimension, stride: PerDimension
) -> tuple[Windows, Shape]:
    """The windows, and how many there are down and across an image."""
    settings = ("kernel_size", taps, 1), ("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)
    each = [per_dimension(name, argument, value, 2, least) for argument, value, least in settings]
    windows = tuple([Window(*values, ceil_mode=False) for values in zip(*each)])  # type: ignore[misc]
    counts = tuple([window.count(size) for window, size in zip(windows, sizes)])
    if min(*counts, *sizes) < 1:
        raise ShapeError(f"{name}: a patch of {[x.reach for x in windows]} does not fit in an image of {sizes}")
    return windows, counts


def _taps(input: Tensor, window: Window, dim: int) -> Tensor:
    """Without dilation there is no slice, whose gradient would be another copy."""
    view = input.unfold(dim, window.reach, window.stride)
    return view if window.dilation == 1 else view[..., :: window.dilation]


@shortcut
def unfold(
    input: Tensor,
    kernel_size: PerDimension,
    dilation: PerDimension = 1,
    padding: PerDimension = 0,
    stride: PerDimension = 1,
) -> Tensor:
    """The patches that a convolution sees, from ([N,] C, H, W) to ([N,] C * taps, patches)."""
    is_batched("unfold", input, 2)
    *batch, channels, height, width = input._spec.shape
    (down, across), counts = _patches("unfold", (height, width), kernel_size, dilation, padding, stride)
    if down.padding or across.padding:
        input = pad(input, (across.padding, across.padding, down.padding, down.padding))
    # Taps go in front of positions at once, so that backward's intermediate sums run along rows too.
    patches = _taps(_taps(input, down, -2).movedim(-1, -3), across, -1)
    return _regrouped(patches, (2, 0, 1), (*batch, channels * down.taps * across.taps, math.prod(counts)))


def _overlaid(patches: Tensor, window: Window, dim: int, size: int) -> Tensor:
    """Add up the windows along `dim`, whose taps are the last dimension, and crop the padding."""
    if window.dilation > 1:
        index = along(patches, patches.ndim - 1, (0, window.taps, window.dilation))
        patches = p.pad(patches, shape=(*patches._spec.shape[:-1], window.reach), index=index)
    total = p.overlap_add(patches, dim=dim, length=size + 2 * window.padding, step=window.stride)
    return total.narrow(dim, window.padding, size)


@shortcut
def fold(
    input: Tensor,
    output_size: PerDimension,
    kernel_size: PerDimension,
    dilation: PerDimension = 1,
    padding: PerDimension = 0,
    stride: PerDimension = 1,
) -> Tensor:
    """The transpose of `unfold`: an image of `output_size` in which the patches add up where they overlap."""
    is_batched("fold", input, 1)
    *batch, rows, columns = input._spec.shape
    sizes = per_dimension("fold", "output_size", output_size, 2, 1)
    windows, counts = _patches("fold", sizes, kernel_size, dilation, padding, stride)
    taps = [window.taps for window in windows]
    if rows % math.prod(taps) or columns != math.prod(counts):
        raise ShapeError(f"fold of {input._spec.shape}: an image of {sizes} has {counts} patches of {tuple(taps)} taps")
    patches = input.reshape(*batch, rows // math.prod(taps), *taps, *counts)
    strips = _overlaid(patches.movedim(-3, -1), windows[1], len(batch) + 3, sizes[1])
    return _overlaid(strips.movedim(-3, -1), windows[0], len(batch) + 1, sizes[0]).contiguous()


@shortcut
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Spread channels over squares of pixels, from (*, C * r * r, H, W) to (*, C, H * r, W * r)."""
    shape, r = input._spec.shape, layout.as_size(upscale_factor)
    if len(shape) < 3 or r < 1 or shape[-3] % (r * r):
        raise ShapeError(f"pixel_shuffle of {shape}: expected (*, C, H, W) with C a multiple of {r} squared")
    *batch, channels, height, width = shape
    squares = p.reshape(with_gradient_laid_out(input, 2), shape=(*batch, channels // (r * r), r, r, height, width))
    spread = _regrouped(squares, (2, 0, 3, 1), (*batch, channels // (r * r), height * r, width * r))
    return laid_out_by_rank(spread, input, 2)


@shortcut
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    shape, r = input._spec.shape, layout.as_size(downscale_factor)
    if len(shape) < 3 or r < 1 or shape[-2] % r or shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle of {shape}: expected (*, C, H, W) with H and W multiples of {r}")
    *batch, channels, height, width = shape
    squares = p.reshape(with_gradient_laid_out(input, 2), shape=(*batch, channels, height // r, r, width // r, r))
    gathered = _regrouped(squares, (1, 3, 0, 2), (*batch, channels * r * r, height // r, width // r))
    return laid_out_by_rank(gathered, input, 2)


@shortcut
def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Cut the channels of (N, C, ...) into groups, and take one from each group in turn."""
    shape, groups = input._spec.shape, layout.as_size(groups)
    if len(shape) < 3 or groups < 1 or shape[1] % groups:
        raise ShapeError(f"channel_shuffle of {shape}: expected (N, C, L, ...) with C divisible into {groups} groups")
    input = with_gradient_laid_out(input, len(shape) - 2)
    grouped = p.reshape(input, shape=(shape[0], groups, shape[1] // groups, *shape[2:]))
    return laid_out(_regrouped(grouped, (1, 0, *range(2, len(shape))), shape), input)
