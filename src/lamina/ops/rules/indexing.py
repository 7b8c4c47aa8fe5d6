"""The rules of gathering, scattering and sorting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.core import primitives as p
from lamina.core.primitive import Primitive
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.array.gathering import take_along
from lamina.ops.array.scattering import index_counts, put_along
from lamina.ops.rules.batching import (
    Marks,
    aligned,
    aligned_together,
    all_batched,
    along_dim,
    batching,
    one_by_one,
    shifted,
)
from lamina.ops.rules.define import jvp_rule, linear
from lamina.transforms.func.vmap import moved


def _untake(cotangent: Tensor, source: Tensor, *indices: Tensor, **params: Any) -> Tensor:
    return p.put(zeros(source._spec), cotangent, *indices, adds=True, **params)


def _unput_base(cotangent: Tensor, base: Tensor, values: Tensor, *indices: Tensor, adds: bool, **params: Any) -> Tensor:
    return (
        cotangent
        if adds
        else p.put(cotangent, zeros(Spec(base.dtype, base.device, ())), *indices, adds=False, **params)
    )


linear(p.take, _untake)
linear(p.put, _unput_base, lambda ct, base, values, *indices, adds, **params: p.take(ct, *indices, **params))


def _products_jvp(input: Tensor, index: Tensor, src: Tensor, dots: Any, dim: int, with_self: bool, name: str) -> Tensor:
    """As for `prod`: each factor's slope is the product of the others, and zeros are left out of the division."""
    input_dot, _, src_dot = dots
    is_kept = index_counts(name, input, dim, index) == 0
    own = input if with_self else p.where(is_kept, input, 1)
    nonzero, zero, count = zip(
        *[(p.where(x == 0, 1, x), p.where(x == 0, x, 0), p.where(x == 0, 1, 0)) for x in (own, src)]
    )
    product = p.scatter_reduce(nonzero[0], index, nonzero[1], dim=dim, combine="prod", with_self=True, name=name)
    totals = [product, *[put_along(name, pair[0], dim, index, pair[1], True) for pair in (zero, count)]]

    def slope(which: int, product: Tensor, all_zeros: Tensor, zeros_count: Tensor) -> Tensor:
        others = zeros_count - count[which]
        return product / nonzero[which] * p.where(others == 0, 1, p.where(others == 1, all_zeros - zero[which], 0))

    total = zeros(input._spec)
    if input_dot is not None:
        total = (input_dot if with_self else p.where(is_kept, input_dot, 0)) * slope(0, *totals)
    if src_dot is None:
        return total
    return put_along(
        name, total, dim, index, src_dot * slope(1, *[take_along(name, x, dim, index) for x in totals]), True
    )


@jvp_rule(p.scatter_reduce)
def _(y: Tensor, input: Tensor, index: Tensor, src: Tensor, *dots: Any, combine: str, **params: Any) -> Tensor:
    if combine == "prod":
        return _products_jvp(input, index, src, dots, **params)
    return _extremes_jvp(y, input, index, src, dots, **params)


def _extremes_jvp(
    y: Tensor, input: Tensor, index: Tensor, src: Tensor, dots: Any, dim: int, with_self: bool, name: str
) -> Tensor:
    """Ties share equally. As in PyTorch, an equal element of `input` takes a share even if it was left out."""
    input_dot, _, src_dot = dots
    input_wins, src_wins = input == y, src == take_along(name, y, dim, index)
    ties = put_along(name, converted(input_wins, y.dtype), dim, index, converted(src_wins, y.dtype), True)
    if not with_self:
        input_wins = index_counts(name, input, dim, index) == 0
    total = zeros(y._spec) if input_dot is None else p.where(input_wins, input_dot, 0)
    if src_dot is not None:
        total = put_along(name, total, dim, index, p.where(src_wins, src_dot, 0), True)
    return total / ties


def _with_own_item(indices: Sequence[Tensor], is_batched: Marks) -> list[Tensor]:
    """The indices, after one that sends each item of the batch to its own item of the tensor."""
    indices = aligned_together(indices, is_batched)
    first = indices[is_batched.index(True)]
    return [p.positions(shape=(len(first), *[1] * (first.ndim - 1)), device=first.device), *indices]


def _batch_take(
    _: Primitive, operands: list[Tensor], is_batched: Marks, axes: tuple[int, ...], at: int | None, **params: Any
) -> Tensor:
    source, *indices = operands
    if at is None:
        return p.take(*all_batched(operands, is_batched), axes=shifted(axes), at=None, **params)
    if True not in is_batched[1:]:
        return p.take(*operands, axes=shifted(axes), at=at + 1, **params)
    if is_batched[0]:
        indices, axes = _with_own_item(indices, is_batched[1:]), (0, *shifted(axes))
    else:
        indices = aligned_together(indices, is_batched[1:])
    return moved(p.take(source, *indices, axes=axes, at=at, **params), at, 0)


def _batch_put(
    _: Primitive, operands: list[Tensor], is_batched: Marks, axes: tuple[int, ...], at: int | None, **params: Any
) -> Tensor:
    base, values, *indices = all_batched(operands, is_batched)
    if at is None:
        return p.put(base, aligned(values, base.ndim - 1), *indices, axes=shifted(axes), at=None, **params)
    values = aligned(values, base.ndim - len(axes) + max([x.ndim for x in indices]) - 2)
    if True not in is_batched[2:]:
        return p.put(base, values, *operands[2:], axes=shifted(axes), at=at + 1, **params)
    indices = _with_own_item(operands[2:], is_batched[2:])
    return p.put(base, moved(values, 0, at), *indices, axes=(0, *shifted(axes)), at=at, **params)


def _batch_search(_: Primitive, operands: list[Tensor], is_batched: Marks, is_right: bool) -> Tensor:
    return p.search(*all_batched(operands, is_batched), is_right=is_right)


batching(_batch_take, p.take)
batching(_batch_put, p.put)
batching(along_dim, p.argsort, p.select, p.scatter_reduce)
batching(_batch_search, p.search)
batching(one_by_one, p.nonzero)
