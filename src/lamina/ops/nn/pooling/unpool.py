"""Unpooling: putting each maximum back where it came from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.shortcuts import shortcut
from lamina.core import dtypes, layout
from lamina.core import primitives as p
from lamina.core.autocast import in_full_precision
from lamina.core.errors import DTypeError, ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor
from lamina.ops.nn.spatial import PerDimension, is_batched, laid_out, laid_out_by_rank, per_dimension
from lamina.ops.registry import named


def _unpooled_size(name: str, counts: Shape, taps: Any, stride: Any, padding: Any, output_size: Any) -> Shape:
    rank = len(counts)
    strides = per_dimension(name, "stride", taps if stride is None else stride, rank, 1)
    reaches, margins = (
        per_dimension(name, "kernel_size", taps, rank, 1),
        per_dimension(name, "padding", padding, rank, 0),
    )
    usual = tuple(
        [(n - 1) * step + reach - 2 * margin for n, step, reach, margin in zip(counts, strides, reaches, margins)]
    )
    if output_size is None:
        return usual
    wanted = layout.as_shape(output_size)[-rank:]
    if len(output_size) not in (rank, rank + 2) or any(
        abs(a - b) >= step for a, b, step in zip(wanted, usual, strides)
    ):
        raise ValueError(f"{name}: output_size {tuple(output_size)} must be less than a stride {strides} from {usual}")
    return wanted


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: PerDimension,
        stride: PerDimension | None = None,
        padding: PerDimension = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with each element of `input` back where the `indices` of max pooling say that it came from."""
        name, shape = max_unpool.__name__, input._spec.shape
        is_batched(name, input, rank)
        if indices.dtype is not dtypes.int64:
            raise DTypeError(f"{name}: indices must be int64, not {indices.dtype}")
        if indices._spec.shape != shape:
            raise ShapeError(f"{name}: the indices' shape {indices._spec.shape} differs from the input's {shape}")
        size = _unpooled_size(name, shape[-rank:], kernel_size, stride, padding, output_size)
        blank, places = input.new_zeros(*shape[:-rank], math.prod(size)), indices.flatten(-rank)
        flat = p.put(
            blank, input.flatten(-rank), places, axes=(blank.ndim - 1,), at=None, wraps=False, name=name, adds=False
        )
        result = p.reshape(flat, shape=(*shape[:-rank], *size))
        return laid_out_by_rank(result, input, rank) if rank == 2 else laid_out(result)

    named(max_unpool, f"max_unpool{rank}d")
    return shortcut(in_full_precision(max_unpool) if rank > 1 else max_unpool)


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
