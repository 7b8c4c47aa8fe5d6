"""Eigenvalues and singular values, and what is made from them: ranks, pseudo-inverses and least squares."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from lamina.autodiff.mutation import is_differentiated
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.dispatch import state
from lamina.core.errors import ShapeError
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous
from lamina.ops.array.diagonals import triu
from lamina.ops.array.joining import cat
from lamina.ops.checks import can_read, holds
from lamina.ops.linalg.matrices import (
    adjoint,
    common_batch,
    divide_left,
    epsilon,
    function,
    identity_like,
    in_batch,
    real_part,
    sizes,
)
from lamina.ops.linalg.solvers import holds_vectors
from lamina.ops.registry import op

Tolerance = float | Tensor | None

# With fewer elements in a matrix, a long batch is factored sooner by the kernels for small ones.
_LARGE = 1024


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _needs_vectors(a: Tensor) -> bool:
    """A derivative of the values does. A second one is checked only if both come from one decomposition."""
    return (state.grad_enabled or state.observer is not None) and is_differentiated(a)


def _hermitian(name: str, a: Tensor, triangle: str) -> dict[str, Any]:
    sizes(name, a, is_square=True)
    if triangle not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{name}: UPLO must be 'L' or 'U', not {triangle!r}")
    return {"is_upper": triangle in "Uu", "name": name}


@op(is_method=False, autocast=in_full_precision)
def eigh(A: Tensor, UPLO: str = "L", *, as_matrix: bool = False) -> Eigenpairs:
    """The ascending eigenvalues of the Hermitian matrix with this triangle, and its eigenvectors as columns.

    Where values repeat, only their whole subspace has a derivative. For `as_matrix`, see `svd_truncated`.
    """
    values, vectors, core = linalg.eigh(A, **_hermitian("linalg.eigh", A, UPLO))
    return Eigenpairs(core if as_matrix else values, vectors)


@op(is_method=False, autocast=in_full_precision)
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`. The vectors are computed only if a derivative needs them."""
    params = _hermitian("linalg.eigvalsh", A, UPLO)
    return linalg.eigh(A, **params)[0] if _needs_vectors(A) else linalg.eigvalsh(A, **params)


@op(is_method=False, autocast=in_full_precision)
def eig(A: Tensor) -> Eigenpairs:
    """The complex eigenvalues of any square matrix, in no order, and its eigenvectors as columns of length one."""
    sizes("linalg.eig", A, is_square=True)
    return Eigenpairs(*linalg.eig(A, name="linalg.eig"))


@op(is_method=False, autocast=in_full_precision)
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of `eig`."""
    sizes(name := "linalg.eigvals", A, is_square=True)
    return linalg.eig(A, name=name)[0] if _needs_vectors(A) else linalg.eigvals(A, name=name)


def _check_driver(name: str, a: Tensor, driver: str | None) -> None:
    sizes(name, a)
    if driver is not None:
        raise RuntimeError(f"{name}: driver={driver!r} names a CUDA routine; leave it out")


@op(is_method=False, autocast=in_full_precision)
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None, as_matrix: bool = False) -> SVD:
    """`A = U @ diag(S) @ Vh`, with `S` descending. `U` and `Vh` are square if `full_matrices`.

    Where values repeat, only their whole subspaces have a derivative. For `as_matrix`, see `svd_truncated`.
    """
    _check_driver("linalg.svd", A, driver)
    u, s, vh, core = linalg.svd(A, is_full=bool(full_matrices), name="linalg.svd")
    return SVD(u, core if as_matrix else s, vh)


@op(is_method=False, autocast=in_full_precision)
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending."""
    _check_driver(name := "linalg.svdvals", A, driver)
    return linalg.svd(A, is_full=False, name=name)[1] if _needs_vectors(A) else linalg.svdvals(A, name=name)


@function
def svd_truncated(
    A: Tensor, rank: int | None = None, *, atol: float | None = None, rtol: float | None = None, as_matrix: bool = False
) -> SVD:
    """The part of the thin `svd` with the largest values: at most `rank`, and those above `max(atol, rtol * S[0])`.

    With a tolerance, the values decide the shapes: at least one is kept, and in a batch as many as any matrix needs.
    With `as_matrix`, `S` is the diagonal matrix. Its derivative is not diagonal where kept values repeat, so that of
    `U @ S @ Vh` is right even in directions that split them.
    """
    _, m, n = sizes(name := "linalg.svd_truncated", A)
    if rank is not None and operator.index(rank) < 1:
        raise ShapeError(f"{name}: rank must be at least 1, not {rank}")
    u, s, vh, _ = linalg.svd(p.detach(A), is_full=False, name=name)
    rank = min(m, n) if rank is None else min(m, n, operator.index(rank))
    if (atol is not None or rtol is not None) and s.numel():
        rank = min(rank, max(int((s > _cutoff(A, s, atol, rtol)).sum(-1).max()), 1))
    u, s, vh, core = linalg.svd_leading(A, u, s, vh, rank=rank)
    return SVD(u, core if as_matrix else s, vh)


