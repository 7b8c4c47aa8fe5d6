"""Pooling by a norm and over random windows, and the way back from a maximum."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from typing import Any

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import autocasting
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor
from lamina.ops.array.ranges import arange
from lamina.ops.nn.pooling import max_avg
from lamina.ops.nn.spatial import PerDimension, is_batched, laid_out, laid_out_by_rank, per_dimension
from lamina.ops.random.basic import rand
from lamina.ops.registry import named


def _lp_pool(rank: int, max_pool: Callable[..., Tensor], avg_pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lp_pool(
        input: Tensor,
        norm_type: float,
        kernel_size: PerDimension,
        stride: PerDimension | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        """`sum(input ** norm_type) ** (1 / norm_type)` over each window, with a slope of zero where the sum is zero."""
        if math.isinf(norm_type):
            sign = 1 if norm_type > 0 else -1
            return max_pool(input.abs() * sign, kernel_size, stride, ceil_mode=ceil_mode) * sign
        taps = math.prod(per_dimension(lp_pool.__name__, "kernel_size", kernel_size, rank, 1))
        total = avg_pool(input**norm_type, kernel_size, stride, 0, ceil_mode) * taps
        return p.where(total == 0, 0, total) ** (1 / norm_type)

    return named(lp_pool, f"lp_pool{rank}d")


lp_pool1d = _lp_pool(1, max_avg.max_pool1d, max_avg.avg_pool1d)
lp_pool2d = _lp_pool(2, max_avg.max_pool2d, max_avg.avg_pool2d)
lp_pool3d = _lp_pool(3, max_avg.max_pool3d, max_avg.avg_pool3d)


def _unpooled_size(name: str, counts: Shape, taps: Any, stride: Any, padding: Any, output_size: Any) -> Shape:
    rank = len(counts)
    strides = per_dimension(name, "stride", taps if stride is None else stride, rank, 1)
    reaches, margins = (
        per_dimension(name, "kernel_size", taps, rank, 1),
        per_dimension(name, "padding", padding, rank, 0),
    )
    usual = tuple(
        [(n - 1) * step + reach - 2 * margin for n, step, reach, margin in zip(counts, strides, reaches, margins)]
    )
    if output_size is None:
        return usual
    wanted = layout.as_shape(output_size)[-rank:]
    if len(output_size) not in (rank, rank + 2) or any(
        abs(a - b) >= step for a, b, step in zip(wanted, usual, strides)
    ):
        raise ValueError(f"{name}: output_size {tuple(output_size)} must be less than a stride {strides} from {usual}")
    return wanted


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: PerDimension,
        stride: PerDimension | None = None,
        padding: PerDimension = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with each element of `input` back where the `indices` of max pooling say that it came from."""
        name, shape = max_unpool.__name__, input._spec.shape
        is_batched(name, input, rank)
        if indices.dtype is not dtypes.int64:
            raise DTypeError(f"{name}: indices must be int64, not {indices.dtype}")
        if indices._spec.shape != shape:
            raise ShapeError(f"{name}: the indices' shape {indices._spec.shape} differs from the input's {shape}")
        size = _unpooled_size(name, shape[-rank:], kernel_size, stride, padding, output_size)
        blank, places = input.new_zeros(*shape[:-rank], math.prod(size)), indices.flatten(-rank)
        flat = p.put(
            blank, input.flatten(-rank), places, axes=(blank.ndim - 1,), at=None, wraps=False, name=name, adds=False
        )
        result = p.reshape(flat, shape=(*shape[:-rank], *size))
        return laid_out_by_rank(result, input, rank) if rank == 2 else laid_out(result)

    return autocasting(named(max_unpool, f"max_unpool{rank}d"))


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))


def _random_starts(sample: Tensor, last: int, count: int) -> Tensor:
    """Where `count` windows start, from 0 to `last`: steps of equal length from a random phase, rounded down."""
    numbers, step = arange(count, device=sample.device), last / max(count - 1, 1)
    starts = ((sample + numbers) * step).long() - (sample * step).long()
    return p.where(numbers == count - 1, last, starts)


