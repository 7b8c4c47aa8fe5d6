"""The linear algebra primitives, on SciPy's LAPACK, one matrix at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import scipy.linalg

from lamina.core.errors import IndexOutOfRange
from lamina.core.graphs.schedule import Call
from lamina.core.memory.numpy_views import Array
from lamina.core.primitives import linalg as p
from lamina.core.primitives.host import Routine
from lamina.devices.cpu.runtime.threads import pool
from lamina.devices.scipy.close_values import merged_pairs, without_slopes
from lamina.devices.scipy.threads import BlasThreads

# With fewer multiply-adds than this in one matrix, waking BLAS's threads costs more than they save.
_WORK_FOR_THREADS = 1 << 25
# With this few, BLAS keeps to one thread by itself.
_TINY_WORK = 1 << 12
# NumPy keeps the GIL for a call with fewer results.
_SLAB_VALUES = 512
_REFLECTORS_PER_BLOCK = 32
# So few are applied sooner one by one than in blocks.
_FEW_REFLECTORS = 64

Results = Sequence[Array]
_ROUTINES: dict[object, Routine] = {}


def routine_for(call: Call, threads: int) -> Routine:
    routine, sides = _ROUTINES[call.primitive], [x.spec.shape[-2:] for x in call.inputs if len(x.spec.shape) > 1]
    work = max([m * n * min(sides[0]) for m, n in sides], default=0)
    limit = BlasThreads(threads if work >= _WORK_FOR_THREADS else 1) if work > _TINY_WORK else nullcontext()
    if call.primitive in _BATCHED and work < _WORK_FOR_THREADS and math.prod(call.inputs[0].spec.shape[:-2]) >= 4:
        step = -(-_SLAB_VALUES // max(min(sides[0]), 1))
        routine = partial(_by_slabs, _BATCHED[call.primitive], routine, step, threads)

    @np.errstate(all="ignore")
    def run(*arrays: Any, **params: Any) -> None:
        with limit:
            routine(*arrays, **params)

    return run


def _routine(function: Routine) -> Routine:
    _ROUTINES[getattr(p, function.__name__[1:])] = function
    return function


@cache
def _lapack(name: str, dtype: np.dtype[Any]) -> Any:
    """A routine by its real name. Complex Hermitian and unitary ones are spelled differently."""
    if dtype.kind == "c":
        name = {"syevd": "heevd", "orgqr": "ungqr"}.get(name, name)
    return (scipy.linalg.get_blas_funcs if name == "trsm" else scipy.linalg.get_lapack_funcs)(name, dtype=dtype)


def _each(function: Callable[..., Sequence[Any]], results: Results, *operands: Array) -> None:
    """Fill `results` with what `function` gives for each matrix. LAPACK refuses those without elements."""
    if not operands[0].size:
        for result in results:
            result[...] = 0
        return
    for index in product(*map(range, operands[0].shape[:-2])):
        for result, value in zip(results, function(*[x[index] for x in operands])):
            result[index] = value


def _check(name: str | None, status: Any, problem: str) -> None:
    if name is not None and np.count_nonzero(status):
        position = int(np.flatnonzero(status)[0])
        raise p.failure(name, status.shape, position, problem.format(status.flat[position]))


def _is_finite(a: Array) -> bool:
    return np.count_nonzero(np.isfinite(a)) == a.size


def _iterated(name: str, function: Callable[..., Sequence[Any]], results: Results, a: Array) -> None:
    """`_each` for a routine that iterates, and might never stop on NaN. The function's last value is its status."""
    if not _is_finite(a):
        _check(name, ~np.isfinite(a).all((-2, -1)), p.NOT_FINITE)
    status = np.empty(a.shape[:-2], np.int32)
    _each(function, [*results, status], a)
    _check(name, status, p.NOT_CONVERGED + " (LAPACK's code {})")


def _set_diagonal(matrices: Array, values: Any) -> None:
    matrices[...] = 0
    (diagonals := matrices.diagonal(0, -2, -1)).setflags(write=True)
    diagonals[...] = values


