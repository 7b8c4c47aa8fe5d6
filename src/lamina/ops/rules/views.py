"""The rules of views, and of the copies that pad and join. All but `detach` and `bitcast` are linear."""

from __future__ import annotations

from itertools import groupby
from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor
from lamina.ops.array.diagonals import on_diagonal
from lamina.ops.array.views import along
from lamina.ops.rules.batching import (
    Marks,
    aligned,
    along_dim,
    batching,
    shifted,
    unchanged,
)
from lamina.ops.rules.define import linear, no_derivative, partials

no_derivative(p.detach, p.bitcast)
linear(p.reshape, lambda ct, x, shape: p.reshape(ct, shape=x._spec.shape))
linear(p.permute, lambda ct, x, order: p.permute(ct, order=layout.inverse_permutation(order)))
linear(p.expand, lambda ct, x, shape: ct)
linear(p.slice, lambda ct, x, index: p.pad(ct, shape=x._spec.shape, index=index))
linear(p.pad, lambda ct, x, shape, index: p.slice(ct, index=index))
linear(p.windows, lambda ct, x, dim, size, step: p.overlap_add(ct, dim=dim, length=x._spec.shape[dim], step=step))
linear(p.overlap_add, lambda ct, x, dim, length, step: p.windows(ct, dim=dim, size=x._spec.shape[-1], step=step))
linear(p.pad_from_inside, lambda ct, x, **params: p.fold_margins(ct, **params))
linear(p.fold_margins, lambda ct, x, **params: p.pad_from_inside(ct, **params))
partials(p.pad_with_lowest, lambda y, x, dot, **params: p.pad(dot, **params))


def _unjoin(index: int, cotangent: Tensor, *parts: Tensor, dim: int) -> Tensor:
    start = sum([part._spec.shape[dim] for part in parts[:index]])
    return p.slice(cotangent, index=along(cotangent, dim, (start, parts[index]._spec.shape[dim], 1)))


linear(p.concatenate)
linear(p.stack)
p.concatenate.transpose_rule = _unjoin
p.stack.transpose_rule = lambda index, ct, *parts, dim: p.slice(ct, index=along(ct, dim, index))


def _unsplit(cotangents: list[Tensor | None], x: Tensor, sizes: Shape, dim: int) -> Tensor:
    parts: list[Any] = []
    for is_missing, run in groupby(zip(cotangents, sizes), lambda pair: pair[0] is None):
        found, lengths = zip(*run)
        shape = layout.replace_at(x._spec.shape, dim, sum(lengths))
        parts += [zeros(Spec(x.dtype, x.device, shape))] if is_missing else found
    return p.concatenate(*parts, dim=dim)


def _restack(cotangents: list[Tensor | None], x: Tensor, dim: int) -> Tensor:
    missing = sum([ct is None for ct in cotangents])
    if 2 * missing > len(cotangents):
        shape = layout.replace_at(x._spec.shape, dim, 1)
        parts = [None if ct is None else p.reshape(ct, shape=shape) for ct in cotangents]
        return _unsplit(parts, x, (1,) * len(parts), dim)
    zero = zeros(Spec(x.dtype, x.device, layout.replace_at(x._spec.shape, dim))) if missing else None
    return p.stack(*[zero if ct is None else ct for ct in cotangents], dim=dim)


linear(p.split, _unsplit)
linear(p.unbind, _restack)
linear(p.diagonal, lambda ct, x: on_diagonal(ct))
linear(p.view_as_real, lambda ct, x: p.view_as_complex(ct))
linear(p.view_as_complex, lambda ct, x: p.view_as_real(ct))
linear(p.complex_part, lambda ct, x, is_imaginary: p.complex(0.0, ct) if is_imaginary else ct)


def _batch_expand(primitive: Primitive, operands: list[Tensor], _: Marks, shape: layout.Shape) -> Tensor:
    return primitive(aligned(operands[0], len(shape)), shape=(operands[0].shape[0], *shape))


def _batch_pad(primitive: Primitive, operands: list[Tensor], _: Marks, shape: layout.Shape, index: Any) -> Tensor:
    size = operands[0].shape[0]
    return primitive(*operands, shape=(size, *shape), index=((0, size, 1), *index))


batching(along_dim, p.split, p.unbind, p.stack, p.concatenate, p.windows, p.overlap_add)
batching(_batch_expand, p.expand)
batching(_batch_pad, p.pad, p.pad_with_lowest)
batching(unchanged, p.detach, p.bitcast, p.diagonal, p.view_as_real, p.view_as_complex, p.complex_part)
batching(lambda op, xs, _, shape: op(*xs, shape=(xs[0].shape[0], *shape)), p.reshape)
batching(lambda op, xs, _, order: op(*xs, order=(0, *shifted(order))), p.permute)
batching(lambda op, xs, _, index: op(*xs, index=((0, xs[0].shape[0], 1), *index)), p.slice)
batching(
    lambda op, xs, _, margins, mode: op(*xs, margins=((0, 0), *margins), mode=mode), p.pad_from_inside, p.fold_margins
)
