"""The derivatives of the solvers, the triangular factorizations, and the functions of a matrix.

`dot` is a tangent. Each rule is made of primitives that have rules, so every order follows from the first.
"""

from __future__ import annotations

from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.core import primitives as p
from lamina.core.primitive import Primitive
from lamina.core.primitives import linalg
from lamina.core.primitives.host import HostPrimitive
from lamina.core.tensor import Tensor
from lamina.ops.array.diagonals import offsets, tril, triu
from lamina.ops.array.joining import cat
from lamina.ops.linalg.matrices import adjoint, divide_left, divide_right, reordered, unit_lower
from lamina.ops.rules.batching import Marks, all_batched, batching
from lamina.ops.rules.define import jvp_rule, partials, transposes


def _residual(b_dot: Tensor | None, a_dot: Tensor | None, x: Tensor) -> Any:
    return b_dot if a_dot is None else -(a_dot @ x) if b_dot is None else b_dot - a_dot @ x


@jvp_rule(linalg.solve)
def _solve(
    x: Tensor, a: Tensor, b: Tensor, factors: Tensor, pivots: Tensor, a_dot: Any, b_dot: Any, *_: Any, is_adjoint: bool
) -> Tensor:
    a_dot = adjoint(a_dot) if is_adjoint and a_dot is not None else a_dot
    return linalg.solve(a, _residual(b_dot, a_dot, x), factors, pivots, is_adjoint=is_adjoint)


@jvp_rule(linalg.solve_triangular)
def _solve_triangular(x: Tensor, a: Tensor, b: Tensor, a_dot: Any, b_dot: Any, **params: bool) -> Tensor:
    if a_dot is not None and not params["is_whole"]:
        skipped = int(params["is_unit"])
        a_dot = triu(a_dot, skipped) if params["is_upper"] else tril(a_dot, -skipped)
    return divide_left(a, _residual(b_dot, a_dot, x), **params)


transposes(
    linalg.solve,
    None,
    lambda ct, a, b, factors, pivots, is_adjoint: linalg.solve(a, ct, factors, pivots, is_adjoint=not is_adjoint),
    None,
    None,
)
transposes(
    linalg.solve_triangular,
    None,
    lambda ct, a, b, is_upper, **params: divide_left(adjoint(a), ct, is_upper=not is_upper, **params),
)


def _upper_half(x: Tensor) -> Tensor:
    """The upper triangular `t` with a real diagonal for which `t + t.mH` is `x + x.mH`."""
    both, offset = x + adjoint(x), offsets(x)
    return p.where(offset > 0, both, p.where(offset == 0, both * 0.5, 0))


@jvp_rule(linalg.cholesky)
def _cholesky(results: Any, a: Tensor, dot: Tensor, name: Any) -> Any:
    lower = results[0]
    inner = divide_right(divide_left(lower, dot, is_upper=False), adjoint(lower), is_upper=True)
    return lower @ ((tril(inner) + tril(adjoint(inner), -1)) * 0.5), None


@jvp_rule(linalg.lu_factor)
def _lu_factor(results: Any, a: Tensor, dot: Tensor, name: Any) -> Any:
    (factors, pivots, _), (m, n) = results, a._spec.shape[-2:]
    dot = reordered(dot, linalg.row_order(pivots, rows=m, name=None))
    if m < n:
        square = factors[..., :m]
        part = divide_left(square, dot, is_upper=False, is_unit=True)
        inner = tril(divide_right(part[..., :m], square, is_upper=True), -1)
        lower_dot = cat([unit_lower(square) @ inner, zeros(factors[..., m:]._spec)], -1)
        return p.where(offsets(a) < 0, lower_dot, part - inner @ triu(factors)), None, None
    square = factors[..., :n, :]
    part = divide_right(dot, square, is_upper=True)
    inner = triu(divide_left(square, part[..., :n, :], is_upper=False, is_unit=True))
    upper_dot = inner @ triu(square)
    upper_dot = cat([upper_dot, zeros(factors[..., n:, :]._spec)], -2) if m > n else upper_dot
    return p.where(offsets(a) < 0, part - unit_lower(factors) @ inner, upper_dot), None, None


def with_complement(basis: Tensor, dot: Tensor) -> Tensor:
    """The tangent of a unitary matrix, given that of its first columns. The others turn no more than they must."""
    k = dot._spec.shape[-1]
    if k == basis._spec.shape[-1]:
        return dot
    return cat([dot, -(basis[..., :k] @ (adjoint(dot) @ basis[..., k:]))], -1)


@jvp_rule(linalg.qr)
def _qr(results: Any, a: Tensor, dot: Tensor, is_complete: bool) -> Any:
    (q, r), (m, n) = results, a._spec.shape[-2:]
    if m < n:
        turned = adjoint(q) @ dot
        inner = divide_right(turned[..., :m], r[..., :m], is_upper=True)
        rotation = inner - _upper_half(inner)
        return q @ rotation, triu(turned - rotation @ r)
    has_more = is_complete and m > n
    thin, square = (q[..., :n], r[..., :n, :]) if has_more else (q, r)
    part = divide_right(dot, square, is_upper=True)
    inner = _upper_half(adjoint(thin) @ part)
    q_dot, r_dot = part - thin @ inner, inner @ square
    return (with_complement(q, q_dot), cat([r_dot, zeros(r[..., n:, :]._spec)], -2)) if has_more else (q_dot, r_dot)


def _tall_pseudo_inverse(x: Tensor, a: Tensor, dot: Tensor) -> Tensor:
    """It holds where the rank is constant, and makes no matrix of the long side squared."""
    turned = adjoint(dot)
    of_columns = x @ adjoint(x) @ (turned - turned @ a @ x)
    of_rows = turned @ adjoint(x) @ x
    return of_columns + of_rows - x @ a @ of_rows - x @ dot @ x


@jvp_rule(linalg.pseudo_inverse)
def _pseudo_inverse(x: Tensor, value: Tensor, a: Tensor, _: None, dot: Tensor) -> Tensor:
    m, n = a._spec.shape[-2:]
    return _tall_pseudo_inverse(x, a, dot) if m >= n else _tall_pseudo_inverse(x.mT, a.mT, dot.mT).mT


def _block_triangle(on_diagonal: Tensor, corner: Tensor) -> Tensor:
    return cat([cat([on_diagonal, corner], -1), cat([zeros(corner._spec), on_diagonal], -1)], -2)


def _exp_curvature(y: Tensor, a: Tensor, direction: Tensor, dot: Tensor) -> Tensor:
    """The slope is a corner of a larger matrix's exponential, so its derivative is a corner of that one's slope."""
    n = a._spec.shape[-1]
    return linalg.matrix_exp_slope(_block_triangle(a, direction), _block_triangle(dot, zeros(a._spec)))[..., :n, n:]


partials(linalg.matrix_exp, lambda y, a, dot: linalg.matrix_exp_slope(a, dot))
partials(linalg.matrix_exp_slope, _exp_curvature, lambda y, a, direction, dot: linalg.matrix_exp_slope(a, dot))
transposes(linalg.matrix_exp_slope, None, lambda ct, a, direction: linalg.matrix_exp_slope(adjoint(a), ct))


def _batch_together(primitive: Primitive, operands: list[Tensor], is_batched: Marks, **params: Any) -> Any:
    """Every primitive here takes any batch, as long as all of its operands have it."""
    return primitive(*all_batched(operands, is_batched), **params)


batching(_batch_together, *[x for x in vars(linalg).values() if isinstance(x, HostPrimitive)])
