"""PyTorch's earlier names and argument orders, which live at the top level and as methods."""

from __future__ import annotations

import math
from typing import NamedTuple

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.einsum import multi_dot
from lamina.ops.linalg import factorizations, norms, solvers, spectra
from lamina.ops.linalg.factorizations import QR
from lamina.ops.linalg.matrices import adjoint, divide_left, identity_like, sizes
from lamina.ops.reductions.basic import Dims, p_norm
from lamina.ops.registry import op


class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class Reflectors(NamedTuple):
    a: Tensor
    tau: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@op(autocast=in_full_precision)
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> USV:
    """`linalg.svd`, thin by default, with `V` in place of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
    batch, m, n = sizes("svd", input)
    if not compute_uv:
        return USV(input.new_zeros(*batch, m, m), spectra.svdvals(input), input.new_zeros(*batch, n, n))
    u, s, vh = spectra.svd(input, not some)
    return USV(u, s, adjoint(vh))


@op(autocast=in_full_precision)
def qr(input: Tensor, some: bool = True) -> QR:
    """`linalg.qr`, reduced if `some` and else complete."""
    return factorizations.qr(input, "reduced" if some else "complete")


@op(autocast=in_full_precision)
def geqrf(input: Tensor) -> Reflectors:
    """LAPACK's compact QR: `R` with Householder reflectors beneath it, and their scales. It has no derivative."""
    sizes("geqrf", input)
    return Reflectors(*factorizations.without_derivative("geqrf", linalg.householder, input))


@op(autocast=in_full_precision)
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`"""
    return factorizations.householder_product(input, input2)


@op(autocast=in_full_precision)
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """`input3` multiplied from one side by the square `Q` that `geqrf`'s results stand for, or by its adjoint."""
    _, m, _ = sizes("ormqr", input)
    dtypes.require_same("ormqr", input.dtype, input3.dtype)
    if input3.ndim != input.ndim or input3._spec.shape[-2 if left else -1] != m:
        raise ShapeError(f"ormqr: reflectors of shape {input._spec.shape} do not fit matrices of {input3._spec.shape}")
    if left:
        return factorizations.reflect("ormqr", input, input2, input3, is_adjoint=transpose)
    return adjoint(factorizations.reflect("ormqr", input, input2, adjoint(input3), is_adjoint=not transpose))


@op(autocast=in_full_precision)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`"""
    return factorizations.factor_cholesky("cholesky", input, upper, True).L


def _by_cholesky(name: str, factor: Tensor, b: Tensor, upper: bool) -> Tensor:
    factor, b = solvers.system(name, factor, b)
    lower = adjoint(factor) if upper else factor
    half = divide_left(lower, b, is_upper=False, is_whole=True)
    return divide_left(adjoint(lower), half, is_upper=True, is_whole=True)


@op(autocast=in_full_precision)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` with `A @ X = input`, where `input2` is the Cholesky factor of `A`."""
    return _by_cholesky("cholesky_solve", input2, input, upper)


@op(autocast=in_full_precision)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix with this Cholesky factor."""
    sizes("cholesky_inverse", input, is_square=True)
    return _by_cholesky("cholesky_inverse", input, identity_like(p.detach(input)), upper)


@op(autocast=in_full_precision)
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolution:
    """`linalg.solve_triangular` for `A` or its transpose, with the right-hand sides first; and a copy of `A`."""
    a, b = solvers.system("triangular_solve", A, input)
    params = {"is_upper": bool(upper) != bool(transpose), "is_unit": bool(unitriangular)}
    return TriangularSolution(divide_left(a.mT if transpose else a, b, **params), a.clone())


@op
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor_ex`, with its last result only if `get_infos`."""
    return factorizations.factor_lu("lu", A, pivot, False)[: 3 if get_infos else 2]


@op(autocast=in_full_precision)
def lu_solve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand sides first."""
    return solvers.lu_solve(LU_data, LU_pivots, b)


@op(autocast=in_full_precision)
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`"""
    return solvers.invert("inverse", input).inverse


@op(autocast=in_full_precision)
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`"""
    return spectra.pinv(input, rcond)


@op
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant. It is NaN if that is real and negative."""
    sign, size = solvers.slogdet(input)
    return p.log(sign) + size if input.dtype.is_complex else p.where(sign < 0, math.nan, size)


@op
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """`linalg.cross`, by default along the first dimension that has three elements."""
    if dim is None and 3 not in input._spec.shape:
        raise ShapeError(f"cross: no dimension of {input._spec.shape} has 3 elements")
    return norms.cross(input, other, dim=input._spec.shape.index(3) if dim is None else dim)


@op(is_method=False)
def chain_matmul(*matrices: Tensor) -> Tensor:
    """`linalg.multi_dot`, of one or more matrices."""
    if not matrices or any(x.ndim != 2 for x in matrices):
        raise ShapeError(f"chain_matmul: expected matrices, got shapes {[x._spec.shape for x in matrices]}")
    return multi_dot(matrices) if len(matrices) > 1 else matrices[0].clone()


@op(is_method=False)
def frobenius_norm(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """The root of the sum of squared magnitudes along `dim`."""
    return norm(input, 2, dim, keepdim)


@op(is_method=False)
def nuclear_norm(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The sum of the singular values."""
    return norm(input, "nuc", None, dim) if isinstance(dim, bool) else norm(input, "nuc", dim, keepdim)


@shortcut
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """For each element of a vector, a row of its powers from `N - 1` down to 0, or up if `increasing`."""
    if x.ndim != 1 or (N is not None and N < 0):
        raise ShapeError(f"vander: expected a vector and a number of columns, got shape {x._spec.shape} and N={N}")
    count = len(x) if N is None else N
    powers = norms.vander(x, N=max(count, 2))[:, :count]
    return (powers if increasing else powers.flip(1)).contiguous()


@op
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """The `p`-norm of the elements along `dim`, taken as one vector; or with "nuc", `linalg.matrix_norm`."""
    if isinstance(p, str) and p != "fro":
        return norms.norm(input, p, dim, keepdim, dtype=dtype)
    return p_norm(converted(input, dtype), 2 if p is None or isinstance(p, str) else p, dim, keepdim)
