"""Sorting, and running sums and products."""

from __future__ import annotations

from lamina.autodiff.rules import partials, transposes
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.functions.conversion import contiguous, converted
from lamina.functions.gathering import gather
from lamina.functions.joining import flip
from lamina.functions.reductions import ValuesAndIndices
from lamina.functions.registry import op


@op
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The indices that sort along `dim`. Equal elements always keep their order, and NaN is the largest."""
    dim = layout.wrap_dim("sort", dim, input.ndim)
    return p.argsort(input, dim=dim, descending=bool(descending)) if input.ndim else argsort(input[None])[0]


@op
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False) -> ValuesAndIndices:
    """The elements in order along `dim`, and where each came from."""
    indices = argsort(input, dim, descending)
    return ValuesAndIndices(gather(input, dim, indices), indices)


@op
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, in order, and where each came from."""
    indices = argsort(input, dim, largest)
    if not 0 <= k <= (input.size(dim) if input.ndim else 1):
        raise ShapeError(f"topk: cannot take {k} elements along dimension {dim} of shape {input._spec.shape}")
    indices = contiguous(indices.narrow(dim, 0, k)) if input.ndim else indices
    return ValuesAndIndices(gather(input, dim, indices), indices)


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


def _scan_jvp(y: Tensor, x: Tensor, dot: Tensor, dim: int, combine: str) -> Tensor:
    if combine == "sum":
        return cumsum(dot, dim)
    # Up to the first zero, each factor can be divided out; from there on, only that zero's own tangent counts.
    zeros_so_far = cumsum(x == 0, dim)
    is_first_zero = (x == 0) & (zeros_so_far == 1)
    before = y * cumsum(p.where(zeros_so_far == 0, dot, 0) / p.where(x == 0, 1, x), dim)
    return before + cumprod(p.where(is_first_zero, 1, x), dim) * cumsum(p.where(is_first_zero, dot, 0), dim)


partials(p.scan, _scan_jvp)
transposes(p.scan, lambda ct, x, dim, combine: flip(cumsum(flip(ct, dim), dim), dim))
