"""The matrix exponential. That of a large matrix is a few products, which the tape can differentiate as they are."""

from __future__ import annotations

import math

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.primitives import linalg
from lamina.core.recording.learning import steady
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.array.diagonals import offsets
from lamina.ops.checks import can_read
from lamina.ops.linalg.matrices import sizes
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

# `cpu` has a kernel for smaller ones.
_LARGE_SIDE = 13
# For each precision: a degree of Taylor's series, and the size of matrix up to which the rest is below a rounding.
_SERIES = {dtypes.float32: (12, 1.25), dtypes.float64: (16, 0.75)}


@fused
def _halvings(third: Tensor, fourth: Tensor, limit: float) -> Tensor:
    """How often to halve each matrix. Its later powers grow no faster than these two (Al-Mohy and Higham, 2009)."""
    logarithms = [p.log2(p.abs(x).sum(-1, keepdim=True).amax(-2, keepdim=True)) for x in (third, fourth)]
    return p.ceil(p.maximum(logarithms[0] / 3, logarithms[1] / 4) - p.log2(limit)).clamp(min=0)


def _most(halvings: Tensor) -> int | None:
    return int(most) if math.isfinite(most := halvings.amax().item()) else None


@fused
def _four_terms(later: Tensor, scale: Tensor, a: Tensor, second: Tensor, third: Tensor, degree: int) -> Tensor:
    """The four terms from `degree` on, over that power, plus the `later` ones, which lack their factor of scale."""
    total = later
    for n, power in zip((3, 2, 1, 0), (third, second, a, offsets(a) == 0)):
        total = total * scale + converted(power, a.dtype) / math.factorial(degree + n)
    return total


def _by_products(a: Tensor) -> Tensor | None:
    """Taylor's series in Paterson and Stockmeyer's order, on a matrix that is halved, and then squaring.

    None if a power is not finite.
    """
    degree, limit = _SERIES[dtypes.real_of(a.dtype)]
    second = a @ a
    third, fourth = second @ a, second @ second
    halvings = _halvings(third.detach(), fourth.detach(), limit)
    if (squarings := steady(_most, halvings)) is None:
        return None
    scale = p.exp2(-halvings)
    total = _four_terms(fourth / math.factorial(degree), scale, a, second, third, degree - 4)
    for first in range(degree - 8, -1, -4):
        total = _four_terms(fourth @ total, scale, a, second, third, first)
    for done in range(squarings):
        total = total @ total if a.ndim == 2 else p.where(halvings > done, total @ total, total)
    return total


@op
def matrix_exp(A: Tensor) -> Tensor:
    """The sum of `matrix_power(A, n) / n!`. A matrix that is not finite gives NaN."""
    _, side, _ = sizes("linalg.matrix_exp", wide := widened(A), is_square=True)
    is_large = side >= _LARGE_SIDE and A.numel() > 0 and A.device.type == "cpu"
    result = _by_products(wide) if is_large and can_read(A) else None
    return converted(linalg.matrix_exp(wide) if result is None else result, A.dtype)