def _solve_each(solver: Callable[..., Array], result: Array, b: Array, *factors: Array) -> None:
    """`solver(*factors, b)`. If the whole batch shares its factors, its right-hand sides are solved together."""
    batch = b.shape[:-2]
    if batch and all(size == 1 or not step for x in factors for size, step in zip(batch, x.strides)):
        columns = np.moveaxis(b, -2, 0)
        solved = solver(*[x[(0,) * len(batch)] for x in factors], columns.reshape(len(columns), -1))
        result[...] = np.moveaxis(solved.reshape(columns.shape), 0, -2)
    else:
        _each(lambda *system: [solver(*system)], [result], *factors, b)


@_routine
def _cholesky(results: Results, a: Array, *, name: str | None) -> None:
    potrf, (factor, status) = _lapack("potrf", a.dtype), results
    _each(lambda x: potrf(x, lower=True), results, a)
    is_nan = np.isnan(np.diagonal(factor, 0, -2, -1))
    if is_nan.any():  # which OpenBLAS takes for positive
        np.copyto(status, is_nan.argmax(-1) + 1, where=is_nan.any(-1) & (status == 0), casting="unsafe")
    _check(name, status, p.INDEFINITE)


@_routine
def _lu_factor(results: Results, a: Array, *, name: str | None) -> None:
    _each(_lapack("getrf", a.dtype), results, a)
    results[1][...] += 1
    _check(name, results[2], p.SINGULAR)


