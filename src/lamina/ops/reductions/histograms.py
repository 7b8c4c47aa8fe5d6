"""Counting the elements that fall in each of some bins."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Operand, Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.creation import shaped
from lamina.ops.array.ranges import evenly_spaced
from lamina.ops.array.scattering import index_add
from lamina.ops.array.searching import bisected
from lamina.ops.checks import require_values
from lamina.ops.chunking import block_bytes, spans
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


class HistogramOfPoints(NamedTuple):
    hist: Tensor
    bin_edges: tuple[Tensor, ...]


def _tally(count: int, bins_of: Callable[[Tensor], Tensor], elements: Tensor, weights: Tensor | None) -> Tensor:
    """The number or the total weight of the elements in each of `count` bins. Those in one more are dropped."""
    weights = elements.new_ones((), dtype=dtypes.int64).expand(len(elements)) if weights is None else weights
    totals = weights.new_zeros(count + 1, dtype=dtypes.widened(weights.dtype))
    budget = max(block_bytes(elements.device), 8 * count)  # each block makes new totals
    for start, length in spans(len(elements), 48 * len(elements), budget):
        block = slice(start, start + length)
        totals = index_add(totals, 0, bins_of(elements[block]), converted(weights[block], totals.dtype))
    return totals[:count]


@fused(widen=False)
def _largest(bins: Tensor) -> Tensor:
    return p.checked(bins, bins >= 0, message="bincount: an element cannot be negative, got {}").amax()


@shortcut
def _counted(bins: Tensor, weights: Tensor | None, count: int) -> Tensor:
    weights = bins.new_ones((), dtype=dtypes.int64).expand(len(bins)) if weights is None else weights
    return p.put(weights.new_zeros(count), weights, bins, axes=(0,), at=0, wraps=False, name="bincount", adds=True)


@op(out=False)
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from zero up appears in a vector, or the sum of its weights."""
    dtypes.require("bincount", input.dtype, (dtypes.INTEGER,))
    require_values("bincount", input)
    if input.ndim != 1 or minlength < 0:
        raise ShapeError(f"bincount: expected a vector and minlength >= 0, got {input._spec.shape} and {minlength}")
    if weights is not None:
        if weights.shape != input.shape:
            raise ShapeError(f"bincount: weights of shape {weights._spec.shape} do not fit {input._spec.shape}")
        weights = weights if weights.dtype is dtypes.float32 else weights.double()
    if not len(input):
        return input.new_zeros(minlength, dtype=dtypes.int64)
    return _counted(input, weights, max(_largest(input).item() + 1, minlength))


