"""Products of matrices too small to fill one tile of the contraction engine."""

from __future__ import annotations

from collections.abc import Sequence

from lamina.core.dtypes import dtype as DType
from lamina.devices.cpu.small_linalg.entries import Matrix, Sum
from lamina.devices.cpu.small_linalg.groups import Groups
from lamina.kernel.builder import Builder
from lamina.kernel.jit import kernel


def multiply(k: Builder, lefts: Sequence[Matrix], rights: Sequence[Matrix], result: Matrix) -> None:
    """The sum of the products of the pairs."""
    for i, j in result:
        total = Sum(result.entry(0))
        for n in k.loop(lefts[0].columns):
            for left, right in zip(lefts, rights, strict=True):
                total.add(left[i, n] * right[n, j])
        result[i, j] = total.get()


@kernel
def small_product(k: Builder, dtype: DType) -> None:
    groups = Groups(k, dtype, dtype, dtype, read=2)
    a, b, c = groups.matrices
    for _ in groups:
        multiply(k, [a], [b], c)
