"""Common divisors and multiples of integers."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.functions.checks import holds
from lamina.functions.promotion import common_dtype, promoted
from lamina.functions.registry import in_place, op
from lamina.transforms.fused import fused


@fused
def _euclid(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Four steps of Euclid's algorithm. A pair whose `b` is zero is finished, and stays as it is."""
    for _ in range(4):
        a, b = p.where(b == 0, a, b), p.fmod(a, p.where(b == 0, 1, b))
    return a, b


def _divisor(name: str, input: Tensor, other: Tensor) -> Tensor:
    dtypes.require(name, common_dtype(input, other), (dtypes.INTEGER,))
    a, b = _euclid(*promoted(input, other))
    while not holds(b == 0):
        a, b = _euclid(a, b)
    return p.abs(a)


@op(inplace=True)
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor, which is zero for two zeros."""
    return _divisor("gcd", input, other)


@op(inplace=True)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple, which is zero if either is."""
    divisor = _divisor("lcm", input, other)
    return p.abs(p.trunc_divide(input, p.where(divisor == 0, 1, divisor)) * other)


gcd_, lcm_ = in_place(gcd), in_place(lcm)
