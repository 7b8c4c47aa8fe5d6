"""Running totals along a dimension: `cumsum`, `cumprod`, `logcumsumexp`, `cummax` and `cummin`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.primitive import Primitive
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous, converted, widened
from lamina.ops.array.gathering import gather, with_a_dim
from lamina.ops.array.joining import stack
from lamina.ops.chunking import by_rows, cuts_along, in_blocks
from lamina.ops.elementwise.floating_point import logaddexp
from lamina.ops.reductions.basic import ValuesAndIndices
from lamina.ops.registry import op


def scanned(combine: Callable[..., Tensor], dim: int, values: Tensor, *keys: Tensor) -> Tensor:
    """The running totals along `dim`, by `combine(earlier, *its_keys, later, *its_keys)`, in linear time and memory.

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


def _running(combine: str, input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    dim = layout.wrap_dim(f"cum{combine}", dim, input.ndim)
    input = converted(input, dtype or (input.dtype if input.dtype.is_differentiable else dtypes.int64))
    return p.scan(input, dim=dim, combine=combine) if input.ndim else input.clone()


@op(inplace=True)
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along `dim`."""
    return _running("sum", input, dim, dtype)


@op(inplace=True)
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along `dim`."""
    return _running("prod", input, dim, dtype)


@op
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))`, without overflow."""
    dtypes.require("logcumsumexp", input.dtype, (dtypes.FLOATING, dtypes.COMPLEX))
    dim = layout.wrap_dim("logcumsumexp", dim, input.ndim)
    if not input.ndim or input.shape[dim] < 2:
        return input.clone()
    if input.dtype.is_complex:  # the order of the sums picks each logarithm's branch, so they go from left to right
        first, *others = input.unbind(dim)
        sums = [first]
        for term in others:
            sums.append(logaddexp(sums[-1], term))
        return stack(sums, dim)
    # No one shift suits every prefix, so the terms are added in pairs.
    totals, cuts = widened(input), cuts_along(range(input.ndim), dim)
    totals = in_blocks("logcumsumexp", partial(scanned, logaddexp, dim), [totals], cuts, 4 * totals.nbytes)
    return converted(totals, input.dtype).contiguous()


def places_along(rows: Tensor) -> Tensor:
    return p.positions(shape=rows._spec.shape[-1:], device=rows.device)


def last_marked(marks: Tensor) -> Tensor:
    """For each place in the last dimension, the latest one up to it that is marked."""
    return scanned(p.maximum, marks.ndim - 1, p.where(marks, places_along(marks), 0))


def _records(name: str, extreme: Primitive, input: Tensor, dim: int) -> ValuesAndIndices:
    dtypes.require(name, input.dtype, (dtypes.BOOLEAN, dtypes.INTEGER, dtypes.FLOATING))
    dim = layout.wrap_dim(name, dim, input.ndim)
    rows = with_a_dim(input.detach()).movedim(dim, -1)
    indices = by_rows(name, lambda x: last_marked((x == scanned(extreme, x.ndim - 1, x)) | (x != x)), rows, 16)
    indices = contiguous(indices.movedim(-1, dim)).reshape(input.shape)
    return ValuesAndIndices(gather(input, dim, indices), indices)


@op
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The largest element so far along `dim`, or NaN after one, and the last index that holds it."""
    return _records("cummax", p.maximum, input, dim)


@op
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The smallest element so far along `dim`, or NaN after one, and the last index that holds it."""
    return _records("cummin", p.minimum, input, dim)