def _cutoff(a: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Any:
    """The size up to which a singular value counts as zero, with a last dimension of one."""
    if not values.numel():
        return 0
    atol, rtol = (p.detach(x)[..., None] if isinstance(x, Tensor) else x for x in (atol, rtol))
    if rtol is None:
        default = epsilon(a) * max(a._spec.shape[-2:])
        rtol = default if atol is None else (atol <= 0) * default
    return p.maximum(values.amax(-1, keepdim=True) * rtol, 0 if atol is None else atol)


@op(is_method=False, autocast=in_full_precision)
def matrix_rank(
    A: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """How many singular values exceed `max(atol, rtol * S[0])`. By default `rtol` is `max(m, n)` roundings."""
    sizes(name := "linalg.matrix_rank", A, is_square=hermitian)
    atol, rtol, constant = (atol, rtol, p.detach(A)) if tol is None else (tol, 0, p.detach(A))
    if hermitian:
        values = p.abs(linalg.eigvalsh(constant, is_upper=False, name=name))
    else:
        values = linalg.svdvals(constant, name=name)
    return (values > _cutoff(A, values, atol, rtol)).sum(-1)


def _inverted(a: Tensor, u: Tensor, values: Tensor, v: Tensor, is_kept: Tensor) -> Tensor:
    weights = p.convert(p.where(is_kept, 1 / values, 0), dtype=values.dtype)
    return linalg.pseudo_inverse((v * weights[..., None, :]) @ adjoint(u), in_batch(a, is_kept._spec.shape[:-1]))


@function
def pinv(
    A: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The Moore-Penrose inverse. Singular values that `matrix_rank` would not count are taken as zero."""
    sizes(name := "linalg.pinv", A, is_square=hermitian)
    if hermitian:
        values, u, _ = linalg.eigh(p.detach(A), is_upper=False, name=name)
        v = u
    else:
        u, values, vh, _ = linalg.svd(p.detach(A), is_full=False, name=name)
        v = adjoint(vh)
    size = p.abs(values)
    return _inverted(A, u, values, v, size > _cutoff(A, size, atol, rtol if rcond is None else rcond))


def _solved_by_qr(a: Tensor, b: Tensor, rtol: float | None) -> Tensor | None:
    """`lstsq`'s solution, if Frobenius norms prove that no singular value is small enough to be dropped."""
    m, n = a._spec.shape[-2:]
    if not a.numel() or not can_read(a):
        return None

    def has_full_rank(r: Tensor, inverse: Tensor) -> bool:
        squares = [real_part(x * x.conj()).sum((-2, -1)) for x in (r, inverse)]
        bound = p.sqrt(squares[0]) * p.sqrt(squares[1]) * max(rtol or 0, epsilon(a) * max(m, n))
        return holds((bound > 0) & (bound < 0.5))

    is_plain = a.shape[:-2] == b.shape[:-2] and not (is_differentiated(a) or is_differentiated(b))
    if is_plain and m >= n and 4 * b.shape[-1] <= n + 4 and m * n >= _LARGE:
        # Factoring both at once applies the reflectors to `b`, and Q is never formed.
        top = linalg.householder(cat([a, b], -1))[0][..., :n, :]
        r = triu(top[..., :n])
        inverse = divide_left(r, identity_like(r).expand_as(r), is_upper=True)
        return contiguous(divide_left(r, top[..., n:], is_upper=True)) if has_full_rank(r, inverse) else None
    q, r = linalg.qr(p.detach(a) if m >= n else adjoint(p.detach(a)), is_complete=False)
    if not has_full_rank(r, inverse := divide_left(r, adjoint(q), is_upper=True)):
        return None
    return linalg.pseudo_inverse(inverse if m >= n else adjoint(inverse), a) @ b


@op(is_method=False, autocast=in_full_precision)
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The shortest `X` that minimizes `norm(A @ X - B)`.

    Every driver uses the SVD unless QR shows a full rank. As in PyTorch, `driver` says which of the
    other results are filled and which are empty.
    """
    _, m, n = sizes(name := "linalg.lstsq", A)
    dtypes.require_same(name, A.dtype, B.dtype)
    if (driver := (driver or "gelsy").lower()) not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"{name}: driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    is_vector = holds_vectors(A, B)
    b = B[..., None] if is_vector else B
    if b.ndim < 2 or b._spec.shape[-2] != m:
        raise ShapeError(f"{name}: right-hand sides of shape {B._spec.shape} do not fit matrices of {A._spec.shape}")
    common_batch(name, A, b)
    rtol = 0 if driver == "gels" else epsilon(A) if rcond is not None and rcond < 0 else rcond
    if driver in ("gels", "gelsy") and (solution := _solved_by_qr(A, b, rtol)) is not None:
        is_kept = A.new_ones((*A._spec.shape[:-2], min(m, n)), dtype=dtypes.bool)
        values = A.new_empty(0, dtype=dtypes.real_of(A.dtype))
    else:
        u, values, vh, _ = linalg.svd(p.detach(A), is_full=False, name=name)
        is_kept = values > _cutoff(A, values, None, rtol)
        solution = _inverted(A, u, values, adjoint(vh), is_kept) @ b
    residuals = values.new_empty(0)
    if m > n and driver != "gelsy" and (driver == "gels" or holds(is_kept.all())):
        errors = A @ solution - b
        residuals = real_part(errors * errors.conj()).sum(-2)
    return LeastSquares(
        solution[..., 0] if is_vector else solution,
        residuals,
        values.new_empty(0, dtype=dtypes.int64) if driver == "gels" else is_kept.sum(-1),
        values if driver in ("gelsd", "gelss") else values.new_empty(0),
    )
