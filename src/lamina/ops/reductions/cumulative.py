"""Running totals of any associative function, in time and memory that are linear in their length."""

from __future__ import annotations

from collections.abc import Callable

from lamina.core import primitives as p
from lamina.core.tensor import Tensor


def scanned(combine: Callable[..., Tensor], dim: int, values: Tensor, *keys: Tensor) -> Tensor:
    """The running totals along `dim`, by `combine(earlier, *its_keys, later, *its_keys)`.

    A total has the keys of its last element. Neighbours are combined, and the totals of those pairs are the results at
    odd places. Each result at an even place is one step on from there.
    """
    if (length := values.shape[dim]) < 2:
        return values
    before = (slice(None),) * dim
    firsts, seconds, thirds = (
        [x[(*before, slice(start, stop, 2))] for x in (values, *keys)]
        for start, stop in ((0, length - 1), (1, length), (2, length))
    )
    odd = scanned(combine, dim, combine(*firsts, *seconds), *seconds[1:])
    earlier = [x.narrow(dim, 0, (length - 1) // 2) for x in (odd, *seconds[1:])]
    even = p.concatenate(values.narrow(dim, 0, 1), combine(*earlier, *thirds), dim=dim)
    if length % 2 == 0:
        return p.stack(even, odd, dim=dim + 1).flatten(dim, dim + 1)
    even, last = p.split(even, sizes=(length // 2, 1), dim=dim)
    return p.concatenate(p.stack(even, odd, dim=dim + 1).flatten(dim, dim + 1), last, dim=dim)
