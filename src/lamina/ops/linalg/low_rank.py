"""A few singular vectors, principal components or eigenvectors of a matrix."""

from __future__ import annotations

from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.ops.linalg.factorizations import cholesky, qr
from lamina.ops.linalg.matrices import adjoint, sizes
from lamina.ops.linalg.solvers import solve_triangular
from lamina.ops.linalg.spectra import eigh, svd
from lamina.ops.random.basic import randn


@shortcut
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` of rank `q`, with `A - M ≈ U @ diag(S) @ V.mH`, by Halko, Martinsson and Tropp's method.

    The image of `q` random vectors, sharpened by `niter` power iterations, stands for the matrix's range.
    """
    _, rows, columns = sizes("svd_lowrank", A)
    matrix = A if M is None else A - M
    if rows < columns:
        v, s, u = svd_lowrank(matrix.mH, q, niter)
        return u, s, v
    basis = qr(matrix @ randn(columns, 6 if q is None else q, dtype=matrix.dtype, device=A.device)).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(matrix @ qr(matrix.mH @ basis).Q).Q
    u, s, vh = svd(basis.mH @ matrix, False)
    return basis @ u, s, adjoint(vh)


@shortcut
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows less their mean, so that the columns of `V` are the principal directions."""
    most = min(sizes("pca_lowrank", A)[1:])
    q = min(6, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank: expected q from 0 to {most} and niter from 0 up, got {q} and {niter}")
    return svd_lowrank(A, q, niter, A.mean(-2, keepdim=True) if center else None)


def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
    tracker: Any = None,
    ortho_iparams: Any = None,
    ortho_fparams: Any = None,
    ortho_bparams: Any = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest eigenvalues of `A x = λ B x`, the most extreme first, and their vectors as columns.

    `A` is symmetric and `B` positive definite. Lamina's matrices are dense, so this is `eigh` and no iteration: it
    gives the converged result, which the arguments that steer the iteration cannot change.
    """
    if tracker is not None:
        raise NotImplementedError("lobpcg: Lamina lacks tracker, since it does not iterate")
    size = sizes("lobpcg", A, is_square=True)[1]
    k = (1 if X is None else X.shape[-1]) if k is None else k
    if not 0 < k <= size:
        raise ShapeError(f"lobpcg: a matrix of shape {A._spec.shape} does not have {k} eigenvalues")
    if B is None:
        values, vectors = eigh(A)
    else:  # with B = L Lᴴ, the problem is the ordinary one for L⁻¹ A L⁻ᴴ
        lower = cholesky(B)
        values, vectors = eigh(solve_triangular(lower, solve_triangular(lower, A, upper=False).mH, upper=False))
        vectors = solve_triangular(lower.mH, vectors, upper=True)
    if largest is None or largest:
        values, vectors = values.flip(-1), vectors.flip(-1)
    return values[..., :k], vectors[..., :k]
