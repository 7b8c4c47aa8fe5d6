"""Linear systems, inverses, determinants, and powers of a matrix."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import ShapeError
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.ops.array.diagonals import diagonal
from lamina.ops.array.sorting import argsort
from lamina.ops.elementwise.complex_numbers import sgn
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.linalg.factorizations import check_pivots, without_derivative
from lamina.ops.linalg.matrices import adjoint as adjoint_of
from lamina.ops.linalg.matrices import (
    common_batch,
    divide_left,
    divide_right,
    function,
    identity_like,
    in_batch,
    reordered,
    sizes,
)
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused


class SolutionAndInfo(NamedTuple):
    result: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    """Whether `b` is one right-hand side for each matrix, and not matrices of them."""
    return b.ndim == 1 or b._spec.shape == a._spec.shape[:-1]


def system(name: str, a: Tensor, b: Tensor, left: bool = True) -> tuple[Tensor, Tensor]:
    """Square matrices and their right-hand sides, checked and broadcast to one batch."""
    _, _, n = sizes(name, a, is_square=True)
    dtypes.require_same(name, a.dtype, b.dtype)
    if b.ndim < 2 or b._spec.shape[-2 if left else -1] != n:
        equation = "A @ X = B" if left else "X @ A = B"
        raise ShapeError(f"{name}: A of shape {a._spec.shape} and B of shape {b._spec.shape} do not fit {equation}")
    batch = common_batch(name, a, b)
    return in_batch(a, batch), in_batch(b, batch)


def _solve(name: str, a: Tensor, b: Tensor, left: bool, checks: bool) -> tuple[Tensor, Tensor]:
    sizes(name, a, is_square=True)
    if (is_vector := holds_vectors(a, b)) and not left:
        raise ShapeError(f"{name}: with left=False, B of shape {b._spec.shape} must be matrices; add a dimension")
    every_a, b = system(name, a, b[..., None] if is_vector else b, left)
    factors, pivots, status = linalg.lu_factor(p.detach(a), name=name if checks else None)
    batch = b._spec.shape[:-2]
    constants = in_batch(factors, batch), in_batch(pivots, batch, 1)
    x = linalg.solve(every_a, b if left else adjoint_of(b), *constants, is_adjoint=not left)
    return x[..., 0] if is_vector else x if left else adjoint_of(x), status


@op(is_method=False, autocast=in_full_precision)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` with `A @ X = B`, or else `X @ A = B`. `B` may be a vector, or one for each matrix."""
    return _solve("linalg.solve", A, B, left, True)[0]


@function
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolutionAndInfo:
    """`solve`, and in place of an error the position from 1 of the first zero pivot, or 0."""
    return SolutionAndInfo(*_solve("linalg.solve_ex", A, B, left, check_errors))


def invert(name: str, a: Tensor, checks: bool = True) -> InverseAndInfo:
    batch, _, _ = sizes(name, a, is_square=True)
    factors, pivots, status = linalg.lu_factor(p.detach(a), name=name if checks else None)
    eye = in_batch(identity_like(factors), batch)
    return InverseAndInfo(linalg.solve(a, eye, factors, pivots, is_adjoint=False), status)


@op(is_method=False, autocast=in_full_precision)
def inv(A: Tensor) -> Tensor:
    """The inverse. To multiply by it, `solve` is faster and more accurate."""
    return invert("linalg.inv", A).inverse


@op(is_method=False, autocast=in_full_precision)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseAndInfo:
    """`inv`, and in place of an error the position from 1 of the first zero pivot, or 0."""
    return invert("linalg.inv_ex", A, check_errors)


