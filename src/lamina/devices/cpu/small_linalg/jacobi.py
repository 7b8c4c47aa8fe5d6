"""Hermitian eigenproblems and singular values, by Jacobi's rotations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from lamina.core.dtypes import dtype as DType
from lamina.core.dtypes import int32, real_of
from lamina.devices.cpu.small_linalg.entries import Entry, Matrix, Sum, binade
from lamina.devices.cpu.small_linalg.groups import Groups
from lamina.devices.cpu.small_linalg.householder import triangulate
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.math.floats import format_of
from lamina.kernel.values import Value

NOT_FINITE, NOT_CONVERGED = 1, 2

# Convergence is quadratic, and takes under ten sweeps.
_MOST_SWEEPS = 60


def _normalize(k: Builder, a: Matrix, status: Matrix) -> Value:
    """Scale each matrix to entries of order one, and give the factor. One that is not finite fails, and is zeroed."""
    largest = k.var(a.real(0))
    for index in a:
        sizes = [k.select(part == part, abs(part), math.inf) for part in a[index].parts]
        largest.set(reduce(k.max, sizes, largest.get()))
    is_finite, scale = largest < math.inf, binade(largest.get())
    status[0, 0] = k.select(is_finite, a.real(0), NOT_FINITE)
    for index in a:
        a[index] = (a[index] * (1 / scale)).where(is_finite, 0)
    return scale


class _Rotation(NamedTuple):
    cosine: Value
    sine: Entry
    # What moves from the first diagonal entry to the second.
    shift: Value
    is_needed: Value

    @staticmethod
    def diagonalizing(first: Value, second: Value, coupling: Entry, is_needed: Value) -> _Rotation:
        """The smaller of the rotations that clear `coupling` from a Hermitian matrix of order two."""
        k, size = first.k, abs(coupling)
        cotangent = (second - first) / (size + size)  # of twice the angle
        tangent = k.copysign(1 / (abs(cotangent) + k.sqrt(k.fma(cotangent, cotangent, 1))), cotangent)
        cosine = 1 / k.sqrt(k.fma(tangent, tangent, 1))
        return _Rotation(
            cosine, coupling / size * (tangent * cosine), k.select(is_needed, tangent * size, 0), is_needed
        )

    def turn_columns(self, x: Matrix, p: Value, q: Value) -> None:
        for i in p.k.loop(x.rows):
            a, b = x[i, p], x[i, q]
            x[i, p] = (a * self.cosine - b * self.sine.conj()).where(self.is_needed, a)
            x[i, q] = (b * self.cosine + a * self.sine).where(self.is_needed, b)


class _Sweeps:
    """A loop over every pair of columns, again and again until a sweep has turned none."""

    def __init__(self, k: Builder, columns: Value, status: Matrix) -> None:
        self._k, self._columns, self._status = k, columns, status
        self._has_turned = k.var(status.real(0))

    def note(self, turns: Value) -> Value:
        """Whether any lane turns."""
        self._has_turned.set(self._k.select(turns, 1, self._has_turned))
        return self._k.any(turns)

    def __iter__(self) -> Iterator[tuple[Value, Value]]:
        k = self._k
        for _ in k.loop(_MOST_SWEEPS):
            self._has_turned.set(0)
            for p in k.loop(self._columns):
                for q in k.loop(p + 1, self._columns):
                    yield p, q
            k.break_if(~k.any(self._has_turned != 0))
        self._status[0, 0] = k.select(self._has_turned != 0, NOT_CONVERGED, self._status[0, 0].real)


def _sort(k: Builder, values: Matrix, vectors: Sequence[Matrix], *, is_descending: bool) -> None:
    for p in k.loop(values.columns):
        for q in k.loop(p + 1, values.columns):
            first, second = values[0, p].real, values[0, q].real
            swaps = first < second if is_descending else second < first
            with k.when(k.any(swaps)):
                for x in (values, *vectors):
                    x.T.swap_rows(p, q, swaps)


def _restore(k: Builder, values: Matrix, scale: Value, cores: Sequence[Matrix]) -> None:
    """Undo `_normalize`, and put the values on the diagonal of the core, if there is one."""
    for index in values:
        values[index] *= scale
    for core in cores:
        for i, j in core:
            core[i, j] = k.select(i == j, values[0, j].real, 0)


@kernel
def small_eigh(k: Builder, dtype: DType, is_upper: bool, has_vectors: bool) -> None:
    groups = Groups(k, dtype, int32, real_of(dtype), *[dtype] * (2 * has_vectors))
    a, status, values, *others = groups.matrices
    vectors, cores, epsilon = others[:1], others[1:], format_of(a.real(0)).epsilon
    for _ in groups:
        given = a.H if is_upper else a
        for i in k.loop(a.rows):
            given[i, i] = given[i, i].real
            for j in k.loop(i):
                given[j, i] = given[i, j].conj()
        scale = _normalize(k, a, status)
        for x in vectors:
            x.set_identity()
        for p, q in (sweeps := _Sweeps(k, a.columns, status)):
            first, second, coupling = a[p, p].real, a[q, q].real, a[p, q]
            turns = coupling.square() > epsilon**2 / 4 * k.max(abs(first * second), epsilon**2)
            with k.when(sweeps.note(turns)):
                rotation = _Rotation.diagonalizing(first, second, coupling, turns)
                for x in (a, *vectors):
                    rotation.turn_columns(x, p, q)
                for i in k.loop(a.rows):
                    a[p, i], a[q, i] = a[i, p].conj(), a[i, q].conj()
                a[p, p], a[q, q] = first - rotation.shift, second + rotation.shift
                a[p, q] = a.H[p, q] = coupling.where(~turns, 0)
        for j in k.loop(a.columns):
            values[0, j] = a[j, j].real
        _sort(k, values, vectors, is_descending=False)
        _restore(k, values, scale, cores)


@kernel
def small_svd(k: Builder, dtype: DType, has_vectors: bool) -> None:
    """For matrices that are not wide. Rotations from the right make the columns orthogonal, and their lengths are S.

    U is then the Q of those columns, which is orthonormal also where they vanish, and can be complete.
    """
    groups = Groups(k, dtype, int32, real_of(dtype), *[dtype] * (3 * has_vectors))
    a, status, values, *others = groups.matrices
    turned, epsilon = [a, *[vh.H for vh in others[1:2]]], format_of(a.real(0)).epsilon
    for _ in groups:
        scale = _normalize(k, a, status)
        for v in turned[1:]:
            v.set_identity()
        for p, q in (sweeps := _Sweeps(k, a.columns, status)):
            first, second, product = k.var(a.real(0)), k.var(a.real(0)), Sum(a.entry(0))
            for i in k.loop(a.rows):
                first += a[i, p].square()
                second += a[i, q].square()
                product.add(a[i, p].conj() * a[i, q])
            rounding = k.sqrt(a.real(a.rows) * first) * k.sqrt(second) * epsilon
            turns = (abs(product.get()) > rounding) & (k.min(first, second) > epsilon**3)
            with k.when(sweeps.note(turns)):
                rotation = _Rotation.diagonalizing(first, second, product.get(), turns)
                for x in turned:
                    rotation.turn_columns(x, p, q)
        for j in k.loop(a.columns):
            length, unit = a.measure_column(j)
            values[0, j] = length * unit
        _sort(k, values, turned if has_vectors else [], is_descending=True)
        if has_vectors:
            u, _, core = others
            triangulate(k, a, core, u)
            for j in k.loop(a.columns):
                sign = k.copysign(a.real(1), a[j, j].real)
                for i in k.loop(u.rows):
                    u[i, j] *= sign
        _restore(k, values, scale, others[2:])
