"""The rules of the special functions that SciPy computes."""

from __future__ import annotations

from lamina.core import primitives as p
from lamina.core.primitive import PRIMITIVES
from lamina.core.primitives import special
from lamina.core.primitives.special import incomplete_gamma, orthogonal_polynomial
from lamina.core.tensor import Tensor
from lamina.ops.rules.batching import (
    aligned_together,
    batching,
)
from lamina.ops.rules.define import partials, unimplemented
from lamina.ops.special.statistics import xlogy


def _incomplete_gamma_tangent(y: Tensor, a: Tensor, x: Tensor, dot: Tensor, is_upper: bool) -> Tensor:
    density = p.exp(xlogy(a - 1, x) - x - p.lgamma(a))
    return dot * (-density if is_upper else density)


partials(incomplete_gamma, unimplemented("gammainc"), _incomplete_gamma_tangent)


def _tangent(y: Tensor, x: Tensor, degree: Tensor, dot: Tensor, family: str, derivative: int) -> Tensor:
    return dot * orthogonal_polynomial(x, degree, family=family, derivative=derivative + 1)


partials(orthogonal_polynomial, _tangent, None)


batching(
    lambda op, xs, is_batched, **params: op(*aligned_together(xs, is_batched), **params),
    *[x for x in PRIMITIVES.values() if isinstance(x, special.SpecialFunction)],
)