@function
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve` for one triangle of `A`, with ones for its diagonal if `unitriangular`. Zeros there give infinities."""
    a, b = system("linalg.solve_triangular", A, B, left)
    params = {"is_upper": bool(upper), "is_unit": bool(unitriangular)}
    return divide_left(a, b, **params) if left else divide_right(b, a, **params)


@op(is_method=False, autocast=in_full_precision)
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve` with the results of `lu_factor`, for their matrix or its adjoint."""
    factors, b = system(name := "linalg.lu_solve", LU, B, left)
    check_pivots(name, LU, pivots)
    order = linalg.row_order(pivots, rows=LU._spec.shape[-1], name=name)
    # Each case is a solve from the left with the matrix or its transpose, on a `B` that is turned to suit.
    b = conjugate(b) if adjoint else b
    b = b if left else b.mT
    if bool(left) != bool(adjoint):
        x = divide_left(factors, divide_left(factors, reordered(b, order), is_upper=False, is_unit=True), is_upper=True)
    else:
        x = divide_left(factors.mT, divide_left(factors.mT, b, is_upper=False), is_upper=True, is_unit=True)
        x = reordered(x, argsort(order))
    x = x if left else x.mT
    return conjugate(x) if adjoint else x


@function
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """`solve` with the results of `ldl_factor`. It has no derivative."""
    factors, b = system(name := "linalg.ldl_solve", LD, B)
    check_pivots(name, LD, pivots)
    swaps = in_batch(pivots, b._spec.shape[:-2], 1)
    params: dict[str, Any] = {"is_hermitian": bool(hermitian), "name": name}
    return without_derivative(name, lambda *pair: (linalg.ldl_solve(*pair, swaps, **params),), factors, b)[0]


@op
def det(A: Tensor) -> Tensor:
    """The determinant."""
    sizes("linalg.det", A, is_square=True)
    return determinant(A, *linalg.lu_factor(p.detach(A), name=None)[:2])


@fused(widen=False)
def _sign_and_log(factors: Tensor, pivots: Tensor) -> tuple[Tensor, Tensor]:
    values = diagonal(factors, 0, -2, -1)
    sign = sgn(values).prod(-1) * p.convert(swap_sign(pivots), dtype=factors.dtype)
    return sign + 0, p.log(p.abs(values)).sum(-1)


@op
def slogdet(A: Tensor) -> SignAndLog:
    """The determinant's sign or phase, and the logarithm of its size, which does not overflow."""
    sizes("linalg.slogdet", A, is_square=True)
    factors, pivots, _ = linalg.lu_factor(p.detach(A), name=None)
    return SignAndLog(*linalg.log_determinant(*_sign_and_log(factors, pivots), A, factors, pivots))


@op
def matrix_power(A: Tensor, n: int) -> Tensor:
    """`A` times itself `n` times, by repeated squaring. A negative `n` takes the inverse first."""
    if A.ndim < 2 or A._spec.shape[-2] != A._spec.shape[-1]:
        raise ShapeError(f"linalg.matrix_power: expected square matrices in the last two dimensions of {A._spec.shape}")
    if (n := operator.index(n)) in (0, 1):
        return A.clone() if n else p.where(False, A, identity_like(p.detach(A)))
    power = base = invert("linalg.matrix_power", A).inverse if n < 0 else A
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


@op(is_method=False, autocast=in_full_precision)
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse of the matrix whose rows are the first `ind` dimensions; the two groups of dimensions swap places."""
    rows, columns = A._spec.shape[:ind], A._spec.shape[ind:]
    if ind < 1 or (n := math.prod(rows)) != math.prod(columns):
        raise ShapeError(f"linalg.tensorinv: ind={ind} does not split {A._spec.shape} into two parts of one size")
    return invert("linalg.tensorinv", A.reshape(n, n)).inverse.reshape((*columns, *rows))


@op(is_method=False, autocast=in_full_precision)
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` with `tensordot(A, X, X.ndim) = B`, once `dims` of `A` are moved to its end."""
    if dims:
        moved = [layout.wrap_dim("linalg.tensorsolve", dim, A.ndim) for dim in dims]
        A = A.permute(*[dim for dim in range(A.ndim) if dim not in moved], *moved)
    shape, n = A._spec.shape[B.ndim :], B.numel()
    if math.prod(shape) != n or A.numel() != n * n:
        raise ShapeError(f"linalg.tensorsolve: A of shape {A._spec.shape} is not square for B of shape {B._spec.shape}")
    return _solve("linalg.tensorsolve", A.reshape(n, n), B.reshape(n), True, True)[0].reshape(shape)


@fused(widen=False)
def swap_sign(pivots: Tensor) -> Tensor:
    """The determinant of `lu_factor`'s permutation."""
    is_swapped = pivots != p.positions(shape=pivots._spec.shape[-1:], device=pivots.device) + 1
    return 1 - 2 * (is_swapped.sum(-1) & 1)


def determinant(a: Tensor, factors: Tensor, pivots: Tensor) -> Tensor:
    return linalg.determinant(signed_product(factors, pivots), a, factors, pivots)


@fused(widen=False)
def signed_product(factors: Tensor, pivots: Tensor) -> Tensor:
    return diagonal(factors, 0, -2, -1).prod(-1) * p.convert(swap_sign(pivots), dtype=factors.dtype) + 0
