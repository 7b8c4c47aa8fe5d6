"""Fractional max pooling, whose windows are drawn at random."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor
from lamina.ops.array.ranges import arange
from lamina.ops.nn.pooling import max_avg
from lamina.ops.nn.spatial import PerDimension, is_batched, per_dimension
from lamina.ops.random.basic import rand
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused


def _random_starts(sample: Tensor, last: int, count: int) -> Tensor:
    """Where `count` windows start, from 0 to `last`: steps of equal length from a random phase, rounded down."""
    numbers, step = arange(count, device=sample.device), last / max(count - 1, 1)
    starts = ((sample + numbers) * step).long() - (sample * step).long()
    return p.where(numbers == count - 1, last, starts)


@fused(widen=False)
def _random_windows(sizes: Shape, counts: Shape, taps: Shape, samples: Tensor) -> Tensor:
    """The row-major indices (..., taps, windows) of the windows that each channel's samples (..., 1, rank) place."""
    rank, starts, offsets = len(sizes), [], []
    # PyTorch reads the samples of an image as (width, height), and those of a volume in order.
    phases = samples.unbind(-1)[:: -1 if rank == 2 else 1]
    for dim, (phase, size, count, reach) in enumerate(zip(phases, sizes, counts, taps)):
        stride, later = math.prod(sizes[dim + 1 :]), [1] * (rank - 1 - dim)
        start = _random_starts(phase, size - reach, count) * stride
        starts.append(start.reshape(*samples.shape[:-2], *[1] * dim, count, *later))
        offsets.append(p.positions(shape=(reach, *later), device=samples.device) * stride)
    return reduce(p.add, starts).flatten(-rank).unsqueeze(-2) + reduce(p.add, offsets).reshape(-1, 1)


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
        results = max_avg.largest_of(input, counts, math.prod(taps), windows, phases)
        return results if return_indices else results[0]

    return shortcut(in_full_precision(named(pool, f"fractional_max_pool{rank}d")))


fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))
