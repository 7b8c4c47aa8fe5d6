"""Linear, bicubic and antialiased resizing of one dimension, and its fixed-point form for bytes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import shaped
from lamina.ops.special.bessel import sinc
from lamina.transforms.staging.fused import fused

# How far each mode's filter reaches to either side.
RADII = {"bilinear": 1, "bicubic": 2, "lanczos": 3}


def cubic(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys's kernel for a distance of 0 to 2, whose `slope` is that at 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    return p.where(distance < 1, near, (((distance - 5) * distance + 8) * distance - 4) * slope)


def _response(mode: str, offset: Tensor, slope: float) -> Tensor:
    distance = p.abs(offset)
    if mode == "lanczos":
        inside = sinc(distance) * sinc(distance / 3)
    else:
        inside = cubic(distance, slope) if mode == "bicubic" else 1 - distance
    return p.where(distance < RADII[mode], inside, 0)


def _numbers(like: Tensor) -> list[Tensor]:
    """A column that numbers the taps, and a row that numbers the results."""
    taps, length = like._spec.shape
    return [converted(p.positions(shape=x, device=like.device), like.dtype) for x in ((taps, 1), (length,))]


@fused(widen=False)
def _interpolating(
    like: Tensor, size: Tensor | int, step: float, mode: str, align_corners: bool
) -> tuple[Tensor, Tensor]:
    """Indices and weights of shape (taps, results), for the samples around each place. The edges repeat."""
    taps, places = _numbers(like)
    places = places * step if align_corners else (places + 0.5) * step - 0.5
    sources = p.floor(places) + taps + (1 - RADII[mode])
    return converted(sources, dtypes.int64).clamp(0, size - 1), _response(mode, sources - places, -0.75)


@fused(widen=False)
def _smoothing(like: Tensor, size: Tensor | int, step: float, stretch: float, mode: str) -> tuple[Tensor, Tensor]:
    """The same for Pillow's filters, which stretch to cover what shrinks into one sample, and end at the edges."""
    taps, places = _numbers(like)
    centers = (places + 0.5) * step
    sources = p.maximum(p.floor(centers - stretch * RADII[mode] + 0.5), 0) + taps
    weights = p.where(sources < size, _response(mode, (sources - centers + 0.5) / stretch, -0.5), 0)
    total = p.sum(weights, axes=(0,))
    return p.minimum(converted(sources, dtypes.int64), size - 1), weights / p.where(total == 0, 1, total)


@fused(widen=False)
def _linear(like: Tensor, size: Tensor | int, step: float, align_corners: bool) -> tuple[Tensor, Tensor]:
    """The same for linear interpolation, which places its samples as PyTorch rounds them."""
    taps, places = _numbers(like)
    places = places * step if align_corners else p.maximum((places + 0.5) * step - 0.5, 0)
    share = places - p.floor(places)
    sources = p.minimum(converted(p.floor(places) + taps, dtypes.int64), size - 1)
    return sources, p.where(taps == 0, 1 - share, share)


def weighted_sum(input: Tensor, index: Tensor, weights: Tensor, dim: int) -> Tensor:
    """Along `dim`, with indices and weights of shape (taps, results). An index of -1 is passed over."""
    return p.sparse_product(input, weights.T, index.T, dim=dim, length=None)


@fused(widen=False)
def _merged(index: Tensor, weights: Tensor) -> Tensor:
    """The weights of taps that repeat an edge, all given to the first of them."""
    is_same, numbers = index[:, None] == index, p.positions(shape=(index.shape[0], 1), device=index.device)
    is_repeat = (is_same & (numbers < numbers[:, None])).any(1)
    return p.where(is_repeat, 0, p.where(is_same, weights, 0).sum(1))


@fused(widen=False)
def _in_fixed_point(input: Tensor, index: Tensor, weights: Tensor, dim: int) -> Tensor:
    """Bytes are rounded as PyTorch's are: the weights have as many binary places as let the largest fit in 16 bits."""
    places = p.minimum(p.ceil(p.log2(32767.5 / weights.amax())) - 1, 22)
    whole = converted(p.trunc(weights * p.exp2(places) + p.copysign(0.5, weights)), dtypes.int32)
    shift = converted(places, dtypes.int32)
    total = weighted_sum(input, index, whole, dim) + (1 << shift - 1)
    return converted((total >> shift).clamp(0, 255), dtypes.uint8)


class Filter(NamedTuple):
    """Resizes one dimension to `length`."""

    dim: int
    length: int
    apply: Callable[[Tensor], Tensor]


def filter_for(
    input: Tensor, dim: int, length: int, step: float, mode: str, align_corners: bool, antialias: bool
) -> Filter:
    """The filter that takes `length` samples along `dim`, which lie `step` apart."""
    is_bytes, size, stretch = input.dtype is dtypes.uint8, input.shape[dim], max(step, 1.0)
    taps = 2 * math.ceil(RADII[mode] * stretch) + 1 if antialias else 2 * RADII[mode]
    like = shaped((taps, length), dtypes.float64 if is_bytes else dtypes.widened(input.dtype), input.device)
    if antialias:
        index, weights = _smoothing(like, size, step, stretch, mode)
    elif mode == "bilinear" and not is_bytes:
        index, weights = _linear(like, size, step, align_corners)
    else:
        index, weights = _interpolating(like, size, step, mode, align_corners)
    weights = _merged(index, weights) if is_bytes and not antialias else weights
    weigh = _in_fixed_point if is_bytes else weighted_sum
    return Filter(dim, length, lambda x: weigh(x, index, weights, dim))
