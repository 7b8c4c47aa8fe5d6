"""Cholesky and LU factorizations, and substitution."""

from __future__ import annotations

from lamina.core.dtypes import dtype as DType
from lamina.core.dtypes import int32
from lamina.devices.cpu.small_linalg.entries import Matrix, Sum
from lamina.devices.cpu.small_linalg.groups import Groups
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Value


def _note(k: Builder, status: Matrix, has_failed: Value, step: Value) -> None:
    """Keep the first step, from 1, that failed."""
    known = status[0, 0].real
    status[0, 0] = k.select(has_failed & (known == 0), status.real(step + 1), known)


@kernel
def small_cholesky(k: Builder, dtype: DType) -> None:
    groups = Groups(k, dtype, dtype, int32)
    a, lower, status = groups.matrices
    for _ in groups:
        status[0, 0] = 0
        for j in k.loop(a.rows):
            square = k.var(a[j, j].real)
            for step in k.loop(j):
                square -= lower[j, step].square()
                lower[step, j] = 0
            _note(k, status, ~(square > 0), j)
            lower[j, j] = root = k.select(square > 0, k.sqrt(square), square)
            for i in k.loop(j + 1, a.rows):
                known = Sum(a.entry(0))
                for step in k.loop(j):
                    known.add(lower[i, step] * lower[j, step].conj())
                lower[i, j] = ((a[i, j] - known.get()) / root).where(status[0, 0].real == 0, 0)


def _swap_with_pivot(k: Builder, x: Matrix, row: Value, pivots: Matrix) -> None:
    """Each lane has its own pivot, so every row below is offered to all of them."""
    for other in k.loop(row + 1, x.rows):
        is_chosen = pivots[0, row].real == x.real(other + 1)
        with k.when(k.any(is_chosen)):
            x.swap_rows(row, other, is_chosen)


@kernel
def small_lu(k: Builder, dtype: DType) -> None:
    groups = Groups(k, dtype, dtype, int32, int32)
    a, lu, pivots, status = groups.matrices
    for _ in groups:
        status[0, 0] = 0
        for index in a:
            lu[index] = a[index]
        for step in k.loop(pivots.columns):
            largest, row = k.var(lu[step, step].size()), k.var(lu.real(step))
            for i in k.loop(step + 1, lu.rows):
                size = lu[i, step].size()
                row.set(k.select(size > largest, lu.real(i), row))
                largest.set(k.max(size, largest))
            pivots[0, step] = row + 1
            _swap_with_pivot(k, lu, step, pivots)
            _note(k, status, largest == 0, step)
            pivot = lu[step, step].where(largest != 0, 1)
            for i in k.loop(step + 1, lu.rows):
                lu[i, step] = multiple = lu[i, step] / pivot
                for j in k.loop(step + 1, lu.columns):
                    lu[i, j] -= multiple * lu[step, j]


def _substitute(k: Builder, a: Matrix, b: Matrix, x: Matrix, *, is_upper: bool, is_unit: bool) -> None:
    """`x = inv(a) @ b`, where `x` may be `b`."""
    for step in k.loop(a.rows):
        i = a.rows - 1 - step if is_upper else step
        for j in k.loop(b.columns):
            known = Sum(a.entry(0))
            for solved in k.loop(i + 1, a.rows) if is_upper else k.loop(i):
                known.add(a[i, solved] * x[solved, j])
            rest = b[i, j] - known.get()
            x[i, j] = rest if is_unit else rest / a[i, i]


@kernel
def small_solve_triangular(k: Builder, dtype: DType, is_upper: bool, is_unit: bool) -> None:
    groups = Groups(k, dtype, dtype, dtype, read=2)
    a, b, x = groups.matrices
    for _ in groups:
        _substitute(k, a, b, x, is_upper=is_upper, is_unit=is_unit)


@kernel
def small_solve(k: Builder, dtype: DType, is_adjoint: bool) -> None:
    groups = Groups(k, dtype, int32, dtype, dtype, read=3)
    lu, pivots, b, x = groups.matrices
    triangles = lu.H if is_adjoint else lu
    for _ in groups:
        if not is_adjoint:
            for row in k.loop(lu.rows):
                _swap_with_pivot(k, b, row, pivots)
        _substitute(k, triangles, b, x, is_upper=False, is_unit=not is_adjoint)
        _substitute(k, triangles, x, x, is_upper=True, is_unit=is_adjoint)
        if is_adjoint:
            for step in k.loop(lu.rows):
                _swap_with_pivot(k, x, lu.rows - 1 - step, pivots)
