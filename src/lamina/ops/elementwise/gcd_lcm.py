"""Common divisors and multiples of integers."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.promotion import common_dtype
from lamina.ops.registry import in_place, op
from lamina.transforms.staging.fused import fused


@op(inplace=True)
@fused
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor, which is zero for two zeros."""
    return p.gcd(input, other)


@op(inplace=True)
@fused
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple, which is zero if either is."""
    dtypes.require("lcm", common_dtype(input, other), (dtypes.INTEGER,))
    divisor = p.gcd(input, other)
    return p.abs(p.trunc_divide(input, p.where(divisor == 0, 1, divisor)) * other)


gcd_, lcm_ = in_place(gcd), in_place(lcm)
