"""The rules of sums, products and extremes, and of `scan`, which is `cumsum` and `cumprod`."""

from __future__ import annotations

from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.arranging import flip
from lamina.ops.reductions.cumulative import cumprod, cumsum
from lamina.ops.rules.batching import (
    along_dim,
    batching,
    shifted,
)
from lamina.ops.rules.define import linear, partials, transposes


def _scan_jvp(y: Tensor, x: Tensor, dot: Tensor, dim: int, combine: str) -> Tensor:
    if combine == "sum":
        return cumsum(dot, dim)
    # Up to the first zero, each factor can be divided out; from there on, only that zero's own tangent counts.
    zeros_so_far = cumsum(x == 0, dim)
    is_first_zero = (x == 0) & (zeros_so_far == 1)
    before = y * cumsum(p.where(zeros_so_far == 0, dot, 0) / p.where(x == 0, 1, x), dim)
    return before + cumprod(p.where(is_first_zero, 1, x), dim) * cumsum(p.where(is_first_zero, dot, 0), dim)


partials(p.scan, _scan_jvp)
transposes(p.scan, lambda ct, x, dim, combine: flip(cumsum(flip(ct, dim), dim), dim))


def _extreme(y: Tensor, x: Tensor, dot: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Ties share the derivative evenly."""
    is_extreme = (x == y) | (x != x)
    return p.sum(p.where(is_extreme, dot, 0), axes=axes) / p.sum(p.convert(is_extreme, dtype=x.dtype), axes=axes)


def _prod(y: Tensor, x: Tensor, dot: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Each element's slope is the product of the others; zeros are left out of the division and multiplied back."""
    is_zero = x == 0
    nonzero, zero = p.where(is_zero, 1, x), p.where(is_zero, x, 0)
    count = p.where(is_zero, 1, 0)
    other_zeros = p.sum(count, axes=axes) - count
    of_zeros = p.where(other_zeros == 0, 1, p.where(other_zeros == 1, p.sum(zero, axes=axes) - zero, 0))
    return p.sum(dot * (p.prod(nonzero, axes=axes) / nonzero * of_zeros), axes=axes)


linear(p.sum, lambda ct, x, axes: p.expand(ct, shape=x._spec.shape))
partials(p.amax, _extreme)
partials(p.amin, _extreme)
partials(p.prod, _prod)


batching(lambda op, xs, _, axes: op(*xs, axes=shifted(axes)), p.sum, p.prod, p.amax, p.amin, p.argmax, p.argmin)
batching(along_dim, p.scan)
