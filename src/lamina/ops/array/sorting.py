"""Sorting: `sort`, `argsort` and `topk`."""

from __future__ import annotations

from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor
from lamina.ops.array.gathering import gather
from lamina.ops.reductions.basic import ValuesAndIndices
from lamina.ops.registry import op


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


@op
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, in order, and where each came from."""
    k, length = layout.as_size(k), input.size(dim) if input.ndim else 1
    if not 0 <= k <= length:
        raise ShapeError(f"topk: cannot take {k} elements along dimension {dim} of shape {input._spec.shape}")
    dim = layout.wrap_dim("topk", dim, input.ndim)
    indices = p.argsort(input, dim=dim, descending=bool(largest), count=k) if input.ndim else argsort(input)
    return ValuesAndIndices(gather(input, dim, indices), indices)
