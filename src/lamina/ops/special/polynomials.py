"""The classical orthogonal polynomials."""

from __future__ import annotations

from typing import Protocol

from lamina.autodiff.shortcuts import shortcut
from lamina.core.primitives.special import RECURRENCES, orthogonal_polynomial
from lamina.core.tensor import Operand, Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.elementwise.arithmetic import as_first
from lamina.ops.elementwise.unary import as_floats
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused, fused_arithmetic

_MOST_UNROLLED = 16


class Polynomial(Protocol):
    def __call__(self, input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor: ...


def _family(name: str) -> str:
    return name.removeprefix("shifted_").replace("_polynomial", "")


@fused_arithmetic
def _polynomial(x: Tensor, degree: Tensor, name: str) -> Tensor:
    x, degree = as_floats(name, x, degree)
    x = 2 * x - 1 if name.startswith("shifted") else x
    return orthogonal_polynomial(x, degree, family=_family(name), derivative=0)


@fused
def _unrolled(x: Tensor, name: str, degree: object) -> Tensor:
    """As one elementwise kernel, for a degree that is a small number."""
    (x,) = as_floats(name, x)
    wide = converted(x, x.device.widest())
    wide, previous, current = 2 * wide - 1 if name.startswith("shifted") else wide, 0, 1
    for a, b, c in map(RECURRENCES[_family(name)], range(degree)):  # type: ignore[call-overload]
        previous, current = current, (a * wide + b) * current - c * previous  # type: ignore[assignment]
    return converted(current, x.dtype)  # type: ignore[arg-type]


def _named(name: str, what: str) -> Polynomial:
    def function(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
        if type(n) is int and 0 < n <= _MOST_UNROLLED and isinstance(input, Tensor):
            return _unrolled(input, name, n, out=out)
        return _polynomial(as_first(input, n), n, name, out=out)

    return shortcut(
        named(function, name, f"{what}. The degree `n` is rounded toward zero, and a negative one gives zero.")
    )


chebyshev_polynomial_t = _named("chebyshev_polynomial_t", "Chebyshev's polynomial of the first kind")
chebyshev_polynomial_u = _named("chebyshev_polynomial_u", "Chebyshev's polynomial of the second kind")
chebyshev_polynomial_v = _named("chebyshev_polynomial_v", "Chebyshev's polynomial of the third kind")
chebyshev_polynomial_w = _named("chebyshev_polynomial_w", "Chebyshev's polynomial of the fourth kind")
shifted_chebyshev_polynomial_t = _named("shifted_chebyshev_polynomial_t", "Chebyshev's T of `2 * input - 1`")
shifted_chebyshev_polynomial_u = _named("shifted_chebyshev_polynomial_u", "Chebyshev's U of `2 * input - 1`")
shifted_chebyshev_polynomial_v = _named("shifted_chebyshev_polynomial_v", "Chebyshev's V of `2 * input - 1`")
shifted_chebyshev_polynomial_w = _named("shifted_chebyshev_polynomial_w", "Chebyshev's W of `2 * input - 1`")
hermite_polynomial_h = _named("hermite_polynomial_h", "Hermite's polynomial, as physicists scale it")
hermite_polynomial_he = _named("hermite_polynomial_he", "Hermite's polynomial, as probabilists scale it")
laguerre_polynomial_l = _named("laguerre_polynomial_l", "Laguerre's polynomial")
legendre_polynomial_p = _named("legendre_polynomial_p", "Legendre's polynomial")
