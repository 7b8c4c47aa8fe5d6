"""Factorizations into triangles and reflections: Cholesky, LU, LDL and QR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lamina.autodiff.tape.recording import with_direct_vjp
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.dispatch import state
from lamina.core.errors import AutogradError, DTypeError, ShapeError
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.ops.array.diagonals import tril, triu
from lamina.ops.linalg.matrices import adjoint, divide_left, function, identity_like, sizes, unit_lower
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused


class CholeskyAndInfo(NamedTuple):
    L: Tensor
    info: Tensor


class LUFactors(NamedTuple):
    LU: Tensor
    pivots: Tensor


class LUFactorsAndInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class LDLFactors(NamedTuple):
    LD: Tensor
    pivots: Tensor


class LDLFactorsAndInfo(NamedTuple):
    LD: Tensor
    pivots: Tensor
    info: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


def without_derivative(name: str, compute: Callable[..., tuple[Tensor, ...]], *operands: Tensor) -> tuple[Tensor, ...]:
    """`compute(*operands)`, whose first result raises when backward reaches it, and not before."""
    if state.observer is not None:
        return compute(*operands)
    results: list[Tensor] = []

    def refuse(*_: Any) -> Any:
        raise AutogradError(f"the derivative of {name} is not implemented")

    def run(needs: Any, *operands: Tensor) -> Any:
        results.extend(compute(*operands))
        return tuple([x for x in results if x.dtype.is_differentiable]), refuse

    with_direct_vjp(name, None, run, operands)
    return tuple(results)


@fused(widen=False)
def _upper_as_lower(a: Tensor) -> Tensor:
    """The same Hermitian matrix, with its upper triangle in place of the lower."""
    return adjoint(a)


_upper_as_lower.jvp(lambda y, a, dot: dot)


def factor_cholesky(name: str, a: Tensor, upper: bool, checks: bool) -> CholeskyAndInfo:
    sizes(name, a, is_square=True)
    if upper:
        a = _upper_as_lower(a) if a.dtype.is_complex else a.mT
    factor, status = linalg.cholesky(a, name=name if checks else None)
    return CholeskyAndInfo(adjoint(factor) if upper else factor, status)


@op(is_method=False, autocast=in_full_precision)
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `A = L @ L.mH`, or with `upper` its adjoint. Only that triangle of `A` is read."""
    return factor_cholesky("linalg.cholesky", A, upper, True).L


@op(is_method=False, autocast=in_full_precision)
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyAndInfo:
    """`cholesky`, and in place of an error the order of the first leading minor that is not positive, or 0."""
    return factor_cholesky("linalg.cholesky_ex", A, upper, check_errors)


def factor_lu(name: str, a: Tensor, pivot: bool, checks: bool) -> LUFactorsAndInfo:
    sizes(name, a)
    if not pivot:
        raise NotImplementedError(f"{name}: LU without pivoting is not implemented")
    return LUFactorsAndInfo(*linalg.lu_factor(a, name=name if checks else None))


@function
def lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactors:
    """Both triangles of `lu` in one matrix, and the row, from 1, that each step swapped its own with."""
    return LUFactors(*factor_lu("linalg.lu_factor", A, pivot, True)[:2])


@function
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LUFactorsAndInfo:
    """`lu_factor`, and in place of an error the position from 1 of the first zero pivot, or 0."""
    return factor_lu("linalg.lu_factor_ex", A, pivot, check_errors)


def check_pivots(name: str, factors: Tensor, pivots: Tensor) -> None:
    *batch, m, n = factors._spec.shape
    if pivots.dtype not in (dtypes.int32, dtypes.int64):
        raise DTypeError(f"{name}: expected pivots of int32 or int64, got {pivots.dtype}")
    if pivots._spec.shape != (*batch, min(m, n)):
        raise ShapeError(f"{name}: pivots of shape {pivots._spec.shape} do not fit factors of {factors._spec.shape}")


