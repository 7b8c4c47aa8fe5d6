"""The matrix exponential and its slope, by Taylor's series on a matrix that is halved, and then by squaring."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lamina.core.dtypes import dtype as DType
from lamina.devices.cpu.small_linalg.entries import Matrix
from lamina.devices.cpu.small_linalg.groups import Groups
from lamina.devices.cpu.small_linalg.matmul import multiply
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel

# For a norm of one, the next term is below a rounding.
_TERMS = {ir.f32: 11, ir.f64: 19}


def _multiply_with_slopes(
    k: Builder, left: Sequence[Matrix], right: Sequence[Matrix], results: Sequence[Matrix]
) -> None:
    """Each list is a matrix, and perhaps its slope, which follows the product rule."""
    for order, result in enumerate(results):
        multiply(k, left[: order + 1], right[order::-1], result)


@kernel
def small_matrix_exp(k: Builder, dtype: DType, has_slope: bool) -> None:
    """It takes a matrix and perhaps a direction, and gives the last of the exponential and its slope."""
    count = 1 + has_slope
    groups = Groups(k, *[dtype] * (count + 1), read=count)
    *given, result = groups.matrices
    a, terms = given[0], _TERMS[result.start.type]
    series, products = [*[groups.spare(a) for _ in given[1:]], result], [groups.spare(a) for _ in given]
    for _ in groups:
        norm, step = k.var(a.real(0)), k.var(a.real(1))
        for i in k.loop(a.rows):
            row = k.var(a.real(0))
            for j in k.loop(a.columns):
                row += a[i, j].size()
            norm.set(k.select(row == row, k.max(row, norm), math.inf))
        with k.forever():
            is_long = (norm < math.inf) & (norm * step > 1)
            k.break_if(~k.any(is_long))
            step.set(k.select(is_long, step * 0.5, step))
        for order, (x, total) in enumerate(zip(given, series)):
            for i, j in x:
                x[i, j] *= k.select(norm < math.inf, step, math.nan)
                total[i, j] = 0 if order else i == j
        for done in k.loop(terms):
            _multiply_with_slopes(k, given, series, products)
            weight = 1 / a.real(terms - done)
            for order, (product, total) in enumerate(zip(products, series)):
                for i, j in total:
                    total[i, j] = product[i, j] * weight + a.entry(0 if order else i == j)
        with k.forever():
            k.break_if(~k.any(step < 1))
            _multiply_with_slopes(k, series, series, products)
            for product, total in zip(products, series):
                for index in total:
                    total[index] = product[index].where(step < 1, total[index])
            step.set(k.min(step * 2, 1))
