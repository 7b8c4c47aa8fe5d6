"""Sums, means and maxima over bags of embeddings."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.primitives.indexing import out_of_range
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import contiguous, converted
from lamina.ops.array.ranges import arange
from lamina.ops.array.searching import bisected
from lamina.ops.chunking import Cut, in_blocks
from lamina.ops.nn.embedding import occurrences, prepare_lookup
from lamina.ops.nn.padding import pad
from lamina.transforms.staging.fused import fused

_NAME = "embedding_bag"
_BY_ROWS: dict[str, Any] = {"axes": (0,), "at": 0, "wraps": False, "name": _NAME}


def _starts(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> Tensor:
    """Where each bag starts among the indices, and where the last one ends."""
    if input.ndim != (2 if offsets is None else 1) or (offsets is not None and offsets.ndim != 1):
        given = "no offsets" if offsets is None else f"offsets of shape {offsets._spec.shape}"
        raise ValueError(
            f"{_NAME}: expected a matrix, or a vector and a vector of offsets; got {input._spec.shape} and {given}"
        )
    if offsets is None:
        return arange(len(input) + 1, device=input.device) * input.shape[1]
    dtypes.require(f"{_NAME}'s offsets", offsets.dtype, (dtypes.INTEGER,))
    if include_last_offset and not len(offsets):
        raise ShapeError(f"{_NAME}: include_last_offset needs at least one offset")
    starts = converted(offsets, dtypes.int64)
    is_in_order = p.where(arange(len(starts), device=input.device) == 0, starts == 0, starts >= starts.roll(1))
    message = f"{_NAME}: offsets must start at 0 and rise to at most {len(input)}, but one is {{}}"
    starts = p.checked(starts, is_in_order & (starts <= len(input)), message=message)
    return starts if include_last_offset else p.concatenate(starts, starts.new_full((1,), len(input)), dim=0)


@fused(widen=False)
def _columns(indices: Tensor, padding: Tensor | int, rows: int) -> Tensor:
    """The checked indices, with -1 for the padding."""
    indices = p.checked(indices, (indices >= 0) & (indices < rows), message=out_of_range(_NAME, 0, rows))
    return p.where(indices == padding, -1, indices)


def _sums(table: Tensor, factors: Tensor, columns: Tensor, starts: Tensor) -> Tensor:
    if not table.dtype.is_complex:
        return p.sparse_product(table, factors, columns, starts, dim=0, length=None)
    real, imaginary = (_sums(p.view_as_real(table), part(factors), columns, starts) for part in (p.real, p.imag))
    return p.view_as_complex(real) + 1j * p.view_as_complex(imaginary)


@fused(widen=False)
def _sums_by_frequency(table: Tensor, factors: Tensor, columns: Tensor, starts: Tensor, counts: Tensor) -> Tensor:
    """`_sums`, whose derivative by each entry's row is divided by a count."""
    return _sums(table, factors, columns, starts)


@_sums_by_frequency.jvp
def _(_: Tensor, table: Tensor, factors: Tensor, columns: Tensor, starts: Tensor, counts: Tensor, *dots: Any) -> Tensor:
    pairs = (dots[0], factors / counts), (table, dots[1])
    return reduce(p.add, [_sums(x, y, columns, starts) for x, y in pairs if x is not None and y is not None])


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return p.take(table, indices, **_BY_ROWS)


@fused(widen=False)
def _winners(table: Tensor, indices: Tensor, bags: Tensor, sizes: Tensor) -> Tensor:
    """For each bag and column, the index of the first entry with the largest value, or NaN."""
    rows, shape = _rows(table, indices), (sizes.shape[0], table.shape[1])
    spread = p.expand(bags[:, None], shape=rows._spec.shape)
    extreme = partial(p.scatter_reduce, dim=0, with_self=False, name=_NAME)
    largest = extreme(rows.new_zeros(shape), spread, rows, combine="amax")
    entries = p.positions(shape=(indices.shape[0], 1), device=table.device)
    rivals = p.where((rows == _rows(largest, bags)) | (rows != rows), entries, indices.shape[0] - 1)
    return _rows(indices, extreme(rivals.new_zeros(shape), spread, rivals, combine="amin"))


def _largest(table: Tensor, indices: Tensor, columns: Tensor, starts: Tensor) -> Tensor:
    """Padding, and what follows the last bag, go in one more bag."""
    count, entries = len(starts) - 1, p.positions(shape=indices._spec.shape, device=table.device)
    bags = p.where(columns < 0, count, bisected(starts[1:], entries, right=True))
    sizes = occurrences(bags, count + 1)
    operands = table.detach(), indices, bags, sizes
    rows = in_blocks(_NAME, _winners, operands, [Cut(1, (1, None, None, None))], 16 * len(indices) * table.shape[1])
    return p.where(sizes[:-1, None] > 0, table.gather(0, rows[:-1]), 0)


def _check_options(input: Tensor, weight: Tensor, mode: str, scales_gradient: bool, factors: Tensor | None) -> None:
    if weight.ndim != 2:
        raise ValueError(f"{_NAME}: the weight must be a matrix, not of shape {weight._spec.shape}")
    if mode not in ("sum", "mean", "max") or (mode == "max" and scales_gradient):
        raise ValueError(f"{_NAME}: mode must be 'sum', 'mean' or, without scale_grad_by_freq, 'max'; got {mode!r}")
    if factors is None:
        return
    if factors.shape != input.shape:
        raise ValueError(
            f"{_NAME}: expected per_sample_weights of shape {input._spec.shape}, got {factors._spec.shape}"
        )
    if mode != "sum":
        raise NotImplementedError(f"{_NAME}: per_sample_weights need mode 'sum', not {mode!r}")
    if factors.dtype is not weight.dtype:
        raise DTypeError(f"{_NAME}: the weight is {weight.dtype}, but per_sample_weights are {factors.dtype}")


@shortcut
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the `embedding` of each bag of indices, without `padding_idx`.

    A bag is a row of a matrix, or the part of a vector from one of the `offsets` to the next. An empty one gives zeros.
    """
    if weight.dtype is dtypes.int64 and input.dtype.is_floating_point:
        warn(f"{_NAME}: the order (weight, input) is deprecated; pass the indices first")
        input, weight = weight, input
    _check_options(input, weight, mode, scale_grad_by_freq, per_sample_weights)
    starts, indices = _starts(input, offsets, include_last_offset), input.flatten()
    indices = converted(indices, dtypes.int64) if indices.dtype.category == dtypes.INTEGER else indices
    padding = prepare_lookup(_NAME, indices, weight, padding_idx, max_norm, norm_type)
    columns = _columns(indices, -1 if padding is None else padding, len(weight))
    if mode == "max" and len(indices):
        return converted(_largest(weight, indices, columns, starts), weight.dtype)
    dtype = dtypes.widened(weight.dtype) if weight.dtype.is_differentiable else dtypes.int64
    ones = columns.new_ones((), dtype=dtype).expand_as(columns)
    factors = ones if per_sample_weights is None else converted(per_sample_weights.flatten(), dtype)
    if scale_grad_by_freq:
        totals = _sums_by_frequency(weight, factors, columns, starts, _rows(occurrences(indices, len(weight)), indices))
    else:
        totals = _sums(weight, factors, columns, starts)
    if mode == "mean":
        ends = starts if padding is None else _rows(pad((columns >= 0).cumsum(0), (1, 0)), starts)
        totals = totals / ends.diff()[:, None].clamp_min(1)
    return contiguous(converted(totals, weight.dtype))
