"""Factorizations and solvers. All of a call's operands have one batch shape, before their own last dimensions.

A status is LAPACK's `info`: zero, or the position from 1 of the pivot at which a factorization broke down.
"""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core.errors import DTypeError, IndexOutOfRange, LinAlgError, ShapeError
from lamina.core.layout import Shape
from lamina.core.primitives.host import host_primitive, host_primitive_with_many_results
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec

DTYPES = (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)

# Eigenvalues and singular values are close if they differ by at most this many roundings of the largest.
CLOSE_ROUNDINGS = 128

SINGULAR = "the matrix is singular: pivot {} is zero"
INDEFINITE = "the matrix is not positive-definite: its leading minor of order {} is not"
NOT_FINITE = "the matrix has elements that are NaN or infinite"
NOT_CONVERGED = "the algorithm failed to converge"


def failure(name: str, batch: Shape, position: int, problem: str) -> LinAlgError:
    """The error for the matrix at a row-major position in a batch."""
    index = []
    for size in reversed(batch):
        position, remainder = divmod(position, size)
        index.append(int(remainder))
    where = f" (Batch element {index[0] if len(index) == 1 else tuple(index[::-1])}):" if batch else ""
    return LinAlgError(f"{name}:{where} {problem}")


def bad_pivots(name: str | None, rows: int) -> IndexOutOfRange:
    return IndexOutOfRange(f"{name}: pivots must be from 1 to {rows}, as lu_factor gives them")


def matrices(name: str, a: Spec, *, is_square: bool = False) -> tuple[Shape, int, int]:
    """The batch shape, rows and columns of an operand that LAPACK can take."""
    if a.dtype not in DTYPES:
        raise DTypeError(f"{name}: expected float32, float64, complex64 or complex128 values, got {a.dtype}")
    if len(a.shape) < 2 or (is_square and a.shape[-2] != a.shape[-1]):
        raise ShapeError(f"{name}: expected {'square ' * is_square}matrices in the last two dimensions of {a.shape}")
    return a.shape[:-2], a.shape[-2], a.shape[-1]


def _system(name: str, a: Spec, b: Spec) -> Type:
    batch, _, n = matrices(name, a, is_square=True)
    if b.dtype is not a.dtype or b.shape[:-1] != (*batch, n):
        raise ShapeError(f"{name}: right-hand sides of {b} do not fit matrices of {a}")
    return b.dtype, b.shape


@host_primitive_with_many_results
def cholesky(a: Spec, *, name: str | None) -> list[Type]:
    """The lower factor of the Hermitian matrix with this lower triangle, and a status."""
    batch, _, _ = matrices("cholesky", a, is_square=True)
    return [(a.dtype, a.shape), (dtypes.int32, batch)]


@host_primitive_with_many_results
def lu_factor(a: Spec, *, name: str | None) -> list[Type]:
    """Both factors in one matrix, the row (from 1) that each step swapped its own with, and a status."""
    batch, m, n = matrices("lu_factor", a)
    return [(a.dtype, a.shape), (dtypes.int32, (*batch, min(m, n))), (dtypes.int32, batch)]


@host_primitive
def row_order(pivots: Spec, *, rows: int, name: str | None) -> Type:
    """Where each row came from after the swaps of `lu_factor`."""
    return dtypes.int64, (*pivots.shape[:-1], rows)


@host_primitive
def solve(a: Spec, b: Spec, factors: Spec, pivots: Spec, *, is_adjoint: bool) -> Type:
    """`inv(a) @ b` or `inv(a).mH @ b`, from what `lu_factor` made of `a`. Derivatives go to `a` and not to those."""
    return _system("solve", a, b)


@host_primitive
def solve_triangular(a: Spec, b: Spec, *, is_upper: bool, is_unit: bool, is_whole: bool) -> Type:
    """`inv(a) @ b`, reading one triangle of `a`, and not its diagonal if `is_unit`.

    If `is_whole`, the rest of `a` is known to be zero, and has a derivative too.
    """
    return _system("solve_triangular", a, b)


@host_primitive_with_many_results
def ldl_factor(a: Spec, *, is_hermitian: bool, name: str | None) -> list[Type]:
    """LAPACK's compact Bunch-Kaufman factors of a lower triangle, its pivots, and a status."""
    batch, _, n = matrices("ldl_factor", a, is_square=True)
    return [(a.dtype, a.shape), (dtypes.int32, (*batch, n)), (dtypes.int32, batch)]


@host_primitive
def ldl_solve(factors: Spec, b: Spec, pivots: Spec, *, is_hermitian: bool, name: str) -> Type:
    return _system(name, factors, b)


@host_primitive_with_many_results
def qr(a: Spec, *, is_complete: bool) -> list[Type]:
    """Q, and R, whose diagonal is real."""
    batch, m, n = matrices("qr", a)
    k = m if is_complete else min(m, n)
    return [(a.dtype, (*batch, m, k)), (a.dtype, (*batch, k, n))]


@host_primitive_with_many_results
def householder(a: Spec) -> list[Type]:
    """R with the reflectors whose product is Q beneath it, and their scales."""
    batch, m, n = matrices("geqrf", a)
    return [(a.dtype, a.shape), (a.dtype, (*batch, min(m, n)))]


