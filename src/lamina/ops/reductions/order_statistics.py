"""Elements chosen by their rank: medians, modes and quantiles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from lamina.autodiff.mutation import is_differentiated
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitives.reductions import EmptyReduction
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous
from lamina.ops.array.gathering import gather, with_a_dim
from lamina.ops.array.joining import cat
from lamina.ops.array.sorting import argsort, sort
from lamina.ops.array.unique import run_starts
from lamina.ops.chunking import by_rows
from lamina.ops.reductions.basic import ValuesAndIndices, axes_of
from lamina.ops.registry import op
from lamina.transforms.staging.fused import fused

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")
# Selecting this many elements takes as long as sorting them all.
_FEW_RANKS = 4


def _ranked(name: str, input: Tensor, dim: int, keepdim: bool, choose: Callable[[Tensor], Tensor]) -> ValuesAndIndices:
    """One element of each row along `dim`. `choose(rows)` gives its index, along the last dimension."""
    dim = layout.wrap_dim(name, dim, input.ndim)
    rows = with_a_dim(input.detach()).movedim(dim, -1)
    if not rows.shape[-1]:
        raise EmptyReduction(f"{name}: cannot choose among no elements, in shape {input._spec.shape} along {dim}")

    indices = contiguous(choose(rows).movedim(-1, dim))
    results = gather(input, dim, indices), indices
    return ValuesAndIndices(*[x if keepdim and input.ndim else x.squeeze(dim) for x in results])


def _of_rank(rows: Tensor, rank: Tensor | int) -> Tensor:
    """The index of the element that so many of its row come before."""
    shape = (*rows._spec.shape[:-1], 1)
    return p.select(rows, p.fill(rank, dtype=dtypes.int64, shape=shape, device=rows.device), dim=rows.ndim - 1)


@op
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`-th smallest element along `dim`, counting from one, and its index."""

    def choose(rows: Tensor) -> Tensor:
        if not 1 <= k <= rows.shape[-1]:
            raise ShapeError(f"kthvalue: k={k} is out of range for dimension {dim} of shape {input._spec.shape}")
        return _of_rank(rows, layout.as_size(k) - 1)

    return _ranked("kthvalue", input, dim, keepdim, choose)


@fused(widen=False)
def _numbers_in(rows: Tensor) -> Tensor:
    """How many elements of each row are not NaN."""
    return (rows == rows).sum(-1, keepdim=True)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool, skips_nan: bool) -> Any:
    def choose(rows: Tensor) -> Tensor:
        count, length = _numbers_in(rows), rows.shape[-1]
        return _of_rank(rows, (count - 1) >> 1 if skips_nan else p.where(count < length, count, (length - 1) // 2))

    if dim is not None:
        return _ranked(name, input, dim, keepdim, choose)
    if not input.numel():
        return (input.sum() * math.nan).to(input.dtype)
    middle = _ranked(name, input.flatten(), 0, False, choose).values
    if not is_differentiated(input):
        return middle
    # Equal elements share the gradient, as they do that of `amax`.
    return p.where((input == middle) | (input.isnan() & middle.isnan()), input, -math.inf).amax()


@op
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle element in order, the lower one of two, or NaN if there is one; along `dim`, with its index."""
    return _median("median", input, dim, keepdim, skips_nan=False)


@op
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim, skips_nan=True)


@op
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The commonest element along `dim`, the smallest if there are several, and the last index that holds it."""

    return _ranked("mode", input, dim, keepdim, lambda rows: by_rows("mode", _commonest, rows, 160))


def _commonest(rows: Tensor) -> Tensor:
    values, order = sort(rows)
    starts = p.scan(run_starts(values), dim=rows.ndim - 1, combine="argmax")
    return gather(order, -1, _longest_run(starts))


@fused(widen=False)
def _longest_run(starts: Tensor) -> Tensor:
    """Where it ends, given where each element's run starts."""
    return (p.positions(shape=starts._spec.shape[-1:], device=starts.device) - starts).argmax(-1, keepdim=True)


def _fractions(name: str, q: Tensor | float, input: Tensor) -> Tensor:
    if not isinstance(q, Tensor):
        if not 0 <= q <= 1:
            raise RuntimeError(f"{name}: q must lie between 0 and 1, got {q}")
        return input.new_full((), q)
    dtypes.require_same(name, input.dtype, q.dtype)
    if q.ndim > 1:
        raise ShapeError(f"{name}: q must be a number or a vector, not of shape {q._spec.shape}")
    return q


def _quantile(
    name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str, skips_nan: bool
) -> Tensor:
    if input.dtype not in (dtypes.float32, dtypes.float64):
        raise DTypeError(f"{name}: expected float32 or float64 values, got {input.dtype}")
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(f"{name}: interpolation must be one of {_INTERPOLATIONS}, not {interpolation!r}")
    if not input.numel():
        raise EmptyReduction(f"{name}: cannot choose among no elements, in shape {input._spec.shape}")
    q, axes = _fractions(name, q, input), axes_of(name, input, dim)
    rows = input.flatten() if dim is None else with_a_dim(input).movedim(dim, -1)
    count, last = _numbers_in(rows.detach()), rows.shape[-1] - 1
    fractions = with_a_dim(q).double() if last >> 24 else with_a_dim(q)  # float32 counts no further
    ranks = fractions * p.maximum(count - 1, 0) if skips_nan else p.where(count <= last, last, fractions * last)

    def at(*wholes: Tensor) -> tuple[Tensor, ...]:
        message = f"{name}: q must lie between 0 and 1"
        places = cat([p.checked(whole.long(), (q >= 0) & (q <= 1), message=message) for whole in wholes], -1)
        if places.shape[-1] <= _FEW_RANKS:
            return gather(rows, -1, p.select(rows.detach(), places, dim=rows.ndim - 1)).tensor_split(len(wholes), -1)
        return gather(rows, -1, gather(argsort(rows), -1, places)).tensor_split(len(wholes), -1)

    if interpolation in ("linear", "midpoint"):
        weight = (ranks - ranks.detach().floor()).to(input.dtype) if interpolation == "linear" else 0.5
        below, above = at(ranks.floor(), ranks.ceil())
        result = below.lerp(above, weight)
    else:
        (result,) = at({"lower": p.floor, "higher": p.ceil, "nearest": p.round}[interpolation](ranks))
    kept = [1 if axis in axes else size for axis, size in enumerate(input.shape) if keepdim or axis not in axes]
    return contiguous(result).movedim(-1, 0).reshape(*q.shape, *kept)


@op(autocast=in_full_precision)
def quantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The value a fraction `q` of the way through the sorted elements. A vector of fractions adds a first dimension.

    Between two elements it is "linear", "lower", "higher", "midpoint" or "nearest".
    """
    return _quantile("quantile", input, q, dim, keepdim, interpolation, skips_nan=False)


@op(autocast=in_full_precision)
def nanquantile(
    input: Tensor, q: Tensor | float, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation, skips_nan=True)
