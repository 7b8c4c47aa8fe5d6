"""Running totals along a dimension: `cumsum`, `cumprod`, `logcumsumexp`, `cummax` and `cummin`."""

from __future__ import annotations

from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.array.gathering import gather, with_a_dim
from lamina.ops.array.joining import stack
from lamina.ops.elementwise.floating_point import logaddexp
from lamina.ops.reductions.basic import ValuesAndIndices
from lamina.ops.registry import op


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
    return converted(p.scan(widened(input), dim=dim, combine="logsumexp"), input.dtype)


def _records(name: str, combine: str, input: Tensor, dim: int) -> ValuesAndIndices:
    dim = layout.wrap_dim(name, dim, input.ndim)
    indices = p.scan(with_a_dim(input.detach()), dim=dim, combine=combine).reshape(input.shape)
    return ValuesAndIndices(gather(input, dim, indices), indices)


@op
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The largest element so far along `dim`, or NaN after one, and the last index that holds it."""
    return _records("cummax", "argmax", input, dim)


@op
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The smallest element so far along `dim`, or NaN after one, and the last index that holds it."""
    return _records("cummin", "argmin", input, dim)
