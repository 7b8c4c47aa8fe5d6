"""Reading images and volumes at places that a grid gives. Its coordinates are (x, y[, z]), from -1 to 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.array.creation import shaped
from lamina.ops.array.ranges import arange
from lamina.ops.checks import require_floats
from lamina.ops.chunking import Cut, in_blocks
from lamina.ops.nn.interpolation_filters import cubic
from lamina.transforms.staging.fused import fused

# How many samples each mode reads along one dimension.
_TAPS = {"bilinear": 2, "nearest": 1, "bicubic": 4}
MODES, PADDING_MODES = tuple(_TAPS), ("zeros", "border", "reflection")
# Images, and the dimensions of the grid.
_CUTS = Cut(0, (0, 0)), *[Cut(2 + dim, (None, 1 + dim)) for dim in range(3)]


def _aligns(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warn(f"{name}: align_corners was not given, so it is False; before PyTorch 1.3 it was True")
    return bool(align_corners)


def _brought_inside(places: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return places
    if padding_mode == "reflection" and size > 1:
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        phase = p.remainder(places - low, 2 * span)
        places = low + p.where(phase < span, phase, 2 * span - phase)
    return p.where(places > 0, p.where(places < size - 1, places, size - 1), 0)


def _taps(
    coordinates: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> tuple[Tensor, Tensor | None]:
    """Along one dimension, the samples that each point (N, 1, points) reads and their weights: (N, taps, points)."""
    places = (coordinates + 1) / 2 * (size - 1) if align_corners else ((coordinates + 1) * size - 1) / 2
    if mode != "bicubic":
        places = _brought_inside(places, size, padding_mode, align_corners)
    if mode == "nearest":
        return p.round(p.detach(places)), None
    below, taps = (
        p.floor(p.detach(places)),
        p.positions(shape=(_TAPS[mode], 1), device=places.device),
    )
    share = places - below
    if mode == "bilinear":
        return below + taps, p.where(taps == 0, 1 - share, share)
    distance = p.where(taps < 2, share + (1 - taps), (taps - 1) - share)
    return _brought_inside(below + (taps - 1), size, padding_mode, align_corners), cubic(distance)


@fused(widen=False)
def _matrix(grid: Tensor, like: Tensor, mode: str, padding_mode: str, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The pixels that each point reads in an image of the shape of `like`, and their weights: (N, taps, points).

    The taps of all dimensions broadcast against each other.
    """
    sizes, batch, points = like._spec.shape, grid.shape[0], math.prod(grid._spec.shape[1:-1])
    rank, indices, are_inside, weights = len(sizes), [], [], []
    coordinates = p.reshape(widened(grid), shape=(batch, 1, points, rank))
    dtype = dtypes.int32 if like.numel() < 1 << 31 else dtypes.int64
    for dim, size in enumerate(sizes):
        sources, weight = _taps(coordinates[..., rank - 1 - dim], size, mode, padding_mode, align_corners)
        lined_up = (batch, 1, *[sources.shape[1] if axis == dim else 1 for axis in range(rank)], points)
        sources = p.reshape(sources, shape=lined_up)
        are_inside.append(is_inside := (sources >= 0) & (sources < size))
        indices.append(converted(p.where(is_inside, sources, 0), dtype) * math.prod(sizes[dim + 1 :]))
        weights.append(sources.new_ones(()) if weight is None else p.reshape(weight, shape=lined_up))
    index = p.where(reduce(p.bitwise_and, are_inside), reduce(p.add, indices), -1)
    return index.flatten(1, -2), reduce(p.mul, weights).expand_as(index).flatten(1, -2)


def _grid_sample(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    like = shaped(input._spec.shape[2:], dtypes.bool, input.device)
    index, weights = _matrix(grid, like, mode, padding_mode, align_corners)
    samples = p.sparse_product(input.flatten(2), weights.mT, index.mT, dim=2, length=None)
    return converted(samples, input.dtype).unflatten(2, grid._spec.shape[1:-1])


@shortcut
@in_full_precision
def grid_sample(
    input: Tensor, grid: Tensor, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool | None = None
) -> Tensor:
    """The values of (N, C, [D,] H, W) at the points of a grid (N, [D',] H', W', 2 or 3).

    `mode` is "bilinear", "nearest" or, for images, "bicubic". Outside the input lie "zeros", its "border" or its
    "reflection". With `align_corners`, -1 and 1 are the centres of the outermost pixels, and otherwise their edges.
    """
    for role, value, choices in (("mode", mode, MODES), ("padding_mode", padding_mode, PADDING_MODES)):
        if value not in choices:
            raise ValueError(f"grid_sample: {role} must be one of {choices}, not {value!r}")
    shape, points = input._spec.shape, grid._spec.shape
    if len(shape) not in (4, 5) or len(points) != len(shape) or (points[0], points[-1]) != (shape[0], len(shape) - 2):
        raise ShapeError(
            f"grid_sample of {shape}: expected images or volumes, and a grid of points for each, got {points}"
        )
    if 0 in shape[2:] or (mode == "bicubic" and len(shape) == 5):
        raise ShapeError(f"grid_sample: mode {mode!r} cannot read an input of shape {shape}")
    require_floats("grid_sample", input)
    if grid.dtype is not input.dtype:
        raise DTypeError(f"grid_sample: the input is {input.dtype}, but the grid is {grid.dtype}")
    aligns, rank = _aligns("grid_sample", align_corners), len(shape) - 2

    def sample(images: Tensor, places: Tensor) -> Tensor:
        return _grid_sample(images, places, mode, padding_mode, aligns)

    # Each tap of each point has an index and a weight.
    working_bytes = _TAPS[mode] ** rank * math.prod(points[:-1]) * (4 + dtypes.widened(input.dtype).itemsize)
    return in_blocks("grid_sample", sample, (input, grid), _CUTS[: 1 + rank], working_bytes).contiguous()


@shortcut
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps each pixel of `size` by the matrices `theta`: (N, 2, 3) or (N, 3, 4)."""
    shape, aligns = layout.as_shape(size), _aligns("affine_grid", align_corners)
    if not theta.dtype.is_floating_point:
        raise ValueError(f"affine_grid: expected floating-point matrices, got {theta.dtype}")
    if (rank := len(shape) - 2) not in (2, 3):
        raise NotImplementedError(f"affine_grid: size must be that of images or volumes, not {shape}")
    if theta._spec.shape[1:] != (rank, rank + 1) or min(shape) < 1:
        raise ValueError(f"affine_grid: matrices of shape {theta._spec.shape} cannot map a size of {shape}")
    wide = widened(theta)
    *columns, grid = wide.reshape(shape[0], *[1] * rank, rank, rank + 1).unbind(-1)
    for dim, (column, length) in enumerate(zip(columns, reversed(shape))):
        centers = (2 * arange(length, dtype=wide.dtype, device=theta.device) - (length - 1)) / max(length - aligns, 1)
        grid = grid + column * centers.reshape(length, *[1] * (dim + 1))
    return converted(grid, theta.dtype).contiguous()
