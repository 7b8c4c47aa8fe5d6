"""Signals, images and volumes, which lie as (batch, channels, *size), and their settings for each dimension."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TypeAlias

from lamina.core import primitives as p
from lamina.core.errors import ShapeError
from lamina.core.layout import Shape
from lamina.core.tensor import Tensor

PerDimension: TypeAlias = int | Sequence[int]


def per_dimension(name: str, argument: str, value: PerDimension, rank: int, least: int) -> Shape:
    """One integer for each spatial dimension."""
    values = tuple(map(operator.index, value if isinstance(value, Sequence) else (value,)))
    if len(values) not in (1, rank) or min(values) < least:
        raise ShapeError(f"{name}: {argument} must be one integer or {rank}, each at least {least}; got {value}")
    return values * (rank // len(values))


def is_batched(name: str, input: Tensor, rank: int) -> bool:
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(f"{name}: expected {rank + 1} dimensions, or {rank + 2} with a batch; got {input._spec.shape}")
    return input.ndim == rank + 2


def per_channel(values: Tensor, rank: int) -> Tensor:
    """A vector, shaped to line up with dimension 1 of a tensor of this rank."""
    return p.reshape(values, shape=(*values._spec.shape, *[1] * (rank - 2))) if rank > 2 else values
