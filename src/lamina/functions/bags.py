"""Sums, means and maxima over bags of embeddings."""

from __future__ import annotations

import warnings

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.tensor import Tensor
from lamina.functions.conversion import converted, widened
from lamina.functions.embedding import embedding, occurrences
from lamina.functions.padding import pad
from lamina.functions.progressions import arange

_NAME = "embedding_bag"


def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index, and how many bags there are. That count is also the bag of indices which are in none."""
    if input.ndim != (2 if offsets is None else 1) or (offsets is not None and offsets.ndim != 1):
        given = "no offsets" if offsets is None else f"offsets of shape {offsets._spec.shape}"
        raise ValueError(
            f"{_NAME}: expected a matrix, or a vector and a vector of offsets; got {input._spec.shape} and {given}"
        )
    if offsets is None:
        return arange(len(input), device=input.device)[:, None].expand_as(input).flatten(), len(input)
    dtypes.require(f"{_NAME}'s offsets", offsets.dtype, (dtypes.INTEGER,))
    if (count := len(offsets) - bool(include_last_offset)) < 0:
        raise ShapeError(f"{_NAME}: include_last_offset needs at least one offset")
    starts = converted(offsets, dtypes.int64)
    is_in_order = p.where(arange(len(starts), device=input.device) == 0, starts == 0, starts >= starts.roll(1))
    message = f"{_NAME}: offsets must start at 0 and rise to at most {len(input)}, but one is {{}}"
    starts = p.checked(starts, is_in_order & (starts <= len(input)), message=message)
    return (occurrences(starts, len(input) + 1).cumsum(0)[:-1] - 1).clamp_min(0), count


def _largest(rows: Tensor, bags: Tensor, sizes: Tensor) -> Tensor:
    """Each column is sorted by value and then, stably, by bag: that puts every bag's maximum at its start."""
    by_value = rows.detach().argsort(0, descending=True)
    order = by_value.gather(0, bags[by_value].argsort(0))
    winners = p.where(sizes[:, None] > 0, pad(order, (0, 0, 0, 1))[sizes.cumsum(0) - sizes], len(rows))
    return pad(rows, (0, 0, 0, 1)).gather(0, winners)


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
        warnings.warn(f"{_NAME}: the order (weight, input) is deprecated; pass the indices first", stacklevel=2)
        input, weight = weight, input
    _check_options(input, weight, mode, scale_grad_by_freq, per_sample_weights)
    (bags, count), indices = _bags(input, offsets, include_last_offset), input.flatten()
    indices = converted(indices, dtypes.int64) if indices.dtype.category == dtypes.INTEGER else indices
    rows = embedding(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    rows = widened(rows)
    if padding_idx is not None:
        bags = p.where(indices == padding_idx % len(weight), count, bags)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(len(rows), 1)
    if mode == "max":
        return converted(_largest(rows, bags, occurrences(bags, count + 1)[:count]), weight.dtype)
    totals = rows.new_zeros(count + 1, weight.shape[1]).index_add(0, bags, rows)[:count]
    if mode == "mean":
        totals = totals / occurrences(bags, count + 1)[:count, None].clamp_min(1)
    return converted(totals, weight.dtype)
