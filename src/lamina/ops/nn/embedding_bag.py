"""Sums, means and maxima over bags of embeddings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from lamina.autodiff.mutation import is_differentiated
from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.recording.learning import warn
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted, widened
from lamina.ops.array.ranges import arange
from lamina.ops.chunking import Cut, as_one_op, block_bytes, in_blocks, spans
from lamina.ops.nn.embedding import embedding, occurrences, prepare_lookup
from lamina.transforms.staging.fused import fused

_NAME = "embedding_bag"
_BY_ROWS: dict[str, Any] = {"axes": (0,), "at": 0, "wraps": False, "name": _NAME}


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


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return p.take(table, indices, **_BY_ROWS)


def _weighted(rows: Tensor, factors: Tensor | None) -> Tensor:
    return widened(rows) if factors is None else widened(rows) * factors[:, None]


def _plain_sums(count: int, by_frequency: bool, table: Tensor, sources: Tensor, targets: Tensor, factors: Any) -> Any:
    """`count` rows: for each entry, the row of its source, times its factor, is added to that of its target."""

    def sums(columns: Tensor, sources: Tensor, targets: Tensor, factors: Any) -> Tensor:
        rows = _weighted(embedding(sources, columns, scale_grad_by_freq=by_frequency), factors)
        return p.put(rows.new_zeros(count, columns.shape[1]), rows, targets, adds=True, **_BY_ROWS)

    cuts = [Cut(1, (1, None, None, None), least=32)]  # narrower rows are slow to copy
    return (in_blocks(_NAME, sums, (table, sources, targets, factors), cuts, _working_bytes(table, sources)),)


def _working_bytes(table: Tensor, indices: Tensor) -> int:
    return 2 * len(indices) * table.shape[1] * dtypes.widened(table.dtype).itemsize


def _rows_in_blocks(table: Tensor, indices: Tensor) -> Iterator[tuple[slice, Tensor]]:
    for start, length in spans(len(indices), _working_bytes(table, indices), block_bytes(table.device)):
        yield (block := slice(start, start + length)), _rows(table, indices[block])


def _add_rows(totals: Tensor, rows: Tensor, block: slice, targets: Tensor, factors: Tensor | None) -> None:
    rows = _weighted(rows, None if factors is None else factors[block])
    p.put(totals, rows, targets[block], adds=True, out=totals, **_BY_ROWS)


@fused(widen=False)
def _dot_products(table: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
    return (widened(_rows(table, indices)).conj() * rows).sum(1)


def _fast_sums(count: int, by_frequency: bool, needs: Sequence[bool], table: Tensor, *entries: Any) -> Any:
    """`_plain_sums`, a block of entries at a time. In backward the rows go from their targets to their sources."""
    (sources, targets, factors), spec, saved = entries, table._spec, table if needs[3] else None
    totals = table.new_zeros(count, spec.shape[1], dtype=dtypes.widened(spec.dtype))
    for block, rows in _rows_in_blocks(table, sources):
        _add_rows(totals, rows, block, targets, factors)

    def backward(cotangents: Any, wanted: tuple[bool, ...]) -> list[Tensor | None]:
        (cotangent,), adjoint = cotangents, None if factors is None else factors.conj()
        of_table = cotangent.new_zeros(spec.shape) if wanted[0] else None
        of_factors = factors.new_empty(factors.shape) if wanted[3] else None
        for block, rows in _rows_in_blocks(cotangent, targets):
            if of_table is not None:
                _add_rows(of_table, rows, block, sources, adjoint)
            if of_factors is not None:
                of_factors[block] = _dot_products(saved, sources[block], rows)
        if of_table is not None and by_frequency:
            of_table /= occurrences(sources, len(of_table))[:, None].clamp_min(1)
        return [None if of_table is None else converted(of_table, spec.dtype), None, None, of_factors]

    return (totals,), backward


@fused(widen=False)
def _winners(table: Tensor, indices: Tensor, bags: Tensor, sizes: Tensor) -> Tensor:
    """For each bag and column, the index of the first entry with the largest value, or NaN."""
    rows, shape = _rows(table, indices), (sizes.shape[0], table.shape[1])
    spread = p.expand(bags[:, None], shape=rows._spec.shape)
    extreme = partial(p.scatter_extreme, dim=0, with_self=False, name=_NAME)
    largest = extreme(rows.new_zeros(shape), spread, rows, is_max=True)
    entries = p.positions(shape=(indices.shape[0], 1), device=table.device)
    rivals = p.where((rows == _rows(largest, bags)) | (rows != rows), entries, indices.shape[0] - 1)
    return _rows(indices, extreme(rivals.new_zeros(shape), spread, rivals, is_max=False))


def _largest(table: Tensor, indices: Tensor, bags: Tensor, sizes: Tensor) -> Tensor:
    """`sizes` ends with the number of entries that are in no bag."""
    operands, working_bytes = (table.detach(), indices, bags, sizes), 16 * len(indices) * table.shape[1]
    rows = in_blocks(_NAME, _winners, operands, [Cut(1, (1, None, None, None))], working_bytes)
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
    (bags, count), indices = _bags(input, offsets, include_last_offset), input.flatten()
    indices = converted(indices, dtypes.int64) if indices.dtype.category == dtypes.INTEGER else indices
    if (padding := prepare_lookup(_NAME, indices, weight, padding_idx, max_norm, norm_type)) is not None:
        bags = p.where(indices == padding, count, bags)
    if mode == "max" and len(indices):
        return converted(_largest(weight, indices, bags, occurrences(bags, count + 1)), weight.dtype)
    factors = None if per_sample_weights is None else per_sample_weights.flatten()
    plain, fast = (partial(each, count + 1, scale_grad_by_freq) for each in (_plain_sums, _fast_sums))
    totals = as_one_op(_NAME, plain, fast, (weight, indices, bags, factors), not is_differentiated(factors))[:count]
    if mode == "mean":
        totals = totals / occurrences(bags, count + 1)[:count, None].clamp_min(1)
    return converted(totals, weight.dtype)
