"""QR by Householder's reflections, with LAPACK's choice of signs."""

from __future__ import annotations

from functools import reduce

from lamina.core.dtypes import dtype as DType
from lamina.devices.cpu.small_linalg.entries import Entry, Matrix, Sum
from lamina.devices.cpu.small_linalg.groups import Groups
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel
from lamina.kernel.values import Value


def _reflect(k: Builder, packed: Matrix, step: Value, scale: Entry, x: Matrix, first_column: Value) -> None:
    """`x -= scale * v @ v.mH @ x`, where `v` is a one and what lies under it in column `step` of `packed`."""
    for j in k.loop(first_column, x.columns):
        product = Sum(x[step, j])
        for i in k.loop(step + 1, x.rows):
            product.add(packed[i, step].conj() * x[i, j])
        amount = scale * product.get()
        x[step, j] -= amount
        for i in k.loop(step + 1, x.rows):
            x[i, j] -= packed[i, step] * amount


def triangulate(k: Builder, a: Matrix, scales: Matrix, q: Matrix) -> None:
    """Leave R in the upper triangle of `a`, and the first columns of Q in `q`. The first row of `scales` is lost."""
    steps = k.min(a.rows, a.columns)
    for step in k.loop(steps):
        length, unit = a.measure_column(step, step)
        head = a[step, step] * (1 / unit)
        stray = k.var(reduce(Value.__add__, map(abs, head.parts[1:]), a.real(0)))
        for i in k.loop(step + 1, a.rows):
            stray += a[i, step].size()
        moves = stray != 0
        image = a.entry(k.select(moves, -k.copysign(length, head.real), head.real))
        scales[0, step] = scale = ((image - head) / image.real).where(moves, 0)
        a[step, step], divisor = image * unit, (head - image).where(moves, 1)
        for i in k.loop(step + 1, a.rows):
            a[i, step] = a[i, step] * (1 / unit) / divisor
        _reflect(k, a, step, scale.conj(), a, step + 1)
    q.set_identity()
    for done in k.loop(steps):
        step = steps - 1 - done
        _reflect(k, a, step, scales[0, step], q, step)


@kernel
def small_qr(k: Builder, dtype: DType) -> None:
    groups = Groups(k, dtype, dtype, dtype)
    a, q, r = groups.matrices
    for _ in groups:
        triangulate(k, a, r, q)
        for i, j in r:
            r[i, j] = a[i, j].where(r.real(j - i) >= 0, 0)
