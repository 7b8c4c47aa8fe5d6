"""The derivatives of `det` and `slogdet`. A determinant is a polynomial, so singular matrices have them too."""

from __future__ import annotations

from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.core import primitives as p
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.ops.array.diagonals import diagonal, offsets
from lamina.ops.array.joining import cat
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.linalg.matrices import adjoint, epsilon, identity_like, in_batch, real_part
from lamina.ops.linalg.solvers import signed_product
from lamina.ops.rules.define import jvp_rule

# Stands in for a zero pivot if the whole matrix is zero. Its reciprocal fits a float32.
_SMALLEST_PIVOT = 1e-30


def _log_slope(a: Tensor, factors: Tensor, pivots: Tensor) -> Tensor:
    """`inv(a).mT`"""
    eye = in_batch(identity_like(factors), a._spec.shape[:-2])
    return linalg.solve(a, eye, factors, pivots, is_adjoint=False).mT


@jvp_rule(linalg.determinant)
def _determinant(y: Tensor, value: Tensor, a: Tensor, factors: Tensor, pivots: Tensor, *dots: Any) -> Tensor:
    if 0 in a._spec.shape:
        return dots[1].sum((-2, -1))
    # The cofactors are continuous, so a singular matrix has those of a neighbour within rounding.
    nudge = p.maximum(p.abs(factors).amax((-2, -1), keepdim=True) * epsilon(a), _SMALLEST_PIVOT)
    factors = p.where((offsets(a) == 0) & (factors == 0), nudge, factors)
    cofactors = signed_product(factors, pivots)[..., None, None] * _log_slope(p.detach(a), factors, pivots)
    return (dots[1] * linalg.cofactors(cofactors, a, factors, pivots)).sum((-2, -1))


def _products_without_two(values: Tensor) -> Tensor:
    """A matrix of the products of all values but the row's and the column's, with zeros on its diagonal."""
    is_own = offsets(values[..., None] * values[..., None, :]) == 0
    rows = p.where(is_own, 1, values[..., None, :])

    def of_earlier(x: Tensor) -> Tensor:
        return cat([x[..., :1].new_ones(x[..., :1].shape), x[..., :-1]], -1).cumprod(-1)

    return p.where(is_own, 0, of_earlier(rows) * of_earlier(rows.flip(-1)).flip(-1))


def _slope_by_svd(u: Tensor, products: Tensor, vh: Tensor, dot: Tensor) -> Tensor:
    """The tangent of the cofactors. Between its singular vectors a matrix is diagonal, and this takes no division."""
    turned = adjoint(u) @ dot @ adjoint(vh)
    on_diagonal = (products * diagonal(turned, 0, -2, -1)[..., None, :]).sum(-1, keepdim=True)
    inner = p.where(offsets(dot) == 0, on_diagonal, -products * turned.mT)
    phase = signed_product(*linalg.lu_factor(u @ vh, name=None)[:2])
    return phase[..., None, None] * (conjugate(u) @ inner @ conjugate(vh))


@jvp_rule(linalg.cofactors)
def _cofactors(y: Tensor, value: Tensor, a: Tensor, factors: Tensor, pivots: Tensor, *dots: Any) -> Tensor:
    """The inverse gives every order, but loses digits at each. Where it would lose half, the SVD gives this one."""
    dot, is_finite = dots[1], p.detach(a).isfinite()
    u, s, vh, _ = linalg.svd(p.where(is_finite, p.detach(a), 0), is_full=False, name="linalg.det")
    is_ill = (s[..., -1:] <= s[..., :1] * epsilon(a) ** 0.5)[..., None] & is_finite.all((-2, -1), keepdim=True)
    # The vectors are constant, so the next order would be wrong. A root of zero adds nothing, and makes that NaN.
    no_slope = p.sqrt(p.where(is_ill, (a - p.detach(a)).sum((-2, -1), keepdim=True), 1)) * 0
    by_svd = _slope_by_svd(u, _products_without_two(s) + no_slope, vh, dot)
    log_slope = _log_slope(a, p.where(is_ill, identity_like(factors), factors), pivots)
    return p.where(is_ill, by_svd, (dot * log_slope).sum((-2, -1), keepdim=True) * y - y @ dot.mT @ log_slope)


@jvp_rule(linalg.log_determinant)
def _log_determinant(
    y: Any, sign: Tensor, value: Tensor, a: Tensor, factors: Tensor, pivots: Tensor, *dots: Any
) -> Any:
    trace = (dots[2] * _log_slope(a, factors, pivots)).sum((-2, -1))
    return ((trace - conjugate(trace)) * (y[0] * 0.5) if a.dtype.is_complex else zeros(sign._spec)), real_part(trace)
