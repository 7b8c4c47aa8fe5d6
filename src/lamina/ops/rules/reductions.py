"""The rules of sums, products and extremes, and of their running forms."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

from lamina.core import layout
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.views import along
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.rules.batching import (
    along_dim,
    batching,
    shifted,
)
from lamina.ops.rules.define import jvp_rule, linear, partials


def _delayed(x: Tensor, dim: int, is_reversed: bool, first: float) -> Tensor:
    """Each element's predecessor in a scan, with a number before the first."""
    length, spec = x._spec.shape[dim], x._spec
    if not length:
        return x
    start = p.fill(first, dtype=spec.dtype, shape=layout.replace_at(spec.shape, dim, 1), device=spec.device)
    others = p.slice(x, index=along(x, dim, (int(is_reversed), length - 1, 1)))
    return p.concatenate(*((others, start) if is_reversed else (start, others)), dim=dim)


def _share(term: Tensor, total: Tensor) -> Tensor:
    """`exp(term - total)`, for logarithms that may be infinite."""
    return p.exp(p.where((term == total) & (p.abs(total) == math.inf), 0, term - total))


@jvp_rule(p.scan)
def _(y: Tensor, x: Tensor, *others: Any, dim: int, combine: str, is_reversed: bool = False) -> Tensor:
    """Each kind's derivative is a linear recurrence."""
    if combine == "sum":
        direction: dict[str, Any] = {"is_reversed": True} if is_reversed else {}
        return p.scan(*others, dim=dim, combine=combine, **direction)
    linear_scan = partial(p.scan, dim=dim, combine="linear", is_reversed=is_reversed)
    if combine == "prod":
        return linear_scan(x, others[0] * _delayed(y, dim, is_reversed, 1))
    if combine == "logsumexp":
        return linear_scan(_share(_delayed(y, dim, is_reversed, -math.inf), y), others[0] * _share(x, y))
    _, of_factors, of_terms = others
    terms = [] if of_factors is None else [of_factors * _delayed(y, dim, is_reversed, 0)]
    return linear_scan(x, reduce(p.add, terms if of_terms is None else [*terms, of_terms]))


def _unscan(ct: Tensor, x: Tensor, *terms: Tensor, dim: int, combine: str, is_reversed: bool = False) -> Tensor:
    factors = [_delayed(conjugate(x), dim, not is_reversed, 0)] if terms else []
    return p.scan(*factors, ct, dim=dim, combine=combine, is_reversed=not is_reversed)


p.scan.transpose_rule = lambda index, ct, *operands, combine, **params: (
    _unscan(ct, *operands, combine=combine, **params)
    if (combine, index) in (("sum", 0), ("linear", 1))
    else NotImplemented
)


def _extreme(y: Tensor, x: Tensor, dot: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Ties share the derivative evenly."""
    is_extreme = (x == y) | (x != x)
    return p.sum(p.where(is_extreme, dot, 0), axes=axes) / p.sum(p.convert(is_extreme, dtype=x.dtype), axes=axes)


def _prod(y: Tensor, x: Tensor, dot: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Each element's slope is the product of the others; zeros are left out of the division and multiplied back."""
    is_zero = x == 0
    nonzero, zero = p.where(is_zero, 1, x), p.where(is_zero, x, 0)
    count = p.where(is_zero, 1, 0)
    other_zeros = p.sum(count, axes=axes) - count
    of_zeros = p.where(other_zeros == 0, 1, p.where(other_zeros == 1, p.sum(zero, axes=axes) - zero, 0))
    return p.sum(dot * (p.prod(nonzero, axes=axes) / nonzero * of_zeros), axes=axes)


linear(p.sum, lambda ct, x, axes: p.expand(ct, shape=x._spec.shape))
partials(p.amax, _extreme)
partials(p.amin, _extreme)
partials(p.prod, _prod)


batching(lambda op, xs, _, axes: op(*xs, axes=shifted(axes)), p.sum, p.prod, p.amax, p.amin, p.argmax, p.argmin)
batching(along_dim, p.scan)