@function
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> PLU:
    """The three matrices of `linalg.lu`, from the results of `lu_factor`. Those not asked for are empty."""
    if LU_data.ndim < 2:
        raise ShapeError(f"lu_unpack: expected matrices in the last two dimensions of {LU_data._spec.shape}")
    m, n = LU_data._spec.shape[-2:]
    permutation, lower, upper = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        check_pivots("lu_unpack", LU_data, LU_pivots)
        order = linalg.row_order(LU_pivots, rows=m, name="lu_unpack")
        is_one = order[..., None, :] == p.positions(shape=(m, 1), device=order.device)
        permutation = p.convert(is_one, dtype=LU_data.dtype)
    if unpack_data:
        lower, upper = unit_lower(LU_data[..., : min(m, n)]), triu(LU_data[..., : min(m, n), :])
    return PLU(permutation, lower, upper)


@function
def lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """`A = P @ L @ U`: a permutation, a lower triangle with a diagonal of ones, and an upper triangle."""
    return lu_unpack(*factor_lu("linalg.lu", A, pivot, False)[:2])


def _ldl(name: str, a: Tensor, hermitian: bool, checks: bool) -> tuple[Tensor, ...]:
    sizes(name, a, is_square=True)
    params: dict[str, Any] = {"is_hermitian": bool(hermitian), "name": name if checks else None}
    return without_derivative(name, lambda x: linalg.ldl_factor(tril(x), **params), a)


@function
def ldl_factor(A: Tensor, *, hermitian: bool = False) -> LDLFactors:
    """LAPACK's compact `L @ D @ L.mT` of a symmetric matrix, for `ldl_solve`. It has no derivative."""
    return LDLFactors(*_ldl("linalg.ldl_factor", A, hermitian, True)[:2])


@function
def ldl_factor_ex(A: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> LDLFactorsAndInfo:
    """`ldl_factor`, and in place of an error the position from 1 of the first zero in `D`, or 0."""
    return LDLFactorsAndInfo(*_ldl("linalg.ldl_factor_ex", A, hermitian, check_errors))


@op(is_method=False, autocast=in_full_precision)
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """`A = Q @ R`: orthonormal columns and an upper triangle. Q is square in mode "complete", and empty in mode "r".

    The derivative needs the first `min(m, n)` columns of `A` to be independent.
    """
    sizes("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    q, r = linalg.qr(A, is_complete=mode == "complete")
    return QR(A.new_empty(0) if mode == "r" else q, r)


def reflect(name: str, packed: Tensor, tau: Tensor, x: Tensor, *, is_adjoint: bool) -> Tensor:
    """Apply the product of reflectors, as `1 - V @ T @ V.mH` with a triangular `T`, or its adjoint, to `x`."""
    batch, m, n = sizes(name, packed)
    dtypes.require_same(name, packed.dtype, tau.dtype)
    if not tau.ndim or tau._spec.shape[:-1] != batch or tau._spec.shape[-1] > min(m, n):
        raise ShapeError(f"{name}: scales of shape {tau._spec.shape} do not fit reflectors of {packed._spec.shape}")
    vectors = unit_lower(packed[..., : tau._spec.shape[-1]])
    scaled = vectors * tau[..., None, :]
    coupling = adjoint(vectors) @ scaled
    if is_adjoint:
        return x - vectors @ divide_left(adjoint(coupling), adjoint(scaled) @ x, is_upper=False, is_unit=True)
    return x - scaled @ divide_left(coupling, adjoint(vectors) @ x, is_upper=True, is_unit=True)


@op(is_method=False, autocast=in_full_precision)
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflectors below `A`'s diagonal, as `geqrf` leaves them."""
    _, m, n = sizes("linalg.householder_product", A)
    if m < n:
        raise ShapeError(f"linalg.householder_product: matrices of {A._spec.shape} have more columns than rows")
    return reflect("linalg.householder_product", A, tau, identity_like(p.detach(A)), is_adjoint=False)