@_routine
def _row_order(results: Results, pivots: Array, *, rows: int, name: str | None) -> None:
    if name is not None and (pivots.shape[-1] > rows or ((pivots < 1) | (pivots > rows)).any()):
        raise p.bad_pivots(name, rows)
    order = np.tile(np.arange(rows), (results[0].size // rows, 1))
    every = np.arange(len(order))
    for row, others in enumerate(pivots.reshape(len(order), -1).T - 1):
        order[every, row], order[every, others] = order[every, others], order[every, row]
    results[0][...] = order.reshape(results[0].shape)


@_routine
def _solve(results: Results, a: Array, b: Array, factors: Array, pivots: Array, *, is_adjoint: bool) -> None:
    getrs = _lapack("getrs", b.dtype)
    _solve_each(lambda lu, swaps, x: getrs(lu, swaps - 1, x, trans=2 * is_adjoint)[0], results[0], b, factors, pivots)


@_routine
def _solve_triangular(results: Results, a: Array, b: Array, *, is_upper: bool, is_unit: bool, is_whole: bool) -> None:
    trsm = _lapack("trsm", a.dtype)

    def solver(triangle: Array, x: Array) -> Array:
        # A row-major matrix is the column-major one of the transposed system, so none needs rearranging.
        flips_a, flips_x = triangle.strides[1] < triangle.strides[0], x.strides[1] < x.strides[0]
        options = {"side": flips_x, "lower": is_upper == flips_a, "trans_a": flips_a != flips_x, "diag": is_unit}
        solved = trsm(1, triangle.T if flips_a else triangle, x.T if flips_x else x, **options)
        return solved.T if flips_x else solved

    _solve_each(solver, results[0], b, a)


@_routine
def _ldl_factor(results: Results, a: Array, *, is_hermitian: bool, name: str | None) -> None:
    factor = _lapack("hetrf" if is_hermitian and a.dtype.kind == "c" else "sytrf", a.dtype)
    _each(lambda x: factor(x, lower=True, lwork=64 * len(x)), results, a)
    _check(name, results[2], p.SINGULAR)


@_routine
def _ldl_solve(results: Results, factors: Array, b: Array, pivots: Array, *, is_hermitian: bool, name: str) -> None:
    # LAPACK trusts its pivots: each is a row, and negative ones come in pairs.
    n, is_paired = pivots.shape[-1], pivots < 0
    is_inside_pair = np.cumsum(is_paired, -1) % 2 == 1
    is_unpaired = (is_inside_pair & ~is_paired).any() or is_inside_pair[..., -1].any()
    if is_unpaired or ((pivots == 0) | (pivots > n) | (pivots < -n)).any():
        raise IndexOutOfRange(f"{name}: these are not the pivots of ldl_factor for {n} rows")
    solver = _lapack("hetrs" if is_hermitian and b.dtype.kind == "c" else "sytrs", b.dtype)
    _solve_each(lambda ld, swaps, x: solver(ld, swaps, x, lower=True)[0], results[0], b, factors, pivots)


def _narrow_qr(x: Array) -> tuple[Array, Array]:
    k, room = min(x.shape), 64 * x.shape[1]
    packed, scales, *_ = _lapack("geqrf", x.dtype)(x, lwork=room)
    top = packed[:k].copy()
    return _lapack("orgqr", x.dtype)(packed[:, :k], scales, lwork=room, overwrite_a=True)[0], top


def _blocked_qr(width: int, x: Array) -> tuple[Array, Array]:
    """This pair is recursive within a block, where geqrf and orgqr take one column at a time."""
    geqrt, gemqrt, k = _lapack("geqrt", x.dtype), _lapack("gemqrt", x.dtype), min(x.shape)
    stretch = _REFLECTORS_PER_BLOCK * max(k // (4 * _REFLECTORS_PER_BLOCK), 1)
    packed, blocks, _ = geqrt(min(k, _REFLECTORS_PER_BLOCK), x)
    q = np.eye(len(x), width, dtype=x.dtype, order="F")
    for first in reversed(range(0, k, stretch)):  # backwards, each stretch meets only a corner that is not zero
        part = slice(first, min(first + stretch, k))
        reflectors, corner = packed[first:, part], q[first:, first:]
        corner[...] = gemqrt(reflectors, blocks[: reflectors.shape[1], part], corner, overwrite_c=True)[0]
    return q, packed[:width]


@_routine
def _qr(results: Results, a: Array, *, is_complete: bool) -> None:
    k, width = min(a.shape[-2:]), results[0].shape[-1]
    _each(_narrow_qr if k == width <= _FEW_REFLECTORS else partial(_blocked_qr, width), results, a)
    np.copyto(results[1], 0, where=np.arange(width)[:, None] > np.arange(a.shape[-1]))
    if not k:
        _set_diagonal(results[0], 1)


@_routine
def _householder(results: Results, a: Array) -> None:
    geqrf = _lapack("geqrf", a.dtype)
    _each(lambda x: geqrf(x, lwork=64 * x.shape[1]), results, a)


def _triangle(a: Array, is_upper: bool) -> Array:
    """The other triangle may hold anything, NaN too."""
    return a if _is_finite(a) else np.triu(a) if is_upper else np.tril(a)


@_routine
def _eigh(results: Results, a: Array, *, is_upper: bool, name: str) -> None:
    syevd = _lapack("syevd", a.dtype)
    _iterated(name, lambda x: syevd(x, lower=not is_upper), results[:2], _triangle(a, is_upper))
    _set_diagonal(results[2], results[0])


@_routine
def _eigvalsh(results: Results, a: Array, *, is_upper: bool, name: str) -> None:
    syevd, room = _lapack("syevd", a.dtype), 66 * a.shape[-1] + 1
    _iterated(
        name, lambda x: syevd(x, compute_v=False, lower=not is_upper, lwork=room)[::2], results, _triangle(a, is_upper)
    )


@lru_cache(256)
def _workspace(name: str, dtype: np.dtype[Any], *arguments: int) -> int:
    """The size that a routine asks for. It comes as a float, which in single precision may be rounded down."""
    return int(_lapack(f"{name}_lwork", dtype)(*arguments)[0].real * (1 + 2**-20)) + 1


def _general_eigenproblem(x: Array, has_vectors: bool) -> list[Any]:
    room = _workspace("geev", x.dtype, len(x), False, has_vectors)
    *parts, _, vectors, status = _lapack("geev", x.dtype)(x, compute_vl=False, compute_vr=has_vectors, lwork=room)
    values = parts[0] if len(parts) == 1 else parts[0] + 1j * parts[1]
    if has_vectors and len(parts) == 2:  # a conjugate pair's two columns hold its real and imaginary parts
        firsts, packed, vectors = np.flatnonzero(parts[1][:-1] > 0), vectors, vectors.astype(values.dtype)
        vectors[:, firsts] += 1j * packed[:, firsts + 1]
        vectors[:, firsts + 1] = vectors[:, firsts].conj()
    return [values, vectors, status] if has_vectors else [values, status]


@_routine
def _eig(results: Results, a: Array, *, name: str) -> None:
    _iterated(name, lambda x: _general_eigenproblem(x, True), results, a)


@_routine
def _eigvals(results: Results, a: Array, *, name: str) -> None:
    _iterated(name, lambda x: _general_eigenproblem(x, False), results, a)


def _singular(x: Array, has_vectors: bool, is_full: bool) -> Sequence[Any]:
    """Divide and conquer is the fastest, but on rare matrices only QR iteration converges."""
    for driver in ("gesdd", "gesvd"):
        room = _workspace(driver, x.dtype, *x.shape, has_vectors, is_full)
        found = _lapack(driver, x.dtype)(x, compute_uv=has_vectors, full_matrices=is_full, lwork=room)
        if not found[-1]:
            break
    return found


@_routine
def _svd(results: Results, a: Array, *, is_full: bool, name: str) -> None:
    _iterated(name, lambda x: _singular(x, True, is_full), results[:3], a)
    _set_diagonal(results[3], results[1])
    if not a.size:
        _set_diagonal(results[0], 1)
        _set_diagonal(results[2], 1)


@_routine
def _svdvals(results: Results, a: Array, *, name: str) -> None:
    _iterated(name, lambda x: _singular(x, False, False)[1::2], results, a)


_BATCHED: dict[object, Callable[..., Sequence[Array]]] = {
    p.eigh: lambda a, is_upper: np.linalg.eigh(a, "U" if is_upper else "L"),
    p.eigvalsh: lambda a, is_upper: [np.linalg.eigvalsh(a, "U" if is_upper else "L")],
    p.svd: lambda a, is_full: np.linalg.svd(a, is_full),
    p.svdvals: lambda a: [np.linalg.svd(a, compute_uv=False)],
}


def _by_slabs(
    batched: Callable[..., Sequence[Array]],
    routine: Routine,
    step: int,
    threads: int,
    results: Results,
    a: Array,
    **params: Any,
) -> None:
    """Threads share a batch through NumPy's LAPACK, since SciPy's holds the GIL. The `routine` explains a failure."""
    options, axis = {key: x for key, x in params.items() if key != "name"}, int(np.argmax(a.shape[:-2]))

    def fill(start: int) -> None:
        slab = (*[slice(None)] * axis, slice(start, start + step))
        for result, value in zip(results, batched(a[slab], **options)):
            result[slab] = value

    if not a.size or not _is_finite(a):
        return routine(results, a, **params)
    try:
        pool.for_each(fill, range(0, a.shape[axis], step), threads)
    except np.linalg.LinAlgError:
        return routine(results, a, **params)
    if len(results) > 1:
        _set_diagonal(results[-1], results[len(results) - 3])


@_routine
def _svd_leading(results: Results, a: Array, u: Array, s: Array, vh: Array, *, rank: int) -> None:
    _copies(results[:3], u[..., :rank], s[..., :rank], vh[..., :rank, :])
    _set_diagonal(results[3], results[1])


@_routine
def _sylvester(results: Results, c: Array, weights: Array, *_: Array) -> None:
    np.multiply(c, weights, out=results[0])


def _exponential(a: Array) -> Array:
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    return np.where(is_finite, scipy.linalg.expm(np.where(is_finite, a, 0)), np.nan)


@_routine
def _matrix_exp(results: Results, a: Array) -> None:
    results[0][...] = _exponential(a)


@_routine
def _matrix_exp_slope(results: Results, a: Array, direction: Array) -> None:
    # The corner of a block matrix's exponential. A long direction would add squarings, and with them error.
    size, n = np.abs(direction).max((-2, -1), keepdims=True), a.shape[-1]
    unit = direction / np.where(size == 0, 1, size)
    results[0][...] = _exponential(np.block([[a, unit], [np.zeros_like(a), a]]))[..., :n, n:] * size


def _copies(results: Results, *operands: Array) -> None:
    for result, operand in zip(results, operands):
        result[...] = operand


_ROUTINES |= {p.merged_pairs: merged_pairs, p.without_slopes: without_slopes}
_ROUTINES |= dict.fromkeys((p.determinant, p.cofactors, p.log_determinant, p.pseudo_inverse), _copies)
