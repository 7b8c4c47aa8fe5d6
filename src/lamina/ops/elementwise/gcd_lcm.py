"""Common divisors and multiples of integers."""

from __future__ import annotations

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.tensor import Tensor, spec_of
from lamina.ops.checks import holds
from lamina.ops.chunking import Cut, in_blocks
from lamina.ops.promotion import common_dtype, promoted
from lamina.ops.registry import in_place, op
from lamina.transforms.staging.fused import fused


@fused
def _euclid(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Four steps of Euclid's algorithm. A pair whose `b` is zero is finished, and stays as it is."""
    for _ in range(4):
        a, b = p.where(b == 0, a, b), p.fmod(a, p.where(b == 0, 1, b))
    return a, b


def _finished(a: Tensor, b: Tensor) -> Tensor:
    a, b = _euclid(a, b)
    while not holds(b == 0):
        a, b = _euclid(a, b)
    return p.abs(a)


def _divisor(name: str, input: Tensor, other: Tensor) -> Tensor:
    dtypes.require(name, dtype := common_dtype(input, other), (dtypes.INTEGER,))
    shape = layout.broadcast(name, spec_of(input).shape, spec_of(other).shape)
    a, b = (p.expand(x, shape=shape) if spec_of(x).shape else x for x in promoted(input, other))
    cuts = [Cut(dim, (dim, dim if spec_of(b).shape else None)) for dim in range(len(spec_of(a).shape))]
    return in_blocks(name, _finished, (a, b), cuts, 4 * spec_of(a).numel * dtype.itemsize)


@op(inplace=True)
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor, which is zero for two zeros."""
    return _divisor("gcd", input, other)


@fused
def _multiple(a: Tensor, b: Tensor, divisor: Tensor) -> Tensor:
    return p.abs(p.trunc_divide(a, p.where(divisor == 0, 1, divisor)) * b)


@op(inplace=True)
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple, which is zero if either is."""
    return _multiple(input, other, _divisor("lcm", input, other))


gcd_, lcm_ = in_place(gcd), in_place(lcm)