def _random_windows(sizes: Shape, counts: Shape, taps: Shape, samples: Tensor) -> Tensor:
    """The row-major indices (..., *counts, taps) of the windows that each channel's samples (..., 1, rank) place."""
    rank, terms = len(sizes), []
    # PyTorch reads the samples of an image as (width, height), and those of a volume in order.
    phases = samples.unbind(-1)[:: -1 if rank == 2 else 1]
    for dim, (phase, size, count, reach) in enumerate(zip(phases, sizes, counts, taps)):
        places = _random_starts(phase, size - reach, count)[..., None] + arange(reach, device=samples.device)
        lined_up = [n if axis % rank == dim else 1 for axis, n in enumerate(counts + taps)]
        terms.append(places.reshape(*samples.shape[:-2], *lined_up) * math.prod(sizes[dim + 1 :]))
    return reduce(p.add, terms).flatten(-rank)


def _fractional_counts(name: str, sizes: Shape, output_size: Any, output_ratio: Any) -> Shape:
    if output_size is None and output_ratio is None:
        raise ValueError(f"{name}: expected output_size or output_ratio")
    if output_size is None:
        ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * len(sizes)
        output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
    return per_dimension(name, "output_size", output_size, len(sizes), 1)


def _fractional_max_pool(rank: int) -> Callable[..., Any]:
    def pool(
        input: Tensor,
        kernel_size: PerDimension,
        output_size: PerDimension | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        """Max pooling down to `output_size`, or by `output_ratio`, over windows that each channel places at random."""
        name, leading, sizes = pool.__name__, input._spec.shape[:-rank], input._spec.shape[-rank:]
        expected = (*(leading if is_batched(name, input, rank) else (1, *leading)), rank)
        taps = per_dimension(name, "kernel_size", kernel_size, rank, 1)
        counts = _fractional_counts(name, sizes, output_size, output_ratio)
        if any(count + reach - 1 > size for count, reach, size in zip(counts, taps, sizes)):
            raise ShapeError(f"{name} of {input._spec.shape}: {counts} windows of {taps} do not fit")
        samples = rand(expected, dtype=input.dtype, device=input.device) if _random_samples is None else _random_samples
        if samples._spec.shape[1:] != expected[1:] or len(samples) < expected[0]:
            raise ShapeError(f"{name}: expected _random_samples of shape {expected}, got {samples._spec.shape}")
        phases = samples.detach()[: expected[0]].reshape(*leading, 1, rank)
        windows = partial(_random_windows, sizes, counts, taps)
        results = max_avg.largest_of(input, rank, math.prod(counts + taps), windows, phases)
        return results if return_indices else results[0]

    return autocasting(named(pool, f"fractional_max_pool{rank}d"))


fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))


def _with_indices(pool: Callable[..., Any], position: int) -> Callable[..., tuple[Tensor, Tensor]]:
    """`position` is that of `return_indices`, which these functions take and which cannot turn the indices off."""

    @wraps(pool)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return pool(*args[:position], True, *args[position + 1 :], **kwargs)
        return pool(*args, **kwargs | {"return_indices": True})

    return named(call, f"{pool.__name__}_with_indices", f"`{pool.__name__}`, always with the indices.")


max_pool1d_with_indices = _with_indices(max_avg.max_pool1d, 6)
max_pool2d_with_indices = _with_indices(max_avg.max_pool2d, 6)
max_pool3d_with_indices = _with_indices(max_avg.max_pool3d, 6)
adaptive_max_pool1d_with_indices = _with_indices(max_avg.adaptive_max_pool1d, 2)
adaptive_max_pool2d_with_indices = _with_indices(max_avg.adaptive_max_pool2d, 2)
adaptive_max_pool3d_with_indices = _with_indices(max_avg.adaptive_max_pool3d, 2)
fractional_max_pool2d_with_indices = _with_indices(fractional_max_pool2d, 4)
fractional_max_pool3d_with_indices = _with_indices(fractional_max_pool3d, 4)
