"""Sorting: `sort`, `argsort` and `topk`."""

from __future__ import annotations

import math

from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous
from lamina.ops.array.gathering import gather
from lamina.ops.array.joining import cat
from lamina.ops.chunking import by_rows
from lamina.ops.reductions.basic import ValuesAndIndices
from lamina.ops.registry import op

# `topk` sorts only a part of each row if it keeps one element in this many at most, of a tensor at least this large.
_SPARSE, _WORTH_SIFTING = 32, 4096


def _in_memory_order(input: Tensor, dim: int) -> tuple[Tensor, int, Shape | None]:
    """The tensor with its dimensions as they lie in memory, the place of `dim` there, and any way back."""
    spec, dim = input._spec, layout.wrap_dim("sort", dim, input.ndim)
    if len(spec.strides) != input.ndim or spec.is_contiguous:
        return input, dim, None
    order = layout.memory_order(input.ndim, [spec.strides])
    return input.permute(order), order.index(dim), layout.inverse_permutation(order)


@op
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal elements always keep their order, and NaN is the largest."""
    input, dim, back = _in_memory_order(input, dim)
    indices = p.argsort(input, dim=dim, descending=bool(descending)) if input.ndim else argsort(input[None])[0]
    return indices.permute(back) if back else indices


@op
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> ValuesAndIndices:
    """The elements in order along `dim`, and where each came from."""
    input, dim, back = _in_memory_order(input, dim)
    indices = argsort(input, dim, descending)
    return ValuesAndIndices(*[x.permute(back) if back else x for x in (gather(input, dim, indices), indices)])


@op
def msort(input: Tensor) -> Tensor:
    """The elements in order along the first dimension."""
    return sort(input, 0).values


def _contenders(rows: Tensor, k: int, largest: bool) -> Tensor:
    """The rising indices of a part of each row that holds its top `k`: the `k` best of its blocks, and what is over."""
    length, device = rows.shape[-1], rows.device
    size = math.isqrt(length // k)
    blocks = rows[..., : length - length % size].unflatten(-1, (-1, size))
    if largest or not rows.is_floating_point():
        best = blocks.amax(-1) if largest else blocks.amin(-1)
    else:  # NaN comes last in order, so it is a block's best only if there is nothing else
        is_nan = blocks != blocks
        best = p.where(is_nan.all(-1), math.nan, p.where(is_nan, math.inf, blocks).amin(-1))
    chosen = sort(argsort(best, -1, largest)[..., :k]).values
    inside = (chosen[..., None] * size + p.positions(shape=(size,), device=device)).flatten(-2)
    over = p.positions(shape=(length % size,), device=device) + (length - length % size)
    return cat([inside, over.expand(*rows.shape[:-1], -1)], -1)


def _top(rows: Tensor, k: int, largest: bool) -> Tensor:
    if not k or rows.shape[-1] < _SPARSE * k:
        return by_rows("topk", lambda block: argsort(block, -1, largest)[..., :k], rows, 8)
    contenders = _contenders(rows, k, largest)
    return gather(contenders, -1, argsort(gather(rows, -1, contenders), -1, largest)[..., :k])


@op
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, in order, and where each came from."""
    k, length = layout.as_size(k), input.size(dim) if input.ndim else 1
    if not 0 <= k <= length:
        raise ShapeError(f"topk: cannot take {k} elements along dimension {dim} of shape {input._spec.shape}")
    if input.numel() < _WORTH_SIFTING:
        indices = argsort(input, dim, largest)
        indices = indices.narrow(dim, 0, k) if input.ndim else indices
    else:
        indices = _top(input.detach().movedim(dim, -1), k, largest).movedim(-1, dim)
    indices = contiguous(indices)
    return ValuesAndIndices(gather(input, dim, indices), indices)
