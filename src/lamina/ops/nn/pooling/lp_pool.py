"""Pooling by the p-norm of each window."""

from __future__ import annotations

import math
from collections.abc import Callable

from lamina.autodiff.shortcuts import shortcut
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.nn.pooling import max_avg
from lamina.ops.nn.spatial import PerDimension, per_dimension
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

    return shortcut(named(lp_pool, f"lp_pool{rank}d"))


lp_pool1d = _lp_pool(1, max_avg.max_pool1d, max_avg.avg_pool1d)
lp_pool2d = _lp_pool(2, max_avg.max_pool2d, max_avg.avg_pool2d)
lp_pool3d = _lp_pool(3, max_avg.max_pool3d, max_avg.avg_pool3d)
