"""The classical orthogonal polynomials."""

from __future__ import annotations

from typing import Protocol

from lamina.autodiff.shortcuts import shortcut
from lamina.core.primitives.special import orthogonal_polynomial
from lamina.core.tensor import Operand, Tensor
from lamina.ops.elementwise.arithmetic import as_first
from lamina.ops.elementwise.unary import as_floats
from lamina.ops.registry import named
from lamina.transforms.staging.fused import fused_arithmetic


class Polynomial(Protocol):
    def __call__(self, input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor: ...


@fused_arithmetic
def _polynomial(x: Tensor, degree: Tensor, name: str) -> Tensor:
    x, degree = as_floats(name, x, degree)
    family = name.removeprefix("shifted_").replace("_polynomial", "")
    return orthogonal_polynomial(2 * x - 1 if name.startswith("shifted") else x, degree, family=family, derivative=0)


def _named(name: str, what: str) -> Polynomial:
    def function(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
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