@fused
def _with_width(low: Tensor, high: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    return p.where(low == high, low - margin, low), p.where(low == high, high + margin, high)


@fused(widen=False)
def _own_ends(values: Tensor, margin: float, name: str) -> tuple[Tensor, Tensor]:
    low, high = (converted(end, values.device.widest()) for end in (values.amin(), values.amax()))
    zero = p.checked(0, low.isfinite() & high.isfinite(), message=f"{name}: the range of the values is not finite")
    return _with_width(low + zero, high, margin)


def _ends(name: str, values: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """A range, or else that of the values, in the widest float. One without width gets a margin on each side."""
    if given is not None and not -math.inf < given[0] <= given[1] < math.inf:
        raise RuntimeError(f"{name}: expected a finite range from low to high, got {tuple(given)}")
    if given is None and values.numel():
        return _own_ends(values, margin, name)
    low, high = (values.new_full((), end, dtype=values.device.widest()) for end in given or (0, 1))
    return _with_width(low, high, margin)


def _bin_count(name: str, bins: int) -> int:
    if (count := layout.as_size(bins)) < 1:
        raise ShapeError(f"{name}: expected at least one bin, got {count}")
    return count


@fused(widen=False)
def _equal_bins(elements: Tensor, low: Tensor, high: Tensor, count: Tensor | int) -> Tensor:
    low, high = converted(low, elements.dtype), converted(high, elements.dtype)
    places = p.minimum((elements - low) * count / (high - low), count - 1)
    return p.where((elements >= low) & (elements <= high), places, count).long()


@op
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements lie in each of some equal bins from `min` to `max`; if those are equal, over all the values."""
    dtypes.require("histc", input.dtype, (dtypes.INTEGER, dtypes.FLOATING))
    count, values = _bin_count("histc", bins), input.detach().flatten()
    values = converted(values, dtypes.widened(input.dtype) if input.is_floating_point() else input.device.widest())
    low, high = _ends("histc", values, None if min == max else (min, max), 1)
    return converted(_tally(count, lambda part: _equal_bins(part, low, high, count), values, None), input.dtype)


def _edges(name: str, values: Tensor, bins: int | Tensor, given: Sequence[float] | None) -> Tensor:
    if not isinstance(bins, Tensor):
        like = shaped((_bin_count(name, bins) + 1,), values.dtype, values.device)
        return evenly_spaced(like, *_ends(name, values, given, 0.5))
    if given is not None:
        raise TypeError(f"{name}: a range goes with a number of bins, and not with their edges")
    dtypes.require_same(name, values.dtype, bins.dtype)
    if bins.ndim != 1 or len(bins) < 2:
        raise ShapeError(f"{name}: expected a vector of at least two edges, got shape {bins._spec.shape}")
    return bins.detach().clone()


@fused(widen=False)
def _narrowed(cells: Operand, bins: Tensor, values: Tensor, edges: Tensor, count: Tensor | int) -> Tensor:
    """The cells, once another coordinate is taken into account."""
    is_inside = (values >= edges[0]) & (values <= edges[-1]) & (cells != count)
    return p.where(is_inside, bins + cells * (edges.shape[0] - 1), count)


def _cells(all_edges: Sequence[Tensor], count: int, rows: Tensor) -> Tensor:
    """The row-major number of each point's cell, or `count` if it is in none."""
    cells: Operand = 0
    for edges, values in zip(all_edges, rows.unbind(1)):
        cells = _narrowed(cells, bisected(edges[1:-1], values, right=True), values, edges, count)
    return cells  # type: ignore[return-value]


def _histogram(
    name: str,
    points: Tensor,
    bins: Sequence[int | Tensor],
    range: Sequence[float] | None,
    weight: Tensor | None,
    density: bool,
) -> HistogramOfPoints:
    if not points.is_floating_point():
        raise DTypeError(f"{name}: expected floating-point values, got {points.dtype}")
    rank = points.shape[-1]
    if len(bins) != rank or (range is not None and len(range) != 2 * rank):
        raise ShapeError(f"{name}: expected bins, and any range's two ends, for each of {rank} coordinates")
    if weight is not None:
        dtypes.require_same(name, points.dtype, weight.dtype)
        if weight.shape != points.shape[:-1]:
            raise ShapeError(f"{name}: weights of shape {weight._spec.shape} do not fit {points._spec.shape[:-1]}")
        weight = weight.flatten()
    rows = points.detach().flatten(0, -2)
    all_edges = [
        _edges(name, values, bins[dim], None if range is None else range[2 * dim : 2 * dim + 2])
        for dim, values in enumerate(rows.unbind(1))
    ]
    volumes = reduce(lambda volumes, edges: volumes[..., None] * edges.diff(), all_edges, rows.new_ones(()))
    totals = _tally(volumes.numel(), partial(_cells, all_edges, volumes.numel()), rows, weight)
    hist = converted(totals, points.dtype).reshape(volumes.shape)
    return HistogramOfPoints(hist / hist.sum() / volumes if density else hist, tuple(all_edges))


@op
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The number or the weight of the elements in each bin, and the edges. Only the last bin holds its upper edge.

    `bins` is the edges, or a number of equal bins over `range`. With `density`, the result integrates to one.
    """
    weights = None if weight is None else weight.flatten()
    hist, (edges,) = _histogram("histogram", input.flatten()[:, None], [bins], range, weights, density)
    return Histogram(hist, edges)


@shortcut
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> HistogramOfPoints:
    """`histogram` of points whose coordinates lie along the last dimension. `range` has two ends for each."""
    if input.ndim < 2:
        raise ShapeError(f"histogramdd: expected at least 2 dimensions, got shape {input._spec.shape}")
    each = [bins] * input.shape[-1] if isinstance(bins, int) else bins
    return _histogram("histogramdd", input, each, range, weight, density)