# The *core* of a decomposition is the diagonal matrix of its values. It is a result of its own because its derivative
# is not diagonal where values repeat: see `ops/rules/linalg/spectra.py`.


@host_primitive_with_many_results
def eigh(a: Spec, *, is_upper: bool, name: str) -> list[Type]:
    """The ascending eigenvalues, the eigenvectors and the core of the Hermitian matrix with this triangle."""
    batch, _, n = matrices(name, a, is_square=True)
    return [(dtypes.real_of(a.dtype), (*batch, n)), (a.dtype, a.shape), (a.dtype, a.shape)]


@host_primitive
def eigvalsh(a: Spec, *, is_upper: bool, name: str) -> Type:
    return eigh.shape_rule(a, is_upper=is_upper, name=name)[0]


@host_primitive_with_many_results
def eig(a: Spec, *, name: str) -> list[Type]:
    """Complex eigenvalues, and eigenvectors of length one."""
    batch, _, n = matrices(name, a, is_square=True)
    return [(dtypes.complex_of(a.dtype), (*batch, n)), (dtypes.complex_of(a.dtype), a.shape)]


@host_primitive
def eigvals(a: Spec, *, name: str) -> Type:
    return eig.shape_rule(a, name=name)[0]


@host_primitive_with_many_results
def svd(a: Spec, *, is_full: bool, name: str) -> list[Type]:
    """U, the descending singular values, Vh and the core."""
    batch, m, n = matrices(name, a)
    k = min(m, n)
    u, vh = (*batch, m, m if is_full else k), (*batch, n if is_full else k, n)
    return [(a.dtype, u), (dtypes.real_of(a.dtype), (*batch, k)), (a.dtype, vh), (a.dtype, (*batch, k, k))]


@host_primitive
def svdvals(a: Spec, *, name: str) -> Type:
    return svd.shape_rule(a, is_full=False, name=name)[1]


@host_primitive_with_many_results
def svd_leading(a: Spec, u: Spec, s: Spec, vh: Spec, *, rank: int) -> list[Type]:
    """`svd`'s results for the largest values, cut from its thin ones. Derivatives go to `a`."""
    batch, m, n = matrices("svd_truncated", a)
    shapes = (m, rank), (rank,), (rank, n), (rank, rank)
    return [(x.dtype, (*batch, *shape)) for x, shape in zip((u, s, vh, a), shapes)]


@host_primitive_with_many_results
def merged_pairs(
    values: Spec, *others: Spec, kind: str, given: tuple[bool, ...], rank: int, is_loss: bool, is_last: bool, name: str
) -> list[Type]:
    """Which gaps the derivative of the primitive `kind` must not divide by. It fails if no right one can be had.

    After the values come the vectors as columns, the longer ones first, and then the cotangents that are `given`: of
    the values, of the core, and of the vectors. Only the first `rank` values were results. An SVD also divides by the
    sums of its values and by each alone, and has a result for each. The last result has the *slopes* of the pairs that
    a function of the values weighs: see `devices/scipy/close_values.py`.
    With `is_last`, the derivative will not be differentiated.
    """
    *batch, k = values.shape
    rows = (k,) if kind in ("eig", "eigh") else (k, k, 1)
    return [*[(dtypes.bool, (*batch, count, k)) for count in rows], (dtypes.real_of(values.dtype), (*batch, k, k))]


@host_primitive
def without_slopes(slopes: Spec, *, name: str) -> Type:
    """Zeros. It fails unless the slopes are."""
    return slopes.dtype, slopes.shape


@host_primitive
def sylvester(c: Spec, weights: Spec, right: Spec, *left: Spec) -> Type:
    """The `z` with `z @ right - left @ z = c`, for diagonal matrices; a missing `left` is zero.

    That is `c * weights`, the weights being the reciprocal gaps between the diagonals. The matrices are here for their
    derivatives, which need not be diagonal.
    """
    return c.dtype, c.shape


@host_primitive
def matrix_exp(a: Spec) -> Type:
    matrices("linalg.matrix_exp", a, is_square=True)
    return a.dtype, a.shape


@host_primitive
def matrix_exp_slope(a: Spec, direction: Spec) -> Type:
    """The Fréchet derivative of `matrix_exp` at `a`."""
    return a.dtype, a.shape


# These are copies of a `value` that was computed from constant factors of `a`. They carry its derivative in `a`, which
# is cheaper and exists in more places than that of the factors.


@host_primitive
def determinant(value: Spec, a: Spec, factors: Spec, pivots: Spec) -> Type:
    return value.dtype, value.shape


@host_primitive
def cofactors(value: Spec, a: Spec, factors: Spec, pivots: Spec) -> Type:
    return value.dtype, value.shape


@host_primitive_with_many_results
def log_determinant(sign: Spec, value: Spec, a: Spec, factors: Spec, pivots: Spec) -> list[Type]:
    return [(sign.dtype, sign.shape), (value.dtype, value.shape)]


@host_primitive
def pseudo_inverse(value: Spec, a: Spec) -> Type:
    return value.dtype, value.shape
