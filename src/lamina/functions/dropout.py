"""Dropout. The mask is a function of a seed and a counter, so backward draws it again and nothing is saved."""

from __future__ import annotations

import math

from lamina.core import primitives
from lamina.core.errors import ShapeError
from lamina.core.tensor import Tensor
from lamina.functions import random
from lamina.functions.activations import require_floats
from lamina.functions.conversion import converted
from lamina.transforms.fused import fused


@fused
def _dropout(input: Tensor, seed: Tensor, offset: Tensor, p: float, scale: float, rank: int) -> Tensor:
    """One draw for each position in the first `rank` dimensions."""
    require_floats("dropout", input)
    draws = primitives.positions(shape=input._spec.shape[:rank], device=input.device)
    factors = converted(random.uniform(draws, seed, offset) >= p, input.dtype) * scale
    if rank < input.ndim:
        factors = primitives.reshape(factors, shape=(*draws._spec.shape, *[1] * (input.ndim - rank)))
    return input * factors


def _drop(name: str, input: Tensor, p: float, training: bool, inplace: bool, rank: int) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the probability must be between 0 and 1, got {p}")
    if not training or p == 0:
        return input
    seed, offset = random.reserve(None, math.prod(input._spec.shape[:rank]), input.device)
    scale = 1 / (1 - p) if p < 1 else 0.0
    return _dropout(input, seed, offset, float(p), scale, rank, out=input if inplace else None)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and divide the others by `1 - p`."""
    return _drop("dropout", input, p, training, inplace, input.ndim)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `(N, C, L)` or `(C, L)`."""
    if input.ndim not in (2, 3):
        raise ShapeError(f"dropout1d: expected a shape of (N, C, L) or (C, L), got {input._spec.shape}")
    return _drop("dropout1d", input, p, training, inplace, input.ndim - 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels of `(N, C, H, W)`. As in PyTorch, three dimensions are read as `(N, C, L)`."""
    if input.ndim < 2:
        raise ShapeError(f"dropout2d: expected a shape of (N, C, H, W), got {input._spec.shape}")
    return _drop("dropout2d", input, p, training, inplace, 2)
